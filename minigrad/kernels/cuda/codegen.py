"""CUDA C for one loop: the body of a function of block `b`, thread `t` and operands `p0`..."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from minigrad.compiler.expr import DType
from minigrad.compiler.kernel import RUNNING, Kernel, Operand, identity
from minigrad.kernels.cuda.driver import THREADS, check_size
from minigrad.kernels.cuda.tiles import PROCESSORS, axes_of, best_tile, suits_tiles
from minigrad.kernels.window import ceil_divide

BUSY = 2 * PROCESSORS * THREADS  # threads that a loop should keep at work
MOST_PLAIN_SUMS = 256  # values that a thread may add one after another in float32
INTEGERS = {1: "char", 2: "short", 4: "int", 8: "long long"}
SIGNS = {"add": "+", "subtract": "-", "multiply": "*", "divide": "/", "equal": "=="}
SIGNS |= {"not_equal": "!=", "less": "<", "less_equal": "<=", "greater": ">", "greater_equal": ">="}
SIGNS |= {"bitwise_and": "&", "bitwise_or": "|", "bitwise_xor": "^"}
SIGNS |= {"shift_left": "<<", "shift_right": ">>"}
# Each primitive of its operands. `{f}` is the suffix of float32's functions and numbers.
FORMS = {op: f"{{0}} {sign} {{1}}" for op, sign in SIGNS.items()} | {
    **{op: op + "{f}({0})" for op in ("exp", "expm1", "log", "log2", "log10", "tanh", "sqrt")},
    **{op: op + "{f}({0})" for op in ("sin", "cos", "floor", "ceil", "trunc", "rint")},
    **{"cast": "{0}", "negative": "-{0}", "invert": "~{0}", "where": "{0} ? {1} : {2}"},
    **{"absolute": "fabs{f}({0})", "power": "pow{f}({0}, {1})"},
    **{"exponent": "logb{f}({0})", "scale": "ldexp{f}({0}, (int){1})"},
    "gaussian": "exp{f}(-0.5{f} * {0} * {0})",
    "steep_gaussian": "exp{f}(-{0} * {0})",
    "normal_cdf": "0.5{f} * erfc{f}(-0.7071067811865476{f} * {0})",
}
# NumPy's ints wrap round, and so do C's unsigned ones. NVRTC assumes that signed ones never do.
INTEGER_FORMS = {op: "(Word)" + FORMS[op] for op in ("add", "subtract", "multiply", "shift_left")}
INTEGER_FORMS |= {"negative": "-(Word){0}", "absolute": "{0} < 0 ? -(Word){0} : {0}"}
INTEGER_FORMS |= dict.fromkeys(["floor", "ceil", "trunc"], "{0}")
FORMS_BY_KIND = {"f": FORMS, "b": FORMS | INTEGER_FORMS | {"invert": "!{0}"}}
FORMS_BY_KIND |= dict.fromkeys("iu", FORMS | INTEGER_FORMS)
JOINS = {"add": "x + y", "max": "y > x || y != y ? y : x", "min": "y < x || y != y ? y : x"}
JOINS |= {"cumsum": "x + y", "cumprod": "x * y"}


class Code(NamedTuple):
    body: str
    blocks: int
    shared: int = 0  # bytes
    cycles: float = 0  # of a product in tiles


@functools.lru_cache(4096)
def write(kernel: Kernel, aligned: tuple[bool, ...]) -> Code:
    """`aligned` tells which factors start on 16 bytes."""
    check_size(max(math.prod(kernel.shape[: kernel.kept]), math.prod(kernel.shape[kernel.kept :])))
    if kernel.kept == len(kernel.shape):
        return _elementwise(kernel)
    return (_product(kernel, aligned) if kernel.factors else None) or _reduction(kernel)


def c_type(dtype: DType) -> str:
    if dtype.kind in "iu":
        return f"{'signed' if dtype.kind == 'i' else 'unsigned'} {INTEGERS[dtype.itemsize]}"
    return {"?": "bool", "f": "float", "d": "double"}[dtype.char]


def _literal(value: object, dtype: DType) -> str:
    bits = int(np.array(value, dtype).view(f"u{dtype.itemsize}"))
    cast = {"f": "__int_as_float", "d": "__longlong_as_double"}.get(dtype.char)
    return f"{cast or f'({c_type(dtype)})'}({bits:#x}{'ull' if dtype.itemsize == 8 else 'u'})"


def _offset(kernel: Kernel, strides: Sequence[int], counters: dict[str, Sequence[int]]) -> str:
    """Of a cell, where each named counter runs through some axes in C's order."""
    parts = []
    for name, axes in counters.items():
        runs: list[tuple[int, int]] = []  # sizes and strides, the innermost first, merged
        for axis in reversed(axes):
            if runs and math.prod(runs[-1]) == strides[axis]:
                runs[-1] = runs[-1][0] * kernel.shape[axis], runs[-1][1]
            else:
                runs.append((kernel.shape[axis], strides[axis]))
        step = 1
        for k, (n, stride) in enumerate(runs, 1):
            if stride:
                parts.append(f"(int)({name} / {step}{f' % {n}' * (k < len(runs))}) * {stride}")
            step *= n
    return " + ".join(parts) or "0"


