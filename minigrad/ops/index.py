"""Indexing, read and written, in every form that NumPy has.

An index is taken apart: its arrays become inputs of the op, and the rest is a `pattern` in which
a `Slot` marks the place of each array.
"""

import math
import operator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from minigrad.autograd.context import context, upkeep
from minigrad.autograd.convert import ArrayLike, join_tensors, to_array
from minigrad.autograd.open_size import as_size, substitute, symbols_in, unknown_size
from minigrad.autograd.rules import sum_to
from minigrad.autograd.spec import broadcast
from minigrad.autograd.tensor import Tensor, array_of, as_constant
from minigrad.compiler import arrays as compiler_arrays
from minigrad.compiler import views
from minigrad.compiler.expr import Unsupported, memory_order
from minigrad.compiler.formula import refuse
from minigrad.engine import RUN, Array, Rule, Shape, Size, Spec, at_least, is_open, same_shape
from minigrad.kernels import choose, smaller
from minigrad.ops.arguments import require
from minigrad.ops.batching import Call, reshaped
from minigrad.ops.creation import arange, arange_op, full_op, zeros_like
from minigrad.ops.registry import implements, like_input, op, renamed, told_shape, with_same_rules
from minigrad.ops.shape import along_axis, broadcast_to, broadcasts_to, moveaxis
from minigrad.ops.slices import SliceGradient
from minigrad.ops.views import Gathered, Indexed, as_view

__all__ = ["take", "take_along_axis"]

Pattern = tuple[Any, ...]
_PLAIN_ENTRIES = {int, type(None), type(...)}
_LARGE_PRIME = 1_000_003


class Slot(NamedTuple):
    trues: Size = None  # for a bool mask, how many cells it selects


class Coordinates(Tensor):
    """What `where(condition)` returns: one row per true cell, which is not how an index reads."""


def _take_apart(index: Any) -> tuple[Pattern, list[Array]]:
    pattern, arrays = [], []
    for entry in index if isinstance(index, tuple) else (index,):
        if type(entry) is slice:
            entry = slice(read_bound(entry.start), read_bound(entry.stop), read_bound(entry.step))
        elif isinstance(entry, Coordinates):
            raise TypeError(
                "x[mg.where(m)] would gather whole rows of x. Write x[m] to select the true cells."
            )
        elif isinstance(entry, np.integer):
            entry = int(entry)
        elif not (type(entry) in _PLAIN_ENTRIES or is_open(entry := as_size(entry))):
            arrays.append(_index_array(entry))
            entry = _slot(arrays[-1])
        pattern.append(entry)
    return tuple(pattern), arrays


def read_bound(n: Any) -> Size:
    """An end or the step of a slice."""
    return n if n is None or type(n) is int or is_open(n := as_size(n)) else operator.index(n)


def _index_array(entry: Any) -> Array:
    array = entry if isinstance(entry, Tensor) else to_array("index", entry, copy=None)
    if isinstance(entry, (list, tuple)) and array.size == 0:
        return array.astype(np.intp)
    if array.dtype.kind not in "biu":
        raise IndexError(f"index: expected ints, bools, slices, None or ..., got {array.dtype}.")
    return array


def _slot(array: Array) -> Slot:
    if array.dtype != bool:
        return Slot()
    mask = array_of(array) if isinstance(array, Tensor) else array
    mask = mask.known if isinstance(mask, Spec) else mask
    return Slot(unknown_size() if mask is None else int(np.count_nonzero(mask)))


def _put_together(pattern: Pattern, arrays: tuple[Array, ...]) -> tuple[Any, ...]:
    # In C order, so that among repeated writes it is always the last that wins.
    remaining = (np.asarray(x, order="C") if type(x) is np.ndarray else x for x in arrays)
    return tuple(next(remaining) if type(entry) is Slot else entry for entry in pattern)


def _may_repeat(pattern: Pattern) -> bool:
    return Slot() in pattern


