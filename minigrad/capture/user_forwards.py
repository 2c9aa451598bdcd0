"""Running users' forwards inside a program.

Each is shown its Scene. If it changes something that the step uses, the rest of the program no
longer applies, and the call is made again, plain.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple, NoReturn

import numpy as np

from minigrad._interrupts import with_cleanup
from minigrad.capture.arguments import Arguments, containers, parts
from minigrad.capture.changes import Change, Namespaces, take_back
from minigrad.capture.checks import Check, items
from minigrad.capture.contents import snapshot
from minigrad.capture.error_modes import MODES
from minigrad.capture.guards import Guards
from minigrad.capture.results import Result, Stopped
from minigrad.capture.scene import Scene
from minigrad.compiler.target import BadValue, Program
from minigrad.engine import Settings, Tensor, context, held_grad, override
from minigrad.frontend import RunsForwards, leaves, map_leaves, recovering, tensors_in
from minigrad.transforms.graph import Value


class Forward(NamedTuple):
    """One call of a user's op, as it was staged."""

    scene: Scene
    grad_enabled: bool
    dtypes: list[Any]  # of its results
    is_altered: Callable[[], bool]  # an object that the step has made, and that the op can reach


class Forwards:
    """Those of one program, in their order, and the `optimizers` that the step uses."""

    def __init__(self, each: list[Forward], shown: list[Value], optimizers: list[Any]) -> None:
        self.each, self.shown, self.optimizers = each, shown, optimizers

    def connect(self, checks: list[Check], writes: list[Check], final: list[Value]) -> list[Value]:
        """For when all is as it was before staging. Gives the outputs that the program needs."""
        self.guards = Guards(x for x in checks if x.holder is not MODES)  # which a program sets
        self.snapshots = [(check, snapshot(check)) for check in self.guards.checks]
        self.writes, self.final = writes, final
        self.outputs = [*dict.fromkeys((*self.shown, *final))]
        return self.outputs


class Call(RunsForwards):
    """One run of their program. `source` is the generator that the step draws from, or None."""

    def __init__(self, forwards: Forwards, table: list[Tensor], given: Arguments, source: Any):
        self.forwards, self.table, self.source = forwards, table, source
        self.places = [*forwards.writes, *_places_in(given)]
        self.results, self.refusal = list[Result](), ""
        self.outputs, self.arrays = list[Any](), dict[Value, Any]()

    @recovering
    def run(self, program: Program, inputs: list[Any]) -> list[Any]:
        """Gives the final outputs, and leaves Tensors as they were."""
        last = self.forwards.each[-1].scene  # It writes to all that the others do.
        tensors = last.tensors_in(self.table)
        fields = [(tensors[k], name, getattr(tensors[k], name)) for k, name in last.fields]
        try:
            with self:
                with_cleanup(
                    partial(program.run, inputs, self.outputs),
                    lambda: [setattr(*x) for x in fields],
                )
        except BadValue:
            raise Stopped(self.refusal, self.results) from None
        arrays = dict(zip(self.forwards.outputs, self.outputs))
        return [*map(arrays.__getitem__, self.forwards.final)]

    def run_forward(self, op: Any, inputs: Sequence[Any], settings: Settings) -> Any:
        run = partial(super().run_forward, op, inputs, settings)
        if context.interpreter is not self:  # One forward is calling another op.
            return run()
        forward = self.forwards.each[len(self.results)]
        undo = [*map(snapshot, forward.scene.places)]
        outcome, changes = with_cleanup(
            partial(self._watch, forward, run), lambda: [x() for x in undo]
        )
        is_altered = forward.is_altered()
        changes += [] if self.forwards.guards.hold() else take_back(self.forwards.snapshots)
        if is_altered:  # The plain call makes a new one, so it has to run on that too.
            self._stop(f"the forward of {op.name} changes an object that the step makes")
        redo = [action for _, action in changes]
        if self.source:  # If the call stops it is set back, which undoes a forward's draws too.
            redo.append(partial(setattr, self.source, "state", self.source.state))
        self.results.append(Result(op.name, inputs, outcome, redo))
        if changes:
            self._stop(f"the forward of {op.name} changes {changes[0][0]}, which the step uses")
        if isinstance(outcome, Exception):
            self._stop("")
        if not op.shape_rule and (dtypes := [y.dtype for y in leaves(outcome)]) != forward.dtypes:
            op.dtypes[joint_dtype(inputs)] = dtypes  # A guard sees this, so it is staged again.
            self._stop("")
        return outcome

    def _watch(self, forward: Forward, run: Callable[[], Any]) -> tuple[Any, list[Change]]:
        """Gives what it returns or raises, and its changes to what differs from call to call."""
        self.arrays = self.arrays or dict(zip(self.forwards.outputs, self.outputs))
        forward.scene.show(self.table, self.arrays)
        watched = [(x.as_now(), snapshot(x)) for x in (*self.places, *forward.scene.places)]
        namespaces = Namespaces(partial(self._namespaces, forward.scene))
        try:  # A copy, since it may fill the same array at its next call.
            with override(grad_enabled=forward.grad_enabled):
                outcome = map_leaves(np.array, run())
        except Exception as error:
            outcome = error
        return outcome, [*namespaces.take_back(), *take_back(watched)]

    def _namespaces(self, scene: Scene) -> list[dict[Any, Any]]:
        tensors = [*self.table, *(x for check in scene.stores for x in tensors_in(check.now()))]
        tensors += [grad for grad in map(held_grad, self.table) if grad is not None]
        found = [*map(vars, tensors)]
        for x in self.forwards.optimizers:
            found += vars(x), *x.param_groups, x.state, *x.state.values()
        return found

    def _stop(self, refusal: str) -> NoReturn:
        self.refusal = refusal
        raise BadValue


def _places_in(given: Arguments) -> Iterator[Check]:
    """Of the lists, dicts and dataclasses among a call's arguments."""
    for x in containers(given.trees):
        if isinstance(x, (list, dict)):
            yield Check("an argument", items, x, None)
        elif not isinstance(x, tuple):
            yield from (Check(f"an argument's {name}", getattr, x, name) for name in parts(x))


def joint_dtype(inputs: Sequence[Any]) -> str:
    return np.result_type(*(x for x in inputs if x is not None)).name
