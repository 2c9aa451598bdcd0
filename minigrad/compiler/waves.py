"""Waves: groups of loops that do not depend on one another, and so can share one launch."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from minigrad.compiler.expr import Ints
from minigrad.compiler.loops import Buffer, Loop, Step, View

Wave = Sequence[Step]


class Access(NamedTuple):
    """The cells of a buffer that one loop reads or writes."""

    view: View
    shape: Ints | None  # None if values choose the cells, which may then be any
    writes: bool


def gather(steps: Sequence[Step]) -> list[Wave]:
    """Put each loop in the earliest wave that comes after all that it has to wait for.

    Any other step is a wave by itself, and no loop moves past it.
    """
    waves: dict[int, list[Step]] = defaultdict(list)
    earlier: dict[Buffer, list[tuple[Access, int]]] = defaultdict(list)  # each with its wave
    first = 0  # of the waves that are still open
    for step in steps:
        index = first
        if isinstance(step, Loop):
            own = list(accesses(step))
            for mine in own:
                for theirs, wave in reversed(earlier[mine.view.buffer]):
                    if wave >= index and (mine.writes or theirs.writes) and _meet(mine, theirs):
                        index = wave + 1
            for mine in own:
                earlier[mine.view.buffer].append((mine, index))
        else:
            index, first = len(waves), len(waves) + 1
        waves[index].append(step)
    return [*waves.values()]


def accesses(loop: Loop) -> Iterator[Access]:
    looked_up = {term.detail for term in loop.terms if term.op == "load" and term.args}
    for view in loop.reads():
        yield Access(view, None if view in looked_up else loop.shape, False)
    for view, _, _, offsets in loop.stores:  # A product adds its parts to cells that are known.
        yield Access(view, loop.shape if offsets is None or loop.factors else None, True)


def _meet(a: Access, b: Access) -> bool:
    """Whether they may have a cell in common. The pieces of a concatenation have none."""
    if a.shape is None or b.shape is None or a.view.offset == b.view.offset:
        return True
    memory = np.empty(a.view.buffer.size, np.uint8)  # its untouched pages cost nothing
    first, second = (as_strided(memory[x.view.offset :], x.shape, x.view.strides) for x in (a, b))
    try:
        return bool(np.shares_memory(first, second, max_work=1000))  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True
