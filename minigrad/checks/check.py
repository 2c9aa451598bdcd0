"""`gradcheck`: run the comparison and the replay, and word the result."""

import math
import warnings
from collections.abc import Callable, Iterable
from contextlib import closing
from dataclasses import replace
from numbers import Integral, Real
from typing import Any

import numpy as np

from minigrad.checks.arguments import function_name, read_arguments
from minigrad.checks.compare import Comparison, Mismatch, Tally, compare, not_finite
from minigrad.checks.diagnose import diagnose
from minigrad.checks.function import FLOAT32_EPSILON, Function, Trace, flatten
from minigrad.checks.jacobian import RTOL, Jacobian, Options
from minigrad.checks.libraries import JaxFunction
from minigrad.checks.recorded import RecordedFunction
from minigrad.checks.replay import check_declarations, replay
from minigrad.checks.report import Fault, GradcheckError, Report
from minigrad.engine import Evaluator, Op, context, override
from minigrad.frontend import expect, recovering, require
from minigrad.frontend.progress import Progress
from minigrad.transforms.sandbox import sandbox

PROGRESS_DELAY = 3.0  # seconds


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
    expect("gradcheck", callable(fn), "a function or Module", fn)
    if backward is not None:
        expect("gradcheck", callable(backward), "a function (grad, *inputs) as backward", backward)
        require("gradcheck", order == 1, "order", "1 with backward=, which has no gradient", order)
    require("gradcheck", isinstance(order, Integral) and order >= 1, "order", "an int >= 1", order)
    for name, x in (("rtol", rtol), ("atol", atol)):
        require("gradcheck", x is None or (isinstance(x, Real) and x >= 0), name, "None or >= 0", x)
    # A check never waits for the compiler, unless it was asked to check the compiled kernels.
    kernels = "numpy" if context.kernels == "auto" else context.kernels
    afresh = override(grad_enabled=True, phase="forward", kernels=kernels)
    progress = Progress(delay=PROGRESS_DELAY)
    with afresh, Evaluator(), sandbox(), np.errstate(all="ignore"), closing(progress):
        function = read_arguments(fn, inputs, backward, params)
        options = Options(np.random.default_rng(seed), progress, rtol, atol)
        check = Check(function, function_name(fn), options)
        if backward is None and not isinstance(fn, Op):
            check.look_for_returned_gradient()
        report = check.run(order)
    for warning in check.warnings if report.ok else ():
        warnings.warn(f"gradcheck: {warning}", RuntimeWarning, stacklevel=3)
    if raise_exception and not report.ok:
        raise GradcheckError(report) from check.cause
    return report


