"""Convolution as users call it: arguments are checked here, and `conv_rules` does the rest."""

import math
from functools import cache, partial
from typing import Any

import numpy as np

from minigrad.engine import ArrayLike, Shape, Size, Tensor, as_tensor, is_open, same
from minigrad.kernels import IntOrInts, Padding, Window
from minigrad.kernels.window import per_axis, remembered, slide, slide_transposed
from minigrad.ops.arguments import check_choice, check_shape
from minigrad.ops.clamp import LIMITS
from minigrad.ops.nn import layout
from minigrad.ops.nn.conv_rules import Plan, conv, conv_grad_input
from minigrad.ops.nn.layout import by_rank, format_name, join_shape, split_shape

__all__ = ["conv1d", "conv2d", "conv3d", "conv_transpose2d", "depthwise_conv2d"]

_OPS = by_rank(conv, "conv", 1, 2, 3) | by_rank(conv, "depthwise_conv", 2)
_OPS |= by_rank(conv_grad_input, "conv_transpose", 1, 2)


def _conv(
    name: str,
    x: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    stride: IntOrInts = 1,
    padding: Padding = 0,
    dilation: IntOrInts = 1,
    groups: int = 1,
    *,
    data_format: str = "NCHW",
    output_mask: ArrayLike | None = None,
    activation: str | None = None,
) -> Tensor:
    """Slide filters over a batch of images.

    The weight is (out, in / groups, kh, kw) for "NCHW" and (kh, kw, in / groups, out) for "NHWC".
    `padding` is "SAME", "VALID", an int, or an int or a (before, after) pair per axis. Where
    `output_mask`, of shape (N, out_h, out_w), is false, the output is zero and is not computed.
    `activation` is "relu", "relu6" or "relu1", applied after the bias.

    >>> mg.conv2d(mg.ones((1, 1, 2, 3)), mg.ones((1, 1, 2, 2)), padding="SAME")
    Tensor([[[[4., 4., 2.],
              [2., 2., 1.]]]])
    """
    x, weight, (convolve, rank) = as_tensor(x), as_tensor(weight), _OPS[name]
    first = layout.is_channels_first(name, data_format, x, rank)
    batch, spatial, _ = split_shape(x.shape, first)
    size, fan_in, filters, groups = _read_weight(name, weight, rank, first, groups)
    _check_channels(name, x, fan_in * groups, first)
    check_choice(name, "activation", activation, (None, *LIMITS))
    window = _window(name, spatial, size, (stride, padding, dilation), first=first)
    bias = _read_bias(name, bias, filters)
    plan = Plan(window, groups, first, _dtype(x, weight, bias), batch, fan_in, filters)
    if (mask := output_mask) is not None:
        mask = _read_mask(name, mask, (batch, *window.out_shape))
    return convolve(x, weight, bias, mask, plan=plan, limits=LIMITS.get(activation or ""))


conv1d, conv2d, conv3d = (layout.of_rank(_conv, rank) for rank in (1, 2, 3))


def depthwise_conv2d(
    x: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    stride: IntOrInts = 1,
    padding: Padding = 0,
    dilation: IntOrInts = 1,
    *,
    data_format: str = "NCHW",
    output_mask: ArrayLike | None = None,
    activation: str | None = None,
) -> Tensor:
    """`conv2d` with `m` filters for each channel alone: output `c * m + j` reads input `c`.

    The weight is (in * m, 1, kh, kw) for "NCHW" and (kh, kw, in, m) for "NHWC".

    >>> mg.depthwise_conv2d(mg.ones((1, 3, 8, 8)), mg.ones((6, 1, 3, 3))).shape
    (1, 6, 6, 6)
    """
    name, x, weight = "depthwise_conv2d", as_tensor(x), as_tensor(weight)
    first = layout.is_channels_first(name, data_format, x, 2)
    channels = split_shape(x.shape, first)[2]
    sizes = weight.shape
    expected = (*sizes[:1], 1, *sizes[-2:]) if first else (*sizes[:2], channels, *sizes[-1:])
    check_shape(name, f"for {data_format} a weight", sizes, expected)
    if not first:
        weight = weight.reshape(*weight.shape[:2], 1, math.prod(weight.shape[2:]))
    convolve = partial(_conv, name, x, weight, bias, stride, padding, dilation, channels)
    return convolve(data_format=data_format, output_mask=output_mask, activation=activation)


