"""The cheapest sizes that meet some conditions, by branch and bound.

A box gives each size a range. Interval arithmetic shows that many boxes cannot meet a condition;
the others are halved, cheapest first. Work grows with size, so a box is cheapest at its low corner.
"""

from __future__ import annotations

import functools
import heapq
import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any

import sympy

from minigrad.engine import Assumption, Expr

Point = dict[Expr, Expr]
Range = tuple[Any, Any]  # ints, or Fractions in a formula; both ends included
Box = dict[Expr, Range]  # by symbol

LARGEST = 2**48  # of any size
UNBOUNDED = (-(LARGEST**16), LARGEST**16)
MAX_BOXES = 5_000  # After so many, the cheapest corner left is still a lower bound.


class Condition(Assumption):
    """An Assumption whose sides are SymPy's own expressions, and not OpenSizes."""

    @property
    def gap(self) -> Expr:
        return self.left - self.right

    def at(self, point: Point) -> Condition:
        return Condition(self.left.xreplace(point), self.relation, self.right.xreplace(point))


def cheapest_point(
    price: Expr | None, conditions: Sequence[Condition], symbols: Sequence[Expr]
) -> Point | None:
    """Where `price` is least, or with None any point that will do; None if none will."""
    # Each test is that a gap is at least 0, so an equality makes two.
    gaps = [c.gap for c in conditions] + [-c.gap for c in conditions if c.relation == "=="]
    box = {symbol: (1 if symbol.is_positive else 0, LARGEST) for symbol in symbols}
    # Each size alone first: below 3, (H - 2) * (W - 2) would not grow with its sizes.
    for symbol in symbols:
        corner = _search(box, [gap for gap in gaps if gap.free_symbols <= {symbol}], symbol)
        if corner is None:
            return None
        box[symbol] = corner[symbol][0], LARGEST
    if (corner := _search(box, gaps, price)) is None:
        return None
    return {symbol: sympy.Integer(n) for symbol, (n, _) in corner.items()}


def _search(start: Box, gaps: list[Expr], price: Expr | None) -> Box | None:
    gaps = [gap for gap in dict.fromkeys(gaps) if _bounds(gap)(start)[0] < 0]  # the others hold
    queue: list[tuple[Any, Box]] = []

    def failed_in(box: Box) -> Expr | None:
        return next((gap for gap in gaps if _bounds(gap)(box)[1] < 0), None)

    new = [start]
    for _ in range(MAX_BOXES):
        for box in new:
            if failed_in(box) is None:
                heapq.heappush(queue, (_rank(box, price), box))
        if not queue:
            return None
        box = heapq.heappop(queue)[1]
        if (gap := failed_in(_corner(box))) is None:
            break
        new = _halves(box, gap.free_symbols)
    return _corner(box)


def _rank(box: Box, price: Expr | None) -> tuple[Any, ...]:
    """Cheap boxes come first or, without a price, narrow ones. Ties go to the smaller sizes."""
    ranges = list(box.values())
    first = math.prod(map(_spread, ranges)) if price is None else _bounds(price)(_corner(box))[0]
    return first, math.prod(low + 1 for low, _ in ranges), ranges


def _halves(box: Box, symbols: set[Expr]) -> list[Box]:
    widest = max((s for s in box if s in symbols), key=lambda s: _spread(box[s]))
    low, high = box[widest]
    middle = math.isqrt(low * high)  # sizes spread over many orders of magnitude
    return [box | {widest: (low, middle)}, box | {widest: (middle + 1, high)}]


def _spread(ends: Range) -> Any:
    return (ends[1] + 1) / (ends[0] + 1)


def _corner(box: Box) -> Box:
    return {symbol: (low, low) for symbol, (low, _) in box.items()}


@functools.lru_cache(4096)
def _bounds(expression: Expr) -> Callable[[Box], Range]:
    """A function from a box to a range that holds `expression`, exact if the box is one point."""
    if expression.is_Rational:
        value = int(expression) if expression.is_Integer else Fraction(expression.p, expression.q)
        return lambda box: (value, value)
    if expression.is_Symbol:
        return lambda box: box[expression]
    combine, arguments = _RULES.get(expression.func), expression.args
    if expression.func is sympy.floor:
        arguments = arguments[0].as_numer_denom()
    elif expression.is_Pow and expression.exp.is_Integer and expression.exp > 0:
        combine, arguments = _multiply, [expression.base] * int(expression.exp)
    if combine is None:
        return functools.partial(_by_substitution, expression)
    parts = list(map(_bounds, arguments))
    return lambda box: functools.reduce(combine, [part(box) for part in parts])


def _by_substitution(expression: Expr, box: Box) -> Range:
    if any(box[s][0] != box[s][1] for s in expression.free_symbols):
        return UNBOUNDED
    value = expression.xreplace({s: sympy.Integer(low) for s, (low, _) in box.items()})
    number = int(value) if value.is_Integer else float(value) if value.is_real else 0
    return number, number


def _multiply(a: Range, b: Range) -> Range:
    products = a[0] * b[0], a[0] * b[1], a[1] * b[0], a[1] * b[1]
    return min(products), max(products)


def _floor_divide(a: Range, b: Range) -> Range:
    if b[0] <= 0:
        return (0, 0) if b == (0, 0) else UNBOUNDED
    return min(a[0] // b[0], a[0] // b[1]), max(a[1] // b[0], a[1] // b[1])


_RULES: dict[Any, Callable[[Range, Range], Range]] = {
    sympy.Add: lambda a, b: (a[0] + b[0], a[1] + b[1]),
    sympy.Mul: _multiply,
    sympy.floor: _floor_divide,
    sympy.Min: lambda a, b: (min(a[0], b[0]), min(a[1], b[1])),
    sympy.Max: lambda a, b: (max(a[0], b[0]), max(a[1], b[1])),
}
