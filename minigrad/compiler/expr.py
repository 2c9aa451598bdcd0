"""Expr: an array that is yet to be computed. NumPy's operators and ufuncs build new ones.

Asking twice for the same thing gives the same Expr, so repeated work never arises.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import DTypeLike

from minigrad.compiler.target import current_build
from minigrad.engine import history

Ints = tuple[int, ...]
DType = np.dtype[Any]
Operand = Any  # an Expr, a NumPy array or a Python number

# The elementwise primitives, with the cycles that each takes on a vector, roughly.
ELEMENTWISE = {
    **dict.fromkeys(["add", "subtract", "multiply", "negative", "absolute", "cast", "where"], 1),
    **dict.fromkeys(["equal", "not_equal", "less", "less_equal", "greater", "greater_equal"], 1),
    **dict.fromkeys(["bitwise_and", "bitwise_or", "bitwise_xor", "invert", "copy"], 1),
    **dict.fromkeys(["floor", "ceil", "trunc", "rint"], 1),
    **dict.fromkeys(["shift_left", "shift_right"], 1),  # by less than the width
    **{"divide": 4, "sqrt": 6, "exp": 10, "expm1": 10, "log": 16, "tanh": 16},
    **{"gaussian": 10, "steep_gaussian": 10, "normal_cdf": 16},
    **{"exponent": 4, "scale": 4},  # C's logb and ldexp, with which a card scatters
    **dict.fromkeys(["sin", "cos", "power", "log2", "log10"], 200),  # by the C library
    "index": 0,  # of no operands: see `positions`
}
_FLOATS_ONLY = {name for name, cycles in ELEMENTWISE.items() if cycles > 1} | {"rint"}
_UFUNCS = {f: name for name in ELEMENTWISE if type(f := getattr(np, name, None)) is np.ufunc}
FUNCTIONS: dict[Callable[..., Any], Callable[..., Any]] = {}  # the rest of NumPy that Exprs know

_clock = itertools.count()


class Unsupported(Exception):
    """A formula has gone beyond what Exprs can do, so it will run on arrays."""


def fall_back_unless(is_supported: bool, reason: str = "") -> None:
    """Raise Unsupported if the condition fails."""
    if not is_supported:
        raise Unsupported(reason)


class Expr(NDArrayOperatorsMixin):
    """`op` of `args`. Its `strides` are those that it has, or would have, in memory."""

    __hash__ = object.__hash__
    products = 0  # how many it has been a factor of, so far
    is_kept = False  # whether it has to get a buffer, which the backward pass will read
    __iter__ = None
    # Methods that are given in `arrays.py`:
    transpose: Callable[..., Expr]
    reshape: Callable[..., Expr]
    __getitem__: Callable[..., Expr]

    def __init__(
        self,
        op: str,
        args: Sequence[Expr],
        shape: Ints,
        dtype: DType,
        strides: Ints | None = None,
        detail: Any = None,
        weak: bool = False,
    ) -> None:
        self.op, self.args, self.shape, self.dtype = op, tuple(args), shape, dtype
        self.strides = dense_strides(shape) if strides is None else strides  # in elements
        self.detail = detail
        self.weak = weak  # like a Python number, it takes the dtype of the array that it meets
        self.ndim, self.size, self.order = len(shape), math.prod(shape), next(_clock)

    def __array__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise Unsupported("a conversion to a NumPy array")

    def __bool__(self) -> NoReturn:
        raise Unsupported("a branch on a value")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Expr:
        fall_back_unless(method == "__call__" and not kwargs, f"this form of np.{ufunc.__name__}")
        weak = all(_is_weak(x) for x in inputs)
        *dtypes, dtype = ufunc.resolve_dtypes((*(_kind(x, weak) for x in inputs), None))
        args = [cast(x, each) for x, each in zip(inputs, dtypes)]
        if ufunc in _UFUNCS and ufunc not in FUNCTIONS:
            return elementwise(_UFUNCS[ufunc], *args, dtype=dtype, weak=weak)
        result = self.__array_function__(ufunc, (), args, {})
        return weaken(result) if weak else result

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Expr:
        fall_back_unless(function in FUNCTIONS, f"np.{function.__name__}")
        result: Expr = FUNCTIONS[function](*args, **kwargs)
        return result

    def __getattr__(self, name: str) -> Callable[..., Expr]:
        """An array's method is NumPy's function of that name."""
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(name)
        if (function := getattr(np, name, None)) not in FUNCTIONS:
            raise Unsupported(f".{name}")
        return functools.partial(FUNCTIONS[function], self)

    def __len__(self) -> int:
        return self.shape[0]

    @property
    def T(self) -> Expr:
        return self.transpose()

    def astype(self, dtype: DTypeLike, copy: bool = True) -> Expr:
        return cast(self, np.dtype(dtype))

    def item(self) -> Expr:
        return weaken(self.reshape(()))

    def tolist(self) -> list[Expr]:
        """Of a vector."""
        return [self[index].item() for index in range(len(self))]


def input_like(x: Expr, strides: Ints | None = None) -> Expr:
    """Its shape and dtype, without the expression behind it, which may then be freed."""
    return Expr("input", (), x.shape, x.dtype, strides)


def node(*parts: Any, **named_parts: Any) -> Expr:
    """`Expr(*parts)`, or the equal one that this build already has. Its detail must be hashable."""
    x = Expr(*parts, **named_parts)
    key = x.op, tuple(map(id, x.args)), x.shape, x.dtype, x.strides, x.detail, x.weak
    return current_build().exprs.setdefault(key, x)


def needed_by(roots: Sequence[Expr], since: float = 0) -> list[Expr]:
    """The roots and all that they need, oldest first. It looks no further back than `since`."""
    return history(roots, lambda x: [arg for arg in x.args if arg.order >= since])


def dense_strides(shape: Ints, order: Sequence[int] | None = None) -> Ints:
    """The strides of an array whose axes lie in memory in this order, the slowest first."""
    strides, step = [0] * len(shape), 1
    for axis in reversed(range(len(shape)) if order is None else order):
        strides[axis] = step if shape[axis] > 1 else 0
        step *= shape[axis]
    return tuple(strides)


@functools.lru_cache(4096)
def memory_order(strides: Ints) -> list[int]:
    return sorted(range(len(strides)), key=lambda axis: -abs(strides[axis]))


def constant(value: Operand, dtype: DType | None = None) -> Expr:
    """A number or an array as an Expr. What repeats along an axis is kept only once."""
    if isinstance(value, Expr):
        return value
    try:
        with np.errstate(over="ignore"):
            array = np.asarray(value, dtype)
    except OverflowError:
        raise Unsupported from None
    distinct = array[tuple(slice(None if stride else 1) for stride in array.strides)]
    for axis in range(array.ndim if distinct.size > 1 else 0):
        first = distinct.take([0], axis)
        if first.repeat(distinct.shape[axis], axis).tobytes() == distinct.tobytes():
            distinct = first
    if distinct.size > 1:
        held = np.array(distinct if is_native(array.dtype) else array, order="C")
        x = Expr("array", (), held.shape, array.dtype, detail=held)
        return x if x.size == array.size else Expr("view", [x], array.shape, x.dtype, x.strides, 0)
    bits = distinct.tobytes() or bytes(array.itemsize)
    return node("constant", (), array.shape, array.dtype, (0,) * array.ndim, bits)


def positions(shape: Ints, steps: Ints, dtype: DType) -> Expr:
    """For each cell, the sum of its coordinates times `steps`. It takes no memory."""
    return node("index", (), shape, dtype, None, steps)


def value_of(x: Expr) -> Any:
    """The repeated value of a constant, or else None."""
    return np.frombuffer(x.detail, x.dtype)[0] if x.op == "constant" else None


def weaken(x: Expr) -> Expr:
    return x if x.weak else elementwise("copy", x, weak=True)


def _is_weak(x: Operand) -> bool:
    return x.weak if isinstance(x, Expr) else type(x) in (int, float, bool)


def _kind(x: Operand, among_weak: bool) -> Any:
    dtype = x.dtype if hasattr(x, "dtype") else np.dtype(type(x))
    yields = _is_weak(x) and not among_weak
    return {"f": float, "i": int}.get(dtype.kind, dtype) if yields else dtype


def cast(x: Operand, dtype: DType) -> Expr:
    if not isinstance(x, Expr):
        return constant(x, dtype)
    if x.dtype == dtype:
        return x
    if x.op == "constant":
        return constant(np.broadcast_to(value_of(x), x.shape), dtype)
    # What NaN would become is up to NumPy.
    fall_back_unless(x.dtype.kind != "f" or dtype.kind not in "iu", "a cast of floats to ints")
    return elementwise("cast", x, dtype=dtype)


def require_native(*dtypes: DType) -> None:
    fall_back_unless(all(map(is_native, dtypes)))


def is_broadcast(x: Expr) -> bool:
    return not all(stride or n == 1 for stride, n in zip(x.strides, x.shape))


def is_native(dtype: DType) -> bool:
    """Whether loops can compute in it."""
    return dtype.isnative and (dtype.kind in "biu" or dtype.char in "fd")


def elementwise(op: str, *args: Expr, dtype: DType | None = None, weak: bool = False) -> Expr:
    """A primitive of operands that have its dtypes already. It lies as the first full one does."""
    last = args[-1].dtype
    dtype = last if dtype is None else dtype
    is_mixed = op != "where" and args[0].dtype != last
    fall_back_unless(op in ELEMENTWISE and not is_mixed and is_native(dtype) and is_native(last))
    fall_back_unless(op not in _FLOATS_ONLY or last.kind == "f")
    shape = args[0].shape
    if any(x.shape != shape for x in args):
        shape = np.broadcast_shapes(*(x.shape for x in args))
    if op == "multiply":
        for x, other in (args, args[::-1]):
            if value_of(x) == 1 and other.shape == shape and other.weak == weak:
                return other
    full = (x.strides for x in args if x.shape == shape and not is_broadcast(x))
    order = next(map(memory_order, full), None)
    strides = dense_strides(shape, order)
    operands = [current_build().target.operand(x, shape, strides) for x in args]
    return node(op, operands, shape, dtype, strides, weak=weak)


def where(condition: Operand, x: Operand, y: Operand) -> Expr:
    kinds = (_kind(each, False) for each in (x, y))
    dtype = np.result_type(*(kind(0) if isinstance(kind, type) else kind for kind in kinds))
    condition, x, y = cast(condition, np.dtype(bool)), cast(x, dtype), cast(y, dtype)
    result = elementwise("where", condition, x, y)
    chosen = result if condition.op != "constant" else x if value_of(condition) else y
    return chosen if chosen.shape == result.shape else result


def reduce(how: str, x: Expr, axes: Ints, keepdims: bool, dtype: DType) -> Expr:
    """Combine the values along `axes` by "add", "max" or "min", in `dtype`."""
    require_native(x.dtype, dtype)
    is_widening = x.dtype.kind == dtype.kind == "f" and dtype.itemsize >= x.dtype.itemsize
    x = x if is_widening else cast(x, dtype)
    long = sorted((axis for axis in axes if x.shape[axis] > 1), key=memory_order(x.strides).index)
    kept = [1 if axis in long else n for axis, n in enumerate(x.shape)]
    wide = np.dtype(np.float64) if how == "add" and dtype.kind == "f" else dtype
    if not long:  # a sum starts from 0, so that of a lone -0.0 is 0.0
        result = cast(x, dtype) + 0 if how == "add" and dtype.kind == "f" else cast(x, dtype)
    elif math.prod(x.shape[axis] for axis in long[1:]) > 1 << 24:  # too long even for one chunk
        parts = reduce(how, x, tuple(long[1:]), True, wide)
        result = cast(reduce(how, parts, (long[0],), True, wide), dtype)
    elif chunks := current_build().target.chunks(x, long):  # a partial result for each
        parts = _reduction(how, x, long, (chunks, *kept), wide, chunks)
        result = cast(_reduction(how, parts, [0], (1, *kept), wide, 0), dtype)
    else:
        result = _reduction(how, x, long, tuple(kept), dtype, 0)
    return result.reshape(kept if keepdims else [n for i, n in enumerate(kept) if i not in axes])


def _reduction(how: str, x: Expr, axes: list[int], shape: Ints, dtype: DType, chunks: int) -> Expr:
    order = memory_order(x.strides)
    order = [0, *(axis + 1 for axis in order)] if chunks else order
    detail = how, tuple(axes), chunks
    return node("reduce", (x,), shape, dtype, dense_strides(shape, order), detail)
