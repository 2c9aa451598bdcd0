"""The usual ways in which a backward rule goes wrong, and how to tell them apart."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from minigrad.checks.compare import Mismatch
from minigrad.checks.function import FLOAT32_EPSILON, Call, flatten, unflatten
from minigrad.checks.probe import Probe
from minigrad.engine import Array, OnArrays

SAMPLE = 12  # entries measured to tell one mistake from another


def diagnose(mismatch: Mismatch, order: int, call: Call | None = None) -> tuple[str, str]:
    """What is the matter with the rule, and a hint. `call` is the op's, if there is one."""
    if order > 1:
        return "has a wrong derivative", (
            "Its values are right, but it hides them from autodiff. Look for .data, "
            ".detach() or .numpy() in it, or a `saved` value that depends on an input."
        )
    name = mismatch.probe.jacobian.trace.function.names[mismatch.variable]
    return f"for its input {name!r} is wrong", _hint(mismatch, call)


def _hint(mismatch: Mismatch, call: Call | None) -> str:
    if not np.isfinite(mismatch.gradient):
        if not np.isfinite(mismatch.verdict.right):
            return "The function has an infinite slope here, as sqrt has at 0. Try another point."
        return "The function has a finite slope here, so look for 0 / 0 or an overflow in the rule."
    if mismatch.probe.is_tie:
        return "These entries tie. Give the gradient to one of them, or share it between them."
    return _usual_mistake(mismatch, call) or _local_mistake(mismatch)


def _usual_mistake(mismatch: Mismatch, call: Call | None) -> str:
    jacobian = mismatch.probe.jacobian
    trace, own = jacobian.trace, np.flatnonzero(jacobian.variables == mismatch.variable)
    weights, got = jacobian.projections[0], jacobian.matrix[jacobian.output_rows]
    accuracy = max(1e-6, 20 * jacobian.epsilon ** (2 / 3))  # of a finite difference

    def close(a: Array, b: Array) -> bool:
        finite = np.isfinite(b)
        floor = max(1e-8, 4000 * jacobian.epsilon) * abs(b[finite]).max(initial=0)
        return bool((abs(a - b)[finite] <= 10 * accuracy * abs(b[finite]) + floor).all())

    if not close(trace.vjp(-3 * weights)[0][own], -3 * got[own]):
        return "The rule is not linear in `grad`. Does it forget to multiply by `grad`?"

    # The true gradients of some entries away from kinks.
    others = jacobian.rng.permutation(own[np.isfinite(trace.x[own])])[:SAMPLE]
    entries = np.union1d(others, mismatch.probe.entries[:1])
    wanted, widths = np.array([_slope(Probe(jacobian, k), accuracy) for k in entries[:, None]]).T
    resolved = widths <= accuracy * np.fmax.reduce(abs(wanted))
    entries, wanted = entries[resolved], wanted[resolved]
    if not entries.size or close(got[entries], wanted):
        return ""
    if close(-got[entries], wanted):
        return "The sign is wrong: the rule gives minus the gradient."
    factor = (got[entries] / wanted)[abs(wanted).argmax()]
    has_several = np.count_nonzero(wanted) >= min(2, own.size)
    if factor and has_several and close(got[entries], factor * wanted):
        shown = f"{factor:.{6 if accuracy <= 1e-6 else 3}g}"
        return f"The rule is off by a constant factor: it gives {shown} times the gradient."
    for what, attempt in _transposes(mismatch, got[own], call):
        if attempt.size == own.size and close(attempt.ravel()[entries - own[0]], wanted):
            return f"A transpose is missing or misplaced: the rule is right with {what} transposed."
    if weights.size == own.size:
        if close(_applied(Probe(jacobian, own, weights)), got[own]):
            return "A transpose is missing: the rule applies the Jacobian, and not its transpose."
        diagonal = np.array([_applied(Probe(jacobian, k))[k[0] - own[0]] for k in entries[:, None]])
        if diagonal.any() and close(got[entries], weights[entries - own[0]] * diagonal):
            return "Only the Jacobian's diagonal is right: an output depends on other entries too."
    return ""


