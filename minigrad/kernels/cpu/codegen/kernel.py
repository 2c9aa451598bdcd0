"""What the code of all kinds of loop has in common."""

import math
from collections.abc import Sequence

import numpy as np

from minigrad.compiler.expr import DType
from minigrad.compiler.kernel import Kernel
from minigrad.kernels.cpu import table
from minigrad.kernels.cpu.codegen.builder import Function, Vector, element_type
from minigrad.kernels.cpu.codegen.functions import FUNCTIONS

Block = dict[int, int]  # how many cells, along each of some axes
INDEX = np.dtype(np.int64)


class KernelFunction(Function):
    """`entry(job, task)`, which does its share of the work that a row of the table describes."""

    units: int  # the most tasks that it can be cut into

    def __init__(self, kernel: Kernel) -> None:
        super().__init__()
        self.kernel = kernel
        self.pointers = []
        row, slots = self.word("%job", table.ROW), self.word("%job", table.SLOTS)
        for k, operand in enumerate(kernel.operands):
            slot, offset = (self.word(row, table.OPERANDS + 2 * k + n) for n in range(2))
            address = self.integer("add", self.word(slots, slot), offset)
            kind = element_type(operand.dtype, True)
            self.pointers.append(self.value(f"inttoptr i64 {address} to {kind}*"))

    def word(self, address: str, index: str | int) -> str:
        words = self.value(f"inttoptr i64 {address} to i64*")
        return self.load(words, INDEX, [index]).lane(0)

    def share(self, units: int) -> tuple[str | int, str | int]:
        """This task's range of so many units. It is never empty, as there are no more tasks."""
        if units == 1:
            return 0, 1
        tasks, ends = self.word("%job", table.TASKS), ("%task", self.integer("add", "%task", 1))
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

    def index(self, pointer: str, operand: int, block: Block, dtype: DType) -> Vector:
        """How far each lane is from the start of an operand, whose elements are bytes."""
        ends = [self.value(f"ptrtoint i8* {p} to i64") for p in (pointer, self.pointers[operand])]
        first = self.value(f"bitcast i64 {self.integer('sub', *ends)} to <1 x i64>")
        _, places = self.places(pointer, operand, block)
        lanes = Vector(self, f"<{', '.join(f'i64 {k}' for k in places)}>", INDEX, len(places))
        starts = Vector(self, first, INDEX, 1).shuffle([0] * len(places))
        return starts.astype(dtype) + lanes.astype(dtype)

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
            elif op == "index":
                values.append(self.index(pointers[detail], detail, block, dtype))
            elif op == "constant":
                values.append(self.constant(np.frombuffer(detail, dtype)[0], dtype, lanes))
            elif op == "product":
                assert product is not None
                values.append(product)
            else:
                values.append(_apply(op, dtype, args))
                values[-1].is_uniform = all(arg.is_uniform for arg in args)
        for operand, term, how, offsets in self.kernel.stores:
            if how in ("set", "scatter"):
                value, moves = values[term], None if offsets is None else values[offsets]
                at, places = self.places(pointers[operand], operand, block, moves)
                if how == "scatter":  # It runs as one task, so nothing comes between these.
                    value = self.load(at, value.dtype, places) + value
                self.store(at, value, places)
        return values

    def text(self, name: str) -> str:
        head = f"define i64 @{name}(i64 %job, i64 %task) nounwind {{"
        lines = [head, "entry:", *self.lines, "ret i64 0", "}"]
        return "\n".join(lines + sorted(self.declarations))


def _apply(op: str, dtype: DType, args: list[Vector]) -> Vector:
    if op == "cast":
        return args[0].astype(dtype)
    return FUNCTIONS[op](*args) if op in FUNCTIONS else args[0].binary(op, args[1])
