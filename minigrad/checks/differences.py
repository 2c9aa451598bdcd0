"""Finite differences that know their own error.

No one step suits every function: a small one drowns in rounding, a large one misses curvature and
kinks. So the function is sampled at many step sizes, each four times the last. Arrays here are
(steps, rows): many outputs are measured at once, and each picks its own step.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from minigrad.checks.function import EPSILON
from minigrad.engine import Array

RATIO = 4.0
RESOLUTION = 0.01  # a slope is resolved if its error is below this part of its size


class Slope(NamedTuple):
    """Per row, the range of gradients that the function's values allow."""

    low: Array
    high: Array
    left: Array  # the slopes on the two sides; away from a kink, both are the best estimate
    right: Array
    kink: Array
    noise: Array  # the rounding noise in the function's values that all this assumes

    def miss(self, gradient: Array) -> Array:
        """How far `gradient` lies outside the range."""
        return np.fmax(0, np.fmax(self.low - gradient, gradient - self.high))

    def resolves(self, size: Array) -> Array:
        return self.high - self.low <= 2 * RESOLUTION * size

    def replace(self, rows: Array, other: Slope) -> Slope:
        return Slope(*(np.where(rows, new, old) for new, old in zip(other, self)))


class Differences(NamedTuple):
    """How much the function changes over each step, smallest first. NaN is outside its domain."""

    steps: Array  # (steps, 1)
    ahead: Array  # f(x + step) - f(x)
    behind: Array  # f(x) - f(x - step)

    def slope(self, noise: Array) -> Slope:
        left, left_error = self.one_sided(self.behind, noise)
        right, right_error = self.one_sided(self.ahead, noise)
        centre, error = self.extrapolate((self.ahead + self.behind) / 2, noise, order=2)
        kink = (abs(left - right) > 2 * (left_error + right_error)) | np.isinf(left + right)
        kink |= np.isinf(left) & np.isinf(right)
        smooth = ~kink & (left_error + right_error <= RESOLUTION * abs(centre))
        # On the domain's edge one side is NaN, which fmin and fmax pass over.
        low = np.where(smooth, centre - error, np.fmin(left - left_error, right - right_error))
        high = np.where(smooth, centre + error, np.fmax(left + left_error, right + right_error))
        lost = np.isnan(low) | (low == np.inf) | (high == -np.inf)  # neither side has a slope
        low, high = np.where(lost, -np.inf, low), np.where(lost, np.inf, high)
        best = np.where(smooth, centre, np.where(left_error < right_error, left, right))
        left, right = np.where(kink, left, best), np.where(kink, right, best)
        return Slope(low, high, left, right, kink, noise)

    def one_sided(self, change: Array, noise: Array) -> tuple[Array, Array]:
        """The slope on one side. A jump, which does not shrink with the step, is infinite."""
        slope, error = self.extrapolate(change, noise, order=1)
        jump = (abs(change[0]) > 1000 * noise) & (abs(change[0] - change[2]) < abs(change[0]) / 4)
        return np.where(jump, np.inf * change[0], slope), np.where(jump, 0, error)

    def extrapolate(self, change: Array, noise: Array, order: int) -> tuple[Array, Array]:
        """The best estimate of the slope, and its error.

        Large steps can agree on a wrong answer, as on a fast wave. So a step is used only if
        its estimate is compatible with those of all the smaller steps.
        """
        estimates = self.richardson(change, order)
        rounding = 4 * (noise + EPSILON * abs(change) + 1e-305) / self.steps
        errors = 2 * abs(np.diff(estimates, axis=0)) + rounding[:-2]
        estimates = estimates[:-1]
        low = np.fmax.accumulate(estimates - errors)
        high = np.fmin.accumulate(estimates + errors)
        errors = np.where((low <= high) & np.isfinite(errors), errors, np.inf)
        best = errors.argmin(axis=0), np.arange(errors.shape[1])
        return np.where(np.isfinite(errors[best]), estimates[best], np.nan), errors[best]

    def richardson(self, change: Array, order: int) -> Array:
        """Difference quotients err by about step ** order. Two neighbours cancel that term."""
        quotients = change / self.steps
        return quotients[:-1] - np.diff(quotients, axis=0) / (RATIO**order - 1)

    def first_response(self) -> Array:
        """If the smallest steps change nothing: the first change, which may be a rounding step."""
        sizes = abs(np.concatenate([self.ahead, self.behind]))
        first = np.where(sizes > 0, sizes, np.inf).min(axis=0)
        return np.where((self.ahead[0] == 0) | (self.behind[0] == 0), first, 0)

    def first_jump(self, noise: Array, limit: Array) -> Array:
        """The first sudden departure from a straight line, if it is no larger than `limit`."""
        change = np.stack([self.ahead, self.behind], axis=1)  # (steps, sides, rows)
        departure = abs(change[1:] - RATIO * change[:-1])
        sudden = departure[1:] > 1e4 * np.fmax(np.fmax.accumulate(departure[:-1]), noise)
        first = np.where(sudden, departure[1:], np.inf).min(axis=(0, 1))
        return np.where(first <= limit, first, 0)

    def scatter(self, limit: Array) -> Array:
        """The largest scatter up to `limit` that, unlike curvature, does not grow with the step."""
        found = 0.0
        for change in (self.ahead, self.behind):
            errors = abs(np.diff(self.richardson(change, 1), axis=0)) * self.steps[:-2]
            level = (errors[1:] <= 2 * errors[:-1]) & (errors[:-1] <= limit)
            level &= errors[:-1] > 64 * EPSILON * abs(change[2:-1])  # that much is allowed for
            found = np.maximum(found, np.where(level, errors[:-1], 0).max(axis=0))
        return found
