"""Chains of loops that take one block of the batch after another, so that it stays in the cache.

Blocks do not depend on one another, so threads share them and never wait between those loops. An
array that only passes from one of the loops to another is held for one block at a time. The same
goes for a recurrence whose rows never meet: each block takes all of its turns by itself.
"""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import partial

from minigrad.compiler import memory
from minigrad.compiler.kernel import cycles
from minigrad.compiler.loops import Blocks, Buffer, Cursor, Loop, Repeat, Step, View, collapse
from minigrad.compiler.waves import Access, accesses

COUNTS = range(8, 1025)  # of blocks. With fewer, threads would be left without work.
LEAST_ROWS = 48  # of a product in one block, to repay the reading of its second factor
# The same if that factor stays in the nearest cache or, in a recurrence, in the second.
CACHED_ROWS, NEAR_CELLS, CACHED_CELLS = 8, 1 << 12, 1 << 17
LEAST_RUN = 16  # cells of the vector axis in one block, so that it fills vectors and cache lines
BLOCK_CELLS = 1 << 14  # of the largest array, if the batch can be cut so finely
LEAST_CELLS = 1 << 15  # of a loop that starts a chain
LONG_CHAIN, SHORT_LOOP = 5, 15_000  # loops and cycles: such a loop does not end such a chain
LONGEST_BLOCK = 1e7  # cycles of one loop, since Ctrl-C is handled between blocks
LEAST_TURN, LONGEST_RECURRENCE = 2e4, 1e8  # cycles, of one block: in a turn, and in all of them


def in_blocks(steps: Sequence[Step]) -> Iterator[Step]:
    """A small loop ends no chain: it goes before it or, if it needs its results, after.

    Nor does a short one end a long chain, as the gradient of a narrow layer's weight would.
    """
    users, chain = _users(steps), _Chain(COUNTS)
    for step in steps:
        used = memory.touched(step)  # No cell is written once it has been read.
        waits = not chain.late.isdisjoint(used)
        is_small = isinstance(step, Loop) and math.prod(step.shape) < LEAST_CELLS
        is_short = isinstance(step, Loop) and cycles(step) < SHORT_LOOP
        if is_small and not waits and chain.written.isdisjoint(used):
            yield step
        elif waits or not chain.take(step):
            if is_small or (len(chain.axes) >= LONG_CHAIN and is_short):
                chain.later.append(step)
                chain.late.update(view.buffer for view in step.writes())
                continue
            yield from chain.steps(users)
            if not (chain := _Chain(COUNTS)).take(step):
                yield _recurrence(step) if isinstance(step, Repeat) else step
    yield from chain.steps(users)


def _recurrence(repeat: Repeat) -> Repeat:
    """Its last loops copy the carries, so starting from them cuts it along their first axis."""
    least, most = cycles(repeat) / LONGEST_RECURRENCE, sum(map(cycles, repeat.steps)) / LEAST_TURN
    chain = _Chain([n for n in range(2, 17) if least <= n <= most], recurs=True)
    if not chain.counts or not all(map(chain.take, reversed(repeat.steps))):
        return repeat
    cursors, loops = chain.cut(chain.counts[-1])
    by_turn, outer, inner = {cursor.buffer: cursor for cursor in repeat.cursors}, [], []
    for own, view, step in cursors:  # A place moves first with the block, and then with the turn.
        _, start, each_turn = by_turn.get(view.buffer, (None, view, 0))
        outer.append(Cursor(Buffer(own.size, own.dtype, own.slot + len(cursors)), start, step))
        inner.append(Cursor(own, View(outer[-1].buffer, 0, ()), each_turn))
    return Blocks(chain.counts[-1], outer, [Repeat(repeat.turns, inner, loops[::-1])], 0)


def _users(steps: Iterable[Step]) -> Counter[Buffer]:
    return Counter(buffer for step in steps for buffer in {*memory.touched(step)})


