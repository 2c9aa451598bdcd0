"""The backward sweep: the chain rule, applied to the tape from its end to its start."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from heapq import heappop, heappush
from typing import Any

import numpy as np
from numpy import ndarray

from minigrad.autograd import rules, selection
from minigrad.autograd.modes import modes
from minigrad.autograd.op import Array
from minigrad.autograd.tape import Observer, Record, history

Seeds = Sequence[tuple[Record, Array]]


def sweep(
    seeds: Seeds,
    targets: Collection[Record] | None,
    retain_graph: bool,
    observers: Sequence[Observer] = (),
) -> dict[Record, Array]:
    """Carry gradients from the seeds back to `targets`, or to every leaf if there are none.

    If the seeds are arrays, so is all that the rules get. If they are Tensors, so is the rest.
    """
    on_arrays = all(type(grad) is ndarray for _, grad in seeds)
    wanted = None if targets is None else _leading_to(targets, [record for record, _ in seeds])
    found = {}
    queue: list[int] = []  # a heap of minus each waiting record's order: the latest comes first
    arrived: dict[int, tuple[Record, Array, Any]] = {}  # the record, its gradient, its live cells

    def send(record: Record, grad: Array, live: Any) -> None:
        key = -record.order
        if key in arrived:  # a value that was used twice gets the sum of both gradients
            _, earlier, earlier_live = arrived[key]
            grad = np.asarray(earlier + grad) if on_arrays else earlier + grad
            live = None if live is None or earlier_live is None else live | earlier_live
        else:
            heappush(queue, key)
        arrived[key] = record, grad, live

    for record, grad in seeds:
        send(record, grad, None)

    while queue:
        # All that used this record came after it and have been swept, so its gradient is complete.
        record, grad, live = arrived.pop(heappop(queue))
        is_asked_for = record.owner is not None if targets is None else record in targets
        if is_asked_for:
            found[record] = grad
        if record.value is not None and not modes.shapes_only:  # small enough for drawings
            record.grad = (grad if on_arrays else grad.data).tolist()
        needs = record.needs if wanted is None else _leading(record, wanted)
        if not needs:
            continue

        op: Any = record.op
        if on_arrays:
            grad.setflags(False)  # write=False: several rules, and several records, may share it
        if on_arrays and record.kept and not op.saves and not op.prepare:
            out, inputs, _ = record.kept  # the usual case of `rules.arguments`, without the call
            arguments, settings = (grad, record if out is None else out, *inputs), record.settings
        else:
            arguments, settings = rules.arguments(record, op, grad, on_arrays)
        for index in needs:
            parent = record.sources[index]
            if on_arrays:
                # `rule_for` alone would do; looking in the table first saves a call.
                rule = op.backward_rules.get(op.signature.named.get(index)) or op.rule_for(index)
                share = rule(*arguments, **settings) if settings else rule(*arguments)
                if type(share) is not ndarray:
                    share = rules.as_array(op, index, share)
            else:
                share = rules.run_recorded(op, index, arguments, settings)
            cells = None
            if live is not None or op.selects:
                share, cells = selection.follow(record, op, index, share, live)
            if share.shape != parent.shape or share.dtype is not parent.dtype:
                share = rules.fit(record, op, index, share)
            for observer in observers:
                observer.on_rule(record, index, grad, share)
            send(parent, share, cells)
        if not retain_graph:
            record.kept = None
    return found


def _leading_to(targets: Collection[Record], roots: list[Record]) -> set[Record]:
    """The records that a gradient must pass to get from the roots to a target."""
    first = min((target.order for target in targets), default=0)
    wanted = set(targets)
    for record in history(roots, lambda r: r.needed_parents() if r.order > first else ()):
        if _leading(record, wanted):
            wanted.add(record)
    return wanted


def _leading(record: Record, wanted: set[Record]) -> list[int]:
    return [index for index in record.needs if record.sources[index] in wanted]
