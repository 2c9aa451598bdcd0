"""Open sizes: their names, and what the ops took for granted about them.

This module, `search` and `formulas` import SymPy, so they are loaded only when a size is open.
"""

from __future__ import annotations

import itertools
from collections.abc import Container, Iterable, Mapping, Sequence
from typing import Any

import sympy

from minigrad.autograd.open_size import Expr, OpenSize, as_size, substitute, symbols_in, to_expr
from minigrad.autograd.spec import Shape, Size, is_open
from minigrad.costs.formulas import tidy, tidy_sum
from minigrad.costs.search import Condition, Point, cheapest_point
from minigrad.frontend import check_choice, read_int


class OpenSizes:
    """The symbols of one estimate, by name, and the conditions that their values must meet."""

    def __init__(
        self, symbols: dict[str, Expr], origins: dict[str, str], conditions: Iterable[Condition]
    ) -> None:
        self.symbols = symbols
        self.origins = origins  # for each name that the user did not choose
        self.conditions = list(dict.fromkeys(conditions))
        self.implied = _implied(self.conditions, list(self.symbols.values()))
        self._smallest: dict[tuple[Size, ...], Point] = {}

    def completed(
        self, asker: str, seen: Iterable[Expr], assumptions: Iterable[tuple[Size, str, Size]]
    ) -> OpenSizes:
        """With what a run has added: sizes that depend on the data, and the ops' assumptions."""
        conditions = [Condition(sympy.S(a), how, sympy.S(b)) for a, how, b in assumptions]
        assumed = [s for c in conditions for s in sorted(c.gap.free_symbols, key=str)]
        symbols, origins = dict(self.symbols), dict(self.origins)
        for symbol in dict.fromkeys([*seen, *assumed]):
            if symbol not in self.symbols.values():
                name = _unused("count", symbols)
                symbols[name], origins[name] = symbol, "which depends on the data"
        sizes = OpenSizes(symbols, origins, conditions)
        if not sizes._can_meet(sizes.conditions):
            raise ValueError(f"{asker}: no sizes can work. The ops need {sizes._conflict({})}.")
        return sizes

    def joined(self, other: OpenSizes) -> OpenSizes:
        """Those of two estimates. A name is one size in both, unless it depends on the data."""
        symbols, origins = dict(self.symbols), dict(self.origins)
        for name, symbol in other.symbols.items():
            if symbol not in symbols.values():
                symbols[free := _unused(name, symbols)] = symbol
                origins |= {free: other.origins[name]} if name in other.origins else {}
        needs = [*self.conditions, *other.conditions]
        return OpenSizes(symbols, origins, ()).completed("Cost + Cost", (), needs)

    def read(self, given: Mapping[str, Any]) -> Point:
        """The keywords of `Cost.at`, checked."""
        point = {}
        for name, value in given.items():
            check_choice("at", "the name of an open size", name, self.symbols)
            least = int(bool(self.symbols[name].is_positive))
            point[self.symbols[name]] = sympy.Integer(read_int("at", name, value, least))
        if not self._can_meet([condition.at(point) for condition in self.conditions]):
            asked = ", ".join(f"{name}={value}" for name, value in given.items())
            raise ValueError(f"at: {asked} cannot work. The ops need {self._conflict(point)}.")
        return point

    def given(self, point: Point) -> OpenSizes | None:
        """What stays open once the sizes in `point` are known, if anything."""
        symbols = {name: symbol for name, symbol in self.symbols.items() if symbol not in point}
        conditions = [condition.at(point) for condition in self.conditions]
        return OpenSizes(symbols, self.origins, conditions) if symbols else None

    def smallest(self, terms: tuple[Size, ...]) -> Point:
        """The sizes, among those that the ops allow, at which the sum of `terms` is least."""
        if terms not in self._smallest:
            total = sympy.Add(*map(to_expr, terms)).xreplace(self.implied)
            conditions = [condition.at(self.implied) for condition in self.conditions]
            point = cheapest_point(total, conditions, list(self.symbols.values())) or {}
            point |= {symbol: value.xreplace(point) for symbol, value in self.implied.items()}
            self._smallest[terms] = point
        return self._smallest[terms]

    def formula(self, terms: Iterable[Size]) -> Expr:
        return self._plain(tidy_sum(self._simplest(term, self.implied) for term in terms))

    def public(self, n: Size) -> Size:
        """A size as a Spec shows it: an int, a name, an expression in names, or None."""
        if not is_open(n):
            return int(n)
        named = {symbol for name, symbol in self.symbols.items() if name not in self.origins}
        known = {s: v for s, v in self.implied.items() if s not in named or v.is_Integer}
        n = self._simplest(n, known)
        if not n.free_symbols <= named:
            return None
        return n.name if n.is_Symbol else self._plain(n) if n.free_symbols else int(n)

    def notes(self) -> list[str]:
        names = (f"{n}, {self.origins[n]}," if n in self.origins else n for n in self.symbols)
        return [f"the size {n} is open, and is taken as small as the ops allow" for n in names]

    def _simplest(self, n: Size, known: Point) -> Expr:
        """With `known` filled in, and T for the length of `table[:T]` if it has to be T."""
        n = tidy(sympy.sympify(n).xreplace(known))
        if n.has(sympy.Min):
            equalities = (c.at(known) for c in self.conditions if c.relation == "==")
            for sides in ({tidy(c.left), tidy(c.right)} for c in equalities):
                for clipped, size in itertools.permutations(sides, 2):
                    if isinstance(clipped, sympy.Min) and size in clipped.args:
                        n = n.xreplace({clipped: size})
        return n

    def _plain(self, expression: Expr) -> Expr:
        """In symbols without assumptions, which `sympy.Symbol("N")` and `subs("N", 1)` match."""
        return expression.xreplace({s: sympy.Symbol(name) for name, s in self.symbols.items()})

    def _can_meet(self, conditions: list[Condition]) -> bool:
        symbols = list(self.symbols.values())
        implied = _implied(conditions, symbols)
        rest = [condition.at(implied) for condition in conditions]
        return cheapest_point(None, rest, symbols) is not None

    def _conflict(self, point: Point) -> str:
        """In words, a few conditions that cannot be met together at `point`."""
        needed = list(self.conditions)
        for condition in reversed(self.conditions):
            others = [other for other in needed if other is not condition]
            if not self._can_meet([other.at(point) for other in others]):
                needed = others
        sides = [[self._plain(tidy_sum([side])) for side in (c.left, c.right)] for c in needed]
        return " and ".join(f"{a} {c.relation} {b}" for c, (a, b) in zip(needed, sides))