def axes_used(arrays: tuple[Array, ...], pattern: Pattern) -> int:
    more = (len(mask.shape) - 1 for mask in arrays if mask.dtype == bool)
    return sum(entry is not None and entry is not ... for entry in pattern) + sum(more)


def _selected_shape(shape: Shape, arrays: tuple[Spec, ...], pattern: Pattern) -> Shape:
    """The shape of `x[index]`."""
    used = axes_used(arrays, pattern)
    if used > len(shape) or pattern.count(...) > 1:
        raise IndexError(f"expected at most {len(shape)} indices and one ellipsis, got {used}.")
    sizes, specs = iter(shape), iter(arrays)
    kept: list[Size] = []
    picks: list[tuple[int, int, Shape]] = []  # of ints and arrays: place in pattern and in result
    for place, entry in enumerate(pattern):
        if entry is None:
            kept.append(1)
        elif entry is ...:
            kept += [next(sizes) for _ in range(len(shape) - used)]
        elif isinstance(entry, slice):
            kept.append(_slice_length(entry, next(sizes)))
        elif type(entry) is not Slot:
            n = next(sizes)
            if not at_least(n, -entry if _is_negative(entry) else entry + 1):
                raise IndexError(f"index {entry} is out of bounds for an axis of size {n}.")
            picks.append((place, len(kept), ()))
        else:
            array, is_mask = next(specs), entry.trues is not None
            covered = tuple(next(sizes) for _ in range(array.ndim if is_mask else 1))
            if is_mask and not same_shape(array.shape, covered):
                raise IndexError(f"a mask of shape {array.shape} does not fit axes of {covered}.")
            picks.append((place, len(kept), (entry.trues,) if is_mask else array.shape))
    kept += sizes
    if not picks:
        return tuple(kept)
    # The picked axes stay in place if they stand side by side, and otherwise go first.
    start = picks[0][1] if picks[-1][0] - picks[0][0] == len(picks) - 1 else 0
    return (*kept[:start], *broadcast(*(pick[2] for pick in picks)), *kept[start:])


def _is_negative(n: Size) -> bool:
    """An open index is taken to have the sign that it has at large sizes."""
    if not is_open(n):
        return bool(n < 0)
    is_negative = bool(substitute(n, dict.fromkeys(symbols_in(n), _LARGE_PRIME)) < 0)
    at_least(-n - 1 if is_negative else n, 0)
    return is_negative


def _slice_length(part: slice, n: Size) -> Size:
    if not any(map(is_open, (n, part.start, part.stop))):
        return len(range(*part.indices(n)))
    step = 1 if part.step is None else part.step
    first, last = (0, n) if step > 0 else (-1, n - 1)

    def place(bound: Size, default: Size) -> Size:
        if bound is None:
            return default
        return -smaller(-first, -bound - n) if _is_negative(bound) else smaller(bound, last)

    lower, upper = (part.start, part.stop) if step > 0 else (part.stop, part.start)
    span = place(upper, last) - place(lower, first)
    return (span - smaller(span, 0) + abs(step) - 1) // abs(step)


@op(moves=True, selects=True, keeps=("arrays",))
def getitem(x: Array, *arrays: Array, pattern: Pattern) -> Array:
    return x[_put_together(pattern, arrays) if arrays else pattern]


@getitem.backward("x")
def getitem_backward(grad: Array, out: Array, x: Array, *arrays: Array, pattern: Pattern) -> Array:
    dense = partial(scatter_add, grad, *arrays, pattern=pattern, shape=x.shape)
    return dense() if arrays else SliceGradient(x, pattern, grad, dense)


getitem.shape(lambda x, *arrays, pattern: Spec(_selected_shape(x.shape, arrays, pattern), x.dtype))


