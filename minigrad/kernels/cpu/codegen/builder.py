"""Writing one LLVM function: its instructions, its loops, and vectors with Python's operators."""

from __future__ import annotations

import math
import struct
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from minigrad.compiler.expr import DType

BOOL, BYTE = np.dtype(bool), np.dtype(np.uint8)
_INSTRUCTIONS = {  # for floats, ints, unsigned ints and bools
    "add": ("fadd", "add", "add", "or"),
    "subtract": ("fsub", "sub", "sub", "xor"),
    "multiply": ("fmul", "mul", "mul", "and"),
    "divide": ("fdiv",) * 4,
    "bitwise_and": ("and",) * 4,
    "bitwise_or": ("or",) * 4,
    "bitwise_xor": ("xor",) * 4,
    "shift_left": ("shl",) * 4,
    "shift_right": ("", "ashr", "lshr", ""),
    "equal": ("fcmp oeq", "icmp eq", "icmp eq", "icmp eq"),
    "not_equal": ("fcmp une", "icmp ne", "icmp ne", "icmp ne"),  # NaN equals nothing
    "less": ("fcmp olt", "icmp slt", "icmp ult", "icmp ult"),
    "less_equal": ("fcmp ole", "icmp sle", "icmp ule", "icmp ule"),
    "greater": ("fcmp ogt", "icmp sgt", "icmp ugt", "icmp ugt"),
    "greater_equal": ("fcmp oge", "icmp sge", "icmp uge", "icmp uge"),
}


def element_type(dtype: DType, in_memory: bool = False) -> str:
    if dtype.kind == "f":
        return "float" if dtype.itemsize == 4 else "double"
    return "i1" if dtype.kind == "b" and not in_memory else f"i{8 * dtype.itemsize}"


def _operator(name: str, swapped: bool = False) -> Callable[[Vector, Any], Vector]:
    def method(self: Vector, other: Any) -> Vector:
        other = self.like(other)
        return other.binary(name, self) if swapped else self.binary(name, other)

    return method


class Vector:
    """So many lanes of one dtype, in registers."""

    def __init__(self, function: Function, name: str, dtype: DType, lanes: int) -> None:
        self.function, self.name, self.dtype, self.lanes = function, name, dtype, lanes
        self.type = f"<{lanes} x {element_type(dtype)}>"
        self.is_uniform = False  # whether all lanes are known to hold one value

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def new(self, instruction: str, dtype: Any = None) -> Vector:
        dtype = self.dtype if dtype is None else np.dtype(dtype)
        return Vector(self.function, self.function.value(instruction), dtype, self.lanes)

    def like(self, value: Any) -> Vector:
        if isinstance(value, Vector):
            return value
        return self.function.constant(value, self.dtype, self.lanes)

    def binary(self, op: str, other: Vector) -> Vector:
        instruction = _INSTRUCTIONS[op]["fiub".index(self.dtype.kind)]
        dtype = BOOL if "cmp" in instruction else self.dtype
        return self.new(f"{instruction} {self}, {other.name}", dtype)

    __add__ = __radd__ = _operator("add")
    __mul__ = __rmul__ = _operator("multiply")
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", True)
    __and__, __or__ = _operator("bitwise_and"), _operator("bitwise_or")
    __lshift__, __rshift__ = _operator("shift_left"), _operator("shift_right")
    __lt__, __gt__ = _operator("less"), _operator("greater")
    equals, differs = _operator("equal"), _operator("not_equal")

    def __neg__(self) -> Vector:
        return self.new(f"fneg {self}") if self.dtype.kind == "f" else 0 - self

    def __abs__(self) -> Vector:
        if self.dtype.kind == "f":
            return self.intrinsic("fabs")
        return (self < 0).select(-self, self) if self.dtype.kind == "i" else self

    def select(self, x: Any, y: Any) -> Vector:
        """`np.where(self, x, y)`. One of the two may be a number."""
        chosen: Vector = x if isinstance(x, Vector) else y
        return chosen.new(f"select {self}, {chosen.like(x)}, {chosen.like(y)}")

    def intrinsic(self, name: str, *others: Any) -> Vector:
        operands = [self, *map(self.like, others)]
        name = f"@llvm.{name}.v{self.lanes}f{8 * self.dtype.itemsize}"
        types = ", ".join([self.type] * len(operands))
        self.function.declarations.add(f"declare {self.type} {name}({types})")
        return self.new(f"call {self.type} {name}({', '.join(map(str, operands))})")

    def multiply_add(self, factor: Any, term: Any) -> Vector:
        return self.intrinsic("fmuladd", factor, term)

    def convert(self, instruction: str, dtype: Any) -> Vector:
        target = f"<{self.lanes} x {element_type(np.dtype(dtype))}>"
        return self.new(f"{instruction} {self} to {target}", dtype)

    def astype(self, dtype: DType) -> Vector:
        old, growth = self.dtype.kind, dtype.itemsize - self.dtype.itemsize
        if dtype == self.dtype or (dtype.kind == "b" and old != "b"):
            return self if dtype == self.dtype else self.differs(0)
        if dtype.kind == "f":
            between_floats = "fpext" if growth > 0 else "fptrunc"
            return self.convert({"f": between_floats, "i": "sitofp"}.get(old, "uitofp"), dtype)
        if growth > 0 or old == "b":
            return self.convert("sext" if old == "i" else "zext", dtype)
        return self.convert("trunc" if growth else "bitcast", dtype)

    def shuffle(self, lanes: Sequence[int | str], other: Vector | None = None) -> Vector:
        """These lanes, of this vector and `other` laid end to end."""
        if self.dtype == BOOL:  # With AVX-512, LLVM 14 aborts on a shuffle of bits that it knows.
            return self.astype(BYTE).shuffle(lanes, (other or self).astype(BYTE)).astype(BOOL)
        mask = f"<{len(lanes)} x i32> <{', '.join(f'i32 {lane}' for lane in lanes)}>"
        name = self.function.value(f"shufflevector {self}, {other or self}, {mask}")
        return Vector(self.function, name, self.dtype, len(lanes))

    def permuted(self, lanes: Sequence[int | str]) -> Vector:
        return self if list(lanes) == list(range(self.lanes)) else self.shuffle(lanes)

    def resized(self, lanes: int) -> Vector:
        """Its first lanes; or all of them, and then lanes of no meaning."""
        return self.permuted([k if k < self.lanes else "undef" for k in range(lanes)])

    def lane(self, index: int) -> str:
        return self.function.value(f"extractelement {self}, i32 {index}")


