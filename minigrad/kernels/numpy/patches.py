"""The cells that a window reads, as arrays: what the NumPy kernels are made of.

Once an image is padded and flattened, tap `k` of any output reads the cell `corner + offsets[k]`,
where `corner` is the cell under that output's first tap. This holds for any rank and stride.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from minigrad.kernels.tables import cached
from minigrad.kernels.types import Array
from minigrad.kernels.window import Ints, Window

BLOCK = 1 << 18  # Values gathered at a time: they stay in the cache, whatever the batch size.
MAX_OUTPUTS = 4096  # in a block, so that a float32 sum over one stays accurate


class PaddedLayout(NamedTuple):
    """Where a window's cells lie in one padded image."""

    shape: Ints
    inside: tuple[slice, ...]  # where the image itself lies
    corners: Array  # (outputs,)
    offsets: Array  # (taps,)


def grid(indices: Sequence[Array], shape: Sequence[int]) -> Array:
    """Row-major cell numbers in an array of `shape`, for every choice of one index per axis."""
    cells = indices[0]
    for index, n in zip(indices[1:], shape[1:]):
        cells = (cells[:, None] * n + index).ravel()
    return cells


@cached
def padded_layout(window: Window) -> PaddedLayout:
    axes = [*zip(window.in_shape, window.margins)]
    shape, inside = [n + sum(pair) for n, pair in axes], (slice(a, a + n) for n, (a, _) in axes)
    corners = grid([np.arange(n) * s for n, s in zip(window.out_shape, window.stride)], shape)
    offsets = grid([np.arange(k) * d for k, d in zip(window.size, window.dilation)], shape)
    return PaddedLayout(tuple(shape), (slice(None), *inside), corners, offsets)


def first_slice(window: Window) -> Window:
    """The window over the other axes, within one slice of the first axis."""
    _, *other_axes = zip(*window)
    return Window(*zip((1, 1, 1, 1, 1, (0, 0)), *other_axes))


def pad(x: Array, window: Window, fill: float = 0) -> Array:
    """`x` with its padding, C-contiguous."""
    layout = padded_layout(window)
    if layout.shape == window.in_shape:
        return np.ascontiguousarray(x)
    padded = np.full((len(x), *layout.shape, x.shape[-1]), fill, x.dtype)
    padded[layout.inside] = x
    return padded


def corners(window: Window, batch: int, mask: Array | None = None) -> Array:
    """The first cell of each wanted output, counted through the whole padded batch."""
    layout = padded_layout(window)
    cells = (np.arange(batch)[:, None] * math.prod(layout.shape) + layout.corners).ravel()
    return cells if mask is None else cells[mask.ravel()]


def gather(
    padded: Array, window: Window, starts: Array, taps_first: bool = False
) -> Iterator[tuple[slice, Array]]:
    """Yield blocks of outputs with their patches: (outputs, taps, C), or (taps, outputs, C)."""
    offsets = padded_layout(window).offsets
    cells = padded.reshape(math.prod(padded.shape[:-1]), padded.shape[-1])
    step = min(max(16, BLOCK // max(1, len(offsets) * cells.shape[1])), MAX_OUTPUTS)
    for start in range(0, len(starts), step):
        block = slice(start, start + step)
        if taps_first or cells.shape[1] == 1:  # With one channel this order is much the quicker.
            patches = cells.take(offsets[:, None] + starts[block], axis=0, mode="clip")
            yield block, patches if taps_first else patches.swapaxes(0, 1)
        else:  # "clip" skips the bounds check.
            yield block, cells.take(starts[block, None] + offsets, axis=0, mode="clip")


def tap_views(padded: Array, window: Window) -> Array:
    """A view (*taps, N, *out, C) of a padded batch. The cells of one tap never overlap."""
    example, *axes, channel = padded.strides
    between_taps = (axis * dilation for axis, dilation in zip(axes, window.dilation))
    between_windows = (axis * stride for axis, stride in zip(axes, window.stride))
    strides = *between_taps, example, *between_windows, channel
    shape = (*window.size, len(padded), *window.out_shape, padded.shape[-1])
    return np.ndarray(shape, padded.dtype, padded if padded.size else None, strides=strides)
