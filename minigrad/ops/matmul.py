"""The matrix product, and the contractions that are made of it."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from minigrad.autograd.spec import Shape, Size, Spec, broadcast, is_open, same
from minigrad.engine import Array, ArrayLike, Op, Tensor, as_tensor, sum_to
from minigrad.kernels import choose
from minigrad.kernels.numpy.products import accurate_matmul
from minigrad.ops.arguments import check_shape
from minigrad.ops.arithmetic import multiply
from minigrad.ops.batching import Call, batch_elementwise, reshaped
from minigrad.ops.registry import implements, op, renamed
from minigrad.ops.shape import AxisArgument, ravel, read_axes, reshape_op

__all__ = ["dot", "matmul", "outer", "tensordot"]

_HUGE = 1 << 30  # multiply-adds


def as_rows(x: Array) -> Array:
    """(..., n) -> (rows, n)"""
    return x if x.ndim == 2 else x.reshape(math.prod(x.shape[:-1]), x.shape[-1])


@implements(np.matmul)
@op(keeps=("a", "b"))
def matmul(a: ArrayLike, b: ArrayLike) -> Array:
    """`a @ b`: a product of matrices or vectors, or of stacks of matrices.

    >>> mg.matmul([[1, 2], [3, 4]], [10, 1])
    Tensor([12, 34])
    """
    return np.matmul(a, b)


@matmul.override("numpy")
def matmul_by_kernels(a: Array, b: Array) -> Array:
    a, b = np.asarray(a), np.asarray(b)
    if b.ndim == 2 and a.ndim > 2:  # one large product is quicker than a stack of them
        return _product(as_rows(a), b).reshape(*a.shape[:-1], b.shape[1])
    return _product(a, b)


def _product(a: Array, b: Array) -> Array:
    """`a @ b`, of arrays or, in a backward rule, of Tensors."""
    if type(a) is not np.ndarray or type(b) is not np.ndarray:
        return np.matmul(a, b)
    if min(a.ndim, b.ndim) > 2 and a.shape[-1] == b.shape[-2] == 1:
        return np.einsum("...ik,...kj->...ij", a, b)  # np.matmul is slow at many outer products
    if _suit_kernels(a, b):
        return choose(a.size * b.shape[-1] // 4, a).matmul(a, b)
    return accurate_matmul(a, b)


def _suit_kernels(a: Array, b: Array) -> bool:
    """Whether they are matching float32 matrices, or stacks of them, of the sizes that layers have.

    BLAS leaves its threads spinning, which slows the kernels for far longer than such a product.
    """
    if a.size < 1 << 10 or a.ndim < 2 or b.shape[:-1] != (*a.shape[:-2], a.shape[-1]):
        return False
    (rows, depth), columns = a.shape[-2:], b.shape[-1]
    is_usual = min(rows, columns) >= 8 and rows * depth * columns <= _HUGE
    return bool(is_usual and a.dtype == b.dtype == np.float32)


def _as_matrices(grad: Array, a: Array, b: Array) -> tuple[Array, Array, Array]:
    """A vector on the left is a row, and on the right a column."""
    if b.ndim == 1:
        grad, b = grad[..., None], b[:, None]
    if a.ndim == 1:
        grad, a = grad[..., None, :], a[None, :]
    return grad, a, b


@matmul.backward("a")
def matmul_backward_a(grad: Array, out: Array, a: Array, b: Array) -> Array:
    grad, left, right = _as_matrices(grad, a, b)
    product = matmul if grad.ndim > 2 else _product
    input_grad = sum_to(product(grad, right.mT), left.shape)
    return input_grad if a.ndim > 1 else input_grad[0]


@matmul.backward("b")
def matmul_backward_b(grad: Array, out: Array, a: Array, b: Array) -> Array:
    grad, left, right = _as_matrices(grad, a, b)
    if right.ndim == 2 and left.ndim > 2:  # the product then sums over the stack by itself
        grad, left = as_rows(grad), as_rows(left)
    input_grad = sum_to(_product(left.mT, grad), right.shape)
    return input_grad if b.ndim > 1 else input_grad[:, 0]


@matmul.shape
def matmul_shape(a: Spec, b: Spec) -> Shape:
    if a.ndim == 0 or b.ndim == 0:
        raise ValueError("expected vectors or matrices. To scale by a number use *.")
    inner, columns = (b.shape[-2], b.shape[-1:]) if b.ndim > 1 else (b.shape[0], ())
    if not same(a.shape[-1], inner):
        raise ValueError(
            f"the left operand has {a.shape[-1]} columns but the right has {inner} rows. "
            "They must be equal; is a .T missing?"
        )
    return (*broadcast(a.shape[:-2], b.shape[:-2]), *a.shape[-2:-1], *columns)


@matmul.cost
def matmul_cost(out: Spec, a: Spec, b: Spec) -> tuple[Size, Size]:
    inner = b.shape[-2:][0] if is_open(a.shape[-1]) else a.shape[-1]
    return 2 * out.size * inner, out.size * inner


@matmul.batch
def matmul_batch(call: Call) -> Any:
    (a, b), (left, right) = call.inputs, map(call.shape, (0, 1))
    if left and right and not call.mapped[1] and len(right) <= 2:
        return call.run(a, b)
    if left and not call.mapped[0] and len(left) <= 2 and len(right) == 1:
        return call.run(b, a.T)
    if min(len(left), len(right)) > 1:
        return batch_elementwise(call)
    out = call.op.infer(call.specs(), {})[0]
    a, b = a if len(left) > 1 else a[..., None, :], b if len(right) > 1 else b[..., None]
    as_matrices = Call(call.op, [a, b], call.mapped, {}, call.size)
    return reshaped(batch_elementwise(as_matrices), call.size, *out.shape)


def contract(
    product: Op[..., Tensor], a: Tensor, b: Tensor, inner: Sequence[Sequence[int]], stacked: int = 0
) -> Tensor:
    """Sum products over the `inner` axes of each, as one matrix product.

    The first `stacked` axes are shared. The result has those, the rest of `a`'s, the rest of `b`'s.
    """
    stack = range(stacked)
    pairs = zip((a, b), inner)
    free_a, free_b = ([i for i in range(stacked, x.ndim) if i not in axes] for x, axes in pairs)

    def as_matrices(x: Tensor, rows: Sequence[int], columns: Sequence[int]) -> Tensor:
        sizes = (math.prod(x.shape[i] for i in axes) for axes in (rows, columns))
        return x.transpose([*stack, *rows, *columns]).reshape((*x.shape[:stacked], *sizes))

    out = product(as_matrices(a, free_a, inner[0]), as_matrices(b, inner[1], free_b))
    free = (*(a.shape[i] for i in free_a), *(b.shape[i] for i in free_b))
    return reshape_op(out, shape=(*out.shape[:stacked], *free))


@implements(np.tensordot)
def tensordot(a: ArrayLike, b: ArrayLike, axes: int | Sequence[AxisArgument] = 2) -> Tensor:
    """Sum products over the last `axes` of `a` and the first of `b`, or over two lists of axes."""
    a, b = as_tensor(a), as_tensor(b)
    axes_a, axes_b = (range(-axes, 0), range(axes)) if isinstance(axes, (int, np.integer)) else axes
    inner = read_axes("tensordot", axes_a, a.ndim), read_axes("tensordot", axes_b, b.ndim)
    sizes_a, sizes_b = (tuple(x.shape[i] for i in summed) for x, summed in zip((a, b), inner))
    check_shape("tensordot", "summed axes in b, as in a,", sizes_b, sizes_a)
    return contract(matmul, a, b, inner)


@implements(np.dot)
def dot(a: ArrayLike, b: ArrayLike) -> Tensor:
    """Sum products over the last axis of `a` and the last but one, or the only one, of `b`."""
    a, b = as_tensor(a), as_tensor(b)
    if a.ndim == 0 or b.ndim == 0:
        return multiply(a, b)
    return _dot(a, b) if b.ndim <= 2 else tensordot(a, b, (-1, -2))


_dot = renamed(matmul, "dot")


@implements(np.outer)
def outer(a: ArrayLike, b: ArrayLike) -> Tensor:
    """The product of each element of `a` with each element of `b`, as a matrix."""
    return ravel(a)[:, None] * ravel(b)
