"""Joining, cutting, padding and repeating: new arrays made from the pieces of others."""

from collections.abc import Iterable, Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from minigrad import kernels
from minigrad.autograd.context import upkeep
from minigrad.autograd.convert import ArrayLike, to_array
from minigrad.compiler import views
from minigrad.compiler.expr import memory_order
from minigrad.engine import NUMBERS, Array, Shape, Size, Spec, Tensor, as_constant, as_tensor, same
from minigrad.kernels import Pairs, smaller
from minigrad.ops import shape as shape_ops
from minigrad.ops.arguments import require
from minigrad.ops.creation import arange, read_shape
from minigrad.ops.index import getitem, read_bound, take
from minigrad.ops.registry import Sizes, implements, like_input, op
from minigrad.ops.shape import AxisArgument, along_axis, expand_dims, read_axes, read_axis
from minigrad.ops.views import as_view

__all__ = ["concatenate", "flip", "pad", "repeat", "roll", "split", "stack", "tile"]

_PAD_MODES = ("constant", "edge", "reflect", "symmetric", "wrap")
_MOST_INPUTS = 256  # each input's rule is handed all the inputs, so long lists are joined in stages


def on_axis(axis: int, part: slice) -> tuple[slice, ...]:
    """The index that takes this part of one axis, and the whole of the others."""
    return (*(slice(None),) * axis, part)


def _with_size(shape: Shape, axis: int, *sizes: Any) -> Shape:
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


@op(along="axis", moves=True, keeps=())
def concatenate_op(*xs: Array, axis: int, edges: Shape) -> Array:
    return np.concatenate(xs, axis)


concatenate_op.override("numpy")(lambda *xs, axis, edges: kernels.concatenate(xs, axis))


@concatenate_op.backward("xs")
def concatenate_backward(grad: Array, out: Array, *xs: Array, index: int, **how: Any) -> Array:
    part = slice(*how["edges"][index : index + 2])
    return grad[on_axis(how["axis"], part)].reshape(xs[index].shape)


concatenate_op.shape(lambda *xs, axis, edges: _with_size(xs[0].shape, axis, edges[-1]))


def tensors(name: str, arrays: Iterable[ArrayLike]) -> list[Tensor]:
    """Each array as a Tensor. One that is a list with Tensors in it is stacked."""
    entries = list(arrays)
    require(name, len(entries) > 0, "the number of arrays", "at least 1", 0)
    nested = _leaves([a for a in entries if isinstance(a, (list, tuple))])
    if not any(isinstance(leaf, Tensor) for leaf in nested):
        return [as_tensor(a) for a in entries]
    # Python numbers take the dtype of the Tensors among them, as they do in arithmetic.
    dtype = np.result_type(*(x if type(x) in NUMBERS else as_tensor(x) for x in _leaves(entries)))

    def joined(a: Any) -> Tensor:
        if isinstance(a, (list, tuple)) and a:
            return stack([joined(each) for each in a])
        return as_tensor(np.array(a, dtype)) if type(a) in NUMBERS else as_tensor(a)

    return [joined(a) for a in entries]


def _leaves(a: Any) -> list[Any]:
    return [leaf for each in a for leaf in _leaves(each)] if isinstance(a, (list, tuple)) else [a]


def _check_alike(name: str, xs: list[Tensor], but: int | None = None) -> None:
    first = xs[0].shape
    for x in xs:
        sizes = (pair for i, pair in enumerate(zip(first, x.shape)) if i != but)
        if x.ndim != len(first) or not all(same(*pair) for pair in sizes):
            rule = "equal shapes" if but is None else f"shapes that differ only on axis {but}"
            raise ValueError(f"{name}: expected {rule}, got {first} and {x.shape}.")


@implements(np.concatenate)
def concatenate(arrays: Iterable[ArrayLike], axis: int | None = 0) -> Tensor:
    """Join arrays along an axis that they have; with None, flattened.

    >>> mg.concatenate([[1, 2], [3]])
    Tensor([1, 2, 3])
    """
    xs = tensors("concatenate", arrays)
    xs = xs if axis is not None else [x.ravel() for x in xs]
    axis = read_axis("concatenate", 0 if axis is None else axis, xs[0].ndim)
    _check_alike("concatenate", xs, but=axis)
    if len(xs) > _MOST_INPUTS:
        starts = range(0, len(xs), _MOST_INPUTS)
        return concatenate([concatenate(xs[i : i + _MOST_INPUTS], axis) for i in starts], axis)
    edges = tuple(accumulate((x.shape[axis] for x in xs), initial=0))
    return concatenate_op(*xs, axis=axis, edges=edges)


