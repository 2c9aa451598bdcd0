"""Which cells of one image feed each cell of another, for kernels that never mix channels.

Padding is simply left out, so nothing is copied. Positions are of a few kinds (the interior, each
edge, each corner), and those of one kind share their list of taps.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from minigrad.kernels.compiled.jit import ceil_divide
from minigrad.kernels.patches import Array, grid
from minigrad.kernels.window import Window

TASK = 1 << 15  # cells written


class Links(NamedTuple):
    """Position `p` is fed by cell `anchors[p] + offsets[i]` through the tap number `taps[i]`,
    for each `i` in `range(starts[p], stops[p])`."""

    anchors: Array
    starts: Array
    stops: Array
    offsets: Array
    taps: Array
    sources: int  # positions in the image that feeds


class _Axis(NamedTuple):
    anchors: Array  # for each position
    kinds: Array  # for each position
    offsets: Array  # for each tap
    pairs: tuple[Array, Array]  # (kind, tap), for each tap that a kind has


@lru_cache(maxsize=256)
def _axis(
    n: int, outputs: int, size: int, stride: int, dilation: int, before: int, backward: bool
) -> _Axis:
    corners, reach = np.arange(outputs) * stride - before, np.arange(size) * dilation
    cells = corners[:, None] + reach
    positions, taps = np.nonzero((cells >= 0) & (cells < n))
    anchors, offsets = corners, reach
    if backward:
        positions = cells[positions, taps]
        anchors, offsets = (np.arange(n) + before) // stride, -(reach // stride)
    # A position's taps are evenly spaced, so the first and their number tell its kind.
    first = np.full(len(anchors), size)
    np.minimum.at(first, positions, taps)
    marks = first * (size + 1) + np.bincount(positions, minlength=len(anchors))
    _, examples, kinds = np.unique(marks, return_index=True, return_inverse=True)
    is_example = examples[kinds[positions]] == positions
    return _Axis(anchors, kinds, offsets, (kinds[positions[is_example]], taps[is_example]))


@lru_cache(maxsize=64)
def links(window: Window, backward: bool = False) -> Links:
    """The links from the input to each output, or backward from the outputs to each input cell."""
    axes = [_axis(*axis, before, backward) for *axis, (before, _) in zip(*window)]
    shape = window.out_shape if backward else window.in_shape
    counts = [int(axis.kinds.max()) + 1 for axis in axes]
    link_kinds = grid([axis.pairs[0] for axis in axes], counts)
    taps = grid([axis.pairs[1] for axis in axes], window.size)
    taps = taps[np.lexsort((taps, link_kinds))]
    lengths = np.bincount(link_kinds, minlength=math.prod(counts))
    kinds = grid([axis.kinds for axis in axes], counts)
    stops = lengths.cumsum()[kinds]
    offsets = grid([axis.offsets for axis in axes], shape)[taps]
    anchors = grid([axis.anchors for axis in axes], shape)
    return Links(anchors, stops - lengths[kinds], stops, offsets, taps, math.prod(shape))


def share(images: Array) -> tuple[int, int]:
    """Cut a batch's positions into tasks: (how many tasks, positions in each)."""
    positions = math.prod(images.shape[:-1])
    step = max(16, TASK // images.shape[-1])
    return ceil_divide(positions, step), step
