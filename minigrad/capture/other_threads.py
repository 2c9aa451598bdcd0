"""Staging puts stand-ins into a model's Tensors. Other threads go on seeing the arrays."""

import contextlib
import threading
from collections.abc import Iterator, Mapping
from typing import Any

from minigrad.autograd.tensor import ARRAY, Tensor
from minigrad.kernels.cpu.thread_pool import is_only_thread
from minigrad.transforms.graph import Value

_stagings: set[object] = set()
_lock = threading.Lock()


class PrivateValue(Value):
    """A stand-in that only the thread which stages is to see."""

    _thread = 0
    _replaced: Mapping[int, Any] = {}  # by the id of the Tensor that it has been written to

    def replace(self, tensor: Tensor, array: Any) -> None:
        self._thread, self._replaced = threading.get_ident(), {**self._replaced, id(tensor): array}

    def seen_in(self, tensor: Tensor) -> Any:
        is_own = self._thread == threading.get_ident()
        return self if is_own else self._replaced.get(id(tensor), self)

    def __deepcopy__(self, memo: object) -> Any:
        """An optimiser's `state_dict` finds it in a dict, and not in a Tensor."""
        is_own = self._thread in (0, threading.get_ident())
        return self if is_own else next(iter(self._replaced.values())).copy()


def _get(tensor: Tensor) -> Any:
    held = vars(tensor)[ARRAY]
    return held.seen_in(tensor) if isinstance(held, PrivateValue) else held


def _set(tensor: Tensor, array: Any) -> None:
    vars(tensor)[ARRAY] = array


@contextlib.contextmanager
def private_stand_ins() -> Iterator[None]:
    """In this block a Tensor's array is read through a property, which is too slow to keep."""
    staging = object()
    try:
        with _lock:
            if not is_only_thread():
                _stagings.add(staging)
                setattr(Tensor, ARRAY, property(_get, _set))
        yield
    finally:
        with _lock:
            _stagings.discard(staging)
            if not _stagings and ARRAY in vars(Tensor):
                delattr(Tensor, ARRAY)
