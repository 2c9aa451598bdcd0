"""Transposed convolution of a sequence, which is that of an image one cell high."""

from minigrad.engine import ArrayLike, Tensor, as_tensor, same
from minigrad.kernels.window import IntOrInts, Padding, is_same, padding_pairs, per_axis
from minigrad.ops.nn.conv import conv_transpose2d
from minigrad.ops.nn.layout import is_channels_first
from minigrad.ops.shape import expand_dims


def conv_transpose1d(
    x: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    stride: IntOrInts = 1,
    padding: Padding = 0,
    output_padding: IntOrInts = 0,
    groups: int = 1,
    dilation: IntOrInts = 1,
    *,
    data_format: str = "NCW",
) -> Tensor:
    """`conv_transpose2d` along one axis, as "NCW" or "NWC"."""
    name, x, weight = "conv_transpose1d", as_tensor(x), as_tensor(weight)
    first = is_channels_first(name, data_format, x, 1)
    if weight.ndim != 3 or not same(x.shape[1 if first else 2], weight.shape[0 if first else 2]):
        layout = "(in, out / groups, k)" if first else "(k, out / groups, in)"
        raise ValueError(
            f"{name}: an {data_format} input of shape {x.shape} needs a weight {layout} with its "
            f"number of channels as `in`, got {weight.shape}."
        )
    height = 2 if first else 1
    return conv_transpose2d(
        expand_dims(x, height),
        expand_dims(weight, 2 if first else 0),
        bias,
        (1, *per_axis(name, "stride", stride, 1)),
        padding if is_same(padding) else (0, *padding_pairs(name, padding, 1)),
        (0, *per_axis(name, "output_padding", output_padding, 1, least=0)),
        groups,
        (1, *per_axis(name, "dilation", dilation, 1)),
        data_format="NCHW" if first else "NHWC",
    ).squeeze(height)
