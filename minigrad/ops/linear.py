"""A dense layer as one op. Both of its large gradients are that op again, with the same MACs."""

import math
from types import ModuleType

import numpy as np

from minigrad.autograd.modes import modes
from minigrad.autograd.op import Array, op
from minigrad.autograd.spec import Shape, Size, Spec, is_open, same
from minigrad.autograd.tensor import Tensor, as_tensor
from minigrad.kernels import choose, vectorised


def _rows(x: Array) -> Array:
    """(..., n) -> (rows, n)"""
    return x if x.ndim == 2 else x.reshape(math.prod(x.shape[:-1]), x.shape[-1])


@op(keeps=("x", "weight"))
def _linear(x: Array, weight: Array, bias: Array, *, kernels: ModuleType) -> Array:
    if x.dtype != weight.dtype or (bias is not None and bias.dtype != x.dtype):
        dtype = np.result_type(x, weight, x if bias is None else bias)
        x, weight, bias = (a if a is None else a.astype(dtype) for a in (x, weight, bias))
    out = kernels.matmul(_rows(x), weight.T, bias)
    return out if x.ndim == 2 else out.reshape(*x.shape[:-1], len(weight))


def _product(a: Array, b: Array, kernels: ModuleType) -> Array:
    """`a @ b`, on the tape if they are Tensors."""
    run = _linear.forward if type(a) is np.ndarray else _linear
    return run(a, b.T, None, kernels=kernels)


@_linear.backward("x")
def linear_backward_x(
    grad: Array, out: Array, x: Array, weight: Array, bias: Array, *, kernels: ModuleType
) -> Array:
    return _product(grad, weight, kernels)


@_linear.backward("weight")
def linear_backward_weight(
    grad: Array, out: Array, x: Array, weight: Array, bias: Array, *, kernels: ModuleType
) -> Array:
    return _product(_rows(grad).T, _rows(x), kernels)


@_linear.backward("bias")
def linear_backward_bias(
    grad: Array, out: Array, x: Array, weight: Array, bias: Array, *, kernels: ModuleType
) -> Array:
    return kernels.column_sums(_rows(grad)) if type(grad) is np.ndarray else _rows(grad).sum(axis=0)


@_linear.shape
def linear_shape(x: Spec, weight: Spec, bias: Spec | None, *, kernels: ModuleType) -> Shape:
    return (*x.shape[:-1], weight.shape[0])


@_linear.cost
def linear_cost(
    out: Spec, x: Spec, weight: Spec, bias: Spec | None, *, kernels: ModuleType
) -> tuple[Size, Size]:
    macs = out.size * (weight.shape[1] if is_open(x.shape[-1]) else x.shape[-1])
    return 2 * macs + (0 if bias is None else out.size), macs


def linear(x: Array, weight: Array, bias: Array = None) -> Tensor:
    """`x @ weight.T + bias`, for `x` of shape (..., in) and a weight of shape (out, in).

    >>> linear([[1.0, 2.0]], [[10.0, 1.0], [0.0, 1.0]], [0.5, 0.5])
    Tensor([[12.5,  2.5]])
    """
    x, weight = as_tensor(x), as_tensor(weight)
    shape, weight_shape, dtype = x.shape, weight.shape, weight.dtype
    if len(weight_shape) != 2:
        raise ValueError(f"linear: expected a weight of shape (out, in), got {weight_shape}.")
    if not shape or not same(shape[-1], weight_shape[1]):
        raise ValueError(
            f"linear: the weight, of shape {weight_shape}, expects {weight_shape[1]} features on "
            f"the last axis, but the input has shape {shape}. Is a Flatten missing, or is "
            "in_features wrong?"
        )
    if bias is not None:
        bias = as_tensor(bias)
        if bias.ndim != 1 or not same(bias.shape[0], weight_shape[0]):
            raise ValueError(
                f"linear: expected a bias of shape ({weight_shape[0]},), got {bias.shape}."
            )
    mixed = x.dtype != dtype or (bias is not None and bias.dtype != dtype)
    if modes.shapes_only or mixed or dtype.kind != "f":
        return _linear(x, weight, bias, kernels=vectorised)
    # A product does many multiply-adds in the time that other kernels take to visit one cell.
    return _linear(x, weight, bias, kernels=choose(x.size * weight_shape[0] // 4, dtype))
