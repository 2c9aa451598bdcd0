"""Layers and functions that only move values: unflattening, pixel shuffle and padding."""

import math
from collections.abc import Sequence
from functools import partial

from minigrad.engine import ArrayLike, Size, Tensor, as_tensor, at_least, is_open, same
from minigrad.frontend import check_choice, read_int
from minigrad.nn.function_layer import FunctionLayer
from minigrad.nn.layer import shape_error
from minigrad.ops import assemble
from minigrad.ops.creation import read_shape
from minigrad.ops.shape import moveaxis, read_axis

__all__ = ["PixelShuffle", "Unflatten"]

COPYING_MODES = {"reflect": "reflect", "replicate": "edge", "circular": "wrap"}  # in NumPy's words
_NUMPY_MODES = {"constant": "constant", **COPYING_MODES}


def _unflatten(input: ArrayLike, dim: int, unflattened_size: Sequence[int]) -> Tensor:
    x = as_tensor(input)
    axis = read_axis("Unflatten", dim, x.ndim)
    known = math.prod(n for n in unflattened_size if n != -1)
    sizes = tuple(x.shape[axis] // max(known, 1) if n == -1 else n for n in unflattened_size)
    if unflattened_size.count(-1) > 1 or not same(math.prod(sizes), x.shape[axis]):
        fault = f"does not split into {unflattened_size}"
        raise ValueError(f"Unflatten: axis {dim} of shape {x.shape} {fault}.")
    return x.reshape(*x.shape[:axis], *sizes, *x.shape[axis + 1 :])


class Unflatten(FunctionLayer, function=_unflatten):
    """Splits one axis into several, of which one may be -1.

    >>> mg.nn.Unflatten(1, (2, -1))(mg.ones((5, 6))).shape
    (5, 2, 3)
    """

    def _check(self, settings: dict[str, object]) -> None:
        self.unflattened_size = read_shape("Unflatten", settings["unflattened_size"], least=-1)


def pixel_shuffle(input: ArrayLike, upscale_factor: int) -> Tensor:
    """Trade channels for resolution: (..., C * r * r, H, W) becomes (..., C, H * r, W * r).

    >>> mg.nn.functional.pixel_shuffle(mg.arange(4).reshape(4, 1, 1), 2).tolist()
    [[[0, 1], [2, 3]]]
    """
    x = as_tensor(input)
    r = read_int("pixel_shuffle", "upscale_factor", upscale_factor)
    if x.ndim < 3 or not same(x.shape[-3] // r**2 * r**2, x.shape[-3]):
        raise ValueError(f"pixel_shuffle: expected a shape (..., C * {r**2}, H, W), got {x.shape}.")
    *batch, channels, height, width = x.shape
    cells = x.reshape(*batch, channels // r**2, r, r, height, width)
    cells = moveaxis(cells, (-4, -3), (-3, -1))  # (..., C, H, r, W, r)
    return cells.reshape(*batch, channels // r**2, height * r, width * r)


class PixelShuffle(FunctionLayer, function=pixel_shuffle):
    """`pixel_shuffle` as a layer."""

    def _check(self, settings: dict[str, object]) -> None:
        self.upscale_factor = self._read_size("upscale_factor", settings["upscale_factor"])


def pad(
    input: ArrayLike, pad: Sequence[int], mode: str = "constant", value: float | None = None
) -> Tensor:
    """Pad in PyTorch's order: before and after the last axis, then the one before it, and so on.

    A negative amount crops. The other modes are "reflect", "replicate" and "circular".

    >>> mg.nn.functional.pad([[1, 2, 3]], (1, -1))
    Tensor([[0, 1, 2]])
    """
    x, amounts = as_tensor(input), read_shape("pad", pad, least=-(2**63), what="pad")
    if len(amounts) % 2 or len(amounts) > 2 * x.ndim:
        raise shape_error("pad", f"two amounts for each of the last axes, not {pad}", x)
    check_choice("pad", "mode", mode, _NUMPY_MODES)
    if mode != "constant" and value:
        raise ValueError(f"pad: mode={mode!r} takes no value, got {value}.")
    pairs = [*zip(amounts[::2], amounts[1::2]), *[(0, 0)] * (x.ndim - len(amounts) // 2)][::-1]
    for n, pair in zip(x.shape, pairs):
        needed = [sum(map(_cut, pair))]
        if mode in ("reflect", "circular"):  # they copy each cell once, and reflect skips the edge
            needed += [amount + (mode == "reflect") for amount in pair if amount]
        if not all(at_least(n, cells) for cells in needed if cells):
            raise ValueError(f"pad: {pad} is too much for shape {x.shape} in mode {mode!r}.")
    widths = [[amount + _cut(amount) for amount in pair] for pair in pairs]
    grow = partial(assemble.pad, mode=_NUMPY_MODES[mode], constant_values=value or 0)
    if not any(map(_cut, amounts)):
        return grow(x, widths)
    crop = tuple(slice(_cut(before), -_cut(after) or None) for before, after in pairs)
    # As in PyTorch, "circular" wraps what the crop leaves, and the others copy from the whole.
    return grow(x[crop], widths) if mode == "circular" else grow(x, widths)[crop].copy()


def _cut(amount: Size) -> Size:
    return 0 if is_open(amount) else max(-amount, 0)
