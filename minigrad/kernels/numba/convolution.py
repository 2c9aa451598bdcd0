"""Which kernels a convolution goes to."""

from types import ModuleType

from minigrad.kernels import numpy as numpy_kernels
from minigrad.kernels.numba import dense, depthwise
from minigrad.kernels.protocol import Array, Limits
from minigrad.kernels.window import Window


def _method(images: Array, channels: int, filters: int, groups: int) -> ModuleType:
    """`channels` are those of one group."""
    if 0 in (len(images), channels, filters):
        return numpy_kernels
    if channels == 1 and groups > 1 and filters < 8 * groups:  # More filters fill a matrix.
        return depthwise
    return depthwise if filters == 1 == channels else dense


def conv(
    x: Array,
    weight: Array,
    bias: Array | None,
    window: Window,
    groups: int,
    mask: Array | None,
    limits: Limits | None,
) -> Array:
    method = _method(x, weight.shape[-2], weight.shape[-1], groups)
    out: Array = method.conv(x, weight, bias, window, groups, mask, limits)
    return out


def conv_grad_input(
    grad: Array, weight: Array, window: Window, groups: int, mask: Array | None
) -> Array:
    method = _method(grad, weight.shape[-2], weight.shape[-1], groups)
    grad_x: Array = method.conv_grad_input(grad, weight, window, groups, mask)
    return grad_x


def conv_grad_weight(
    grad: Array, x: Array, window: Window, groups: int, mask: Array | None
) -> Array:
    method = _method(x, x.shape[-1] // groups, grad.shape[-1], groups)
    grad_weight: Array = method.conv_grad_weight(grad, x, window, groups, mask)
    return grad_weight
