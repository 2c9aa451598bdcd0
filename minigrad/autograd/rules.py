"""Running one backward rule: what it is given, and what is asked of its result.

A rule usually gets arrays. With `create_graph` it gets Tensors in their old places on the tape, so
that its own work is recorded. To be counted it gets stand-ins.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy import ndarray

from minigrad.autograd.modes import modes
from minigrad.autograd.op import Array, Op
from minigrad.autograd.spec import Shape, Shaped, same_shape, spec_of
from minigrad.autograd.tape import Record
from minigrad.autograd.tensor import Tensor, wrap

Settings = dict[str, Any]


def arguments(record: Record, op: Op, grad: Array, on_arrays: bool) -> tuple[Any, Settings]:
    """`(grad, out, *inputs)` and the settings, for all the rules of one record."""
    if not on_arrays and not modes.grad_enabled:  # only counting, so shapes are enough
        out, inputs, saved = None, record.sources, record.saved_spec
    elif record.kept is not None:
        out, inputs, saved = record.kept
    else:
        raise RuntimeError(
            f"backward: an earlier sweep freed the saved arrays of {record}. Run the forward pass "
            "again, or pass retain_graph=True to the earlier call."
        )
    if out is None:
        out = record
    if not on_arrays:
        modes.module = record.module
        out, inputs = _lift(out, record), _lift_inputs(record, inputs)
        saved = _lift(saved) if modes.shapes_only else saved
    settings = {**record.settings, "saved": saved} if op.saves else record.settings
    if op.prepare is not None:
        grad = op.prepare(grad, out, *inputs, **settings)
        grad = grad._data if on_arrays and isinstance(grad, Tensor) else grad
    return (grad, out, *inputs), settings


def _lift_inputs(record: Record, inputs: Any) -> list[Any]:
    """The inputs as Tensors. Those that need a gradient take their parents' places on the tape."""
    places = {index: record.sources[index] for index in record.needs}
    return [_lift(value, places.get(index)) for index, value in enumerate(inputs)]


def _lift(value: Any, place: Record | None = None) -> Any:
    """An array as a Tensor; what has only a shape, as a stand-in."""
    if isinstance(value, tuple):
        return tuple(map(_lift, value))
    if isinstance(value, (ndarray, Shaped)):
        return wrap(value if isinstance(value, ndarray) else spec_of(value), place)
    return value


def run_recorded(op: Op, index: int, arguments: Any, settings: Settings) -> Tensor:
    try:
        share = op.rule_for(index)(*arguments, **settings)
        return share if isinstance(share, Tensor) else wrap(as_array(op, index, share))
    except Exception as error:
        if modes.grad_enabled:
            raise RuntimeError(
                f"{_naming(op, index)} cannot be differentiated again, "
                f"as create_graph=True needs: {error}"
            ) from error
        for observer in modes.observers:  # only counting: say so, and go on
            observer.on_unpriced(f"the backward rule of {op.name} could not be counted")
        return wrap(spec_of(arguments[2 + index]))


def as_array(op: Op, index: int, share: Any) -> Array:
    if share is None or isinstance(share, (tuple, Shaped)):
        raise TypeError(f"{_naming(op, index)} must return one array, got {share!r}.")
    return share._data if isinstance(share, Tensor) else np.asarray(share)


def fit(record: Record, op: Op, index: int, share: Array) -> Array:
    """Give a rule's result the shape and dtype of its input."""
    parent = record.sources[index]
    if op.elementwise and same_shape(share.shape, record.shape):
        share = sum_to(share, parent.shape)
    elif not same_shape(share.shape, parent.shape):
        raise ValueError(
            f"{_naming(op, index)} returned shape {share.shape}, "
            f"but that input has shape {parent.shape}."
        )
    return share if share.dtype == parent.dtype else share.astype(parent.dtype)


def sum_to(grad: Array, shape: Shape) -> Array:
    """Undo broadcasting: a value that was used many times gets the sum of their gradients."""
    extra = grad.ndim - len(shape)
    stretched = (axis for axis, n in enumerate(shape, extra) if n == 1 and grad.shape[axis] != 1)
    axes = (*range(extra), *stretched)
    wide = np.float32 if grad.dtype == np.float16 else None  # float16 stops counting at 2,048
    return grad.sum(axes, wide, keepdims=True).reshape(shape) if axes else grad


def _naming(op: Op, index: int) -> str:
    return f"{op.name}: the backward rule for {op.signature.input_name(index)!r}"
