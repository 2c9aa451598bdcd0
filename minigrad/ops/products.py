"""Inner, cross, Kronecker and running products."""

import numpy as np

from minigrad.engine import RUN, Array, ArrayLike, DType, Tensor, as_tensor
from minigrad.ops.assemble import pad, stack, with_rank
from minigrad.ops.matmul import tensordot
from minigrad.ops.registry import implements, like_input, op
from minigrad.ops.scan import cumsum_backward
from minigrad.ops.shape import along_axis, moveaxis

__all__ = ["cross", "cumprod", "inner", "kron"]


@implements(np.inner)
def inner(a: ArrayLike, b: ArrayLike) -> Tensor:
    """Sum products over the last axis of each."""
    a, b = as_tensor(a), as_tensor(b)
    return a * b if a.ndim == 0 or b.ndim == 0 else tensordot(a, b, (-1, -1))


@implements(np.kron)
def kron(a: ArrayLike, b: ArrayLike) -> Tensor:
    """The Kronecker product: a copy of `b` for each element of `a`, scaled by it.

    >>> mg.kron([1, 10], [1, 2])
    Tensor([ 1,  2, 10, 20])
    """
    a, b = with_rank(a, as_tensor(b).ndim), with_rank(b, as_tensor(a).ndim)
    blocks = a.reshape([size for n in a.shape for size in (n, 1)])
    cells = b.reshape([size for n in b.shape for size in (1, n)])
    return (blocks * cells).reshape([n * m for n, m in zip(a.shape, b.shape)]).copy()


@implements(np.cross)
def cross(
    a: ArrayLike,
    b: ArrayLike,
    axisa: int = -1,
    axisb: int = -1,
    axisc: int = -1,
    axis: int | None = None,
) -> Tensor:
    """The cross product of vectors along an axis. Of two in the plane, only its z component."""
    axisa, axisb, axisc = (axisa, axisb, axisc) if axis is None else (axis,) * 3
    u, v = moveaxis(a, axisa, 0), moveaxis(b, axisb, 0)
    if not {u.shape[0], v.shape[0]} <= {2, 3}:
        raise ValueError(f"cross: expected 2 or 3 components, got {u.shape[0]} and {v.shape[0]}.")
    if len(u) == len(v) == 2:
        return u[0] * v[1] - u[1] * v[0]
    u, v = (pad(x, [(0, 1)] + [(0, 0)] * (x.ndim - 1)) if len(x) == 2 else x for x in (u, v))
    return stack([u[i] * v[j] - u[j] * v[i] for i, j in ((1, 2), (2, 0), (0, 1))], axisc)


@op(along=-1, flops=1)
def cumprod_op(x: Array) -> Array:
    is_long = x.dtype == np.float16 or (x.dtype == np.float32 and x.shape[-1] > RUN)
    return x.cumprod(-1, np.float64 if is_long else x.dtype).astype(x.dtype, copy=False)


def _shifted(x: Array, first: float) -> Array:
    """`x[..., i - 1]` at each `i`."""
    return np.pad(x, [(0, 0)] * (x.ndim - 1) + [(1, 0)], constant_values=first)[..., :-1]


def _from_the_end(factors: Array, terms: Array) -> Array:
    """`y[i] = terms[i] + factors[i + 1] * y[i + 1]`: the transpose of `recurrence`."""
    return recurrence(_shifted(factors[..., ::-1], 0), terms[..., ::-1])[..., ::-1]


@cumprod_op.backward("x")
def cumprod_backward(grad: Array, out: Array, x: Array) -> Array:
    return _shifted(out, 1) * _from_the_end(x, grad)  # dividing `out` by `x` would fail at zeros


cumprod_op.mask_rule = lambda selected, out, x, index: cumsum_backward(selected, out, x, axis=-1)
cumprod_op.shape(like_input)


@op(along=-1, flops=2, keeps=("out", "factors"))
def recurrence(factors: Array, terms: Array) -> Array:
    """`y[i] = terms[i] + factors[i] * y[i - 1]` along the last axis, in steps that double."""
    dtype = np.result_type(factors, terms)
    factors, y, step = factors.astype(np.float64), terms.astype(np.float64), 1  # errors double too
    while step < y.shape[-1]:
        y_part, part = (factors[..., step:] * x[..., :-step] for x in (y, factors))
        y = np.concatenate([y[..., :step], y[..., step:] + y_part], -1)
        factors = np.concatenate([factors[..., :step], part], -1)
        step *= 2
    return y.astype(dtype, copy=False)


@recurrence.backward("factors", "terms")
def recurrence_backward(grad: Array, out: Array, factors: Array, terms: Array) -> Array:
    total = _from_the_end(factors, grad)
    return total * _shifted(out, 0), total


recurrence.shape(lambda factors, terms: terms.shape)


@implements(np.cumprod)
def cumprod(a: ArrayLike, axis: int | None = None, dtype: DType = None) -> Tensor:
    """The running product along an axis, or of the flattened array. Zeros get a gradient too."""
    x, axis = along_axis("cumprod", with_rank(a, 1), axis)
    x = x.astype(np.zeros(0, x.dtype).cumprod(0, dtype).dtype)
    return moveaxis(cumprod_op(moveaxis(x, axis, -1)), -1, axis).copy()