def name_sizes(shapes: Sequence[Shape]) -> tuple[list[Shape], OpenSizes]:
    """Put a symbol for each name and each unknown. Axis 1 of input 0 is called `x0_1`."""
    symbols: dict[str, Expr] = {}
    origins = {}

    def symbol(name: str) -> Size:
        return OpenSize(symbols.setdefault(name, sympy.Symbol(name, integer=True, positive=True)))

    def named(n: Size) -> Size:
        if is_open(n := as_size(n)):  # an expression that `infer` gave
            return substitute(n, {s: symbol(s.name) for s in symbols_in(n)})
        return symbol(n) if isinstance(n, str) else n

    filled = [list(map(named, shape)) for shape in shapes]
    for position, shape in enumerate(filled):
        for axis, n in enumerate(shape):
            if n is None:
                name = _unused(f"x{position}_{axis}", symbols)
                shape[axis], origins[name] = symbol(name), f"axis {axis} of input {position}"
    return list(map(tuple, filled)), OpenSizes(symbols, origins, ())


def _unused(name: str, taken: Container[str]) -> str:
    numbered = (f"{name}_{number}" for number in itertools.count(2))
    return next(each for each in itertools.chain([name], numbered) if each not in taken)


def _implied(conditions: Iterable[Condition], symbols: list[Expr]) -> Point:
    """The symbols that an equality ties to a number, or to a symbol that comes earlier."""
    implied: Point = {}
    for condition in conditions:
        gap = condition.at(implied).gap
        if condition.relation != "==" or not gap.free_symbols:
            continue
        symbol = max(gap.free_symbols, key=symbols.index)
        slope = gap.coeff(symbol)
        value = (symbol - gap / slope).expand() if slope.is_Integer and slope != 0 else symbol
        if value != symbol and (value.is_Symbol or (value.is_Integer and value > 0)):
            implied = {s: v.xreplace({symbol: value}) for s, v in implied.items()}
            implied[symbol] = value
    return implied
