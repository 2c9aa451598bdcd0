"""`gradcheck`: run the comparison and the replay, and word the result."""

import math
import warnings
from collections.abc import Callable, Iterable
from contextlib import closing
from dataclasses import replace
from numbers import Integral, Real
from typing import Any

import numpy as np

from minigrad.autograd.context import context, override
from minigrad.autograd.interpreter import Evaluator
from minigrad.autograd.op import Op
from minigrad.checks.arguments import function_name, read_arguments
from minigrad.checks.compare import Comparison, Mismatch, Tally, compare, not_finite
from minigrad.checks.diagnose import diagnose
from minigrad.checks.function import FLOAT32_EPSILON, Function, Trace, flatten
from minigrad.checks.jacobian import RTOL, Options
from minigrad.checks.progress import Progress
from minigrad.checks.recorded import RecordedTrace
from minigrad.checks.replay import Fault, Replay, false_declaration
from minigrad.checks.report import GradcheckError, Report
from minigrad.frontend.recovery import recovering
from minigrad.ops.random import generator
from minigrad.transforms.sandbox import sandbox


@recovering
def gradcheck(
    fn: Callable[..., Any],
    inputs: Any,
    *,
    backward: Callable[..., Any] | None = None,
    params: Iterable[Any] = (),
    order: int = 1,
    rtol: float | None = None,
    atol: float | None = None,
    seed: int = 0,
    raise_exception: bool = True,
) -> Report:
    """Check the gradients of `fn(*inputs)` against finite differences, and name a wrong rule.

    `fn` may be minigrad, PyTorch or JAX code, or NumPy code with its `backward(grad, *inputs)`.
    Inputs, `params` and a Module's parameters are checked in float64 and left as they were.

    >>> report = mg.gradcheck(mg.relu, np.array([0.0, 1.0]))
    >>> report.ok, report.kinks, report.culprit
    (True, 1, None)
    >>> mg.gradcheck(np.sin, np.array([0.5, 2.0]), backward=lambda grad, x: grad * np.cos(x)).ok
    True
    """
    __tracebackhide__ = True  # pytest then shows the caller's line and the message, not this code
    if not callable(fn):
        raise TypeError(f"gradcheck: expected a function or Module, got {type(fn).__name__}.")
    if not (backward is None or callable(backward)):
        got = type(backward).__name__
        raise TypeError(f"gradcheck: backward must be a function (grad, *inputs), got {got}.")
    if not isinstance(order, Integral) or order < 1:
        raise ValueError(f"gradcheck: order must be an int of at least 1, got {order!r}.")
    if backward is not None and order > 1:
        raise ValueError(
            "gradcheck: with backward=, order must be 1. To check a second derivative, pass "
            "your backward as fn, and its own backward as backward=."
        )
    for name, tolerance in (("rtol", rtol), ("atol", atol)):
        if tolerance is not None and not (isinstance(tolerance, Real) and tolerance >= 0):
            raise ValueError(f"gradcheck: {name} must be None or at least 0, got {tolerance!r}.")
    # A check never waits for the compiler, unless it was asked to check the compiled kernels.
    kernels = "numpy" if context.kernels == "auto" else context.kernels
    afresh = override(grad_enabled=True, phase="forward", kernels=kernels)
    with afresh, Evaluator(), sandbox(), np.errstate(all="ignore"), closing(Progress()) as progress:
        function = read_arguments(fn, inputs, backward, params)
        options = Options(np.random.default_rng(seed), progress, rtol, atol)
        check = Check(function, function_name(fn), options)
        if backward is None and not isinstance(fn, Op):
            check.look_for_returned_gradient()
        report = check.run(order)
    for warning in check.warnings if report.ok else ():
        warnings.warn(f"gradcheck: {warning}", RuntimeWarning, stacklevel=3)
    if raise_exception and not report.ok:
        raise GradcheckError(report)
    return report