def _conv_transpose(
    name: str,
    x: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    stride: IntOrInts = 1,
    padding: Padding = 0,
    output_padding: IntOrInts = 0,
    groups: int = 1,
    dilation: IntOrInts = 1,
    *,
    data_format: str = "NCHW",
) -> Tensor:
    """Run a convolution backwards: each input cell stamps the filter onto a larger output.

    The weight is (in, out / groups, kh, kw) for "NCHW" and (kh, kw, out / groups, in) for "NHWC".
    With "SAME" the output is `stride` times the size of the input.

    >>> mg.conv_transpose2d(mg.ones((1, 4, 5, 5)), mg.ones((4, 2, 2, 2)), stride=2).shape
    (1, 2, 10, 10)
    """
    x, weight, (spread, rank) = as_tensor(x), as_tensor(weight), _OPS[name]
    first = layout.is_channels_first(name, data_format, x, rank)
    batch, spatial, _ = split_shape(x.shape, first)
    size, fan_in, filters, groups = _read_weight(name, weight, rank, first, groups)
    _check_channels(name, x, filters, first)
    stride, padding, dilation = _spatial(name, rank, first, (stride, padding, dilation))
    window = slide_transposed(name, spatial, size, stride, padding, output_padding, dilation)
    bias = _read_bias(name, bias, fan_in * groups)
    plan = Plan(window, groups, first, _dtype(x, weight, bias), batch, fan_in, filters)
    out = spread(x, weight, None, plan=plan)
    return out if bias is None else out + bias.reshape(join_shape(1, (1,) * rank, bias.size, first))


conv_transpose1d, conv_transpose2d = (layout.of_rank(_conv_transpose, rank) for rank in (1, 2))


@remembered
def _window(
    name: str, shape: Shape, size: Shape, geometry: tuple[Any, ...], *, first: bool
) -> Window:
    return slide(name, shape, size, *_spatial(name, len(size), first, geometry))


def _spatial(name: str, rank: int, first: bool, geometry: tuple[Any, ...]) -> list[Any]:
    named = zip(("stride", "padding", "dilation"), geometry)
    return [layout.spatial_part(name, argument, value, rank, first) for argument, value in named]


_result_type = cache(np.result_type)


def _dtype(*inputs: Tensor | None) -> np.dtype[Any]:
    return _result_type(*[x.dtype for x in inputs if x is not None], 0.0)


def _read_weight(
    name: str, weight: Tensor, rank: int, first: bool, groups: Size
) -> tuple[Shape, Size, Size, Size]:
    """The kernel's size, its input channels per group, its output channels, and the groups."""
    if weight.ndim != rank + 2:
        raise ValueError(f"{name}: expected a weight with {rank + 2} axes, got {weight.shape}.")
    if not is_open(groups):
        (groups,) = per_axis(name, "groups", groups, 1)
    if first:
        filters, fan_in, *size = weight.shape
    else:
        *size, fan_in, filters = weight.shape
    if not same(filters // groups * groups, filters):
        raise ValueError(
            f"{name}: groups={groups} does not divide the {filters} channels of the weight "
            f"(shape {weight.shape} for {format_name(rank, first)})."
        )
    return tuple(size), fan_in, filters, groups


def _check_channels(name: str, x: Tensor, expected: Size, first: bool) -> None:
    channels, rank = split_shape(x.shape, first)[2], x.ndim - 2
    if same(channels, expected):
        return
    hint = ""
    if split_shape(x.shape, not first)[2] == expected:
        kind, other = "last" if first else "first", format_name(rank, not first)
        hint = f' For channels-{kind} images pass data_format="{other}".'
    raise ValueError(
        f"{name}: the input has {channels} channels (shape {x.shape} as "
        f"{format_name(rank, first)}) but the weight expects {expected}.{hint}"
    )


def _read_bias(name: str, bias: ArrayLike | None, channels: Size) -> Tensor | None:
    if bias is None:
        return None
    if isinstance(bias, str):
        raise TypeError(f"{name}: the third argument is the bias. Write padding={bias!r}.")
    tensor = as_tensor(bias)
    check_shape(name, "a bias", tensor.shape, (channels,))
    return tensor


def _read_mask(name: str, mask: ArrayLike | None, shape: Shape) -> Tensor:
    mask = as_tensor(mask)
    check_shape(name, "a channel-free output_mask", mask.shape, shape)
    if mask.requires_grad:
        raise ValueError(
            f"{name}: no gradient can reach an output_mask. Pass a comparison, such as score > 0.5."
        )
    return mask
