"""What the rules of linear algebra share. Matrices may come in stacks."""

import math

import numpy as np

from minigrad.autograd.op import Array
from minigrad.autograd.spec import Shape, Size, Spec, broadcast, same
from minigrad.kernels.window import smaller
from minigrad.ops.creation import eye_op
from minigrad.ops.registry import op


def side(a: Spec) -> Size:
    """The number of rows of a square matrix."""
    if a.ndim < 2 or not same(a.shape[-2], a.shape[-1]):
        raise np.linalg.LinAlgError("expected a square matrix, or a stack of them.")
    return a.shape[-1]


def sides(a: Array) -> tuple[Size, Size]:
    """The shorter side of a matrix, and the longer."""
    if a.ndim < 2:
        raise np.linalg.LinAlgError("expected a matrix, or a stack of them.")
    short = smaller(*a.shape[-2:])
    return short, sum(a.shape[-2:]) - short


def matrices(a: Spec) -> Size:
    """How many the stack holds."""
    return math.prod(a.shape[:-2])


def floating(shape: Shape, *inputs: Array) -> Spec:
    """A result, in the dtype that `np.linalg` gives for these inputs."""
    single = all(x.dtype == np.float32 for x in inputs)
    return Spec(shape, np.float32 if single else np.float64)


def square_shape(a: Spec) -> Spec:
    side(a)
    return floating(a.shape, a)


def solution_shape(a: Spec, b: Spec, **settings: object) -> Spec:
    n = side(a)
    if b.ndim < 2 or not same(n, b.shape[-2]):
        raise ValueError(f"expected a right-hand side with {n} rows.")
    return floating((*broadcast(a.shape[:-2], b.shape[:-2]), *b.shape[-2:]), a, b)


def lu_flops(a: Spec) -> Size:
    return matrices(a) * (2 * a.shape[-1] ** 3 // 3)


def identity_mask(n: Size) -> Array:
    """True on the diagonal. Unlike `eye` it is a bare op call, which a backward rule may make."""
    return eye_op(k=0, shape=(n, n), dtype=np.dtype(bool))


@op(elementwise=True, flops=0, keeps=("arbitrary",))
def undetermined(x: Array, arbitrary: Array) -> Array:
    """`x`, with a gradient of NaN in the cells that are one choice among many equally good.

    Cells that indexing leaves out still get 0, so the other vectors of a basis can be used.
    """
    return np.where(arbitrary, x, x)


@undetermined.backward("x")
def undetermined_backward(grad: Array, out: Array, x: Array, arbitrary: Array) -> Array:
    return _nan_where(grad, arbitrary)


def _nan_where(grad: Array, cells: Array) -> Array:
    """With NaN in these cells. As a product, it gives NaN in forward mode too."""
    return grad * np.where(cells, np.nan, np.ones((), grad.dtype))


def unless_arbitrary(grad: Array, arbitrary: Array) -> Array:
    """The gradient of a basis, with NaN where it asks how an arbitrary column changes.

    A rule cannot tell an unused column from one whose gradient happens to be 0. `undetermined` can.
    """
    return _nan_where(grad, arbitrary & (grad != 0))


def outside_span(grad: Array, basis: Array, inside: Array) -> Array:
    """What is left of `grad` beside `inside = basis.T @ grad`: exactly 0 if the basis is square."""
    rows, columns = basis.shape[-2:]
    return (grad - basis @ inside) * smaller(rows - columns, 1)


def leading_columns(grad: Array, basis: Array, k: Size) -> tuple[Array, Array]:
    """The gradient and values of the first `k` columns of an orthogonal matrix.

    The other columns move only to stay orthogonal to these, so their gradient is passed to these.
    """
    first, rest = basis[..., :k], basis[..., k:]
    return grad[..., :k] - rest @ (grad[..., k:].mT @ first), first
