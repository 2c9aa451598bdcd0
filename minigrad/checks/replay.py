"""Replay the tape op by op, checking each rule on the inputs that it really had."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from minigrad.autograd.op import Array
from minigrad.autograd.tensor import Tensor, array_of, wrap
from minigrad.checks.compare import Mismatch, compare, not_finite
from minigrad.checks.diagnose import recognise
from minigrad.checks.jacobian import Options, typical
from minigrad.checks.trace import Call, Subject, Trace, differentiated

if TYPE_CHECKING:
    from numpy.random import Generator


class Fault(NamedTuple):
    """What is wrong with an op."""

    call: Call
    headline: str
    mismatch: Mismatch | None = None
    hint: str = ""


class Replay:
    """Looks for a faulty op. It takes more care if the whole function is known to have `failed`."""

    def __init__(self, options: Options, failed: bool) -> None:
        self.options, self.failed = options, failed
        self.unresolved: set[str] = set()  # ops whose rules finite differences could not judge

    def search(self, trace: Trace, order: int = 1) -> Fault | None:
        for call in _first_few(trace.calls.values(), 100 if self.failed else 3):
            for index in call.needs if order == 1 else call.needs[:1]:
                if fault := self.check(call, index, order):
                    return fault
        return None

    def check(self, call: Call, index: int, order: int) -> Fault | None:
        op = call.op
        trace = isolate(call, [index] if order == 1 else call.needs)
        if trace is None:
            return None
        rule = f"the backward rule of {op.name}"
        rule += f" for its input {trace.subject.names[0]!r}" if order == 1 else ""
        try:
            for _ in range(order - 1):
                trace = differentiated(trace, self.options.rng)
            mismatch = self.mismatch(op.name, trace)
        except Exception as error:
            return Fault(call, f"{rule} fails", hint=f"{type(error).__name__}: {error}")
        if mismatch is None:
            return None
        if order > 1:
            hint = (
                "Its values are right, but it hides them from the tape. Look for .data, "
                ".detach() or .numpy() in it, or a `saved` value that depends on an input."
            )
            return Fault(call, f"{rule} has a wrong derivative", mismatch, hint)
        return Fault(call, f"{rule} is wrong", mismatch, recognise(mismatch, call, index))

    def mismatch(self, name: str, trace: Trace) -> Mismatch | None:
        result = compare(trace, self.options if self.failed else self.options._replace(whole=0))
        if any(tally.unseen for tally in result.tallies):
            self.unresolved.add(name)
        if result.mismatch and not self.failed:  # a single entry of the Jacobian is easier to read
            return compare(trace, self.options).mismatch or result.mismatch
        if result.mismatch is None and self.failed and result.jacobian.finite.all():
            found = not_finite(result.jacobian)
            if found is not None and math.isfinite(found.verdict.right):
                return found
        return result.mismatch


def _first_few(calls: Iterable[Call], count: int) -> Iterator[Call]:
    """The calls, but no more than `count` turns of any one loop."""
    seen: Counter[object] = Counter()
    for call in calls:
        key = call.op, tuple(call.needs), call.line, call.record.module
        seen[key] += 1
        if seen[key] <= count:
            yield call


def isolate(call: Call, indices: list[int]) -> Trace | None:
    """One call as a function of some inputs, in float64. None if it cannot be repeated."""
    inputs = [_widen(value) for value in call.inputs]
    signature, variables = call.op.signature, dict[str, Tensor]()
    for index in indices:
        name, rest = signature.input_name(index), index - signature.fixed
        variables[f"{name}[{rest}]" if rest >= 0 else name] = inputs[index]
    subject = Subject(lambda: call.op(*inputs, **call.record.settings), variables)
    point = [array_of(x) for x in variables.values()]
    trace = Trace(subject, point)
    repeats = np.array_equal(trace.values, subject.values(point), equal_nan=True)
    return trace if repeats and trace.values.size else None


def _widen(value: Array) -> Array:
    if not isinstance(value, np.ndarray):
        return value
    return wrap(value.astype(np.float64) if value.dtype.kind == "f" else value)


def false_elementwise(trace: Trace, rng: Generator) -> Fault | None:
    """An op that is declared elementwise, although its outputs depend on other entries."""
    calls = (call for call in trace.calls.values() if call.op.elementwise and call.op.outputs == 1)
    for call in _first_few(calls, 3):
        if any(_mixes_entries(call, index, rng) for index in call.needs):
            hint = (
                "The engine relies on that to undo broadcasting, and to keep gradients out of "
                "what `where` did not select. Remove it, and give the op a shape rule."
            )
            headline = f"{call.op.name} is declared elementwise=True, but it mixes entries"
            return Fault(call, headline, hint=hint)
    return None


def _mixes_entries(call: Call, index: int, rng: Generator) -> bool:
    shapes = [np.shape(value) for value in call.inputs if value is not None]
    try:
        if np.broadcast_shapes(*shapes) != call.out.shape:
            return True
    except ValueError:
        return True
    trace = isolate(call, [index])
    if trace is None:
        return False
    (x,) = trace.point
    half = rng.permutation(x.size).reshape(x.shape) % 2 == 0
    first = np.arange(x.size).reshape(x.shape) == 0
    for moved in (half, ~half, first):
        shift = 2.0**-10 * np.where(x == 0, typical(x), -x) * rng.uniform(1, 2, x.shape)
        try:
            values = trace.subject.values([np.where(moved, x + shift, x)])
        except Exception:  # outside the domain
            continue
        others = ~np.broadcast_to(moved, call.out.shape).ravel()
        if (abs(values - trace.values) > 1e-12 * abs(trace.values))[others].any():
            return True
    return False
