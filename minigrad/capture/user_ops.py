"""Staging a user's op. Its forward is left for the program to call, as `user_forwards` tells.

A fused op's forward runs only while compiling, so what it reads needs checks, as the step's does.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from minigrad._interrupts import with_cleanup
from minigrad.capture.contents import rewind
from minigrad.capture.reach import Reach
from minigrad.capture.replay import Replay
from minigrad.capture.stage import Tracer
from minigrad.capture.turns import watch_turn
from minigrad.capture.user_forwards import Forward, Step
from minigrad.capture.watch import Watch
from minigrad.engine import AnyOp, Evaluator, Interpreter, Settings, active, context, override
from minigrad.frontend.user_ops import UserOp
from minigrad.ops.registry import with_same_rules
from minigrad.transforms.graph import Value
from minigrad.transforms.sandbox import sandbox


class UserOps(Interpreter):
    def __init__(self, tracer: Tracer, reach: Reach, before_forward: Callable[[], None]) -> None:
        self.tracer, self.reach, self.before_forward = tracer, reach, before_forward
        self.forwards: list[Forward] = []
        reach.check("grad mode", getattr, context, "grad_enabled", lasts=False)  # for them to see

    def apply(self, op: AnyOp, inputs: Sequence[Any], settings: Settings) -> Any:
        if not isinstance(op, UserOp) or self.tracer.is_settled:
            return self.outer.apply(op, inputs, settings)
        if op.has_effects:
            self.before_forward()
            return self.outer.apply(self._twin(op, settings), inputs, settings)
        result = self.outer.apply(op, inputs, settings)
        if not self.tracer.is_settled:  # Run it for the watch to see. It does not branch on values.
            given = self.tracer.graph.nodes[-1].inputs
            zeros = [np.zeros(x.shape, x.dtype) if isinstance(x, Value) else x for x in given]
            with suppress(Exception), np.errstate(all="ignore"):
                op.formula(*zeros, **settings)
        return result

    def _twin(self, op: UserOp[..., Any], settings: Settings) -> AnyOp:
        """An op for this one call."""
        given = (None if self.reach.is_old(op) else op.formula, *settings.values())
        with override(interpreter=self.tracer.outer):  # where nothing is watched
            is_altered = watch_turn(given, self.reach, old=False)
            forward = Forward(self.tracer, [*self.reach.broken().values()], is_altered)
        self.forwards.append(forward)
        twin: UserOp[..., Any] = with_same_rules(op)
        twin.compute = partial(_compute, op, forward)
        return twin

    def changes(self) -> Iterator[str]:
        """The changes that a forward might read, and that a Replay could not make for it."""
        for forward in self.forwards:
            yield from forward.lost
            if forward.is_altered():
                yield "an object that it hands to an op"

    def connect(self, replay: Replay, paths: dict[int, str]) -> None:
        """Tell each Forward of the whole step."""
        tracer = self.tracer
        used = (*(place.owner for place in tracer.graph.reads), *tracer.before, *tracer.grads)
        uses = WeakValueDictionary({id(x): x for x in used})
        for forward in self.forwards:
            forward.step = Step(replay.guards, replay.writes, uses, paths)


def _compute(op: UserOp[..., Any], forward: Forward, /, *inputs: Any, **settings: Any) -> Any:
    run = partial(op.compute, *inputs, **settings)
    if forward.step or (tracer := next(active(Tracer), None)) is None:
        return forward.run(run) if forward.step else run()
    # To tell its dtype, an elementwise op is run on no elements. That is to leave no trace.
    with override(interpreter=tracer.outer), sandbox() as rollback, Evaluator():
        reach = Reach(rollback, lambda finding, what: None)
        reach.follow((op.formula, *settings.values()), op.name)
        watch = Watch(reach, lambda: True, lambda x, classes: None)
        watch.follows_libraries = False  # What they set up at first use must stay.
        return with_cleanup(lambda: watch.run(run), lambda: rewind([*reach.checks.values()]))
