"""Looking into a Module's plain containers, whose contents change without its knowing."""

from collections import deque
from collections.abc import Iterator
from typing import Any

from minigrad.transforms.sandbox import items_in

CONTAINERS = (list, tuple, dict, set, frozenset, deque)


def find(container: Any, kinds: tuple[type, ...], seen: tuple[int, ...] = ()) -> Iterator[Any]:
    """The instances of `kinds` in a container, however deeply nested."""
    if id(container) in seen:
        return
    items = items_in(container)
    # Most containers hold only numbers or words, and this finds that out at the speed of C.
    if not any(issubclass(kind, kinds + CONTAINERS) for kind in set(map(type, items))):
        return
    for item in items:
        if isinstance(item, kinds):
            yield item
        if isinstance(item, CONTAINERS):
            yield from find(item, kinds, (*seen, id(container)))
