"""Whether users' forwards may run inside a program, where the step's writes are yet to be made.

They may not if they could get at a Tensor that the step uses, or at a place that it writes. A step
is watched, since its path never depends on values. A forward's may, so its reach is taken to be
all that its code names, in any branch.
"""

import dis
import sys
from collections.abc import Iterator
from itertools import pairwise
from types import CodeType, MethodType, ModuleType
from typing import Any

import numpy as np

from minigrad.capture import checks
from minigrad.capture.checks import PLACES, Check, summary
from minigrad.capture.contents import can_be_undone
from minigrad.capture.native import is_library
from minigrad.capture.places import shape_and_dtype
from minigrad.capture.reach import Reach
from minigrad.capture.user_forwards import Forward, Forwards, shares
from minigrad.capture.user_ops import UserOps
from minigrad.engine import held_array
from minigrad.transforms.sandbox import Rollback

# These may lead anywhere, as a queue does by way of another thread.
_OPEN_NAMES = {"__import__", "_getframe", "eval", "exec", "globals", "import_module"}
_OPEN_MODULES = {"_queue", "queue", "threading"}
_OF_ATTRIBUTES = ("LOAD_ATTR", "LOAD_METHOD", "STORE_ATTR")
MOST_CHECKS = 10_000
_DATA = (int, float, str, np.generic, np.ndarray, tuple, list, dict)


class Sharing:
    """Made when staging ends. `given` has the containers and NumPy arrays among the arguments."""

    def __init__(self, staged: UserOps, given: list[Any]) -> None:
        self.staged, self.step, self.given = staged, staged.reach, given
        self.own = own = _reach_of(staged.forwards)
        self.objects = [*(x for x, _ in own.old.values()), *map(held_array, own.tensors)]
        self.arrays = [*filter(_is_array, self.objects)]
        self.step.checks |= {at: x for at, x in own.checks.items() if at[1] in map(id, given)}
        self.places = {*map(_place, own.checks.values())}
        self.shared = {at: x for at, x in self.step.checks.items() if self._is_shared(x, at[1])}
        self.forwards = (
            Forwards(staged.forwards, [*self.shared.values()]) if staged.forwards else None
        )

    def _is_shared(self, check: Check, holder: int) -> bool:
        is_named = _place(check) in self.places
        return is_named or holder in self.own.escaped or self._meets(check.holder)

    def _meets(self, x: Any) -> bool:
        return _is_array(x) and any(np.may_share_memory(x, y) for y in self.arrays)

    def refusals(self) -> Iterator[str]:
        tracer, own = self.staged.tracer, self.own
        if own.names & _OPEN_NAMES or {type(x).__module__ for x in self.objects} & _OPEN_MODULES:
            yield "it cannot tell what an op's forward reaches by a queue or a computed name"
        if len(own.checks) > MOST_CHECKS:
            yield "an op's forward can reach too many objects to check at each call"
        read = (place.owner for place in tracer.graph.reads)
        used = (*read, *tracer.before, *tracer.grads, *self.step.arguments)
        yield from (shares(own.path(x)) for x in used if x in own.tensors)
        if any(map(self._meets, (*tracer.arrays.values(), *self.given))):
            yield shares("the array of a Tensor or an argument")
        for place, check in self.shared.items():
            if place in self.staged.changed or not (check.holds() and _can_be_shared(check)):
                yield shares(check.path)

    def add_checks(self) -> None:
        """Forwards must not come to reach more, as by way of a new function or model."""
        for place, check in self.own.checks.items():
            if check.read in (checks.length, checks.keys) and type(check.holder) in (list, dict):
                self.step.check(check.path, summary, check.holder, _last_object)
            elif check.read in PLACES and not isinstance(check.value, _DATA):
                self.step.checks.setdefault(place, check)


def _reach_of(forwards: list[Forward]) -> Reach:
    reach = Reach(Rollback(), lambda finding, what: None)
    reach.ask_all(["__wrapped__"])
    for op, settings, *_ in forwards:
        reach.follow((op.formula, *settings.values()), op.name)
    packages = {_package(forward.op.formula) for forward in forwards}
    for function in reach.start_all():
        if is_library(function) and _package(function) not in packages - {"minigrad"}:
            reach.escape(*reach.cells(function).values())
        else:
            _follow_names(reach, function.__code__, function)
    return reach


def _follow_names(reach: Reach, code: CodeType, function: Any) -> None:
    """Of `self.rate`, only that attribute is reached. Whatever else it loads escapes."""
    reach.ask_all(code.co_names)
    steps = (x for x in dis.get_instructions(code) if x.opname not in ("COPY", "DUP_TOP"))
    for (kind, name), (then, attribute) in pairwise((x.opname, x.argval) for x in steps):
        if type(name) is CodeType:
            _follow_names(reach, name, function)
        elif kind.endswith(("DEREF", "GLOBAL", "NAME")):
            x = reach.global_name(function.__globals__, function.__builtins__, name)
            x = (sys.modules if kind == "IMPORT_NAME" else reach.cells(function)).get(name, x)
            x = reach.attribute(x, attribute) if then in _OF_ATTRIBUTES else x
            reach.escape(x, x.__self__ if type(x) is MethodType else None)


def _package(function: Any) -> str:
    """A library's code reads only what it is handed. An op's own package is no library."""
    return str(getattr(function, "__module__", "")).partition(".")[0]


def _place(check: Check) -> tuple[int, Any]:
    """A module's attribute is the same place as the global of that name."""
    holder = vars(check.holder) if type(check.holder) is ModuleType else check.holder
    return id(holder), check.key if type(check.key) is str else None


def _is_array(x: Any) -> bool:
    return issubclass(type(x), np.ndarray)


def _last_object(items: list[Any] | dict[Any, Any]) -> int:
    """It changes with a collection of hooks or Tensors, but not with a log."""
    last = next(reversed(items.values() if isinstance(items, dict) else items), 0)
    return 0 if isinstance(last, _DATA) else id(last)


def _can_be_shared(check: Check) -> bool:
    """Either a change to it can be undone, or it is only of a class, a method or a shape."""
    is_of_class = check.read in (checks.function_of, checks.class_attribute, issubclass)
    return can_be_undone(check) or is_of_class or check.key is shape_and_dtype
