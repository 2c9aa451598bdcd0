"""Finding all that a function can reach by name, before it runs, and making a Check of each.

From a function the search goes to its closure, its defaults and the globals that it names. From an
object it goes to the attributes whose names occur in any of the user's code that it has met.
"""

from __future__ import annotations

import dataclasses
import dis
import enum
import functools
import gc
import io
import itertools
import operator
import os
import pickle
import random
import sys
import weakref
from collections import ChainMap, Counter, UserDict, UserList, deque
from collections.abc import Callable, Iterator, MappingView, Sequence
from contextlib import suppress
from types import (
    BuiltinMethodType,
    CodeType,
    FunctionType,
    MappingProxyType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
)
from typing import Any, NamedTuple

import numpy as np

from minigrad.autograd.convert import is_pandas
from minigrad.autograd.op import Op
from minigrad.autograd.tensor import REQUIRES_GRAD, Tensor
from minigrad.capture.arguments import PLAIN
from minigrad.capture.guards import Check, Read, Unwatched, is_on, length, names_in
from minigrad.frontend.user_ops import UserOp
from minigrad.nn.module import PATH_CACHE, Module
from minigrad.ops.views import VIEW_BASES
from minigrad.optim.optimizer import Optimizer, rule_inputs
from minigrad.optim.update import Handles
from minigrad.transforms.sandbox import Rollback

