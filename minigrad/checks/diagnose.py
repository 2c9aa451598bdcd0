"""The usual ways in which a backward rule goes wrong, and how to tell them apart."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from minigrad.autograd.interpreter import OnArrays
from minigrad.autograd.op import Array
from minigrad.checks.compare import Mismatch
from minigrad.checks.probe import Probe
from minigrad.checks.trace import Call

SAMPLE = 12  # entries measured to tell one mistake from another


def recognise(mismatch: Mismatch, call: Call, index: int) -> str:
    """A sentence on the mistake behind the mismatch, or "" if none of the usual ones does."""
    jacobian, trace = mismatch.jacobian, mismatch.jacobian.trace
    if not np.isfinite(mismatch.gradient):
        return "The function has a finite slope here, so look for 0 / 0 or an overflow in the rule."
    weights, got = jacobian.mixtures[0], jacobian.blocks[0][jacobian.single]
    if not _close(trace.pull(weights)[0][0], got):
        return (
            "The rule answers differently when run again. Does it change something that it reads?"
        )
    if not _close(trace.pull(-3 * weights)[0][0], -3 * got):
        return "The rule is not linear in `grad`. Does it forget to multiply by `grad`?"

    entries, wanted = _measure(mismatch)
    if not entries.size:
        return ""
    sample = got[entries]
    if _close(-sample, wanted):
        return "The sign is wrong: the rule gives minus the gradient."
    largest = abs(wanted).argmax()
    factor = sample[largest] / wanted[largest]
    if (
        factor
        and np.count_nonzero(wanted) > 1 - (got.size == 1)
        and _close(sample, factor * wanted)
    ):
        return f"The rule is off by a constant factor: it gives {factor:.6g} times the gradient."
    for what, attempt in _transposes(mismatch, call, index):
        if attempt.size == got.size and _close(attempt.ravel()[entries], wanted):
            return f"A transpose is missing or misplaced: the rule is right with {what} transposed."
    if weights.size == got.size and _close(_pushed_forward(mismatch, weights), got):
        return "A transpose is missing: the rule applies the Jacobian, and not its transpose."
    if mismatch.gradient == 0:
        return "The rule gives zero where the gradient is not: it drops this entry."
    return ""


def _close(a: Array, b: Array) -> bool:
    finite = np.isfinite(b)
    slack = 1e-5 * abs(b[finite]) + 1e-8 * abs(b[finite]).max(initial=0)
    return bool((abs(a - b)[finite] <= slack).all())


def _measure(mismatch: Mismatch) -> tuple[Array, Array]:
    """Some entries away from kinks, and their true gradients under the first random mixture."""
    jacobian = mismatch.jacobian
    x = jacobian.trace.point[0].ravel()
    others = jacobian.rng.permutation(np.flatnonzero(np.isfinite(x)))[:SAMPLE]
    entries = np.union1d(others, [mismatch.entry])
    wanted, widths = np.array([_slope(Probe(jacobian, 0, entry)) for entry in entries[:, None]]).T
    sharp = widths <= 1e-6 * np.fmax.reduce(abs(wanted))
    return entries[sharp], wanted[sharp]


def _slope(probe: Probe) -> tuple[float, float]:
    """The slope and its uncertainty: from a few likely steps if they will do, or else from all."""
    row, first = probe.jacobian.single, probe.scale + probe.likely
    for exponents in (range(first, first + 3), None):
        slope = probe.ladder(exponents).slope(probe.jacobian.noise)
        width = slope.high[row] - slope.low[row]
        if width <= 1e-6 * max(abs(slope.right[row]), probe.size):
            break
    return slope.right[row], width


def _pushed_forward(mismatch: Mismatch, direction: Array) -> Array:
    """The Jacobian times `direction`, where backward should give `direction` times the Jacobian."""
    jacobian = mismatch.jacobian
    (x,), step = jacobian.trace.point, 1e-6 * jacobian.scales[0]
    ahead, behind = (jacobian.values([x + t * direction.reshape(x.shape)]) for t in (step, -step))
    return (ahead - behind) / (2 * step)


def _transposes(mismatch: Mismatch, call: Call, index: int) -> Iterator[tuple[str, Array]]:
    """The rule's answer with its result transposed, and then each of its square arguments."""
    jacobian, op = mismatch.jacobian, call.op
    x = jacobian.trace.point[0]
    got = jacobian.blocks[0][jacobian.single].reshape(x.shape)
    if x.ndim >= 2:
        yield "its result", got.mT
        yield "its result", got.T
        yield "its result", got.reshape(x.shape[::-1]).T
    if op.outputs != 1:
        return
    (record,) = jacobian.trace.calls
    out, inputs, settings = call.out, call.inputs, dict(record.settings)
    if op.saves and record.kept:
        settings["saved"] = record.kept[2]
    arguments = [jacobian.mixtures[0].reshape(call.out.shape), out, *inputs]
    names = ["grad", "out", *map(op.signature.input_name, range(len(inputs)))]
    for k, (name, value) in enumerate(zip(names, arguments)):
        if isinstance(value, np.ndarray) and value.ndim >= 2:
            changed = [*arguments[:k], value.mT, *arguments[k + 1 :]]
            try:
                with OnArrays():
                    answer = op.run_backward([index], changed, settings)[0]
            except Exception:  # the shapes no longer fit, so this is not it
                continue
            yield f"`{name}`", np.asarray(answer)
