"""An op call on Tensors: unwrap the inputs, run forward, and record it on the tape."""

from collections.abc import Callable, Sequence
from typing import Any
from weakref import ref

from minigrad.autograd.context import context
from minigrad.autograd.convert import to_array
from minigrad.autograd.device import CARD_ARRAYS, CPU, is_array, to_host
from minigrad.autograd.op import AnyOp, Op
from minigrad.autograd.record import Record
from minigrad.autograd.signature import Settings
from minigrad.autograd.spec import NUMBERS, check_dtype, describe
from minigrad.autograd.tensor import Tensor, ensure_record, off_tape, wrap

# A call's record stands for its first output. Each later one gets a record of this op.
OUTPUT: AnyOp = Op(lambda call, *, index: call[index], "output", counted=False)


def call(op: AnyOp, inputs: Sequence[Any], settings: Settings) -> Any:
    """What the Evaluator does with an op call."""
    values = []
    for x in inputs:
        values.append(x._array if isinstance(x, Tensor) else as_operand(op, x))
    if CARD_ARRAYS:
        return on_one_device(
            op, inputs, lambda: record_call(op, inputs, values, settings, *op.run(values, settings))
        )
    out, saved = op.run(values, settings)
    return record_call(op, inputs, values, settings, out, saved)


def on_one_device(op: AnyOp, inputs: Sequence[Any], apply: Callable[[], Any]) -> Any:
    """Constants go where the Tensors are. So does what rules and optimisers keep on the host."""
    devices = {x.device for x in inputs if isinstance(x, Tensor) and not x._is_constant}
    # An op with any number of outputs holds a loop, whose constants are among its inputs.
    if len(devices) > 1 and context.phase == "forward" and op.outputs is not None:
        places = ", ".join(f"{x.shape} on {x.device}" for x in inputs if isinstance(x, Tensor))
        raise RuntimeError(
            f"{op.name}: expected Tensors on one device, got {places}. Move them with "
            "x.to('cuda'), and a model with model.to('cuda')."
        )
    result = apply()
    for y in op.each(result):  # What follows from constants alone is one too.
        y._is_constant = not devices and y.device == CPU
    return result


def as_operand(op: AnyOp, value: Any) -> Any:
    """An input that is no Tensor. An array is copied, since its owner may change it later."""
    if type(value) in NUMBERS or value is None:
        return value
    array = to_array(op.name, value)
    check_dtype(op.name, array.dtype)
    return array


def record_call(
    op: AnyOp, inputs: Sequence[Any], values: list[Any], settings: Settings, out: Any, saved: Any
) -> Any:
    """Wrap `out` in Tensors, with a record if an input requires a gradient or someone watches."""
    first, needs = out if op.outputs == 1 else out[0], []
    if context.grad_enabled:
        for index, x in enumerate(inputs):
            if isinstance(x, Tensor) and x._requires_grad:
                needs.append(index)
    is_on_tape = needs or context.interpreter.records_all
    if op.outputs == 1 and first.dtype.kind != "f":  # `x > 0` has a cost, but no gradient
        check_dtype(op.name, first.dtype)
        needs = []
    if not needs and (not op.counted or context.phase == "uncounted"):
        return wrap(out) if op.outputs == 1 else tuple(map(wrap, out))
    if not is_on_tape:
        missed = _unrecorded_contraction(op, inputs, values, settings, out)
        return off_tape(out, missed) if op.outputs == 1 else tuple(off_tape(y, missed) for y in out)

    sources, kept = values.copy(), values.copy()
    for index, x in enumerate(inputs):
        if isinstance(x, Tensor):
            sources[index] = x._record or ensure_record(x)
        elif type(x) not in NUMBERS:
            sources[index] = describe(values[index])
    for part in op.dropped:  # of an array that backward does not read, the source tells the shape
        kept[part] = sources[part]
    record = Record(first, op, sources, needs, settings)
    record.kept = (out if op.keeps_out else None, kept, saved) if needs else None
    if op.outputs != 1 or op.saves or op.priced_by:
        _record_extras(record, op, values, out, saved)
    return wrap_outputs(record, out)


def wrap_outputs(record: Record, out: Any) -> Any:
    """The output of the call `record` as a Tensor, or its outputs as a tuple of them."""
    if not record.outputs:
        return wrap(out, record, bool(record.needs))
    results = []
    for index, y in enumerate(out):
        needs = [0] if record.needs and y.dtype.kind == "f" else []
        # A rule's `out` must get the same record as the caller's did, if that is still alive.
        own = record.later[index]() if index in record.later else None
        if index and own is None:
            record.later[index] = ref(own := Record(y, OUTPUT, [record], needs, {"index": index}))
        results.append(wrap(y, own or record, bool(needs)))
    return tuple(results)


def call_of(record: Record) -> Record:
    """The record of the call that gave this one's value: itself, unless it is a later output."""
    return record.sources[0] if record.op is OUTPUT else record


def _record_extras(record: Record, op: AnyOp, values: list[Any], out: Any, saved: Any) -> None:
    """What few ops have: saved arrays, several outputs, or a price that depends on values."""
    record.saved_spec = describe(saved)
    if op.outputs != 1:
        record.outputs, record.later = describe(out), {}
    if record.outputs and record.kept and op.keeps is not None and not op.keeps_out:
        some = [y if f"out[{k}]" in op.keeps else record.outputs[k] for k, y in enumerate(out)]
        record.kept = tuple(some), record.kept[1], saved
    if op.priced_by is not None:
        index = op.signature.inputs.index(op.priced_by)
        record.known = index, (spec := describe(values[index]))
        if is_array(values[index]):
            spec.known = to_host(values[index])


def _unrecorded_contraction(
    op: AnyOp, inputs: Sequence[Any], values: list[Any], settings: Settings, out: Any
) -> str:
    """A matrix product or its like that has run off the tape, which a FLOP count would miss."""
    for x in inputs:
        if isinstance(x, Tensor) and x._unrecorded:
            return x._unrecorded
    return op.name if op.cost_rule and op.price(out, values, settings).macs else ""