def _at(kernel: Kernel, operand: int, *further: str, **counters: Sequence[int]) -> str:
    offset = _offset(kernel, kernel.operands[operand].strides, counters)
    return f"p{operand}[{' + '.join([offset, *further])}]"


def _terms(kernel: Kernel, tag: str = "", **counters: Sequence[int]) -> str:
    """The lines that work out one cell's terms."""
    lines = []
    for number, (op, dtype, args, detail) in enumerate(kernel.terms):
        values = [f"v{k}{tag}" for k in args]
        if op == "load":
            text = _at(kernel, detail, *values, **counters)
        elif op == "index":
            text = _offset(kernel, kernel.operands[detail].strides, counters)
        elif op == "constant":
            text = _literal(np.frombuffer(detail, dtype)[0], dtype)
        elif op == "product":
            text = "sum0"
        else:
            text = FORMS_BY_KIND[dtype.kind][op].format(*values, f="f" * (dtype.char == "f"))
        lines.append(f"{c_type(dtype)} v{number}{tag} = {text};\n")
    return "".join(lines)


def _stores(kernel: Kernel, tag: str = "", **counters: Sequence[int]) -> str:
    """A scatter here is of 64-bit ints, whose result is the same in any order."""
    lines = []
    for operand, term, how, offsets in kernel.stores:
        if offsets is None:
            lines.append(f"{_at(kernel, operand, **counters)} = v{term}{tag};\n")
        else:
            place = _at(kernel, operand, f"v{offsets}{tag}", **counters)
            lines.append(f"atomic{'Add' if how == 'scatter' else 'Max'}(&{place}, v{term}{tag});\n")
    return "".join(lines)


def _elementwise(kernel: Kernel) -> Code:
    """A thread takes up to four cells, and loads for all of them before it stores."""
    cells, axes = math.prod(kernel.shape), range(kernel.kept)
    times = next((n for n in (4, 2) if cells >= n * BUSY and cells % (n * THREADS) == 0), 1)
    head = "".join(f"unsigned i{j} = (b * {times} + {j}) * THREADS + t;\n" for j in range(times))
    lines = (f(kernel, f"_{j}", **{f"i{j}": axes}) for f in (_terms, _stores) for j in range(times))
    body = f"{head}if (i0 < {cells}) {{\n{''.join(lines)}}}"
    return Code(body, ceil_divide(cells, times * THREADS))


def _power_of_two(n: int) -> int:
    return 1 << (n - 1).bit_length()


