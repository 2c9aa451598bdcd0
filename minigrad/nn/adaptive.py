"""Pooling to a given size. The windows are equal shares of an axis, widened to whole cells."""

from collections.abc import Sequence

from minigrad.engine import ArrayLike, Shape, Tensor, as_constant, as_tensor, at_least, upkeep
from minigrad.kernels.window import per_axis
from minigrad.nn.function_layer import FunctionLayer
from minigrad.nn.images import read_format, spatial_axes
from minigrad.nn.layer import check_supported, shape_error
from minigrad.ops.creation import check_fits
from minigrad.ops.functions import arange, minimum, take, take_along_axis
from minigrad.ops.nn.adaptive_pool import adaptive_avg_pool

__all__ = ["AdaptiveAvgPool1d", "AdaptiveAvgPool2d", "AdaptiveMaxPool2d"]

OutputSize = int | Sequence[int | None]


def _read_settings(name: str, size: OutputSize, layout: str | None, rank: int) -> tuple[Shape, str]:
    """The output size for each axis, and the data format."""
    sizes = tuple(size) if isinstance(size, Sequence) else (size,) * rank
    per_axis(name, "output_size", [1 if n is None else n for n in sizes], rank)
    return sizes, read_format(name, layout, rank)


def _counts(
    name: str, x: Tensor, output_size: OutputSize, data_format: str | None, rank: int
) -> dict[int, int]:
    """The axes to pool, with their new sizes."""
    sizes, data_format = _read_settings(name, output_size, data_format, rank)
    axes = range(x.ndim)[spatial_axes(name, x, data_format)]
    if not all(at_least(x.shape[axis], 1) for axis in axes):
        raise shape_error(name, "a non-empty input", x)
    counts = {axis: int(count) for axis, count in zip(axes, sizes) if count is not None}
    check_fits(name, tuple(counts.get(axis, n) for axis, n in enumerate(x.shape)), x.dtype)
    return counts


def _average(x: Tensor, counts: dict[int, int]) -> Tensor:
    if set(counts.values()) == {1}:
        return x.mean(tuple(counts), keepdims=True)
    for axis, count in counts.items():
        x = adaptive_avg_pool(x, axis=axis, cells=x.shape[axis], count=count)
    return x


def adaptive_avg_pool1d(
    input: ArrayLike, output_size: OutputSize, *, data_format: str | None = None
) -> Tensor:
    """`adaptive_avg_pool2d` along one axis, as "NCW" or "NWC"."""
    x = as_tensor(input)
    return _average(x, _counts("adaptive_avg_pool1d", x, output_size, data_format, 1))


def adaptive_avg_pool2d(
    input: ArrayLike, output_size: OutputSize, *, data_format: str | None = None
) -> Tensor:
    """Average an image of any size down to `output_size`, where None leaves an axis as it is.

    >>> mg.nn.functional.adaptive_avg_pool2d([[[0.0, 2.0, 6.0]]], (1, 2))
    Tensor([[[1., 4.]]])
    """
    x = as_tensor(input)
    return _average(x, _counts("adaptive_avg_pool2d", x, output_size, data_format, 2))


def adaptive_max_pool2d(
    input: ArrayLike,
    output_size: OutputSize,
    return_indices: bool = False,
    *,
    data_format: str | None = None,
) -> Tensor:
    """The largest value in each window of `adaptive_avg_pool2d`. On a tie the first one wins.

    >>> mg.nn.functional.adaptive_max_pool2d([[[0.0, 2.0, 6.0]]], (1, 2))
    Tensor([[[2., 6.]]])
    """
    name, x = "adaptive_max_pool2d", as_tensor(input)
    check_supported(name, locals())
    for axis, count in reversed(_counts(name, x, output_size, data_format, 2).items()):
        n = x.shape[axis]
        with upkeep():
            edges = as_constant(arange(count))[:, None] * n
            starts, lasts = edges // count, (edges + (n - 1)) // count
            # A short window repeats its last cell, which cannot win as it comes later.
            windows = minimum(starts + as_constant(arange((n + 2 * count - 2) // count)), lasts)
            starts = starts.reshape(count, *[1] * (x.ndim - 1 - axis))
        x = take_along_axis(x, starts + take(x, windows, axis).argmax(axis + 1), axis)
    return x


class _AdaptivePool(FunctionLayer):
    def _check(self, settings: dict[str, object]) -> None:
        name, rank = type(self).__name__, 1 if isinstance(self, AdaptiveAvgPool1d) else 2
        self.data_format: str = _read_settings(name, self.output_size, self.data_format, rank)[1]


class AdaptiveAvgPool1d(_AdaptivePool, function=adaptive_avg_pool1d):
    """`adaptive_avg_pool1d` as a layer."""


class AdaptiveAvgPool2d(_AdaptivePool, function=adaptive_avg_pool2d):
    """`adaptive_avg_pool2d` as a layer. With `output_size=1` it is global average pooling."""


class AdaptiveMaxPool2d(_AdaptivePool, function=adaptive_max_pool2d):
    """`adaptive_max_pool2d` as a layer."""
