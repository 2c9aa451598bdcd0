"""`gradcheck`: run the comparison and the replay, and word the result."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Iterable
from dataclasses import replace
from numbers import Integral, Real
from typing import Any

import numpy as np

from minigrad.autograd.context import context, override
from minigrad.autograd.interpreter import Evaluator
from minigrad.autograd.tensor import Tensor
from minigrad.checks.arguments import read_arguments
from minigrad.checks.compare import Comparison, Mismatch, Tally, compare, not_finite
from minigrad.checks.jacobian import RTOL, Options
from minigrad.checks.replay import Fault, Replay, false_elementwise
from minigrad.checks.report import GradcheckError, Report
from minigrad.checks.trace import Subject, Trace, differentiated, flatten
from minigrad.ops.random import generator
from minigrad.transforms.sandbox import sandbox


def gradcheck(
    fn: Callable[..., Any],
    inputs: Any,
    *,
    params: Iterable[Tensor] = (),
    order: int = 1,
    rtol: float | None = None,
    atol: float | None = None,
    seed: int = 0,
    raise_exception: bool = True,
) -> Report:
    """Check the gradients of `fn(*inputs)` against finite differences, and name a wrong rule.

    Float arrays, Tensors that require a gradient, `params` and a Module's parameters are checked in
    float64 and left as they were. `order=2` checks the derivative of the gradient as well.

    >>> report = mg.gradcheck(mg.relu, np.array([0.0, 1.0]))
    >>> report.ok, report.kinks, report.culprit
    (True, 1, None)
    """
    __tracebackhide__ = True  # pytest then shows the caller's line and the message, not this code
    if not callable(fn):
        raise TypeError(f"gradcheck: expected a function or Module, got {type(fn).__name__}.")
    if not isinstance(order, Integral) or order < 1:
        raise ValueError(f"gradcheck: order must be an int of at least 1, got {order!r}.")
    for name, tolerance in (("rtol", rtol), ("atol", atol)):
        if tolerance is not None and not (isinstance(tolerance, Real) and tolerance >= 0):
            raise ValueError(f"gradcheck: {name} must be None or at least 0, got {tolerance!r}.")
    # A check never waits for the compiler, unless it was asked to check the compiled kernels.
    kernels = "numpy" if context.kernels == "auto" else context.kernels
    afresh = override(grad_enabled=True, phase="forward", kernels=kernels)
    with afresh, Evaluator(), sandbox(), np.errstate(all="ignore"):
        subject = read_arguments(fn, inputs, params)
        check = Check(subject, Options(np.random.default_rng(seed), rtol, atol))
        report = check.run(order)
    if check.warning and report.ok:
        warnings.warn(f"gradcheck: {check.warning}", RuntimeWarning, stacklevel=2)
    if raise_exception and not report.ok:
        raise GradcheckError(report)
    return report


class Check:
    """One run of `gradcheck`."""

    def __init__(self, subject: Subject, options: Options) -> None:
        self.subject, self.options = subject, options
        self.point = [x.data.astype(np.float64) for x in subject.variables]
        self.tallies: list[Tally] = []
        self.kinks, self.order = 0, 1
        self.unresolved_ops: set[str] = set()
        self.warning = ""

    def run(self, order: int) -> Report:
        if not self.repeats(2):
            return self.random()
        trace = first = Trace(self.subject, self.point)
        if not trace.values.size:
            raise ValueError("gradcheck: there is nothing to check, as fn returned no floats.")
        if not np.isfinite(trace.values).all():
            return self.not_finite(trace)
        if fault := false_elementwise(trace, self.options.rng):
            return self.blame(fault)
        while True:
            try:
                if self.order > 1:
                    trace = differentiated(trace, self.options.rng)
                comparison = compare(trace, self.options)
            except Exception:  # a rule may be missing, or return the wrong shape
                if fault := self.replay(first, first, failed=True):
                    return self.blame(fault)
                raise
            report = self.judge(comparison, first)
            if not report.ok or self.order == order:
                return report
            self.order += 1

    def judge(self, comparison: Comparison, first: Trace) -> Report:
        """The report on all orders up to this one."""
        prefix = "" if self.order == 1 else f"order {self.order}: "
        self.tallies += [replace(tally, name=prefix + tally.name) for tally in comparison.tallies]
        self.kinks = max(self.kinks, sum(tally.kinks for tally in comparison.tallies))
        mismatch = not_finite(comparison.jacobian) or comparison.mismatch
        if mismatch is not None and not self.repeats(30):
            return self.random()
        # Even after a pass the rules are checked singly, since a large term, a saturated unit or a
        # kink can hide a wrong one. A looser tolerance, though, is meant for the whole function.
        is_loose = self.options.atol or (self.options.rtol or 0) > RTOL
        if mismatch is not None or not is_loose:
            trace = (mismatch or comparison).jacobian.trace
            if fault := self.replay(trace, first, failed=mismatch is not None):
                return self.blame(fault, mismatch)
        return self.passed(comparison) if mismatch is None else self.unexplained(mismatch)

    def replay(self, trace: Trace, first: Trace, failed: bool) -> Fault | None:
        replay = Replay(self.options._replace(atol=None), failed)
        fault = replay.search(trace)
        if fault is None and self.order > 1:
            fault = replay.search(first, self.order)
        self.unresolved_ops |= replay.unresolved
        return fault

    def repeats(self, times: int) -> bool:
        """Whether `fn` gives the same result on every call."""
        with sandbox():
            state, results = generator().bit_generator.state, list[Any]()
            while len(results) < times:
                self.subject.place(self.point)
                results.append(flatten(self.subject.outputs()))
                if not np.array_equal(results[0], results[-1], equal_nan=True):
                    return False
                if generator().bit_generator.state != state:  # two draws may agree by chance
                    times = 30
        return True

    def failed(
        self, headline: str, *details: str, culprit: str | None = None, error: float = math.nan
    ) -> Report:
        details = tuple(filter(None, details))
        return Report(False, error, self.kinks, culprit, headline, details, self.tallies)

    def random(self) -> Report:
        return self.failed(
            "fn is not deterministic: it gives different results on each call",
            "Finite differences need a repeatable function. Turn dropout off with model.eval(), "
            "or fix the random draws by calling mg.manual_seed(0) inside fn.",
        )

    def not_finite(self, trace: Trace) -> Report:
        row = int(np.isfinite(trace.values).argmin())
        sources = (call for call in trace.calls.values() if not np.isfinite(call.out).all())
        return self.failed(
            f"fn is not finite at this point: {trace.output_name(row)} is {trace.values[row]}",
            next((f"The first such value appears at {call.line}" for call in sources), ""),
            "Check it at a point inside its domain.",
        )

    def blame(self, fault: Fault, whole: Mismatch | None = None) -> Report:
        call = fault.call
        hidden = fault.mismatch and not whole and self.tallies
        errors = [found.verdict.error for found in (fault.mismatch, whole) if found]
        return self.failed(
            fault.headline,
            f"Called at {call.line}",
            f"In the module {call.record.module}" if call.record.module else "",
            f"Worst entry of {call.op.name}: {fault.mismatch}" if fault.mismatch else "",
            fault.hint,
            f"Worst entry of fn: {whole}" if whole and len(whole.jacobian.trace.calls) > 1 else "",
            "At this point the fault is too small to see in fn as a whole." if hidden else "",
            culprit=call.op.name,
            error=max(errors, default=math.nan),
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
        method = "the whole Jacobian" if comparison.jacobian.single else "by random projections"
        parts = [f"checked {method}" + (f" to order {self.order}" if self.order > 1 else "")]
        is_blind = not any(tally.right or tally.kinks for tally in self.tallies[: len(self.point)])
        parts.append(
            "inconclusively" if is_blind else f"to within {error:.1e} of the gradient's size"
        )
        if self.kinks:
            parts.append("1 kink" if self.kinks == 1 else f"{self.kinks} kinks")
        details = []
        if unseen := [tally.name for tally in self.tallies if tally.unseen]:
            details.append(
                f"Finite differences cannot resolve the gradient of {', '.join(unseen)} at this "
                "point: it is lost in the rounding of fn's values."
            )
            if is_blind or self.unresolved_ops:
                self.warning = f"{details[0]} This pass says little; try other inputs."
        return Report(True, error, self.kinks, None, ", ".join(parts), details, list(self.tallies))