def _lanes(kernel: Kernel, results: int, depth: int) -> tuple[int, bool]:
    """How many threads share one result, and whether they are neighbours."""

    def cells(operand: Operand) -> int:
        return math.prod(n for n, stride in zip(kernel.shape, operand.strides) if stride)

    largest = max(kernel.operands[: kernel.factors or None], key=cells)
    steps = [abs(stride) or math.inf for stride in largest.strides]
    lanes = min(_power_of_two(ceil_divide(BUSY, results)), _power_of_two(depth) // 2, THREADS)
    if min(steps[kernel.kept :]) <= min(steps[: kernel.kept], default=math.inf):
        return max(lanes, min(8, _power_of_two(depth) // 4)), True
    side_by_side = min(_power_of_two(results), 8 if results * depth > 1 << 18 else 2)
    return min(lanes, THREADS // side_by_side), False


def _reduction(kernel: Kernel) -> Code:
    """Also a product that is too thin for tiles, which then ends in the loop's terms."""
    kept, summed = range(kernel.kept), range(kernel.kept, len(kernel.shape))
    results, depth = (math.prod(kernel.shape[i] for i in axes) for axes in (kept, summed))
    is_running = any(store.how in RUNNING for store in kernel.stores)
    lanes, are_neighbours = (1, True) if is_running else _lanes(kernel, results, depth)
    rows, turns = THREADS // lanes, ceil_divide(depth, lanes)
    sums: list[tuple[str, str, str]] = []  # for each: its type, how it is joined, and its start
    if kernel.factors:
        a, b, *gate = (_at(kernel, k, i=kept, k=summed) for k in range(kernel.factors))
        sums.append((c_type(kernel.operands[0].dtype), "add", "0"))
        step, end = f"sum0 = fma({a}, {b}, sum0);", _terms(kernel, i=kept) + _stores(kernel, i=kept)
        step = f"if ({gate[0]}) {step}" if gate else step
    else:
        step, end = _terms(kernel, i=kept, k=summed), ""
        for n, (operand, term, how, _) in enumerate(kernel.stores):
            dtype, out = kernel.terms[term].dtype, kernel.operands[operand].dtype
            is_sum = how in ("add", "cumsum") and dtype.char == "f"
            if is_sum and (out != dtype or turns > MOST_PLAIN_SUMS):
                sums.append(("Compensated", how, "{}"))
                op, _, args, _ = kernel.terms[term]
                rest = f"fma(v{args[0]}, v{args[1]}, -v{term})" if op == "multiply" else "0"
                value, total = f"Compensated{{v{term}, {rest}}}", f"sum{n}.as<{c_type(out)}>()"
            else:
                sums.append((c_type(dtype), how, _literal(identity(how, dtype), dtype)))
                value, total = f"v{term}", f"sum{n}"
            step += f"sum{n} = join{n}(sum{n}, {value});\n"
            if how in RUNNING:
                step += f"{_at(kernel, operand, i=kept, k=summed)} = {total};\n"
            else:
                end += f"{_at(kernel, operand, i=kept)} = {total};\n"
    apart, head, joins = 1 if are_neighbours else rows, "", ""
    for n, (kind, how, start) in enumerate(sums):
        head += f"{kind} sum{n} = {start};\n"
        head += f"auto join{n} = []({kind} x, {kind} y) -> {kind} {{ return {JOINS[how]}; }};\n"
        joins += f"sum{n} = across<{lanes}, {apart}>(sum{n}, shared, join{n});\n"
    row = f"t / {lanes}" if are_neighbours else f"t % {rows}"
    body = f"""{head}unsigned i = b * {rows} + {row}, lane = t / {apart} % {lanes};
if (i < {results}) {{
#pragma unroll {8 if len(kernel.terms) < 12 or kernel.factors else 4}
for (unsigned j = 0; j < {turns}; j++) {{
unsigned k = j * {lanes} + lane;
if ({f"k < {depth}" if depth % lanes else "true"}) {{\n{step}\n}} }} }}
{joins}if (!lane && i < {results}) {{\n{end}}}"""
    return Code(body, ceil_divide(results, rows), 8 * THREADS)


def _product(kernel: Kernel, aligned: tuple[bool, ...]) -> Code | None:
    """In tiles, if it suits them. With gated rows, a block takes 256 and tiles the open ones.

    A gate that varies along the sum only keeps a factor's values from being loaded.
    """
    strides, kept = [x.strides for x in kernel.operands], range(kernel.kept)
    out, dtype = strides[kernel.stores[0].view], kernel.operands[0].dtype
    gate = strides[2] if kernel.factors > 2 else ()
    gates_sum = any(gate[kernel.kept :])
    is_gated = bool(gate) and not gates_sum
    # The columns should be what lies together in the result.
    swaps = not gate and any(abs(out[i]) == 1 and not strides[1][i] for i in kept)
    order = (1, 0) if swaps else (0, 1)
    axes = axes_of(kept, range(kernel.kept, len(kernel.shape)), *(strides[k] for k in order))
    if not suits_tiles(sizes := axes.sizes(kernel.shape)):
        return None
    tile, kind = best_tile(sizes, dtype.itemsize, 32 if is_gated else 256), c_type(dtype)
    (_, rows, columns, depth), (m, n) = sizes, tile.widths
    height = THREADS if is_gated else m
    down, along = ceil_divide(rows, height), ceil_divide(columns, n)
    body = f"unsigned z = b / {down * along}, top = b / {along} % {down} * {height};\n"
    body += f"unsigned left = b % {along} * {n};\n"
    factors, cells = [], 0
    sides = zip(order, ("top", "left"), axes[1:3], sizes[1:3], tile.widths, tile.own)
    for operand, first, own_axes, size, width, own in sides:
        steps = strides[operand]
        is_along = 0 < abs(steps[axes.summed[-1]]) <= abs(steps[own_axes[-1]])
        inner = axes.summed[-1] if is_along else own_axes[-1]
        others = kernel.shape[inner], *steps[:inner], *steps[inner + 1 :]
        in_fours = steps[inner] == 1 and aligned[operand] and not any(x % 4 for x in others)
        count = 4 if in_fours and not (gate and (gate[inner] or inner in axes.rows)) else 1
        run, at = f"Run<{kind}, {count}>", {"z": axes.stack, "m": own_axes, "k": axes.summed}
        inside = _within(m=(size, height if first == "top" else n), k=(depth, tile.depth))
        if gates_sum and (first == "top" or not any(gate[i] for i in axes.rows)):
            inside += f" && {_at(kernel, 2, **at)}"
        cell = _at(kernel, operand, **at)
        body += f"auto from_{first} = [&](unsigned i, unsigned k) {{ unsigned m = {first} + i;\n"
        body += f"{run} run = {{}}; if ({inside}) run = *({run}*)&{cell}; return run; }};\n"
        factors.append(f"Factor<{kind}, {width}, {tile.depth}, {own}, {int(is_along)}, {count}>")
        cells += width * tile.depth + 4 * (width if is_along else tile.depth)
    at = {"z": axes.stack, "m": axes.rows, "n": axes.columns}
    body += f"""auto finish = [&](unsigned i, unsigned j, {kind} sum0) {{
unsigned m = top + i, n = left + j;
if ({_within(m=(rows, height), n=(columns, n))}) {{
{_terms(kernel, "", **at)}{_stores(kernel, "", **at)}}} }};\n"""
    call = f"<{kind}, {', '.join(factors)}, {depth}>(shared, from_top, from_left, finish"
    if is_gated:
        is_open = f"m < {rows} && {_at(kernel, 2, z=axes.stack, m=axes.rows)}"
        body += f"unsigned m = top + t;\ngated_tiles{call}, {is_open});"
    else:
        body += f"tile{call});"
    slices = THREADS * math.prod(tile.own) // (m * n)
    band = slices * 4 * m // tile.own[0] * (n + (slices < 8))  # the sums that are stored at a time
    shared = max(cells, band) * dtype.itemsize + is_gated * 4 * (8 + THREADS)
    return Code(body, sizes[0] * down * along, shared, tile.cycles)


def _within(**counters: tuple[int, int]) -> str:
    """The test that counters are below their sizes, for those that tiles do not cover exactly."""
    tests = (f"{name} < {size}" for name, (size, step) in counters.items() if size % step)
    return " && ".join(tests) or "true"
