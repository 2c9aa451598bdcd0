"""Depthwise convolution with one filter per channel, vectorised along the channels."""

import math
from typing import Any

import numpy as np

from minigrad.kernels import memory
from minigrad.kernels.compiled import simd
from minigrad.kernels.compiled.jit import Input, Output, inline, kernel
from minigrad.kernels.compiled.layout import contiguous
from minigrad.kernels.compiled.links import Links, links, share
from minigrad.kernels.compiled.product import NO_LIMITS
from minigrad.kernels.patches import Array
from minigrad.kernels.window import Window


def _flat(mask: Array | None) -> Array | None:
    return None if mask is None else mask.ravel()


def conv(
    x: Array,
    weight: Array,
    bias: Array | None,
    window: Window,
    groups: int,
    mask: Array | None,
    limits: tuple[float, float] | None,
) -> Array:
    out = memory.empty((len(x), *window.out_shape, groups), x.dtype)
    bias = np.zeros(groups, x.dtype) if bias is None else contiguous(bias)
    low, high = map(float, limits or NO_LIMITS)
    tasks, step = share(out)
    x, weight = contiguous(x).ravel(), contiguous(weight).ravel()
    _correlate(
        tasks, step, x, weight, bias, out.ravel(), links(window), None, _flat(mask), low, high
    )
    return out


def conv_grad_input(
    grad: Array, weight: Array, window: Window, groups: int, mask: Array | None
) -> Array:
    out = memory.empty((len(grad), *window.in_shape, groups), grad.dtype)
    bias, back = np.zeros(groups, grad.dtype), links(window, backward=True)
    tasks, step = share(out)
    grad, weight = contiguous(grad).ravel(), contiguous(weight).ravel()
    _correlate(tasks, step, grad, weight, bias, out.ravel(), back, _flat(mask), None, *NO_LIMITS)
    return out


def conv_grad_weight(
    grad: Array, x: Array, window: Window, groups: int, mask: Array | None
) -> Array:
    tasks, step = share(grad)
    parts = memory.empty((tasks, math.prod(window.size), -(-groups // 16) * 16), x.dtype)
    grad, x = contiguous(grad).reshape(-1, groups), contiguous(x).ravel()
    _weigh(tasks, step, grad, x, parts, links(window), _flat(mask))
    total = parts.sum(axis=0, dtype=np.float64)[:, :groups]
    return np.asarray(total.astype(x.dtype).reshape(*window.size, 1, groups))


@kernel
def _correlate(
    task: int,
    step: int,
    x: Input,
    weight: Input,
    bias: Input,
    out: Output,
    links: Links,
    x_mask: Input | None,
    out_mask: Input | None,
    low: float,
    high: float,
) -> None:
    channels, positions = len(bias), len(links.anchors)
    wide, narrow = simd.lanes(x, 4), simd.lanes(x, 1)
    example, p = divmod(task * step, positions)
    for row in range(task * step, min(task * step + step, len(out) // channels)):
        anchor = example * links.sources + simd.item(links.anchors, p)
        start, stop = simd.item(links.starts, p), simd.item(links.stops, p)
        if out_mask is not None and not out_mask[row]:
            out[row * channels : (row + 1) * channels] = 0
        else:
            c = 0
            while c + wide <= channels:
                total = _dot(x, weight, bias, links, x_mask, anchor, start, stop, c, wide, wide)
                simd.store(out, row * channels + c, simd.clamp(total, low, high), wide)
                c += wide
            while c < channels:
                count = channels - c
                total = _dot(x, weight, bias, links, x_mask, anchor, start, stop, c, narrow, count)
                simd.store(out, row * channels + c, simd.clamp(total, low, high), count)
                c += narrow
        example, p = (example, p + 1) if p + 1 < positions else (example + 1, 0)


@inline
def _dot(
    x: Input,
    weight: Input,
    bias: Input,
    links: Links,
    x_mask: Input | None,
    anchor: int,
    start: int,
    stop: int,
    c: int,
    width: int,
    count: int,
) -> Any:
    channels = len(bias)
    total = simd.load(bias, c, width, count)
    for i in range(start, stop):
        cell, tap = anchor + simd.item(links.offsets, i), simd.item(links.taps, i)
        if x_mask is None or x_mask[cell]:
            values = simd.load(x, cell * channels + c, width, count)
            total += values * simd.load(weight, tap * channels + c, width, count)
    return total


@kernel
def _weigh(
    task: int, step: int, grad: Input, x: Input, parts: Output, links: Links, mask: Input | None
) -> None:
    (rows, channels), positions = grad.shape, len(links.anchors)
    wide, narrow = simd.lanes(x, 4), simd.lanes(x, 1)
    part = parts[task]
    part[:] = 0
    example, p = divmod(task * step, positions)
    for row in range(task * step, min(task * step + step, rows)):
        anchor = example * links.sources + simd.item(links.anchors, p)
        start, stop = simd.item(links.starts, p), simd.item(links.stops, p)
        if mask is None or mask[row]:
            c = 0
            while c + wide <= channels:
                _add(grad, x, part, links, row, anchor, start, stop, c, wide, wide)
                c += wide
            while c < channels:
                _add(grad, x, part, links, row, anchor, start, stop, c, narrow, channels - c)
                c += narrow
        example, p = (example, p + 1) if p + 1 < positions else (example + 1, 0)


@inline
def _add(
    grad: Input,
    x: Input,
    part: Output,
    links: Links,
    row: int,
    anchor: int,
    start: int,
    stop: int,
    c: int,
    width: int,
    count: int,
) -> None:
    channels = grad.shape[1]
    g = simd.load(grad, row * channels + c, width, count)
    for i in range(start, stop):
        cell, at = (
            anchor + simd.item(links.offsets, i),
            simd.item(links.taps, i) * part.shape[1] + c,
        )
        total = simd.load(part, at, width, width) + g * simd.load(
            x, cell * channels + c, width, count
        )
        simd.store(part, at, total, width)
