"""The compiled forms of GELU, and of SciPy's error functions and sigmoids."""

import math

import numpy as np

from minigrad.capture.lowering.graph import lowers
from minigrad.capture.lowering.ufuncs import Formula, floats, sigmoid, softplus
from minigrad.compiler.expr import Expr, elementwise, where
from minigrad.kernels.numpy.activations import LAST, PEAK
from minigrad.ops import activation, special


def bell(x: Expr) -> Formula:
    return elementwise("bell", floats(x))


@lowers(special.ndtr)
def normal_cdf(x: Expr) -> Formula:
    return elementwise("normal_cdf", floats(x), bell(x))


lowers(activation._gelu)(lambda x: where(x < -LAST, -LAST, floats(x)) * normal_cdf(x))
lowers(special.expit)(sigmoid)
lowers(special.log_expit)(lambda x: -softplus(-floats(x)))


@lowers(activation.gelu_grad)
def gelu_grad(y: Formula, x: Formula) -> Formula:
    finite = where(x > LAST, LAST, where(x < -LAST, -LAST, x))
    slope = normal_cdf(x) + PEAK * finite * bell(x)
    slope.is_kept = True  # The forward pass then works it out, and keeps nothing else.
    return y * slope


@lowers(special.erfc)
def erfc(x: Expr) -> Formula:
    """The bell is that of `x` itself, as the tail would magnify the rounding of a multiple."""
    x = floats(x)
    return 2 * elementwise("normal_cdf", -math.sqrt(2) * x, elementwise("steep_bell", x))


@lowers(special.erf)
def erf(x: Formula) -> Formula:
    """Near 0 by its Taylor series, since `1 - erfc(x)` would cancel."""
    x, series = floats(x), 0.0
    for n in reversed(range(10 if x.dtype == np.float32 else 18)):
        series = series * (x * x) + (-1) ** n / (math.factorial(n) * (2 * n + 1))
    far = 1 - erfc(abs(x))
    return where(abs(x) < 0.9, 2 / math.sqrt(math.pi) * x * series, where(x < 0, -far, far))
