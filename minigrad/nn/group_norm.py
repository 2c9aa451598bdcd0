"""Group norm and instance norm: they standardise groups of channels, within each example."""

import math

import numpy as np

from minigrad.autograd.spec import DType
from minigrad.engine import ArrayLike, Tensor, array_of, as_tensor, assign, at_least, same, upkeep
from minigrad.nn.layer import shape_error
from minigrad.nn.normalization import ChannelNorm, Norm, layer_norm
from minigrad.ops.arguments import check_floats, read_int, with_defaults
from minigrad.ops.functions import moveaxis
from minigrad.ops.nn.batch_norm import batch_norm, per_channel, read_running

__all__ = ["GroupNorm", "InstanceNorm2d"]


def group_norm(
    input: ArrayLike,
    num_groups: int,
    weight: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """Standardise each group of channels in each example; then scale and shift each channel.

    >>> mg.nn.functional.group_norm([[1.0, 3.0, 9.0, 5.0]], 2).round(3).tolist()
    [[-1.0, 1.0, 1.0, -1.0]]
    """
    x, groups = as_tensor(input), read_int("group_norm", "num_groups", num_groups)
    if x.ndim < 2 or not same(x.shape[1] // groups * groups, x.shape[1]):
        raise shape_error("group_norm", f"(N, C, ...) where num_groups={groups} divides C", x)
    return _by_groups("group_norm", x, groups, weight, bias, eps)


def _by_groups(
    name: str, x: Tensor, groups: int, weight: ArrayLike | None, bias: ArrayLike | None, eps: float
) -> Tensor:
    check_floats(name, x)
    size = x.shape[1] // groups * math.prod(x.shape[2:])
    out = layer_norm(x.reshape(x.shape[0], groups, size), size, eps=eps).reshape(x.shape)
    column = (x.shape[1], *[1] * (x.ndim - 2))
    if (scale := per_channel(name, "weight", weight, x, 1)) is not None:
        out = out * scale.reshape(column)
    shift = per_channel(name, "bias", bias, x, 1)
    return out if shift is None else out + shift.reshape(column)


class GroupNorm(Norm):
    """`group_norm` with a scale and a shift to train."""

    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        device: str | None = None,
        dtype: DType = None,
        *,
        bias: bool = True,
    ) -> None:
        self.num_channels = self._read_size("num_channels", num_channels)
        self.num_groups = self._read_divisor("num_groups", num_groups, num_channels=num_channels)
        super().__init__((num_channels,), affine, bias, device, dtype)
        self.eps, self.affine = eps, affine
        self.reset_parameters()

    def forward(self, input: ArrayLike) -> Tensor:
        return group_norm(input, self.num_groups, self.weight, self.bias, self.eps)


def instance_norm(
    input: ArrayLike,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    weight: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Standardise each channel of each example, and move the running averages, if any.

    Unless `use_input_stats`, those averages do the standardising, as in `batch_norm`.

    >>> mg.nn.functional.instance_norm([[[1.0, 3.0]], [[9.0, 5.0]]]).round(3).tolist()
    [[[-1.0, 1.0]], [[1.0, -1.0]]]
    """
    name, x = "instance_norm", as_tensor(input)
    if not use_input_stats:
        return batch_norm(x, running_mean, running_var, weight, bias, eps=eps)
    if not at_least(math.prod(x.shape[2:]), 2):
        raise shape_error(name, "(N, C, ...) with more than one value per channel", x)
    running = read_running(name, running_mean, running_var, x, 1, training=True)
    out = _by_groups(name, x, x.shape[1], weight, bias, eps)
    if running and x.shape[0] != 0:
        with upkeep():
            rows = x.flatten(2).astype(np.promote_types(x.dtype, np.float32))
            for old, new in zip(running, (rows.mean(2), rows.var(2, ddof=1))):
                assign(old, array_of((old + momentum * (new.mean(0) - old)).astype(old.dtype)))
    return out


class InstanceNorm2d(ChannelNorm):
    """`instance_norm` of images. By default it has no parameters and no running averages."""

    _rank, _input_ranks = 2, (3, 4)

    __init__ = with_defaults(ChannelNorm.__init__, affine=False, track_running_stats=False)

    def forward(self, input: ArrayLike) -> Tensor:
        x, axis = as_tensor(input), -3 if self.data_format == "NCHW" else -1
        self._check_input(x, axis)
        images = moveaxis(x if x.ndim == 4 else x[None], axis, 1)
        tracks, momentum = self.track_running_stats, self.momentum or 0.0
        running = (self.running_mean, self.running_var) if tracks else (None, None)
        from_input = self.training or not tracks
        affine = self.weight, self.bias
        out = instance_norm(images, *running, *affine, from_input, momentum, self.eps)
        return moveaxis(out, 1, axis).reshape(x.shape)
