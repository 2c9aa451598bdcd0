"""Keeping NaN out of what `where` and indexing did not select.

In `where(x > 0, sqrt(x), 0)` the unselected cells get a gradient of 0, and the rule of `sqrt` would
multiply that by inf or NaN. Calling 0 * inf zero would hide real faults, such as `sqrt(x) ** 2` at
0. So a bool array, `live`, travels with the gradient and says which cells were selected at all.
None means every cell.
"""

from __future__ import annotations

from typing import Any, cast

import numpy as np

from minigrad.autograd.modes import modes, switch
from minigrad.autograd.op import Array, Op
from minigrad.autograd.rules import sum_to
from minigrad.autograd.tape import Record


def follow(record: Record, op: Op, index: int, share: Array, live: Any) -> tuple[Array, Any]:
    """Clear the part of a rule's result that no live output used; give the input's live cells."""
    parent = record.sources[index]
    if modes.shapes_only or not _carries(op) or (live is None and not _carries(parent.op)):
        return share, None
    if op.selects or not op.elementwise:
        # An op that only moves values moves their marks too, with its own backward rule.
        rule, kept = op.reach or op.rule_for(index), cast("Any", record.kept)
        marks = np.ones(record.shape, bool) if live is None else live
        with switch(observers=()):
            live = np.asarray(rule(marks, record, *kept[1], **record.settings), bool)
        if live.all():
            return share, None
    if not op.moves and live.shape == share.shape:
        share = np.where(live, share, 0)
    return share, live if live.shape == parent.shape else sum_to(live, parent.shape) > 0


def _carries(op: Op | None) -> bool:
    """Whether it is known which cells of this op's inputs feed which cells of its output."""
    return op is not None and (
        op.elementwise or op.reach is not None or (op.moves and not op.saves)
    )
