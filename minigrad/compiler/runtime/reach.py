"""Finding all that a function can reach by name, before it runs, and making a Check of each.

From a function the search goes to its closure, its defaults and the globals that it names. From an
object it goes to the attributes whose names occur in any of the user's code that it has met.
"""

from __future__ import annotations

import dis
import functools
import io
import itertools
import operator
import pickle
import random
import sys
import weakref
from collections import Counter, deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from types import (
    BuiltinMethodType,
    CodeType,
    FunctionType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
)
from typing import Any

import numpy as np

from minigrad.autograd.op import Op
from minigrad.autograd.tensor import Tensor
from minigrad.compiler.runtime.arguments import PLAIN
from minigrad.compiler.runtime.guards import BY_IDENTITY, Check, Read, names_in
from minigrad.compiler.runtime.jitted import Cache
from minigrad.frontend.user_ops import UserOp
from minigrad.nn.module import Module
from minigrad.nn.parameter import Parameter
from minigrad.optim.optimizer import Optimizer

LIBRARIES = {"minigrad", "numpy", *sys.stdlib_module_names}  # whose code is not searched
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
REFLECTION = {"getattr", "vars", "__dict__", "asdict", "astuple"}  # these can read any attribute
SEEDING = {"seed", "set_state", "setstate", "bit_generator"}


class Reach:
    def __init__(self, roots: Mapping[str, Any]) -> None:
        self.checks: list[Check] = []
        self.tensors = Counter[Tensor]()  # how many ways lead to each
        self.names = {"forward", "__wrapped__"}  # of attributes; and strings
        self.strings: set[str] = set()
        self.seen: dict[int, Any] = {}
        self.unseen: list[str] = []  # what changes in ways that no check can tell
        self.undo: list[Callable[[], object]] = []  # to give containers their contents back
        self._namespaces: list[tuple[str, Any, Callable[[str], bool], set[str]]] = []
        self._optimizers: list[tuple[str, Optimizer]] = []
        self._queue = deque(roots.items())
        self._queue += ("np.random", np.random.random.__self__), ("random", random.random.__self__)  # type: ignore[attr-defined]
        self._search()
        for path, optimizer in self._optimizers:  # by now it is known what the user's code names
            self._optimizer(path, optimizer)
        self._search()
        for path, namespace, is_watched, _ in self._namespaces:
            self._watch(f"the attributes of {path}", names_in, namespace, is_watched)

    def lasting(self, read_by_program: set[Tensor]) -> list[Check]:
        """The checks that later calls need, given that staging has left all of them true."""

        def is_needed(check: Check) -> bool:
            if check.read is _random_state:  # it was not drawn from, unless it was also seeded
                return not SEEDING.isdisjoint(self.names)
            return check.read is not _spec or check.holder not in read_by_program

        return [*filter(is_needed, self.checks)]

    def _search(self) -> None:
        while self._queue:
            while self._queue:
                self._visit(*self._queue.popleft())
            for path, namespace, is_watched, done in self._namespaces:
                for name in [*filter(is_watched, namespace.keys() - done)]:
                    done.add(name)
                    self._watch(f"{path}.{name}", operator.getitem, namespace, name)

    def _watch(self, path: str, read: Read, holder: Any, key: Any = None) -> None:
        self.checks.append(Check(path, read, holder, key, read(holder, key)))
        if read in BY_IDENTITY:
            self._queue.append((path, self.checks[-1].value))

    def _is_named(self, name: str) -> bool:
        return name in self.names

    def _visit(self, path: str, x: Any) -> None:
        if isinstance(x, Tensor):
            self.tensors[x] += 1
        if isinstance(x, tuple):
            self._queue += [(f"{path}[{k}]", each) for k, each in enumerate(x)]
        if isinstance(x, PLAIN) or type(x) is tuple or id(x) in self.seen:
            return
        self.seen[id(x)] = x
        if isinstance(x, FunctionType):
            self._function(path, x)
        elif type(x) in WRAPPERS:
            self._queue += [(path, getattr(x, name)) for name in WRAPPERS[type(x)]]
        elif isinstance(x, weakref.ref):
            self._queue.append((path, x()))
        elif isinstance(x, Op):  # a forward runs at each call, and needs no checks
            rules = (x.shape_rule, *x.backward_rules.values()) if isinstance(x, UserOp) else ()
            self._queue.append((path, rules))
        elif isinstance(x, type):
            self._class(path, x, ("__init__", "__new__", "__post_init__"))
        elif isinstance(x, ModuleType):
            if not _is_library(x.__name__):
                self._namespaces.append((x.__name__, vars(x), self._is_named, set()))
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
            self._namespaces.append((path, vars(function), self._is_named, set()))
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
            self._watch(f"{path}.requires_grad", getattr, x, "_requires_grad")
            self._watch(f"the shape or dtype of {path}", _spec, x)
        elif isinstance(x, (np.ndarray, bytearray)):
            self._watch(path, _bits, x)
        elif isinstance(x, GENERATORS) and not isinstance(x, random.SystemRandom):
            self._watch(f"the state of {path}", _random_state, x)
        elif isinstance(x, (dict, list, deque, set)):
            self._watch(path, _keys, x)
            self.undo.append(
                functools.partial(_refill, x, dict(x) if isinstance(x, dict) else [*x])
            )
            if isinstance(x, set):
                self._queue.append((path, tuple(x)))
            for key in x if isinstance(x, dict) else () if isinstance(x, set) else range(len(x)):
                label = "..." if isinstance(key, Tensor) else repr(key)
                self._watch(f"{path}[{label}]", operator.getitem, x, key)
        elif isinstance(x, (Iterator, random.SystemRandom)) and not isinstance(x, io.IOBase):
            self.unseen.append(path)

    def _attributes(self, path: str, x: Any) -> None:
        self._class(path, type(x), ())
        for owner in type(x).__mro__:
            for name, slot in vars(owner).items():
                if isinstance(slot, MemberDescriptorType) and not _is_library(owner.__module__):
                    with suppress(AttributeError):
                        self._watch(f"{path}.{name}", getattr, x, name)
        namespace = getattr(x, "__dict__", None)
        if isinstance(x, Optimizer):
            self._optimizers.append((path, x))
        if not isinstance(namespace, dict) or type(x) in (Tensor, Parameter, Cache):
            return
        # Our own code is not searched, so it may read any attribute of our own classes.
        ours = {c for c in type(x).__mro__ if c.__module__.partition(".")[0] == "minigrad"}
        is_open = bool(ours - {Module}) and not isinstance(x, (Optimizer, Tensor))
        hidden: tuple[str, ...] = ()
        if isinstance(x, Optimizer):
            hidden = ("state", "param_groups", "_handles")
        elif isinstance(x, Tensor):
            hidden = (*Tensor.__annotations__, "_view_bases")
        elif isinstance(x, Module):  # its class gives these until they are first set
            self._watch(f"{path}.training", getattr, x, "training")
            hidden = ("training", "_paths")
        is_users, is_module, names = not _is_library(type(x).__module__), Module in ours, self.names

        def is_watched(name: str) -> bool:
            is_member = is_module and isinstance(namespace[name], (Module, Tensor))
            is_any = is_open or (not REFLECTION.isdisjoint(names) and (is_users or not ours))
            return name not in hidden and (is_member or is_any or name in names)

        self._namespaces.append((path, namespace, is_watched, set()))

    def _class(self, path: str, kind: type, constructors: tuple[str, ...]) -> None:
        for owner in kind.__mro__:
            if _is_library(owner.__module__):
                continue
            self._queue += [(path, vars(owner).get(name)) for name in constructors]
            if id(owner.__mro__) not in self.seen:
                self.seen[id(owner.__mro__)] = owner
                self._namespaces.append((owner.__name__, vars(owner), self._is_method, set()))

    def _is_method(self, name: str) -> bool:
        """Whether a class's attribute can be reached: by its name, or by Python's syntax."""
        stem = name.removeprefix("__").removesuffix("__")
        is_special = len(stem) == len(name) - 4 and stem in _SPECIAL
        return is_special or name in self.names

    def _optimizer(self, path: str, optimizer: Optimizer) -> None:
        """Its numbers and state are inputs of the program, unless the user's code reads them."""
        groups, is_ours = optimizer.param_groups, type(optimizer).step is Optimizer.step
        self._watch(
            f"the parameters or switches of {path}", _recipe if is_ours else _members, optimizer
        )
        self._queue += [(f"a parameter of {path}", p) for group in groups for p in group["params"]]
        for index, group in enumerate(groups):
            for key in group.keys() & self.strings if "param_groups" in self.names else ():
                self._watch(f"{path}.param_groups[{index}][{key!r}]", operator.getitem, group, key)
        entries = {name for g in groups if is_ours for r in optimizer._rules(g) for name in r.state}
        if "state" in self.names and (not is_ours or entries & self.strings):
            self._watch(f"{path}.state", getattr, optimizer, "state")


