"""Guards: what was true of the world before staging, and has to be true still at each call."""

from __future__ import annotations

import keyword
import operator
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from minigrad.capture.arguments import PLAIN, content
from minigrad.capture.script import Script

Read = Callable[[Any, Any], Any]
MISSING = object()
BY_IDENTITY: dict[Read, Any] = {  # the ways to read one place, each with the way to write it
    operator.getitem: operator.setitem,
    dict.get: operator.setitem,
    getattr: setattr,
}


class Check(NamedTuple):
    """That `read(holder, key)` gives `value`. Other reads than those above give summaries."""

    path: str  # as the user would write it
    read: Read
    holder: Any
    key: Any
    value: Any

    def now(self) -> Any:
        try:
            return self.read(self.holder, self.key)
        except (LookupError, AttributeError, ValueError):
            return MISSING

    def holds(self) -> bool:
        if self.read not in BY_IDENTITY:
            return bool(self.now() == self.value)
        return _is_same(self.now(), self.value)

    def put(self, value: Any) -> None:
        BY_IDENTITY[self.read](self.holder, self.key, value)

    def restore(self) -> None:
        if self.read in BY_IDENTITY and not self.holds() and self.now() is not MISSING:
            self.put(self.value)


class Unwatched:
    """The base of `jit`'s own state, which a jitted function may reach but which needs no check."""


def _is_same(a: Any, b: Any) -> bool:
    if a is b or type(a) is not type(b):
        return a is b
    if type(a) is tuple:
        return len(a) == len(b) and all(map(_is_same, a, b))
    return isinstance(a, PLAIN) and content(a) == content(b)


def names_in(namespace: Any, is_watched: Callable[[str], bool]) -> list[str]:
    """A read for a namespace. While its size stays the same, it is not made again."""
    return [*filter(is_watched, namespace)]


def length(container: Any, _: None) -> int:
    return len(container)


def is_on(group: Any, key: str) -> bool:
    return bool(group[key])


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
        except (LookupError, AttributeError, ValueError):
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
    if read in (names_in, length):
        return f"len({name(holder)}) == {name(len(holder))}"
    if read is is_on:
        return f"{'' if value else 'not '}{name(holder)}[{name(key)}]"
    if read is operator.getitem:
        place = f"{name(holder)}[{name(key)}]"
    elif read is getattr and not keyword.iskeyword(key):
        place = f"{name(holder)}.{key}"
    else:
        place = f"{name(read)}({name(holder)}, {name(key)})"
    return f"{place} is {name(check.now())}" if read in BY_IDENTITY else f"{place} == {name(value)}"
