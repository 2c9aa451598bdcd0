"""One op's formula, compiled for the layouts of its inputs and run without `mg.jit`."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from minigrad.autograd.device import cupy, to_card
from minigrad.compiler import views
from minigrad.compiler.expr import DType, Expr, Ints, memory_order
from minigrad.compiler.schedule import Schedule
from minigrad.compiler.target import BadValue
from minigrad.kernels.cuda import driver
from minigrad.kernels.cuda.launches import Source, offset_of

ALIGNMENT = 16  # bytes


class Layout(NamedTuple):
    """How an array on the card lies, in bytes."""

    shape: Ints
    strides: Ints
    dtype: DType
    shift: int  # past an aligned address

    def expr(self) -> Expr:
        """A view of a new input, which starts at that address."""
        size = self.dtype.itemsize
        span = 1 + sum((n - 1) * abs(stride) for n, stride in zip(self.shape, self.strides)) // size
        memory = Expr("input", (), (span + self.shift // size,), self.dtype)
        return views.view(memory, self.shape, [s // size for s in self.strides], self.shift // size)


def layout_of(array: Any) -> Layout:
    return Layout(array.shape, array.strides, array.dtype, array.data.ptr % ALIGNMENT)


class Alone:
    """Computes `results` from the arrays that `inputs` stand for. Make it inside their Build."""

    def __init__(self, inputs: Sequence[Expr], results: Sequence[Expr]) -> None:
        orders = [memory_order(y.strides) for y in results]  # Results stay as they come to lie.
        self.restores = [np.argsort(order).tolist() for order in orders]
        outputs = [y.transpose(order) for y, order in zip(results, orders)]
        self.schedule, source = Schedule([*map(views.base_of, inputs)], outputs), Source()
        self.launches = source.add(self.schedule.waves)
        self.constants = [to_card(x.array) for x in self.schedule.outside if x.array is not None]
        self.start = source.load()

    def run(self, arrays: Sequence[Any]) -> list[Any]:
        """It waits for the card only if it has values to check."""
        block = cupy().empty(self.schedule.block_size + 1, np.uint8)
        outputs = [cupy().empty(y.shape, y.dtype) for y in self.schedule.outputs]
        flag = driver.pinned((1,), bool) if self.schedule.has_checks else None
        slots = [x.data.ptr // ALIGNMENT * ALIGNMENT for x in (block, *arrays, *outputs)]
        slots += [0 if flag is None else flag.ctypes.data, *(x.data.ptr for x in self.constants)]
        for launch in self.launches:
            places = (slots[at[0].slot] + offset_of(at) for at in launch.places)
            self.start(launch, [0, *places], None)
        if flag is not None:
            driver.wait()
            if flag[0]:
                raise BadValue
        return [y.transpose(order) if order else y for y, order in zip(outputs, self.restores)]
