"""One op's formula, compiled for the layouts of its inputs and run without `mg.jit`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from minigrad.autograd.device import cupy, to_card
from minigrad.compiler import views
from minigrad.compiler.expr import DType, Expr, Ints, memory_order
from minigrad.compiler.schedule import Schedule
from minigrad.compiler.target import BadValue
from minigrad.kernels.cuda import driver
from minigrad.kernels.cuda.launches import Source

ALIGNMENT = 16  # bytes


def layout_of(array: Any) -> tuple[Ints, Ints, DType, int]:
    """All that compiled code assumes of an array. Last is how far it is from being aligned."""
    return array.shape, array.strides, array.dtype, array.data.ptr % ALIGNMENT


def input_for(array: Any) -> Expr:
    """A view of a new input, which starts at the aligned address before the array."""
    shift, *strides = (n // array.itemsize for n in (array.data.ptr % ALIGNMENT, *array.strides))
    span = shift + 1 + sum((n - 1) * abs(stride) for n, stride in zip(array.shape, strides))
    return views.view(Expr("input", (), (span,), array.dtype), array.shape, strides, shift)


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
            self.start(launch, slots, 0, None)
        if flag is not None:
            driver.wait()
            if flag[0]:
                raise BadValue
        return [y.transpose(order) if order else y for y, order in zip(outputs, self.restores)]
