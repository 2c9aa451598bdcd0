"""Giving each buffer a place in one block of memory, which others reuse once it is done with."""

from bisect import insort
from collections import defaultdict
from collections.abc import Sequence

from minigrad.compiler.loops import Buffer, Call, Loop

ALIGNMENT = 64  # a cache line


def lifetimes(steps: Sequence[Loop | Call]) -> dict[Buffer, tuple[int, int]]:
    """The first and the last step that touch each buffer."""
    spans: dict[Buffer, tuple[int, int]] = {}
    for index, step in enumerate(steps):
        for view in (*step.reads(), *step.writes()):
            spans[view.buffer] = spans.get(view.buffer, (index,))[0], index
    return spans


def plan(spans: dict[Buffer, tuple[int, int]]) -> int:
    """Set the offset of each buffer that has no slot. Returns the size of the block, in bytes."""
    events = defaultdict[tuple[int, bool], list[Buffer]](list)
    for buffer, (first, last) in spans.items():
        if not buffer.slot:
            events[first, False].append(buffer)
            events[last, True].append(buffer)
    gaps: list[tuple[int, int]] = []  # (start, end), in order
    top = 0
    for (_, is_freed), buffers in sorted(events.items(), key=lambda event: event[0]):
        for buffer in buffers:
            # A spare line keeps buffers that are read together out of the same cache sets.
            size = (buffer.size * buffer.dtype.itemsize // ALIGNMENT + 1) * ALIGNMENT
            if is_freed:
                _release(gaps, buffer.offset, buffer.offset + size)
                continue
            fitting = (gap for gap in gaps if gap[1] - gap[0] >= size or gap[1] == top)
            start, end = min(
                fitting, key=lambda gap: (gap[1] == top, gap[1] - gap[0]), default=(top, top)
            )
            if start < end:
                gaps.remove((start, end))
            if start + size < end:
                insort(gaps, (start + size, end))
            buffer.offset, top = start, max(top, start + size)
    return top


def _release(gaps: list[tuple[int, int]], start: int, end: int) -> None:
    for gap in [gap for gap in gaps if gap[1] == start or gap[0] == end]:
        gaps.remove(gap)
        start, end = min(start, gap[0]), max(end, gap[1])
    insort(gaps, (start, end))
