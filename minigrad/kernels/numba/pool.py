"""Max and average pooling, vectorised along the channels.

Backward, each input cell collects from the windows that cover it, so no two tasks write to one
cell. If the windows do not overlap, it is as safe, and quicker, for each to deal out to its cells.
Images of one channel would leave the lanes empty, so they go to `planes.py` if it can take them.
"""

import math
from functools import lru_cache

import numpy as np

from minigrad.kernels import memory
from minigrad.kernels import numpy as numpy_kernels
from minigrad.kernels.numba import planes
from minigrad.kernels.numba.layout import zeros
from minigrad.kernels.numba.runtime import rows, simd
from minigrad.kernels.numba.runtime.jit import Input, Output, kernel
from minigrad.kernels.numba.stencil import (
    Links,
    Share,
    as_rows,
    loadable,
    portion,
    share_out,
    tile,
    tiled_links,
)
from minigrad.kernels.protocol import Array
from minigrad.kernels.window import Window


def _suits(images: Array) -> bool:
    return images.size > 0 and images.dtype.char in "fd"


def _are_planes(images: Array, window: Window) -> bool:
    return images.shape[-1] == 1 and planes.pools_planes(window)


def max_pool(x: Array, window: Window) -> tuple[Array, Array]:
    if not _suits(x):
        return numpy_kernels.max_pool(x, window)
    out = memory.empty((len(x), *window.out_shape, x.shape[-1]), x.dtype)
    winners = np.empty(out.shape, window.tap_dtype)
    if _are_planes(x, window):
        planes.maximum(*planes.share_out(window, len(x)), as_rows(x), out.ravel(), winners.ravel())
        return out, winners
    links = tiled_links(window, 2)  # Each position takes registers for its best and its winner.
    _maximum(*share_out(links, out), links, loadable(x), as_rows(out), as_rows(winners))
    return out, winners


def _blank(grad: Array, window: Window) -> Array:
    """Room for the input's gradient, zeroed if windows that do not overlap leave cells unread."""
    allocate = memory.empty if _is_covered(window) else zeros
    return allocate((len(grad), *window.in_shape, grad.shape[-1]), grad.dtype)


@lru_cache(maxsize=64)
def _is_covered(window: Window) -> bool:
    reads = math.prod(int(counts.sum()) for counts in window.tap_counts(include_padding=False))
    return window.overlaps or reads == math.prod(window.in_shape)


def max_pool_grad(grad: Array, winners: Array, window: Window) -> Array:
    if not _suits(grad):
        return numpy_kernels.max_pool_grad(grad, winners, window)
    out = _blank(grad, window)
    if _are_planes(grad, window):
        job = planes.share_out(window, len(grad))
        planes.deal_won(*job, as_rows(grad), as_rows(winners), out.ravel())
        return out
    links = tiled_links(window, 4, backward=window.overlaps)
    method = _collect_won if window.overlaps else _deal_won
    method(*share_out(links, out), links, loadable(grad), loadable(winners), as_rows(out))
    return out


def avg_pool(x: Array, window: Window, divisor: Array) -> Array:
    if not _suits(x):
        return numpy_kernels.avg_pool(x, window, divisor)
    out = memory.empty((len(x), *window.out_shape, x.shape[-1]), x.dtype)
    divisor = divisor.astype(x.dtype, copy=False).ravel()
    if _are_planes(x, window):
        planes.average(*planes.share_out(window, len(x)), as_rows(x), divisor, out.ravel())
        return out
    links = tiled_links(window, 4)
    _average(*share_out(links, out), links, loadable(x), divisor, as_rows(out))
    return out


def avg_pool_grad(grad: Array, window: Window, divisor: Array) -> Array:
    if not _suits(grad):
        return numpy_kernels.avg_pool_grad(grad, window, divisor)
    out, scale = _blank(grad, window), np.reciprocal(divisor, dtype=grad.dtype).ravel()
    if _are_planes(grad, window):
        planes.deal_shares(*planes.share_out(window, len(grad)), as_rows(grad), scale, out.ravel())
        return out
    links = tiled_links(window, 4, backward=window.overlaps)
    method = _collect_shares if window.overlaps else _deal_shares
    method(*share_out(links, out), links, loadable(grad), scale, as_rows(out))
    return out


