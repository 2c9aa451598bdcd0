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

from minigrad.capture.guards import PLACES
from minigrad.capture.native import is_trusted, native_base
from minigrad.capture.reach import Reach
from minigrad.engine import Tensor
from minigrad.nn.module import Module

_HOLDERS = (object, tuple, list, dict, set, deque, CellType, MethodType, partial, SimpleNamespace)
_WITH_STATE = (np.ndarray, np.random.Generator, np.random.RandomState, random.Random)


def watch_turn(reach: Reach, fn: object) -> Callable[[], bool]:
    """Before `fn` runs. Gives a function that tells afterwards whether it has changed something."""
    holders = _holders(reach, fn)

    def snapshot() -> list[Any]:
        # What changes an old object has broken a check. Others have no checks.
        broken = [x.now() if x.read in PLACES else object() for x in reach.broken().values()]
        return [*broken, *(part for x in holders for part in (x, *_contents(x)))]

    def is_same(a: object, b: object) -> bool:
        return a is b or (type(a) is type(b) is bytes and a == b)

    before = snapshot()
    return lambda: len(now := snapshot()) != len(before) or not all(map(is_same, before, now))


def _holders(reach: Reach, fn: object) -> list[object]:
    """The objects that `fn` can get at, but for those that are known to be older than the call."""
    found, waiting = dict[int, object](), [fn]
    while waiting:
        x = waiting.pop()
        is_ours = isinstance(x, (Tensor, Module, type, ModuleType))
        if not (is_ours or is_trusted(type(x).__module__) or id(x) in found or id(x) in reach.old):
            found[id(x)] = x
            waiting += () if isinstance(x, (*_WITH_STATE, Iterator)) else _contents(x)
    return [*found.values()]


def _contents(x: Any) -> list[Any]:
    if isinstance(x, _WITH_STATE):
        return [pickle.dumps(x)]
    if isinstance(x, Iterator):
        return [object()]  # which never stays the same
    if type(x) is FunctionType:
        return [*(x.__closure__ or ()), x.__defaults__]
    if isinstance(x, dict):
        return [*x, *x.values()]
    getattr(x, "__dict__", None)  # Python makes this late, which would look like a change.
    return gc.get_referents(x) if native_base(type(x)) in _HOLDERS else []
