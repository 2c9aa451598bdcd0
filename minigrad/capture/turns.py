"""A turn of a `scan` is staged once. That is not enough if its Python changes anything."""

import gc
import pickle
import random
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from types import CellType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from minigrad.capture.checks import PLACES
from minigrad.capture.native import is_installed, is_trusted, native_base
from minigrad.capture.reach import Reach
from minigrad.engine import Tensor
from minigrad.nn.module import Module
from minigrad.transforms.sandbox import items_in

_HOLDERS = (object, tuple, list, dict, set, deque, CellType, MethodType, partial, SimpleNamespace)
_WITH_STATE = (np.ndarray, bytearray, np.random.Generator, np.random.RandomState, random.Random)


def watch_turn(fn: object, reach: Reach | None = None, old: bool = True) -> Callable[[], bool]:
    """Before `fn` runs. Gives a function that tells afterwards whether it has changed something.

    Without `old`, only objects that the staged call has made count.
    """
    holders = _holders(fn, reach)

    def snapshot() -> list[Any]:
        # What changes an old object has broken a check. Others have no checks.
        checks = reach.broken().values() if reach and old else ()
        broken = [x.now() if x.read in PLACES else object() for x in checks]
        return [*broken, *(part for x in holders for part in (x, *_contents(x, reach)))]

    def is_same(a: object, b: object) -> bool:
        return a is b or (type(a) is type(b) is bytes and a == b)

    before = snapshot()
    return lambda: len(now := snapshot()) != len(before) or not all(map(is_same, before, now))


def _holders(fn: object, reach: Reach | None) -> list[object]:
    """The objects that `fn` can get at, but for those that are known to be older than the call."""
    found, waiting, old = dict[int, object](), [fn], reach.old if reach else ()
    while waiting:
        x = waiting.pop()
        is_ours = is_trusted(type(x).__module__) and not isinstance(x, Module)
        is_known = id(x) in found or id(x) in old
        if not (is_ours or is_known or isinstance(x, (Tensor, type, ModuleType))):
            found[id(x)] = x
            waiting += () if isinstance(x, (*_WITH_STATE, Iterator)) else _contents(x, reach)
    return [x for x in found.values() if x is not None and type(x) is not tuple]


def _contents(x: Any, reach: Reach | None) -> list[Any]:
    if isinstance(x, _WITH_STATE):
        return [pickle.dumps(x)]
    if isinstance(x, Iterator):
        return [object()]  # which never stays the same
    if type(x) is FunctionType:  # A Reach checks the globals that it really uses.
        is_library = is_installed(x.__code__.co_filename) or is_trusted(x.__module__)
        names = () if reach or is_library else x.__code__.co_names
        return [*(x.__closure__ or ()), x.__defaults__, vars(x), *map(x.__globals__.get, names)]
    if isinstance(x, (dict, Module)):
        return [*items_in(x if isinstance(x, dict) else Module.__getstate__(x))]
    getattr(x, "__dict__", None)  # Python makes this late, which would look like a change.
    return gc.get_referents(x) if native_base(type(x)) in _HOLDERS else []
