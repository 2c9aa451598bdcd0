"""Initialisers. Each fills a tensor in place, off the tape, and returns it.

>>> layer = mg.nn.Linear(2, 1)
>>> mg.nn.init.constant_(layer.weight, 0.5)
Parameter([[0.5, 0.5]], dtype=float32, requires_grad=True)
"""

import math
from typing import TYPE_CHECKING

import numpy as np

from minigrad import _lazy
from minigrad.engine import ArrayLike, Tensor, upkeep
from minigrad.frontend import check_choice, check_floats, require
from minigrad.nn.layer import shape_error
from minigrad.ops.functions import rand, randn
from minigrad.ops.random import truncated_normal

_LINEAR = ["linear", *(f"{kind}{n}d" for kind in ("conv", "conv_transpose") for n in (1, 2, 3))]
_GAINS = dict.fromkeys(_LINEAR, 1.0)
_GAINS |= {"sigmoid": 1.0, "tanh": 5 / 3, "relu": math.sqrt(2), "selu": 3 / 4}


def constant_(tensor: Tensor, val: ArrayLike) -> Tensor:
    """Fill with `val`."""
    with upkeep():
        tensor[...] = val
    return tensor


def zeros_(tensor: Tensor) -> Tensor:
    """Fill with 0."""
    return constant_(tensor, 0)


def ones_(tensor: Tensor) -> Tensor:
    """Fill with 1."""
    return constant_(tensor, 1)


def uniform_(tensor: Tensor, a: float = 0.0, b: float = 1.0) -> Tensor:
    """Fill with uniform draws between `a` and `b`."""
    require("uniform_", not a > b, "(a, b)", "such that a <= b", (a, b))
    with upkeep():
        return constant_(tensor, a + (b - a) * rand(tensor.shape, tensor.dtype))


def normal_(tensor: Tensor, mean: float = 0.0, std: float = 1.0) -> Tensor:
    """Fill with normal draws."""
    require("normal_", not std < 0, "std", "at least 0", std)
    with upkeep():
        return constant_(tensor, mean + std * randn(tensor.shape, tensor.dtype))


def trunc_normal_(
    tensor: Tensor, mean: float = 0.0, std: float = 1.0, a: float = -2.0, b: float = 2.0
) -> Tensor:
    """Fill with normal draws that lie from `a` to `b`. Those are values, not multiples of `std`."""
    require("trunc_normal_", std > 0 and a < b, "(std, a, b)", "(> 0, < b, > a)", (std, a, b))
    check_floats("trunc_normal_", tensor)
    low, high = (a - mean) / std, (b - mean) / std
    with upkeep():
        z = truncated_normal(low=low, high=high, shape=tensor.shape, dtype=np.dtype(float))
        return constant_(tensor, (mean + std * z).clip(a, b))


def xavier_uniform_(tensor: Tensor, gain: float = 1.0) -> Tensor:
    """Uniform draws with variance `gain**2 * 2 / (fan_in + fan_out)` (Glorot and Bengio, 2010)."""
    return _uniform_with(tensor, _xavier_std(tensor, gain))


def xavier_normal_(tensor: Tensor, gain: float = 1.0) -> Tensor:
    """Normal draws with the variance of `xavier_uniform_`."""
    return normal_(tensor, 0.0, _xavier_std(tensor, gain))


def kaiming_uniform_(
    tensor: Tensor, a: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu"
) -> Tensor:
    """Uniform draws with variance `gain**2 / fan` (He et al., 2015); `a` is the leaky slope."""
    return _uniform_with(tensor, _kaiming_std(tensor, a, mode, nonlinearity))


def kaiming_normal_(
    tensor: Tensor, a: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu"
) -> Tensor:
    """Normal draws with the variance of `kaiming_uniform_`."""
    return normal_(tensor, 0.0, _kaiming_std(tensor, a, mode, nonlinearity))


def orthogonal_(tensor: Tensor, gain: float = 1) -> Tensor:
    """Random orthonormal rows, or columns if those are fewer, times `gain` (Saxe et al., 2014).

    The axes after the first count as one.
    """
    require("orthogonal_", tensor.ndim >= 2, "the shape", "of two or more axes", tensor.shape)
    rows, columns = tensor.shape[0], math.prod(tensor.shape[1:])
    q, r = np.linalg.qr(randn((max(rows, columns), min(rows, columns))).data)
    q = q * np.sign(np.diag(r))  # QR's choice of signs would favour some directions
    return constant_(tensor, gain * (q.T if rows < columns else q).reshape(tensor.shape))


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """The factor on a weight's spread that makes up for what the nonlinearity takes away."""
    gains = _GAINS | {"leaky_relu": math.sqrt(2 / (1 + (0.01 if param is None else param) ** 2))}
    check_choice("calculate_gain", "nonlinearity", nonlinearity, gains)
    return gains[nonlinearity]


def _fans(weight: Tensor) -> dict[str, int]:
    """How many inputs feed one output, and how many outputs one input feeds."""
    if weight.ndim < 2 or 0 in weight.shape:
        name, mend = "Xavier and Kaiming initialisers", "For a bias use zeros_ or uniform_."
        raise shape_error(name, "a weight of shape (out, in, ...)", weight, mend)
    taps = math.prod(weight.shape[2:])
    return {"fan_in": weight.shape[1] * taps, "fan_out": weight.shape[0] * taps}


def _xavier_std(weight: Tensor, gain: float) -> float:
    return gain * math.sqrt(2 / sum(_fans(weight).values()))


def _kaiming_std(weight: Tensor, a: float, mode: str, nonlinearity: str) -> float:
    check_choice("Kaiming initialisers", "mode", mode, ("fan_in", "fan_out"))
    return calculate_gain(nonlinearity, a) / math.sqrt(_fans(weight)[mode])


def _uniform_with(tensor: Tensor, std: float) -> Tensor:
    return uniform_(tensor, -math.sqrt(3) * std, math.sqrt(3) * std)


if not TYPE_CHECKING:
    __all__ = _lazy.defined(globals(), object)
