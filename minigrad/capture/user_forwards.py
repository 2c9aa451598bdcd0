"""Running users' forwards inside a program.

One that is not closed is shown its Scene. If it changes something that the step uses, the rest of
the program no longer applies, and the call is made again, plain.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, NoReturn

import numpy as np

from minigrad._interrupts import with_cleanup
from minigrad.capture.arguments import Arguments
from minigrad.capture.changes import Change, Lending, TensorState, places_in, undo_changes
from minigrad.capture.checks import Check, cached
from minigrad.capture.closed import is_closed
from minigrad.capture.contents import Action, do_all, snapshot
from minigrad.capture.error_modes import MODES
from minigrad.capture.guards import Guards
from minigrad.capture.places import shape_and_dtype
from minigrad.capture.results import Result, Run, Stopped
from minigrad.capture.scene import Outputs, Scene
from minigrad.compiler.target import BadValue, Program
from minigrad.engine import ARRAY, Settings, Tensor, context, held_array, override
from minigrad.frontend import RunsForwards, leaves, map_leaves, recovering
from minigrad.transforms.graph import Value


class Forward(NamedTuple):
    """One call of a user's op, as it was staged."""

    scene: Scene | None  # A closed forward needs none.
    grad_enabled: bool
    error_modes: Mapping[str, Any]  # NumPy's, if the step has set them
    dtypes: list[Any]  # of its results
    is_altered: Callable[[], bool]  # an object that the step has made, and that the op can reach


class Forwards(list[Forward]):
    """Those of one program, in their order. If it `is_lenient`, a wrong shape rule is no error."""

    def __init__(self, is_lenient: bool) -> None:
        self.scenes, self.outputs, self.is_lenient = list[Scene](), Outputs(), is_lenient
        self.made = defaultdict[int, Tensor](partial(object.__new__, Tensor))  # in this call
        self.optimizers: list[Any] = []  # those that the step uses

    def connect(self, checks: list[Check], writes: list[Check], final: list[Value]) -> list[Value]:
        """To a Replay, when all is as it was before staging. Gives all the program's outputs."""
        # A program sets NumPy's error modes itself.
        self.guards = Guards(x for x in checks if self.scenes and x.holder is not MODES)
        self.snapshots = [(x, snapshot(x)) for x in self.guards.checks]
        self.met = [x for x in checks if x.key is shape_and_dtype and isinstance(x.holder, Tensor)]
        self.writes, self.final = writes, self.outputs.number(final)
        return [value for value, _ in self.outputs]


class Call(RunsForwards):
    """One run of their program. `source` is the generator that the step draws from, or None."""

    def __init__(self, forwards: Forwards, table: list[Tensor], given: Arguments, source: Any):
        self.forwards, self.table, self.source = forwards, table, source
        self.places = [*forwards.writes, *places_in(given)]
        self.results, self.refusal = list[Run](), ""

    @recovering
    def run(self, program: Program, inputs: list[Any], outputs: list[Any]) -> None:
        """Fills `outputs` with the final ones, and leaves Tensors as they were."""
        self.outputs, scenes = outputs, self.forwards.scenes
        undo = scenes[-1].save_tensors(self.table) if scenes else []  # Scenes only ever grow.
        try:
            with self:
                with_cleanup(partial(program.run, inputs, outputs), partial(do_all, undo))
        except BadValue:
            # Only a cache's new entries and a closed forward's variables may stay changed.
            for x in self.forwards.guards.broken() if self.refusal else ():
                if x.read is not cached and x.key is not is_closed:
                    raise RuntimeError(f"jit: cannot undo an op's change to {x.path}.") from None
            raise Stopped(self.refusal, self.results) from None
        except TypeError as misfit:  # of a result with its shape rule
            error = Stopped(str(misfit), self.results) if self.forwards.is_lenient else misfit
            raise error from None
        outputs[:] = [outputs[k] for k in self.forwards.final]

    def run_forward(self, op: Any, inputs: Sequence[Any], settings: Settings) -> Any:
        run = partial(super().run_forward, op, inputs, settings)
        if context.interpreter is not self:  # One forward is calling another op.
            return run()
        forward = self.forwards[len(self.results)]
        run = partial(_outcome, run, forward)
        outcome, changes = self._run_open(run, forward.scene) if forward.scene else (run(), [])
        if forward.is_altered():  # The plain call makes a new one, so it has to run on that too.
            self._stop(f"the forward of {op.name} changes an object that the step makes")
        kept = self._result(inputs, outcome, changes) if forward.scene else None
        self.results.append((op.name, kept))
        if changes:
            self._stop(f"the forward of {op.name} changes {changes[0][0]}, which the step uses")
        if isinstance(outcome, Exception) or _has_other_dtypes(op, inputs, outcome, forward):
            self._stop()
        return outcome

    def _run_open(self, run: Action, scene: Scene) -> tuple[Any, list[Change]]:
        """Gives its outcome, and the changes of its that have been undone."""
        undo = partial(do_all, [*map(snapshot, scene.places)])
        held = [(x, held_array(x.holder)) for x in self.forwards.met]  # in the table or not
        outcome, changes = with_cleanup(partial(self._run_in_scene, run, scene), undo)
        if not self.forwards.guards.hold():  # They tell of the world without the Scene.
            self.refusal = "an op's forward changes what the step uses"  # if undoing that fails
            resized = [Check(x.path, getattr, x.holder, ARRAY, a) for x, a in held if not x.holds()]
            changes += undo_changes((x, x.restore) for x in resized)
            changes += undo_changes(self.forwards.snapshots)
        return outcome, changes

    def _run_in_scene(self, run: Action, scene: Scene) -> tuple[Any, list[Change]]:
        scene.show(self.table, self.outputs)
        watched = [(x.as_now(), snapshot(x)) for x in (*self.places, *scene.places)]
        state = TensorState(self.table, scene.stores, self.forwards.optimizers)
        with Lending(state.lend):
            outcome = run()
        changes = [*state.undo_writes_in_place(), *state.undo_assignments()]
        return outcome, changes + undo_changes(watched)

    def _result(self, inputs: Sequence[Any], outcome: Any, changes: list[Change]) -> Result:
        # If the call stops, the generator is set back, which undoes a forward's draws too.
        draws = [partial(setattr, self.source, "state", self.source.state)] if self.source else []
        # A copy, since a forward may fill the same array at its next call.
        kept = outcome if isinstance(outcome, Exception) else map_leaves(np.array, outcome)
        return Result(inputs, kept, [*(redo for _, redo in changes), *draws])

    def _stop(self, refusal: str = "") -> NoReturn:
        self.refusal = refusal
        raise BadValue


def _outcome(run: Action, forward: Forward) -> Any:
    """What it returns or raises."""
    try:
        with override(grad_enabled=forward.grad_enabled), np.errstate(**forward.error_modes):
            return run()
    except Exception as error:
        return error


def _has_other_dtypes(op: Any, inputs: Sequence[Any], outcome: Any, forward: Forward) -> bool:
    """Whether a guess was wrong. A guard sees `op.dtypes`, so the step is then staged again."""
    if op.shape_rule or (dtypes := [y.dtype for y in leaves(outcome)]) == forward.dtypes:
        return False
    op.dtypes[joint_dtype(inputs)] = dtypes
    return True


def joint_dtype(inputs: Sequence[Any]) -> str:
    return np.result_type(*(x for x in inputs if x is not None)).name