def read(x: Tensor, index: Any) -> Tensor:
    pattern, arrays = _take_apart(index)
    kind = Gathered if arrays and any(array.ndim for array in arrays) else Indexed
    return as_view(getitem(x, *arrays, pattern=pattern), x, kind)


def gather(x: Tensor, index: Any) -> Tensor:
    """`x[index]`, for functions whose results are new arrays in NumPy and so may be written."""
    pattern, arrays = _take_apart(index)
    return getitem(x, *arrays, pattern=pattern)


@op(moves=True, keeps=("arrays",))
def scatter_add(x: Array, *arrays: Array, pattern: Pattern, shape: Shape) -> Array:
    """Zeros of `shape`, with `x` added at the index: the transpose of `getitem`."""
    index = _put_together(pattern, arrays)
    if not _may_repeat(pattern):
        out = np.zeros(shape, x.dtype)
        out[index] = x
        return out
    # The axes that the index does not reach are moved whole, as rows.
    used = len(shape) if ... in pattern else axes_used(arrays, pattern)
    count, width = math.prod(shape[:used]), math.prod(shape[used:])
    rows = np.arange(count).reshape(shape[:used])[index].reshape(-1)
    repeats = math.prod(array.size for array in arrays)  # at most
    drifts = x.dtype == np.float16 or (x.dtype == np.float32 and repeats > RUN)
    out = np.zeros((count, width), np.float64 if drifts else x.dtype)
    choose(4 * x.size, x).add_rows(out, rows, x.reshape(len(rows), width))
    return out.reshape(shape).astype(x.dtype, copy=False)


@scatter_add.override("compiler")
def scatter_add_in_a_loop(x: Array, *arrays: Array, pattern: Pattern, shape: Shape) -> Array:
    return compiler_arrays.scatter_add(x, _put_together(pattern, arrays), shape)


@scatter_add.backward("x")
def scatter_add_backward(grad: Array, out: Array, x: Array, *arrays: Array, **how: Any) -> Array:
    return getitem(grad, *arrays, pattern=how["pattern"])


scatter_add.shape(told_shape)
scatter_add.cost(lambda out, x, *arrays, pattern, shape: x.size if _may_repeat(pattern) else 0)


@op(moves=True, selects=True, keeps=("arrays",))
def setitem(x: Array, value: Array, *arrays: Array, pattern: Pattern) -> Array:
    return _store(x.copy("K"), value, *arrays, pattern=pattern)


def _store(x: Array, value: Array, *arrays: Array, pattern: Pattern) -> Array:
    x[_put_together(pattern, arrays)] = np.asarray(value, x.dtype, order="C")
    return x


@setitem.override("compiler")
def setitem_in_pieces(x: Array, value: Array, *arrays: Array, pattern: Pattern) -> Array:
    if arrays or len(_selected_shape(x.shape, (), pattern)) < getattr(value, "ndim", 0):
        raise Unsupported
    return views.assemble(x, [(pattern, value)], x.shape, x.dtype, memory_order(x.strides))


@setitem.backward("x")
def setitem_backward_x(grad: Array, out: Array, *inputs: Array, pattern: Pattern) -> Array:
    return setitem(grad, False, *inputs[2:], pattern=pattern)


@setitem.backward("value")
def setitem_backward_value(
    grad: Array, out: Array, x: Array, value: Array, *arrays: Array, pattern: Pattern
) -> Array:
    input_grad: Array = getitem(grad, *arrays, pattern=pattern)
    if _may_repeat(pattern):
        input_grad = np.where(_last_writes(x.shape, input_grad, arrays, pattern), input_grad, False)
    leading_ones = (1,) * (value.ndim - input_grad.ndim)  # NumPy lets a value have these
    return sum_to(input_grad.reshape(leading_ones + input_grad.shape), value.shape)


