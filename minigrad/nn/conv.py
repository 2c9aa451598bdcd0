"""Convolution layers. Whatever their `data_format`, they store PyTorch's weight layout."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from minigrad.engine import ArrayLike, DType, Tensor, as_tensor
from minigrad.frontend import check_choice, require
from minigrad.kernels import IntOrInts, Padding
from minigrad.kernels.window import is_same, padding_pairs, per_axis, slide, slide_transposed
from minigrad.nn.function_layer import with_arguments_of
from minigrad.nn.images import batch_optional, read_format, spatial_axes
from minigrad.nn.layer import check_supported
from minigrad.nn.linear import Affine
from minigrad.nn.rearrange import COPYING_MODES
from minigrad.ops.functions import pad
from minigrad.ops.nn import conv

__all__ = ["Conv1d", "Conv2d", "Conv3d", "ConvTranspose1d", "ConvTranspose2d"]

conv1d = batch_optional(conv.conv1d, 1)
conv2d = batch_optional(conv.conv2d, 2)
conv3d = batch_optional(conv.conv3d, 3)
conv_transpose1d = batch_optional(conv.conv_transpose1d, 1)
conv_transpose1d.__doc__ = conv.conv_transpose1d.__doc__
conv_transpose2d = batch_optional(conv.conv_transpose2d, 2)

_NUMPY_MODES = {"zeros": "constant", **COPYING_MODES}


class _Conv(Affine):
    _rank: ClassVar[int]
    _function: Callable[..., Tensor]

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: IntOrInts,
        stride: IntOrInts = 1,
        padding: Padding = 0,
        dilation: IntOrInts = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: str | None = None,
        dtype: DType = None,
        *,
        data_format: str | None = None,
    ) -> None:
        super().__init__()
        name, rank = type(self).__name__, self._rank
        self.in_channels = self._read_size("in_channels", in_channels)
        self.out_channels = self._read_size("out_channels", out_channels)
        self.kernel_size = per_axis(name, "kernel_size", kernel_size, rank)
        self.stride = per_axis(name, "stride", stride, rank)
        self.padding = _read_padding(name, padding, rank)
        self.dilation = per_axis(name, "dilation", dilation, rank)
        channels = {"in_channels": in_channels, "out_channels": out_channels}
        self.groups = self._read_divisor("groups", groups, **channels)
        check_choice(name, "padding_mode", padding_mode, _NUMPY_MODES)
        self.padding_mode = padding_mode
        self.data_format = read_format(name, data_format, rank)
        self.weight = self._new_parameter(self._weight_shape(), device, dtype)
        self.bias = self._new_parameter((out_channels,), device, dtype) if bias else None
        self.reset_parameters()

    def _weight_shape(self) -> tuple[int, ...]:
        return (self.out_channels, self.in_channels // self.groups, *self.kernel_size)

    def _convolve(self, x: ArrayLike, **options: Any) -> Tensor:
        weight: Tensor = self.weight
        if self.data_format[1] != "C":  # the op expects the filters in the layout of the input
            weight = weight.transpose(*range(2, self._rank + 2), 1, 0)
        options |= {"dilation": self.dilation, "data_format": self.data_format}
        return self._function(x, weight, self.bias, self.stride, groups=self.groups, **options)


class _ForwardConv(_Conv):
    def forward(self, input: ArrayLike, output_mask: ArrayLike | None = None) -> Tensor:
        if self.padding_mode == "zeros":
            return self._convolve(input, padding=self.padding, output_mask=output_mask)
        name, x = type(self).__name__, as_tensor(input)
        axes, widths = spatial_axes(name, x, self.data_format), [(0, 0)] * x.ndim
        geometry = self.kernel_size, self.stride, self.padding, self.dilation
        widths[axes] = slide(name, x.shape[axes], *geometry).padding
        padded = pad(x, widths, _NUMPY_MODES[self.padding_mode])
        return self._convolve(padded, padding=0, output_mask=output_mask)


class Conv1d(_ForwardConv):
    """`Conv2d` along one axis, as "NCW" or "NWC"."""

    _rank, _function = 1, staticmethod(conv1d)


class Conv2d(_ForwardConv):
    """`mg.conv2d` with filters to train, on "NCHW" or "NHWC". Call it as `layer(x, output_mask)`.

    >>> layer = mg.nn.Conv2d(3, 8, 5, padding="same", data_format="NHWC")
    >>> layer(mg.ones((1, 9, 9, 3), "float32")).shape, layer.weight.shape
    ((1, 9, 9, 8), (8, 3, 5, 5))
    """

    _rank, _function = 2, staticmethod(conv2d)


class Conv3d(_ForwardConv):
    """`Conv2d` along three axes, as "NCDHW" or "NDHWC"."""

    _rank, _function = 3, staticmethod(conv3d)


class _ConvTranspose(_Conv):
    @with_arguments_of(_Conv.__init__, output_padding="groups", dilation="padding_mode")
    def __init__(
        self, output_padding: IntOrInts = 0, dilation: IntOrInts = 1, **others: Any
    ) -> None:
        check_supported(name := type(self).__name__, others)
        super().__init__(dilation=dilation, **others)
        self.output_padding = per_axis(name, "output_padding", output_padding, self._rank, 0)

    def _weight_shape(self) -> tuple[int, ...]:
        return (self.in_channels, self.out_channels // self.groups, *self.kernel_size)

    def forward(self, input: ArrayLike, output_size: Sequence[int] | None = None) -> Tensor:
        """A strided conv maps several sizes to one; `output_size` says which to go back to."""
        x = as_tensor(input)
        extra = self.output_padding if output_size is None else self._padding_for(x, output_size)
        return self._convolve(x, padding=self.padding, output_padding=extra)

    def _padding_for(self, x: Tensor, output_size: Sequence[int]) -> list[int]:
        name, axes = type(self).__name__, spatial_axes(type(self).__name__, x, self.data_format)
        wanted = tuple(output_size[axes] if len(output_size) == x.ndim else output_size)
        geometry = self.kernel_size, self.stride, self.padding, 0, self.dilation
        least = slide_transposed(name, x.shape[axes], *geometry).in_shape
        extra = [int(n - m) for n, m in zip(wanted, least)]
        fits = len(wanted) == self._rank and all(0 <= e < s for e, s in zip(extra, self.stride))
        expected = f"{least}, or more by less than the stride {self.stride}"
        require(name, fits, "output_size", expected, tuple(output_size))
        return extra


class ConvTranspose1d(_ConvTranspose):
    """`ConvTranspose2d` along one axis, as "NCW" or "NWC"."""

    _rank, _function = 1, staticmethod(conv_transpose1d)


class ConvTranspose2d(_ConvTranspose):
    """`mg.conv_transpose2d` with filters to train.

    >>> mg.nn.ConvTranspose2d(4, 2, 2, stride=2)(mg.ones((1, 4, 5, 5), "float32")).shape
    (1, 2, 10, 10)
    """

    _rank, _function = 2, staticmethod(conv_transpose2d)


def _read_padding(name: str, padding: Padding, rank: int) -> Padding:
    """A word as it is; numbers as one int per axis, or a pair where the two sides differ."""
    if is_same(padding):
        return padding
    pairs = padding_pairs(name, padding, rank)
    return padding if isinstance(padding, str) else tuple(a if a == b else (a, b) for a, b in pairs)
