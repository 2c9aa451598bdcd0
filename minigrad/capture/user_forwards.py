"""Running users' forwards inside a program.

A forward that could get at the step's Tensors never comes here. But it may share a list, an array
or an object with the step, and mostly both only read it. If it does change one, the rest of the
program no longer applies: the change is undone, and the call is made again, plain.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, NoReturn

import numpy as np

from minigrad.capture.checks import Check
from minigrad.capture.contents import snapshot
from minigrad.capture.guards import Guards
from minigrad.capture.results import Result, Stopped
from minigrad.compiler.target import BadValue, Program
from minigrad.engine import Settings, context, override
from minigrad.frontend import RunsForwards, leaves, map_leaves, recovering


class Forward(NamedTuple):
    """One call of a user's op, as it was staged."""

    op: Any
    settings: Settings
    grad_enabled: bool
    dtypes: list[Any]  # of its results
    is_altered: Callable[[], bool]  # an object that the step has made, and has handed to the op


class Forwards(RunsForwards):
    """Those of one program, in their order. `shared` are the step's checks that they can break."""

    def __init__(self, forwards: list[Forward], shared: list[Check]) -> None:
        self.forwards, self.shared = forwards, Guards(shared)
        self.undo = {id(check): snapshot(check) for check in shared}
        self.results: list[Result] = []  # in the present call

    @recovering
    def run(self, program: Program, inputs: list[Any], outputs: list[Any], source: Any) -> None:
        """`source` is the generator that the step draws from, or None."""
        self.refusal, self.source = "", source
        try:
            with self:
                program.run(inputs, outputs)
        except BadValue:
            raise Stopped(self.refusal, self.results) from None
        finally:
            self.results = []

    def run_forward(self, op: Any, inputs: Sequence[Any], settings: Settings) -> Any:
        if context.interpreter is not self:  # One forward is calling another op.
            return super().run_forward(op, inputs, settings)
        forward = self.forwards[len(self.results)]
        try:  # A copy, since it may fill the same array at its next call.
            with override(grad_enabled=forward.grad_enabled):
                outcome = map_leaves(np.array, super().run_forward(op, inputs, settings))
        except Exception as error:
            outcome = error
        broken = [] if self.shared.hold() else [*self.shared.broken()]
        changes = self._undo(broken)
        if forward.is_altered():  # The plain call makes a new one, so it has to run on that too.
            self._stop(shares("an object that the step makes"))
        self.results.append(Result(op.name, inputs, outcome, changes))
        if broken or isinstance(outcome, Exception):
            self._stop(shares(broken[0].path) if broken else "")
        if (dtypes := [y.dtype for y in leaves(outcome)]) != forward.dtypes and not op.shape_rule:
            op.dtypes[joint_dtype(inputs)] = dtypes  # A guard sees this, so it is staged again.
            self._stop("")
        return outcome

    def _undo(self, broken: list[Check]) -> list[Callable[[], object]]:
        """Gives what is to be done again, when the plain call comes to this forward."""
        changes: list[Any] = [partial(_unless_changed, x, snapshot(x)) for x in broken]
        for check in broken:
            self.undo[id(check)]()
        if self.source:  # If the call stops it is set back, which undoes a forward's draws too.
            changes.append(partial(setattr, self.source, "state", self.source.state))
        return changes

    def _stop(self, refusal: str) -> NoReturn:
        self.refusal = refusal
        raise BadValue


def _unless_changed(check: Check, change: Callable[[], object]) -> None:
    """Another thread may have written there meanwhile, and that must not be lost."""
    if check.holds():
        change()


def joint_dtype(inputs: Sequence[Any]) -> str:
    return np.result_type(*(x for x in inputs if x is not None)).name


def shares(path: str) -> str:
    return f"an op's forward shares {path} with the rest of the step. Make that an input of the op"
