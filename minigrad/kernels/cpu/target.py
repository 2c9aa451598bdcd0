"""The CPU as the compiler's Target."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from minigrad.compiler.blocks import in_blocks
from minigrad.compiler.expr import Expr, Ints, dense_strides, memory_order, node
from minigrad.compiler.loops import Loop, Step
from minigrad.compiler.schedule import Schedule
from minigrad.compiler.target import Target
from minigrad.compiler.views import scatter
from minigrad.compiler.waves import Wave, gather
from minigrad.kernels.cpu import products
from minigrad.kernels.cpu.program import Block, Program

WAVE_CELLS = 1 << 17  # about so many results are made by the loops that may change places

MOST_NARROW = 256  # values that may be scattered into one cell of float32


class CPU(Target):
    name, adds_by_gate = "cpu", True

    def __init__(self) -> None:
        self.block = Block()

    def chunks(self, x: Expr, axes: list[int]) -> int:
        """Parts stay in the cache, give each thread a share, and let Ctrl-C in between them."""
        count, first = math.prod(x.shape[axis] for axis in axes), axes[0]
        kept_strides = (stride for axis, stride in enumerate(x.strides) if axis not in axes)
        runs_across = any(abs(x.strides[first]) > abs(stride) > 0 for stride in kept_strides)
        has_few_tasks = x.size < 8 * count or count > 1 << 24
        if x.size < 1 << 15 or count < 128 or not (runs_across or has_few_tasks):
            return 0
        room = (count << 22) // x.size  # for the partial results
        length, wanted = x.shape[first], min(x.size >> 13, count // 32, room)
        return next((n for n in range(min(wanted, length), 1, -1) if length % n == 0), 0)

    def operand(self, x: Expr, shape: Ints, strides: Ints) -> Expr:
        """One that is read many times over is first laid out as the loop will walk it."""
        walk = strides[len(shape) - x.ndim :]
        is_scattered = any(step == 1 and abs(own) > 1 for step, own in zip(walk, x.strides))
        if not is_scattered or 8 * x.size > math.prod(shape):
            return x
        return node("copy", (x,), x.shape, x.dtype, dense_strides(x.shape, memory_order(walk)))

    product = staticmethod(products.product)

    def waves(self, steps: Sequence[Step]) -> list[Wave]:
        """Only of loops that stood close together, as one moved far would find a cold cache."""
        steps = [*in_blocks(steps)]
        cells = (math.prod(x.kept_shape) if isinstance(x, Loop) else 0 for x in steps)
        written = itertools.accumulate(cells)
        groups = itertools.groupby(steps, lambda _: next(written) // WAVE_CELLS)
        return [wave for _, group in groups for wave in gather([*group])]

    def scatter_add(self, x: Expr, offsets: Expr, strides: Ints, shape: Ints) -> Expr:
        wide = x.astype(np.float64) if x.dtype.kind == "f" and offsets.size > MOST_NARROW else x
        return scatter(wide, offsets, strides, shape).astype(x.dtype)

    def program(self, schedule: Schedule) -> Program:
        return Program(schedule, self.block)