@implements(np.stack)
def stack(arrays: Iterable[ArrayLike], axis: int = 0) -> Tensor:
    """Join arrays of one shape along a new axis. They may be nested lists of Tensors and numbers.

    >>> t = mg.Tensor(0.0, requires_grad=True)
    >>> mg.stack([[mg.cos(t), 0], [mg.sin(t), 1]]).tolist()
    [[1.0, 0.0], [0.0, 1.0]]
    """
    xs = tensors("stack", arrays)
    _check_alike("stack", xs)
    axis = read_axis("stack", axis, xs[0].ndim + 1)
    return concatenate([expand_dims(x, axis) for x in xs], axis)


def with_rank(a: ArrayLike, ndim: int) -> Tensor:
    """With axes of size 1 in front, if it has fewer than `ndim`."""
    x = as_tensor(a)
    return x.reshape((1,) * (ndim - x.ndim) + x.shape) if x.ndim < ndim else x


@implements(np.split)
def split(ary: ArrayLike, indices_or_sections: int | Sequence[int], axis: int = 0) -> list[Tensor]:
    """Cut into so many equal parts, or before each of the given positions.

    >>> mg.split(mg.arange(4), [1])
    [Tensor([0]), Tensor([1, 2, 3])]
    """
    return cut_up("split", as_tensor(ary), indices_or_sections, axis, evenly=True)


