"""How an answer is marked: right, wrong with a hint, or not given yet."""

import functools
import inspect
import linecache
import traceback
from dataclasses import dataclass

import numpy as np

import minigrad as mg

from .time_limit import OutOfTime, time_limit

CHECKERS = {}
VERDICTS = {}  # the latest for each exercise
NEVER_ENDS = (
    "Not yet. Your answer ran for too long, and was stopped. Look for a loop that never ends: does "
    "each turn change what its `while` tests? Does a list grow as fast as it is used up?"
)


class Unanswered(Exception):
    """Its message says what to do first."""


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


def exercise(checker):
    """Register a checker, which raises Wrong or returns a last word on the exercise."""
    CHECKERS[checker.__name__] = checker
    return checker


def check(name, *answers):
    """Mark the answer to the exercise of this name. A wrong answer gets a hint, never an error."""
    if name not in CHECKERS:
        raise ValueError(f"check: expected one of {list(CHECKERS)}, got {name!r}.")
    try:
        with np.errstate(all="ignore"), time_limit():
            verdict = Verdict("right", f"Right. {CHECKERS[name](*map(_given, answers))}")
    except Unanswered as reason:
        verdict = Verdict("unanswered", str(reason))
    except Wrong as hint:
        verdict = Verdict("wrong", f"Not yet. {hint}{_lines(hint.__cause__, answers)}")
    except OutOfTime as stop:
        verdict = Verdict("wrong", NEVER_ENDS + _lines(stop, answers))
    except Exception as error:
        raised = f"Trying your answer raised {type(error).__name__}: {error}"
        verdict = Verdict("wrong", raised + _lines(error, answers))
    VERDICTS[name] = verdict
    return verdict


def solved(*names):
    """Whether these exercises have been marked right. If not, say which are missing."""
    if missing := _unsolved(names):
        print(f"Run this cell again when you have solved {missing}.")
    return not missing


def builds_on(*names):
    """Put off the marking while code that the answer calls is not right."""
    if missing := _unsolved(names):
        raise Unanswered(f"Not marked yet. First solve {missing}, then run this cell again.")


def _unsolved(names):
    return " and ".join(f'"{name}"' for name in names if not VERDICTS.get(name))


def namespace(answer):
    """The variables of the notebook in which a function was written."""
    return getattr(inspect.unwrap(answer), "__globals__", None)


def _lines(error, answers):
    """The last of the student's own lines on the way to an error."""
    notebooks = [namespace(answer) for answer in answers]
    lines = []
    for frame, number in traceback.walk_tb(error and error.__traceback__):
        if number and any(frame.f_globals is notebook for notebook in notebooks):
            text = linecache.getline(frame.f_code.co_filename, number).strip()
            lines.append(f"\n  in {frame.f_code.co_name}, line {number} of its cell: {text}")
    return "".join(list(dict.fromkeys(lines))[-4:])


def _given(answer):
    """The answer itself, unless it is still `...`, or is a function that returns `...`."""
    if answer is ...:
        raise Unanswered("Not answered yet. Replace the ... and run the cell again.")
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