class Check:
    """One run of `gradcheck`."""

    def __init__(self, function: Function, name: str, options: Options) -> None:
        self.function, self.name, self.options = function, name, options
        self.first = function.trace(function.point)
        self.tallies: list[Tally] = []
        self.kinks, self.order = 0, 1
        self.unresolved_ops: set[str] = set()
        self.notes: list[str] = []  # any report ends with these
        self.warnings: list[str] = []  # of a pass that may mislead

    def look_for_returned_gradient(self) -> None:
        """A loss and then arrays shaped like inputs are probably `(loss, dx)`."""
        shapes, inputs = [y.shape for y in self.first.outputs], self.function.point
        if len(shapes) > 1 and shapes[0] == () and {*shapes[1:]} <= {x.shape for x in inputs}:
            self.notes.append(
                f"fn returned {len(shapes)} values, and {'both' if len(shapes) == 2 else 'all'} "
                "were taken as outputs. If they are a loss and its gradient, that gradient has not "
                "been checked. For that, use backward=:\n"
                "  mg.gradcheck(lambda x: fn(x)[0], x, backward=lambda grad, x: grad * fn(x)[1])"
            )
            self.warnings += self.notes[-1:] if any(shapes) else []

    def run(self, order: int) -> Report:
        trace = self.first
        if not self.repeats(1):
            return self.random()
        if not trace.values.size:
            returned = "only empty arrays" if trace.outputs else "no floats"
            raise ValueError(f"gradcheck: there is nothing to check, as fn returned {returned}.")
        if not np.isfinite(trace.values).all():
            return self.not_finite()
        rng = self.options.rng
        if isinstance(trace, RecordedTrace) and (fault := false_declaration(trace, rng)):
            return self.blame(fault)
        while True:
            try:
                trace = trace.differentiated(rng) if self.order > 1 else trace
                self.options.progress.begin("entries", trace.x.size)
                comparison = compare(trace, self.options, counts=True)
            except Exception as error:  # a rule may be missing, or return the wrong shape
                if not isinstance(self.first, RecordedTrace):
                    return self.backward_raised(error)
                if fault := self.replay(self.first, failed=True):
                    return self.blame(fault)
                raise
            report = self.judge(comparison)
            if not report.ok or self.order == order:
                return report
            self.order += 1

    def judge(self, comparison: Comparison) -> Report:
        """The report on all orders up to this one."""
        prefix = "" if self.order == 1 else f"order {self.order}: "
        self.tallies += [replace(tally, name=prefix + tally.name) for tally in comparison.tallies]
        self.kinks = max(self.kinks, sum(tally.kinks for tally in comparison.tallies))
        if self.order == 1 and (epsilon := comparison.jacobian.epsilon) >= FLOAT32_EPSILON:
            self.notes.append(
                f"fn has a precision of only about {epsilon:.0e}, as with float32 or an iterative "
                "solver. The step and the tolerance were fitted to that."
            )
        mismatch = not_finite(comparison.jacobian) or comparison.mismatch
        if mismatch is not None and not self.repeats(30):
            return self.random()
        # Even after a pass the rules are checked singly, since a large term, a saturated unit or a
        # kink can hide a wrong one. A looser tolerance, though, is meant for the whole function.
        is_loose = self.options.atol or (self.options.rtol or 0) > RTOL
        if mismatch is not None or not is_loose:
            trace = (mismatch.probe if mismatch else comparison).jacobian.trace
            if fault := self.replay(trace, failed=mismatch is not None):
                return self.blame(fault, mismatch)
        if mismatch is None:
            return self.passed(comparison)
        is_recorded = isinstance(self.first, RecordedTrace)
        return self.unexplained(mismatch) if is_recorded else self.wrong_backward(mismatch)

    def replay(self, trace: Trace, failed: bool) -> Fault | None:
        if not (isinstance(trace, RecordedTrace) and isinstance(self.first, RecordedTrace)):
            return None
        replay = Replay(self.options._replace(atol=None), failed)
        fault = replay.search(trace)
        if fault is None and self.order > 1:
            fault = replay.search(self.first, self.order)
        self.unresolved_ops |= replay.unresolved
        return fault

    def repeats(self, times: int) -> bool:
        """Whether `fn` gives the same result on every call."""
        state = generator().bit_generator.state
        for _ in range(times):
            values = flatten(self.function.outputs(self.function.point))
            if not np.array_equal(values, self.first.values, equal_nan=True):
                return False
        # If it draws random numbers, two results may agree by chance.
        return times > 1 or generator().bit_generator.state == state or self.repeats(30)

    def failed(
        self, headline: str, *details: str, culprit: str | None = None, error: float = math.nan
    ) -> Report:
        details = (*filter(None, details), *self.notes)
        return Report(False, error, self.kinks, culprit, headline, details, self.tallies)

    def random(self) -> Report:
        seeding = (
            "calling mg.manual_seed(0)" if isinstance(self.first, RecordedTrace) else "seeding"
        )
        return self.failed(
            "fn is not deterministic: it gives different results on each call",
            "Finite differences need a repeatable function. Turn dropout off with model.eval(), "
            f"or fix the random draws by {seeding} inside fn.",
        )

    def not_finite(self) -> Report:
        trace = self.first
        row = int(np.isfinite(trace.values).argmin())
        calls = trace.calls.values() if isinstance(trace, RecordedTrace) else ()
        sources = (call for call in calls if not np.isfinite(flatten(call.outputs)).all())
        return self.failed(
            f"fn is not finite at this point: {trace.output_name(row)} is {trace.values[row]}",
            next((f"The first such value appears at {call.line}" for call in sources), ""),
            "Check it at a point inside its domain.",
        )

    def blame(self, fault: Fault, whole: Mismatch | None = None) -> Report:
        call, first = fault.call, self.first
        hidden = fault.mismatch and not whole and self.tallies
        has_others = self.order > 1 or (isinstance(first, RecordedTrace) and len(first.calls) > 1)
        errors = [found.verdict.error for found in (fault.mismatch, whole) if found]
        return self.failed(
            fault.headline,
            f"Called at {call.line}",
            f"In the module {call.record.module}" if call.record.module else "",
            f"Worst entry of {call.op.name}: {fault.mismatch}" if fault.mismatch else "",
            fault.hint,
            f"Worst entry of fn: {whole}" if whole and has_others else "",
            "At this point the fault does not show in fn as a whole." if hidden else "",
            culprit=call.op.name,
            error=max(errors, default=math.nan),
        )

    def backward_raised(self, error: Exception) -> Report:
        count = len(self.first.outputs)
        return self.failed(
            f"the backward of {self.name} "
            + ("fails" if self.order == 1 else "cannot be differentiated again"),
            f"{type(error).__name__}: {error}",
            f"fn returns {count} float outputs, so `grad` holds one for each." if count > 1 else "",
            culprit=self.name,
        )

    def wrong_backward(self, mismatch: Mismatch) -> Report:
        what, hint = "has a wrong derivative", "Look for values in it that autodiff cannot follow."
        if self.order == 1:
            what = f"for its input {self.function.names[mismatch.variable]!r} is wrong"
            hint = diagnose(mismatch)
        headline, error = f"the backward of {self.name} {what}", mismatch.verdict.error
        return self.failed(
            headline, f"Worst entry: {mismatch}", hint, culprit=self.name, error=error
        )

    def unexplained(self, mismatch: Mismatch) -> Report:
        name = self.order > 1 and f"derivative of order {self.order}"
        headline = f"the {name or 'gradient'} is wrong, but no single op's rule is"
        hint = (
            "Part of fn is hidden from the tape: look for .detach(), .data, .numpy(), .item() or "
            "no_grad. Or the point is on kinks that cancel, as in relu(x) - relu(-x) at 0."
        )
        if not math.isfinite(mismatch.gradient):
            headline = f"the {name or 'gradient'} is not finite at this point"
            hint = "An op has an infinite slope here, as sqrt has at 0. mg.detect_anomaly finds it."
        return self.failed(headline, f"Worst entry: {mismatch}", hint, error=mismatch.verdict.error)

    def passed(self, comparison: Comparison) -> Report:
        error = max(tally.error for tally in self.tallies)
        is_whole = comparison.jacobian.output_rows
        method = "the whole Jacobian" if is_whole else "by random projections"
        parts = [f"checked {method}" + (f" to order {self.order}" if self.order > 1 else "")]
        first_order = self.tallies[: len(self.function.point)]
        has_evidence = any(tally.right or tally.kinks for tally in first_order)
        parts.append(
            f"to within {error:.1e} of the gradient's size" if has_evidence else "inconclusively"
        )
        if self.kinks:
            parts.append("1 kink" if self.kinks == 1 else f"{self.kinks} kinks")
        if has_evidence and (unresolved := sum(tally.unresolved for tally in first_order)):
            parts.append(f"{unresolved} of {self.first.x.size} entries unresolved")
        details = []
        if names := [tally.name for tally in self.tallies if tally.inconclusive]:
            details.append(
                f"Finite differences cannot resolve the gradient of {', '.join(names)} at this "
                "point: it is lost in the rounding of fn's values."
            )
            warning = f"{details[0]} This pass says little; try other inputs."
            if (not has_evidence or self.unresolved_ops) and warning not in self.warnings:
                self.warnings.append(warning)
        headline, details = ", ".join(parts), details + self.notes
        return Report(True, error, self.kinks, None, headline, details, list(self.tallies))
