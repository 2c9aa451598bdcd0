"""Which directions to probe, and what they add up to."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice, pairwise, product
from typing import NamedTuple

import numpy as np

from minigrad.checks.differences import RESOLUTION
from minigrad.checks.function import Trace, norm, random_weights
from minigrad.checks.jacobian import Jacobian, Options
from minigrad.checks.probe import Probe, Verdict
from minigrad.engine import Array

BATCH = 32  # in a small problem, this many entries are tried together before each is tried alone
OFF_KINK = 2.0**-12  # how far a point is moved to leave its kinks, relative to its size
# A term is drowned below CLEAR times the rounding noise, and a unit saturated below a FLAT slope.
CLEAR, FLAT = 1e4, 1e-4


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
        if len(set(abs(probe.start).tolist())) > 1:
            entry = f"a mix of {len(probe.entries)} entries"
        elif len(probe.entries) > 1:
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
    doubted: Array  # the entries for whose gradient there is no evidence
    mismatch: Mismatch | None


def compare(trace: Trace, options: Options, counts: bool = False) -> Comparison:
    """Check the gradient at the traced point, and advance the progress bar if this one `counts`.

    A kink allows a range of gradients, and so does rounding. A wrong one could hide there, so the
    check is repeated on both sides of a kink, where no term drowns another, and at ordinary points.
    """
    jacobian, tallies, doubted, mismatch = _compare_entries(Jacobian(trace, options), counts)

    shift = jacobian.shift(OFF_KINK)  # on the edge of the domain, only one way may be open
    sides = [trace.x + s for s in (shift, -shift, abs(shift), -abs(shift))]

    def repeat(points: list[Array], is_left: Callable[..., Array]) -> Mismatch | None:
        inside = islice((x for x in points if np.isfinite(jacobian.change(x)).all()), 2)
        found = [_compare_entries(Jacobian(trace.moved_to(x), options), moved=True) for x in inside]
        doubted[:] &= is_left([other.doubted for other in found] or [doubted], axis=0)
        return next((other.mismatch for other in found if other.mismatch), None)

    if mismatch is None and any(tally.kinks for tally in tallies):
        mismatch = _compare_pairs(jacobian, np.flatnonzero(doubted)) or repeat(sides, np.any)
    mismatch = mismatch or _compare_ties(jacobian, options)
    is_vague = all(t.inconclusive for t in tallies) or any(t.error > RESOLUTION for t in tallies)
    ordinary = [np.copysign(options.rng.uniform(0.25, 0.75, x.size), x) for x in sides]
    for x in () if mismatch else _clearer_points(jacobian, ordinary[0]):
        other = _compare_entries(Jacobian(trace.moved_to(x), options), moved=True)
        doubted &= other.doubted | (abs(other.jacobian.matrix) < FLAT).all(axis=0)
        # Such a point may be hard on backward, so only a clear slope, with no kink, counts there.
        if (bad := other.mismatch) and abs(bad.verdict.left) == abs(bad.verdict.right) > RESOLUTION:
            mismatch = mismatch or bad
    if mismatch is None and (doubted.any() or is_vague):
        mismatch = repeat(ordinary, np.all)
    if mismatch is not None:
        tallies[mismatch.variable].add(mismatch.verdict)
    return Comparison(jacobian, tallies, doubted, mismatch)


def _clearer_points(jacobian: Jacobian, ordinary: Array) -> Iterator[Array]:
    """If rounding may drown a term: with the large terms made small, and the small ones large."""
    trace, noise = jacobian.trace, (jacobian.noise / jacobian.lengths).max()
    terms = np.fmax.reduce(abs(jacobian.matrix * trace.x), initial=1)  # of each entry, roughly
    smaller = (trace.x / terms, ordinary) if noise > 1e-6 * jacobian.unit else ()
    points = [x for x in smaller if norm(trace.values_at(x)) < norm(trace.values) / 1000]
    if (is_drowned := terms < CLEAR * noise).any():
        points.append(np.where(is_drowned, CLEAR * noise * jacobian.sizes, trace.x))
    return (x for x in points if np.isfinite(jacobian.change(x)).all())


def _compare_entries(jacobian: Jacobian, counts: bool = False, moved: bool = False) -> Comparison:
    trace, doubtful, doubted = jacobian.trace, [], np.isfinite(jacobian.trace.x)
    tallies = [Tally(name, x.shape) for name, x in zip(trace.function.names, trace.point)]

    def settle(probe: Probe, verdict: Verdict) -> None:
        count = 1 if verdict.kind == "kink" else len(probe.entries)
        tallies[jacobian.variables[probe.entries[0]]].add(verdict, count)
        doubted[probe.entries] = not verdict.is_evidence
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
            single = _bisect(probe, np.arange(len(probe.entries)))
            # An error that is spread thin shows in no single entry, but may have each one's slack.
            probe.tolerance = 4 * math.sqrt(len(probe.entries)) * probe.tolerance
            if (own := single.check()).kind == "wrong":
                probe, verdict = single, own
            elif ((verdict := probe.check()).kind == "wrong" and not moved) or own.kind == "kink":
                verdict = Verdict("kink", is_evidence=verdict.is_evidence)
        if verdict.kind == "wrong":
            return Comparison(jacobian, tallies, doubted, Mismatch(probe, verdict))
        settle(probe, verdict)
    return Comparison(jacobian, tallies, doubted, None)


def _compare_ties(jacobian: Jacobian, options: Options, retry: bool = True) -> Mismatch | None:
    """Move entries of equal size together. They stay tied, so a maximum of them has no kink."""
    trace, entries = jacobian.trace, _finite_entries(jacobian)
    _, groups, sizes = np.unique(abs(trace.x[entries]), return_inverse=True, return_counts=True)
    for alike in _by_size(trace.x, entries[sizes[groups] > 1]):
        ties = groups[np.searchsorted(entries, alike)]
        probe = _probe_groups(jacobian, alike, ties)
        if (verdict := probe.check()).kind == "wrong":
            tie = _bisect(probe, ties)
            if (verdict := tie.check()).kind == "wrong":
                return Mismatch(tie, verdict)
        x = trace.x.copy()  # they may be on another kink too, such as a relu's
        x[alike] += OFF_KINK * np.where(probe.start, probe.start, jacobian.scales[alike].max())
        again = verdict.kind != "right" and retry and np.isfinite(jacobian.change(x)).all()
        if again and (found := _compare_ties(Jacobian(trace.moved_to(x), options), options, False)):
            return found
    return None


def _compare_pairs(jacobian: Jacobian, kinked: Array) -> Mismatch | None:
    """Unequal entries may tie further on, as in `max(x + c)`, where no per-op check can look."""
    if jacobian.small and not jacobian.trace.calls:
        order = abs(jacobian.matrix[: jacobian.output_rows or None, kinked]).argmax(axis=0)
        for pair, sign in product(pairwise(kinked[order.argsort(kind="stable")][:9]), (1, -1)):
            probe = Probe(jacobian, np.array(pair), np.array([1.0, sign]))
            if np.ptp(abs(probe.start)) and (verdict := probe.check()).kind == "wrong":
                return Mismatch(probe, verdict)
    return None


def _probe_groups(jacobian: Jacobian, entries: Array, groups: Array) -> Probe:
    """A probe on which the entries of each group keep an equal size."""
    labels, groups = np.unique(groups, return_inverse=True)
    signs = np.where(jacobian.trace.x[entries] < 0, -1.0, 1.0)
    speeds = random_weights(jacobian.rng, len(labels))[groups] if len(labels) > 1 else signs[0]
    return Probe(jacobian, entries, signs * speeds)


def _finite_entries(jacobian: Jacobian) -> Array:
    return np.flatnonzero(np.isfinite(jacobian.trace.x) & np.isfinite(jacobian.matrix).all(axis=0))


def _by_size(values: Array, entries: Array, most: float = math.inf) -> list[Array]:
    """The entries in classes whose values are of a like size. Zeros are a class of their own."""
    sizes = abs(values[entries])
    classes = np.where(sizes > 0, (np.log2(sizes.max(initial=0)) - np.log2(sizes)) // 14, -1)
    classes = np.minimum(classes, most)
    return [entries[classes == size_class] for size_class in np.unique(classes)]


def _batches(jacobian: Jacobian) -> Iterator[Array]:
    """Entries of a like size can share a step, and those with like gradients a tolerance."""
    entries, gradients = _finite_entries(jacobian), abs(jacobian.matrix).max(axis=0)
    for own in np.split(entries, np.flatnonzero(np.diff(jacobian.variables[entries])) + 1):
        for alike in _by_size(jacobian.trace.x, own):
            if jacobian.small:
                for steep in _by_size(np.maximum(gradients, jacobian.unit), alike):
                    yield from np.array_split(steep, math.ceil(steep.size / BATCH))
            else:
                yield from _by_size(gradients, alike, most=3)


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
        halves = [_probe_groups(jacobian, probe.entries[h], groups[h]) for h in (lower, ~lower)]
        is_lower = miss(halves[0], exponent) >= miss(halves[1], exponent)
        probe, groups = (halves[0], groups[lower]) if is_lower else (halves[1], groups[~lower])
    return probe


def not_finite(jacobian: Jacobian) -> Mismatch | None:
    """The first entry whose gradient is NaN or infinite, with the slopes measured there.

    No step changes an entry that is itself NaN or infinite, so its gradient must be zero.
    """
    bad = np.where(np.isfinite(jacobian.trace.x), ~np.isfinite(jacobian.matrix), jacobian.matrix)
    if not bad.any():
        return None
    probe = Probe(jacobian, np.flatnonzero(bad.any(axis=0))[:1])
    steps, ahead, behind = differences = probe.differences()
    slope = differences.slope(jacobian.noise)
    # A slope that is infinite grows as the step shrinks.
    quotients = np.fmax(abs(ahead), abs(behind)) / steps
    steep = ~(quotients[0] <= 1.5 * quotients[8] + 8 * jacobian.noise / steps[0])
    steep |= quotients[8] > 1.5 * quotients[16] + 8 * jacobian.noise / steps[8]
    rows = np.flatnonzero(bad[:, probe.entries[0]])
    row = int(rows[steep[rows].argmax()])
    left, right = (math.inf,) * 2 if steep[row] else (slope.left[row], slope.right[row])
    return Mismatch(probe, Verdict("wrong", math.inf, False, row, float(left), float(right)))
