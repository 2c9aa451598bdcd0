"""Which attributes an object has, which of them run code, and which ones minigrad itself reads."""

import threading
from collections.abc import Callable, Mapping
from types import FunctionType, MemberDescriptorType, ModuleType, SimpleNamespace
from typing import Any, get_args

from minigrad.capture.checks import MISSING, class_attribute, unbound
from minigrad.capture.native import is_trusted, native_base
from minigrad.engine import Field, Op, Tensor, leaf_state
from minigrad.nn.module import HOOKS, PATH_CACHE, Module
from minigrad.ops.views import VIEW_BASES
from minigrad.optim.optimizer import BOOKKEEPING, Optimizer

# Classes in C whose objects hold nothing but their attributes.
NAMESPACES = (object, type, ModuleType, FunctionType, SimpleNamespace, threading.local)
# Descriptors that run no Python.
_DIRECT = {"function", "staticmethod", "classmethod", "member_descriptor", "getset_descriptor"}
_DIRECT |= {"wrapper_descriptor", "method_descriptor", "classmethod_descriptor"}
# What is an input of the program, or has checks of its own.
_HIDDEN = {
    Tensor: {*get_args(Field), VIEW_BASES, *leaf_state(None, None)},
    Module: {PATH_CACHE, "training", HOOKS},
    Op: {"signature"},
    Optimizer: {"state", "param_groups", *BOOKKEEPING},
}


def own_attributes(x: Any) -> Mapping[str, Any]:
    """`vars(x)`, without asking `x`."""
    is_special = issubclass(type(x), (type, threading.local))
    try:
        return vars(x) if is_special else object.__getattribute__(x, "__dict__")  # type: ignore[no-any-return]
    except AttributeError:
        return {}


def hidden_names(x: Any) -> set[str]:
    return {name for base, names in _HIDDEN.items() if issubclass(type(x), base) for name in names}


def attribute_names(x: Any, read_directly: set[str]) -> list[str]:
    """Those of its dict and its slots. An optimiser's state counts if watched code may read it."""
    kind = type(x)
    bases = (b for b in kind.__mro__ if b is not native_base(b) and not is_trusted(b.__module__))
    members = (item for base in bases for item in vars(base).items())
    slots = [name for name, member in members if type(member) is MemberDescriptorType]
    hidden = hidden_names(x) - (read_directly if issubclass(kind, Optimizer) else set())
    names = [name for name in (*own_attributes(x), *slots) if name not in hidden]
    if issubclass(kind, (type, FunctionType)):
        return [*names, "__name__", "__qualname__", "__doc__"]
    return [*names, "name"] if issubclass(kind, Tensor) else names


def is_public(name: str) -> bool:
    return not name.startswith("__") and name not in (PATH_CACHE, "_abc_impl")


def runs_code(owner: Any, name: str) -> bool:
    """Whether a property, a `__getattr__` or their like stands between it and its attribute."""
    kind, own, is_class = type(owner), own_attributes(owner), issubclass(type(owner), type)
    if type(class_attribute(kind, "__getattribute__")) is FunctionType:
        return True
    member = class_attribute(owner, name) if is_class else MISSING
    member = class_attribute(kind, name) if member is MISSING else member
    if member is MISSING:
        has_hook = class_attribute(kind, "__getattr__") is not MISSING or "__getattr__" in own
        return has_hook and name not in own
    if member is vars(Tensor)["name"]:  # which only reads a field
        return False
    is_shadowed = name in own and not is_class and not hasattr(type(member), "__set__")
    is_descriptor = hasattr(type(member), "__get__") and not is_shadowed
    return is_descriptor and type(member).__name__ not in _DIRECT


def possible_holders(owner: Any, name: str, value: Any) -> list[Any]:
    """Its classes, if a user's class gives this attribute or if it is missing.

    A write to any of them changes what `owner` gives, and has to be undone in that very class.
    """
    kind = owner if issubclass(type(owner), type) else type(owner)
    classes = [x for x in (*kind.__mro__, *type(owner).__mro__) if x is not native_base(x)]
    is_ours = any(name in vars(x) and is_trusted(x.__module__) for x in classes)
    is_given = unbound(class_attribute(kind, name)) is unbound(value)
    return classes if is_given and not is_ours and name not in own_attributes(owner) else []


def read_unwatched(x: Any) -> Callable[[str], bool]:
    """Tells which of its attributes trusted code may read, since that is not watched."""
    kind, own = type(x), own_attributes(x)
    if issubclass(kind, Tensor):
        return lambda name: False
    if is_trusted(kind.__module__) and not issubclass(kind, type):
        return is_public
    names, holds_members = _named_by_trusted_bases(kind), issubclass(kind, Module)

    def is_read(name: str) -> bool:
        is_member = holds_members and issubclass(type(own.get(name)), (Module, Tensor))
        return is_public(name) and (is_member or name in names)

    return is_read


def _named_by_trusted_bases(kind: type) -> frozenset[str]:
    """The names in their code, and in their lists of settings."""
    names = set[str]()
    for base in (base for base in kind.__mro__ if is_trusted(base.__module__)):
        for name, member in vars(base).items():
            names.add(name)
            if type(member) is FunctionType:
                names.update(member.__code__.co_names)
            elif type(member) is list:
                names.update(member)
    return frozenset(names)
