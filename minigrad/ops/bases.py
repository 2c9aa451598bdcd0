"""The gradient of an orthonormal basis, some of whose columns may be an arbitrary choice."""

import numpy as np

from minigrad.engine import Array, Size
from minigrad.kernels import smaller
from minigrad.ops.registry import op


@op(elementwise=True, flops=0, keeps=("arbitrary",))
def undetermined(x: Array, arbitrary: Array) -> Array:
    """`x`, with a gradient of NaN in the cells that are one choice among many equally good.

    Cells that indexing leaves out still get 0, so the other vectors of a basis can be used.
    """
    return np.where(arbitrary, x, x)


undetermined.backward("x")(lambda grad, out, x, arbitrary: _nan_where(grad, arbitrary))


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
