"""Several rows of a matrix at once, as one long vector, for use inside kernels.

`rows` is a tuple of row numbers. Its length is part of its type, so the same kernel can be compiled
to work on one row or on four.

Loads are always of whole vectors, as a branch for the last columns would slow every inner loop. If
the rows are shorter than a vector, a load runs on into later rows, and the store drops those lanes.
"""

# mypy: allow-untyped-decorators

from typing import Any

from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from minigrad.kernels.cpu.numba.runtime import access
from minigrad.kernels.cpu.numba.runtime.jit import Input, inline
from minigrad.kernels.cpu.numba.runtime.simd import INDEX, with_constants
from minigrad.kernels.cpu.numba.runtime.vector import INT64, Vector, as_vector, shuffle

PADDING = -(1 << 62)  # in place of a row number: a row of zeros


def _join(builder: Any, parts: list[Any]) -> Any:
    width = parts[0].type.count
    lanes = range(len(parts) * width)
    whole, *others = (shuffle(builder, part, part, [i % width for i in lanes]) for part in parts)
    for row, other in enumerate(others, 1):
        picks = [i + len(lanes) if i // width == row else i for i in lanes]
        whole = shuffle(builder, whole, other, picks)
    return whole


def _split(builder: Any, value: Any, width: int) -> list[Any]:
    firsts = range(0, value.type.count, width)
    return [shuffle(builder, value, value, range(first, first + width)) for first in firsts]


@inline
def fit_column(column: int, width: int, matrix: Input) -> int:
    """Move a last stretch of columns back to end within the row. Some are then done twice."""
    return int(max(0, min(column, matrix.shape[1] - width)))


@with_constants
def load(
    _: Any, matrix: Any, rows: Any, at: Any, column: Any, width: Any, first: Any = 0, zeros: Any = 0
) -> Any:
    """`matrix[first + rows + at, column : column + width]`

    Given a matrix of `zeros`, a row number `PADDING` leads there.
    """
    row = Vector(matrix.dtype, width.literal_value)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        source, numbers, at, column, _, first, padding = arguments
        array = context.make_array(matrix)
        columns = builder.extract_value(array(context, builder, source).shape, 1)
        shared, parts = builder.add(builder.mul(at, columns), column), []
        for number in cgutils.unpack_tuple(builder, numbers):
            held, line = source, builder.add(first, number)
            if zeros:
                is_padding = builder.icmp_signed("==", number, INT64(PADDING))
                held = builder.select(is_padding, padding, source)
                line = builder.select(is_padding, INT64(0), line)
            chosen, place = array(context, builder, held), [builder.mul(line, columns), shared]
            parts.append(access.load(context, builder, chosen, place, row, INT64(row.width)))
        return _join(builder, parts)

    vector = Vector(row.dtype, len(rows) * row.width)
    return vector(matrix, rows, INDEX, INDEX, width, INDEX, matrix if zeros else INDEX), generate


@with_constants
def broadcast(_: Any, like: Any, values: Any, rows: Any, shift: Any, width: Any) -> Any:
    """`np.repeat(values[rows + shift], width)`: one number a row, in the dtype of `like`."""
    row = Vector(like.dtype, width.literal_value)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array, parts = context.make_array(values)(context, builder, arguments[1]), []
        for at in cgutils.unpack_tuple(builder, arguments[2]):
            address = access.pointer(context, builder, array, [at, arguments[3]], INT64(1))
            parts.append(as_vector(context, builder, builder.load(address), values.dtype, row))
        return _join(builder, parts)

    return Vector(row.dtype, len(rows) * row.width)(like, values, rows, INDEX, width), generate


@intrinsic
def store(_: Any, matrix: Any, rows: Any, shift: Any, column: Any, vector: Any) -> Any:
    """The reverse of `load`."""
    if not matrix.mutable or vector.dtype != matrix.dtype:
        return None

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        target, numbers, shift, column, values = arguments
        array = context.make_array(matrix)(context, builder, target)
        columns = builder.extract_value(array.shape, 1)
        shared = builder.add(builder.mul(shift, columns), column)
        places = [[builder.mul(n, columns), shared] for n in cgutils.unpack_tuple(builder, numbers)]
        parts = _split(builder, values, vector.width // len(rows))
        access.store(context, builder, array, places, parts, builder.sub(columns, column))

    return types.none(matrix, rows, INDEX, INDEX, vector), generate


@with_constants
def correlate(_: Any, total: Any, long: Any, short: Any, width: Any) -> Any:
    """Row `i` of `total`, plus the sum of `long[i + j] * short[j]` over the rows `j` of `short`.

    The sums may not be reordered, so a position that two tiles share gets the same bits from both.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        sums, values, factors = (_split(builder, v, width.literal_value) for v in arguments[:3])
        for at, value in enumerate(values):  # Each is used up in turn, which spares registers.
            for j, factor in enumerate(factors):
                if 0 <= at - j < len(sums):
                    product = builder.fmul(value, factor)
                    sums[at - j] = builder.fadd(sums[at - j], product, flags=["contract"])
        return _join(builder, sums)

    return total(total, long, short, width), generate
