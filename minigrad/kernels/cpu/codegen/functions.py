"""exp, log, tanh and the normal distribution on vectors, to a few units in the last place.

Each brings its argument into a small range, where a short polynomial does. None branches, and a NaN
fails every comparison here and so comes out as it went in.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from minigrad.compiler.formula import tail_polynomial
from minigrad.kernels.cpu.codegen.builder import Vector

# log(2) in two parts. The first has so few digits that its multiples are exact.
LOG_2 = {
    4: (0.693359375, -2.121944400546905827679e-4),
    8: (0.6931471803691238, 1.9082149292705877e-10),
}


def _polynomial(x: Vector, coefficients: Sequence[float]) -> Vector:
    """The highest power comes first."""
    total = x.like(coefficients[0])
    for coefficient in coefficients[1:]:
        total = total.multiply_add(x, coefficient)
    return total


def _bits(x: Vector) -> Vector:
    return x.convert("bitcast", f"i{x.dtype.itemsize}")


def _power_of_two(n: Vector, like: Vector) -> Vector:
    info = np.finfo(like.dtype)
    return ((n + (info.maxexp - 1)) << info.nmant).convert("bitcast", like.dtype)


def _clipped(x: Vector, low: float | None, high: float) -> Vector:
    x = x if low is None else (x < low).select(low, x)
    return (x > high).select(high, x)


def _reduced(x: Vector, factor: Vector | None = None) -> tuple[Vector, Vector]:
    """The int n and `exp(r) - 1`, where `x`, or exactly `x * factor`, is `n * log(2) + r`."""
    magic = x.like(1.5 * 2.0 ** np.finfo(x.dtype).nmant)  # adding it rounds to a whole number
    shifted = (x if factor is None else x * factor).multiply_add(math.log2(math.e), magic)
    whole, (high, low) = shifted - magic, LOG_2[x.dtype.itemsize]
    if factor is None:
        r = whole.multiply_add(-high, x)
    else:
        r = x.intrinsic("fma", factor, whole * -high)
    r = whole.multiply_add(-low, r)
    degree = 7 if x.dtype.itemsize == 4 else 13
    series = _polynomial(r, [1 / math.factorial(k) for k in range(degree, 1, -1)])
    return _bits(shifted) - _bits(magic), (r * r).multiply_add(series, r)


def _range(x: Vector) -> tuple[float, float]:
    """Beyond these, exp is 0 and infinite."""
    info = np.finfo(x.dtype)
    return (info.minexp - info.nmant - 2) * math.log(2), (info.maxexp + 0.25) * math.log(2)


def _scaled(x: Vector, n: Vector) -> Vector:
    """`x * 2 ** n`, in two steps, since that power alone may be out of range."""
    half = n >> 1
    return x * _power_of_two(half, x) * _power_of_two(n - half, x)


def exp(x: Vector) -> Vector:
    low, high = _range(x)
    is_zero = x < low  # as for a masked score; an underflow would take some processors long
    n, rest = _reduced(_clipped(is_zero.select(0, x), None, high))
    return is_zero.select(0, _scaled(rest + 1, n))


def _expm1(x: Vector) -> Vector:
    """For `x` up to 40 in size, beyond which the 1 or the exponential is lost in rounding."""
    n, rest = _reduced(_clipped(x, -40, 40))
    scale = _power_of_two(n, x)
    return scale.multiply_add(rest, scale - 1)


def expm1(x: Vector) -> Vector:
    return (x > 40).select(exp(x), _expm1(x)).intrinsic("copysign", x)


def tanh(x: Vector) -> Vector:
    grown = _expm1(abs(x) * 2)
    return (grown / (grown + 2)).intrinsic("copysign", x)


def log(x: Vector) -> Vector:
    info = np.finfo(x.dtype)
    is_tiny = x < info.smallest_normal
    bits = _bits(is_tiny.select(x * 2.0**info.nmant, x))
    # x is 2 ** n * (1 + f), with 1 + f between the root of a half and that of two.
    exponent = (bits - _bits(x.like(math.sqrt(0.5)))) >> info.nmant
    f = (bits - (exponent << info.nmant)).convert("bitcast", x.dtype) - 1
    n = exponent.astype(np.dtype(np.int32)).astype(x.dtype) - is_tiny.select(x.like(info.nmant), 0)
    s = f / (f + 2)  # log(1 + f) is 2 * artanh(s), and 2 * s is f - s * f
    terms = 5 if x.dtype.itemsize == 4 else 11
    rest = s * s * _polynomial(s * s, [2 / (2 * k + 1) for k in range(terms, 0, -1)])
    high, low = LOG_2[x.dtype.itemsize]
    out = n.multiply_add(high, f + s.multiply_add(rest - f, n * low))
    edge = (x < 0).select(np.nan, x.equals(0).select(-np.inf, x))
    return ((x > 0) & (x < np.inf)).select(out, edge)


def _distance(x: Vector, steepness: float = 0.5) -> Vector:
    """`abs(x)`, but no further out than where the Gaussian has become 0."""
    return _clipped(abs(x), None, math.sqrt(-_range(x)[0] / steepness))


def gaussian(x: Vector, steepness: float = 0.5) -> Vector:
    """`exp(-steepness * x * x)`. Rounding the square would cost the tail its last digits."""
    distance = _distance(x, steepness)
    n, rest = _reduced(distance, distance * -steepness)
    scale = _power_of_two(n + 64, x)
    return scale.multiply_add(rest, scale) * 2.0**-64


def normal_cdf(x: Vector, gaussian: Vector) -> Vector:
    """As `formula.normal_cdf` does on arrays."""
    t = 3 / (_distance(x) + 3)
    tail = _polynomial(t.multiply_add(2, -1), tail_polynomial(x.dtype))
    tail = tail * t * gaussian
    return (x < 0).select(tail, 1 - tail)


def _invert(x: Vector) -> Vector:
    return x.binary("bitwise_xor", x.like(~x.dtype.type(0)))


def _of_floats(name: str) -> Callable[[Vector], Vector]:
    return lambda x: x.intrinsic(name) if x.dtype.kind == "f" else x


FUNCTIONS: dict[str, Callable[..., Vector]] = {
    **{function.__name__: function for function in (exp, expm1, log, tanh, gaussian, normal_cdf)},
    **{name: _of_floats(name) for name in ("floor", "ceil", "trunc", "rint", "sqrt")},
    **{name: _of_floats(name) for name in ("sin", "cos", "log2", "log10")},
    "steep_gaussian": lambda x: gaussian(x, 1),
    "power": lambda x, y: x.intrinsic("pow", y),
    "negative": Vector.__neg__,
    "absolute": abs,
    "invert": _invert,
    "where": Vector.select,
}
