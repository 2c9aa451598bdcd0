"""Rewriting the expressions that shape rules build into those that a person would write."""

from collections import Counter
from collections.abc import Iterable

import sympy

from minigrad.autograd.open_size import Expr


def tidy(size: Expr) -> Expr:
    """The same value, with `Min` in place of `abs`, and one rounding in place of nested ones.

    >>> n = sympy.Symbol("n", integer=True, positive=True)
    >>> tidy((((n - 1) // 2 + 1) - 1) // 2 + 1)
    ceiling(n/4)
    """
    size = size.replace(sympy.floor, _as_minimum).replace(sympy.floor, _merged)
    return size.replace(sympy.floor, _rounded_up).replace(sympy.Add, _into_extreme)


def tidy_sum(terms: Iterable[Expr]) -> Expr:
    """The shortest of a few ways to write a sum."""
    # SymPy writes 8 * (H - 2) * W as (8 * H - 16) * W, which hides that two products are alike.
    total = sympy.Add(*(n * sympy.factor_terms(tidy(term)) for term, n in Counter(terms).items()))
    forms = [total, total.expand()]
    return _shortest([*forms, *map(sympy.factor_terms, forms)])


def _as_minimum(x: Expr) -> Expr:
    """floor((a + b - |a - b|) / 2) is min(a, b)."""
    for term in sympy.Add.make_args(x):
        weight, factor = term.as_coeff_Mul()
        if isinstance(factor, sympy.Abs):
            a, b = (x - term + sign * weight * factor.args[0] for sign in (1, -1))
            if a.is_integer and b.is_integer:
                return sympy.Min(a, b) if weight < 0 else sympy.Max(a, b)
    return sympy.floor(x)


def _into_extreme(*terms: Expr) -> Expr:
    """n + min(0, 2 - n) is min(n, 2), and n - min(n, 2) is max(0, n - 2)."""
    total = sympy.Add(*terms)
    forms = [total]
    for term in terms:
        weight, factor = term.as_coeff_Mul()
        if isinstance(factor, (sympy.Min, sympy.Max)):
            extreme = sympy.Min if isinstance(factor, sympy.Min) == (weight > 0) else sympy.Max
            forms.append(extreme(*(total - term + weight * choice for choice in factor.args)))
    return _shortest(forms)


def _shortest(forms: list[Expr]) -> Expr:
    return forms[0] if len(forms) == 1 else min(forms, key=lambda form: len(str(form)))


def _merged(x: Expr) -> Expr:
    """floor((floor(a) + k) / m) is floor((a + k) / m), for whole k and m."""
    top, bottom = x.as_numer_denom()
    for term in sympy.Add.make_args(top):
        if isinstance(term, sympy.floor) and bottom.is_Integer and (top - term).is_integer:
            return sympy.floor((top - term + term.args[0]) / bottom)
    return sympy.floor(x)


def _rounded_up(x: Expr) -> Expr:
    """floor((a + m - 1) / m) is ceiling(a / m)."""
    constant, rest = x.as_coeff_Add()
    top, bottom = rest.as_numer_denom()
    if bottom.is_Integer and top.is_integer and (constant + 1 / bottom).is_Integer:
        return sympy.ceiling(rest) + constant + 1 / bottom - 1
    return sympy.floor(x)
