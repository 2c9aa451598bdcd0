"""Rewriting the expressions that shape rules build into those that a person would write."""

from collections.abc import Iterable

import sympy

from minigrad.autograd.spec import Size


def tidy(size: Size) -> Size:
    """The same value, with `Min` for `abs`, one rounding for nested ones, and factors in front.

    >>> n = sympy.Symbol("n", integer=True, positive=True)
    >>> tidy((((n - 1) // 2 + 1) - 1) // 2 + 1)
    ceiling(n/4)
    """
    size = size.replace(sympy.floor, _as_minimum).replace(sympy.floor, _merged)
    size = size.replace(sympy.floor, _rounded_up)
    return sympy.Mul(*map(_primitive, sympy.Mul.make_args(size)))


def tidy_sum(terms: Iterable[Size]) -> Size:
    """The shortest of a few ways to write a sum."""
    total = sympy.Add(*(tidy(part) for term in terms for part in sympy.Add.make_args(term)))
    forms = [total, total.expand()]
    return min([*forms, *map(_common_sizes_first, forms)], key=lambda form: len(str(form)))


def _as_minimum(x: Size) -> Size:
    """floor((a + b - |a - b|) / 2) is min(a, b)."""
    for term in sympy.Add.make_args(x):
        weight, factor = term.as_coeff_Mul()
        if isinstance(factor, sympy.Abs):
            a, b = (x - term + sign * weight * factor.args[0] for sign in (1, -1))
            if a.is_integer and b.is_integer:
                return sympy.Min(a, b) if weight < 0 else sympy.Max(a, b)
    return sympy.floor(x)


def _merged(x: Size) -> Size:
    """floor((floor(a) + k) / m) is floor((a + k) / m), for whole k and m."""
    top, bottom = x.as_numer_denom()
    for term in sympy.Add.make_args(top):
        if isinstance(term, sympy.floor) and bottom.is_Integer and (top - term).is_integer:
            return sympy.floor((top - term + term.args[0]) / bottom)
    return sympy.floor(x)


def _rounded_up(x: Size) -> Size:
    """floor((a + m - 1) / m) is ceiling(a / m)."""
    constant, rest = x.as_coeff_Add()
    top, bottom = rest.as_numer_denom()
    if bottom.is_Integer and top.is_integer and (constant + 1 / bottom).is_Integer:
        return sympy.ceiling(rest) + constant + 1 / bottom - 1
    return sympy.floor(x)


def _primitive(factor: Size) -> Size:
    """SymPy turns 8 * (H - 2) into 8 * H - 16, which hides that two products are alike."""
    return sympy.Mul(*factor.primitive(), evaluate=False) if factor.is_Add else factor


def _common_sizes_first(total: Size) -> Size:
    terms = sympy.Add.make_args(total)
    common = set.intersection(*(set(sympy.Mul.make_args(term)) for term in terms))
    front = sympy.Mul(*(factor for factor in common if not factor.is_Number))
    return front * sympy.Add(*(term / front for term in terms))
