"""OpenSize: what a shape holds, while staging, for a size that has no value yet.

Arithmetic on it gives another. Code that needs its value gets a TypeError (`<`, `int`, `range`), or
else the answer that holds at most sizes (`==`, `bool`, a look-up in a set or dict), and then the
interpreter is told of a `Branch`.
"""

from __future__ import annotations

import numbers
import operator
import sys
import traceback
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, NoReturn

from minigrad.autograd.context import context

Expr = Any  # a SymPy expression. SymPy has no type hints, and is slow to import.


class Branch(NamedTuple):
    """Tells interpreters that code has taken a path which is wrong at some sizes."""

    reason: str


def _arithmetic(combine: Callable[[Expr, Expr], Expr]) -> Callable[[OpenSize, Any], Any]:
    def method(self: OpenSize, other: Any) -> Any:
        return as_size(combine(self.expr, to_expr(other))) if _is_number(other) else NotImplemented

    return method


def _both_ways(combine: Callable[[Expr, Expr], Expr]) -> list[Callable[[OpenSize, Any], Any]]:
    return [_arithmetic(combine), _arithmetic(lambda a, b: combine(b, a))]


def _ordering(compare: Callable[[Expr, Expr], Expr]) -> Callable[[OpenSize, Any], bool]:
    def decide(a: Expr, b: Expr) -> bool:
        answer = compare(a, b)
        if answer.is_Relational:
            raise TypeError(f"whether {answer} depends on an open size")
        return bool(answer)

    return _arithmetic(decide)


class OpenSize:
    """A SymPy expression with free symbols, which behaves as a number as far as it can.

    >>> import sympy
    >>> n = OpenSize(sympy.Symbol("n", integer=True, positive=True))
    >>> (2 * n + 2) // 2, n - n, n > 0
    (n + 1, 0, True)
    """

    __slots__ = ("expr",)

    def __init__(self, expr: Expr) -> None:
        self.expr = expr

    __add__, __radd__ = _both_ways(operator.add)
    __sub__, __rsub__ = _both_ways(operator.sub)
    __mul__, __rmul__ = _both_ways(operator.mul)
    __truediv__, __rtruediv__ = _both_ways(operator.truediv)
    __floordiv__, __rfloordiv__ = _both_ways(operator.floordiv)
    # SymPy's own Mod simplifies 2 * (n % 3) % 5 to something else.
    __mod__, __rmod__ = _both_ways(lambda a, b: a - b * (a // b))
    __pow__, __rpow__ = _both_ways(operator.pow)
    __lt__, __le__ = _ordering(operator.lt), _ordering(operator.le)
    __gt__, __ge__ = _ordering(operator.gt), _ordering(operator.ge)
    __divmod__, __rdivmod__ = numbers.Real.__divmod__, numbers.Real.__rdivmod__  # by // and %

    def __neg__(self) -> OpenSize:
        return OpenSize(-self.expr)

    def __pos__(self) -> OpenSize:
        return self

    def __abs__(self) -> OpenSize:
        return OpenSize(abs(self.expr))

    def __eq__(self, other: object) -> bool:
        if not _is_number(other):
            return NotImplemented
        return branch_on_equal(self, other) if _user_asks() else bool(self.expr == to_expr(other))

    def __bool__(self) -> bool:
        return self != 0

    def __hash__(self) -> int:
        if _user_asks():
            context.interpreter.note(Branch(f"{self} was taken to equal no int in a set or dict"))
        return hash(self.expr)

    def __index__(self) -> NoReturn:  # `int`, `float`, `range` and `math` all fall back on this
        raise TypeError(f"{self} is an open size")

    def __round__(self, digits: int | None = None) -> NoReturn:
        self.__index__()

    def _sympy_(self) -> Expr:
        return self.expr

    def __repr__(self) -> str:
        return str(self.expr)


def as_size(n: Any) -> Any:
    """A SymPy expression as an OpenSize or, if it has no symbol, as a number. Else `n` itself."""
    if not hasattr(n, "free_symbols"):
        return n
    return OpenSize(n) if n.free_symbols else int(n) if n.is_Integer else float(n)


def to_expr(n: Any) -> Expr:
    """An OpenSize or a number as a SymPy expression."""
    import sympy

    return sympy.sympify(int(n) if isinstance(n, bool) else n, strict=True)


def symbols_in(*sizes: object) -> list[Expr]:
    """The symbols of those that are open, each once, in a fixed order."""
    exprs = dict.fromkeys(n.expr for n in sizes if isinstance(n, OpenSize))
    return list(dict.fromkeys(s for expr in exprs for s in sorted(expr.free_symbols, key=str)))


def substitute(n: Any, values: Mapping[Expr, Any]) -> Any:
    """`n` with these values for its symbols."""
    if not isinstance(n, OpenSize):
        return n
    return as_size(n.expr.xreplace({symbol: to_expr(value) for symbol, value in values.items()}))


def unknown_size() -> OpenSize:
    """A size that depends on the data, and may be zero."""
    import sympy

    return OpenSize(sympy.Dummy("count", integer=True, nonnegative=True))


def branch_on_equal(a: Any, b: Any) -> bool:
    """`a == b`, for code whose result depends on it. If that is open, it is False, and a Branch."""
    gap = a - b
    is_equal = gap.expr.expand().is_zero if isinstance(gap, OpenSize) else gap == 0
    if is_equal is None:
        context.interpreter.note(Branch(f"{a} == {b} was taken as False"))
    return bool(is_equal)


def _is_number(x: object) -> bool:
    return isinstance(x, (OpenSize, numbers.Real)) or hasattr(x, "free_symbols")


def _user_asks() -> bool:
    """Whether the code that compares or hashes a size is not minigrad's own.

    Ours does so only to find equal expressions, or a shortcut that gives the same result. Where the
    answer matters it calls `same`, `at_least` or `branch_on_equal`.
    """
    for frame, _ in traceback.walk_stack(sys._getframe()):
        module = str(frame.f_globals.get("__name__"))
        package = module.partition(".")[0]
        if module != __name__ and package != "numpy" and package not in sys.stdlib_module_names:
            return package not in ("minigrad", "sympy")
    return False
