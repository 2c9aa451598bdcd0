"""When a call has to be made again, a user's forward that has run is not run a second time."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from minigrad.compiler.target import BadValue
from minigrad.engine import AnyOp, Settings
from minigrad.frontend import RunsForwards

ROUNDING = 0.01  # Compiled loops stay far closer than this to plain ops.


class Result(NamedTuple):
    """What came of one run of a forward."""

    inputs: Sequence[Any]
    outcome: Any  # what it returned or raised
    changes: list[Callable[[], object]]  # to what the step uses, which have been undone


# The op's name, since the op may be a new object at each call. A closed forward can run again.
Run = tuple[str, Result | None]


class Stopped(BadValue, RunsForwards):
    """A program has stopped. In its `with` block, forwards give the `results` that they had."""

    def __init__(self, refusal: str = "", results: Sequence[Run] = ()) -> None:
        self.refusal, self.results = refusal, [*results]  # A refusal is a reason to stay plain.

    def run_forward(self, op: AnyOp, inputs: Sequence[Any], settings: Settings) -> Any:
        result = self.results.pop(0)[1] if self.results and self.results[0][0] == op.name else None
        if result is None or not all(map(_is_alike, inputs, result.inputs)):
            return super().run_forward(op, inputs, settings)
        for change in result.changes:
            change()
        if isinstance(result.outcome, Exception):
            raise result.outcome
        return result.outcome


def _is_alike(x: Any, y: Any) -> bool:
    """Not so if the program has left a NaN that plain ops keep out."""
    fits = x is not None and np.shape(x) == np.shape(y)
    return x is y or (fits and np.allclose(x, y, ROUNDING, ROUNDING, equal_nan=True))
