"""The roofline model of a machine: an op waits for the slower of arithmetic and memory."""

from __future__ import annotations

import functools
import math
import numbers
import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from minigrad.autograd.interpreter import Evaluator
from minigrad.autograd.tensor import Tensor
from minigrad.kernels import use_kernels
from minigrad.ops.nn.linear import linear


@dataclass(frozen=True)
class Hardware:
    """How fast a machine computes and moves data, and what it spends on starting an op.

    >>> slow = mg.Hardware(flops_per_second=100, bytes_per_second=1e6, seconds_per_op=0.02)
    >>> mg.estimate(mg.matmul, mg.Spec((2, 3)), mg.Spec((3, 4))).seconds(slow)
    0.5
    """

    flops_per_second: float
    bytes_per_second: float
    seconds_per_op: float = 0.0

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if not isinstance(value, numbers.Real):
                raise TypeError(f"Hardware: {name} must be a number, got {value!r}.")
        if not (self.flops_per_second > 0 and self.bytes_per_second > 0):
            raise ValueError(f"Hardware: both rates must be above 0, got {self}.")
        if not 0 <= self.seconds_per_op < math.inf:
            raise ValueError(f"Hardware: seconds_per_op must be finite and at least 0, got {self}.")

    @staticmethod
    @functools.cache
    def measure() -> Hardware:
        """This machine, timed on the float32 kernels that layers use. Later calls reuse it."""
        square, tiny = (Tensor(np.ones((n, n), np.float32)) for n in (384, 4))
        a, b = (Tensor(np.ones(1 << 22, np.float32)) for _ in range(2))  # beyond most caches
        with Evaluator(), use_kernels("auto"):
            return Hardware(
                flops_per_second=2 * 384**3 / _quickest(lambda: linear(square, square)),
                bytes_per_second=3 * a.data.nbytes / _quickest(lambda: a + b),
                seconds_per_op=_quickest(lambda: linear(tiny, tiny)),
            )


def _quickest(run: Callable[[], object], patience: float = 0.06) -> float:
    """The shortest of many runs: other programs can only ever slow one down."""
    run()  # It may have to load a kernel.
    times: list[float] = []
    deadline = time.perf_counter() + patience
    while len(times) < 3 or time.perf_counter() < deadline:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return min(times)
