"""An NVIDIA card as the compiler's Target."""

import itertools
import math
from collections.abc import Sequence

from minigrad.compiler import waves
from minigrad.compiler.expr import Expr, node
from minigrad.compiler.loops import Call, Step
from minigrad.compiler.schedule import Schedule
from minigrad.compiler.target import Target
from minigrad.compiler.views import packed, split
from minigrad.kernels.cuda.program import Program
from minigrad.kernels.cuda.scatter import scatter_add
from minigrad.kernels.cuda.tiles import Axes, axes_of, best_tile, suits_tiles

LONGEST_THIN = 2048  # A longer sum that does not suit tiles is a reduction, which can be cut.
SECOND_PASS = 2700  # cycles, of a launch that adds up the parts of a product


class Card(Target):
    """`devices` tells where a program's inputs, and then its outputs, lie."""

    name, avoids_delays = "cuda", True

    def __init__(self, devices: Sequence[str] = ()) -> None:
        self.devices = devices

    def chunks(self, x: Expr, axes: list[int]) -> int:
        """A reduction is cut only if its blocks would be few and long."""
        count, length = math.prod(x.shape[axis] for axis in axes), x.shape[axes[0]]
        kept_strides = (stride for axis, stride in enumerate(x.strides) if axis not in axes)
        runs_across = any(abs(x.strides[axes[-1]]) > abs(stride) > 0 for stride in kept_strides)
        wanted = min(count // (128 if runs_across else 1024), (count << 15) // x.size, length, 512)
        return next((n for n in range(wanted, 1, -1) if length % n == 0), 0) if count >= 4096 else 0

    def product(self, a: Expr, b: Expr, summed: list[int], gate: Expr | None) -> Expr | None:
        """A long sum with few results is shared among blocks."""
        kept = [axis for axis, n in enumerate(a.shape) if n > 1 and axis not in summed]
        axes = axes_of(kept, summed, a.strides, b.strides)
        is_tiled = suits_tiles(sizes := axes.sizes(a.shape))
        gates = [] if gate is None else [gate]
        is_in_memory = all(x.op != "constant" for x in (a, b, *gates))
        if not (summed and kept and is_in_memory and (is_tiled or sizes[3] < LONGEST_THIN)):
            return None
        if is_tiled and 1 not in (b.strides[summed[-1]], b.strides[axes.columns[-1]]):
            b = packed(b, range(b.ndim))  # as a convolution's weight is
        skips_rows = gate is not None and not any(gate.strides[axis] for axis in summed)
        place, parts = _cut(a, axes) if is_tiled and not skips_rows else (0, 1)
        factors = [split(x, summed[place], parts) for x in (a, b, *gates)]
        outer, inner = (tuple(i + 1 for i in each) for each in (summed[:place], summed[place:]))
        shape = tuple(1 if axis in inner else n for axis, n in enumerate(factors[0].shape))
        result = node("product", factors, shape, a.dtype, None, (inner, -1))
        return (result.sum((0, *outer), keepdims=True) if parts > 1 else result)[0]

    scatter_add = staticmethod(scatter_add)

    def waves(self, steps: Sequence[Step]) -> list[waves.Wave]:
        """Calls that read nothing, as random draws, come first if they can, to cut no graph."""
        calls = (step for step in steps if isinstance(step, Call))
        first = [*itertools.takewhile(lambda call: not call.reads(), calls)]
        return waves.gather([*first, *(step for step in steps if step not in first)])

    def program(self, schedule: Schedule) -> Program:
        return Program(schedule, self.devices)


def _cut(a: Expr, axes: Axes) -> tuple[int, int]:
    """Which summed axis to cut, and into how many parts. Those before it are cut into cells."""
    (stack, rows, columns, depth), itemsize = axes.sizes(a.shape), a.dtype.itemsize
    cuts, outer = [(best_tile((stack, rows, columns, depth), itemsize).cycles, 0, 1)], 1
    for place, axis in enumerate(axes.summed):
        for n in range(2, min(a.shape[axis], 1024, depth // (64 * outer)) + 1):
            if a.shape[axis] % n == 0:
                sizes = stack * outer * n, rows, columns, depth // (outer * n)
                adding = SECOND_PASS + math.prod(sizes[:3]) / 300
                cuts.append((best_tile(sizes, itemsize).cycles + adding, place, n))
        outer *= a.shape[axis]
    return min(cuts)[1:]
