"""The backward side of a check: rows of the Jacobian, one backward pass each."""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from minigrad.checks.function import Trace, flatten, norm, random_weights, typical_size
from minigrad.checks.noise import measure_noise
from minigrad.engine import Array
from minigrad.frontend.progress import Progress

RTOL = 1e-6
MAX_ROWS = 256


class Options(NamedTuple):
    rng: Generator
    progress: Progress
    rtol: float | None = None
    atol: float | None = None
    max_entries: int = 1000  # a problem with up to this many input entries is small


class Jacobian:
    """One row per output if the problem is small, and then three random projections of them all.

    The projections also show up a rule that is right only for an upstream gradient of ones.
    """

    def __init__(self, trace: Trace, options: Options) -> None:
        self.trace, self.rng, self.progress = trace, options.rng, options.progress
        self.finite = np.isfinite(trace.values)
        self.small = trace.x.size <= options.max_entries
        self.output_rows = self.finite.size if self.small and self.finite.size <= MAX_ROWS else 0
        self.projections = self.draw_projections()
        rows = [self.vjp(row) for row in range(self.output_rows + len(self.projections))]
        self.matrix = np.array([gradient for gradient, _ in rows])  # (rows, entries)
        self.noise = np.array([noise for _, noise in rows])  # in each row's value
        self.lengths = np.array([1.0] * self.output_rows + list(map(norm, self.projections)))

        # For each entry: its variable, that one's typical size, and its largest gradient.
        counts = [x.size for x in trace.point]
        magnitudes = np.where(np.isfinite(self.matrix), abs(self.matrix), 0)
        blocks = np.split(magnitudes, np.cumsum(counts)[:-1], axis=1)
        self.variables = np.repeat(np.arange(len(counts)), counts)
        self.scales = np.repeat([typical_size(x) for x in trace.point], counts)
        self.largest = np.repeat([block.max(initial=0) for block in blocks], counts)
        self.sizes = np.where((trace.x == 0) | ~np.isfinite(trace.x), self.scales, abs(trace.x))

        self.epsilon = trace.epsilon
        if trace.has_hidden_rounding:
            self.add_measured_noise()
        # A slope of this size matters, however large the others are: 1, or about 100 in float32.
        self.unit = max(1, 1e9 * self.epsilon)
        self.tolerances = self.tolerance(magnitudes, options)
        allowed = self.tolerances[-1] + RTOL * self.largest + 16 * self.epsilon * magnitudes.max()
        for _ in range(trace.repeats if trace.has_hidden_rounding else 0):
            if (abs(self.vjp(len(rows) - 1)[0] - self.matrix[-1]) > allowed).any():
                raise ValueError("backward differs from call to call. Does it draw a new mask?")

    def vjp(self, row: int) -> tuple[Array, float]:
        self.progress.advance()
        return self.trace.vjp(self.weights(row))

    def add_measured_noise(self) -> None:
        trace = self.trace
        measured, epsilon = measure_noise(trace, self.sizes, self.rng)
        self.epsilon = max(self.epsilon, epsilon)
        measured = np.hypot(measured, self.epsilon * trace.values)
        for row, gradient in enumerate(self.matrix):
            from_inputs = self.epsilon * norm(gradient * trace.x)
            seen = math.hypot(from_inputs, norm(self.weights(row) * measured))
            self.noise[row] = max(self.noise[row], seen)

    @cached_property
    def gains(self) -> Array:
        return np.array([self.trace.gain(self.weights(row)) for row in range(len(self.matrix))])

    def draw_projections(self) -> Array:
        """Random weights, made smaller on large outputs so that those do not drown the rest."""
        weights = random_weights(self.rng, (3, self.finite.size))
        weights[1] = np.copysign(weights[1], -weights[0])  # each output meets both signs
        sizes = flatten([np.fmax(abs(y), typical_size(y)) for y in self.trace.outputs])
        excess = np.log2(sizes / sizes.min(initial=np.inf)) // 4 * 4
        return np.where(self.finite, weights / 2 ** excess.clip(0, 60), 0)

    def tolerance(self, magnitudes: Array, options: Options) -> Array:
        """What each entry may miss by, beyond the error of the finite differences."""
        rtol = max(RTOL, 16 * self.epsilon) if options.rtol is None else options.rtol
        atol = options.atol or 0.0
        single, projected = magnitudes[: self.output_rows], magnitudes[self.output_rows :]
        # A projection's terms may cancel, which does not make them any more exact.
        terms = abs(self.projections) @ single if self.output_rows else projected.max(axis=0)
        total = abs(self.projections).sum(axis=1, keepdims=True)
        return np.concatenate([rtol * single + atol, rtol * terms + atol * total])

    def weights(self, row: int) -> Array:
        if row >= self.output_rows:
            return self.projections[row - self.output_rows]
        return 1.0 * (self.finite & (np.arange(self.output_rows) == row))

    def change(self, x: Array) -> Array:
        """How much each row's value differs at the entries `x`."""
        self.progress.advance()
        change = np.where(self.finite, self.trace.values_at(x) - self.trace.values, 0)
        return np.concatenate([change[: self.output_rows], self.projections @ change])

    def shift(self, distance: float) -> Array:
        """A short random move, which breaks exact ties."""
        return distance * self.sizes * self.rng.uniform(-1, 1, self.sizes.size)
