"""Backpropagation: the chain rule, applied to the tape from its end to its start."""

from collections.abc import Collection, Sequence
from heapq import heappop, heappush
from typing import NamedTuple

from numpy import ndarray

from minigrad.autograd import rules
from minigrad.autograd.call import OUTPUT
from minigrad.autograd.context import context
from minigrad.autograd.op import AnyOp, Array
from minigrad.autograd.record import Needs, Record, history
from minigrad.autograd.selection import either, follow
from minigrad.autograd.tensor import Tensor

Seeds = Sequence[tuple[Record, Array]]
Targets = Collection[Record] | None


class Passed(NamedTuple):
    """Tells interpreters that a rule turned `grad` into a part of the gradient of an input."""

    record: Record
    grad: Array
    position: int
    input_grad: Array


def sweep(seeds: Seeds, targets: Targets, retain_graph: bool) -> dict[Record, Array]:
    """Carry gradients from the seeds back to `targets`, or to every leaf if there are none."""
    wanted = None if targets is None else _leading_to(targets, [record for record, _ in seeds])
    queue: list[tuple[int, Record]] = []  # a heap, from which the latest record comes first
    arrived: dict[Record, tuple[Array, Array]] = {}  # its gradient so far, and its selected cells
    later_outputs: dict[Record, dict[int, Array]] = {}  # their gradients wait here for the call
    found, interpreter = {}, context.interpreter
    has_values, is_watched = interpreter.has_values, interpreter.records_all

    def send(record: Record, grad: Array, selected: Array) -> None:
        """Add `grad` to what waits at `record`."""
        if record not in arrived:  # Leaves come last, whether or not an earlier step made them.
            heappush(queue, (-record.order if record.op else record.order, record))
        elif (earlier := arrived[record])[0] is not None:  # used twice, it gets the sum of both
            grad, selected = _widened(earlier[0]) + _widened(grad), either(earlier[1], selected)
        arrived[record] = grad, selected

    def pull_back(op: AnyOp, record: Record, grad: Array, selected: Array, needs: Needs) -> None:
        """Run one record's rules, and send each result to its parent."""
        context.module, context.kernels = record.module, record.kernels
        out, inputs, saved = interpreter.recall(record)
        arguments = grad, out, *inputs
        settings = {**record.settings, "saved": saved} if op.saves else record.settings
        for index, input_grad in zip(needs, op.run_backward(needs, arguments, settings)):
            cells = None
            if selected is not None or op.selects:
                input_grad, cells = follow(record, index, input_grad, selected, arguments, settings)
            input_grad = rules.match_input(op, record, index, input_grad)
            if is_watched:
                interpreter.note(Passed(record, grad, index, input_grad))
            send(record.sources[index], input_grad, cells)

    for record, grad in seeds:
        send(record, grad, None)

    while queue:
        # All that used this record came after it and have been swept, so its gradient is complete.
        _, record = heappop(queue)
        grad, selected = arrived.pop(record)
        grad = grad if type(grad) is ndarray else rules.dense(grad)
        if record.dtype.itemsize == 2 and grad is not None and grad.dtype != record.dtype:
            grad = grad.astype(record.dtype)
        if grad is not None and (record.owner if targets is None else record in targets):
            found[record] = grad
        if record.value is not None and grad is not None and has_values:  # small enough to draw
            record.grad = (grad._array if isinstance(grad, Tensor) else grad).tolist()
        needs = record.needs if wanted is None else wanted.get(record)
        if record.op is None or not needs:
            continue
        if type(grad) is ndarray:  # read-only, as several rules and records may share it
            grad.setflags(False)  # type: ignore[call-arg]
        if record.op is OUTPUT:  # a later output: the rules run when the sweep reaches its call
            waiting = later_outputs.setdefault(record.sources[0], {})
            index = record.settings["index"]
            waiting[index] = rules.dense(waiting[index] + grad) if index in waiting else grad
            if record.sources[0] not in arrived:  # queue it, with no gradient for its first output
                send(record.sources[0], None, None)
            continue
        if record.outputs:
            grad = rules.with_zeros(record, {0: grad, **later_outputs.pop(record, {})})
        pull_back(record.op, record, grad, selected, needs)
        if not retain_graph:
            record.kept = None
    return found


def _widened(grad: Array) -> Array:
    """float16 as float32, since a sum in float16 stops growing at 2,048."""
    return grad.astype("float32") if grad.dtype.itemsize == 2 else grad


def _leading_to(targets: Collection[Record], roots: list[Record]) -> dict[Record, Needs]:
    """The records between the roots and a target, each with those of its inputs that lead on."""
    first = min((target.order for target in targets), default=0)
    wanted: dict[Record, Needs] = dict.fromkeys(targets, ())
    for record in history(roots, lambda r: r.needed_parents() if r.order > first else ()):
        for index in record.needs:
            if record.sources[index] in wanted:
                wanted[record] = [*wanted.get(record, ()), index]
    return wanted
