"""A quicker way through `call` for `x + y` and its like. It adds speed only, and may be skipped.

On small arrays an operator's bookkeeping outlasts its arithmetic several times over. Here the usual
case is written out straight: a gradient is needed, nobody is watching, and each operand is a number
or a Tensor that already has a record. All else goes the general way.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from numpy import asarray, ndarray

from minigrad.autograd.call import call, new
from minigrad.autograd.modes import modes
from minigrad.autograd.spec import NUMBERS
from minigrad.autograd.tape import Record
from minigrad.autograd.tensor import Tensor

if TYPE_CHECKING:
    from minigrad.autograd.op import Op

_NO_SETTINGS: dict[str, Any] = {}


def operate(op: Op, x: Any, y: Any) -> Tensor:
    """`op(x, y)`, for an op that has no settings and saves nothing. One operand is a Tensor."""
    needs: tuple[int, ...]
    if type(y) in NUMBERS:
        a, b, sources = x._data, y, (x._record, y)
        needs = (0,) if x._requires_grad else ()
    elif type(x) in NUMBERS:
        a, b, sources = x, y._data, (x, y._record)
        needs = (1,) if y._requires_grad else ()
    elif isinstance(x, Tensor) and isinstance(y, Tensor):
        a, b, sources = x._data, y._data, (x._record, y._record)
        needs = (0,) * x._requires_grad + (1,) * y._requires_grad
    else:
        return call(op, x, y)
    if not needs or sources[0] is None or sources[1] is None:
        return call(op, x, y)
    if not modes.grad_enabled or modes.observers or modes.shapes_only:
        return call(op, x, y)
    try:
        out = op.forward(a, b)
    except (TypeError, ValueError):
        return call(op, x, y)  # which fails too, and explains
    if type(out) is not ndarray:
        out = asarray(out)
    signature, result = op.signature, new(Tensor)
    result._data = out
    result._record = record = Record(out, op, sources, needs, _NO_SETTINGS)
    result._requires_grad = True
    if signature.keeps_all or signature.keeps_none:
        kept: Any = (a, b) if signature.keeps_all else sources
    else:
        kept = signature.choose((a, b), sources)
    record.kept = (out if signature.keeps_out else None), kept, None
    return result