class _Chain:
    def __init__(self, counts: Sequence[int], recurs: bool = False) -> None:
        self.axes: dict[Loop, int] = {}  # the one along which each loop is cut
        self.counts, self.recurs = counts, recurs  # The counts are those that suit all its loops.
        self.periods: dict[Buffer, int] = {}  # 0 if the loops do not agree on one
        self.later: list[Step] = []
        self.written, self.late = set[Buffer](), set[Buffer]()  # by the loops; by those `later`

    def take(self, step: Step) -> bool:
        """Add it, if on some axis each block meets only the cells that the same block writes."""
        if not isinstance(step, Loop):
            return False
        loop, written = collapse(step), self.written | {view.buffer for view in step.writes()}
        for axis in range(loop.vector_axis + (not loop.factors)):
            periods = dict(self.periods)
            for access in accesses(loop):
                period, buffer = _period(access, axis), access.view.buffer
                periods[buffer] = period if periods.get(buffer, period) == period else 0
            if all(periods[x] for x in written) and (counts := self._suitable(loop, axis)):
                self.counts, self.periods, self.written = counts, periods, written
                self.axes[loop] = axis
                return True
        return False

    def steps(self, users: Counter[Buffer]) -> list[Step]:
        if len(self.axes) < 2:
            return [*self.axes, *self.later]
        wanted = max(2 * COUNTS.start, *(x.size // BLOCK_CELLS for x in self.written))
        count = next((n for n in self.counts if n >= wanted), self.counts[-1])
        inner = (x for x, n in _users(self.axes).items() if n == users[x] and not x.slot)
        passing = (x for x in inner if x in self.written and self.periods[x] == x.size)
        cursors, steps = self.cut(count, passing)
        scratch = memory.plan(memory.lifetimes([[loop] for loop in steps]))
        return [Blocks(count, cursors, steps, scratch), *self.later]

    def cut(self, count: int, passing: Iterable[Buffer] = ()) -> tuple[list[Cursor], list[Loop]]:
        """The loops of one block. All but the `passing` buffers are reached by cursors."""
        own = {(x, x.size // count): Buffer(x.size // count, x.dtype) for x in passing}
        cursors, steps = list[Cursor](), list[Loop]()

        def move(axis: int, length: int, view: View) -> View:
            buffer, step = view.buffer, length * view.strides[axis]
            if (buffer, step) not in own:
                own[buffer, step] = Buffer(buffer.size, buffer.dtype, slot=1 + len(cursors))
                cursors.append(Cursor(own[buffer, step], View(buffer, 0, ()), step))
            return view._replace(buffer=own[buffer, step])

        for loop, axis in self.axes.items():
            shape = tuple(n // count if i == axis else n for i, n in enumerate(loop.shape))
            steps.append(loop.reshaped(shape, loop.summed, partial(move, axis, shape[axis])))
        return cursors, steps

    def _suitable(self, loop: Loop, axis: int) -> list[int]:
        """Of the numbers of blocks, those into which it may be cut."""
        least = cycles(loop) / LONGEST_BLOCK
        most = loop.shape[axis] // (LEAST_RUN if axis == loop.vector_axis else 1)
        if loop.factors and not loop.factors[1].strides[axis]:
            a, b, *_ = (view.strides for view in loop.factors)
            is_cached = loop.factors[1].buffer.size <= (CACHED_CELLS if self.recurs else NEAR_CELLS)
            rows = math.prod(n for n, x, y in zip(loop.kept_shape, a, b) if x and not y)
            most = rows // (CACHED_ROWS if is_cached else LEAST_ROWS)
        if any(term.op == "index" and term.detail.strides[axis] for term in loop.terms):
            return []  # It would count from the start of each block.
        old, new = ({x.buffer for x in xs if x.buffer.slot} for xs in (loop.reads(), loop.writes()))
        if not self.recurs and any(x.size == y.size for x in old - new for y in new):
            return []  # Alone, an update can overwrite the state that it replaces.
        return [n for n in self.counts if least <= n <= most and loop.shape[axis] % n == 0]


def _period(access: Access, axis: int) -> int:
    """If the places on `axis` share out each run of so many cells in order, that length; or 0."""
    (_, offset, strides), shape, _ = access
    if shape is None or (period := strides[axis] * shape[axis]) <= 0:
        return 0
    inner = (i for i, stride in enumerate(strides) if i != axis and stride % period)
    reach = [(shape[i] - 1) * strides[i] for i in inner]
    low, high = (offset % period + sum(end(r, 0) for r in reach) for end in (min, max))
    return period if low >= 0 and high < strides[axis] else 0