def _applied(probe: Probe) -> Array:
    """The Jacobian times the probe's direction."""
    step = 4.0**probe.first_step
    ahead, behind = (probe.jacobian.trace.values_at(probe.moved(t)) for t in (step, -step))
    return (ahead - behind) / (2 * step)


def _local_mistake(mismatch: Mismatch) -> str:
    probe, jacobian, verdict = mismatch.probe, mismatch.probe.jacobian, mismatch.verdict
    miss = abs(mismatch.gradient - verdict.right)
    if mismatch.gradient != 0:
        is_tiny = miss <= max(100 * FLOAT32_EPSILON, 10 * jacobian.epsilon**0.5) * probe.largest
        return is_tiny * (
            "The difference is tiny, so precision is a likely cause: is a part computed in "
            "float32? Compute it in float64, or allow for it with atol=."
        )
    hint = "The rule gives zero where the gradient is not: it drops this entry. "
    if not probe.gradient.any():
        return hint + "An embedding does that to its padding_idx row on purpose."
    if not jacobian.matrix[verdict.row, jacobian.variables == mismatch.variable].any():
        hint += "If an index repeats, `dx[index] = grad` and `+=` keep the last; use np.add.at."
    return hint.strip()


def _slope(probe: Probe, accuracy: float) -> tuple[float, float]:
    """The slope and its uncertainty: from a few likely steps if they will do, or else from all."""
    row, first = probe.jacobian.output_rows, probe.first_step
    for exponents in (range(first, first + 3), None):
        slope = probe.differences(exponents).slope(probe.jacobian.noise)
        width = slope.high[row] - slope.low[row]
        if width <= accuracy * max(abs(slope.right[row]), probe.largest):
            break
    return slope.right[row], width


def _transposes(mismatch: Mismatch, got: Array, call: Call | None) -> Iterator[tuple[str, Array]]:
    """The rule's answer with its result transposed, and then with each of its arguments."""
    jacobian, variable = mismatch.probe.jacobian, mismatch.variable
    trace, shape = jacobian.trace, jacobian.trace.point[variable].shape
    if len(shape) >= 2:
        for attempt in (got.reshape(shape).mT, got.reshape(shape).T, got.reshape(shape[::-1]).T):
            yield "its result", attempt
    grads = unflatten(jacobian.projections[0], trace.outputs)
    arguments, names = [*grads, *trace.point], ["grad"] * len(grads) + trace.function.names
    if call is not None:
        floats = iter(grads)
        grads = [next(floats) if y.dtype.kind == "f" else np.zeros_like(y) for y in call.outputs]
        arguments = [*grads, *call.outputs, *call.inputs]
        inputs = map(call.op.signature.input_name, range(len(call.inputs)))
        names = [*["grad"] * len(grads), *["out"] * len(grads), *inputs]

    def run(arguments: list[Array]) -> Array:
        grad, rest = arguments[: len(grads)], arguments[len(grads) :]
        if call is None:
            gradient, _ = trace.function.trace(rest).vjp(flatten(grad))
            return gradient[jacobian.variables == variable]
        op, record, out, inputs = call.op, call.record, rest[: len(grads)], rest[len(grads) :]
        saved = {"saved": record.kept[2]} if op.saves and record.kept else {}
        pair = (grad[0], out[0]) if op.outputs == 1 else (tuple(grad), tuple(out))
        with OnArrays():
            return op.run_backward(call.needs, [*pair, *inputs], record.settings | saved)[variable]

    for k, (name, value) in enumerate(zip(names, arguments)):
        if isinstance(value, np.ndarray) and value.ndim >= 2:
            with suppress(Exception):  # the shapes no longer fit, so this is not it
                yield f"`{name}`", np.asarray(run([*arguments[:k], value.mT, *arguments[k + 1 :]]))
