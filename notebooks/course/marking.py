"""How an answer is marked: right, wrong with a hint, or not given yet."""

import functools
from dataclasses import dataclass

import numpy as np

import minigrad as mg


class Unanswered(Exception):
    pass


class Wrong(Exception):
    """Its message is the hint."""


@dataclass
class Verdict:
    mark: str  # "right", "wrong" or "unanswered"
    message: str

    def __bool__(self):
        return self.mark == "right"

    def __repr__(self):
        return {"right": "✓ ", "wrong": "✗ ", "unanswered": "○ "}[self.mark] + self.message


def mark(checker, answers):
    """Run a checker, which raises Wrong or returns a last word on the exercise."""
    try:
        with np.errstate(all="ignore"):
            return Verdict("right", f"Right. {checker(*map(_given, answers))}")
    except Unanswered:
        return Verdict("unanswered", "Not answered yet. Replace the ... and run the cell again.")
    except Wrong as hint:
        return Verdict("wrong", f"Not yet. {hint}")
    except Exception as error:
        return Verdict("wrong", f"Trying your answer raised {type(error).__name__}: {error}")


def _given(answer):
    """The answer itself, unless it is still `...`, or is a function that returns `...`."""
    if answer is ...:
        raise Unanswered
    if not callable(answer) or isinstance(answer, mg.nn.Module):
        return answer

    @functools.wraps(answer)
    def function(*args, **kwargs):
        result = answer(*args, **kwargs)
        if result is None:
            raise Wrong("Your function returns None. Is a `return` missing?")
        return _given(result)

    return function


def expect(condition, hint):
    if not condition:
        raise Wrong(hint)


def close(got, expected, tolerance=1e-6):
    """Whether two numbers or arrays have the same shape and nearly the same values."""
    got = np.asarray(got.numpy() if isinstance(got, mg.Tensor) else got, float)
    same_shape = got.shape == np.shape(expected)
    return same_shape and np.allclose(got, expected, rtol=tolerance, atol=tolerance)
