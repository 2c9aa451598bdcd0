"""The engine's gradient against the function's slope, along one direction."""

from __future__ import annotations

import math
from typing import Literal, NamedTuple

import numpy as np

from minigrad.autograd.op import Array
from minigrad.checks.jacobian import Jacobian, typical
from minigrad.checks.slopes import RATIO, SHARP, Ladder, Slope
from minigrad.checks.trace import EPSILON, Point, Trace, signed
from minigrad.frontend.user_ops import UserOp

MOST_SUSPECTS = 3  # rows of one probe whose miss is looked into


class Verdict(NamedTuple):
    kind: Literal["right", "kink", "unresolved", "wrong"]
    error: float = 0.0
    # Of a wrong gradient: its row of the Jacobian, and the slopes measured on each side.
    row: int = 0
    left: float = math.nan
    right: float = math.nan


def step_exponent(size: float) -> int:
    return min(max(round(math.log(size, RATIO)), -480), 500)


class Probe:
    """Moves some entries of one variable: one alone, or many along a random direction."""

    def __init__(self, jacobian: Jacobian, variable: int, entries: Array) -> None:
        self.jacobian, self.variable, self.entries = jacobian, variable, entries
        self.start = jacobian.trace.point[variable].ravel()[entries]
        alone = len(entries) == 1
        self.direction = np.ones(1) if alone else signed(jacobian.rng, len(entries))
        columns = jacobian.blocks[variable][:, entries]
        tolerances = jacobian.tolerances[variable][:, entries]
        self.gradient, self.strength = columns @ self.direction, abs(columns).max(axis=1)
        # However many entries move, the tolerance is that of one: else it could hide among them.
        self.tolerance = tolerances.mean(axis=1)
        # How far the slopes on the two sides may differ by mere curvature: 0.07% in float64.
        self.bend = self.strength * jacobian.trace.epsilon**0.2
        if jacobian.small and not alone:  # the strictest one, since each can still be tried alone
            weakest = range(len(columns)), np.where(columns, abs(columns), np.inf).argmin(axis=1)
            self.tolerance = tolerances[weakest]
            self.bend = np.minimum(self.bend, abs(columns[weakest]) / 10)
        self.size = jacobian.sizes[variable]  # of the variable's largest gradient
        usual = jacobian.scales[variable]
        own = (abs(self.start[0]) if alone else typical(self.start)) if self.start.any() else usual
        self.own = step_exponent(own)
        self.scale = step_exponent(max(own, usual))  # a small entry may move as far as its peers
        # Rounding and curvature balance at a step near the cube root of epsilon.
        self.likely = step_exponent(jacobian.trace.epsilon ** (1 / 3))
        self.changes: dict[int, tuple[Array, Array]] = {}

    def moved(self, distance: float) -> Point:
        point = list(self.jacobian.trace.point)
        x = point[self.variable] = point[self.variable].copy()
        x.flat[self.entries] = self.start + distance * self.direction
        return point

    def change(self, exponent: int) -> tuple[Array, Array]:
        """How much each row rises over one step ahead, and over the step behind."""
        if exponent not in self.changes:
            change, step = self.jacobian.change, RATIO**exponent
            self.changes[exponent] = change(self.moved(step)), -change(self.moved(-step))
        return self.changes[exponent]

    def difference(self, exponent: int) -> tuple[Array, Array]:
        """How far the gradient is from the central difference, and the sides from each other."""
        ahead, behind = self.change(exponent)
        step = RATIO**exponent
        return abs((ahead + behind) / (2 * step) - self.gradient), abs(ahead - behind) / step

    def quick_check(self, tries: int = 4) -> Verdict | None:
        """Try a few likely steps. Close agreement is no accident, so it needs no error estimate."""
        jacobian, first = self.jacobian, self.scale + self.likely
        if not self.strength.any():  # try a wide step too, or a faint slope would pass for none
            wide = max(self.scale, 0) - 3
            if not np.any(self.change(first)) and not np.any(self.change(wide)):
                sure = jacobian.noise / RATIO**wide <= 1e-6 * np.fmax(jacobian.lengths, self.size)
                return Verdict("right" if sure.all() else "unresolved")
        # The most rounding noise that a step may have and still settle anything.
        slight = self.size * max(1e-6, 3 * jacobian.trace.epsilon**0.5)
        unsettled, error = np.ones(len(self.gradient), bool), 0.0
        for step in (first, self.own + self.likely, first - 3, max(first + 3, self.likely))[:tries]:
            miss, bend = self.difference(step)
            noise = jacobian.noise * (2 / RATIO**step)
            agrees = miss <= self.tolerance + np.minimum(noise, slight)
            agrees &= bend <= self.bend + 2 * noise  # else there may be a kink
            # A function too coarse to respond to this step has shown nothing.
            agrees &= (self.strength > 0) | (noise < slight)
            error = max(error, miss.max(initial=0, where=agrees & unsettled))
            unsettled &= ~agrees
            if not unsettled.any():
                return Verdict("right", error / self.size / math.sqrt(len(self.entries)))
        return None

    def ladder(self, exponents: range | None = None) -> Ladder:
        """By default, steps from the last bits of the entries up to their whole size, or to 1."""
        bottom = self.own - 24 if self.start.any() else min(self.own, 0) - 32
        top = min(max(self.scale, 0) + 1, bottom + 80)
        exponents = exponents or range(bottom, top + 1)
        ahead, behind = map(np.array, zip(*map(self.change, exponents)))
        return Ladder(RATIO ** np.array(exponents)[:, None], ahead, behind)

    def measure(self, ladder: Ladder) -> Slope:
        """The slopes, allowing for noise that the tape cannot see because it arose inside an op."""
        jacobian, gradient = self.jacobian, self.gradient
        slope = ladder.slope(jacobian.noise)
        if not (slope.miss(gradient) > self.tolerance).any():
            return slope
        # An op may add a tiny number to 1, or work in float32. Anything larger is not noise.
        slight = 64 * (EPSILON * jacobian.gains + jacobian.noise)
        limit = np.maximum(slight, 1e-6 * jacobian.noise / jacobian.trace.epsilon)
        stepped = np.minimum(ladder.first_response(), limit)
        for noise in (stepped, ladder.roughness(slight)):
            retry = ladder.slope(np.maximum(slope.noise, noise))
            wrong = slope.miss(gradient) > self.tolerance
            slope = slope.replace(wrong & (slope.kink | ~retry.kink), retry)
        if not any(isinstance(call.op, UserOp) for call in jacobian.trace.calls.values()):
            return slope
        # Float32 in a user's op looks like a fine wave, so it is believed only if all then agrees.
        retry = ladder.slope(np.maximum(slope.noise, ladder.roughness(limit)))
        confirms = (retry.miss(gradient) <= self.tolerance) & retry.resolves(abs(gradient))
        return slope.replace((slope.miss(gradient) > self.tolerance) & confirms, retry)

    def examine(self) -> Verdict:
        """Climb the whole ladder. Call the gradient wrong only when nothing else explains it."""
        ladder = self.ladder()
        slope, gradient = self.measure(ladder), self.gradient
        miss = slope.miss(gradient)
        kink, blurred = bool(slope.kink.any()), False
        for row in self.suspects(miss):
            if self.is_too_fine(row, miss[row]) or self.varies(row, miss[row], slope, ladder):
                blurred = True
            elif self.is_tie(row, miss[row]):
                kink = True
            else:
                left, right = float(slope.left[row]), float(slope.right[row])
                nearest = min(left, right, key=lambda side: abs(side - gradient[row]))
                error = abs(nearest - gradient[row]) / max(abs(nearest), abs(gradient[row]))
                return Verdict("wrong", float(error), row, left, right)
        if kink:
            return Verdict("kink")
        size = max(self.size, abs(gradient).max())
        width = (slope.high - slope.low) * ladder.steps[-1]
        flat = (gradient == 0) & (width <= 1e-6 * self.jacobian.lengths)
        sharp = slope.resolves(size) & (gradient != 0) & (miss <= self.tolerance)
        if blurred or not (sharp.any() or (flat | slope.resolves(size)).all()):
            return Verdict("unresolved")
        error = abs(slope.right - gradient).max(initial=0, where=sharp)
        return Verdict("right", float(error / size) if size else 0.0)

    def suspects(self, miss: Array) -> list[int]:
        """The rows that miss, worst first. Single outputs come before mixtures: they say more."""
        wrong, single = miss > self.tolerance, self.jacobian.single
        if single:  # a mixture that agrees with the rows that it mixes has nothing to add
            mixed = self.jacobian.mixtures @ self.gradient[:single]
            wrong[single:] &= abs(self.gradient[single:] - mixed) > miss[single:] / 2
        rows = np.flatnonzero(wrong)
        ranked = sorted(map(int, rows), key=lambda r: (r >= single, -miss[r]))
        return ranked[:MOST_SUSPECTS]

    def gradient_at(self, point: Point, row: int) -> float:
        # A slightly new scale each time makes the sweep round differently, so that its noise shows.
        scale = 1 + 64 * self.jacobian.trace.epsilon * self.jacobian.rng.random()
        try:
            trace = Trace(self.jacobian.trace.subject, point)
            grads, _ = trace.pull(scale * self.jacobian.weights(row))
        except Exception:  # outside the domain
            return math.nan
        return float(grads[self.variable][self.entries] @ self.direction / scale)

    def is_too_fine(self, row: int, miss: float) -> bool:
        """Whether floats cannot hold the difference, in the forward pass or in the sweep."""
        trace = self.jacobian.trace
        rounding = trace.sweep_noise(self.jacobian.weights(row), self.jacobian.rng)
        return trace.rounds_huge_numbers or bool(
            miss <= 16 * abs(rounding[self.variable][self.entries]).max()
        )

    def varies(self, row: int, miss: float, slope: Slope, ladder: Ladder) -> bool:
        """Whether the gradient itself changes by the miss, over the step needed to see that miss.

        A difference measures the mean slope over its step, and cannot judge anything finer.
        """
        shortest, longest = ladder.steps[0, 0], ladder.steps[-1, 0]
        reach = min(max(256 * slope.noise[row] / miss, 64 * shortest), longest)
        distances = [shortest / 8, *np.geomspace(shortest, reach, 4)]
        distances.extend(reach * self.jacobian.rng.random(3))
        sides = np.array(
            [[self.gradient_at(self.moved(d), row) for d in (t, -t)] for t in distances]
        )
        if (abs(sides[0] - sides[1]) > miss / 1000).any():  # a spike just a few floats wide
            return True
        if slope.resolves(abs(slope.right))[row] and np.isfinite(sides).all():
            sides = sides.mean(axis=1, keepdims=True)  # a central difference ignores the odd part
        spread = np.fmax.reduce(sides) - np.fmin.reduce(sides)
        return bool((4 * spread >= miss).any())

    def is_tie(self, row: int, miss: float) -> bool:
        """Whether the gradient lies among differing ones close by, in other directions.

        The median of three equal numbers stays put when any one of them moves, yet it has a kink.
        """
        gradient, seen = self.gradient[row], list[float]()
        for attempt in range(200):
            seen.append(self.gradient_at(self.jacobian.nearby(2.0**-40), row))
            low, high = np.fmin.reduce(seen), np.fmax.reduce(seen)
            slack = SHARP * miss
            if high - low >= miss / 2 and low - slack <= gradient <= high + slack:
                return True
            steady = not abs(np.array(seen) - gradient).max() > slack
            if steady and attempt >= 7:
                break
        return False
