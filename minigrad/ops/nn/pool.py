"""Pooling as users call it: arguments are checked here, and `pool_rules` does the rest."""

from functools import partial
from typing import Any

import numpy as np

from minigrad.engine import AnyOp, ArrayLike, Settings, Shape, Tensor, array_of, as_tensor, is_open
from minigrad.kernels import IntOrInts, Ints, Padding, Window
from minigrad.kernels.window import is_same, padding_pairs, per_axis, remembered, slide
from minigrad.ops.activation import in_single_precision
from minigrad.ops.nn.layout import by_rank, is_channels_first, of_rank, spatial_part, split_shape
from minigrad.ops.nn.pool_rules import Plan, avg_pool, max_pool
from minigrad.ops.shape import reshape_op

__all__ = ["avg_pool1d", "avg_pool2d", "avg_pool3d", "max_pool1d", "max_pool2d", "max_pool3d"]

Walk = tuple[IntOrInts, IntOrInts | None, Padding, IntOrInts]  # size, stride, padding, dilation

_OPS = by_rank(max_pool, "max_pool", 1, 2, 3) | by_rank(avg_pool, "avg_pool", 1, 2, 3)


def _max_pool(
    name: str,
    x: ArrayLike,
    kernel_size: IntOrInts,
    stride: IntOrInts | None = None,
    padding: Padding = 0,
    dilation: IntOrInts = 1,
    ceil_mode: bool = False,
    *,
    data_format: str = "NCHW",
) -> Tensor:
    """The largest value in each window: never padding, and NaN if there is one.

    The first maximum gets the gradient. `stride` defaults to `kernel_size`; either may list all
    four axes of `x`, which pools across channels.

    >>> mg.max_pool2d(mg.arange(8.0).reshape(1, 1, 2, 4), 2)
    Tensor([[[[5., 7.]]]])
    """
    return _pool(name, x, (kernel_size, stride, padding, dilation), ceil_mode, data_format)


def _avg_pool(
    name: str,
    x: ArrayLike,
    kernel_size: IntOrInts,
    stride: IntOrInts | None = None,
    padding: Padding = 0,
    ceil_mode: bool = False,
    count_include_pad: bool | None = None,
    *,
    data_format: str = "NCHW",
) -> Tensor:
    """The average of each window, which is laid out as for `max_pool2d`.

    Numeric padding counts as zeros and "SAME" padding does not, unless `count_include_pad` says.

    >>> mg.avg_pool2d([[[[3.0, 6.0, 9.0]]]], (1, 3), stride=1, padding="SAME")
    Tensor([[[[4.5, 6. , 7.5]]]])
    """
    _check_flag(name, "count_include_pad", count_include_pad)
    include_padding = not is_same(padding) if count_include_pad is None else bool(count_include_pad)
    walk = kernel_size, stride, padding, 1
    return _pool(name, x, walk, ceil_mode, data_format, include_padding=include_padding)


max_pool1d, max_pool2d, max_pool3d = (of_rank(_max_pool, rank) for rank in (1, 2, 3))
avg_pool1d, avg_pool2d, avg_pool3d = (of_rank(_avg_pool, rank) for rank in (1, 2, 3))


def _check_flag(name: str, argument: str, value: Any) -> None:
    if value not in (None, False, True):
        raise TypeError(f"{name}: {argument} is a bool, got {value!r}. Give data_format= by name.")


def _pool(
    name: str, x: ArrayLike, walk: Walk, ceil_mode: bool, data_format: str, **settings: Any
) -> Tensor:
    x, (pool, rank) = as_tensor(x), _OPS[name]
    _check_flag(name, "ceil_mode", ceil_mode)
    first = is_channels_first(name, data_format, x, rank)
    window = _window(name, x.shape, walk, first=first, ceil_mode=bool(ceil_mode))
    if len(window.size) == rank:
        return _run(pool, x, window, first, settings)

    # The window crosses channels, or even examples: such axes are pooled as spatial ones, of a
    # channels-last array that has one channel.
    added = len(window.size) - rank - 1  # 1 if a batch axis is needed
    out = _run(pool, x.reshape((1,) * added + x.shape + (1,)), window, False, settings)
    return reshape_op(out, shape=out.shape[added:-1])


@remembered
def _window(name: str, shape: Shape, walk: Walk, *, first: bool, ceil_mode: bool) -> Window:
    """The window over the spatial axes, and over the others too if it crosses them."""
    rank, (kernel_size, stride, padding, dilation) = len(shape) - 2, walk
    padding = spatial_part(name, "padding", padding, rank, first)
    dilation = spatial_part(name, "dilation", dilation, rank, first)

    def on_all_axes(spatial: tuple[Any, ...], others: Any) -> tuple[Any, ...]:
        return (others, others, *spatial) if first else (others, *spatial, others)

    def read(argument: str, value: IntOrInts) -> Ints:
        if isinstance(value, (tuple, list, np.ndarray)) and len(value) == rank + 2:
            return per_axis(name, argument, value, rank + 2)
        return on_all_axes(per_axis(name, argument, value, rank), 1)

    size = read("kernel_size", kernel_size)
    strides = size if stride is None else read("stride", stride)
    channel = 1 if first else -1
    if size[0] == strides[0] == size[channel] == strides[channel] == 1:
        shape, size, strides = (split_shape(axes, first)[1] for axes in (shape, size, strides))
    else:
        start = 1 if size[0] == strides[0] == 1 else 0
        shape, size, strides = shape[start:], size[start:], strides[start:]
        dilation = on_all_axes(per_axis(name, "dilation", dilation, rank), 1)[start:]
        if not is_same(padding):
            padding = on_all_axes(padding_pairs(name, padding, rank), (0, 0))[start:]
    window = slide(name, shape, size, strides, padding, dilation, ceil_mode)
    padded = any(map(any, window.padding)) and not any(map(is_open, window.in_shape))
    if padded and not all(counts.all() for counts in window.tap_counts(include_padding=False)):
        raise ValueError(
            f"{name}: with padding {window.padding}, some windows of size {window.size} hold "
            f"nothing of the input of size {window.in_shape}. Use less padding."
        )
    return window


def _run(pool: AnyOp, x: Tensor, window: Window, first: bool, settings: Settings) -> Tensor:
    array = array_of(x)
    plan = Plan(window, first, first and isinstance(array, np.ndarray) and array.flags.c_contiguous)
    return in_single_precision(partial(pool, plan=plan, **settings), x)
