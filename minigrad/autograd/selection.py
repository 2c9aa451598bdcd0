"""Keeping NaN out of what `where`, indexing, `maximum` and the like did not select.

In `where(x > 0, sqrt(x), 0)` the unselected cells get a gradient of 0, and the rule of `sqrt` would
multiply that by inf or NaN. Calling 0 * inf zero would hide real faults, such as `sqrt(x) ** 2` at
0. So a bool array, `selected`, travels with the gradient and says which cells were used at all.
None means every cell.
"""

from typing import Any, cast

import numpy as np

from minigrad.autograd.context import override
from minigrad.autograd.op import AnyOp, Array
from minigrad.autograd.record import Record
from minigrad.autograd.rules import SparseGradient, dense, sum_to
from minigrad.autograd.signature import Settings


def follow(
    record: Record, index: int, grad: Array, selected: Array, arguments: Any, settings: Settings
) -> tuple[Array, Array]:
    """Clear what no selected output used of one input's `grad`, and give its selected cells."""
    op, parent = cast(AnyOp, record.op), record.sources[index]
    may_produce_nan, is_wanted = selected is not None and _may_produce_nan(op), _is_wanted(parent)
    if not _carries(op) or not (may_produce_nan or is_wanted):
        return grad, None
    with override(phase="uncounted"):
        selected = dense(selected)
        if op.selects or not op.elementwise:
            marks = np.ones_like(arguments[0], bool) if selected is None else selected
            if op.mask_rule is not None:
                selected = op.mask_rule(marks, *arguments[1:], index=index, **settings)
            else:  # an op that moves or picks values moves their marks too, by its backward rule
                marks = marks if op.moves or op.elementwise else marks.astype(np.float32)
                (selected,) = op.run_backward([index], (marks, *arguments[1:]), settings)
            if not isinstance(selected, SparseGradient) and selected.dtype != bool:
                selected = selected != 0
        is_clean = not may_produce_nan or (type(grad) is np.ndarray and not np.isnan(grad).any())
        if not is_clean and selected.shape == grad.shape:
            grad = np.where(selected, grad, 0)
        if not is_wanted:
            return grad, None
        is_broadcast = selected.shape != parent.shape
        return grad, sum_to(selected, parent.shape) > 0 if is_broadcast else selected


def either(a: Array, b: Array) -> Array:
    """The cells that one use of a value selected, or the other."""
    if a is None or b is None:
        return None
    with override(phase="uncounted"):
        return a + b  # for bools, that is "or"


def _is_wanted(record: Record) -> bool:
    """Whether a mask sent here could reach an op that may give NaN. A long search says yes."""
    found = [record]
    for each in found:
        if each.op is not None and _carries(each.op):
            if _may_produce_nan(each.op) or len(found) > 32:
                return True
            found += each.needed_parents()
    return False


def _may_produce_nan(op: AnyOp) -> bool:
    """Whether its rules compute with values, and so may turn a gradient of 0 into NaN."""
    return not (op.moves or op.selects) and (op.keeps != () or op.saves)


def _carries(op: AnyOp | None) -> bool:
    """Whether it is known which cells of this op's inputs feed which cells of its output."""
    if op is None or op.outputs != 1:
        return False
    return op.elementwise or op.selects or op.mask_rule is not None or (op.moves and not op.saves)