@kernel
def _maximum(task: int, share: Share, links: Links, x: Input, out: Output, winners: Output) -> None:
    width, (examples, tiles) = simd.lanes(x, 2), portion(task, share, links)
    for n in examples:
        for t in tiles:
            targets, anchors, start, stop = tile(links, t)
            for column in range(0, out.shape[1], width):
                c = rows.fit(column, width, out)
                best = rows.full(x, targets, -np.inf, width)
                winner = rows.full(winners, targets, simd.item(links.taps, start), width)
                for i in range(start, stop):
                    shift = n * links.sources + simd.item(links.offsets, i)
                    values = rows.load(x, anchors, shift, c, width)
                    stays = (values <= best) | (best != best)  # The first NaN wins, and for good.
                    best = simd.where(stays, best, values)
                    winner = simd.where(stays, winner, simd.item(links.taps, i))
                rows.store(out, targets, n * links.positions, c, best)
                rows.store(winners, targets, n * links.positions, c, winner)


@kernel
def _collect_won(
    task: int, share: Share, links: Links, grad: Input, winners: Input, out: Output
) -> None:
    width, (examples, tiles) = simd.lanes(grad, 2), portion(task, share, links)
    for n in examples:
        for t in tiles:
            targets, anchors, start, stop = tile(links, t)
            for column in range(0, out.shape[1], width):
                c = rows.fit(column, width, out)
                total = rows.full(grad, targets, 0, width)
                for i in range(start, stop):
                    shift = n * links.sources + simd.item(links.offsets, i)
                    won = rows.load(winners, anchors, shift, c, width) == simd.item(links.taps, i)
                    total += simd.where(won, rows.load(grad, anchors, shift, c, width), 0)
                rows.store(out, targets, n * links.positions, c, total)


@kernel
def _average(task: int, share: Share, links: Links, x: Input, divisor: Input, out: Output) -> None:
    width, (examples, tiles) = simd.lanes(x, 2), portion(task, share, links)
    for n in examples:
        for t in tiles:
            targets, anchors, start, stop = tile(links, t)
            for column in range(0, out.shape[1], width):
                c = rows.fit(column, width, out)
                total = rows.full(x, targets, 0, width)
                for i in range(start, stop):
                    shift = n * links.sources + simd.item(links.offsets, i)
                    total += rows.load(x, anchors, shift, c, width)
                mean = total / rows.spread(out, divisor, targets, 0, width)
                rows.store(out, targets, n * links.positions, c, mean)


@kernel
def _collect_shares(
    task: int, share: Share, links: Links, grad: Input, scale: Input, out: Output
) -> None:
    width, (examples, tiles) = simd.lanes(grad, 2), portion(task, share, links)
    for n in examples:
        for t in tiles:
            targets, anchors, start, stop = tile(links, t)
            for column in range(0, out.shape[1], width):
                c = rows.fit(column, width, out)
                total = rows.full(grad, targets, 0, width)
                for i in range(start, stop):
                    offset = simd.item(links.offsets, i)
                    values = rows.load(grad, anchors, n * links.sources + offset, c, width)
                    total += values * rows.spread(out, scale, anchors, offset, width)
                rows.store(out, targets, n * links.positions, c, total)


@kernel
def _deal_won(
    task: int, share: Share, links: Links, grad: Input, winners: Input, out: Output
) -> None:
    width, (examples, tiles) = simd.lanes(grad, 2), portion(task, share, links)
    for n in examples:
        for t in tiles:
            targets, anchors, start, stop = tile(links, t)
            for column in range(0, out.shape[1], width):
                c = rows.fit(column, width, out)
                values = rows.load(grad, targets, n * links.positions, c, width)
                winner = rows.load(winners, targets, n * links.positions, c, width)
                for i in range(start, stop):
                    shift = n * links.sources + simd.item(links.offsets, i)
                    won = winner == simd.item(links.taps, i)
                    rows.store(out, anchors, shift, c, simd.where(won, values, 0))


@kernel
def _deal_shares(
    task: int, share: Share, links: Links, grad: Input, scale: Input, out: Output
) -> None:
    width, (examples, tiles) = simd.lanes(grad, 2), portion(task, share, links)
    for n in examples:
        for t in tiles:
            targets, anchors, start, stop = tile(links, t)
            for column in range(0, out.shape[1], width):
                c = rows.fit(column, width, out)
                values = rows.load(grad, targets, n * links.positions, c, width)
                values *= rows.spread(out, scale, targets, 0, width)
                for i in range(start, stop):
                    rows.store(
                        out, anchors, n * links.sources + simd.item(links.offsets, i), c, values
                    )
