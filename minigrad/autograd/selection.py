"""Keeping NaN out of what `where` and indexing did not select.

In `where(x > 0, sqrt(x), 0)` the unselected cells get a gradient of 0, and the rule of `sqrt` would
multiply that by inf or NaN. Calling 0 * inf zero would hide real faults, such as `sqrt(x) ** 2` at
0. So a bool array, `selected`, travels with the gradient and says which cells were used at all.
None means every cell.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from minigrad.autograd.context import override
from minigrad.autograd.op import AnyOp, Array
from minigrad.autograd.record import Record
from minigrad.autograd.rules import SparseGradient, dense, sum_to


def follow(
    op: AnyOp, record: Record, index: int, grad: Array, selected: Array, arguments: Sequence[Any]
) -> tuple[Array, Array]:
    """Clear what no selected output used of one input's `grad`, and give its selected cells."""
    parent = record.sources[index]
    can_spoil = not op.moves and (op.keeps != () or op.saves or op.selects)  # it reads values
    if not _carries(op) or not (can_spoil or _carries(parent.op)):
        return grad, None
    with override(phase="uncounted"):
        selected = dense(selected)
        if op.selects or not op.elementwise:
            marks = np.ones_like(arguments[0], bool) if selected is None else selected
            given = (marks, *arguments[1:])
            if op.mask_rule is not None:
                selected = op.mask_rule(*given, index=index, **record.settings)
            else:  # an op that only moves values moves their marks too, by its backward rule
                (selected,) = op.run_backward([index], given, record.settings)
            if not isinstance(selected, SparseGradient) and selected.dtype != bool:
                selected = selected != 0
        if can_spoil and selected.shape == grad.shape:
            grad = np.where(selected, grad, 0)
        if not _carries(parent.op):
            return grad, None
        is_broadcast = selected.shape != parent.shape
        return grad, sum_to(selected, parent.shape) > 0 if is_broadcast else selected


def either(a: Array, b: Array) -> Array:
    """The cells that one use of a value selected, or the other."""
    if a is None or b is None:
        return None
    with override(phase="uncounted"):
        return a + b  # for bools, that is "or"


def _carries(op: AnyOp | None) -> bool:
    """Whether it is known which cells of this op's inputs feed which cells of its output."""
    if op is None or op.outputs != 1:
        return False
    return op.elementwise or op.mask_rule is not None or (op.moves and not op.saves)
