"""Guards: what was true of the world before staging, and has to be true still at each call."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from minigrad.compiler.runtime.arguments import PLAIN, content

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


class Guards:
    """Checks, sorted so that most of them run without a line of Python each."""

    def __init__(self, checks: Iterable[Check]) -> None:
        self.checks = list(checks)
        self._sort()

    def _sort(self) -> None:
        self.places: list[Any] = []
        for read in BY_IDENTITY:
            if chosen := [(c.holder, c.key, c.now()) for c in self.checks if c.read is read]:
                self.places.append((read, *zip(*chosen)))
        self.sized = [c.holder for c in self.checks if c.read in (names_in, length)]
        self.sizes = [*map(len, self.sized)]
        self.others = [c for c in self.checks if c.read not in (*BY_IDENTITY, names_in, length)]
        self.summaries = [c.value for c in self.others]

    def hold(self) -> bool:
        try:
            is_untouched = [*map(len, self.sized)] == self.sizes
            for read, holders, keys, values in self.places:
                is_untouched &= all(map(operator.is_, map(read, holders, keys), values))
            if is_untouched:
                return all(
                    map(operator.eq, [c.read(c.holder, c.key) for c in self.others], self.summaries)
                )
        except (LookupError, AttributeError, ValueError):
            pass
        if self.broken() is not None:
            return False
        self._sort()  # something was replaced by its equal
        return True

    def broken(self) -> Check | None:
        return next((check for check in self.checks if not check.holds()), None)
