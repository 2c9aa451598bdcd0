"""The code of products that skip what a mask rules out: rows of the result, or terms of the sums.

A stretch of rows is first sorted into two lists. Tiles are then made of the rows that are wanted,
wherever they lie, and the others are finished with a product of zero. If the mask also varies along
summed axes, as along the taps of a convolution's gradient, each tap adds its own part in that way.
"""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from minigrad.compiler.kernel import Kernel
from minigrad.kernels.cpu.codegen.builder import BOOL, Vector
from minigrad.kernels.cpu.codegen.kernel import INDEX
from minigrad.kernels.cpu.codegen.tiles import TALLEST, ProductFunction, Rows, Tiles

STRETCH = 192  # rows


class GatedTiles(ProductFunction):
    def __init__(self, kernel: Kernel) -> None:
        super().__init__(kernel)
        b, shape = kernel.operands[1], kernel.shape
        self.height = TALLEST // 2  # Each row's address takes a register too.
        self.row_axes = [i for i in range(self.axis) if not b.strides[i]]
        self.column_axes = [i for i in range(self.axis) if b.strides[i]]
        self.taps = [i for i in range(kernel.kept, len(shape)) if kernel.operands[2].strides[i]]
        self.depths = [1 if i in self.taps else n for i, n in enumerate(shape)]
        self.rows = math.prod(shape[i] for i in self.row_axes)
        self.wanted, self.unwanted = (self.value(f"alloca i64, i64 {STRETCH}") for _ in range(2))
        self.units = math.ceil(self.rows / STRETCH)
        taps = math.prod(shape[i] for i in self.taps)
        start, stop = self.share(self.units)
        self.loop(start, stop, lambda k, _: self.loop(0, taps, partial(self.stretch, k)))

    def at(self, pointers: Sequence[str], axes: list[int], number: Any) -> Sequence[str]:
        """The pointers at the cell of these axes that has this number."""
        for axis in reversed(axes[1:]):
            size = self.kernel.shape[axis]
            pointers = self.moved(pointers, axis, self.integer("urem", number, size))
            number = self.integer("udiv", number, size)
        return self.moved(pointers, axes[0], number) if axes else pointers

    def listed(self, pointers: Sequence[str], rows: str, index: Any) -> Sequence[str]:
        row = self.load(rows, INDEX, [index]).lane(0)
        return self.at(pointers, self.row_axes, row)

    def stretch(self, number: Any, tap: Any, _: object) -> None:
        first, starts = self.integer("mul", number, STRETCH), self.at(self.pointers, self.taps, tap)
        length = self.smaller(self.integer("sub", self.rows, first), STRETCH)

        def sort(index: Any, counts: list[Vector]) -> list[Vector]:
            row = self.integer("add", first, index)
            entry = counts[0].new(f"bitcast i64 {row} to <1 x i64>")
            for rows, count in zip((self.wanted, self.unwanted), counts):
                self.store(self.advance(rows, INDEX, count.lane(0)), entry, [0])
            gate = self.load(self.at(starts, self.row_axes, row)[2], BOOL, [0])
            return [counts[0] + gate.astype(INDEX), counts[1] + (1 - gate.astype(INDEX))]

        counts = [x.lane(0) for x in self.loop(0, length, sort, [self.constant(0, INDEX, 1)] * 2)]
        strips, rest = divmod(self.kernel.shape[self.axis], self.width)

        def columns(number: Any, _: object) -> None:
            pointers = self.at(starts, self.column_axes, number)

            def strip(index: Any, lanes: int) -> None:
                self.strip(self.moved(pointers, self.axis, index, self.width), lanes, *counts)

            self.loop(0, strips, lambda index, _: strip(index, self.width))
            if rest:
                strip(strips, rest)

        self.loop(0, math.prod(self.kernel.shape[i] for i in self.column_axes), columns)

    def strip(self, pointers: Sequence[str], lanes: int, wanted: str, unwanted: str) -> None:
        zero, last = self.constant(0, self.dtype, lanes), self.integer("sub", wanted, 1)

        def tile(number: Any, _: object) -> None:
            first = self.integer("mul", number, self.height)
            places = (self.smaller(self.integer("add", first, k), last) for k in range(self.height))
            rows = [self.listed(pointers[:1], self.wanted, place)[0] for place in places]
            self.multiply([(row, 0) for row in rows], pointers, lanes)

            def finish(row: Any, _: object) -> None:
                cell = self.listed(pointers, self.wanted, self.integer("add", first, row))
                self.finish(cell, row, lanes)

            self.loop(0, self.smaller(self.integer("sub", wanted, first), self.height), finish)

        def skip(index: Any, _: object) -> None:
            self.body(self.listed(pointers, self.unwanted, index), {self.axis: lanes}, zero)

        tiles = self.integer("udiv", self.integer("add", last, self.height), self.height)
        self.when(0, "slt", wanted, lambda: self.loop(0, tiles, tile))
        if not self.taps:
            self.when(0, "slt", unwanted, lambda: self.loop(0, unwanted, skip))


class ListedTiles(Tiles):
    """Its sums go through lists of offsets, whose first entries count the products left out."""

    def multiply(self, rows: Rows, pointers: Sequence[str], lanes: int) -> None:
        def entries(k: Any) -> Iterator[str]:
            return (self.load(p, INDEX, [k]).lane(0) for p in pointers[2:4])

        def turn(k: Any, sums: list[Vector]) -> list[Vector]:
            a, b = entries(k)
            further = [(self.advance(start, self.dtype, a), offset) for start, offset in rows]
            strip = self.advance(pointers[1], self.dtype, b)
            return self.accumulate(len(self.depths), further, strip, sums)

        stop = self.integer("sub", 1 + math.prod(self.depths[self.kernel.kept :]), next(entries(0)))
        zeros = [self.constant(0, self.dtype, lanes)] * len(rows)
        self.when(stop, "eq", 1, lambda: self.keep(zeros))
        self.when(1, "slt", stop, lambda: self.keep(self.loop(1, stop, turn, zeros)))
