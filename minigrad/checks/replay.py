"""Replay the tape op by op, checking each rule on the inputs that it really had."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator

import numpy as np
from numpy.random import Generator

from minigrad.checks.compare import compare, not_finite
from minigrad.checks.diagnose import diagnose
from minigrad.checks.function import Call, Trace, flatten, typical_size
from minigrad.checks.jacobian import Options
from minigrad.checks.recorded import RecordedFunction
from minigrad.checks.report import Fault
from minigrad.engine import Array, Spec, wrap


def replay(trace: Trace, options: Options, failed: bool, order: int = 1) -> bool:
    """Raise the Fault of the first op that has one. Tells whether a user's rule stays in doubt.

    It takes more care if the whole function is known to have `failed`.
    """
    calls, is_unresolved = list(_first_few(trace.calls.values(), 100 if failed else 3)), False
    options.progress.begin("gradcheck: ops", len(calls))
    for call in calls:
        if alone := isolate(call, call.needs):
            is_unresolved |= _check_rule(call, alone, options, failed, order)
        options.progress.advance(1)
    return is_unresolved


def _check_rule(call: Call, trace: Trace, options: Options, failed: bool, order: int) -> bool:
    rule = f"the backward rule of {call.op.name}"
    try:
        for _ in range(order - 1):
            trace = trace.differentiated(options.rng)
        first_try = options if failed else options._replace(max_entries=0)
        jacobian, _, doubted, mismatch = compare(trace, first_try)
        if mismatch and not failed:  # a single entry of the Jacobian is easier to read
            mismatch = compare(trace, options).mismatch or mismatch
        if mismatch is None and failed and jacobian.finite.all():
            found = not_finite(jacobian)
            mismatch = found if found and math.isfinite(found.verdict.right) else None
    except Exception as error:
        raise Fault(f"{rule} fails", call=call) from error
    if mismatch is None:
        return trace.has_hidden_rounding and bool(doubted.any())
    what, hint = diagnose(mismatch, order, next(iter(trace.calls.values()), None))
    raise Fault(f"{rule} {what}", hint, call=call, mismatch=mismatch)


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
    inputs, signature, variables = list(map(_widen, call.inputs)), call.op.signature, {}
    for index in indices:
        name, rest = signature.input_name(index), index - signature.fixed
        variables[f"{name}[{rest}]" if rest >= 0 else name] = inputs[index]
    function = RecordedFunction(lambda: call.op(*inputs, **call.record.settings), variables)
    trace = function.trace(function.point)
    repeats = np.array_equal(trace.values, trace.values_at(trace.x), equal_nan=True)
    return trace if repeats and trace.values.size else None


def _widen(value: Array) -> Array:
    if not isinstance(value, np.ndarray):
        return value
    return wrap(value.astype(np.float64) if value.dtype.kind == "f" else value)


def check_declarations(trace: Trace, rng: Generator) -> None:
    """Raise the Fault of an op whose forward belies its `elementwise=True`, or its shape rule."""
    for call in _first_few((call for call in trace.calls.values() if call.op.elementwise), 3):
        if any(_mixes_entries(call, index, rng) for index in call.needs):
            hint = "The engine relies on that in backward. Remove it, and give the op a shape rule."
            headline = f"{call.op.name} is declared elementwise=True, but it mixes entries"
            raise Fault(headline, hint, call=call)
    for call in (call for call in trace.user_calls if call.op.shape_rule):
        headline = f"the shape rule of {call.op.name} disagrees with its forward"
        given = "For inputs of shape " + ", ".join(str(np.shape(x)) for x in call.inputs)
        try:
            specs = call.op.each(call.op.infer(call.inputs, call.record.settings)[0])
        except Exception as error:
            raise Fault(headline, f"{given}, it raises {error!r}.", call=call) from error
        if len(specs) != len(outputs := call.outputs) or not all(map(_describes, specs, outputs)):
            said, got = (" and ".join(f"{y.dtype} {y.shape}" for y in s) for s in (specs, outputs))
            hint = f"{given}, it says {said}, but forward gives {got}. jit and vmap rely on it."
            raise Fault(headline, hint, call=call)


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