def joined(vectors: Sequence[Vector]) -> Vector:
    """End to end."""
    if len(vectors) == 1:
        return vectors[0]
    half = (len(vectors) + 1) // 2
    first, rest = joined(vectors[:half]), joined(vectors[half:])
    return first.shuffle(range(first.lanes + rest.lanes), rest.resized(first.lanes))


def _runs(places: Sequence[Any]) -> tuple[Sequence[Any], int, list[int]]:
    """The places as equal runs of neighbours: the starts, the length, and each place's position.

    Places that are known only at run time are taken one by one.
    """
    is_known = all(isinstance(place, int) for place in places)
    distinct = sorted(set(places)) if is_known else [*dict.fromkeys(places)]
    breaks = (k for k, (a, b) in enumerate(pairwise(distinct), 1) if not is_known or b > a + 1)
    length, index = math.gcd(len(distinct), *breaks), {x: k for k, x in enumerate(distinct)}
    return distinct[::length], length, [index[place] for place in places]


LoopBody = Callable[[Any, list[Vector]], list[Vector] | None]


class Function:
    """Integers and pointers are plain names; a pointer's dtype is given where it is used."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.declarations: set[str] = set()
        self.block, self.count = "entry", 0

    def name(self) -> str:
        self.count += 1
        return f"v{self.count}"

    def value(self, instruction: str) -> str:
        self.lines.append(f"%{self.name()} = {instruction}")
        return f"%v{self.count}"

    def integer(self, op: str, a: str | int, b: str | int) -> str:
        return self.value(f"{op} i64 {a}, {b}")

    def smaller(self, a: str | int, b: str | int) -> str:
        return self.value(f"select i1 {self.integer('icmp slt', a, b)}, i64 {a}, i64 {b}")

    def constant(self, value: Any, dtype: DType, lanes: int) -> Vector:
        number = dtype.type(value)
        text = f"0x{struct.pack('>d', number).hex()}" if dtype.kind == "f" else str(int(number))
        elements = ", ".join([f"{element_type(dtype)} {text}"] * lanes)
        vector = Vector(self, f"<{elements}>", dtype, lanes)
        vector.is_uniform = True
        return vector

    def advance(self, pointer: str, dtype: DType, steps: str | int, stride: int = 1) -> str:
        if not stride or not steps:
            return pointer
        kind = element_type(dtype, True)
        count = steps * stride if isinstance(steps, int) else self.integer("mul nsw", steps, stride)
        return self.value(f"getelementptr inbounds {kind}, {kind}* {pointer}, i64 {count}")

    def load(self, pointer: str, dtype: DType, places: Sequence[str | int]) -> Vector:
        """The elements that lie at `places` after `pointer`."""
        kind, held = element_type(dtype, True), BYTE if dtype == BOOL else dtype
        starts, length, order = _runs(places)
        pointers = [self._at(pointer, dtype, start, length) for start in starts]
        names = [self.value(f"load <{length} x {kind}>, {run}, align 1") for run in pointers]
        runs = [Vector(self, name, held, length) for name in names]
        result = joined(runs).permuted(order).astype(dtype)
        result.is_uniform = len(set(places)) == 1
        return result

    def store(self, pointer: str, vector: Vector, places: Sequence[str | int]) -> None:
        vector = vector.astype(BYTE) if vector.dtype == BOOL else vector
        starts, length, order = _runs(places)
        lanes = {place: lane for lane, place in enumerate(order)}
        vector = vector.permuted([lanes[place] for place in range(len(lanes))])
        for k, start in enumerate(starts):
            run = vector.permuted(range(k * length, (k + 1) * length))
            target = self._at(pointer, run.dtype, start, length)
            self.lines.append(f"store {run}, {target}, align 1")

    def _at(self, pointer: str, dtype: DType, place: str | int, lanes: int) -> str:
        """A pointer to a vector, with its type."""
        kind, start = element_type(dtype, True), self.advance(pointer, dtype, place)
        wanted = f"<{lanes} x {kind}>*"
        return f"{wanted} {self.value(f'bitcast {kind}* {start} to {wanted}')}"

    def branch(self, operands: str, block: str) -> None:
        """End the current block with a branch, and start `block`."""
        self.lines += [f"br {operands}", f"{block}:"]
        self.block = block

    def loop(
        self, start: str | int, stop: str | int, body: LoopBody, carried: Sequence[Vector] = ()
    ) -> list[Vector]:
        """`for i in range(start, stop): carried = body(i, carried)`

        If its ends are known only at run time, it runs at least once.
        """
        if isinstance(start, int) and stop in (start, start + 1):
            return list(carried) if stop == start else body(start, list(carried)) or []
        # Between blocks, LLVM would take apart a vector whose length is no power of two.
        sizes = [x.lanes for x in carried]
        carried = [x.resized(1 << (x.lanes - 1).bit_length()) for x in carried]
        before, head, end, index = self.block, self.name(), self.name(), f"%{self.name()}"
        current = [Vector(self, f"%{self.name()}", x.dtype, x.lanes) for x in carried]
        self.branch(f"label %{head}", head)
        at = len(self.lines)
        self.lines.append("")  # for the phi nodes, whose second values are yet to come
        updated = body(index, [*map(Vector.resized, current, sizes)]) or []
        updated = [x.resized(wide.lanes) for x, wide in zip(updated, current)]
        following = self.integer("add nuw nsw", index, 1)
        phis = [(index, "i64", start, following)]
        phis += [(x.name, x.type, a.name, b.name) for x, a, b in zip(current, carried, updated)]
        self.lines[at] = "\n".join(
            f"{name} = phi {kind} [{first}, %{before}], [{later}, %{self.block}]"
            for name, kind, first, later in phis
        )
        goes_on = self.integer("icmp ne", following, stop)
        self.branch(f"i1 {goes_on}, label %{head}, label %{end}", end)
        return [*map(Vector.resized, updated, sizes)]

    def when(self, a: str | int, test: str, b: str | int, body: Callable[[], object]) -> None:
        """Run `body` if `a` is "eq" to `b`, or "slt" (less)."""
        then, end, holds = self.name(), self.name(), self.integer(f"icmp {test}", a, b)
        self.branch(f"i1 {holds}, label %{then}, label %{end}", then)
        body()
        self.branch(f"label %{end}", end)
