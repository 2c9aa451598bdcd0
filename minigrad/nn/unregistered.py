"""Looking into a Module's plain containers, whose contents change without its knowing."""

import copy
from collections import deque
from collections.abc import Callable, Iterator
from operator import is_
from typing import Any

CONTAINERS = (list, tuple, dict, set, frozenset, deque)


def find(container: Any, kinds: tuple[type, ...], seen: tuple[int, ...] = ()) -> Iterator[Any]:
    """The instances of `kinds` in a container, however deeply nested."""
    if id(container) in seen:
        return
    items = _items(container)
    # Most containers hold only numbers or words, and this finds that out at the speed of C.
    if not any(issubclass(kind, kinds + CONTAINERS) for kind in set(map(type, items))):
        return
    for item in items:
        if isinstance(item, kinds):
            yield item
        if isinstance(item, CONTAINERS):
            yield from find(item, kinds, (*seen, id(container)))


def restorer(container: Any) -> Callable[[], None]:
    """A function that gives a list, dict, set or deque back what it holds now."""
    before = copy.copy(container)

    def restore() -> None:
        if len(container) != len(before) or not all(map(is_, _items(container), _items(before))):
            container.clear()
            (container.update if isinstance(container, (dict, set)) else container.extend)(before)

    return restore


def _items(container: Any) -> Any:
    return [*container, *container.values()] if isinstance(container, dict) else container
