"""Replay the tape op by op, checking each rule on the inputs that it really had."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from minigrad.autograd.op import Array
from minigrad.autograd.spec import Spec
from minigrad.autograd.tensor import wrap
from minigrad.checks.compare import Mismatch, compare, not_finite
from minigrad.checks.diagnose import diagnose
from minigrad.checks.function import Trace, flatten, typical_size
from minigrad.checks.jacobian import Options
from minigrad.checks.recorded import Call, RecordedFunction, RecordedTrace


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

    def search(self, trace: RecordedTrace, order: int = 1) -> Fault | None:
        calls = list(_first_few(trace.calls.values(), 100 if self.failed else 3))
        self.options.progress.begin("ops", len(calls))
        for call in calls:
            if fault := self.check(call, order):
                return fault
            self.options.progress.advance(1)
        return None

    def check(self, call: Call, order: int) -> Fault | None:
        if (alone := isolate(call, call.needs)) is None:
            return None
        rule = f"the backward rule of {call.op.name}"
        trace: Trace = alone
        try:
            for _ in range(order - 1):
                trace = trace.differentiated(self.options.rng)
            mismatch = self.mismatch(call.op.name, trace)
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
        headline = f"{rule} for its input {trace.function.names[mismatch.variable]!r} is wrong"
        (replayed,) = alone.calls.values()
        return Fault(call, headline, mismatch, diagnose(mismatch, replayed))

    def mismatch(self, name: str, trace: Trace) -> Mismatch | None:
        options = self.options if self.failed else self.options._replace(max_entries=0)
        result = compare(trace, options)
        if any(tally.inconclusive for tally in result.tallies):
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


def isolate(call: Call, indices: list[int]) -> RecordedTrace | None:
    """One call as a function of some inputs, in float64. None if it cannot be repeated."""
    inputs, signature, names = list(map(_widen, call.inputs)), call.op.signature, []
    for index in indices:
        name, rest = signature.input_name(index), index - signature.fixed
        names.append(f"{name}[{rest}]" if rest >= 0 else name)
    variables = [inputs[index] for index in indices]
    function = RecordedFunction(lambda: call.op(*inputs, **call.record.settings), variables, names)
    trace = function.trace(function.point)
    repeats = np.array_equal(trace.values, trace.values_at(trace.x), equal_nan=True)
    return trace if repeats and trace.values.size else None


def _widen(value: Array) -> Array:
    if not isinstance(value, np.ndarray):
        return value
    return wrap(value.astype(np.float64) if value.dtype.kind == "f" else value)


def false_declaration(trace: RecordedTrace, rng: Generator) -> Fault | None:
    """An op whose forward belies its `elementwise=True`, or its shape rule."""
    for call in _first_few((call for call in trace.calls.values() if call.op.elementwise), 3):
        if any(_mixes_entries(call, index, rng) for index in call.needs):
            hint = (
                "The engine relies on that to undo broadcasting, and to keep gradients out of "
                "what `where` did not select. Remove it, and give the op a shape rule."
            )
            headline = f"{call.op.name} is declared elementwise=True, but it mixes entries"
            return Fault(call, headline, hint=hint)
    for call in trace.user_calls:
        if call.op.shape_rule and (problem := _shape_rule_problem(call)):
            hint = f"{problem}\nmg.estimate, mg.jit and mg.vmap rely on the shape rule."
            headline = f"the shape rule of {call.op.name} disagrees with its forward"
            return Fault(call, headline, hint=hint)
    return None


def _shape_rule_problem(call: Call) -> str:
    given = "For inputs of shape " + ", ".join(str(np.shape(x)) for x in call.inputs)
    try:
        specs = call.op.each(call.op.infer(call.inputs, call.record.settings)[0])
    except Exception as error:
        return f"{given}, it raises {type(error).__name__}: {error}"
    if len(specs) == len(call.outputs) and all(map(_describes, specs, call.outputs)):
        return ""
    said, got = (" and ".join(f"{y.dtype} {y.shape}" for y in ys) for ys in (specs, call.outputs))
    return f"{given}, it says {said}, but forward gives {got}."


def _describes(spec: Spec, y: Array) -> bool:
    """Only the kind of dtype counts, since the check has widened the inputs."""
    shape = y.shape if spec.shape is None else spec.shape
    fits = all(n is None or isinstance(n, str) or n == m for n, m in zip(shape, y.shape))
    return fits and len(shape) == y.ndim and spec.dtype.kind == y.dtype.kind


def _mixes_entries(call: Call, index: int, rng: Generator) -> bool:
    try:
        shape = np.broadcast_shapes(*(np.shape(x) for x in call.inputs if x is not None))
    except ValueError:
        return True
    if any(y.shape != shape for y in call.outputs):
        return True
    if (trace := isolate(call, [index])) is None:
        return False
    (x,) = trace.point
    half = rng.permutation(x.size).reshape(x.shape) % 2 == 0
    first = np.arange(x.size).reshape(x.shape) == 0
    for moved in (half, ~half, first):
        shift = 2.0**-10 * np.where(x == 0, typical_size(x), -x) * rng.uniform(1, 2, x.shape)
        values = trace.values_at(np.where(moved, x + shift, x).ravel())
        others = flatten([np.broadcast_to(moved, shape)] * len(trace.outputs)) == 0
        if (abs(values - trace.values) > 1e-12 * abs(trace.values))[others].any():
            return True
    return False
