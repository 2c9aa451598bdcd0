"""Which cells of one image feed each cell of another, for kernels that never mix channels.

Padding is left out, so nothing is copied. Positions are of a few kinds (the interior, each
edge, each corner), and those of one kind share their list of taps. A kernel works on a tile of
several such positions at once, and so looks up each tap and weight once for all of them.
"""

import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from minigrad.kernels.numba.layout import contiguous
from minigrad.kernels.numba.runtime import rows, simd
from minigrad.kernels.numba.runtime.jit import ceil_divide, inline
from minigrad.kernels.numpy.patches import first_slice, grid
from minigrad.kernels.protocol import Array
from minigrad.kernels.window import Ints, Window

TASKS, LEAST, MOST = 32, 1 << 15, 1 << 20  # tasks to aim for, and the cells that one may read
RUN = 4  # positions in a sliding tile
WIDEST = 16  # lanes in a kernel's vector for one row: two registers of float32


class Links(NamedTuple):
    """In tile `t`, the positions `targets[t]` are fed by the cells `anchors[t] + offsets[i]`,
    through the tap number `taps[i]`, for each `i` in `range(starts[t], stops[t])`.

    A sliding tile is a run of neighbours, which share cells. It has more anchors than targets, and
    a link stands for a row of taps: anchor `a + j` feeds target `a` through `taps[i] + reach[j]`.
    An anchor in the padding is `rows.BLANK`.
    """

    targets: Array
    anchors: Array
    starts: Array
    stops: Array
    offsets: Array
    taps: Array
    fractions: Array  # 1 / the number of times that each position is a target
    reach: Ints
    target_slots: Ints  # These two are there for their lengths, which Numba compiles for.
    anchor_slots: Ints
    sources: int  # positions in the image that feeds
    positions: int  # in the image that is fed
    most_taps: int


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
def single_links(window: Window, backward: bool = False) -> Links:
    """The links from the input to each output, or backward from the outputs to each input cell.

    Each tile is one position.
    """
    axes = [_axis(*axis, before, backward) for *axis, (before, _) in zip(*window)]
    shape = window.out_shape if backward else window.in_shape
    counts = [int(axis.kinds.max()) + 1 for axis in axes]
    link_kinds = grid([axis.pairs[0] for axis in axes], counts)
    taps = grid([axis.pairs[1] for axis in axes], window.size)
    taps = taps[np.lexsort((taps, link_kinds))]
    lengths = np.bincount(link_kinds, minlength=math.prod(counts))
    kinds = grid([axis.kinds for axis in axes], counts)
    stops = lengths.cumsum()[kinds]
    return Links(
        targets=np.arange(len(kinds)).reshape(-1, 1),
        anchors=grid([axis.anchors for axis in axes], shape).reshape(-1, 1),
        starts=stops - lengths[kinds],
        stops=stops,
        offsets=grid([axis.offsets for axis in axes], shape)[taps],
        taps=taps,
        fractions=np.ones(len(kinds), np.float32),
        reach=(0,),
        target_slots=(0,),
        anchor_slots=(0,),
        sources=math.prod(shape),
        positions=len(kinds),
        most_taps=int(lengths.max()),
    )


def _fractions(targets: Array) -> Array:
    """Exact, as a position is named once, twice or four times."""
    return np.asarray(1 / np.bincount(targets.ravel()), np.float32)


