"""Guards: what was true of the world before staging, and has to be true still at each call."""

import keyword
import operator
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from minigrad.capture.arguments import PLAIN, content
from minigrad.capture.script import Script
from minigrad.transforms.sandbox import items_in

Read = Callable[[Any, Any], Any]
MISSING = object()  # what a place holds if it does not exist
_ABSENT = (LookupError, AttributeError, ValueError, ReferenceError)


# The ways to read what a check compares, besides `getattr` and `operator.getitem`.


def entry(table: dict[Any, Any], key: Any) -> Any:
    return dict.get(table, key, MISSING)  # which adds nothing to a defaultdict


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


def new_names(namespace: Any, key: tuple[set[str], Callable[[str], bool]]) -> tuple[str, ...]:
    """Those that matter, and were not there. Guards read this only if the size has changed."""
    before, matters = key
    return tuple(name for name in namespace if name not in before and matters(name))


def is_on(group: Any, key: str) -> bool:
    return bool(group[key])


def summary(holder: Any, summarise: Callable[[Any], object]) -> Any:
    """Something that is compared by `==`."""
    return summarise(holder)


# The reads of one place, each with the ways to write it and to delete it.
PLACES: dict[Read, tuple[Callable[..., None], Callable[..., None]]] = {
    getattr: (setattr, delattr),
    entry: (operator.setitem, operator.delitem),
    operator.getitem: (operator.setitem, operator.delitem),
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
        except _ABSENT:
            return MISSING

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


class Unwatched:
    """The base of what `jit` gives. Of all that it holds, only `__wrapped__` bears on a result."""

    __wrapped__: Callable[..., Any]


def _is_same(a: Any, b: Any) -> bool:
    if a is b or type(a) is not type(b):
        return a is b
    if type(a) is tuple:
        return len(a) == len(b) and (all(map(operator.is_, a, b)) or all(map(_is_same, a, b)))
    return isinstance(a, PLAIN) and content(a) == content(b)


class Guards:
    """Checks, with a quicker and stricter test of them all: that no object has been replaced."""

    def __init__(self, checks: Iterable[Check]) -> None:
        self.checks, self.script = list(checks), Script()
        tests = " and ".join(["True", *(_test(check, self.script.name) for check in self.checks)])
        self.is_untouched = self.script.function("", [f"return {tests}"])

    def hold(self) -> bool:
        try:
            if self.is_untouched():
                return True
        except _ABSENT:
            pass
        if self.broken() is not None:
            return False
        again = Script()  # Something was replaced by its equal, so expect that from now on.
        for check in self.checks:
            _test(check, again.name)
        self.script.names.update(again.names)
        return True

    def broken(self) -> Check | None:
        return next((check for check in self.checks if not check.holds()), None)


def _test(check: Check, name: Callable[[Any], str]) -> str:
    """As source code."""
    _, read, holder, key, value = check
    if read in (new_names, length):
        return f"len({name(holder)}) == {name(len(holder))}"
    if read is is_on:
        return f"{'' if value else 'not '}{name(holder)}[{name(key)}]"
    if read is entry and value is MISSING:
        return f"{name(key)} not in {name(holder)}"
    if read is operator.getitem or (read is entry and type(holder) is dict):
        return f"{name(holder)}[{name(key)}] is {name(check.now())}"
    if read in (getattr, function_of) and value is not MISSING:
        is_spelt = key.isidentifier() and not keyword.iskeyword(key)
        place = f"{name(holder)}.{key}" if is_spelt else f"getattr({name(holder)}, {key!r})"
        return f"{place}{'.__func__' if read is function_of else ''} is {name(check.now())}"
    if read is keys and all(type(each) is str for each in value):
        return f"tuple({name(holder)}) == {name(value)}"
    return f"{name(check.holds)}()"
