"""Giving each buffer a place in one block of memory, which others reuse once it is done with."""

from collections.abc import Iterable, Sequence

import numpy as np

from minigrad.compiler.kernel import cycles
from minigrad.compiler.loops import Blocks, Buffer, Call, Loop, Step
from minigrad.compiler.waves import Wave

CACHE_LINE = 64  # bytes
MOST_UNINTERRUPTED = 1e9  # cycles. Once an input has been overwritten, Ctrl-C has to wait.
Spans = dict[Buffer, tuple[int, int]]


def lifetimes(waves: Sequence[Wave]) -> Spans:
    """The first and the last wave that touch each buffer."""
    spans: Spans = {}
    for index, wave in enumerate(waves):
        for buffer in (buffer for step in wave for buffer in touched(step)):
            spans[buffer] = spans.get(buffer, (index,))[0], index
    return spans


def touched(step: Step) -> list[Buffer]:
    return [view.buffer for view in (*step.reads(), *step.writes())]


def plan(spans: Spans) -> int:
    """Set the offset of each buffer that has no slot. Returns the size of the block, in bytes.

    The largest go first, each to the lowest place that is free for all of its life.
    """
    buffers = sorted((x for x in spans if not x.slot), key=lambda x: -x.size * x.dtype.itemsize)
    firsts, lasts, starts, ends = np.zeros((4, len(buffers)), np.int64)
    for k, buffer in enumerate(buffers):
        # A spare line keeps buffers that are read together out of the same cache sets.
        size = (buffer.size * buffer.dtype.itemsize // CACHE_LINE + 1) * CACHE_LINE
        firsts[k], lasts[k] = spans[buffer]
        meets = (firsts[:k] <= lasts[k]) & (lasts[:k] >= firsts[k])
        # With both in order, a gap is wherever the n-th end comes before the next start.
        lows, highs = np.sort(np.append(ends[:k][meets], 0)), np.sort(starts[:k][meets])
        buffer.offset = int(lows[np.append(highs - lows[:-1] >= size, True).argmax()])
        starts[k], ends[k] = buffer.offset, buffer.offset + size
    return int(ends.max(initial=0))


def note_frees(waves: Sequence[Wave], spans: Spans, kept: Iterable[Buffer]) -> None:
    """Tell each call which results of earlier ones are done with. Those in `kept` never are."""
    alive: set[Buffer] = set()
    for index, (step, *_) in enumerate(waves):
        if isinstance(step, Call):
            done = {buffer for buffer in alive if spans[buffer][1] < index}
            step.frees = [buffer.slot for buffer in done]
            alive = (alive - done) | {view.buffer for view in step.writes()}.difference(kept)


class InPlace:
    """Which outputs may be written over which inputs. `flag` is set if the program has to stop."""

    def __init__(self, waves: Sequence[Wave], spans: Spans, flag: Buffer) -> None:
        self.waves, self.spans, self.in_slot = waves, spans, {x.slot: x for x in spans}
        calls = (k for k, wave in enumerate(waves) if not isinstance(wave[0], (Loop, Blocks)))
        costs = [sum(map(cycles, wave)) for wave in reversed(waves)]
        short_end = int(np.searchsorted(np.cumsum(costs), MOST_UNINTERRUPTED))  # so many waves
        self.last_risk = max(spans.get(flag, (-1, -1))[1], *calls, len(waves) - 1 - short_end)

    def allows(self, output_slot: int, input_slot: int) -> bool:
        """Whether nothing can fail by then, and no cell is read once it has been replaced."""
        new, old = self.in_slot.get(output_slot), self.in_slot.get(input_slot)
        if new is None or old is None or self.spans[new][0] <= self.last_risk:
            return False
        first, last = self.spans[new][0], self.spans[old][1]
        if first != last:
            return first > last
        loop, *others = (step for step in self.waves[first] if {new, old} & {*touched(step)})
        if others or not isinstance(loop, Loop):
            return False
        walks = {view[1:] for view in (*loop.reads(), *loop.writes()) if view.buffer in (new, old)}
        lookups = [term.detail for term in loop.terms if term.op == "load" and term.args]
        is_scanned = any(view.buffer is old for view in (*loop.factors, *lookups))
        is_reduction = loop.summed and not loop.factors
        return len(walks) == 1 and not (is_scanned or is_reduction or loop.scatters)
