"""The roofline model of a machine: an op waits for the slower of arithmetic and memory."""

from __future__ import annotations

import functools
import math
import numbers
import timeit
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from minigrad.costs.steps import Step
from minigrad.engine import CPU, Evaluator, Tensor, read_device
from minigrad.frontend import expect, require
from minigrad.kernels import use_kernels
from minigrad.kernels.cuda import driver
from minigrad.ops import functions
from minigrad.ops.activation import gelu_grad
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
            expect("Hardware", isinstance(value, numbers.Real), f"a number as {name}", value)
            if name == "seconds_per_op":
                require("Hardware", 0 <= value < math.inf, name, "finite and at least 0", value)
            else:
                require("Hardware", value > 0, name, "above 0", value)

    @staticmethod
    @functools.cache
    def measure(device: str = "cpu") -> Hardware:
        """This machine's CPU or card, timed on layers' float32 kernels. Later calls reuse it."""
        on_cpu = read_device("Hardware.measure", device) == CPU
        side, cells = (384, 1 << 22) if on_cpu else (1024, 1 << 24)  # beyond most caches

        wait: Callable[[], object] = driver.wait

        def seconds(run: Callable[[], object]) -> float:
            return _quickest(run if on_cpu else lambda: (run(), wait()))

        with Evaluator(), use_kernels("auto"):
            square, tiny = (functions.ones((n, n), np.float32, device=device) for n in (side, 4))
            a, b = (functions.ones(cells, np.float32, device=device) for _ in range(2))
            return (MeasuredHardware if on_cpu else Hardware)(
                flops_per_second=2 * side**3 / seconds(lambda: linear(square, square)),
                bytes_per_second=3 * a.data.nbytes / seconds(lambda: a + b),
                seconds_per_op=seconds(lambda: linear(tiny, tiny)),
            )


class MeasuredHardware(Hardware):
    """This machine. Here more is known than the three rates: how minigrad's own ops run on it."""


# What the Python round an op takes within a model, in multiples of `seconds_per_op`. Some ops have
# more arguments to check, arrays to lay out and a kernel to plan. These, and EFFICIENCY, were set
# from the models of `python -m benchmarks.roofline`.
_STARTS = {
    9: "conv conv1d conv2d conv3d depthwise_conv2d conv_transpose1d conv_transpose2d "
    "batch_norm batch_norm_eval",
    8: "conv_grad_input conv_grad_weight max_pool1d max_pool2d max_pool3d max_pool_grad "
    "avg_pool1d avg_pool2d avg_pool3d avg_pool_grad",
    6: "batch_norm_sums normalise_sums normalise_grad",
    4: "cross_entropy cross_entropy_slope softmax log_softmax update conv_grad_bias "
    "gelu gelu_grad softmax_grad standardise standardise_grad",
    3: "gru_cell lstm_cell lstm_cell_grad conv_grad_clamp clamp_grad mean",
    2: "linear recurrent_linear matmul relu relu6 sum",
    0.7: "reshape transpose broadcast_to getitem",
}
START = {op: multiple for multiple, ops in _STARTS.items() for op in ops.split()}
USUAL_START, UPKEEP_START = 1.2, 0.7
EFFICIENCY = 0.7  # the share of a square product's speed that the shapes of real layers reach


def seconds_of(steps: Sequence[Step], hardware: Hardware) -> float:
    def seconds(step: Step) -> float:
        computing = step.flops / hardware.flops_per_second
        moving = step.bytes / hardware.bytes_per_second
        starting = step.calls * hardware.seconds_per_op
        if not isinstance(hardware, MeasuredHardware):
            return float(max(computing, moving) + starting) if step.counted else 0.0
        busy = max(computing / EFFICIENCY, moving, step.bytes * _seconds_per_byte(step.op))
        usual = USUAL_START if step.counted else UPKEEP_START
        return float(busy + starting * START.get(step.op, usual))

    return math.fsum(map(seconds, steps))


# NumPy computes these on one core, and most in several passes, so they stay far below the roof.
_SLOW = {"cos", "exp", "sin", "tanh", "sigmoid", "softmax", "log_softmax"}
_SLOW |= {"elu", "gelu", "gelu_grad", "leaky_relu", "softplus"}


@functools.cache
def _seconds_per_byte(op: str) -> float:
    if op not in _SLOW:
        return 0.0
    x = Tensor(np.random.default_rng(0).standard_normal((512, 128), np.float32))
    function = functools.partial(gelu_grad, x) if op == "gelu_grad" else getattr(functions, op)
    with Evaluator():
        return _quickest(lambda: function(x), 0.01) / (2 * x.data.nbytes)


def _quickest(run: Callable[[], object], patience: float = 0.06) -> float:
    """The shortest of many runs: other programs can only ever slow one down."""
    run()  # It may have to load a kernel.
    repeats = max(3, int(patience / timeit.timeit(run, number=1)))
    return min(timeit.repeat(run, number=1, repeat=repeats))
