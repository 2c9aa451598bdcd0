"""The ops behind pooling, in any number of dimensions.

Once the winners are known, both poolings are linear. So each comes as a pair of ops that are one
another's transpose, and one another's backward rule.
"""

import functools
import math
from collections.abc import Callable
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from minigrad.compiler.formula import floats
from minigrad.engine import RUN, Array, Shape, Size, Spec, map_outputs
from minigrad.kernels import Window, choose
from minigrad.kernels.tables import cached
from minigrad.ops.batching import Call, merge_batch, split_batch
from minigrad.ops.nn.layout import from_last, join_shape, split_shape, to_last
from minigrad.ops.registry import by_transpose, op, per_input_cell

Kernel = Callable[[ModuleType], Callable[..., Array]]  # picks one from a set


class Plan(NamedTuple):
    """All that one pooling and its gradients have in common, checked once."""

    window: Window
    channels_first: bool
    planar: bool  # whether the input's memory is channels-first too

    def run(self, kernel: Kernel, *images: Array, **more: Array) -> Array:
        """Call a kernel on arrays in the caller's layout, and give its results in that layout."""
        batch, _, channels = split_shape(images[0].shape, self.channels_first)
        work = batch * channels * math.prod(self.window.out_shape + self.window.size)
        kernels = choose(16 * work, images[0])  # NumPy takes many passes over the windows
        as_planes = self.planar and work and kernels.pools_planes(self.window)

        def given(x: Array) -> Array:  # as planes, each channel is an image of its own
            if as_planes:
                return kernels.contiguous(x).reshape(-1, *x.shape[2:], 1)
            return to_last(x, self.channels_first)

        def restored(y: Array) -> Array:
            if as_planes:
                return y.reshape(batch, channels, *y.shape[1:-1])
            return from_last(y, self.channels_first)

        out = kernel(kernels)(*map(given, images), self.window, **more)
        return tuple(map(restored, out)) if isinstance(out, tuple) else restored(out)

    def resized(self, x: Spec, spatial: Shape) -> Shape:
        batch, _, channels = split_shape(x.shape, self.channels_first)
        return join_shape(batch, spatial, channels, self.channels_first)


@op(saves=True, keeps=(), selects=True)
def max_pool(x: Array, *, plan: Plan) -> Array:
    return plan.run(lambda kernels: kernels.max_pool, x)


@max_pool.shape
def max_pool_shape(x: Spec, *, plan: Plan) -> tuple[Spec, Spec]:
    shape = plan.resized(x, plan.window.out_shape)
    return Spec(shape, x.dtype), Spec(shape, plan.window.tap_dtype)


max_pool.cost(lambda out, x, *, plan: out.size * (math.prod(plan.window.size) - 1))


@op(keeps=("winners",))
def max_pool_grad(y: Array, winners: Array, *, plan: Plan) -> Array:
    return plan.run(lambda kernels: kernels.max_pool_grad, y, winners)


max_pool.backward("x")(lambda grad, out, x, *, plan, saved: max_pool_grad(grad, saved, plan=plan))
max_pool_grad.cost(per_input_cell(1))


@op(flops=0, keeps=("winners",))
def max_pool_pick(x: Array, winners: Array, *, plan: Plan) -> Array:
    return plan.run(lambda kernels: kernels.max_pool_pick, x, winners)


max_pool_grad.backward("y")(by_transpose(max_pool_pick))
max_pool_pick.backward("x")(by_transpose(max_pool_grad))
max_pool_pick.shape(lambda x, winners, *, plan: Spec(winners.shape, x.dtype))


@cached
def _divisor(window: Window, include_padding: bool, dtype: np.dtype[Any]) -> Array:
    """How many cells each output averages."""
    return functools.reduce(np.multiply.outer, window.tap_counts(include_padding)).astype(dtype)


def _average(kernel: Kernel, x: Array, plan: Plan, include_padding: bool) -> Array:
    """Kernels on arrays add up a window's taps in turn, so a very large one would drift."""
    is_long = type(x) is np.ndarray and x.itemsize < 8 and math.prod(plan.window.size) > RUN
    wide = x.astype(np.float64) if is_long else x
    divisor = _divisor(plan.window, include_padding, wide.dtype)
    return plan.run(kernel, wide, divisor=divisor).astype(x.dtype, copy=False)


@op(keeps=())
def avg_pool(x: Array, *, plan: Plan, include_padding: bool) -> Array:
    return _average(lambda kernels: kernels.avg_pool, floats(x), plan, include_padding)


@avg_pool.shape
def avg_pool_shape(x: Spec, *, plan: Plan, include_padding: bool) -> Spec:
    return Spec(plan.resized(x, plan.window.out_shape), np.result_type(x.dtype, 0.0))


@op(keeps=())
def avg_pool_grad(y: Array, *, plan: Plan, include_padding: bool) -> Array:
    return _average(lambda kernels: kernels.avg_pool_grad, y, plan, include_padding)


avg_pool.backward("x")(by_transpose(avg_pool_grad))
avg_pool_grad.backward("y")(by_transpose(avg_pool))


@max_pool_grad.shape
@avg_pool_grad.shape
def pool_grad_shape(y: Spec, *winners: Spec, plan: Plan, **settings: Any) -> Spec:
    return Spec(plan.resized(y, plan.window.in_shape), y.dtype)


@avg_pool.cost
@avg_pool_grad.cost
def avg_pool_cost(out: Spec, x: Spec, *, plan: Plan, include_padding: bool) -> Size:
    return math.prod(plan.resized(x, plan.window.out_shape) + plan.window.size)


@max_pool.batch
@max_pool_grad.batch
@max_pool_pick.batch
@avg_pool.batch
@avg_pool_grad.batch
def pool_batch(call: Call) -> Any:
    out = call.run(*map(merge_batch, call.wholes()))
    return map_outputs(lambda y: split_batch(y, call.size, call.shape(0)[0]), out)
