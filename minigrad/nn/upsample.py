"""Resizing sequences, images and volumes, one axis at a time."""

import math
from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from minigrad.autograd.tensor import as_constant
from minigrad.engine import ArrayLike, Size, Tensor, as_tensor, at_least, is_open, upkeep
from minigrad.kernels import smaller
from minigrad.nn.function_layer import FunctionLayer
from minigrad.nn.layer import check_supported
from minigrad.ops.arguments import check_floats, require
from minigrad.ops.creation import read_shape
from minigrad.ops.functions import arange, clip, minimum, repeat, take

__all__ = ["Upsample"]

Sizes = int | Sequence[int] | None
Factors = float | Sequence[float] | None

_RANKS = {"nearest": (1, 2, 3), "linear": (1,), "bilinear": (2,), "trilinear": (3,)}


def interpolate(
    input: ArrayLike,
    size: Sizes = None,
    scale_factor: Factors = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    """Resize the axes after (N, C) to `size`, or by `scale_factor`.

    `mode` is "nearest", or by the number of those axes "linear", "bilinear" or "trilinear". With
    `align_corners` the centres of the outermost cells stay in place; without, their outer edges do.

    >>> mg.nn.functional.interpolate([[[0.0, 4.0]]], scale_factor=2, mode="linear")
    Tensor([[[0., 1., 3., 4.]]])
    """
    name, x = "interpolate", as_tensor(input)
    _check_options(name, locals())
    if mode != "nearest":
        check_floats(name, x)
    cells = x.shape[2:]
    if len(cells) not in _RANKS[mode] or not all(at_least(n, 1) for n in cells):
        more = f"{' or '.join(map(str, _RANKS[mode]))} more axes that are not empty"
        raise ValueError(f"{name}: mode={mode!r} takes (N, C) and {more}, got shape {x.shape}.")
    factors = _per_axis("scale_factor", scale_factor, x)
    counts = _per_axis("size", size, x) if size is not None else list(map(_scaled, cells, factors))
    counts = read_shape(name, counts, least=1, what="the new size")
    for axis, (n, count, factor) in enumerate(zip(cells, counts, factors), 2):
        # Where a factor comes to one of these sizes, PyTorch goes by the size and not the factor.
        round_sizes = [n] if mode != "nearest" else [n, 2 * n] * (len(cells) == 2)
        step = n / count  # in the input, for each cell of the output
        if factor is not None and factor % 1 and not recompute_scale_factor:
            by_factor = smaller(math.prod(abs(count - k) for k in round_sizes), 1)  # 0 or 1
            step = by_factor / factor + (1 - by_factor) * step
        if mode != "nearest":
            x = _linear(x, axis, count, step, bool(align_corners))
        elif factor is not None and factor % 1 == 0:
            x = repeat(x, int(factor), axis)  # its gradient is a sum, and quicker than a scatter
        else:
            x = _nearest(x, axis, count, step)
    return x


def _check_options(name: str, options: dict[str, object]) -> None:
    check_supported(name, options)
    size, factor, mode, align = map(options.get, ("size", "scale_factor", "mode", "align_corners"))
    if mode not in _RANKS:
        raise NotImplementedError(f"{name}: mode must be one of {[*_RANKS]}, got {mode!r}.")
    if (size is None) == (factor is None):
        raise ValueError(f"{name}: give either size or scale_factor, got {size}, {factor}.")
    require(name, align is None or mode != "nearest", "align_corners", "None for 'nearest'", align)
    if size is not None and options["recompute_scale_factor"]:
        raise ValueError(f"{name}: recompute_scale_factor needs a scale_factor, not a size.")


def _per_axis(argument: str, value: Sizes | Factors, x: Tensor) -> Sequence[Size]:
    values = list(value) if isinstance(value, (Sequence, np.ndarray)) else [value] * (x.ndim - 2)
    expected = f"one number, or one for each axis after (N, C) of shape {x.shape}"
    require("interpolate", len(values) == x.ndim - 2, argument, expected, value)
    return [n.item() if isinstance(n, np.generic) else n for n in values]


def _scaled(n: Size, factor: float) -> Size:
    if not is_open(n):
        return int(n * factor)
    ratio = Fraction(factor).limit_denominator()
    return n * ratio.numerator // ratio.denominator


def _nearest(x: Tensor, axis: int, count: Size, step: float) -> Tensor:
    with upkeep():  # in float32, whose rounding decides some cells in PyTorch
        places = as_constant(arange(count, dtype=np.float32)) * step
        cells = minimum(places.astype(np.intp), x.shape[axis] - 1)
    return take(x, cells, axis)


def _linear(x: Tensor, axis: int, count: Size, step: float, align_corners: bool) -> Tensor:
    last = x.shape[axis] - 1
    with upkeep():
        if align_corners:
            step = last / (count - smaller(count - 1, 1))  # count - 1 gaps, but at least 1
            places = as_constant(arange(count, dtype=float)) * step
        else:
            places = clip((as_constant(arange(count, dtype=float)) + 0.5) * step - 0.5, 0, last)
        below = places.astype(np.intp)
        above = minimum(below + 1, last)
        share = (places - below).astype(x.dtype).reshape(count, *[1] * (x.ndim - 1 - axis))
        rest = 1 - share
    blend: Tensor = take(x, below, axis) * rest + take(x, above, axis) * share
    return blend


class Upsample(FunctionLayer, function=interpolate, without="antialias"):
    """`interpolate` as a layer.

    >>> mg.nn.Upsample(scale_factor=2)(mg.ones((1, 3, 4, 5))).shape
    (1, 3, 8, 10)
    """

    def _check(self, settings: dict[str, object]) -> None:
        _check_options(type(self).__name__, settings)
