"""Writing to a Tensor. It gets a new array, so a write is differentiated like any other op.

The exception is a large array that nothing else can see, which is reused.
"""

import os
import sys
import threading
from typing import Any

import numpy as np

from minigrad.autograd.tensor import ARRAY, Proxy, become, held_array
from minigrad.engine import Tensor, active, assign, context, record_of, same_shape
from minigrad.frontend.grad_mode import is_intercepted
from minigrad.frontend.idioms import warn_if_unused
from minigrad.frontend.source import is_item_assignment
from minigrad.frontend.user_ops import InUserRule
from minigrad.ops import index, scan, views
from minigrad.ops.shape import as_dtype, read_axis

_MISFIT = "{} in place: a result of {} does not fit {}. Make a new tensor instead."
_SMALL = 4096  # cells, which take no time to copy
_lock = threading.RLock()
if hasattr(os, "register_at_fork"):  # a child must not begin in the middle of a write
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release)
    os.register_at_fork(after_in_child=_lock.release)


def overwrite(tensor: Tensor, result: Tensor) -> None:
    """Have `tensor` become `result`. The tape keeps the old array, so older records stay right."""
    if views.loses_update(tensor, is_item_assignment):
        raise RuntimeError(
            "This tensor is a row from iterating, or a view or detach() of a parameter, and an "
            "in-place op on it would not reach the original. To update that, write w[i] /= n or "
            "w *= 0.5, inside `with mg.no_grad():` for a parameter. For a new value, y = y * 0.5."
        )
    if tensor.requires_grad and not context.grad_enabled:
        return assign(tensor, held_array(result))
    if tensor.requires_grad and tensor.is_leaf:
        raise RuntimeError(
            "This leaf requires a gradient, so it cannot be written in place. Write to a "
            ".copy(), or inside `with mg.no_grad():` to update a parameter."
        )
    old, new = record_of(tensor), record_of(result)
    if new is not None:
        new.name = tensor.name
        if old is not None and old.needs:  # `retain_grad` follows the tensor
            old.owner, new.owner = None, old.owner
    become(tensor, result)


def setitem(self: Tensor, key: Any, value: Any, adds: bool = False) -> None:
    if views.is_view(self):
        raise RuntimeError(
            "This tensor came from indexing, reshaping or detaching another, which the "
            "assignment would not reach. Write x[0, 1] = v, not x[0][1] = v; or .copy() it."
        )
    for rule in active(InUserRule):  # `x[i] += y` has come round to its second half
        rule.unwritten = [written for written in rule.unwritten if written is not value]
    if adds:
        update(self, index.add_at(self, key, value), "add.at")
    elif is_intercepted() or self.requires_grad or self.size <= _SMALL:
        overwrite(self, index.write(self, key, value))
    else:
        _write_to_buffer(self, key, value)


class _Locked(Proxy):
    """What a Tensor is while its array is written: another thread that wants the array waits."""

    def load(self) -> Any:
        with _lock:
            return vars(self)[ARRAY]

    def store(self, array: Any) -> None:
        vars(self)[ARRAY] = array


def _write_to_buffer(x: Tensor, key: Any, value: Any) -> None:
    """With no copy, if `x` alone has its array: any view, record or reader would refer to it."""
    with _lock:
        kind = type(x)
        try:
            x.__class__ = _Locked if kind is Tensor else kind
            is_alone = kind is Tensor and sys.getrefcount(held_array(x)) == 2  # one is this call's
            is_own = type(a := held_array(x)) is np.ndarray and a.base is None and a.flags.writeable
            overwrite(x, index.write(x, key, value, in_place=is_alone and is_own))
        finally:
            x.__class__ = kind


def update(x: Tensor, result: Tensor, name: str) -> Tensor:
    """Finish `x += y` or its like. `x` keeps its shape and its dtype."""
    if not same_shape(result.shape, x.shape):
        raise ValueError(_MISFIT.format(name, f"shape {result.shape}", f"shape {x.shape}"))
    if not np.can_cast(result.dtype, x.dtype, "same_kind"):
        raise TypeError(_MISFIT.format(name, result.dtype, x.dtype))
    overwrite(x, as_dtype(result, x.dtype))
    if views.is_view(x):
        if rule := next(active(InUserRule), None):
            rule.unwritten.append(x)
        elif context.interpreter.has_values:  # under `jit` it may stand for a NumPy array
            warn_if_unused(sys._getframe(2))
    return x


def sort(self: Tensor, axis: int = -1) -> None:
    """Sort in place, as an array does."""
    self[...] = scan.sort(self, read_axis("sort", axis, self.ndim))
