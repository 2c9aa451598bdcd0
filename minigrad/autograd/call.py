"""An op call on Tensors: unwrap the inputs, run forward, and record it on the tape."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from minigrad.autograd.context import context
from minigrad.autograd.op import AnyOp, Op
from minigrad.autograd.record import Record
from minigrad.autograd.signature import Settings
from minigrad.autograd.spec import NUMBERS, Spec, check_dtype, describe, spec_of
from minigrad.autograd.tensor import Tensor, ensure_record, off_tape, wrap

# A call's record stands for its first output. Each other one gets a record of this op.
OUTPUT: AnyOp = Op(lambda call, *, index: call[index], "output", counted=False)


def call(op: AnyOp, inputs: Sequence[Any], settings: Settings) -> Any:
    values = []
    for x in inputs:
        values.append(x._array if isinstance(x, Tensor) else as_operand(op, x))
    out, saved = op.run(values, settings)
    return record_call(op, inputs, values, settings, out, saved)


def as_operand(op: AnyOp, value: Any) -> Any:
    """An input that is no Tensor. An array is copied, since its owner may change it later."""
    if value is None or type(value) in NUMBERS:
        return value
    array = np.array(value)
    check_dtype(op.name, array.dtype)
    return array


def record_call(
    op: AnyOp, inputs: Sequence[Any], values: list[Any], settings: Settings, out: Any, saved: Any
) -> Any:
    """Wrap `out` in Tensors, with a record if a gradient will be needed or someone is watching."""
    first, needs = out if op.outputs == 1 else out[0], []
    if context.grad_enabled and (first.dtype.kind == "f" or op.outputs != 1):
        for index, x in enumerate(inputs):
            if isinstance(x, Tensor) and x._requires_grad:
                needs.append(index)
    if not needs and not (op.counted and context.phase != "uncounted"):
        return wrap(out) if op.outputs == 1 else tuple(map(wrap, out))
    if not needs and not context.interpreter.records_all:
        missed = _unrecorded_contraction(op, inputs, values, settings, out)
        return off_tape(out, missed) if op.outputs == 1 else tuple(off_tape(y, missed) for y in out)

    sources, kept, last = [], [], len(op.keeps_input) - 1
    for index, (x, value) in enumerate(zip(inputs, values)):
        source = (x._record or ensure_record(x)) if isinstance(x, Tensor) else describe(value)
        sources.append(source)
        # Of an array that backward does not read, the source still tells the shape.
        kept.append(value if op.keeps_input[index if index < last else last] else source)
    record = Record(first, op, sources, needs, settings)
    if op.outputs != 1 or op.saves or op.priced_by:
        _describe_rest(record, op, values, out, saved)
    if needs:
        record.kept = out if op.keeps_out else _kept_outputs(record, op, out), kept, saved
    return wrap_outputs(record, out)


def wrap_outputs(record: Record, out: Any) -> Any:
    """The output of the call `record` as a Tensor, or its outputs as a tuple of them."""
    if not record.outputs:
        return wrap(out, record, bool(record.needs))
    results = []
    for index, y in enumerate(out):
        needs = [0] if record.needs and y.dtype.kind == "f" else []
        own = Record(y, OUTPUT, [record], needs, {"index": index}) if index else record
        results.append(wrap(y, own, bool(needs)))
    return tuple(results)


def call_of(record: Record) -> Record:
    """The record of the call that gave this one's value: itself, unless it is a later output."""
    return record.sources[0] if record.op is OUTPUT else record


def _describe_rest(record: Record, op: AnyOp, values: list[Any], out: Any, saved: Any) -> None:
    """Note what a count of the call, or of its backward pass, needs beyond the inputs' shapes."""
    record.outputs, record.saved_spec = () if op.outputs == 1 else describe(out), describe(saved)
    if op.priced_by is not None:
        index = op.signature.inputs.index(op.priced_by)
        record.known = index, _with_values(values[index])


def _kept_outputs(record: Record, op: AnyOp, out: Any) -> Any:
    if not record.outputs:
        return None
    keeps = op.keeps or ()
    return tuple(out[k] if f"out[{k}]" in keeps else y for k, y in enumerate(record.outputs))


def _with_values(value: Any) -> Any:
    if not isinstance(value, np.ndarray):
        return describe(value)
    spec: Spec = spec_of(value)
    spec.known = value
    return spec


def _unrecorded_contraction(
    op: AnyOp, inputs: Sequence[Any], values: list[Any], settings: Settings, out: Any
) -> str:
    """A matrix product or its like that has run off the tape, which a FLOP count would miss."""
    for x in inputs:
        if isinstance(x, Tensor) and x._unrecorded:
            return x._unrecorded
    return op.name if op.cost_rule and op.price(out, values, settings).macs else ""
