"""Keeping NaN out of what `where` and indexing did not select.

In `where(x > 0, sqrt(x), 0)` the unselected cells get a gradient of 0, and the rule of `sqrt` would
multiply that by inf or NaN. Calling 0 * inf zero would hide real faults, such as `sqrt(x) ** 2` at
0. So a bool array, `live`, travels with the gradient and says which cells were selected at all.
None means every cell.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from minigrad.autograd.modes import modes, switch
from minigrad.autograd.op import Op
from minigrad.autograd.tape import Record


def carries(op: Op | None) -> bool:
    """Whether it is known which cells of this op's inputs feed which cells of its output."""
    return op is not None and (
        op.elementwise or op.reach is not None or (op.moves and not op.saves)
    )


def trace_back(record: Record, op: Op, index: int, live: Any) -> Any:
    """From the live cells of the output to those of one input, before broadcasting is undone."""
    if modes.shapes_only or record.kept is None or not carries(op):
        return None
    if op.elementwise and not op.selects:
        return live
    if live is None:
        live = np.ones(record.shape, bool)
    # An op that only moves values moves their marks too, with its own backward rule.
    rule = op.reach or op.rule_for(index)
    with switch(observers=()):
        marks = np.asarray(rule(live, record, *record.kept[1], **record.settings), bool)
    return None if marks.all() else marks
