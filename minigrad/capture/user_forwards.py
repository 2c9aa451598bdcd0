"""The forward of a user's op runs inside the program, where the step's writes are yet to be made.

So its first run is watched too. If it shares a changing place with the step, the step runs plain.
A fused op's forward runs only while compiling, so what it reads needs checks, as the step's does.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from minigrad.capture.reach import Reach
from minigrad.capture.stage import Tracer
from minigrad.capture.watch import Watch
from minigrad.engine import ARRAY, AnyOp, Interpreter, Settings, override
from minigrad.frontend.user_ops import UserOp
from minigrad.ops.registry import with_same_rules
from minigrad.transforms.graph import Value
from minigrad.transforms.sandbox import Rollback


class Conflict(BaseException):
    """Says why a program cannot go on. Nothing has been changed, and no `except` is to hide it."""


class UserForwards(Interpreter):
    def __init__(self, tracer: Tracer, reach: Reach) -> None:
        self.tracer, self.reach = tracer, reach

    def apply(self, op: AnyOp, inputs: Sequence[Any], settings: Settings) -> Any:
        result, tracer = self.outer.apply(op, inputs, settings), self.tracer
        if not isinstance(op, UserOp) or tracer.is_settled:
            return result
        node = tracer.graph.nodes[-1]
        if op.has_effects:
            written = {id(tensor): ARRAY in before for tensor, before in tracer.before.items()}
            with override(interpreter=tracer.outer):  # where nothing is watched
                twin = _watched(op, written, {*self.reach.broken()}, self.reach.checks)
            tracer.graph.nodes[-1] = node._replace(op=twin)
        else:  # Run the formula for the watch to see. It does not branch on values.
            zeros = [np.zeros(x.shape, x.dtype) if isinstance(x, Value) else x for x in node.inputs]
            with suppress(Exception), np.errstate(all="ignore"):
                op.formula(*zeros, **settings)
        return result


def _watched(op: UserOp[..., Any], written: dict[int, bool], changed: set[Any], read: Any) -> AnyOp:
    """A twin of `op` whose first run is watched.

    `written` has the Tensors that the step had written by then, and whether to their arrays.
    `changed` has the places that it had changed by then, and `read` all that it used.
    """

    def first_run(*inputs: Any, **settings: Any) -> Any:
        twin.compute, rollback = op.compute, Rollback()
        reach = Reach(rollback, lambda finding, what: None)
        reach.follow((op.formula, *settings.values()), op.name)
        watch = Watch(reach, lambda: True, lambda x, classes: None)
        result = watch.run(lambda: op.compute(*inputs, **settings))
        reads_grad = "grad" in reach.read_directly
        used = (x for x in reach.tensors if id(x) in written and (written[id(x)] or reads_grad))
        shared = [*map(reach.path, used)]
        shared += [check.path for place, check in reach.checks.items() if place in changed]
        shared += [check.path for place, check in reach.broken().items() if place in read]
        if shared:
            rollback.__exit__()
            cause = f"the forward of {op.name} shares {shared[0]} with the rest of the step"
            raise Conflict(f"{cause}, and one of them changes it. Make that an input of the op")
        return result

    twin: UserOp[..., Any] = with_same_rules(op)
    twin.compute = first_run
    return twin
