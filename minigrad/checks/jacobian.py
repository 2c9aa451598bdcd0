"""The engine's side of a check: rows of the Jacobian, one backward sweep each."""

from __future__ import annotations

from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from minigrad.autograd.op import Array
from minigrad.checks.trace import Point, Trace, norm, signed

if TYPE_CHECKING:
    from numpy.random import Generator

RTOL = 1e-6
MOST_ROWS = 256


class Options(NamedTuple):
    rng: Generator
    rtol: float | None = None
    atol: float | None = None
    whole: int = 1000  # a problem with up to this many input entries is small


def typical(x: Array) -> float:
    """The median size of the entries that have one, or else 1."""
    sizes = abs(x[np.isfinite(x) & (x != 0)])
    return float(np.partition(sizes, sizes.size // 2)[sizes.size // 2]) if sizes.size else 1.0


class Jacobian:
    """One row per output if the problem is small, and then three random mixtures of all outputs.

    The mixtures also show up a rule that is right only for an upstream gradient of ones.
    """

    def __init__(self, trace: Trace, options: Options) -> None:
        self.trace, self.rng = trace, options.rng
        self.finite = np.isfinite(trace.values)
        self.small = sum(x.size for x in trace.point) <= options.whole
        self.single = trace.values.size if self.small and trace.values.size <= MOST_ROWS else 0
        self.mixtures = self.mix()
        rows = [trace.pull(self.weights(row)) for row in range(self.single + len(self.mixtures))]
        # Per variable: (rows, entries).
        self.blocks = [np.array(block) for block in zip(*(grads for grads, _ in rows))]
        self.noise = np.array([noise for _, noise in rows])
        self.lengths = np.array([1.0] * self.single + [norm(row) for row in self.mixtures])
        self.scales = [typical(x) for x in trace.point]
        magnitudes = [np.where(np.isfinite(block), abs(block), 0) for block in self.blocks]
        self.sizes = [float(block.max(initial=0)) for block in magnitudes]
        self.tolerances = [self.tolerance(block, options) for block in magnitudes]

    @cached_property
    def gains(self) -> Array:
        """Per row, how much an error of 1 made inside an op could move it."""
        gains = self.lengths.copy()
        for row in range(len(gains)):
            self.trace.pull(self.weights(row))
            gains[row] = max([gains[row], *(norm(grad) for _, grad in self.trace.summed)])
        return gains

    def mix(self) -> Array:
        """Random weights, made smaller on large outputs so that those do not drown the rest."""
        trace = self.trace
        weights = signed(self.rng, (3, trace.values.size))
        weights[1] = np.copysign(weights[1], -weights[0])  # each output meets both signs
        parts = [trace.values[start:end] for start, end in zip(trace.ends, trace.ends[1:])]
        sizes = np.concatenate([np.fmax(abs(part), typical(part)) for part in parts])
        excess = np.log2(sizes / sizes.min(initial=np.inf)) // 4 * 4
        return np.where(self.finite, weights / 2 ** excess.clip(0, 60), 0)

    def tolerance(self, magnitudes: Array, options: Options) -> Array:
        """What each entry may miss by, beyond the error of the finite differences."""
        rtol = max(RTOL, 16 * self.trace.epsilon) if options.rtol is None else options.rtol
        atol = options.atol or 0.0
        single, mixed = magnitudes[: self.single], magnitudes[self.single :]
        # A mixture's terms may cancel, which does not make them any more exact.
        terms = abs(self.mixtures) @ single if self.single else mixed.max(axis=0)
        total = abs(self.mixtures).sum(axis=1, keepdims=True)
        return np.concatenate([rtol * single + atol, rtol * terms + atol * total])

    def weights(self, row: int) -> Array:
        if row >= self.single:
            return self.mixtures[row - self.single]
        weights = np.zeros(self.single)
        weights[row] = self.finite[row]
        return weights

    def values(self, point: Point) -> Array:
        """The function's values at `point`: NaN outside its domain."""
        with suppress(Exception):  # such as a matrix that is no longer positive definite
            values = self.trace.subject.values(point)
            if values.shape == self.finite.shape:
                return values
        return np.full(self.finite.shape, np.nan)

    def change(self, point: Point) -> Array:
        """How much each row's value differs at `point`."""
        change = np.where(self.finite, self.values(point) - self.trace.values, 0)
        return np.concatenate([change[: self.single], self.mixtures @ change])

    def nearby(self, distance: float, upwards: bool = False) -> Point:
        """A random point close by, where exact ties are broken."""
        point = []
        for x, scale in zip(self.trace.point, self.scales):
            shift = self.rng.uniform(0 if upwards else -1, 1, x.shape)
            size = np.where((x == 0) | np.isinf(x), scale, abs(x))
            point.append(np.asarray(x + distance * size * shift))
        return point