@lru_cache(maxsize=64)
def tiled_links(window: Window, size: int, backward: bool = False) -> Links:
    """Positions grouped by kind, `size` to a tile. A short tile names some twice or four times."""
    singles = single_links(window, backward)
    marks = singles.starts + singles.stops  # the same within a kind only
    counts = np.unique(marks, return_counts=True)[1]
    tiles = -(-counts // size)
    number = np.arange(tiles.sum()) - np.repeat(tiles.cumsum() - tiles, tiles)  # within its kind
    first = np.repeat(counts.cumsum() - counts, tiles) + number * size
    filled = np.minimum(np.repeat(counts, tiles) - number * size, size)
    slots = first[:, None] + np.arange(size) * filled[:, None] // size
    targets = np.argsort(marks, kind="stable")[slots]
    targets = targets[np.argsort(targets[:, 0])]  # One sweep through memory.
    return singles._replace(
        targets=targets,
        anchors=singles.anchors[targets, 0],
        starts=singles.starts[targets[:, 0]],
        stops=singles.stops[targets[:, 0]],
        fractions=_fractions(targets),
        target_slots=(0,) * size,
        anchor_slots=(0,) * size,
    )


def can_slide(window: Window) -> bool:
    """Each kernel size compiles anew, so only the usual ones slide."""
    n, outputs, size, stride, dilation, _ = next(zip(*window))
    return bool(stride == dilation == 1 and size in (3, 5, 7) and min(n, outputs) >= RUN)


@lru_cache(maxsize=64)
def sliding_links(window: Window, backward: bool = False) -> Links:
    """Tiles that run along the first axis. The last is moved back, so as not to stick out."""
    n, outputs, size, _, _, (before, _) = next(zip(*window))
    fed, feeding, lead = (n, outputs, size - 1 - before) if backward else (outputs, n, before)
    within = single_links(first_slice(window), backward)
    heads = np.minimum(np.arange(0, fed, RUN), fed - RUN).reshape(-1, 1, 1)
    targets = (heads + np.arange(RUN)) * within.positions + within.targets
    slices = heads - lead + np.arange(RUN + size - 1)  # (heads, 1, anchors)
    least = within.offsets.min(initial=0)
    anchors = slices * within.sources + within.anchors + least
    anchors = np.where((slices >= 0) & (slices < feeding), anchors, rows.BLANK)
    reach = range(0, math.prod(window.size), math.prod(window.size[1:]))
    return Links(
        targets=targets.reshape(-1, RUN),
        anchors=anchors.reshape(-1, RUN + size - 1),
        starts=np.tile(within.starts, len(heads)),
        stops=np.tile(within.stops, len(heads)),
        offsets=within.offsets - least,
        taps=within.taps,
        fractions=_fractions(targets),
        reach=tuple(reach[::-1] if backward else reach),
        target_slots=(0,) * RUN,
        anchor_slots=(0,) * (RUN + size - 1),
        sources=feeding * within.sources,
        positions=fed * within.positions,
        most_taps=size * within.most_taps,
    )


class Share(NamedTuple):
    """One task takes so many examples of the batch, and so many of each one's tiles."""

    examples: int
    tiles: int
    batch: int


def share_out(links: Links, images: Array) -> tuple[int, Share]:
    """The number of tasks for a batch, and the share of each."""
    per_tile = len(links.target_slots) * max(4, links.most_taps) * max(WIDEST, images.shape[-1])
    tiles = len(links.targets)
    cells = min(max(len(images) * tiles * per_tile // TASKS, LEAST), MOST)
    most = min(max(cells // per_tile, 8), 1024)  # A task's float32 sums must not grow long.
    share = Share(max(1, most // tiles), ceil_divide(tiles, ceil_divide(tiles, most)), len(images))
    return ceil_divide(share.batch, share.examples) * ceil_divide(tiles, share.tiles), share


@inline
def portion(task: int, share: Share, links: Links) -> tuple[range, range]:
    """The examples and the tiles of one task."""
    block, band = divmod(task, (len(links.targets) + share.tiles - 1) // share.tiles)
    examples = range(block * share.examples, min((block + 1) * share.examples, share.batch))
    return examples, range(band * share.tiles, min((band + 1) * share.tiles, len(links.targets)))


def as_rows(images: Array) -> Array:
    """(..., C) -> (positions, C), C-contiguous"""
    return contiguous(images).reshape(-1, images.shape[-1])


def loadable(images: Array) -> Array:
    """`as_rows`, with spare rows for `rows.load` to run on into if the rows are short."""
    matrix = as_rows(images)
    if matrix.shape[1] >= WIDEST:
        return matrix
    return np.concatenate([matrix, np.zeros((WIDEST, matrix.shape[1]), matrix.dtype)])


@inline
def tile(links: Links, t: int) -> tuple[Any, Any, int, int]:
    """A tile's targets and anchors, as tuples, and the range of its links."""
    targets = rows.take(links.targets, t, links.target_slots)
    anchors = rows.take(links.anchors, t, links.anchor_slots)
    return targets, anchors, simd.item(links.starts, t), simd.item(links.stops, t)
