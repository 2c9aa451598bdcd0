"""The gradient against the function's slope, along one direction."""

import math
from typing import Literal, NamedTuple

import numpy as np

from minigrad.checks.differences import RATIO, RESOLUTION, Differences, Slope
from minigrad.checks.function import EPSILON, FLOAT32_EPSILON, random_weights, typical_size
from minigrad.checks.jacobian import RTOL, Jacobian
from minigrad.engine import Array

MAX_SUSPECTS = 3  # rows of one probe whose miss is looked into


class Verdict(NamedTuple):
    kind: Literal["right", "kink", "unresolved", "wrong"]
    error: float = 0.0
    is_evidence: bool = True  # the measured slope bears the gradient out, and leaves little room
    # Of a wrong gradient: its row of the Jacobian, and the slopes measured on each side.
    row: int = 0
    left: float = math.nan
    right: float = math.nan


def step_exponent(size: float) -> int:
    return min(max(round(math.log(size, RATIO)), -480), 500)


class Probe:
    """Moves some entries: one alone, or many along a direction, which is random by default.

    A step is `RATIO ** exponent`.
    """

    def __init__(self, jacobian: Jacobian, entries: Array, direction: Array = None) -> None:
        self.jacobian, self.entries, self.start = jacobian, entries, jacobian.trace.x[entries]
        alone = len(entries) == 1
        self.is_tie = not alone and direction is not None
        if direction is None:
            direction = np.ones(1) if alone else random_weights(jacobian.rng, len(entries))
        columns, tolerances = jacobian.matrix[:, entries], jacobian.tolerances[:, entries]
        self.direction, self.gradient = direction, columns @ direction
        self.magnitude = abs(columns).max(axis=1)
        # However many entries move, the tolerance is that of one: else it could hide among them.
        self.tolerance = tolerances.mean(axis=1)
        # How far the slopes on the two sides may differ by mere curvature: 0.07% in float64.
        self.curvature = self.magnitude * jacobian.epsilon**0.2
        if jacobian.small and not alone:  # the strictest one, since each can still be tried alone
            weakest = range(len(columns)), np.where(columns, abs(columns), np.inf).argmin(axis=1)
            self.tolerance = tolerances[weakest]
            self.curvature = np.minimum(self.curvature, abs(columns[weakest]) / 10)
        self.largest = float(jacobian.largest[entries].max())
        # A row is judged on the scale of larger gradients, but only up to this.
        self.ceiling = np.fmax(self.magnitude, abs(self.gradient)).clip(jacobian.unit)
        usual = jacobian.scales[entries].max()
        own = typical_size(self.start) if self.start.any() else usual
        self.own_exponent = step_exponent(own)
        self.exponent = step_exponent(max(own, usual))  # a small entry may move as far as its peers
        # Rounding and curvature balance at a relative step near the cube root of epsilon.
        self.relative_step = step_exponent(jacobian.epsilon ** (1 / 3))
        self.first_step = self.exponent + self.relative_step
        self.changes: dict[int, tuple[Array, Array]] = {}

    def moved(self, distance: float) -> Array:
        x = self.jacobian.trace.x.copy()
        x[self.entries] += distance * self.direction
        return x

    def change(self, exponent: int) -> tuple[Array, Array]:
        """How much each row rises over one step ahead, and over the step behind."""
        if exponent not in self.changes:
            change, step = self.jacobian.change, RATIO**exponent
            self.changes[exponent] = change(self.moved(step)), -change(self.moved(-step))
        return self.changes[exponent]

    def misses(self, exponent: int) -> tuple[Array, Array]:
        """How far the gradient is from the central difference, and the sides from each other."""
        ahead, behind = self.change(exponent)
        step = RATIO**exponent
        return abs((ahead + behind) / (2 * step) - self.gradient), abs(ahead - behind) / step

    def agrees(self, exponent: int, max_noise: Array = math.inf) -> Array:
        """The rows that this step finds no fault with, nor a kink in."""
        miss, gap = self.misses(exponent)
        noise = self.jacobian.noise * (2 / RATIO**exponent)
        agrees = miss <= self.tolerance + np.minimum(noise, max_noise)
        # A function too coarse to respond to this step has shown nothing.
        responds = (self.magnitude > 0) | (noise < max_noise)
        return agrees & responds & (gap <= self.curvature + 2 * noise)

    def quick_check(self, tries: int = 5) -> Verdict | None:
        """Try a few likely steps. Close agreement is no accident, so it needs no error estimate."""
        jacobian, first, relative = self.jacobian, self.first_step, self.relative_step
        wide = max(self.exponent, 0) - 3
        # Try a wide step too, or a faint slope would pass for none.
        if not (self.magnitude.any() or np.any(self.change(first)) or np.any(self.change(wide))):
            limit = max(1e-6, 1000 * jacobian.epsilon) * np.fmax(jacobian.lengths, self.largest)
            if (jacobian.noise / RATIO**wide <= limit).all():
                return Verdict("right")
        # The most rounding noise that a step may have and still settle anything.
        size = self.largest if jacobian.small else self.magnitude.max()
        max_noise = np.minimum(size, self.ceiling) * max(1e-6, 3 * jacobian.epsilon**0.5)
        unsettled, error = np.ones(len(self.gradient), bool), 0.0
        steps = first, self.own_exponent + relative, first - 3, max(first + 3, relative), wide + 2
        for step in steps[:tries]:
            agrees = self.agrees(step, max_noise)
            if step > first:  # a large step can skip a jump or an oscillation, and agree by chance
                agrees &= self.agrees(first)
            error = max(error, self.misses(step)[0].max(initial=0, where=agrees & unsettled))
            unsettled &= ~agrees
            if not unsettled.any():
                return Verdict("right", error / self.largest / math.sqrt(len(self.entries)))
        return None

    def differences(self, exponents: range | None = None) -> Differences:
        """By default, steps from the last bits of the entries up to their whole size, or to 1."""
        bottom = self.own_exponent - 24 if self.start.any() else min(self.own_exponent, 0) - 32
        top = min(max(self.exponent, 0) + 1, bottom + 80)
        exponents = exponents or range(bottom, top + 1)
        ahead, behind = map(np.array, zip(*map(self.change, exponents)))
        return Differences(RATIO ** np.array(exponents)[:, None], ahead, behind)

    def measure(self, differences: Differences) -> Slope:
        """The slopes, allowing for noise from inside an op that shows only along this probe."""
        jacobian, gradient = self.jacobian, self.gradient
        slope = differences.slope(jacobian.noise)
        if not (slope.miss(gradient) > self.tolerance).any():
            return slope
        # An op may add a tiny number to 1, or work in float32. Anything larger is not noise.
        is_hidden = jacobian.trace.has_hidden_rounding
        small = 64 * (EPSILON * jacobian.gains + jacobian.noise)
        limit = np.maximum(small, 1e-6 * jacobian.noise / jacobian.epsilon)
        noises = [np.minimum(differences.first_response(), limit), differences.scatter(small)]
        if is_hidden:
            largest_jump = 16 * jacobian.epsilon * jacobian.gains
            noises.append(differences.first_jump(jacobian.noise, largest_jump))
        if is_hidden and jacobian.epsilon > EPSILON:
            # A small output may be what is left of terms as large as the other outputs.
            peers = min(abs(jacobian.trace.values).max(initial=0, where=jacobian.finite) or 1, 4)
            noises.append(jacobian.epsilon * peers * jacobian.lengths)
        for noise in noises:
            retry = differences.slope(np.maximum(slope.noise, noise))
            wrong = slope.miss(gradient) > self.tolerance
            slope = slope.replace(wrong & (slope.kink | ~retry.kink), retry)
        if not is_hidden:
            return slope
        # Such noise looks like a fine wave, so it is believed only if all then agrees.
        retry = differences.slope(np.maximum(slope.noise, differences.scatter(limit)))
        confirms = (retry.miss(gradient) <= self.tolerance) & retry.resolves(abs(gradient))
        return slope.replace((slope.miss(gradient) > self.tolerance) & confirms, retry)

    def full_check(self) -> Verdict:
        """Try every step size. Call the gradient wrong only when nothing else explains it."""
        jacobian, gradient, samples = self.jacobian, self.gradient, self.differences()
        slope = self.measure(samples)
        miss = slope.miss(gradient)
        kink, width = bool(slope.kink.any()), slope.high - slope.low
        # In a user's code, a gradient that jitters excuses no gross miss of an exact slope.
        gross = (width <= RTOL * abs(slope.right)) & (miss > RESOLUTION * abs(slope.right))
        for row in self.suspects(miss):
            varies = self.is_rounding(row, miss[row]) or self.gradient_varies(row, slope, samples)
            if varies and not (gross[row] and jacobian.trace.has_hidden_rounding):
                continue
            if varies or not (kink := self.is_subgradient(row, miss[row])):
                left, right = float(slope.left[row]), float(slope.right[row])
                nearest = min(left, right, key=lambda side: abs(side - gradient[row]))
                error = abs(nearest - gradient[row]) / max(abs(nearest), abs(gradient[row]))
                return Verdict("wrong", float(error), False, row, left, right)
        # An excuse for a miss is no evidence. The best estimate must be close, and mean something.
        size = max(self.largest, abs(gradient).max())
        error = np.maximum(abs(slope.right - gradient), abs(slope.left - gradient))
        doubt = error + RESOLUTION * width - self.tolerance
        room = np.where(miss <= self.tolerance, width * samples.steps[-1], np.inf)
        room /= jacobian.lengths
        negligible = 1000 * max(jacobian.epsilon, FLOAT32_EPSILON)
        # A zero has no scale of its own, and stands unless some step moves the function.
        ceiling = np.where(self.magnitude > negligible, self.ceiling, np.inf)
        is_close = doubt <= RESOLUTION * np.minimum(size, ceiling)
        if not kink and (is_close | ((gradient == 0) & (room <= 1e-6))).all():
            return Verdict("right", float(error.max() / size) if size else 0.0)
        # It may still be known to be slight beside the gradients of the other variables.
        slight = doubt <= RESOLUTION * np.minimum(max(size, jacobian.largest.max()), 10 * ceiling)
        slight |= room <= negligible
        return Verdict("kink" if kink else "unresolved", 0.0, bool(slight.all()))

    def check(self) -> Verdict:
        return self.quick_check() or self.full_check()

    def suspects(self, miss: Array) -> list[int]:
        """The rows that miss, worst first. Single outputs say more, so they come first."""
        wrong, count = miss > self.tolerance, self.jacobian.output_rows
        if count:  # a projection that agrees with the rows that it mixes has nothing to add
            projected = self.jacobian.projections @ self.gradient[:count]
            wrong[count:] &= abs(self.gradient[count:] - projected) > miss[count:] / 2
        ranked = sorted(map(int, np.flatnonzero(wrong)), key=lambda r: (r >= count, -miss[r]))
        return ranked[:MAX_SUSPECTS]

    def gradient_at(self, x: Array, row: int) -> float:
        # A slightly new scale each time makes backward round differently, so that its noise shows.
        scale = 1 + 64 * self.jacobian.epsilon * self.jacobian.rng.random()
        self.jacobian.progress.advance()
        try:
            gradient, _ = self.jacobian.trace.moved_to(x).vjp(scale * self.jacobian.weights(row))
        except Exception:  # outside the domain
            return math.nan
        return float(gradient[self.entries] @ self.direction / scale)

    def is_rounding(self, row: int, miss: float) -> bool:
        """Whether floats cannot hold the difference, in the forward pass or in the backward."""
        noise = self.jacobian.trace.backward_noise(self.jacobian.weights(row), self.jacobian.rng)
        return bool(miss <= 16 * abs(noise[self.entries]).max())

    def gradient_varies(self, row: int, slope: Slope, differences: Differences) -> bool:
        """Whether the gradient itself changes by the miss, over the step needed to see that miss.

        A difference measures the mean slope over its step, and cannot judge anything finer.
        """
        miss = slope.miss(self.gradient)[row]
        shortest, longest = differences.steps[0, 0], differences.steps[-1, 0]
        needed = min(max(256 * slope.noise[row] / miss, 64 * shortest), longest)
        distances = [shortest / 8, *np.geomspace(shortest, needed, 4)]
        distances.extend(needed * self.jacobian.rng.random(3))
        pairs = ((self.moved(t), self.moved(-t)) for t in distances)
        sides = np.array([[self.gradient_at(x, row) for x in pair] for pair in pairs])
        is_resolved = slope.resolves(abs(slope.right))[row]
        # In a user's code, a gradient that jitters is no reason to doubt a well measured slope.
        may_spike = not (is_resolved and self.jacobian.trace.has_hidden_rounding)
        if may_spike and (abs(sides[0] - sides[1]) > miss / 1000).any():  # just a few floats wide
            return True
        if is_resolved and np.isfinite(sides).all():
            sides = sides.mean(axis=1, keepdims=True)  # a central difference ignores the odd part
        spread = np.fmax.reduce(sides) - np.fmin.reduce(sides)
        return bool((4 * spread >= miss).any())

    def is_subgradient(self, row: int, miss: float) -> bool:
        """Whether the gradient lies among differing ones close by, in other directions.

        The median of three equal numbers stays put when any one of them moves, yet it has a kink.
        """
        gradient, seen, slack = self.gradient[row], list[float](), RESOLUTION * miss
        distance = max(2.0**-40, 16 * self.jacobian.epsilon)
        for attempt in range(200):
            nearby = self.jacobian.trace.x + self.jacobian.shift(distance)
            seen.append(self.gradient_at(nearby, row))
            low, high = np.fmin.reduce(seen), np.fmax.reduce(seen)
            if high - low >= miss / 2 and low - slack <= gradient <= high + slack:
                return True
            if attempt >= 7 and not high - low > slack:
                break
        return False
