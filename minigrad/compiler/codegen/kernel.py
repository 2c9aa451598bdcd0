"""Kernel: a loop without its addresses. And what the code of all kinds of loop has in common."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from minigrad.compiler.codegen.builder import Function, Vector, element_type
from minigrad.compiler.codegen.functions import FUNCTIONS
from minigrad.compiler.expr import ELEMENTWISE, DType, Ints
from minigrad.compiler.loops import Loop, Store, Term, View
from minigrad.kernels.numba.runtime import table

Block = dict[int, int]  # how many cells, along each of some axes


class Operand(NamedTuple):
    dtype: DType
    strides: Ints


class Kernel(NamedTuple):
    """As a Loop, with the number of an operand in place of each view. Factors come first."""

    shape: Ints
    kept: int  # how many axes, from the first, are not summed
    operands: tuple[Operand, ...]
    terms: tuple[Term, ...]
    stores: tuple[Store, ...]
    factors: int  # none; or two, of a product; or those and its gate
    is_serial: bool

    @property
    def cycles(self) -> float:
        """On one thread, roughly."""
        each = sum(ELEMENTWISE.get(term.op, 1) for term in self.terms) + 2 * len(self.stores)
        if not self.factors:
            return math.prod(self.shape) * each / 8
        return math.prod(self.shape) / 16 + math.prod(self.shape[: self.kept]) * each / 8


def without_addresses(loop: Loop) -> tuple[Kernel, list[View]]:
    """For a loop that has been collapsed. Also gives the view that each operand stands for."""
    others = list(dict.fromkeys([*loop.reads()[len(loop.factors) :], *loop.writes()]))
    number = {view: k for k, view in enumerate(others, len(loop.factors))}
    terms = (t._replace(detail=number[t.detail]) if t.op == "load" else t for t in loop.terms)
    stores = (store._replace(view=number[store.view]) for store in loop.stores)
    views = [*loop.factors, *others]
    operands = tuple(Operand(view.buffer.dtype, view.strides) for view in views)
    kept = len(loop.shape) - len(loop.summed)
    parts = operands, tuple(terms), tuple(stores), len(loop.factors), loop.is_serial
    return Kernel(loop.shape, kept, *parts), views


class KernelFunction(Function):
    """`entry(row, task)`, which does its share of the work that a row of the table describes."""

    def __init__(self, kernel: Kernel) -> None:
        super().__init__()
        self.kernel = kernel
        self.pointers = []
        for k, operand in enumerate(kernel.operands):
            slot = self.word("%row", table.OPERANDS + 2 * k)
            address = self.integer(
                "add", self.word(slot), self.word("%row", table.OPERANDS + 2 * k + 1)
            )
            kind = element_type(operand.dtype, True)
            self.pointers.append(self.value(f"inttoptr i64 {address} to {kind}*"))

    def word(self, address: str, index: int = 0) -> str:
        pointer = self.value(f"inttoptr i64 {self.integer('add', address, 8 * index)} to i64*")
        return self.value(f"load i64, i64* {pointer}")

    def share(self, units: int) -> tuple[str | int, str | int]:
        """This task's range of so many units. It is never empty, as there are no more tasks."""
        if units == 1:
            return 0, 1
        tasks, ends = self.word("%row", table.TASKS), ("%task", self.integer("add", "%task", 1))
        start, stop = (self.integer("udiv", self.integer("mul", k, units), tasks) for k in ends)
        return start, stop

    def moved(self, pointers: Sequence[str], axis: int, steps: str | int, by: int = 1) -> list[str]:
        """The operands' pointers, `steps * by` further along an axis."""
        operands = zip(pointers, self.kernel.operands)
        return [self.advance(p, x.dtype, steps, by * x.strides[axis]) for p, x in operands]

    def places(
        self, pointer: str, operand: int, block: Block, offsets: Vector | None = None
    ) -> tuple[str, Sequence[str | int]]:
        (dtype, strides), places = self.kernel.operands[operand], [0]
        for axis, count in block.items():
            places = [place + k * strides[axis] for place in places for k in range(count)]
        if offsets is None:
            return pointer, places
        if offsets.is_uniform:
            return self.advance(pointer, dtype, offsets.lane(0)), places
        return pointer, [self.integer("add", offsets.lane(k), n) for k, n in enumerate(places)]

    def body(
        self, pointers: Sequence[str], block: Block, product: Vector | None = None
    ) -> list[Vector]:
        """Work out the terms for a block of cells, one to a lane, and make the plain stores."""
        lanes = math.prod(block.values())
        values: list[Vector] = []
        for op, dtype, numbers, detail in self.kernel.terms:
            args = [values[k] for k in numbers]
            if op == "load":
                at, places = self.places(pointers[detail], detail, block, *args)
                values.append(self.load(at, dtype, places))
            elif op == "constant":
                values.append(self.constant(np.frombuffer(detail, dtype)[0], dtype, lanes))
            elif op == "product":
                assert product is not None
                values.append(product)
            else:
                values.append(_apply(op, dtype, args))
                values[-1].is_uniform = all(arg.is_uniform for arg in args)
        for operand, term, how, offsets in self.kernel.stores:
            if how == "set":
                moves = None if offsets is None else values[offsets]
                at, places = self.places(pointers[operand], operand, block, moves)
                self.store(at, values[term], places)
        return values

    def text(self, name: str) -> str:
        head = f"define i64 @{name}(i64 %row, i64 %task) nounwind {{"
        return "\n".join([head, "entry:", *self.lines, "ret i64 0", "}"])


def _apply(op: str, dtype: DType, args: list[Vector]) -> Vector:
    if op == "cast":
        return args[0].astype(dtype)
    return FUNCTIONS[op](*args) if op in FUNCTIONS else args[0].binary(op, args[1])
