"""The ufuncs of `scipy.special`, as ops. SciPy is loaded only when one of them runs."""

import importlib
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from minigrad.compiler.expr import elementwise
from minigrad.compiler.formula import NORMAL_PEAK, as_array, floats, gaussian, normal_cdf
from minigrad.engine import Array, Op, Tensor
from minigrad.ops.activation import sigmoid, softplus_op
from minigrad.ops.registry import op
from minigrad.ops.ufuncs import binary, unary

SPECIAL: dict[str, Op[..., Tensor]] = {}  # by the `__name__` of SciPy's ufunc
Slope = Callable[..., Array]  # (out, *inputs) -> the derivative by one input

_ERF_SLOPE = 2 / math.sqrt(math.pi)


def _scipy() -> Any:
    try:
        return importlib.import_module("scipy.special")
    except ImportError as error:
        raise ImportError("This density, entropy or KL needs SciPy: pip install scipy") from error


def _special(name: str, *slopes: Slope, keeps: tuple[str, ...] = ("x", "y")) -> Op[..., Tensor]:
    """SciPy's function `name`, with a slope for each of its inputs."""

    def ufunc(*inputs: Array) -> Array:
        return getattr(_scipy(), name)(*inputs)

    make = unary if len(slopes) == 1 else binary
    made = SPECIAL[name] = make(ufunc, None, name=name, flops=len(slopes), keeps=keeps)
    for input_name, slope in zip(made.signature.inputs, slopes):
        made.backward(input_name)(lambda grad, out, *xs, slope=slope: grad * slope(out, *xs))
    return made


def _ratio(x: Array, y: Array) -> Array:
    """`x / y`, and 0 for 0 / 0: `0 * log(y)` is flat in `y`, even at 0."""
    return x / np.where((x == 0) & (y == 0), 1, y)


@op(elementwise=True, flops=1, keeps=("x",))
def polygamma(x: Array, *, order: int) -> Array:
    """The derivative of `digamma` of this order."""
    return _scipy().polygamma(order, x).astype(x.dtype)


polygamma.backward("x")(lambda grad, out, x, *, order: grad * polygamma(x, order=order + 1))


@op(elementwise=True, flops=3)
def log_ndtr_slope(x: Array) -> Array:
    """The normal density over `ndtr`, in a form that is finite where both round to 0."""
    return 2 * NORMAL_PEAK / _scipy().erfcx(-x / math.sqrt(2))


@log_ndtr_slope.backward("x")
def log_ndtr_slope_backward(grad: Array, out: Array, x: Array) -> Array:
    # Far to the left `x + out` cancels. There it is Laplace's continued fraction.
    fraction = distance = np.where(x < -10, -x, 10)
    for k in range(14, 1, -1):
        fraction = distance + k / fraction
    return -grad * out * np.where(x < -10, 1 / fraction, x + out)


def _digamma_rise(start: Array, step: Array) -> Array:
    """`digamma(start + step) - digamma(start)`. Far out they cancel, so their series are used."""
    start, step = (as_array(x).astype(np.float64) for x in (start, step))
    is_far = np.minimum(start, start + step) > 1000
    low, high = (np.where(is_far, x, 1000) for x in (start, start + step))
    series = np.log1p(step / low) + step / low / high * (0.5 + (1 / low + 1 / high) / 12)
    return np.where(is_far, series, digamma(start + step) - digamma(start))


erf: Any = _special("erf", lambda out, x: _ERF_SLOPE * np.exp(-x * x))
erfc: Any = _special("erfc", lambda out, x: -_ERF_SLOPE * np.exp(-x * x))
erfinv: Any = _special("erfinv", lambda out, x: np.exp(out * out) / _ERF_SLOPE, keeps=("out",))

ndtr: Any = _special("ndtr", lambda out, x: NORMAL_PEAK * np.exp(-x * x / 2))
log_ndtr: Any = _special("log_ndtr", lambda out, x: log_ndtr_slope(x))
ndtri: Any = _special("ndtri", lambda out, x: np.exp(out * out / 2) / NORMAL_PEAK, keeps=("out",))

expit: Any = _special("expit", lambda out, x: out * expit(-x), keeps=("out", "x"))
logit: Any = _special("logit", lambda out, x: 1 / (x * (1 - x)))
log_expit: Any = _special("log_expit", lambda out, x: expit(-x))

gamma: Any = _special("gamma", lambda out, x: out * digamma(x), keeps=("out", "x"))
gammaln: Any = _special("gammaln", lambda out, x: digamma(x))
digamma: Any = _special("digamma", lambda out, x: polygamma(x, order=1))
SPECIAL["psi"] = digamma
betaln: Any = _special(
    "betaln", lambda out, x, y: -_digamma_rise(x, y), lambda out, x, y: -_digamma_rise(y, x)
)

xlogy: Any = _special("xlogy", lambda out, x, y: np.log(y), lambda out, x, y: _ratio(x, y))
xlog1py: Any = _special("xlog1py", lambda _, x, y: np.log1p(y), lambda _, x, y: _ratio(x, 1 + y))
entr: Any = _special("entr", lambda out, x: -1 - np.log(x))

# SciPy cannot take Exprs, so the commonest of its functions have formulas for the compiler.
# An op's `formula` is what ONNX gets.

ndtr.formula = ndtr.override("compiler")(lambda x: normal_cdf(floats(x), gaussian(floats(x))))
expit.formula = expit.override("compiler")(sigmoid.forward)
log_expit.override("compiler")(lambda x: -softplus_op.forward(-floats(x)))


def _erfc(x: Array) -> Array:
    """The Gaussian is that of `x` itself, as the tail would magnify the rounding of a multiple."""
    x = floats(x)
    return 2 * normal_cdf(-math.sqrt(2) * x, elementwise("steep_gaussian", x))


def _erf(x: Array) -> Array:
    """Near 0 by its Taylor series, since `1 - erfc(x)` would cancel."""
    x, series = floats(x), 0.0
    for n in reversed(range(10 if x.dtype == np.float32 else 18)):
        series = series * (x * x) + (-1) ** n / (math.factorial(n) * (2 * n + 1))
    far = 1 - _erfc(abs(x))
    return np.where(abs(x) < 0.9, _ERF_SLOPE * x * series, np.where(x < 0, -far, far))


erfc.override("compiler")(_erfc)
erf.override("compiler")(_erf)