WRAPPERS: dict[type, tuple[str, ...]] = {
    MethodType: ("__self__", "__func__"),
    BuiltinMethodType: ("__self__",),
    functools.partial: ("func", "args", "keywords"),
    functools.cached_property: ("func",),
    property: ("fget", "fset"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
}
GENERATORS = (np.random.Generator, np.random.RandomState, np.random.BitGenerator, random.Random)
REFLECTION = {"getattr", "attrgetter", "vars", "__dict__", "asdict", "astuple"}  # read anything
SEEDING = {"seed", "set_state", "setstate", "bit_generator"}
CONSTRUCTORS = ("__init__", "__new__", "__post_init__")
HOUSEKEEPING = {*CONSTRUCTORS, "__repr__", "__str__", "__del__", "__getstate__", "__setstate__"}


class Namespace(NamedTuple):
    """An object's attributes. More of them are watched as the search meets more names."""

    path: str
    members: Any
    is_watched: Callable[[str], bool]
    done: set[str]


class Reach:
    """The checks on all that `roots` lead to. Each root is given by its name in messages.

    `rollback` is told how to put back all that the checks see.
    """

    def __init__(self, roots: Sequence[tuple[str, Any]], rollback: Rollback) -> None:
        self.rollback = rollback
        self.checks: list[Check] = []
        self.tensors = Counter[Tensor]()  # how many ways lead to each
        self.names = {"forward", "__wrapped__"}  # in the user's code: attributes, and its strings
        self.strings: set[str] = set()
        self.seen: dict[int, Any] = {}
        self.unseen: list[str] = []  # what changes in ways that no check can tell
        self._on_entry: list[Check] = []  # those that a call is free to break
        self._passing: set[int] = set()  # the checks, by id, that only staging has to leave true
        self._namespaces: list[Namespace] = []
        self._optimizers: list[tuple[str, Optimizer]] = []
        self._queue = deque(roots)
        self._queue += ("np.random", np.random.random.__self__), ("random", random.random.__self__)  # type: ignore[attr-defined]
        for path, root in roots:  # an argument is known by its id, so it has to stay alive
            self._check(f"the class of {path}", getattr, root, "__class__")
        self._search()
        for path, optimizer in self._optimizers:  # by now it is known what the user's code names
            self._optimizer(path, optimizer)
        self._search()
        for path, members, is_watched, _ in self._namespaces:
            self._check(f"the attributes of {path}", names_in, members, is_watched)
            if isinstance(members, dict):
                undo = functools.partial(_drop_new, members, {*members}, is_watched)
                rollback.on_exit(undo, undo)

    def lasting(self, read_by_program: set[Tensor]) -> list[Check]:
        """The checks that later calls need, given that staging has left all of them true."""

        def is_needed(check: Check) -> bool:
            if check.read is _random_state:  # it was not drawn from, unless it was also seeded
                return not SEEDING.isdisjoint(self.names)
            if check.read is _spec:  # the program checks its own inputs
                return check.holder not in read_by_program
            return id(check) not in self._passing

        return [*filter(is_needed, self.checks), *self._on_entry]

    def _search(self) -> None:
        while self._queue:
            while self._queue:
                self._visit(*self._queue.popleft())
            for path, members, is_watched, done in self._namespaces:
                for name in [*filter(is_watched, members.keys() - done)]:
                    done.add(name)
                    self._watch(f"{path}.{name}", operator.getitem, members, name)

    def _check(self, path: str, read: Read, holder: Any, key: Any = None) -> Check:
        self.checks.append(check := Check(path, read, holder, key, read(holder, key)))
        self.rollback.on_exit(check, check.restore)
        return check

    def _watch(self, path: str, read: Read, holder: Any, key: Any) -> None:
        """Check a place, and search on from what it holds."""
        self._queue.append((path, self._check(path, read, holder, key).value))

    def _watch_names(self, path: str, members: Any, is_watched: Callable[[str], bool]) -> None:
        self._namespaces.append(Namespace(path, members, is_watched, set()))

    def _is_named(self, name: str) -> bool:
        return name in self.names

    def _visit(self, path: str, x: Any) -> None:
        if isinstance(x, Tensor):
            self.tensors[x] += 1
        if isinstance(x, tuple):
            self._queue += [(f"{path}[{k}]", each) for k, each in enumerate(x)]
        if isinstance(x, enum.Enum):
            self._class(path, type(x), ())
        if isinstance(x, PLAIN) or type(x) is tuple or id(x) in self.seen:
            return
        self.seen[id(x)] = x
        if isinstance(x, FunctionType):
            self._function(path, x)
        elif wrapped := [name for kind in type(x).__mro__ for name in WRAPPERS.get(kind, ())]:
            self._queue += [(path, getattr(x, name)) for name in wrapped]
        elif isinstance(x, (MappingProxyType, MappingView)):  # on to the dict behind it
            self._queue += [(path, each) for each in gc.get_referents(x)]
        elif isinstance(x, weakref.ref):
            self._queue.append((path, x()))
        elif isinstance(x, Op):  # a forward runs at each call, and needs no checks
            rules = (x.shape_rule, *x.backward_rules.values()) if isinstance(x, UserOp) else ()
            self._queue.append((path, rules))
        elif isinstance(x, type):
            self._class(path, x, CONSTRUCTORS)
        elif is_pandas(x) and type(x).__module__.startswith("pandas"):  # its code is vast
            self._check(path, _pickled, x)
        elif isinstance(x, ModuleType):
            if not _is_library(x.__name__):
                self._watch_names(x.__name__, vars(x), self._is_named)
        else:
            self._contents(path, x)
            self._attributes(path, x)

    def _function(self, path: str, function: FunctionType) -> None:
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or ()):
            with suppress(ValueError):  # it is empty
                self._watch(name, getattr, cell, "cell_contents")
        if _is_library(function.__globals__.get("__name__")):
            return
        for name in ("__code__", "__defaults__", "__kwdefaults__"):
            if getattr(function, name) is not None:
                self._watch(f"{function.__name__}.{name}", getattr, function, name)
        if vars(function):
            self._watch_names(path, vars(function), self._is_named)
        for name in dict.fromkeys(self._read_code(function.__code__)):
            self._watch(name, dict.get, function.__globals__, name)

    def _read_code(self, code: CodeType) -> Iterator[str]:
        """Note the names that it uses, and yield those of globals."""
        steps = [s for s in dis.get_instructions(code) if s.opname not in ("PUSH_NULL", "PRECALL")]
        for step, following in itertools.pairwise(steps):
            if step.opname.endswith("_GLOBAL"):
                yield step.argval
            elif step.opname == "IMPORT_NAME":
                self._queue.append((step.argval, sys.modules.get(step.argval)))
            is_bare_call = following.opname.startswith("CALL") and following.arg == 0
            if is_bare_call and step.argval in ("default_rng", "RandomState", "Random"):
                self.unseen.append(f"{step.argval}()")
        constants = [each for c in code.co_consts for each in (c if type(c) is tuple else [c])]
        self.strings.update(each for each in constants if isinstance(each, str))
        self.names.update(code.co_names, self.strings)
        for inner in code.co_consts:
            if isinstance(inner, CodeType):
                yield from self._read_code(inner)

    def _contents(self, path: str, x: Any) -> None:
        if isinstance(x, Tensor):
            self._check(f"{path}.requires_grad", getattr, x, REQUIRES_GRAD)
            self._check(f"the shape or dtype of {path}", _spec, x)
        elif isinstance(x, (np.ndarray, bytearray)):
            self._check(path, _bits, x)
            if isinstance(x, np.ndarray) and x.dtype == object:
                self._queue.append((path, tuple(x.flat)))
        elif isinstance(x, GENERATORS) and not isinstance(x, random.SystemRandom):
            self._check(f"the state of {path}", _random_state, x)
        elif isinstance(x, (dict, list, deque, set)):
            self._container(path, x)
        elif isinstance(x, (Iterator, random.SystemRandom)) and not isinstance(x, io.IOBase):
            self.unseen.append(path)

    def _container(self, path: str, x: Any) -> None:
        self._check(path, length if isinstance(x, (list, deque)) or not x else _keys, x)
        self.rollback.save_contents(x)
        if isinstance(x, (dict, set)):
            self._queue += [(f"a key of {path}", key) for key in x]
        if not isinstance(x, set):
            for key in x if isinstance(x, dict) else range(len(x)):
                label = "..." if isinstance(key, Tensor) else repr(key)
                self._watch(f"{path}[{label}]", operator.getitem, x, key)

    def _attributes(self, path: str, x: Any) -> None:
        self._class(path, type(x), ())
        for owner in _users_classes(type(x)):
            for name, slot in vars(owner).items():
                if isinstance(slot, MemberDescriptorType):
                    with suppress(AttributeError):  # it is empty
                        self._watch(f"{path}.{name}", getattr, x, name)
        members = getattr(x, "__dict__", None)
        if not isinstance(members, dict) or isinstance(x, (Unwatched, Handles)):
            return
        # Our own code is not searched, so it may read any attribute of our own classes.
        ours = {c for c in type(x).__mro__ if c.__module__.partition(".")[0] == "minigrad"}
        is_all_read = bool(ours - {Module}) or isinstance(x, (ChainMap, UserDict, UserList))
        hidden: tuple[str, ...] = ()  # what is checked in another way, or is an input
        if isinstance(x, Optimizer):
            self._optimizers.append((path, x))
            is_all_read, hidden = False, ("state", "param_groups")
        elif isinstance(x, Tensor):
            is_all_read, hidden = False, (*Tensor.__annotations__, VIEW_BASES)
        elif isinstance(x, Module):  # its class gives these until they are first set
            self._check(f"{path}.training", getattr, x, "training")
            hidden = ("training", PATH_CACHE)
        may_reflect, names = not ours or not _is_library(type(x).__module__), self.names

        def is_watched(name: str) -> bool:
            is_member = Module in ours and isinstance(members[name], (Module, Tensor))
            is_reflected = may_reflect and not REFLECTION.isdisjoint(names)
            is_read = is_all_read or is_member or is_reflected or name in names
            return is_read and name not in hidden

        self._watch_names(path, members, is_watched)

    def _class(self, path: str, kind: type, constructors: tuple[str, ...]) -> None:
        for owner in _users_classes(kind):
            self._queue += [(path, vars(owner).get(name)) for name in constructors]
            if id(owner.__mro__) not in self.seen:  # `id(owner)` is for when it is called
                self.seen[id(owner.__mro__)] = owner
                is_watched = functools.partial(_is_reachable, owner, self.names)
                self._watch_names(owner.__name__, vars(owner), is_watched)

    def _optimizer(self, path: str, optimizer: Optimizer) -> None:
        """Its numbers and state are inputs of the program, unless the user's code touches them."""
        groups, inputs = optimizer.param_groups, rule_inputs(optimizer)
        if inputs.read_rules is not None:
            self._check(f"the switches of {path}", _called, inputs.read_rules)
        self._check(f"{path}.param_groups", getattr, optimizer, "param_groups")
        self._check(f"{path}.param_groups", length, groups)
        for index, group in enumerate(groups):
            where = f"{path}.param_groups[{index}]"
            self._check(where, operator.getitem, groups, index)
            self._watch(f"{where}['params']", operator.getitem, group, "params")
            for key in inputs.switches:
                self._check(f"{where}[{key!r}]", is_on, group, key)
            for key in group.keys() - {"params"}:
                place = f"{where}[{key!r}]", operator.getitem, group, key
                if "param_groups" in self.names and key in self.strings:
                    self._watch(*place)
                else:
                    self._passing.add(id(self._check(*place)))
        if self.names.isdisjoint({"state", "load_state_dict"}):
            return
        if not inputs.state_names or not inputs.state_names.isdisjoint(self.strings):
            return self._watch(f"{path}.state", getattr, optimizer, "state")
        # It may be reset inside, which shows only once there is something to forget.
        is_blank = Check(f"{path}.state", _is_blank, optimizer, None, not optimizer.state)
        self._on_entry.append(is_blank)
        places: list[tuple[Read, Any, Any]] = [
            (dict.get, optimizer.state, p) for p in optimizer.state
        ]
        for each in (*places, (getattr, optimizer, "state")):
            self._passing.add(id(self._check(f"{path}.state", *each)))