def cut_up(name: str, ary: Tensor, cuts: Any, axis: int, evenly: bool) -> list[Tensor]:
    """`cuts` are positions, or a number of parts. Unless `evenly`, the first few may be longer."""
    axis = read_axis(name, axis, ary.ndim)
    if type(cuts) is int or (not isinstance(cuts, (tuple, list)) and np.ndim(cuts) == 0):
        n = ary.shape[axis]
        (count,) = read_shape(name, cuts, least=1, what="the number of parts")
        if evenly and not same(n // count * count, n):
            raise ValueError(f"{name}: an axis of size {n} does not fall into {count} equal parts.")
        cuts = [n // count * k + (0 if evenly else smaller(k, n % count)) for k in range(1, count)]
    parts = [on_axis(axis, slice(*ends)) for ends in pairwise([None, *map(read_bound, cuts), None])]
    return [as_view(getitem(ary, pattern=part), ary) for part in parts]


@implements(np.flip)
def flip(m: ArrayLike, axis: AxisArgument = None) -> Tensor:
    """Reverse the given axes, or all."""
    x = as_tensor(m)
    axes = read_axes("flip", axis, x.ndim)
    return x[tuple(slice(None, None, -1 if i in axes else 1) for i in range(x.ndim))]


def _at_least_one(n: Size) -> Size:
    """`max(n, 1)`, for an open size too."""
    return n + 1 - smaller(n, 1)


@op(along="axis", moves=True, keeps=())
def roll_op(x: Array, *, axis: int, cut: Size) -> Array:
    return np.concatenate([x[on_axis(axis, part)] for part in (slice(cut, None), slice(cut))], axis)


@roll_op.backward("x")
def roll_backward(grad: Array, out: Array, x: Array, *, axis: int, cut: Size) -> Array:
    return roll_op(grad, axis=axis, cut=x.shape[axis] - cut)


roll_op.shape(like_input)


@implements(np.roll)
def roll(a: ArrayLike, shift: int | Sequence[int], axis: AxisArgument = None) -> Tensor:
    """Shift along the given axes, or the flattened array; what falls off comes round again."""
    x = as_tensor(a)
    if axis is None:
        return shape_ops.reshape_op(roll(x.ravel(), shift, 0), shape=x.shape)
    shifts = np.array(read_shape("roll", shift, least=-(2**63), what="shift"), object)
    axes = [read_axis("roll", i, x.ndim) for i in np.ravel(axis)]
    for steps, along in np.broadcast(shifts, axes):
        x = roll_op(x, axis=int(along), cut=-steps % _at_least_one(x.shape[along]))
    return x.copy() if x is a else x


def _inside(shape: Shape, widths: Pairs) -> tuple[slice, ...]:
    return tuple(slice(before, before + n) for n, (before, _) in zip(shape, widths))


@op(moves=True, keeps=())
def pad_op(x: Array, *, widths: Pairs, value: float) -> Array:
    out = np.full_like(x, value, shape=pad_shape(x, widths=widths, value=value))  # in x's layout
    out[_inside(x.shape, widths)] = x
    return out


@pad_op.override("compiler")
def pad_in_pieces(x: Array, *, widths: Pairs, value: float) -> Array:
    return views.pad(x, widths, value, memory_order(x.strides))


@pad_op.backward("x")
def pad_backward(grad: Array, out: Array, x: Array, *, widths: Pairs, value: float) -> Array:
    return grad[_inside(x.shape, widths)].reshape(x.shape)


@pad_op.shape
def pad_shape(x: Spec, *, widths: Pairs, value: float) -> Shape:
    return tuple(n + before + after for n, (before, after) in zip(x.shape, widths))


pad_op.batch(lambda call: call.run(*call.inputs, widths=((0, 0), *call.settings["widths"])))


def _pairs(argument: str, value: Any, ndim: int) -> Any:
    try:
        return np.broadcast_to(np.array(value, object), (ndim, 2)).tolist()
    except ValueError:
        raise ValueError(
            f"pad: {argument} must be one number, one (before, after) pair, or a pair for each "
            f"of the {ndim} axes; got {value!r}."
        ) from None


@implements(np.pad)
def pad(
    array: ArrayLike,
    pad_width: ArrayLike,
    mode: str = "constant",
    *,
    constant_values: ArrayLike = 0,
) -> Tensor:
    """Add cells around an array, in NumPy's modes constant, edge, reflect, symmetric and wrap.

    >>> mg.pad([1, 2, 3], (1, 2), mode="reflect")
    Tensor([2, 1, 2, 3, 2, 1])
    """
    x, constant_values = as_tensor(array), to_array("pad", constant_values)
    pairs = _pairs("pad_width", pad_width, x.ndim)
    widths = [read_shape("pad", pair, what="pad_width") for pair in pairs]
    if mode == "constant" and np.ndim(constant_values) == 0:
        return pad_op(x, widths=tuple(widths), value=constant_values.item())
    if mode not in _PAD_MODES:
        raise NotImplementedError(f"pad: mode must be one of {_PAD_MODES}, got {mode!r}.")
    if mode != "constant" and np.any(constant_values):
        raise ValueError(f"pad: constant_values is for mode='constant', got mode={mode!r}.")
    values = _pairs("constant_values", constant_values, x.ndim)
    for axis, (before, after) in enumerate(widths):
        if mode == "constant":
            for side, value in zip([(before, 0), (0, after)], values[axis]):
                x = pad_op(x, widths=_with_size(((0, 0),) * x.ndim, axis, side), value=value)
        elif before or after:
            x = take(x, _padded_positions(x.shape[axis], before, after, mode), axis)
    return x.copy() if x is array else x


def _padded_positions(n: Size, before: Size, after: Size, mode: str) -> Tensor:
    """Which of the `n` cells of an axis each cell of the padded axis repeats."""
    require("pad", n != 0, f"the size of an axis padded by {mode!r}", "at least 1", n)
    with upkeep():
        cells: Array = as_constant(arange(-before, n + after))
        if mode in ("edge", "wrap"):
            return as_tensor(cells.clip(0, n - 1) if mode == "edge" else cells % n)
        repeats_edge = int(mode == "symmetric")
        period = 2 * (n - 1 + repeats_edge)  # there and back
        cells = cells % _at_least_one(period)
        return as_tensor(np.minimum(cells, period - repeats_edge - cells))


@implements(np.tile)
def tile(A: ArrayLike, reps: int | Sequence[int]) -> Tensor:
    """Lay whole copies of an array side by side, so many along each axis."""
    counts = read_shape("tile", reps, what="reps")
    x = with_rank(A, len(counts))
    axes = list(zip((1,) * (x.ndim - len(counts)) + counts, x.shape))
    spaced = shape_ops.reshape_op(x, shape=tuple(size for _, n in axes for size in (1, n)))
    stretched = tuple(size for pair in axes for size in pair)
    return _copies(spaced, stretched, tuple(k * n for k, n in axes))


def _copies(x: Tensor, stretched: Shape, merged: Shape) -> Tensor:
    """A new array: `x` broadcast to one shape, and then reshaped to another."""
    return shape_ops.reshape_op(shape_ops.broadcast_to_op(x, shape=stretched).copy(), shape=merged)


@implements(np.repeat)
def repeat(a: ArrayLike, repeats: Sizes, axis: int | None = None) -> Tensor:
    """Repeat each entry along an axis, or of the flattened array; one count, or one for each."""
    x, axis = along_axis("repeat", a, axis)
    n, counts = x.shape[axis], read_shape("repeat", repeats, what="repeats")
    if len(counts) == 1:
        stretched = _with_size(x.shape, axis, n, *counts)
        merged = _with_size(x.shape, axis, n * counts[0])
        return _copies(expand_dims(x, axis + 1), stretched, merged)
    require("repeat", same(len(counts), n), "the number of counts", f"1 or {n}", len(counts))
    return take(x, np.repeat(np.arange(len(counts)), np.array(counts, np.intp)), axis)
