"""Stencils: the cells of one image that each cell of another reads, where channels never mix.

Padding is left out, so nothing is copied. Positions are of a few kinds (the interior, each
edge, each corner), and those of one kind share their list of taps. A kernel works on a tile of
several such positions at once, and so looks up each tap and weight once for all of them.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numba.np.unsafe.ndarray import to_fixed_tuple

from minigrad.kernels.cpu.numba.layout import contiguous
from minigrad.kernels.cpu.numba.runtime import rows, simd
from minigrad.kernels.cpu.numba.runtime.jit import inline
from minigrad.kernels.numpy.patches import first_slice, grid
from minigrad.kernels.tables import cached
from minigrad.kernels.types import Array
from minigrad.kernels.window import Ints, Window, ceil_divide

TASKS, MIN_CELLS, MAX_CELLS = 32, 1 << 15, 1 << 20  # tasks to aim for; cells that one reads
RUN = 4  # positions in a sliding tile
MAX_LANES = 16  # lanes in a kernel's vector for one row: two registers of float32


class Stencil(NamedTuple):
    """In tile `t`, the positions `targets[t]` read the cells `anchors[t] + offsets[i]`,
    through the tap number `taps[i]`, for each `i` in `range(starts[t], stops[t])`.

    A sliding tile is a run of neighbours, which share cells. It has more anchors than targets, and
    each `i` stands for a row of taps: target `a` reads anchor `a + j` through the tap
    `taps[i] + tap_steps[j]`. An anchor in the padding is `rows.PADDING`.
    """

    targets: Array
    anchors: Array
    starts: Array
    stops: Array
    offsets: Array
    taps: Array
    fractions: Array  # 1 / the number of times that each position is a target
    sources: int  # positions in the image that is read
    positions: int  # in the image that is written
    max_taps: int
    tap_steps: Ints = (0,)
    slots: Ints = (0,)  # There for its length, the targets in a tile, which Numba compiles for.


@cached
def _axis(
    backward: bool, n: int, outputs: int, size: int, stride: int, dilation: int, pads: Ints
) -> tuple[Array, Array, Array, Array, Array]:
    """Each position's anchor and kind; each tap's offset; and the (kind, tap) pairs that occur."""
    before, _ = pads
    corners, tap_steps = np.arange(outputs) * stride - before, np.arange(size) * dilation
    cells = corners[:, None] + tap_steps
    positions, taps = np.nonzero((cells >= 0) & (cells < n))
    anchors, offsets = corners, tap_steps
    if backward:
        positions = cells[positions, taps]
        anchors, offsets = (np.arange(n) + before) // stride, -(tap_steps // stride)
    # A position's taps are evenly spaced, so the first and their number tell its kind.
    first = np.full(len(anchors), size)
    np.minimum.at(first, positions, taps)
    keys = first * (size + 1) + np.bincount(positions, minlength=len(anchors))
    _, examples, kinds = np.unique(keys, return_index=True, return_inverse=True)
    is_example = examples[kinds[positions]] == positions
    return anchors, kinds, offsets, kinds[positions[is_example]], taps[is_example]


@cached
def single_stencil(window: Window, backward: bool = False) -> Stencil:
    """The input cells that each output reads or, backward, the outputs that read each input cell.

    Each tile is one position.
    """
    axes = [_axis(backward, *axis) for axis in zip(*window)]
    anchors, axis_kinds, offsets, paired_kinds, paired_taps = zip(*axes)
    shape = window.out_shape if backward else window.in_shape
    counts = [int(each.max()) + 1 for each in axis_kinds]
    tap_kinds = grid(paired_kinds, counts)
    taps = grid(paired_taps, window.size)
    taps = taps[np.lexsort((taps, tap_kinds))]
    lengths = np.bincount(tap_kinds, minlength=math.prod(counts))
    kinds = grid(axis_kinds, counts)
    stops = lengths.cumsum()[kinds]
    return Stencil(
        targets=np.arange(len(kinds)).reshape(-1, 1),
        anchors=grid(anchors, shape).reshape(-1, 1),
        starts=stops - lengths[kinds],
        stops=stops,
        offsets=grid(offsets, shape)[taps],
        taps=taps,
        fractions=np.ones(len(kinds), np.float32),
        sources=math.prod(shape),
        positions=len(kinds),
        max_taps=int(lengths.max()),
    )


def _fractions(targets: Array) -> Array:
    """Exact, as a position is named once, twice or four times."""
    return np.asarray(1 / np.bincount(targets.ravel()), np.float32)


@cached
def tiled_stencil(window: Window, size: int, backward: bool = False) -> Stencil:
    """Positions grouped by kind, `size` to a tile. A short tile names some twice or four times."""
    singles = single_stencil(window, backward)
    keys = singles.starts + singles.stops  # the same within a kind only
    ordered = np.sort(keys)
    numbers = np.arange(len(keys)) - np.searchsorted(ordered, ordered)  # each within its kind
    first = np.flatnonzero(numbers % size == 0)  # of each tile
    filled = np.diff(first, append=len(keys))
    slots = first[:, None] + np.arange(size) * filled[:, None] // size
    targets = np.argsort(keys, kind="stable")[slots]
    targets = targets[np.argsort(targets[:, 0])]  # One sweep through memory.
    return singles._replace(
        targets=targets,
        anchors=singles.anchors[targets, 0],
        starts=singles.starts[targets[:, 0]],
        stops=singles.stops[targets[:, 0]],
        fractions=_fractions(targets),
        slots=(0,) * size,
    )


def can_slide(window: Window) -> bool:
    """Each kernel size compiles anew, so only the usual ones slide."""
    n, outputs, size, stride, dilation, _ = next(zip(*window))
    return bool(stride == dilation == 1 and size in (3, 5, 7) and min(n, outputs) >= RUN)


@cached
def sliding_stencil(window: Window, backward: bool = False) -> Stencil:
    """Tiles that run along the first axis. The last is moved back, to end within the image."""
    n, outputs, size, _, _, (before, _) = next(zip(*window))
    written, read, lead = (n, outputs, size - 1 - before) if backward else (outputs, n, before)
    within = single_stencil(first_slice(window), backward)
    heads = np.minimum(np.arange(0, written, RUN), written - RUN).reshape(-1, 1, 1)
    targets = (heads + np.arange(RUN)) * within.positions + within.targets
    slices = heads - lead + np.arange(RUN + size - 1)  # (heads, 1, anchors)
    least = within.offsets.min(initial=0)
    anchors = slices * within.sources + within.anchors + least
    anchors = np.where((slices >= 0) & (slices < read), anchors, rows.PADDING)
    tap_steps = range(0, math.prod(window.size), math.prod(window.size[1:]))
    return Stencil(
        targets=targets.reshape(-1, RUN),
        anchors=anchors.reshape(-1, RUN + size - 1),
        starts=np.tile(within.starts, len(heads)),
        stops=np.tile(within.stops, len(heads)),
        offsets=within.offsets - least,
        taps=within.taps,
        fractions=_fractions(targets),
        tap_steps=tuple(tap_steps[::-1] if backward else tap_steps),
        slots=(0,) * RUN,
        sources=read * within.sources,
        positions=written * within.positions,
        max_taps=size * within.max_taps,
    )


def split_tasks(stencil: Stencil, images: Array) -> tuple[int, Ints, Stencil]:
    """A kernel's first arguments: the number of tasks, a chunk, and the stencil.

    Tiles are numbered through the batch. The chunk is their total, and how many a task takes.
    """
    slots, tiles = len(stencil.slots), len(images) * len(stencil.targets)
    per_tile = slots * max(4, stencil.max_taps) * max(MAX_LANES, images.shape[-1])
    cells = min(max(tiles * per_tile // TASKS, MIN_CELLS), MAX_CELLS)
    most = min(max(ceil_divide(cells, per_tile), 8), 1024)  # A task's float32 sums must stay short.
    return ceil_divide(tiles, most), (tiles, most), stencil


def as_rows(images: Array) -> Array:
    """(..., C) -> (positions, C), C-contiguous"""
    return contiguous(images).reshape(-1, images.shape[-1])


def padded_rows(images: Array) -> Array:
    """`as_rows`, with spare rows for `rows.load` to run on into if the rows are short."""
    matrix = as_rows(images)
    if matrix.shape[1] >= MAX_LANES:
        return matrix
    return np.concatenate([matrix, np.zeros((MAX_LANES, matrix.shape[1]), matrix.dtype)])


@inline
def tile(stencil: Stencil, number: int) -> tuple[Any, Any, int, int, int, int]:
    """Its targets and anchors, as tuples; the rows at which their images start; its taps' range."""
    n, t = divmod(number, len(stencil.targets))
    targets = to_fixed_tuple(stencil.targets[t], simd.times(1, stencil.slots))
    anchor_slots = stencil.slots + stencil.tap_steps[1:]  # Each further tap reaches one more.
    anchors = to_fixed_tuple(stencil.anchors[t], simd.times(1, anchor_slots))
    start, stop = simd.item(stencil.starts, t), simd.item(stencil.stops, t)
    return targets, anchors, n * stencil.positions, n * stencil.sources, start, stop
