"""The code of a sum of products: a tile of sums stays in registers while the summed axes go by.

A tile is a few rows, along an axis of the first factor, by a strip of the vector axis. Once it is
whole, the loop's other terms, such as a bias and an activation, are applied to it as it is stored.
"""

import math
from collections.abc import Sequence
from typing import Any

from minigrad.compiler.codegen.builder import Vector, element_type
from minigrad.compiler.codegen.kernel import Kernel, KernelFunction
from minigrad.compiler.products import REGISTER_BYTES

SUMS = 12  # registers. With two for the strip and one for a row's value, they fit in sixteen.
BAND_BYTES = 96 << 10  # of the first factor: it stays in the cache while the strips go by
FACTOR_BYTES = 256 << 10  # a second factor up to this size stays in the cache as a whole


class Tiles(KernelFunction):
    def __init__(self, kernel: Kernel) -> None:
        super().__init__(kernel)
        (a, b, *_), shape = kernel.operands, kernel.shape
        self.dtype, self.axis, lanes = a.dtype, kernel.kept - 1, REGISTER_BYTES // a.dtype.itemsize
        own = [i for i in range(self.axis) if a.strides[i] and not b.strides[i]]
        self.width, self.row_axis = 2 * lanes, own[-1]
        tallest = SUMS // (2 if shape[self.axis] > lanes else 1)
        if shape[self.row_axis] < 4:
            self.row_axis = max(own, key=shape.__getitem__)
        rows, depth = shape[self.row_axis], math.prod(shape[kernel.kept :])
        self.height = math.ceil(rows / math.ceil(rows / tallest))
        self.whole = rows // self.height  # tiles. The last band also has the rows that are left.
        most = min(max(BAND_BYTES // (depth * a.dtype.itemsize * self.height), 4), 12)
        columns = math.prod(n for n, x, y in zip(shape, a.strides, b.strides) if y and not x)
        if columns >= 64 and columns * depth * b.dtype.itemsize <= FACTOR_BYTES:
            most = 1  # so that wide rows of the result are written from end to end
        self.band = math.ceil(self.whole / math.ceil(self.whole / most))  # tiles
        self.bands = math.ceil(self.whole / self.band)

        kind = element_type(self.dtype)
        self.scratch = self.value(f"alloca {kind}, i64 {self.height * self.width}, align 64")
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
        zeros = [self.constant(0, self.dtype, lanes)] * rows
        for row, total in enumerate(self.accumulate(self.kernel.kept, pointers[:2], zeros)):
            self.store(self.advance(self.scratch, self.dtype, row, self.width), total, range(lanes))

        def finish(row: Any, _: object) -> None:
            at = self.advance(self.scratch, self.dtype, row, self.width)
            total = self.load(at, self.dtype, range(lanes))
            self.body(self.moved(pointers, self.row_axis, row), {self.axis: lanes}, total)

        self.loop(0, rows, finish)

    def accumulate(self, axis: int, pointers: Sequence[str], sums: list[Vector]) -> list[Vector]:
        if axis < len(self.kernel.shape):

            def turn(index: Any, sums: list[Vector]) -> list[Vector]:
                return self.accumulate(axis + 1, self.moved(pointers, axis, index), sums)

            return self.loop(0, self.kernel.shape[axis], turn, sums)
        lanes, down = sums[0].lanes, self.kernel.operands[0].strides[self.row_axis]
        strip = self.load(pointers[1], self.dtype, range(lanes))
        rows = (self.load(pointers[0], self.dtype, [k * down] * lanes) for k in range(len(sums)))
        return [row.multiply_add(strip, total) for row, total in zip(rows, sums)]
