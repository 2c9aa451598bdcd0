"""Ops that give the same values another shape, order of axes or dtype."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple
from numpy.typing import DTypeLike

from minigrad.autograd.open_size import branch_on_equal
from minigrad.autograd.spec import check_dtype
from minigrad.compiler.formula import as_array
from minigrad.engine import Array, ArrayLike, Shape, Spec, Tensor, as_tensor, same, sum_to, upkeep
from minigrad.ops.arguments import check_choice, require
from minigrad.ops.creation import read_shape
from minigrad.ops.registry import Sizes, implemented, implements, op, told_shape, unchanged
from minigrad.ops.views import as_view

if TYPE_CHECKING:
    from minigrad.ops.batching import Call


Axes = tuple[int, ...]
AxisArgument = int | Sequence[int] | None


def read_axis(name: str, axis: Any, ndim: int) -> int:
    """One axis, counted from the front."""
    if type(axis) is not int:
        is_int = hasattr(axis, "__index__") and getattr(axis, "shape", ()) == ()
        if not is_int or isinstance(axis, bool) or "float" in str(getattr(axis, "dtype", "")):
            mend = f" To compare two arrays, use mg.{name}imum." if name in ("max", "min") else ""
            raise TypeError(f"{name}: an axis is an int, got {axis!r}.{mend}")
    return normalize_axis_index(axis, ndim, name)


def read_axes(name: str, axis: Any, ndim: int) -> Axes:
    """Any number of axes, counted from the front. None means all."""
    if axis is None:
        return tuple(range(ndim))
    is_list = isinstance(axis, (tuple, list, range)) or (type(axis) is np.ndarray and axis.ndim)
    if not is_list:
        return (read_axis(name, axis, ndim),)
    axes = tuple([read_axis(name, a, ndim) for a in axis])
    require(name, len(set(axes)) == len(axes), "the axes", "each given once", axis)
    return axes


@op(elementwise=True, flops=0, keeps=())
def astype_op(x: Array, *, dtype: np.dtype[Any]) -> Array:
    return as_array(x).astype(dtype)


astype_op.backward("x")(unchanged)


@implements(np.astype)
def astype(x: ArrayLike, dtype: DTypeLike, *, copy: bool = True) -> Tensor:
    """A copy of `x` in another dtype. Gradients flow between floats."""
    check_dtype("astype", np.dtype(dtype))
    return astype_op(x, dtype=np.dtype(dtype))


def as_dtype(x: Tensor, dtype: DTypeLike) -> Tensor:
    """`x.astype(dtype)`, but `x` itself, with no op on the tape, if it has that dtype already."""
    return x if x.dtype == dtype else astype(x, dtype)


def in_common_dtype(*xs: Tensor | None) -> tuple[Any, ...]:
    """The Tensors, in the dtype that arithmetic on all of them would give. None stays None."""
    dtype = np.result_type(*[x.dtype for x in xs if x is not None])
    return tuple([x if x is None else as_dtype(x, dtype) for x in xs])


@implements(np.copy, np.positive)
def copy(a: ArrayLike, order: str = "K") -> Tensor:
    """A tensor with the same values, that gradients flow through and that may be written."""
    check_choice("copy", "order", order, (None, *"CFAKcfak"))  # a layout changes no value
    a = as_tensor(a)
    return astype_op(a, dtype=a.dtype)


@op(elementwise=True, counted=False)
def stop_gradient(x: Array) -> Array:
    return x.copy("K")


def detach(self: Tensor) -> Tensor:
    """The same values with no history."""
    with upkeep():
        return as_view(stop_gradient(self), self)


@op(moves=True, keeps=())
def reshape_op(x: Array, *, shape: Shape) -> Array:
    return x.reshape(shape)


reshape_op.backward("x")(lambda grad, out, x, *, shape: grad.reshape(x.shape))
reshape_op.shape(told_shape)


@reshape_op.batch
def batch_by_shape(call: "Call") -> Any:
    """For an op that is told the `shape` of its result."""
    return call.run(*call.inputs, shape=(call.size, *call.settings["shape"]))


@implements(np.reshape)
def reshape(a: ArrayLike, shape: Sizes, order: str = "C") -> Tensor:
    """The same values, row by row, in another shape. One size may be -1.

    >>> mg.reshape(mg.arange(4), (2, -1))
    Tensor([[0, 1],
            [2, 3]])
    """
    a, wanted = as_tensor(a), read_shape("reshape", shape, least=-1)
    if order == "F":
        return transpose(reshape(transpose(a), wanted[::-1]))
    if order != "C":
        raise NotImplementedError(f"reshape: order must be 'C' or 'F', got {order!r}.")
    shape = wanted
    if wanted.count(-1) == 1 and (rest := -math.prod(wanted)) != 0:
        at = wanted.index(-1)
        shape = (*wanted[:at], *read_shape("reshape", [a.size // rest]), *wanted[at + 1 :])
    if -1 in shape or not same(math.prod(shape), a.size):
        raise ValueError(
            f"reshape: the {a.size} elements of shape {a.shape} cannot fill shape {wanted}."
        )
    return as_view(reshape_op(a, shape=shape), a)


@implements(np.ravel)
def ravel(a: ArrayLike, order: str = "C") -> Tensor:
    """The values in one row."""
    a = as_tensor(a)
    return reshape(a, (a.size,), order)


def along_axis(name: str, a: ArrayLike, axis: int | None) -> tuple[Tensor, int]:
    """The array and the axis to run along. No axis means the flattened array."""
    a = ravel(a) if axis is None else as_tensor(a)
    return a, read_axis(name, 0 if axis is None else axis, a.ndim)


def flatten(self: Tensor, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    """All values in one row as in NumPy, or a run of axes merged as in PyTorch."""
    start, end = (read_axis("flatten", axis, max(self.ndim, 1)) for axis in (start_dim, end_dim))
    require("flatten", start <= end, "start_dim", "at or before end_dim", start_dim)
    merged = math.prod(self.shape[start : end + 1])
    return reshape_op(self, shape=(*self.shape[:start], merged, *self.shape[end + 1 :]))


@implements(np.squeeze)
def squeeze(a: ArrayLike, axis: AxisArgument = None) -> Tensor:
    """Drop the given axes of size 1, or all of them."""
    a = as_tensor(a)
    if axis is None:
        axis = [i for i, n in enumerate(a.shape) if branch_on_equal(n, 1)]
    axes = read_axes("squeeze", axis, a.ndim)
    require("squeeze", all(same(a.shape[i], 1) for i in axes), f"axis {axis}", "of size 1", a.shape)
    return reshape(a, [n for i, n in enumerate(a.shape) if i not in axes])


@implements(np.expand_dims)
def expand_dims(a: ArrayLike, axis: int | Sequence[int]) -> Tensor:
    """Insert axes of size 1 at the given places of the result."""
    a = as_tensor(a)
    ndim = a.ndim + np.size(axis)
    axes, sizes = normalize_axis_tuple(axis, ndim, "expand_dims"), iter(a.shape)
    return reshape(a, [1 if i in axes else next(sizes) for i in range(ndim)])


@op(moves=True, keeps=())
def transpose_op(x: Array, *, axes: Axes) -> Array:
    return x.transpose(axes)


@transpose_op.backward("x")
def transpose_backward(grad: Array, out: Array, x: Array, *, axes: Axes) -> Array:
    return grad.transpose([*map(axes.index, range(len(axes)))])


transpose_op.shape(lambda x, *, axes: tuple(x.shape[i] for i in axes))


@transpose_op.batch
def transpose_batch(call: "Call") -> Any:
    return call.run(*call.inputs, axes=(0, *(axis + 1 for axis in call.settings["axes"])))


@implements(np.transpose)
def transpose(a: ArrayLike, axes: Sequence[int] | None = None) -> Tensor:
    """The axes in the given order, or reversed."""
    a = as_tensor(a)
    order = read_axes("transpose", axes, a.ndim)[:: -1 if axes is None else 1]
    if len(order) != a.ndim:
        raise ValueError(
            f"transpose: expected an order for all {a.ndim} axes of shape {a.shape}, got {axes}. "
            "To exchange two axes use swapaxes."
        )
    return as_view(transpose_op(a, axes=order), a)


@implements(np.swapaxes)
def swapaxes(a: ArrayLike, axis1: int, axis2: int) -> Tensor:
    """Exchange two axes."""
    a = as_tensor(a)
    order = list(range(a.ndim))
    i, j = read_axis("swapaxes", axis1, a.ndim), read_axis("swapaxes", axis2, a.ndim)
    order[i], order[j] = j, i
    return as_view(transpose_op(a, axes=tuple(order)), a)


@implements(np.matrix_transpose)
def matrix_transpose(x: ArrayLike) -> Tensor:
    return swapaxes(x, -1, -2)


@implements(np.moveaxis)
def moveaxis(a: ArrayLike, source: int | Sequence[int], destination: int | Sequence[int]) -> Tensor:
    """Move axes to new places; the others keep their order."""
    a = as_tensor(a)
    moved, places = (read_axes("moveaxis", axis, a.ndim) for axis in (source, destination))
    require("moveaxis", len(moved) == len(places), "destination", "as long as source", destination)
    order = [i for i in range(a.ndim) if i not in moved]
    for place, axis in sorted(zip(places, moved)):
        order.insert(place, axis)
    return transpose(a, order)


def broadcasts_to(shape: Shape, full: Shape) -> bool:
    """Whether `shape` broadcasts to `full` without making that larger."""
    pairs = zip(reversed(shape), reversed(full))
    return len(shape) <= len(full) and all(n == 1 or same(n, m) for n, m in pairs)


@op(moves=True, keeps=())
def broadcast_to_op(x: Array, *, shape: Shape) -> Array:
    return np.broadcast_to(x, shape)


broadcast_to_op.backward("x")(lambda grad, out, x, *, shape: sum_to(grad, x.shape))


@broadcast_to_op.shape
def broadcast_to_shape(x: Spec, *, shape: Shape) -> Shape:
    if not broadcasts_to(x.shape, shape):
        raise ValueError(f"cannot reach shape {shape}: only axes of size 1 can be stretched.")
    return shape


@broadcast_to_op.batch
def broadcast_to_batch(call: "Call") -> Any:
    sizes = call.settings["shape"]
    return call.run(call.aligned(0, len(sizes)), shape=(call.size, *sizes))


@implements(np.broadcast_to)
def broadcast_to(array: ArrayLike, shape: Sizes) -> Tensor:
    """Repeat `array` along new axes and axes of size 1, without copying it."""
    array = as_tensor(array)
    return as_view(broadcast_to_op(array, shape=read_shape("broadcast_to", shape)), array)


if not TYPE_CHECKING:
    __all__ = implemented(globals(), astype, copy, matrix_transpose)
