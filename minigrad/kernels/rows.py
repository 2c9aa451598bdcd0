"""Running a formula on large arrays through the compiler, without `mg.jit`.

It is compiled for one block of rows, small enough to stay in the cache, and the number of rows is
given at run time. So a new batch size compiles nothing.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from minigrad.compiler.expr import DType, Expr, Ints, Unsupported, constant, memory_order
from minigrad.compiler.target import building
from minigrad.kernels.choice import choose, compiles
from minigrad.kernels.cpu import compiling
from minigrad.kernels.numpy.products import column_sums as sums_in_numpy
from minigrad.kernels.numpy.products import wide_column_sums
from minigrad.kernels.types import Array

if TYPE_CHECKING:
    from minigrad.kernels.cpu.row_program import RowProgram

Formula = Callable[..., Any]
Layout = tuple[Ints, Ints, DType]  # an array's shape, strides and dtype
Fixed = tuple[tuple[str, Any], ...]  # settings that are part of the code
Names = tuple[str, ...]
Along = str | int | Ints | None  # see `FormulaOp.along`
BLOCK = 1 << 12  # cells
SUM_BLOCKS = 1 << 14, 1 << 10  # cells. The rows that the first leaves over go to the second.


class Plan(NamedTuple):
    """How arrays of one layout are taken as rows."""

    program: "RowProgram"
    rows: int
    order: list[int]  # of their axes, in which they are made contiguous
    shapes: list[Ints]  # of the results, in that order
    restore: list[int] | None  # the way back from it


@functools.lru_cache(512)
def _compile(
    formula: Formula,
    inputs: tuple[tuple[Ints, DType], ...],
    shared: int,
    fixed: Fixed = (),
    numbers: Names = (),
) -> "RowProgram | None":
    """For one block. The last inputs are `shared` by all, as are the settings in `numbers`."""
    with compiling():
        from minigrad.compiler.schedule import Schedule
        from minigrad.kernels.cpu.row_program import RowProgram
        from minigrad.kernels.cpu.target import CPU  # Importing LLVM takes a while.

    with building(CPU()):
        exprs = [Expr("input", (), shape, dtype) for shape, dtype in inputs]
        vector = [Expr("input", (), (len(numbers),), np.dtype(float))] if numbers else []
        settings = dict(fixed) | dict(zip(numbers, vector[0].tolist() if numbers else ()))
        try:
            out = formula(*exprs, **settings)
            results = [*map(constant, out if isinstance(out, tuple) else (out,))]
            schedule = Schedule([*exprs, *vector], results)
            return RowProgram(schedule, shared + len(vector))
        except (Unsupported, TypeError):
            return None


def _behind_rows(along: Along, fixed: Fixed, ndim: int) -> tuple[int, Fixed] | None:
    """How many last axes a formula works along, and its settings once the others are one axis."""
    if along is None:
        return 0, fixed
    given = dict(fixed).get(along) if isinstance(along, str) else along
    axes: Any = given if type(given) is tuple else (given,)
    if not all(type(axis) is int and -ndim <= axis < ndim for axis in axes):
        return None
    lead = ndim - len(axes)
    if sorted(axis % ndim for axis in axes) != [*range(lead, ndim)]:
        return None
    own = tuple(axis % ndim - lead + 1 for axis in axes)
    moved = own if type(given) is tuple else own[0]
    return len(axes), tuple((name, moved if name == along else value) for name, value in fixed)


@functools.lru_cache(1024)
def _plan(
    formula: Formula, layouts: tuple[Layout, ...], along: Along, fixed: Fixed, numbers: Names
) -> Plan | None:
    shape, strides, dtype = layouts[-1]
    if (found := _behind_rows(along, fixed, len(shape))) is None:
        return None
    rank, fixed = found
    lead = len(shape) - rank
    fits = all(x[0][:lead] == shape[:lead] and len(x[0]) == len(shape) for x in layouts)
    if not fits or any(x[2] != dtype or 0 in x[0] for x in layouts):
        return None
    order = [*range(len(shape))] if rank or not all(strides) else memory_order(strides)
    rows, widest = math.prod(shape[:lead]), max(math.prod(x[0][lead:]) for x in layouts)
    block = min(rows, max(1, BLOCK // widest))
    inputs = tuple(((block, *x[0][lead:]), dtype) for x in layouts)
    program = _compile(formula, inputs, 0, fixed, numbers)
    if program is None or any(n != block for n, _, _ in program.outputs):
        return None
    shapes = [(*(shape[axis] for axis in order[:lead]), *rest) for _, rest, _ in program.outputs]
    restore = None if order == sorted(order) else np.argsort(order).tolist()
    return Plan(program, rows, order, shapes, restore)


def _contiguous(x: Array) -> Array:
    result: Array = x if x.flags.c_contiguous else choose(x.size, x).contiguous(x)
    return result if result.flags.aligned else result.copy()


def by_rows(
    formula: Formula, arrays: Sequence[Array], settings: dict[str, Any], along: Along = None
) -> Any:
    """`formula(*arrays, **settings)`, or None if it cannot be compiled for them.

    It is elementwise, or works `along` the last axes, and gets one axis in place of the others.
    Settings that are floats may change without a new compile. Results lie as the last array does.
    """
    layouts, fixed, names, numbers = [], [], [], []
    for x in arrays:
        if type(x) is not np.ndarray or not x.flags.aligned:
            return None
        layouts.append((x.shape, x.strides, x.dtype))
    for name, value in settings.items():
        if type(value) is float:
            names.append(name)
            numbers.append(value)
        else:
            fixed.append((name, value))
    try:
        plan = _plan(formula, tuple(layouts), along, tuple(fixed), tuple(names))
    except TypeError:  # a setting cannot be hashed
        return None
    if plan is None:
        return None
    given = arrays if plan.restore is None else [x.transpose(plan.order) for x in arrays]
    given = [x if x.flags.c_contiguous else _contiguous(x) for x in given]
    if numbers:
        given.append(np.array(numbers))
    results = [*map(np.ndarray.reshape, plan.program(given, plan.rows), plan.shapes)]
    if plan.restore is not None:
        results = [y.transpose(plan.restore) for y in results]
    return results[0] if len(results) == 1 else tuple(results)


def _in_blocks(
    formula: Formula, matrices: Sequence[Array], vectors: Sequence[Array], block: int
) -> list[Array]:
    inputs = [((block, x.shape[1]), x.dtype) for x in matrices]
    inputs += [(x.shape, x.dtype) for x in vectors]
    program = _compile(formula, tuple(inputs), len(vectors))
    assert program is not None
    return program([*map(_contiguous, (*matrices, *vectors))], len(matrices[0]))


def _suit_blocks(matrices: Sequence[Array]) -> bool:
    first = matrices[0]  # NumPy would pass over it at least twice
    return compiles(2 * first.size, first) and first.dtype == matrices[-1].dtype


def map_columns(formula: Formula, matrices: Sequence[Array], vectors: Sequence[Array]) -> Array:
    """An elementwise `formula(*matrices, *vectors)`. The vectors have a value for each column."""
    if not _suit_blocks(matrices):
        return np.asarray(formula(*matrices, *vectors))
    rows, columns = matrices[0].shape
    return _in_blocks(formula, matrices, vectors, min(rows, max(1, BLOCK // columns)))[0]


@functools.cache
def _summed(terms: Formula) -> Formula:
    return lambda *inputs: tuple(y.sum(0, np.float64, keepdims=True) for y in terms(*inputs))


def sum_columns(terms: Formula, matrices: Sequence[Array], vectors: Sequence[Array]) -> list[Array]:
    """The column sums, in float64, of each of the elementwise `terms(*matrices, *vectors)`."""
    parts: list[list[Array]] = []  # matrices of partial sums, for each term
    for cells in SUM_BLOCKS if _suit_blocks(matrices) else ():
        rows, columns = matrices[0].shape
        block = max(cells // columns, cells >> 10)
        if whole := rows - rows % block:
            parts.append(_in_blocks(_summed(terms), [x[:whole] for x in matrices], vectors, block))
            matrices = [x[whole:] for x in matrices]
    if len(matrices[0]) or not parts:
        parts.append([wide_column_sums(y)[None] for y in terms(*matrices, *vectors)])
    return [np.add.reduce(np.concatenate(each) if each[1:] else each[0]) for each in zip(*parts)]


def _itself(x: Array) -> tuple[Array]:
    return (x,)


def column_sums(x: Array) -> Any:
    """`x.sum(0)` of a matrix of floats, without the drift of a long float32 sum."""
    if type(x) is not np.ndarray:
        return x.sum(0)
    if compiles(x.size, x):  # BLAS would leave its threads spinning against ours
        return sum_columns(_itself, [x], [])[0].astype(x.dtype)
    return sums_in_numpy(x)
