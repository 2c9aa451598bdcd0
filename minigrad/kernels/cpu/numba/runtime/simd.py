"""Moving vectors between arrays and registers, for use inside kernels.

An array is read as one flat row of cells, whatever its shape. A `width` is a constant, or comes
from `lanes`. A `count` is the number of cells left: only so many lanes are touched, if it is under
the width. All of these check their bounds under NUMBA_BOUNDSCHECK=1.

Most are Numba intrinsics: each gets its arguments' types, and returns its signature along with a
function that emits its LLVM instructions.
"""

# mypy: allow-untyped-decorators

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from minigrad.kernels.cpu.numba.runtime import access
from minigrad.kernels.cpu.numba.runtime.jit import Input, inline
from minigrad.kernels.cpu.numba.runtime.vector import INT64, Vector, as_vector, shuffle

REGISTER_BYTES = 32  # AVX2's. On NEON, which has twice as many of half the size, LLVM pairs them.
INDEX = types.int64

with_constants = intrinsic(prefer_literal=True)


@with_constants
def lanes(_: Any, array: Any, registers: Any) -> Any:
    """How many cells of `array` fill so many registers: a constant."""
    width = registers.literal_value * REGISTER_BYTES * 8 // array.dtype.bitwidth
    return types.literal(width)(array, registers), lambda *_: INT64(width)


@with_constants
def times(_: Any, width: Any, slots: Any) -> Any:
    """`width * len(slots)`: a constant."""
    product = width.literal_value * len(slots)
    return types.literal(product)(width, slots), lambda *_: INT64(product)


@with_constants
def full(_: Any, array: Any, value: Any, width: Any) -> Any:
    """A vector of the dtype of `array`, with `value` in every lane."""
    vector = Vector(array.dtype, width.literal_value)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return as_vector(context, builder, arguments[1], value, vector)

    return vector(array, value, width), generate


@inline
def item(array: Input, at: int) -> Any:
    """`array[at]`. An unsigned index needs no test for being negative."""
    return array[np.uint64(at)]


@with_constants
def load(_: Any, array: Any, at: Any, width: Any, count: Any) -> Any:
    """The cells from `at` on. Lanes beyond `count` are zero."""
    vector = Vector(array.dtype, width.literal_value)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        source = context.make_array(array)(context, builder, arguments[0])
        return access.load(context, builder, source, [arguments[1]], vector, arguments[3])

    return vector(array, INDEX, width, INDEX), generate


@intrinsic
def store(_: Any, array: Any, at: Any, vector: Any, count: Any) -> Any:
    """Write a vector to the cells from `at` on."""
    if not array.mutable or vector.dtype != array.dtype:
        return None

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        target = context.make_array(array)(context, builder, arguments[0])
        access.store(context, builder, target, [[arguments[1]]], [arguments[2]], arguments[3])

    return types.none(array, INDEX, vector, INDEX), generate


@intrinsic
def where(_: Any, condition: Any, a: Any, b: Any) -> Any:
    """`np.where`, lane by lane. One of `a` and `b` may be a scalar."""
    vector = a if isinstance(a, Vector) else b

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pairs = zip(arguments[1:], (a, b))
        choices = [as_vector(context, builder, *pair, vector) for pair in pairs]
        return builder.select(arguments[0], *choices)

    return vector(condition, a, b), generate


@inline
def clamp(vector: Any, low: float, high: float) -> Any:
    """`np.clip`. NaN fails both comparisons, and so passes through."""
    vector = where(vector < low, low, vector)
    return where(high < vector, high, vector)


@intrinsic
def bits(_: Any, condition: Any) -> Any:
    """Up to 64 truth values as the bits of an integer, the first lane lowest."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.zext(builder.bitcast(arguments[0], ir.IntType(condition.width)), INT64)

    return types.int64(condition), generate


@intrinsic
def count(_: Any, word: Any) -> Any:
    """How many of an integer's bits are set."""
    return word(word), lambda context, builder, signature, arguments: builder.ctpop(arguments[0])


@with_constants
def deinterleave(_: Any, vector: Any, width: Any) -> Any:
    """The columns of `vector.reshape(width, -1)`, as a tuple of vectors."""
    step = vector.width // width.literal_value

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        whole = arguments[0]
        parts = [shuffle(builder, whole, whole, range(k, vector.width, step)) for k in range(step)]
        return context.make_tuple(builder, signature.return_type, parts)

    return types.UniTuple(Vector(vector.dtype, width.literal_value), step)(vector, width), generate


@with_constants
def repeat(_: Any, vector: Any, width: Any) -> Any:
    """`np.repeat`, as many times as makes `width` lanes."""
    picks = [lane * vector.width // width.literal_value for lane in range(width.literal_value)]

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return shuffle(builder, arguments[0], arguments[0], picks)

    return Vector(vector.dtype, len(picks))(vector, width), generate


@with_constants
def load_transposed(_: Any, array: Any, at: Any, step: Any, side: Any) -> Any:
    """The columns of the square block at `at`, whose rows are `step` cells apart."""
    n = side.literal_value
    vector = Vector(array.dtype, n)
    zipped = [lane + which * n for lane in range(n) for which in (0, 1)]

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        source, at, step, side = arguments
        source = context.make_array(array)(context, builder, source)
        places = [[at, builder.mul(step, INT64(i))] for i in range(n)]
        rows = [access.load(context, builder, source, place, vector, side) for place in places]
        for _ in range(n.bit_length() - 1):  # log2(n) perfect shuffles make a transpose.
            pairs = zip(rows[: n // 2], rows[n // 2 :])
            halves = zipped[:n], zipped[n:]
            rows = [shuffle(builder, a, b, half) for a, b in pairs for half in halves]
        return context.make_tuple(builder, signature.return_type, rows)

    return types.UniTuple(vector, n)(array, INDEX, INDEX, side), generate


@with_constants
def scratch(_: Any, array: Any, length: Any) -> Any:
    """An uninitialised array of the dtype of `array` on the stack. Its length is a constant."""
    flat, itemsize = types.Array(array.dtype, 1, "C"), INT64(array.dtype.bitwidth // 8)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = cgutils.alloca_once(builder, context.get_data_type(flat.dtype), length.literal_value)
        data.align = 64
        result, shape = context.make_array(flat)(context, builder), [INT64(length.literal_value)]
        context.populate_array(
            result, data=data, shape=shape, strides=[itemsize], itemsize=itemsize, meminfo=None
        )
        return result._getvalue()

    return flat(array, length), generate
