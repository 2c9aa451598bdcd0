"""Which directions to probe, and what they add up to."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from minigrad.autograd.op import Array
from minigrad.checks.jacobian import Jacobian, Options
from minigrad.checks.probe import Probe, Verdict
from minigrad.checks.trace import Trace, entry_name

BATCH = 32  # in a small problem, this many entries are tried together before each is tried alone


class Mismatch(NamedTuple):
    """One entry of the Jacobian that finite differences contradict."""

    jacobian: Jacobian
    variable: int
    entry: int
    verdict: Verdict

    @property
    def gradient(self) -> float:
        return float(self.jacobian.blocks[self.variable][self.verdict.row, self.entry])

    def __str__(self) -> str:
        trace, verdict = self.jacobian.trace, self.verdict
        x = trace.point[self.variable]
        entry = entry_name(trace.subject.names[self.variable], x.shape, self.entry)
        what = f"the gradient of {entry} for a random upstream gradient"
        if verdict.row < self.jacobian.single:
            what = f"d {trace.output_name(verdict.row)} / d {entry}"
        slope = f"{verdict.right:.8g}"
        if abs(verdict.left - verdict.right) > 0:
            slope = f"{verdict.left:.8g} on the left and {slope} on the right"
        return (
            f"{what}, at {entry} = {x.flat[self.entry]:.8g}\n"
            f"  backward gives           {self.gradient + 0:.8g}\n"
            f"  finite differences give  {slope}"
        )


@dataclass
class Tally:
    """How one variable fared."""

    name: str
    shape: tuple[int, ...]
    error: float = 0.0
    right: int = 0  # these count entries
    kinks: int = 0
    unresolved: int = 0
    wrong: int = 0

    def add(self, verdict: Verdict, entries: int = 1) -> None:
        self.error = max(self.error, float(verdict.error))
        counter = "kinks" if verdict.kind == "kink" else verdict.kind
        setattr(self, counter, getattr(self, counter) + entries)

    @property
    def unseen(self) -> bool:
        """Whether finite differences could say nothing of it."""
        return self.unresolved > 0 and not (self.right or self.kinks or self.wrong)


@dataclass
class Comparison:
    jacobian: Jacobian
    tallies: list[Tally] = field(default_factory=list)
    mismatch: Mismatch | None = None


def compare(trace: Trace, options: Options) -> Comparison:
    """Check the gradient at the traced point and, if that is on a kink, just off it too.

    A kink allows a range of gradients, in which a wrong one could hide.
    """
    result = _compare_at(trace, options)
    if result.mismatch is None and any(tally.kinks for tally in result.tallies):
        for upwards in (False, True):  # on the edge of the domain, only one way may be open
            point = result.jacobian.nearby(2.0**-12, upwards)
            if np.isfinite(result.jacobian.change(point)).all():
                result.mismatch = _compare_at(Trace(trace.subject, point), options).mismatch
                break
    if result.mismatch is not None:
        result.tallies[result.mismatch.variable].add(result.mismatch.verdict)
    return result


def _compare_at(trace: Trace, options: Options) -> Comparison:
    jacobian = Jacobian(trace, options)
    tallies = [Tally(name, x.shape) for name, x in zip(trace.subject.names, trace.point)]
    doubtful = []
    for variable, tally in enumerate(tallies):
        for entries in _groups(jacobian, variable):
            probes = [Probe(jacobian, variable, entries)]
            if jacobian.small and len(entries) > 1 and not probes[0].quick_check(tries=1):
                probes = [Probe(jacobian, variable, entry) for entry in entries[:, None]]
            for probe in probes:
                if verdict := probe.quick_check(tries=1):
                    tally.add(verdict, len(probe.entries))
                else:
                    doubtful.append(probe)
    for probe in sorted(doubtful, key=_suspicion, reverse=True):
        verdict = probe.quick_check() or probe.examine()
        if len(probe.entries) > 1 and verdict.kind in ("wrong", "kink"):
            probe, crossed = _narrow(probe), verdict.kind == "kink"
            verdict = probe.quick_check() or probe.examine()
            verdict = Verdict("kink") if crossed and verdict.kind != "wrong" else verdict
        if verdict.kind == "wrong":
            mismatch = Mismatch(jacobian, probe.variable, int(probe.entries[0]), verdict)
            return Comparison(jacobian, tallies, mismatch)
        tallies[probe.variable].add(verdict, len(probe.entries))
    return Comparison(jacobian, tallies)


def _groups(jacobian: Jacobian, variable: int) -> Iterator[Array]:
    """The entries to move together: those of a like size, which can share a step."""
    x = jacobian.trace.point[variable].ravel()
    entries = np.flatnonzero(np.isfinite(x) & np.isfinite(jacobian.blocks[variable]).all(axis=0))
    sizes = abs(x[entries])
    classes = np.where(sizes > 0, (np.log2(sizes.max(initial=0)) - np.log2(sizes)) // 14, -1)
    for size_class in np.unique(classes):
        alike = entries[classes == size_class]
        yield from np.array_split(alike, math.ceil(alike.size / BATCH) if jacobian.small else 1)


def _suspicion(probe: Probe) -> float:
    miss, _ = probe.difference(probe.scale + probe.likely)
    return float(np.fmax.reduce(miss[: probe.jacobian.single or None], initial=0))


def _narrow(probe: Probe) -> Probe:
    """Halve a direction that disagrees until a single entry is left."""
    jacobian = probe.jacobian

    def miss(part: Probe, exponent: int) -> float:
        beyond = part.difference(exponent)[0] - part.tolerance
        return float(np.nan_to_num(beyond, nan=math.inf).max())

    def doubt(exponent: int) -> float:
        """Rounding, and how much the answer depends on the step."""
        steady = abs(miss(probe, exponent) - miss(probe, exponent + 1))
        return float(np.nan_to_num(steady + jacobian.noise.max() / 4.0**exponent, nan=math.inf))

    exponents = [exponent for exponent in probe.changes if exponent + 1 in probe.changes]
    exponent = min((exponent for exponent in exponents if exponent <= probe.own - 3), key=doubt)
    while len(probe.entries) > 1:
        halves = [Probe(jacobian, probe.variable, h) for h in np.array_split(probe.entries, 2)]
        probe = max(halves, key=lambda half: miss(half, exponent))
    return probe


def not_finite(jacobian: Jacobian) -> Mismatch | None:
    """The first entry whose gradient is NaN or infinite, with the slopes measured there."""
    for variable, block in enumerate(jacobian.blocks):
        x = jacobian.trace.point[variable].ravel()
        for entry in np.flatnonzero(np.isfinite(x) & ~np.isfinite(block).all(axis=0))[:1]:
            ladder = Probe(jacobian, variable, np.array([entry])).ladder()
            slope = ladder.slope(jacobian.noise)
            # A slope that is infinite grows as the step shrinks.
            quotients = np.fmax(abs(ladder.ahead), abs(ladder.behind)) / ladder.steps
            steep = ~(quotients[0] <= 1.5 * quotients[8] + 8 * jacobian.noise / ladder.steps[0])
            steep |= quotients[8] > 1.5 * quotients[16] + 8 * jacobian.noise / ladder.steps[8]
            rows = np.flatnonzero(~np.isfinite(block[:, entry]))
            row = int(rows[steep[rows].argmax()])
            left, right = (math.inf,) * 2 if steep[row] else (slope.left[row], slope.right[row])
            verdict = Verdict("wrong", math.inf, row, float(left), float(right))
            return Mismatch(jacobian, variable, int(entry), verdict)
    return None
