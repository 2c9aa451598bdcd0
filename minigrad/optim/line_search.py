"""How far to go along a line (Nocedal and Wright, Numerical Optimization, chapter 3).

The strong Wolfe conditions ask for a point where the loss has fallen enough, and is nearly flat.
The constants and the safeguards are PyTorch's, so that both try the same points.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from minigrad.engine import Array

_FALL, _FLATNESS = 1e-4, 0.9  # as shares of the slope at the start


class Point(NamedTuple):
    t: float  # how far along the line
    loss: float
    slope: float
    grad: Array


def strong_wolfe(
    probe: Callable[[float], Point], start: Point, t: float, tries: int, resolution: float
) -> Point:
    """The best point that a probe at `t`, and at most `tries` more, can find."""

    def has_fallen(point: Point) -> bool:  # a NaN has not
        return point.loss <= start.loss + _FALL * point.t * start.slope

    def is_flat(point: Point) -> bool:
        return abs(point.slope) <= -_FLATNESS * start.slope

    # Go further and further, until a minimum must lie between the last two points.
    last, point = start, probe(t)
    for used in range(tries):
        is_worse = not has_fallen(point) or (used > 1 and point.loss >= last.loss)
        if not is_worse and is_flat(point):
            return point
        if is_worse or point.slope >= 0:
            break
        reach = point.t + 0.01 * (point.t - last.t), 10 * point.t
        last, point = point, probe(_cubic_minimum(last, point, *reach))
    else:
        return min(start, point, key=lambda p: p.loss)

    # Narrow that interval down.
    (low, high), was_near_end = sorted((last, point), key=lambda p: p.loss), False
    for _ in range(tries - used):
        left, right = sorted((low.t, high.t))
        if right - left < resolution:
            break
        t, margin = _cubic_minimum(low, high, left, right), 0.1 * (right - left)
        is_near_end = min(t - left, right - t) < margin
        if is_near_end and (was_near_end or t in (left, right)):  # it would hardly shrink
            t, is_near_end = min(max(t, left + margin), right - margin), False
        point, was_near_end = probe(t), is_near_end
        if not has_fallen(point) or point.loss >= low.loss:
            low, high = sorted((low, point), key=lambda p: p.loss)
        elif is_flat(point):
            return point
        else:
            low, high = point, low if point.slope * (high.t - low.t) >= 0 else high
    return low


def _cubic_minimum(a: Point, b: Point, left: float, right: float) -> float:
    """Where, within bounds, the cubic with these two losses and slopes is least; or the middle."""
    a, b = sorted((a, b), key=lambda point: point.t)
    with np.errstate(all="ignore"):
        d1 = a.slope + b.slope - 3 * np.divide(a.loss - b.loss, a.t - b.t)
        d2 = np.sqrt(d1 * d1 - a.slope * b.slope)
        t = b.t - (b.t - a.t) * (b.slope + d2 - d1) / (b.slope - a.slope + 2 * d2)
    return (left + right) / 2 if np.isnan(t) else min(max(float(t), left), right)
