"""The forward of a user's op runs inside the program, where the step's writes are yet to be made.

It may read anything, and other things at each call. So for as long as it runs, each place is given
what the step had put there by then. Two things are beyond that, and end in a Conflict: to read an
array that the step has computed, and to change what the step uses.
"""

from collections import UserDict
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import numpy as np

from minigrad._interrupts import with_cleanup
from minigrad.autograd.rules import read_only
from minigrad.capture.checks import PLACES, Check, Conflict, restore
from minigrad.capture.contents import rewind
from minigrad.capture.guards import Guards
from minigrad.capture.stage import Tracer
from minigrad.engine import ARRAY, GRAD, AnyOp, Evaluator, Field, Settings, Tensor, active
from minigrad.frontend import tensors_in
from minigrad.kernels.cpu.thread_pool import is_only_thread
from minigrad.optim.state import Entry


class Step(NamedTuple):
    """What the whole step checks, writes to and uses."""

    guards: Guards
    writes: Sequence[Check]
    tensors: Mapping[int, Tensor]  # by id, as are their paths
    paths: Mapping[int, str]


class Forward(Evaluator):
    """One call of a user's op. It is made while staging, and entered whenever that call is run.

    `broken` has the places that the step has changed so far. `is_altered()` tells of a change to
    an object that the step has made, and that the op can reach.
    """

    step: Any = None  # a Step, once there is a Replay

    def __init__(self, tracer: Tracer, broken: list[Check], is_altered: Callable[[], bool]) -> None:
        self.is_altered, self.lost = is_altered, [x.path for x in broken if not _can_be_set(x)]
        self.stores = [check for check in broken if tensors_in(check.now())]
        self.places = [check.as_now() for check in broken if not tensors_in(check.now())]
        written = [(x, field) for x, before in tracer.before.items() for field in before]
        written += [(x, GRAD) for x, grad in tracer.grads.items() if grad in tracer.before]
        self.written = WeakValueDictionary[Any, Tensor]({(id(x), name): x for x, name in written})
        self.optimizers = {x.optimizer for x in tracer.before if isinstance(x, Entry)}

    def run(self, forward: Callable[[], Any]) -> Any:
        self.replaced = {id(x): each.path for each in self.stores for x in tensors_in(each.now())}
        self.lent = ""  # the path of a Tensor whose array it has been given, read-only
        places = [*self.places, *(_hide_state(x) for ref in self.optimizers if (x := ref()))]
        before = [check.as_now() for check in (*self.step.writes, *places)]
        result = with_cleanup(lambda: self._run(places, before, forward), lambda: restore(before))
        if self.is_altered():
            raise Conflict("an object that the step makes")
        if not self.step.guards.hold():
            broken = [*self.step.guards.broken()]
            rewind(broken if is_only_thread() else ())  # Another's write must not be lost.
            raise Conflict(broken[0].path, broken)
        return result

    def _run(self, places: list[Check], before: list[Check], forward: Callable[[], Any]) -> Any:
        restore(places)
        expected = [check.as_now() for check in before]
        try:
            result = with_cleanup(lambda: self.__enter__() and forward(), self.__exit__)
        except Exception as error:
            raise Conflict(self.lent) if self.lent else error from None
        if changed := [check.path for check in expected if not check.holds()]:
            raise Conflict(changed[0])
        return result

    def apply(self, op: AnyOp, inputs: Sequence[Any], settings: Settings) -> Any:
        for x in tensors_in(inputs):
            self.read(x, ARRAY)
        return super().apply(op, inputs, settings)

    def read(self, tensor: Tensor, field: Field) -> Any:  # type: ignore[override]
        path = self.replaced.get(id(tensor)) or self.step.paths.get(id(tensor), "a Tensor")
        if (id(tensor), field) in self.written or id(tensor) in self.replaced:
            raise Conflict(path)
        if type(held := getattr(tensor, field)) is np.ndarray and id(tensor) in self.step.tensors:
            self.lent, held = path, read_only(held)
        return held

    def write(self, tensor: Tensor, **fields: Any) -> None:
        if id(tensor) in self.step.tensors:
            raise Conflict(self.step.paths.get(id(tensor), "a Tensor"))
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

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.data.__reduce_ex__(protocol)


def _hide_state(optimizer: Any) -> Check:
    return Check("an optimiser's state", getattr, optimizer, "state", _HiddenState(optimizer.state))
