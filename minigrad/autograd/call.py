"""What happens when an op is called: unwrap the inputs, run forward, and record it on the tape."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy import ndarray

from minigrad.autograd.modes import modes
from minigrad.autograd.spec import NUMBERS, Spec, check_dtype, describe
from minigrad.autograd.tape import Record
from minigrad.autograd.tensor import Tensor

if TYPE_CHECKING:
    from minigrad.autograd.op import Op

new = object.__new__  # makes a Tensor without running its __init__
_ERRORS = (np.linalg.LinAlgError, np.exceptions.AxisError, IndexError, TypeError, ValueError)


def call(op: Op, /, *args: Any, **settings: Any) -> Tensor:
    # One long function, because on small arrays each Python call costs as much as the arithmetic.
    signature = op.signature
    if settings or len(args) != signature.plain_arity:
        args, settings = signature.bind(args, settings)

    # 1. Unwrap the inputs.
    values: list[Any] = []  # per input: what forward gets...
    sources: list[Any] = []  # ...and where on the tape it came from
    needs: tuple[int, ...] = ()  # the inputs that require a gradient
    unplaced: tuple[int, ...] = ()  # the inputs that have no record yet
    for arg in args:
        if type(arg) in NUMBERS or arg is None:
            value = source = arg
        elif isinstance(arg, Tensor):
            value, source = arg._data, arg._record
            if source is None:
                unplaced += (len(values),)
            if arg._requires_grad and modes.grad_enabled:
                needs += (len(values),)
        else:
            value, source = _read(op, arg), None
            unplaced += (len(values),)
        values.append(value)
        sources.append(source)

    # 2. Run forward or, while estimating, the shape rule.
    try:
        if modes.shapes_only:
            values = list(map(describe, values))
            out, saved = op.infer(values, settings)
        elif unplaced:
            out, saved = _run_borrowing(op, args, values, settings, keeping=bool(needs))
        else:
            out, saved = op.forward(*values, **settings) if settings else op.forward(*values), None
            if type(out) is not ndarray or op.saves:
                out, saved = unpack(op, out)
    except _ERRORS as error:
        raise _explain(op, error, values, settings) from error
    result = new(Tensor)
    result._data = out

    # 3. Record it, if a gradient will be needed or someone is watching.
    observers = modes.observers
    if not needs and not observers:
        result._off_tape, result._missed = True, _missed(op, args, values, settings, out)
        return result
    for index in unplaced:
        arg = args[index]
        sources[index] = arg._place() if isinstance(arg, Tensor) else describe(values[index])
    if out.dtype.kind != "f":
        needs = ()
    result._record = record = Record(out, op, sources, needs, settings)
    if saved is not None:
        record.saved_spec = describe(saved)
    if needs:
        result._requires_grad = True
        if signature.keeps_all or signature.keeps_none:
            kept = values if signature.keeps_all else sources
        else:
            kept = signature.choose(values, sources)
        record.kept = (out if signature.keeps_out else None), kept, saved
    for observer in observers:
        record.phase = modes.phase
        observer.on_op(record, values, out)
    return result


def _read(op: Op, operand: Any) -> Any:
    if hasattr(operand, "free_symbols"):  # an open size used as a number: only its kind matters
        return 1 if operand.is_integer else 1.0
    array = np.asarray(operand)
    check_dtype(op.name, array.dtype)
    return array


def _run_borrowing(
    op: Op, args: Sequence[Any], values: list[Any], settings: dict[str, Any], keeping: bool
) -> tuple[Any, Any]:
    """Run forward. The caller may change its own arrays later, so none is held on to."""
    borrowed = [
        i
        for i, arg in enumerate(args)
        if type(values[i]) is ndarray and not isinstance(arg, Tensor)
    ]
    for index in borrowed:
        if keeping and (op.saves or op.signature.keeps(index)):
            values[index] = np.copy(values[index])
    out, saved = unpack(op, op.forward(*values, **settings))
    for index in borrowed:
        if np.may_share_memory(out, values[index]):
            out = out.copy()
    return out, saved


def unpack(op: Op, returned: Any) -> tuple[Any, Any]:
    """What forward returned, as an array and what it saved."""
    if isinstance(returned, tuple) != op.saves:
        raise TypeError("forward must return one array or, with saves=True, (out, saved).")
    out, saved = returned if op.saves else (returned, None)
    out = out._data if isinstance(out, Tensor) else np.asarray(out)
    if out.dtype.kind not in "fbiu":
        raise TypeError(f"forward must return bools, ints or floats, got {out.dtype}.")
    return out, saved


def _missed(op: Op, args: Any, values: list[Any], settings: Any, out: Any) -> str | None:
    """The contraction, if any, that has run off the tape on the way to `out`."""
    if modes.phase == "backward":  # a rule at work: the sweep takes the bare array
        return None
    for arg in args:
        if isinstance(arg, Tensor) and arg._missed:
            return arg._missed
    return op.name if op.cost_rule and op.price(out, values, settings).macs else None


def _explain(op: Op, error: Exception, values: list[Any], settings: dict[str, Any]) -> Exception:
    """Name the op and what it was given. A shape rule words a mismatch better than NumPy."""
    if not modes.shapes_only and any(isinstance(value, Spec) for value in values):
        return TypeError(
            f"{op.name}: an input is a stand-in with no values, kept from an estimate."
        )
    specs = list(map(describe, values))
    try:
        op.infer(specs, settings)
    except Exception as better:
        error = better if isinstance(better, type(error)) else error
    given = [
        f"{spec.dtype} {spec.shape}" if isinstance(spec, Spec) else repr(spec) for spec in specs
    ]
    kind = next(kind for kind in _ERRORS if isinstance(error, kind))
    return kind(f"{op.name}: {str(error).strip().rstrip('.')}. Got {', '.join(given)}.")
