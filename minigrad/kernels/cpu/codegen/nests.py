"""The code of elementwise loops and reductions: a nest of loops, with one axis in a vector."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from minigrad.compiler.kernel import RUNNING, Kernel, identity
from minigrad.kernels.cpu import processor
from minigrad.kernels.cpu.codegen.builder import Vector
from minigrad.kernels.cpu.codegen.kernel import Block, KernelFunction

MOST_NARROW = 64  # values that one lane may add up in float32
LEAST_UNITS = 4
LONGEST_TURN = 20_000_000  # cycles


class Nest(KernelFunction):
    def __init__(self, kernel: Kernel) -> None:
        super().__init__(kernel)
        shape, summed = kernel.shape, range(kernel.kept, len(kernel.shape))
        self.axis = _vector_axis(kernel)
        self.width = processor.REGISTER_BYTES // 2  # With two registers, a long chain stalls less.
        if self.axis is not None and self.axis in summed:
            self.width = min(self.width, 1 << (shape[self.axis] - 1).bit_length())
        self.steps = {} if self.axis is None else {self.axis: self.width}
        across = _across(kernel, self.axis)
        if self.axis is not None and across is not None:
            height = min(8, shape[across])  # of a block, which is transposed in registers
            self.steps = {across: height, self.axis: 4 if height == 8 else 8}
        self.kept, self.summed = (
            sorted(axes, key=lambda axis: (axis == self.axis, axis == across))
            for axes in (range(kernel.kept), summed)
        )
        # Tasks share the first axis, unless its turns are few, or so long as to hold up Ctrl-C.
        least = max(LEAST_UNITS, kernel.cycles / LONGEST_TURN)
        short = (i for i in self.kept if self.turns(i) >= least)
        self.shared = next(short, max(self.kept, key=self.turns, default=None))
        self.units = 1 if kernel.scatters or self.shared is None else self.turns(self.shared) or 1
        self.outer(self.kept, self.pointers, {})

    def turns(self, axis: int) -> int:
        return self.kernel.shape[axis] // self.steps.get(axis, 1)

    def outer(self, axes: Sequence[int], pointers: Sequence[str], block: Block) -> None:
        """Loop over the axes that are kept."""
        if not axes:
            (self.reduce if self.summed else self.body)(pointers, block)
            return
        axis, turns, step = axes[0], self.turns(axes[0]), self.steps.get(axes[0], 1)
        is_shared = axis == self.shared and self.units > 1
        start, stop = self.share(turns) if is_shared else (0, turns)

        def turn(index: Any, count: int) -> None:
            self.outer(axes[1:], self.moved(pointers, axis, index, step), {**block, axis: count})

        self.loop(start, stop, lambda index, _: turn(index, step))
        if rest := self.kernel.shape[axis] % step:
            self.when(stop, "eq", turns, lambda: turn(turns, rest))

    def reduce(self, pointers: Sequence[str], block: Block) -> None:
        kernel, is_across = self.kernel, self.axis in self.summed
        lanes = self.width if is_across else math.prod(block.values())
        count = math.prod(kernel.shape[kernel.kept :]) // (lanes if is_across else 1)
        totals = []
        for store in kernel.stores:
            dtype = kernel.terms[store.term].dtype
            if store.how == "add" and dtype.kind == "f" and count > MOST_NARROW:
                dtype = np.dtype(np.float64)
            totals.append(self.constant(identity(store.how, dtype), dtype, lanes))
        for store, total in zip(kernel.stores, self.inner(self.summed, pointers, totals)):
            if store.how in RUNNING:
                continue
            dtype = kernel.operands[store.view].dtype
            total = total.astype(np.promote_types(total.dtype, dtype))
            while is_across and total.lanes > 1:
                half = total.lanes // 2
                total = _combine(store.how, *(total.shuffle(range(k, k + half)) for k in (0, half)))
            at, places = self.places(pointers[store.view], store.view, block)
            self.store(at, total.astype(dtype), places)

    def inner(
        self, axes: Sequence[int], pointers: Sequence[str], totals: list[Vector], lanes: int = 0
    ) -> list[Vector]:
        """Loop over the summed axes. With `lanes`, only so many lanes get a value."""
        if not axes:
            width = totals[0].lanes
            block = {} if self.axis is None else {self.axis: lanes or width}
            values, updated = self.body(pointers, block), []
            for store, total in zip(self.kernel.stores, totals):
                value = values[store.term].astype(total.dtype)
                if lanes:
                    blank = value.like(identity(store.how, value.dtype))
                    value = value.shuffle([min(lane, lanes) for lane in range(width)], blank)
                updated.append(_combine(store.how, total, value))
                if store.how in RUNNING:
                    at, places = self.places(pointers[store.view], store.view, block)
                    self.store(at, updated[-1], places)
            return updated
        axis, turns = axes[0], self.turns(axes[0])
        step = self.width if axis == self.axis else 1

        def turn(index: Any, totals: list[Vector], lanes: int = 0) -> list[Vector]:
            return self.inner(axes[1:], self.moved(pointers, axis, index, step), totals, lanes)

        totals = self.loop(0, turns, turn, totals)
        rest = self.kernel.shape[axis] % step
        return turn(turns, totals, rest) if rest else totals


def _vector_axis(kernel: Kernel) -> int | None:
    """The axis along which a vector does the work in the fewest cycles."""
    cells, results = math.prod(kernel.shape), math.prod(kernel.shape[: kernel.kept])
    lookups = [term.args[0] for term in kernel.terms if term.op == "load" and term.args]
    indices = (kernel.terms[k] for k in lookups)
    tables = [kernel.operands[term.detail] for term in indices if term.op == "load"]

    def cycles(axis: int) -> float:
        lanes = kernel.shape[axis] / math.ceil(kernel.shape[axis] / 8)
        scattered = sum(x.strides[axis] not in (0, 1) for x in kernel.operands)
        scattered += sum(table.strides[axis] != 0 for table in tables)
        across = 10 * results * (axis >= kernel.kept)
        return 8 * kernel.cycles / lanes + cells * scattered + across

    is_running = any(store.how in RUNNING for store in kernel.stores)
    axes = range(kernel.kept if is_running else len(kernel.shape))
    if kernel.scatters:  # two lanes must not meet in one cell
        target = kernel.operands[kernel.stores[0].view]
        return next((axis for axis in axes if target.strides[axis] == 1), None)
    return min(reversed(axes), key=cycles, default=None)


def _across(kernel: Kernel, axis: int | None) -> int | None:
    """A second axis for the vector, if operands that are scattered along the first lie along it."""
    has_lookups = any(term.op == "load" and term.args for term in kernel.terms)
    if axis is None or kernel.kept < len(kernel.shape) or kernel.scatters or has_lookups:
        return None
    scattered = [x.strides for x in kernel.operands if abs(x.strides[axis]) > 1]
    sizes = enumerate(kernel.shape)  # A short axis counts if its runs lie end to end.
    votes = [sum(s[i] == 1 and (n >= 8 or s[axis] == n) for s in scattered) for i, n in sizes]
    return votes.index(max(votes)) if any(votes) else None


def _combine(how: str, total: Vector, value: Vector) -> Vector:
    if how in ("add", *RUNNING):
        return total * value if how == "cumprod" else total + value
    best = (value > total if how == "max" else value < total).select(value, total)
    return value.differs(value).select(value, best) if value.dtype.kind == "f" else best
