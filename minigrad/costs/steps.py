"""Steps: the FLOPs, MACs and bytes of each op call, with no arrays attached."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

from minigrad.costs.memory import Peaks, bytes_of, is_view, largest
from minigrad.engine import OUTPUT, Expr, Price, Record, Size, as_size, is_open, substitute
from minigrad.frontend import leaves
from minigrad.ops.index import getitem
from minigrad.ops.nn.batch_norm_rules import batch_norm_op
from minigrad.transforms.graph import Node

FIGURES = ("flops", "macs", "bytes", "calls")


class Step(NamedTuple):
    """Some identical calls of one op in one module. The figures are those of all together."""

    op: str
    module: str
    flops: Size
    macs: Size
    bytes: Size
    calls: int
    doubt: str | None = None
    edges: tuple[int, ...] | None = None  # a mask's true cells before each example, and in all
    peaks: tuple[Size, ...] = ()  # the bytes held while it runs, of which the largest counts
    counted: bool = True  # else it is upkeep, such as an optimiser's: only its time is of use

    def at(self, point: dict[Expr, Expr]) -> Step:
        figures = {figure: fill(getattr(self, figure), point) for figure in FIGURES}
        return self._replace(**figures, peaks=largest(fill(n, point) for n in self.peaks))

    def repeated(self, times: int) -> Step:
        return self._replace(**{figure: times * getattr(self, figure) for figure in FIGURES})


def fill(n: Size, point: dict[Expr, Expr]) -> Size:
    """`n` with sizes filled in. Summing no elements, `count - 1` steps, is no work, not less."""
    n = substitute(n, point)
    return n if n is None or is_open(n) else max(int(n), 0)


def steps_of(calls: Iterable[Record | Node], peaks: Peaks) -> list[Step]:
    """Price each call. Identical ones become one step, so a long loop stays small."""
    counts = Counter(
        (call.op.name, call.module, call.phase != "uncounted" and call.price(), _bytes_moved(call))
        for call in calls
        if call.op and (call.op is not OUTPUT or call.phase != "uncounted")
    )
    steps = []
    for (name, module, price, moved), times in counts.items():
        flops, macs, doubt, shares = price or Price(0)
        held = peaks.get((name, module), ())
        flops, macs, moved = (times * _whole(as_size(n)) for n in (flops, macs, moved))
        edges = None if shares is None else (0, *accumulate(shares))
        steps.append(Step(name, module, flops, macs, moved, times, doubt, edges, held, bool(price)))
    return steps


def _whole(n: Size) -> Size:
    """A cost rule may answer with a NumPy integer, which would overflow, or with a float."""
    return n if is_open(n) else round(n)


def _bytes_moved(call: Record | Node) -> Size:
    """An op reads each input once and writes its output once, but for views and gathers."""
    if is_view(call):
        return 0
    if call.op is getitem:
        return bytes_of([*call.inputs[1:], call.out, call.out])
    outputs = call.out[:1] if call.op is batch_norm_op else leaves(call.out)  # less its moments
    return bytes_of([*call.inputs, *outputs])


def portion(steps: Sequence[Step], n: int, index: int) -> Iterator[Step]:
    """One of `n` examples' part of each step. The whole numbers still add up."""
    # Shared work goes round like cards, each step starting where the last one stopped.
    dealt = dict.fromkeys(FIGURES, n - 1 - index)
    for step in steps:
        figures, edges = {}, step.edges
        for figure in FIGURES:
            whole, before = getattr(step, figure), dealt[figure]
            if edges and edges[-1] and figure in ("flops", "macs"):
                start, stop = (whole * edge // edges[-1] for edge in edges[index : index + 2])
            else:
                dealt[figure] += whole
                start, stop = before // n, dealt[figure] // n
            figures[figure] = stop - start
        yield step._replace(**figures, edges=None, peaks=tuple(held // n for held in step.peaks))
