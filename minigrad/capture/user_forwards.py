"""The forward of a user's op runs inside the program, where the step's writes are yet to be made.

It may read anything, and other things at each call. So for as long as it runs, each place is given
what the step had put there by then. Two things are beyond that, and end in a Conflict: to read an
array that the step has computed, and to change what the step uses.
"""

from collections import UserDict
from collections.abc import Callable, Mapping, Sequence
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from minigrad._interrupts import with_cleanup
from minigrad.autograd.rules import read_only
from minigrad.capture.checks import PLACES, Check, Conflict, restore
from minigrad.capture.guards import Guards
from minigrad.capture.stage import Tracer
from minigrad.engine import ARRAY, GRAD, AnyOp, Evaluator, Field, Settings, Tensor, active, context
from minigrad.frontend import tensors_in
from minigrad.optim.state import Entry


class Forward(Evaluator):
    """One call of a user's op. It is made while staging, and entered whenever that call is run."""

    # What the whole step does, which is known once there is a Replay.
    writes: Sequence[Check]
    uses: Mapping[int, Tensor]  # by id, as are their paths
    paths: Mapping[int, str]
    guards: Guards | None  # Only the step's last forward tests them.

    def __init__(self, tracer: Tracer, broken: list[Check], is_altered: Callable[[], bool]) -> None:
        self.is_altered = is_altered  # whether an object that the step made for this call is
        self.lost = [check.path for check in broken if not _can_be_set(check)]
        self.stores = [check for check in broken if tensors_in(check.now())]
        self.places = [check.as_now() for check in broken if not tensors_in(check.now())]
        self.places.append(Check("grad mode", getattr, context, "grad_enabled").as_now())
        written = [(x, field) for x, before in tracer.before.items() for field in before]
        written += [(x, GRAD) for x, grad in tracer.grads.items() if grad in tracer.before]
        self.written = WeakValueDictionary[Any, Tensor]({(id(x), name): x for x, name in written})
        self.optimizers = {x.optimizer for x in tracer.before if isinstance(x, Entry)}

    def run(self, forward: Callable[[], Any]) -> Any:
        self.replaced = {id(x): each.path for each in self.stores for x in tensors_in(each.now())}
        places = [*self.places, *(_hide_state(x) for ref in self.optimizers if (x := ref()))]
        before = [check.as_now() for check in (*self.writes, *places)]

        def work() -> Any:
            restore(places)
            expected = [check.as_now() for check in before]
            self.__enter__()
            result = forward()
            if changed := [check.path for check in expected if not check.holds()]:
                raise Conflict(changed[0])
            return result

        def undo() -> None:
            self.__exit__()
            restore(before)

        try:
            result = with_cleanup(work, undo)
        except ValueError as error:  # It may have written to an array that `read` gave it.
            raise Conflict("a Tensor's array") if "read-only" in str(error) else error from None
        if self.is_altered():
            raise Conflict("an object that the step makes")
        if self.guards is not None and not self.guards.hold():
            broken = [check for check in self.guards.checks if not check.holds()]
            raise Conflict(broken[0].path, broken)
        return result

    def apply(self, op: AnyOp, inputs: Sequence[Any], settings: Settings) -> Any:
        for x in tensors_in(inputs):
            self.read(x, ARRAY)
        return super().apply(op, inputs, settings)

    def read(self, tensor: Tensor, field: Field) -> Any:  # type: ignore[override]
        if (id(tensor), field) in self.written or id(tensor) in self.replaced:
            raise Conflict(self.replaced.get(id(tensor)) or self.paths.get(id(tensor), "a Tensor"))
        held = getattr(tensor, field)
        return read_only(held) if id(tensor) in self.uses and type(held) is np.ndarray else held

    def write(self, tensor: Tensor, **fields: Any) -> None:
        if id(tensor) in self.uses:
            raise Conflict(self.paths.get(id(tensor), "a Tensor"))
        super().write(tensor, **fields)


def _can_be_set(check: Check) -> bool:
    """Tensors are not set, but only kept from being read. So they must look like the old ones."""
    old, new = ([x.shape for x in tensors_in(value)] for value in (check.value, check.now()))
    return check.read in PLACES and new in ([], old)


class _HiddenState(UserDict[Any, Any]):
    """An optimiser's state, after its step. Other threads go on seeing it."""

    def __init__(self, state: dict[Any, Any]) -> None:
        self.state = state

    def __getattr__(self, name: str) -> Any:
        if any(active(Forward)):
            raise Conflict("an optimiser's state")
        return self.state if name == "data" else getattr(self.state, name)


def _hide_state(optimizer: Any) -> Check:
    return Check("an optimiser's state", getattr, optimizer, "state", _HiddenState(optimizer.state))
