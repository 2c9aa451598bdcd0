"""Max and average pooling, vectorised along the channels."""

import numpy as np

from minigrad.kernels import memory, vectorised
from minigrad.kernels.compiled import simd
from minigrad.kernels.compiled.jit import Input, Output, kernel
from minigrad.kernels.compiled.layout import contiguous
from minigrad.kernels.compiled.links import Links, links, share
from minigrad.kernels.patches import Array
from minigrad.kernels.window import Window


def _rows(images: Array) -> Array:
    return contiguous(images).reshape(-1, images.shape[-1])


def _suits(images: Array) -> bool:
    return images.size > 0 and images.dtype.char in "fd"


def max_pool(x: Array, window: Window) -> tuple[Array, Array]:
    if not _suits(x):
        return vectorised.max_pool(x, window)
    out = memory.empty((len(x), *window.out_shape, x.shape[-1]), x.dtype)
    winners = np.empty(out.shape, window.tap_dtype)
    _maximum(*share(out), _rows(x), _rows(out), _rows(winners), links(window))
    return out, winners


def max_pool_grad(grad: Array, winners: Array, window: Window) -> Array:
    if not _suits(grad):
        return vectorised.max_pool_grad(grad, winners, window)
    out = memory.empty((len(grad), *window.in_shape, grad.shape[-1]), grad.dtype)
    _route(*share(out), _rows(grad), _rows(winners), _rows(out), links(window, backward=True))
    return out


def avg_pool(x: Array, window: Window, divisor: Array) -> Array:
    if not _suits(x):
        return vectorised.avg_pool(x, window, divisor)
    out = memory.empty((len(x), *window.out_shape, x.shape[-1]), x.dtype)
    _average(*share(out), _rows(x), divisor.astype(x.dtype).ravel(), _rows(out), links(window))
    return out


def avg_pool_grad(grad: Array, window: Window, divisor: Array) -> Array:
    if not _suits(grad):
        return vectorised.avg_pool_grad(grad, window, divisor)
    out = memory.empty((len(grad), *window.in_shape, grad.shape[-1]), grad.dtype)
    scale = (1 / divisor).astype(grad.dtype).ravel()
    _spread(*share(out), _rows(grad), scale, _rows(out), links(window, backward=True))
    return out


@kernel
def _maximum(task: int, step: int, x: Input, out: Output, winners: Output, links: Links) -> None:
    (rows, channels), positions, width = out.shape, len(links.anchors), simd.lanes(x, 2)
    example, p = divmod(task * step, positions)
    for row in range(task * step, min(task * step + step, rows)):
        anchor = example * links.sources + simd.item(links.anchors, p)
        start, stop = simd.item(links.starts, p), simd.item(links.stops, p)
        for c in range(0, channels, width):
            count = channels - c
            best = simd.full(x, -np.inf, width)
            winner = simd.full(winners, simd.item(links.taps, start), width)
            for i in range(start, stop):
                cell = anchor + simd.item(links.offsets, i)
                values = simd.load(x, cell * channels + c, width, count)
                stays = (values <= best) | (best != best)  # So the first NaN wins, and for good.
                best = simd.where(stays, best, values)
                winner = simd.where(stays, winner, simd.item(links.taps, i))
            simd.store(out, row * channels + c, best, count)
            simd.store(winners, row * channels + c, winner, count)
        example, p = (example, p + 1) if p + 1 < positions else (example + 1, 0)


@kernel
def _route(task: int, step: int, grad: Input, winners: Input, out: Output, links: Links) -> None:
    (rows, channels), positions, width = out.shape, len(links.anchors), simd.lanes(grad, 2)
    example, p = divmod(task * step, positions)
    for row in range(task * step, min(task * step + step, rows)):
        anchor = example * links.sources + simd.item(links.anchors, p)
        start, stop = simd.item(links.starts, p), simd.item(links.stops, p)
        for c in range(0, channels, width):
            count, total = channels - c, simd.full(grad, 0, width)
            for i in range(start, stop):
                at = (anchor + simd.item(links.offsets, i)) * channels + c
                won = simd.load(winners, at, width, count) == simd.item(links.taps, i)
                total += simd.where(won, simd.load(grad, at, width, count), 0)
            simd.store(out, row * channels + c, total, count)
        example, p = (example, p + 1) if p + 1 < positions else (example + 1, 0)


@kernel
def _average(task: int, step: int, x: Input, divisor: Input, out: Output, links: Links) -> None:
    (rows, channels), positions, width = out.shape, len(links.anchors), simd.lanes(x, 2)
    example, p = divmod(task * step, positions)
    for row in range(task * step, min(task * step + step, rows)):
        anchor = example * links.sources + simd.item(links.anchors, p)
        start, stop = simd.item(links.starts, p), simd.item(links.stops, p)
        for c in range(0, channels, width):
            count, total = channels - c, simd.full(x, 0, width)
            for i in range(start, stop):
                cell = anchor + simd.item(links.offsets, i)
                total += simd.load(x, cell * channels + c, width, count)
            simd.store(out, row * channels + c, total / simd.item(divisor, p), count)
        example, p = (example, p + 1) if p + 1 < positions else (example + 1, 0)


@kernel
def _spread(task: int, step: int, grad: Input, scale: Input, out: Output, links: Links) -> None:
    (rows, channels), positions, width = out.shape, len(links.anchors), simd.lanes(grad, 2)
    example, p = divmod(task * step, positions)
    for row in range(task * step, min(task * step + step, rows)):
        anchor = simd.item(links.anchors, p)
        start, stop = simd.item(links.starts, p), simd.item(links.stops, p)
        for c in range(0, channels, width):
            count, total = channels - c, simd.full(grad, 0, width)
            for i in range(start, stop):
                cell = anchor + simd.item(links.offsets, i)
                values = simd.load(
                    grad, (example * links.sources + cell) * channels + c, width, count
                )
                total += values * simd.item(scale, cell)
            simd.store(out, row * channels + c, total, count)
        example, p = (example, p + 1) if p + 1 < positions else (example + 1, 0)
