"""A dense layer as one op. Both of its large gradients are that op again, with the same MACs."""

import math
from typing import Any

import numpy as np

from minigrad.autograd.modes import modes
from minigrad.autograd.op import Array, op
from minigrad.autograd.spec import Shape, Size, Spec, is_open, same, same_shape
from minigrad.autograd.tensor import Tensor, as_tensor
from minigrad.kernels import Kernels, choose
from minigrad.kernels import numpy as numpy_kernels


def _rows(x: Array) -> Array:
    """(..., n) -> (rows, n)"""
    return x if x.ndim == 2 else x.reshape(math.prod(x.shape[:-1]), x.shape[-1])


@op(keeps=("x", "weight", "bias"))
def _linear(x: Array, weight: Array, bias: Array, *, kernels: Kernels) -> Array:
    return _product(x, weight.T, bias, kernels)


def _product(a: Array, b: Array, bias: Array, kernels: Kernels) -> Array:
    """`a @ b + bias`, on the tape if they are Tensors."""
    if type(a) is not np.ndarray:
        return _linear(a, b.T, bias, kernels=kernels)
    if a.ndim == 2:
        return kernels.matmul(a, b, bias)
    return kernels.matmul(_rows(a), b, bias).reshape(*a.shape[:-1], b.shape[1])


@_linear.backward("x")
def linear_backward_x(
    grad: Array, out: Array, x: Array, weight: Array, bias: Array, *, kernels: Kernels
) -> Array:
    return _product(grad, weight, None, kernels)


@_linear.backward("weight")
def linear_backward_weight(
    grad: Array, out: Array, x: Array, weight: Array, bias: Array, *, kernels: Kernels
) -> Array:
    return _product(_rows(grad).T, _rows(x), None, kernels)


@_linear.backward("bias")
def linear_backward_bias(
    grad: Array, out: Array, x: Array, weight: Array, bias: Array, *, kernels: Kernels
) -> Array:
    return kernels.column_sums(_rows(grad)) if type(grad) is np.ndarray else _rows(grad).sum(axis=0)


@_linear.shape
def linear_shape(x: Spec, weight: Spec, bias: Spec | None, *, kernels: Kernels) -> Shape:
    return (*x.shape[:-1], weight.shape[0])


@_linear.cost
def linear_cost(
    out: Spec, x: Spec, weight: Spec, bias: Spec | None, *, kernels: Kernels
) -> tuple[Size, Size]:
    macs = out.size * (weight.shape[1] if is_open(x.shape[-1]) else x.shape[-1])
    return 2 * macs + (0 if bias is None else out.size), macs


def linear(x: Array, weight: Array, bias: Array = None) -> Tensor:
    """`x @ weight.T + bias`, for `x` of shape (..., in) and a weight of shape (out, in).

    >>> linear([[1.0, 2.0]], [[10.0, 1.0], [0.0, 1.0]], [0.5, 0.5])
    Tensor([[12.5,  2.5]])
    """
    x, weight, bias = as_tensor(x), as_tensor(weight), None if bias is None else as_tensor(bias)
    a, w, b = x._data, weight._data, None if bias is None else bias._data
    is_usual = (
        len(w.shape) == 2
        and a.shape[-1:] == w.shape[1:]
        and a.dtype == w.dtype
        and (b is None or (b.shape == w.shape[:1] and b.dtype == w.dtype))
    )
    if not is_usual:
        _check_shapes(x, weight, bias)
        dtype = np.result_type(*(t.dtype for t in (x, weight, bias) if t is not None))
        x, weight, bias = (_cast(t, dtype) for t in (x, weight, bias))
    if modes.shapes_only or not is_usual or w.dtype.kind != "f":
        return _linear(x, weight, bias, kernels=numpy_kernels)
    # A product does several multiply-adds in the time that other kernels take to visit one cell.
    return _linear(x, weight, bias, kernels=choose(a.size * len(w) // 4, w.dtype))


def _cast(x: Tensor | None, dtype: np.dtype[Any]) -> Tensor | None:
    return x if x is None or x.dtype == dtype else x.astype(dtype)


def _check_shapes(x: Tensor, weight: Tensor, bias: Tensor | None) -> None:
    if weight.ndim != 2:
        raise ValueError(f"linear: expected a weight of shape (out, in), got {weight.shape}.")
    outputs, inputs = weight.shape
    if x.ndim == 0 or not same(x.shape[-1], inputs):
        raise ValueError(
            f"linear: the weight, of shape {weight.shape}, expects {inputs} features on the last "
            f"axis, but the input has shape {x.shape}. Is a Flatten missing, or in_features wrong?"
        )
    if bias is not None and not same_shape(bias.shape, (outputs,)):
        raise ValueError(f"linear: expected a bias of shape ({outputs},), got {bias.shape}.")
