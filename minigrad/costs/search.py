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
from typing import Any, NamedTuple

import sympy

from minigrad.autograd.open_size import Expr

Point = dict[Expr, Expr]
Range = tuple[Any, Any]  # ints, or Fractions in a formula; both ends included
Box = tuple[Range, ...]
Bounds = Callable[[Box], Range]

LARGEST = 2**48  # of any size
UNBOUNDED = (-(LARGEST**16), LARGEST**16)
MAX_BOXES = 5_000  # After so many, the cheapest corner left is still a lower bound.


class Condition(NamedTuple):
    left: Expr
    how: str  # "==" or ">="
    right: Expr

    @property
    def gap(self) -> Expr:
        return self.left - self.right

    def at(self, point: Point) -> Condition:
        return Condition(self.left.xreplace(point), self.how, self.right.xreplace(point))


def cheapest_point(
    price: Expr | None, conditions: Sequence[Condition], symbols: Sequence[Expr]
) -> Point | None:
    """Where `price` is least, or with None any point that will do; None if none will."""
    # Each test is that a gap is at least 0, so an equality makes two.
    gaps = dict.fromkeys(
        [c.gap for c in conditions] + [-c.gap for c in conditions if c.how == "=="]
    )
    tests = [_Test(_bounds(x, symbols), sorted(map(symbols.index, x.free_symbols))) for x in gaps]
    box: Box = tuple((1 if symbol.is_positive else 0, LARGEST) for symbol in symbols)
    # Each size alone first: below 3, (H - 2) * (W - 2) would not grow with its sizes.
    for axis in range(len(symbols)):
        corner = _search(box, [test for test in tests if set(test.axes) <= {axis}], _volume)
        if corner is None:
            return None
        box = _with(box, axis, (corner[axis][0], LARGEST))
    corner = _search(box, tests, _depth_first if price is None else _pricer(price, symbols))
    if corner is None:
        return None
    return {symbol: sympy.Integer(n) for symbol, (n, _) in zip(symbols, corner)}


class _Test(NamedTuple):
    gap: Bounds
    axes: list[int]

    def may_hold(self, box: Box) -> bool:
        return bool(self.gap(box)[1] >= 0)


def _search(start: Box, tests: list[_Test], rank: Callable[[Box], Any]) -> Box | None:
    tests = [test for test in tests if test.gap(start)[0] < 0]  # the others always hold
    queue = [(rank(start), start)] if all(test.may_hold(start) for test in tests) else []
    for _ in range(MAX_BOXES):
        if not queue:
            break
        box = heapq.heappop(queue)[1]
        corner = _corner(box)
        failed = next((test for test in tests if not test.may_hold(corner)), None)
        if failed is None:
            return corner
        for half in _halves(box, failed.axes):
            if all(test.may_hold(half) for test in tests):
                heapq.heappush(queue, (rank(half), half))
    return _corner(queue[0][1]) if queue else None


def _halves(box: Box, axes: list[int]) -> tuple[Box, Box]:
    axis = max(axes, key=lambda axis: (box[axis][1] + 1) / (box[axis][0] + 1))
    low, high = box[axis]
    middle = math.isqrt(low * high)  # sizes spread over many orders of magnitude
    return _with(box, axis, (low, middle)), _with(box, axis, (middle + 1, high))


def _with(box: Box, axis: int, ends: Range) -> Box:
    return (*box[:axis], ends, *box[axis + 1 :])


def _corner(box: Box) -> Box:
    return tuple((low, low) for low, _ in box)


def _volume(box: Box) -> Any:
    return math.prod(low + 1 for low, _ in box)


def _depth_first(box: Box) -> Any:
    return math.prod((high + 1) / (low + 1) for low, high in box), _volume(box)


def _pricer(price: Expr, symbols: Sequence[Expr]) -> Callable[[Box], Any]:
    bounds = _bounds(price, symbols)
    return lambda box: (bounds(_corner(box))[0], _volume(box))


def _bounds(expression: Expr, symbols: Sequence[Expr]) -> Bounds:
    """A function from a box to a range that holds `expression`, exact if the box is one point."""
    if expression.is_Rational:
        value = int(expression) if expression.is_Integer else Fraction(expression.p, expression.q)
        return lambda box: (value, value)
    if expression.is_Symbol:
        axis = symbols.index(expression)
        return lambda box: box[axis]
    combine, arguments = _RULES.get(expression.func), expression.args
    if expression.func is sympy.floor:
        arguments = arguments[0].as_numer_denom()
    elif expression.is_Pow and expression.exp.is_Integer and expression.exp > 0:
        combine, arguments = _multiply, [expression.base] * int(expression.exp)
    if combine is None:
        return functools.partial(_by_substitution, expression, symbols)
    parts = [_bounds(argument, symbols) for argument in arguments]
    return lambda box: functools.reduce(combine, [part(box) for part in parts])


def _by_substitution(expression: Expr, symbols: Sequence[Expr], box: Box) -> Range:
    ranges = {s: ends for s, ends in zip(symbols, box) if s in expression.free_symbols}
    if any(low != high for low, high in ranges.values()):
        return UNBOUNDED
    value = expression.xreplace({s: sympy.Integer(low) for s, (low, _) in ranges.items()})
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
