"""`where` in its two forms: choosing between two arrays, and finding the true cells."""

from typing import Any

import numpy as np

from minigrad import kernels
from minigrad.autograd.open_size import unknown_size
from minigrad.engine import Array, ArrayLike, Spec, Tensor, as_tensor
from minigrad.ops.index import Coordinates
from minigrad.ops.registry import implements, op

__all__ = ["where"]


@op(elementwise=True, moves=True, selects=True, keeps=("condition",))
def where_op(condition: Array, x: Array, y: Array) -> Array:
    return np.where(condition, x, y)


@where_op.backward("x")
def where_backward_x(grad: Array, out: Array, condition: Array, x: Array, y: Array) -> Array:
    return np.where(condition, grad, False)  # a zero that widens no dtype


where_op.backward("y")(lambda grad, out, condition, x, y: np.where(condition, False, grad))


@op(flops=0)
def argwhere(condition: Array) -> Array:
    condition = np.asarray(condition, bool)
    work = condition.size if condition.ndim else 0
    return kernels.choose(work, condition, any_dtype=True).argwhere(condition)


argwhere.shape(lambda condition: Spec((unknown_size(), condition.ndim), np.int64))


def where(condition: ArrayLike, x: ArrayLike | None = None, y: ArrayLike | None = None) -> Tensor:
    """`x` where the condition holds and `y` elsewhere; with neither, the true cells' coordinates.

    What is not selected gets a gradient of exactly zero, even if it is NaN.

    >>> x = mg.Tensor([-1.0, 0.0, 4.0], requires_grad=True)
    >>> with np.errstate(invalid="ignore"):
    ...     mg.where(x > 0, mg.sqrt(x), 0).sum().backward()
    >>> x.grad
    Tensor([0.  , 0.  , 0.25])
    >>> mg.where([[True, False], [True, False]]).tolist()
    [[0, 0], [1, 0]]
    """
    if condition is None:
        raise TypeError("where: expected an array as the condition, got None.")
    if x is None and y is None:
        coordinates = argwhere(condition)
        coordinates.__class__ = Coordinates
        return coordinates
    if x is None or y is None:
        missing = "x" if x is None else "y"
        raise ValueError(f"where: give both x and y, or neither; {missing} is missing.")
    if isinstance(condition, (Tensor, list, tuple)) and as_tensor(condition).requires_grad:
        condition = as_tensor(condition).astype(bool)
    return where_op(condition, x, y)


@implements(np.where)
def numpy_where(condition: Array, *choices: Array) -> Any:
    """NumPy's meaning: a lone condition gives one index array per axis."""
    if choices:
        return where(condition, *choices)
    coordinates = argwhere(condition.ravel() if condition.ndim == 0 else condition)
    return tuple(column.copy() for column in coordinates.T)


implements(np.argwhere)(argwhere)
