"""Measuring the rounding noise of code that cannot be watched, such as a forward in float32.

Over a short interval a smooth function is a parabola, so what a fitted parabola leaves over is
noise. Curvature leaves something too, but that grows fast with the interval. A kink or a jump
shows in one interval only. Noise is what stays level from one interval to the next.
"""

import numpy as np
from numpy.random import Generator

from minigrad.checks.function import FLOAT32_EPSILON, Trace, norm
from minigrad.engine import Array

STARTS = 2.0 ** np.arange(-44, -8, 4)  # each interval ends where the next starts
SAMPLES = 7  # in each interval


def measure_noise(trace: Trace, sizes: Array, rng: Generator) -> tuple[Array, float]:
    """The noise in each of the values, and the epsilon of a dtype that would have that much."""
    direction = sizes * rng.uniform(0.5, 1, sizes.size) * rng.choice([-1, 1], sizes.size)
    direction = np.where(trace.x == 0, abs(direction), direction)  # 0 is often the domain's edge
    times = 1 + 15 * (np.arange(SAMPLES) + rng.random(SAMPLES)) / SAMPLES
    powers = np.vander(times, 3)
    to_residuals = np.eye(SAMPLES) - powers @ np.linalg.pinv(powers)
    residuals = []
    for start in STARTS:
        values = np.array([trace.values_at(trace.x + start * t * direction) for t in times])
        residuals.append(abs(to_residuals @ (values - values[0])).max(axis=0))
    scatter = np.nan_to_num(residuals, posinf=0)  # (intervals, values)
    scales = np.nan_to_num(abs(trace.values) + np.ptp(values, axis=0) / (16 * STARTS[-1]), posinf=0)

    shorter, longer = scatter[:-1], scatter[1:]
    # After growing twice in a row it is curvature, even if it levels off again, as a wave does.
    grows = (longer > 30 * shorter) & (shorter > 0)
    curved = np.logical_or.accumulate(np.pad(grows[1:] & grows[:-1], ((1, 0), (0, 0))))
    level = (longer <= 8 * shorter) & (shorter <= 8 * longer) & ~curved
    # Jumps that are large and far apart, as those of `round`, are no noise.
    level &= (shorter <= 1e-4 * scales) | (STARTS[:-1, None] <= 2.0**-24)
    noise = 2 * np.where(level, np.maximum(shorter, longer), 0).max(axis=0)
    # A value that is nothing but noise, as after cancellation, tells nothing of the dtype.
    relative = norm(noise[noise <= 1e-3 * scales]) / (norm(scales) or 1)
    gradient, _ = trace.vjp(rng.random(trace.values.size) * np.isfinite(trace.values))
    if (values == trace.values).all():  # a flat stretch shows no digits
        values = trace.values_at(np.copysign(rng.uniform(0.25, 0.75, sizes.size), trace.x))
    is_coarse = relative > 1e-9 or _came_from_float32(values) or _came_from_float32(gradient)
    return noise, max(relative, FLOAT32_EPSILON) if is_coarse else 0.0


def _came_from_float32(values: Array) -> bool:
    """Whether all fit in float32's 24 bits, and not just because they are round numbers."""
    mantissas = np.frexp(values[np.isfinite(values)])[0]
    return bool((mantissas * 2**24 % 1 == 0).all() and (mantissas * 2**16 % 1 != 0).any())
