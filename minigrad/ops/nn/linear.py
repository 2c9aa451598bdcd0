"""A dense layer as one op. Both of its large gradients are that op again, with the same MACs."""

import math
from typing import Any

from minigrad.autograd.convert import ArrayLike
from minigrad.compiler.formula import recomputed
from minigrad.engine import Array, Shape, Size, Spec, Tensor, as_tensor, is_open, same, same_shape
from minigrad.kernels import choose
from minigrad.ops.batching import Call, reshaped
from minigrad.ops.matmul import as_rows
from minigrad.ops.reduce import sum_op
from minigrad.ops.registry import op
from minigrad.ops.shape import in_common_dtype


@op(keeps=("x", "weight"))
def linear_op(x: Array, weight: Array, bias: Array) -> Array:
    out = x @ recomputed(weight).T  # For a weight's gradient, `weight` is the layer's input.
    return out if bias is None else out + bias


@linear_op.override("numpy")
def linear_by_kernels(x: Array, weight: Array, bias: Array) -> Array:
    if x.ndim != 2:
        return linear_by_kernels(as_rows(x), weight, bias).reshape(*x.shape[:-1], len(weight))
    # A product does several multiply-adds in the time that other kernels take to visit one cell.
    return choose(x.size * len(weight) // 4, x).matmul(x, weight.T, bias)


linear_op.backward("x")(lambda grad, out, x, weight, bias: linear_op(grad, weight.T, None))


@linear_op.backward("weight")
def linear_backward_weight(grad: Array, out: Array, x: Array, weight: Array, bias: Array) -> Array:
    return linear_op(as_rows(grad).T, as_rows(x).T, None)


@linear_op.backward("bias")
def linear_backward_bias(grad: Array, out: Array, x: Array, weight: Array, bias: Array) -> Array:
    return sum_op(as_rows(grad), axes=(0,), keepdims=False, dtype=None)


linear_op.shape(lambda x, weight, bias: (*x.shape[:-1], weight.shape[0]))


@linear_op.cost
def linear_cost(out: Spec, x: Spec, weight: Spec, bias: Spec | None) -> tuple[Size, Size]:
    macs = out.size * (weight.shape[1] if is_open(x.shape[-1]) else x.shape[-1])
    return 2 * macs + (0 if bias is None else out.size), macs


@linear_op.batch
def linear_batch(call: Call) -> Any:
    if not any(call.mapped[1:]):
        return call.run(*call.inputs)
    (x, _, bias), (*leading, features) = call.inputs, call.shape(0)
    x = reshaped(x, *x.shape[: call.mapped[0]], math.prod(leading), features)
    out = reshaped(x @ call.whole(1).mT, call.size, *leading, call.shape(1)[0])
    return out if bias is None else out + call.aligned(2, len(leading) + 1)


def linear(input: ArrayLike, weight: ArrayLike, bias: ArrayLike | None = None) -> Tensor:
    """`input @ weight.T + bias`, for an input of shape (..., in) and a weight of shape (out, in).

    >>> linear([[1.0, 2.0]], [[10.0, 1.0], [0.0, 1.0]], [0.5, 0.5])
    Tensor([[12.5,  2.5]])
    """
    return linear_op(*operands(input, weight, bias))


def operands(input: ArrayLike, weight: ArrayLike, bias: ArrayLike | None) -> tuple[Any, ...]:
    """As Tensors of one dtype, whose shapes fit. The op's kernels rely on both."""
    x, weight, bias = as_tensor(input), as_tensor(weight), None if bias is None else as_tensor(bias)
    _check_shapes(x.shape, weight.shape, None if bias is None else bias.shape)
    if x.dtype == weight.dtype and (bias is None or bias.dtype == x.dtype):
        return x, weight, bias
    return in_common_dtype(x, weight, bias)


def _check_shapes(x: Shape, weight: Shape, bias: Shape | None) -> None:
    if len(weight) != 2:
        raise ValueError(f"linear: expected a weight of shape (out, in), got {weight}.")
    outputs, inputs = weight
    if not x or not same(x[-1], inputs):
        raise ValueError(
            f"linear: the weight, of shape {weight}, expects {inputs} features on the last "
            f"axis, but the input has shape {x}. Is a Flatten missing, or in_features wrong?"
        )
    if bias is not None and not same_shape(bias, (outputs,)):
        raise ValueError(f"linear: expected a bias of shape ({outputs},), got {bias}.")
