"""Checks: what was true of the world before staging, and has to be true still at each call."""

import operator
from collections.abc import Callable
from types import MethodType
from typing import Any, NamedTuple

from minigrad.capture.arguments import PLAIN, content
from minigrad.engine import Tensor
from minigrad.nn.module import Module
from minigrad.transforms.sandbox import items_in

Read = Callable[[Any, Any], Any]
MISSING = object()  # what a place holds if it does not exist
ABSENT = (LookupError, AttributeError, ValueError, ReferenceError)


# The ways to read what a check compares, besides `getattr` and `operator.getitem`.


def entry(table: dict[Any, Any], key: Any) -> Any:
    return dict.get(table, key, MISSING)  # which adds nothing to a defaultdict


def own_attribute(owner: object, name: str) -> Any:
    """As it holds that itself, and not as its class gives it."""
    return getattr(owner, "__dict__", {}).get(name, MISSING)


def inherited(owner: object, name: str) -> Any:
    """What comes of several `own_attribute`s. Those tell what a call has written, and where."""
    return unbound(getattr(owner, name))


def unbound(x: Any) -> Any:
    return x.__func__ if type(x) in (MethodType, classmethod, staticmethod) else x


def function_of(owner: object, name: str) -> Any:
    """The function behind a method. The bound method itself is new at each look."""
    return getattr(owner, name).__func__


def class_attribute(kind: type, name: str) -> Any:
    """As the class or a base holds it, without running a property."""
    for base in kind.__mro__:
        if name in base.__dict__:
            return base.__dict__[name]
    return MISSING


def length(container: Any, _: None) -> int:
    return len(container)


def items(container: Any, _: None) -> tuple[Any, ...]:
    return tuple(items_in(container))


def keys(container: Any, _: None) -> tuple[Any, ...]:
    return tuple(container)


def cached(cache: Any, table: dict[Any, Any]) -> tuple[Any, ...]:
    """Of an `lru_cache`. When full, it puts a new result in an old entry."""
    return cache.cache_info().misses, *table.values()


def new_names(namespace: Any, key: tuple[set[str], Callable[[str], bool], Any]) -> tuple[str, ...]:
    """Those that matter, and were not there. Guards read this only if the size has changed."""
    before, matters, _ = key  # The last is the class, if the namespace is a class's.
    return tuple(name for name in namespace if name not in before and matters(name))


def is_on(group: Any, key: str) -> bool:
    return bool(group[key])


def summary(holder: Any, summarise: Callable[[Any], object]) -> Any:
    """Something that is compared by `==`."""
    return summarise(holder)


# Of these reads, those that give the very same object for as long as nothing changes.
BY_IDENTITY = entry, own_attribute, inherited, function_of, class_attribute, is_on


def _set_attribute(owner: object, name: str, value: Any) -> None:
    """A Module has to be told of a new part."""
    own = getattr(owner, "__dict__", None)
    is_direct = type(own) is dict and name in own and not isinstance(value, Module)
    operator.setitem(vars(owner), name, value) if is_direct else setattr(owner, name, value)


def _set_entry(table: dict[Any, Any], key: Any, value: Any) -> None:
    (dict if key in table else type(table)).__setitem__(table, key, value)


# The reads of one place, each with the ways to write it and to delete it. A write goes round a
# user's `__setattr__` or `__setitem__`, since the value has been through that already.
PLACES: dict[Read, tuple[Callable[..., None], Callable[..., None]]] = {
    getattr: (_set_attribute, delattr),
    own_attribute: (_set_attribute, delattr),
    entry: (_set_entry, operator.delitem),
    operator.getitem: (list.__setitem__, operator.delitem),
}


class Check(NamedTuple):
    """That `read(holder, key)` gives `value`."""

    path: str  # as the user would write it
    read: Read
    holder: Any
    key: Any
    value: Any = MISSING

    def now(self) -> Any:
        try:
            return self.read(self.holder, self.key)
        except ABSENT:
            return MISSING

    def as_now(self) -> "Check":
        """A check of the same place, for what it holds at present."""
        return Check(self.path, self.read, self.holder, self.key, self.now())

    def holds(self) -> bool:
        now = self.now()
        return bool(now == self.value) if self.read is summary else _is_same(now, self.value)

    def put(self, value: Any) -> None:
        write, delete = PLACES[self.read]
        delete(self.holder, self.key) if value is MISSING else write(self.holder, self.key, value)

    def restore(self) -> None:
        is_gone = self.read is operator.getitem and self.now() is MISSING  # its list is refilled
        if self.read in PLACES and not is_gone and not self.holds():
            self.put(self.value)


def stores_tensors(check: Check) -> bool:
    """Whether its place held, and now holds, no more than Tensors and Nones, in tuples or not."""

    def is_simple(x: Any) -> bool:
        is_leaf = x is None or isinstance(x, Tensor)
        return all(map(is_simple, x)) if isinstance(x, tuple) else is_leaf

    return check.read in PLACES and is_simple(check.value) and is_simple(check.now())


def cell_values(function: Any) -> list[Any]:
    """The variables of its closure. One that is yet to be set is MISSING."""
    return [Check("", getattr, x, "cell_contents").now() for x in function.__closure__ or ()]


class Unwatched:
    """The base of what `jit` gives. Of all that it holds, only `__wrapped__` bears on a result."""

    __wrapped__: Callable[..., Any]


def _is_same(a: Any, b: Any) -> bool:
    if a is b or type(a) is not type(b):
        return a is b
    if type(a) is tuple:
        return len(a) == len(b) and (all(map(operator.is_, a, b)) or all(map(_is_same, a, b)))
    return isinstance(a, PLAIN) and content(a) == content(b)