def _last_writes(shape: Shape, writes: Array, arrays: tuple[Array, ...], pattern: Pattern) -> Array:
    """Which of the writes through an index are not overwritten: each writes its own number."""
    with upkeep():
        numbers = arange_op(ends=(0, writes.size, 1), shape=(writes.size,), dtype=np.dtype(np.intp))
        numbers, blank = numbers.reshape(writes.shape), full_op(0, shape=shape, dtype=numbers.dtype)
        writers = setitem(blank, numbers, *arrays, pattern=pattern)
        return getitem(writers, *arrays, pattern=pattern) == numbers


@setitem.shape
def setitem_shape(x: Spec, value: Spec, *arrays: Spec, pattern: Pattern) -> Spec:
    target = _selected_shape(x.shape, arrays, pattern)
    if not broadcasts_to(value.shape, (1,) * value.ndim + target):
        raise ValueError(f"a value of shape {value.shape} does not fit the selected {target}.")
    return Spec(x.shape, x.dtype)


_setitem_in_place = with_same_rules(setitem)
_setitem_in_place.compute = _store


def write(x: Tensor, index: Any, value: ArrayLike, in_place: bool = False) -> Tensor:
    """`x` with `value` at `index`. With `in_place`, the result may take over the array of `x`."""
    if (value := join_tensors(value)) is None:
        raise TypeError("setitem: expected numbers to write, got None.")
    if x.dtype.kind != "f" and getattr(value, "requires_grad", False) and context.grad_enabled:
        mend = "Make it a float, or .detach() the value."
        raise TypeError(f"setitem: a tensor of {x.dtype} would drop the value's gradient. {mend}")
    pattern, arrays = _take_apart(index)
    in_place = in_place and not any(x is other for other in (value, *arrays))
    return (_setitem_in_place if in_place else setitem)(x, value, *arrays, pattern=pattern)


def add_at(x: Tensor, index: Any, value: Array) -> Tensor:
    """A copy of `x` with `value` added at `index`, once for each time that it names a cell."""
    pattern, arrays = _take_apart(index)
    zeros = zeros_like(getitem(x, *arrays, pattern=pattern))
    value = broadcast_to(zeros + value, zeros.shape)  # in the dtype of the sum
    return x + scatter_add(value, *arrays, pattern=pattern, shape=x.shape)


@op(along=(), counted=False)
def in_range(indices: Array, *, count: Size, error: type[Exception]) -> Array:
    """The indices, once they are checked. NumPy would read -1 as the last, and hide a fault."""
    is_bad = (indices < 0) | (indices > count - 1)
    expected = f"expected values from 0 to {count - 1}"
    refuse(is_bad, lambda: error(f"{expected}, got {indices[is_bad][0]}."))
    return indices


in_range.shape(like_input)
embedding_indices, one_hot_indices = renamed(in_range, "embedding"), renamed(in_range, "one_hot")


def _positions(name: str, indices: Array) -> Array:
    indices = _index_array(indices)
    if indices.dtype == bool:
        raise TypeError(f"{name}: expected integer indices, got bools. For a mask write x[mask].")
    return indices


@implements(np.take)
def take(a: ArrayLike, indices: ArrayLike, axis: int | None = None) -> Tensor:
    """The entries at `indices` along one axis, or of the flattened array."""
    a, axis = along_axis("take", a, axis)
    return gather(a, (*(slice(None),) * axis, _positions("take", indices)))


@implements(np.take_along_axis)
def take_along_axis(arr: ArrayLike, indices: ArrayLike, axis: int | None = -1) -> Tensor:
    """For each line along `axis`, the entries that the same line of `indices` names.

    >>> mg.take_along_axis([[1, 2], [3, 4]], [[1], [0]], axis=1)
    Tensor([[2],
            [3]])
    """
    arr, axis = along_axis("take_along_axis", arr, axis)
    indices = _positions("take_along_axis", indices)
    wanted = f"of a shape with {arr.ndim} axes"
    require("take_along_axis", indices.ndim == arr.ndim, "indices", wanted, indices.shape)
    index = [
        indices if i == axis else as_constant(arange(n)).reshape((n,) + (1,) * (arr.ndim - 1 - i))
        for i, n in enumerate(arr.shape)
    ]
    return gather(arr, tuple(index))


