"""Looking into plain containers, where a layer would be missed by `parameters()` and not train."""

from collections import deque
from collections.abc import Iterator
from typing import Any

CONTAINERS = (list, tuple, dict, set, frozenset, deque)


def find(container: Any, kinds: tuple[type, ...], seen: tuple[int, ...] = ()) -> Iterator[Any]:
    """The instances of `kinds` in a container, however deeply nested."""
    if id(container) in seen:
        return
    items = [*container, *container.values()] if isinstance(container, dict) else container
    # Most containers hold only numbers or words, and this finds that out at the speed of C.
    if not any(issubclass(kind, kinds + CONTAINERS) for kind in set(map(type, items))):
        return
    for item in items:
        if isinstance(item, kinds):
            yield item
        elif isinstance(item, CONTAINERS):
            yield from find(item, kinds, (*seen, id(container)))
