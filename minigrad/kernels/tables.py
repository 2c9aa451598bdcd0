"""One cache for all index tables. They grow with the image, so it is bounded in bytes."""

import functools
import sys
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np

Function = TypeVar("Function", bound=Callable[..., Any])

BUDGET = 256 << 20  # bytes
ENTRY_BYTES = 1024  # about what a key takes, with its place in the cache

_clears: list[Callable[[], None]] = []
_held = 0


def cached(build: Function) -> Function:
    """Remember what `build` returns. A table that would break the budget empties every cache.

    That keeps a hit as quick as `functools.cache`, and what is still in use is soon built again.
    """

    @functools.cache
    @functools.wraps(build)
    def remembered(*args: Any, **kwargs: Any) -> Any:
        global _held
        table = build(*args, **kwargs)
        size = ENTRY_BYTES + _bytes(table)
        if _held + size > BUDGET:
            for clear in _clears:
                clear()
            _held = 0
        _held += size
        return table

    _clears.append(remembered.cache_clear)
    return cast(Function, remembered)


def _bytes(table: object) -> int:
    if isinstance(table, (tuple, list)):
        return sum(map(_bytes, table))
    return table.nbytes if isinstance(table, np.ndarray) else sys.getsizeof(table)