# Batching


class BatchIndex:
    """An index into one example, as an index into the batch, or into an array that is `shared`.

    NumPy puts the axes that index arrays pick in their place if the arrays stand side by side, and
    otherwise first. So the selection may need its axes moved, from `source` to `destination`.
    """

    def __init__(self, call: Call, first: int, sizes: Shape, shared: bool = False) -> None:
        pattern, places = call.settings["pattern"], range(first, len(call.inputs))
        specs = call.specs()[first:]
        self.ndim = len(_selected_shape(sizes, tuple(specs), pattern))
        picked = max((1 if x.dtype == bool else x.ndim for x in specs), default=0)
        picks = [i for i, e in enumerate(pattern) if not (e in (None, ...) or type(e) is slice)]
        together = not specs or picks[-1] - picks[0] == len(picks) - 1
        start = 0
        if specs and together:
            others = sum(e is None or type(e) is slice for e in pattern)
            before = pattern[: picks[0]]
            start = len(before) + (self.ndim - picked - others - 1 if ... in before else 0)
        self.arrays = [call.aligned(i, picked) for i in places]
        self.source: Any = [start]
        self.destination: Any = [0]
        if shared:
            self.pattern = pattern
        elif not any(call.mapped[first:]):
            self.pattern, self.source = (slice(None), *pattern), [0 if together else picked]
        else:
            self.pattern = (Slot(), *pattern)
            examples = as_constant(arange(call.size))
            self.arrays.insert(0, reshaped(examples, call.size, *(1,) * picked))
            self.source = range(1, picked + 1)
            self.destination = range(start + 1, start + picked + 1)

    def selected(self, y: Tensor) -> Tensor:
        return _moved(y, self.source, self.destination)

    def to_write(self, value: Tensor) -> Tensor:
        return _moved(value, self.destination, self.source)


def _moved(x: Tensor, source: Any, destination: Any) -> Tensor:
    return x if source == destination else moveaxis(x, source, destination)


def _unless_masks_differ(rule: Rule) -> Rule:
    """Masks that differ by example select different numbers of cells, so they need the loop."""

    def checked(call: Call) -> Any:
        arrays = list(zip(call.inputs, call.mapped))[call.op.signature.fixed :]
        return None if any(mapped and x.dtype == bool for x, mapped in arrays) else rule(call)

    return checked


@getitem.batch
@_unless_masks_differ
def getitem_batch(call: Call) -> Any:
    if len(call.inputs) == 1:
        return call.run(*call.inputs, pattern=(slice(None), *call.settings["pattern"]))
    at = BatchIndex(call, 1, call.shape(0), shared=not call.mapped[0])
    return at.selected(call.run(call.inputs[0], *at.arrays, pattern=at.pattern))


@scatter_add.batch
@_unless_masks_differ
def scatter_add_batch(call: Call) -> Any:
    at = BatchIndex(call, 1, sizes := call.settings["shape"])
    x = at.to_write(call.whole(0))
    return call.run(x, *at.arrays, pattern=at.pattern, shape=(call.size, *sizes))


@setitem.batch
@_unless_masks_differ
def setitem_batch(call: Call) -> Any:
    call.op.infer(call.specs(), call.settings)  # the value must fit one example's selection
    at, value = BatchIndex(call, 2, call.shape(0)), call.inputs[1]
    if isinstance(value, Tensor):
        sizes = ((1,) * at.ndim + call.shape(1))[len(call.shape(1)) :]
        value = at.to_write(reshaped(value, call.size if call.mapped[1] else 1, *sizes))
    return call.run(call.whole(0), value, *at.arrays, pattern=at.pattern)
