"""Staging a user's op. Its forward is left for the program to call, as `user_forwards` tells.

A fused op's forward runs only while compiling, so what it reads needs checks, as the step's does.
"""

import weakref
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from minigrad.capture.checks import MISSING, Check, entry, length, stores_tensors, summary
from minigrad.capture.closed import is_closed, is_closed_setting, is_variable
from minigrad.capture.contents import can_be_undone, held_in, reads_opaque_state
from minigrad.capture.dry_run import Irreversible, dry_run
from minigrad.capture.error_modes import MODES
from minigrad.capture.reach import Reach
from minigrad.capture.scene import Scene
from minigrad.capture.stage import Tracer
from minigrad.capture.turns import Objects
from minigrad.capture.user_forwards import Forward, Forwards, joint_dtype
from minigrad.compiler.expr import is_native
from minigrad.engine import AnyOp, Settings, Tensor, context, held_grad, override
from minigrad.frontend import RunsForwards, UserOp
from minigrad.optim.optimizer import Optimizer
from minigrad.transforms.graph import Value, values_in


class UserOps(RunsForwards):
    """`arrays` are the Tensors that stand for NumPy arguments."""

    def __init__(
        self, tracer: Tracer, reach: Reach, arrays: list[Tensor], before_forward: Callable[[], None]
    ) -> None:
        self.tracer, self.reach, self.arrays = tracer, reach, arrays
        self.before_forward, self.forwards = before_forward, Forwards(tracer.is_lenient)
        self._refusal: str | None = None

    def apply(self, op: AnyOp, inputs: Sequence[Any], settings: Settings) -> Any:
        if isinstance(op, UserOp) and op.has_effects and not self.tracer.is_settled:
            self.before_forward()
        result = self.outer.apply(op, inputs, settings)
        if not isinstance(op, UserOp) or self.tracer.is_settled:
            return result
        if op.has_effects:
            with override(interpreter=self.tracer.outer):  # where nothing is watched
                self._add_forward(op, settings)
            return result
        given, count = self.tracer.graph.nodes[-1].inputs, len(self.forwards)
        zeros = [np.zeros(x.shape, x.dtype) if isinstance(x, Value) else x for x in given]
        with suppress(Exception), np.errstate(all="ignore"):
            op.formula(*zeros, **settings)  # for the watch to see. It does not branch on values.
        if len(self.forwards) > count:
            self.tracer.give_up(f"{op.name} is fused, but calls an op that is not")
        return result

    def _add_forward(self, op: UserOp[..., Any], settings: Settings) -> None:
        node = self.tracer.graph.nodes[-1]
        broken = [*self.reach.broken().values()]
        places = [x for x in broken if x.holder is not MODES]
        scene, modes = None, dict(np.geterr()) if len(places) < len(broken) else {}
        if is_closed_setting((op.formula, settings)) and not any(map(is_variable, places)):
            self.reach.check(f"a variable that {op.name} reads", summary, op.formula, is_closed)
        else:
            scene = self._add_scene(op, places)
        placed = (held_in(x) for x in places if scene and not stores_tensors(x))
        formula = None if self.reach.is_old(op) else op.formula
        made = Objects((formula, *settings.values(), *placed), self.reach)
        if made.tensors:
            self._refuse(op, "a Tensor in a closure or a list of the step's. Make that an input")
        dtypes = [y.dtype for y in values_in((node.out, node.saved))]
        self.forwards.append(Forward(scene, context.grad_enabled, modes, dtypes, made.have_changed))

    def _add_scene(self, op: UserOp[..., Any], places: list[Check]) -> Scene:
        nodes, outputs = self.tracer.graph.nodes, self.forwards.outputs
        count, scene = len(outputs), Scene(self.tracer, places, outputs, self.forwards.made)
        nodes[-1] = nodes[-1]._replace(shown=[x for x, _ in outputs][count:])
        self.forwards.scenes.append(scene)
        for check in places:
            is_whole = check.read is not length or id(check.holder) in self.reach.escaped
            if not (can_be_undone(check) and is_whole):
                self._refuse(op, f"the change to {check.path}")
        if any(held_grad(x) is not None for x in scene.made):
            self._refuse(op, "the .grad of a Tensor that the step makes")
        if any(x in self.tracer.before for x in self.arrays):
            self._refuse(op, "the change to a NumPy argument. Pass a Tensor")
        if not all(is_native(x.dtype) for x, _ in outputs):
            self._refuse(op, "the change to a float16 Tensor")
        return scene

    def _refuse(self, op: AnyOp, what: str) -> None:
        self._refusal = self._refusal or f"the forward of {op.name} could not be shown {what}"

    def refusal(self) -> str | None:
        """Why a program cannot run these forwards, if it cannot. Ask when staging is over."""
        checks = self.reach.checks.values() if self.forwards.scenes else ()
        if risks := [*filter(reads_opaque_state, checks)]:
            return f"if an op's forward made a change to {risks[0].path}, that could not be undone"
        return self._refusal

    def shown_tensors(self) -> list[Tensor]:
        """Those of the step's making. A forward may keep one, so each gets its final values."""
        return [x for scene in self.forwards.scenes for x in scene.made]

    def finish(self, rows: Mapping[Tensor, int]) -> Forwards:
        """`rows` are those of the Replay's table."""
        for scene in self.forwards.scenes:
            scene.use_rows(rows)
        optimizers = (x for x, _ in self.reach.old.values() if isinstance(x, Optimizer))
        self.forwards.optimizers += map(weakref.proxy, optimizers)
        return self.forwards

    def run_forward(self, op: Any, inputs: Sequence[Any], settings: Settings) -> Any:
        """While staging, only an elementwise op is run: on no elements, to tell its dtype.

        If that fails or would leave a trace, the dtype is guessed, until a call shows another.
        """
        if self.tracer.is_settled:
            return super().run_forward(op, inputs, settings)
        with suppress(Exception, Irreversible), override(interpreter=self.tracer.outer):
            return dry_run(lambda _: op.run(inputs, settings), (op.formula, *settings.values()))
        if op.saves:
            raise NotImplementedError  # There is no guessing what, so it needs a shape rule.
        guess = joint_dtype(inputs)
        seen = self.reach.check(f"the dtype of {op.name}", entry, op.dtypes, guess)
        out = [np.zeros(0, x) for x in ([guess] * op.outputs if seen is MISSING else seen)]
        return out[0] if op.outputs == 1 else tuple(out), None
