"""Pooling of planes, the images of one channel, with neighbouring windows in the vector lanes.

A channels-first batch is a stack of planes, so it can be pooled as it lies. This serves the usual
case, windows side by side. A strip of them then covers one unbroken stretch of each of a few lines.
"""

import math
from typing import NamedTuple

import numpy as np

from minigrad.kernels.cpu.numba.runtime import simd
from minigrad.kernels.cpu.numba.runtime.jit import Input, Output, cut, inline, kernel
from minigrad.kernels.numpy.patches import grid
from minigrad.kernels.tables import cached
from minigrad.kernels.types import Array
from minigrad.kernels.window import Ints, Window, ceil_divide

WIDTH = 8  # windows in a strip
TASK = 1 << 15  # cells read
TAPS = np.arange(16, dtype=np.uint8)  # their numbers, in the largest window that is pooled here


@cached
def pools_planes(window: Window) -> bool:
    """Whether no windows overlap or meet padding, and a strip of them abut along the last axis.

    Each size of window compiles anew, so only the usual ones count.
    """
    is_inside = not any(map(any, window.margins))
    *others, size = window.size
    is_usual = size in (2, 3, 4) and math.prod(others) <= 4
    abut = window.stride[-1] == size and window.dilation[-1] == 1 and window.out_shape[-1] >= WIDTH
    return is_inside and is_usual and abut and not window.overlaps


class Strips(NamedTuple):
    """In each plane, the outputs from `targets[s]` on read the stretches at `corners[s] + offsets`.

    A line's last strip is moved back, to end within the line. Some windows are then done twice.
    """

    targets: Array
    corners: Array
    offsets: Ints
    tap_slots: Ints  # There for its length, the window's last size, which Numba compiles for.
    cells: int  # in a plane of the input
    positions: int  # in a plane of the output
    planes_per_task: int
    strips_per_task: int  # whole lines, so that no two tasks write to one cell


@cached
def _strips(window: Window) -> Strips:
    *others, length = window.out_shape
    heads = np.minimum(np.arange(0, length, WIDTH), length - WIDTH)
    firsts = [*map(np.arange, others), heads]
    tap_offsets = [np.arange(n) * step for n, step in zip(window.size, window.dilation)]
    lines = ceil_divide(TASK, length * math.prod(window.size))
    return Strips(
        targets=grid(firsts, window.out_shape),
        corners=grid([at * stride for at, stride in zip(firsts, window.stride)], window.in_shape),
        offsets=tuple(grid(tap_offsets, window.in_shape)[:: window.size[-1]].tolist()),
        tap_slots=(0,) * window.size[-1],
        cells=math.prod(window.in_shape),
        positions=math.prod(window.out_shape),
        planes_per_task=ceil_divide(lines, math.prod(others)),
        strips_per_task=lines * len(heads),
    )


def split_tasks(window: Window, count: int) -> tuple[int, Strips]:
    """The number of tasks for `count` planes, and the strips of each plane."""
    strips = _strips(window)
    bands = ceil_divide(len(strips.targets), strips.strips_per_task)
    return ceil_divide(count, strips.planes_per_task) * bands, strips


@inline
def _task_ranges(task: int, strips: Strips, pooled: Input) -> tuple[range, range]:
    """The planes and the strips of one task."""
    block, band = cut(task, len(strips.targets), strips.strips_per_task)
    _, planes = cut(block, pooled.size // strips.positions, strips.planes_per_task)
    return planes, band


@inline
def _locate(strips: Strips, plane: int, s: int) -> tuple[int, int]:
    """Where a strip starts in the output, and in the input."""
    target = plane * strips.positions + simd.item(strips.targets, s)
    return target, plane * strips.cells + simd.item(strips.corners, s)


@kernel
def pool(
    task: int, strips: Strips, x: Input, divisor: Input | None, out: Output, winners: Output | None
) -> None:
    """Each window's average, given a `divisor`; or its maximum and `winners`."""
    span, (planes, band) = simd.times(WIDTH, strips.tap_slots), _task_ranges(task, strips, out)
    for plane in planes:
        for s in band:
            target, corner = _locate(strips, plane, s)
            total = simd.full(x, 0 if winners is None else -np.inf, WIDTH)
            winner, tap = simd.full(TAPS, 0, WIDTH), 0
            for offset in strips.offsets:
                for values in simd.deinterleave(simd.load(x, corner + offset, span, span), WIDTH):
                    stays = (values <= total) | (total != total)  # The first NaN wins, for good.
                    total = total + values if winners is None else simd.where(stays, total, values)
                    winner, tap = simd.where(stays, winner, tap), tap + 1
            if divisor is not None:
                total /= simd.load(divisor, simd.item(strips.targets, s), WIDTH, WIDTH)
            if winners is not None:
                simd.store(winners, target, winner, WIDTH)
            simd.store(out, target, total, WIDTH)


@kernel
def scatter_grad(
    task: int, strips: Strips, grad: Input, winners: Input | None, scale: Input | None, out: Output
) -> None:
    span, (planes, band) = simd.times(WIDTH, strips.tap_slots), _task_ranges(task, strips, grad)
    size = simd.times(1, strips.tap_slots)
    for plane in planes:
        for s in band:
            target, corner = _locate(strips, plane, s)
            values = simd.load(grad, target, WIDTH, WIDTH)
            if scale is not None:
                values *= simd.load(scale, simd.item(strips.targets, s), WIDTH, WIDTH)
            if winners is not None:
                winner = simd.repeat(simd.load(winners, target, WIDTH, WIDTH), span)
            for line, offset in enumerate(strips.offsets):
                part = simd.repeat(values, span)
                if winners is not None:
                    taps = simd.load(TAPS, line * size, size, size)
                    part = simd.where(winner == taps, part, 0)
                simd.store(out, corner + offset, part, span)
