"""The code of a sum of products: a tile of sums stays in registers while the summed axes go by.

A tile is a few rows, along an axis of the first factor, by a strip of the vector axis. Once it is
whole, the loop's other terms, such as a bias and an activation, are applied to it as it is stored.
"""

import math
from collections.abc import Sequence
from typing import Any

from minigrad.compiler.kernel import Kernel
from minigrad.kernels.cpu import processor
from minigrad.kernels.cpu.codegen.builder import Vector, element_type
from minigrad.kernels.cpu.codegen.kernel import KernelFunction

TALLEST = 12  # rows of a tile
BAND_BYTES = 96 << 10  # of the first factor: it stays in the cache while the strips go by
FACTOR_BYTES = 256 << 10  # a second factor up to this size stays in the cache as a whole
Rows = Sequence[tuple[str, int]]  # where each begins: a pointer, and so many elements further on


class ProductFunction(KernelFunction):
    def __init__(self, kernel: Kernel) -> None:
        super().__init__(kernel)
        self.dtype, self.axis = kernel.operands[0].dtype, kernel.kept - 1
        self.width = 2 * processor.REGISTER_BYTES // self.dtype.itemsize  # of a strip
        self.depths = [*kernel.shape]  # how far a tile goes along each summed axis
        kind = element_type(self.dtype)
        self.scratch = self.value(f"alloca {kind}, i64 {TALLEST * self.width}, align 64")

    def multiply(self, rows: Rows, pointers: Sequence[str], lanes: int) -> None:
        """Leave in `scratch` the tile of these rows of the first factor, times a strip."""
        zeros = [self.constant(0, self.dtype, lanes)] * len(rows)
        self.keep(self.accumulate(self.kernel.kept, rows, pointers[1], zeros))

    def keep(self, sums: list[Vector]) -> None:
        for row, x in enumerate(sums):
            self.store(self.advance(self.scratch, self.dtype, row, self.width), x, range(x.lanes))

    def accumulate(self, axis: int, rows: Rows, strip: str, sums: list[Vector]) -> list[Vector]:
        if axis == len(self.kernel.shape):
            lanes = sums[0].lanes
            column = self.load(strip, self.dtype, range(lanes))
            steps = [k * self.kernel.operands[0].strides[self.axis] for k in range(lanes)]
            values = (self.load(start, self.dtype, [at + k for k in steps]) for start, at in rows)
            return [value.multiply_add(column, total) for value, total in zip(values, sums)]

        a, b = (x.strides[axis] for x in self.kernel.operands[:2])

        def turn(index: Any, sums: list[Vector]) -> list[Vector]:
            starts = [(self.advance(p, self.dtype, index, a), at) for p, at in rows]
            column = self.advance(strip, self.dtype, index, b)
            return self.accumulate(axis + 1, starts, column, sums)

        return self.loop(0, self.depths[axis], turn, sums)

    def finish(self, pointers: Sequence[str], row: Any, lanes: int) -> None:
        """Apply the loop's other terms to a row of the tile."""
        at = self.advance(self.scratch, self.dtype, row, self.width)
        self.body(pointers, {self.axis: lanes}, self.load(at, self.dtype, range(lanes)))


class Tiles(ProductFunction):
    def __init__(self, kernel: Kernel) -> None:
        super().__init__(kernel)
        (a, b, *_), shape = kernel.operands, kernel.shape
        own = [i for i in range(self.axis) if a.strides[i] and not b.strides[i]]
        self.row_axis = own[-1]
        # The sums take 12 of AVX2's 16 registers, or 24 of AVX-512's 32. The factors need three.
        is_narrow = 2 * shape[self.axis] <= self.width
        tallest = TALLEST if is_narrow or processor.REGISTER_BYTES == 64 else TALLEST // 2
        if shape[self.row_axis] < 4:
            self.row_axis = max(own, key=shape.__getitem__)
        rows, depth = shape[self.row_axis], math.prod(shape[kernel.kept :])
        self.height = math.ceil(rows / math.ceil(rows / tallest))
        self.whole = rows // self.height  # tiles. The last band also has the rows that are left.
        most = min(max(BAND_BYTES // (depth * a.dtype.itemsize * self.height), 4), 12)
        columns = math.prod(n for n, x, y in zip(shape, a.strides, b.strides) if y and not x)
        columns *= shape[self.axis] if a.strides[self.axis] and depth < 64 else 1  # depthwise
        if columns >= 64 and columns * depth * b.dtype.itemsize <= FACTOR_BYTES:
            most = 1  # so that wide rows of the result are written from end to end
        self.band = math.ceil(self.whole / math.ceil(self.whole / most))  # tiles
        self.bands = math.ceil(self.whole / self.band)

        others = [i for i in range(self.axis) if i != self.row_axis]
        late = [i for i in others if not a.strides[i]]  # these reuse a band, as the strips do
        self.counts = {i: shape[i] for i in others if i not in late}
        self.counts |= {self.row_axis: self.bands, **{i: shape[i] for i in late}}
        self.counts[self.axis] = math.ceil(shape[self.axis] / self.width)
        self.units = math.prod(self.counts.values())
        self.loop(*self.share(self.units), self.unit)

    def unit(self, number: Any, _: object) -> None:
        """One band of tiles, on one strip."""
        pointers, index = self.pointers, {}
        for axis, count in reversed(self.counts.items()):
            index[axis] = self.integer("urem", number, count) if count > 1 else 0
            number = self.integer("udiv", number, count) if count > 1 else number
            step = {self.axis: self.width, self.row_axis: self.band * self.height}.get(axis, 1)
            pointers = self.moved(pointers, axis, index[axis], step)
        strips, rest = divmod(self.kernel.shape[self.axis], self.width)
        strip, band = index[self.axis], index[self.row_axis]
        if strips:
            self.when(strip, "slt", strips, lambda: self.column(pointers, band, self.width))
        if rest:
            self.when(strip, "eq", strips, lambda: self.column(pointers, band, rest))

    def column(self, pointers: Sequence[str], band: Any, lanes: int) -> None:
        def tile(index: Any, rows: int) -> None:
            self.tile(self.moved(pointers, self.row_axis, index, self.height), rows, lanes)

        left = self.integer("sub", self.whole, self.integer("mul", band, self.band))
        count = self.whole if self.bands == 1 else self.smaller(left, self.band)
        self.loop(0, count, lambda index, _: tile(index, self.height))
        if rest := self.kernel.shape[self.row_axis] % self.height:
            self.when(band, "eq", self.bands - 1, lambda: tile(count, rest))

    def tile(self, pointers: Sequence[str], rows: int, lanes: int) -> None:
        def finish(k: Any, _: object) -> None:
            self.finish(self.moved(pointers, self.row_axis, k), k, lanes)

        down = self.kernel.operands[0].strides[self.row_axis]
        self.multiply([(pointers[0], row * down) for row in range(rows)], pointers, lanes)
        self.loop(0, rows, finish)