class Check:
    """One run of `gradcheck`."""

    def __init__(self, function: Function, name: str, options: Options) -> None:
        self.function, self.name, self.options = function, name, options
        self.is_recorded = isinstance(function, RecordedFunction)
        try:
            self.first = function.trace(function.point)
        except (TypeError, AttributeError) as error:
            hint = f"gradcheck: if {name} is for plain arrays, pass its gradient as backward=. "
            error.args = (f"{hint}On Tensors: {error}",) if self.is_recorded else error.args
            raise
        self.tallies: list[Tally] = []
        self.kinks, self.order = 0, 1
        self.mismatch: Mismatch | None = None  # of fn as a whole
        self.cause: BaseException | None = None  # what a rule raised
        self.notes: list[str] = []  # any report ends with these
        self.warnings: list[str] = []  # of a pass that may mislead

    def look_for_returned_gradient(self) -> None:
        """A loss and then arrays shaped like inputs are probably `(loss, dx)`."""
        shapes, inputs = [y.shape for y in self.first.outputs], self.function.point
        if len(shapes) > 1 and shapes[0] == () and {*shapes[1:]} <= {x.shape for x in inputs}:
            self.notes.append(
                f"Of fn's results, {'both' if len(shapes) == 2 else 'all'} were taken as outputs. "
                "If they are a loss and its gradient, that gradient is unchecked. Use backward=:\n"
                "  mg.gradcheck(lambda x: fn(x)[0], x, backward=lambda grad, x: grad * fn(x)[1])"
            )
            self.warnings += self.notes[-1:] if any(shapes) else []

    def run(self, order: int) -> Report:
        trace = self.first
        try:
            self.check_values()
            check_declarations(trace, self.options.rng)
            for self.order in range(1, order + 1):
                comparison = self.compare(trace)
                self.judge(comparison)
                trace = comparison.jacobian.trace
        except Fault as fault:
            self.cause = fault.__cause__
            return self.failed(fault)
        return self.passed(comparison.jacobian)

    def check_values(self) -> None:
        trace = self.first
        self.check_repeats(trace.repeats)
        if not trace.values.size:
            returned = "only empty arrays" if trace.outputs else "no floats"
            raise ValueError(f"gradcheck: there is nothing to check, as fn returned {returned}.")
        if not np.isfinite(trace.values).all():
            row = int(np.isfinite(trace.values).argmin())
            bad = (c for c in trace.calls.values() if not np.isfinite(flatten(c.outputs)).all())
            source = next((f"The first such value appears at {c.line}\n" for c in bad), "")
            raise Fault(
                f"fn is not finite at this point: {trace.output_name(row)} is {trace.values[row]}",
                f"{source}Check it at a point inside its domain.",
            )
        if isinstance(self.function, JaxFunction):
            self.function.check_forward_rules()

    def check_repeats(self, times: int) -> None:
        for _ in range(times):
            values = flatten(self.function.outputs(self.function.point))
            if not np.array_equal(values, self.first.values, equal_nan=True):
                seeding = "calling mg.manual_seed(0)" if self.is_recorded else "seeding"
                raise Fault(
                    "fn is not deterministic: it gives different results on each call",
                    "Finite differences need a repeatable function. Turn dropout off with "
                    f"model.eval(), or fix the random draws by {seeding} inside fn.",
                )

    def compare(self, trace: Trace) -> Comparison:
        """The derivatives of this order against finite differences of the order before."""
        try:
            trace = trace.differentiated(self.options.rng) if self.order > 1 else trace
            self.options.progress.begin("gradcheck: entries", trace.x.size)
            return compare(trace, self.options, counts=True)
        except Exception as error:  # a rule may be missing, or return the wrong shape
            self.check_repeats(30)
            if self.is_recorded:
                self.replay(self.first, failed=True)
                raise
            what = "fails" if self.order == 1 else "cannot be differentiated again"
            count = len(self.first.outputs)
            hint = f"fn returns {count} float outputs, so `grad` holds one for each." * (count > 1)
            raise Fault(f"the backward of {self.name} {what}", hint, self.name) from error

    def judge(self, comparison: Comparison) -> None:
        prefix = "" if self.order == 1 else f"order {self.order}: "
        self.tallies += [replace(tally, name=prefix + tally.name) for tally in comparison.tallies]
        self.kinks = max(self.kinks, sum(tally.kinks for tally in comparison.tallies))
        if self.order == 1 and (epsilon := comparison.jacobian.epsilon) >= FLOAT32_EPSILON:
            self.notes.append(
                f"fn has a precision of only about {epsilon:.0e}, as with float32 or an iterative "
                "solver. The step and the tolerance were fitted to that."
            )
        if mismatch := not_finite(comparison.jacobian) or comparison.mismatch:
            self.check_repeats(30)
            self.mismatch = mismatch
            self.replay(mismatch.probe.jacobian.trace, failed=True)
            if self.is_recorded:
                raise self.unexplained(mismatch)
            what, hint = diagnose(mismatch, self.order)
            raise Fault(f"the backward of {self.name} {what}", hint, self.name)
        trace, doubted = comparison.jacobian.trace, comparison.doubted.any()
        # Even after a pass the rules are checked singly, since a large term, a saturated unit or a
        # kink can hide a wrong one. A looser tolerance, though, is meant for the whole function.
        if doubted or not (self.options.atol or (self.options.rtol or 0) > RTOL):
            doubted &= self.replay(trace, failed=False) or not self.is_recorded
        if doubted:
            entry = trace.input_name(comparison.doubted.argmax())
            headline = f"there is no evidence for the gradient of {entry}"
            cause = "Finite differences cannot resolve it, even at ordinary inputs."
            raise Fault(headline, f"{cause} Check fn's parts, or allow for that with atol=.")

    def replay(self, trace: Trace, failed: bool) -> bool:
        options = self.options._replace(atol=None)
        doubted = replay(trace, options, failed)
        return (self.order > 1 and replay(self.first, options, failed, self.order)) or doubted

    def unexplained(self, mismatch: Mismatch) -> Fault:
        name = "gradient" if self.order == 1 else f"derivative of order {self.order}"
        if not math.isfinite(mismatch.gradient):
            hint = "An op has an infinite slope here, as sqrt has at 0. mg.detect_anomaly finds it."
            return Fault(f"the {name} is not finite at this point", hint)
        if cut := self.first.cut:
            return Fault(f"part of the {name} is held back", f"{cut}. Check it without that.")
        return Fault(
            f"the {name} is wrong, but no single op's rule is",
            "Part of fn is hidden from the tape: look for .detach(), .data, .numpy(), .item() or "
            "no_grad. Or the point is on kinks that cancel, as in relu(x) - relu(-x) at 0.",
        )

    def failed(self, fault: Fault) -> Report:
        call, own, whole = fault.call, fault.mismatch, self.mismatch
        culprit = call.op.name if call else fault.culprit
        details = [f"Worst entry: {whole}" if whole else "", fault.hint]
        if call is not None:
            has_others = self.order > 1 or len(self.first.calls) > 1
            is_hidden = own and not whole and self.tallies
            details = [
                f"Called at {call.line}",
                f"In the module {call.record.module}" if call.record.module else "",
                f"Worst entry of {culprit}: {own}" if own else "",
                fault.hint,
                f"Worst entry of fn: {whole}" if whole and has_others else "",
                "At this point the fault does not show in fn as a whole." if is_hidden else "",
            ]
        error = max((found.verdict.error for found in (own, whole) if found), default=math.nan)
        details = [*filter(None, details + fault.cause_lines()), *self.notes]
        return Report(False, error, self.kinks, culprit, fault.headline, details, self.tallies)

    def passed(self, jacobian: Jacobian) -> Report:
        error = max(tally.error for tally in self.tallies)
        method = "the whole Jacobian" if jacobian.output_rows else "by random projections"
        parts = [f"checked {method}" + (f" to order {self.order}" if self.order > 1 else "")]
        first_order = self.tallies[: len(self.function.point)]
        resolved = any(tally.right or tally.kinks for tally in first_order)
        parts.append(f"to within {error:.1e} of the gradient's size" if resolved else "indirectly")
        if self.kinks:
            parts.append("1 kink" if self.kinks == 1 else f"{self.kinks} kinks")
        if resolved and (unresolved := sum(tally.unresolved for tally in first_order)):
            parts.append(f"{unresolved} of {self.first.x.size} entries unresolved")
        details = [*self.notes]
        if names := [tally.name for tally in self.tallies if tally.inconclusive]:
            details.append(
                f"Finite differences cannot resolve the gradient of {', '.join(names)} at this "
                "point: it is lost in the rounding of fn's values."
            )
            if not resolved:
                self.warnings.append(f"{details[-1]} It was checked elsewhere, or op by op.")
        return Report(True, error, self.kinks, None, ", ".join(parts), details, self.tallies)
