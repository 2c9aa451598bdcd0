"""Which directions to probe, and what they add up to."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from minigrad.checks.function import Trace, random_weights
from minigrad.checks.jacobian import Jacobian, Options
from minigrad.checks.probe import Probe, Verdict
from minigrad.engine import Array

BATCH = 32  # in a small problem, this many entries are tried together before each is tried alone
OFF_KINK = 2.0**-12  # how far a point is moved to leave its kinks, relative to its size


class Mismatch(NamedTuple):
    """Where finite differences contradict the gradient: at one entry, or at entries that tie."""

    probe: Probe
    verdict: Verdict

    @property
    def variable(self) -> int:
        return int(self.probe.jacobian.variables[self.probe.entries[0]])

    @property
    def gradient(self) -> float:
        return float(self.probe.gradient[self.verdict.row])

    def __str__(self) -> str:
        probe, verdict, trace = self.probe, self.verdict, self.probe.jacobian.trace
        entry = place = trace.input_name(probe.entries[0])
        if len(probe.entries) > 1:
            signs = ["-" if sign < 0 else "" for sign in probe.direction[:4]]
            tied = [sign + trace.input_name(k) for sign, k in zip(signs, probe.entries)]
            more = [f"{len(probe.entries) - 4} more"] if len(probe.entries) > 4 else []
            entry, place = "t", " = ".join(["t", *tied, *more])
        what = f"the gradient of {entry} for a random upstream gradient"
        if verdict.row < probe.jacobian.output_rows:
            what = f"d {trace.output_name(verdict.row)} / d {entry}"
        slope = f"{verdict.right:.8g}"
        if abs(verdict.left - verdict.right) > 0:
            slope = f"{verdict.left:.8g} on the left and {slope} on the right"
        return (
            f"{what}, at {place} = {probe.start[0]:.8g}\n"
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
    def inconclusive(self) -> bool:
        """Whether finite differences could say nothing of it."""
        return self.unresolved > 0 and not (self.right or self.kinks or self.wrong)


class Comparison(NamedTuple):
    jacobian: Jacobian
    tallies: list[Tally]
    mismatch: Mismatch | None


def compare(trace: Trace, options: Options, counts: bool = False) -> Comparison:
    """Check the gradient at the traced point, and advance the progress bar if this one `counts`.

    A kink allows a range of gradients, in which a wrong one could hide. So at a kink the check is
    repeated just off it, and entries that tie are moved together.
    """
    jacobian, tallies, mismatch = _compare_entries(Jacobian(trace, options), counts)
    if mismatch is None and any(tally.kinks for tally in tallies):
        for upwards in (False, True):  # on the edge of the domain, only one way may be open
            x = jacobian.nearby(OFF_KINK, upwards)
            if np.isfinite(jacobian.change(x)).all():
                mismatch = _compare_entries(Jacobian(trace.moved_to(x), options)).mismatch
                break
    mismatch = mismatch or _compare_ties(jacobian, options)
    if mismatch is not None:
        tallies[mismatch.variable].add(mismatch.verdict)
    return Comparison(jacobian, tallies, mismatch)


def _compare_entries(jacobian: Jacobian, counts: bool = False) -> Comparison:
    trace, doubtful = jacobian.trace, []
    tallies = [Tally(name, x.shape) for name, x in zip(trace.function.names, trace.point)]

    def settle(probe: Probe, verdict: Verdict) -> None:
        tallies[jacobian.variables[probe.entries[0]]].add(verdict, len(probe.entries))
        jacobian.progress.advance(counts * len(probe.entries))

    for entries in _batches(jacobian):
        probes = [batch := Probe(jacobian, entries)]
        verdict = batch.quick_check(tries=1)
        if not verdict and jacobian.small and len(entries) > 1:
            # A gradient too faint for the first step is no clearer entry by entry.
            verdict = batch.check() if batch.agrees(batch.first_step).all() else None
            if not verdict or verdict.kind in ("wrong", "kink"):
                probes, verdict = [Probe(jacobian, entry) for entry in entries[:, None]], None
        for probe in probes:
            if found := verdict or probe.quick_check(tries=1):
                settle(probe, found)
            else:
                doubtful.append(probe)
    for probe in sorted(doubtful, key=_largest_miss, reverse=True):
        verdict = probe.check()
        if len(probe.entries) > 1 and verdict.kind in ("wrong", "kink"):
            jacobian.progress.advance(counts * (len(probe.entries) - 1))
            probe, crossed = _bisect(probe, np.arange(len(probe.entries))), verdict.kind == "kink"
            verdict = probe.check()
            verdict = Verdict("kink") if crossed and verdict.kind != "wrong" else verdict
        if verdict.kind == "wrong":
            return Comparison(jacobian, tallies, Mismatch(probe, verdict))
        settle(probe, verdict)
    return Comparison(jacobian, tallies, None)


def _compare_ties(jacobian: Jacobian, options: Options, retry: bool = True) -> Mismatch | None:
    """Move entries of equal size together. They stay tied, so a maximum of them has no kink."""
    trace, entries = jacobian.trace, _finite_entries(jacobian)
    _, groups, sizes = np.unique(abs(trace.x[entries]), return_inverse=True, return_counts=True)
    for alike in _by_size(jacobian, entries[sizes[groups] > 1]):
        ties = groups[np.searchsorted(entries, alike)]
        probe = _probe_groups(jacobian, alike, ties)
        verdict = probe.check()
        if verdict.kind == "wrong":
            tie = _bisect(probe, ties)
            if (verdict := tie.check()).kind == "wrong":
                return Mismatch(tie, verdict)
        if verdict.kind != "right" and retry:  # they may be on another kink too, such as a relu's
            x = trace.x.copy()
            x[alike] += OFF_KINK * np.where(probe.start, probe.start, jacobian.scales[alike].max())
            if np.isfinite(jacobian.change(x)).all():
                moved = Jacobian(trace.moved_to(x), options)
                if mismatch := _compare_ties(moved, options, retry=False):
                    return mismatch
    return None


def _probe_groups(jacobian: Jacobian, entries: Array, groups: Array) -> Probe:
    """A probe on which the entries of each group keep an equal size."""
    labels, groups = np.unique(groups, return_inverse=True)
    signs = np.where(jacobian.trace.x[entries] < 0, -1.0, 1.0)
    speeds = random_weights(jacobian.rng, len(labels))[groups] if len(labels) > 1 else signs[0]
    return Probe(jacobian, entries, signs * speeds)


def _finite_entries(jacobian: Jacobian) -> Array:
    return np.flatnonzero(np.isfinite(jacobian.trace.x) & np.isfinite(jacobian.matrix).all(axis=0))


def _by_size(jacobian: Jacobian, entries: Array) -> list[Array]:
    """The entries in classes of a like size, each of which can share a step."""
    sizes = abs(jacobian.trace.x[entries])
    classes = np.where(sizes > 0, (np.log2(sizes.max(initial=0)) - np.log2(sizes)) // 14, -1)
    return [entries[classes == size_class] for size_class in np.unique(classes)]


def _batches(jacobian: Jacobian) -> Iterator[Array]:
    entries = _finite_entries(jacobian)
    for own in np.split(entries, np.flatnonzero(np.diff(jacobian.variables[entries])) + 1):
        for alike in _by_size(jacobian, own):
            yield from np.array_split(alike, math.ceil(alike.size / BATCH) if jacobian.small else 1)


def _largest_miss(probe: Probe) -> float:
    miss, _ = probe.misses(probe.first_step)
    return float(np.fmax.reduce(miss[: probe.jacobian.output_rows or None], initial=0))


def _bisect(probe: Probe, groups: Array) -> Probe:
    """Halve a direction that disagrees, until one group of its entries is left."""
    jacobian = probe.jacobian

    def miss(part: Probe, exponent: int) -> float:
        beyond = part.misses(exponent)[0] - part.tolerance
        return float(np.nan_to_num(beyond, nan=math.inf).max())

    def uncertainty(exponent: int) -> float:
        """Rounding, and how much the answer depends on the step."""
        drift = abs(miss(probe, exponent) - miss(probe, exponent + 1))
        return float(np.nan_to_num(drift + jacobian.noise.max() / 4.0**exponent, nan=math.inf))

    usable = [k for k in probe.changes if k + 1 in probe.changes and k <= probe.own_exponent - 3]
    exponent = min(usable, key=uncertainty)
    while len(labels := np.unique(groups)) > 1:
        lower = groups < labels[len(labels) // 2]
        halves = [
            (_probe_groups(jacobian, probe.entries[half], groups[half]), groups[half])
            for half in (lower, ~lower)
        ]
        probe, groups = max(halves, key=lambda half: miss(half[0], exponent))
    return probe


def not_finite(jacobian: Jacobian) -> Mismatch | None:
    """The first entry whose gradient is NaN or infinite, with the slopes measured there."""
    is_bad = np.isfinite(jacobian.trace.x) & ~np.isfinite(jacobian.matrix).all(axis=0)
    if not is_bad.any():
        return None
    probe = Probe(jacobian, np.flatnonzero(is_bad)[:1])
    steps, ahead, behind = differences = probe.differences()
    slope = differences.slope(jacobian.noise)
    # A slope that is infinite grows as the step shrinks.
    quotients = np.fmax(abs(ahead), abs(behind)) / steps
    steep = ~(quotients[0] <= 1.5 * quotients[8] + 8 * jacobian.noise / steps[0])
    steep |= quotients[8] > 1.5 * quotients[16] + 8 * jacobian.noise / steps[8]
    rows = np.flatnonzero(~np.isfinite(probe.gradient))
    row = int(rows[steep[rows].argmax()])
    left, right = (math.inf,) * 2 if steep[row] else (slope.left[row], slope.right[row])
    return Mismatch(probe, Verdict("wrong", math.inf, row, float(left), float(right)))