_SPECIAL = {
    "call",
    "getattr",
    "getattribute",
    "setattr",
    "getitem",
    "setitem",
    "iter",
    "next",
    "len",
}
_SPECIAL |= {"contains", "bool", "float", "int", "index", "array", "enter", "exit", "get", "neg"}
_SPECIAL |= {
    side + op for side in ("", "r", "i") for op in ("add", "sub", "mul", "matmul", "truediv", "pow")
}


def _is_library(module: str | None) -> bool:
    return str(module).partition(".")[0] in LIBRARIES


def _spec(tensor: Tensor, _: None) -> Any:
    return tensor.shape, tensor.dtype


def _bits(array: Any, _: None) -> Any:
    array = np.asarray(array)
    return array.shape, array.dtype, array.tobytes()


def _keys(container: Any, _: None) -> Any:
    if isinstance(container, (list, deque)):
        return len(container)
    return [id(key) if isinstance(key, Tensor) else key for key in container]


def _random_state(source: Any, _: None) -> Any:
    return pickle.dumps(source)


def _members(optimizer: Optimizer, _: None) -> Any:
    return [(id(group), *map(id, group["params"])) for group in optimizer.param_groups]


def _recipe(optimizer: Optimizer, _: None) -> Any:
    return _members(optimizer, None), [*map(optimizer._rules, optimizer.param_groups)]


def _refill(container: Any, contents: Any) -> None:
    container.clear()
    (container.extend if isinstance(container, (list, deque)) else container.update)(contents)