def _drop_new(members: dict[str, Any], old: set[str], is_watched: Callable[[str], bool]) -> None:
    for name in [*filter(is_watched, members.keys() - old)]:
        del members[name]


def _is_library(module: str | None) -> bool:
    """Whether its code is left unsearched. A user's `wave.py` is not the standard library's."""
    package = str(module).partition(".")[0]
    if package not in sys.stdlib_module_names:
        return package in ("minigrad", "numpy")
    file = getattr(sys.modules.get(package), "__file__", None) or ""
    return not file.endswith(".py") or file.startswith(os.path.dirname(os.__file__))


def _users_classes(kind: type) -> list[type]:
    return [owner for owner in kind.__mro__ if not _is_library(owner.__module__)]


def _is_reachable(owner: type, names: set[str], name: str) -> bool:
    """Whether a class's attribute can be reached: by its name, or by Python's syntax."""
    is_special = name[:2] == name[-2:] == "__" and isinstance(vars(owner)[name], FunctionType)
    # A dataclass's `==` names every field, so a counter among them would spoil each call.
    is_generated = name == "__eq__" and dataclasses.is_dataclass(owner)
    return name in names or (is_special and name not in HOUSEKEEPING and not is_generated)


# Reads for checks that compare a summary.


def _spec(tensor: Tensor, _: None) -> Any:
    return tensor.shape, tensor.dtype


def _bits(array: Any, _: None) -> Any:
    array = np.asarray(array)
    return array.shape, array.dtype, array.tobytes()


def _keys(container: Any, _: None) -> Any:
    return [id(key) if isinstance(key, Tensor) else key for key in container]


def _pickled(table: Any, _: None) -> Any:
    return pickle.dumps(table)


def _random_state(source: Any, _: None) -> Any:
    return pickle.dumps(source)


def _called(function: Callable[[], object], _: None) -> Any:
    return function()


def _is_blank(optimizer: Optimizer, _: None) -> bool:
    return not optimizer.state
