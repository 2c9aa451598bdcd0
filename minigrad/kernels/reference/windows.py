"""Convolution, pooling and `argwhere`, one output position at a time."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from minigrad.kernels.types import Array, Limits
from minigrad.kernels.window import Ints, Window


def _reads(window: Window, mask: Array | None = None) -> Iterator[tuple[Any, Ints, Any]]:
    """Yield the index of each output, with each of its taps and the index of the cell read."""
    for position in np.ndindex(window.out_shape):
        n = slice(None) if mask is None else mask[(slice(None), *position)]  # the wanted examples
        for tap, cell in window.taps(position):
            yield (n, *position), tap, (n, *cell)


def grouped(array: Any, groups: int) -> Any:
    """(..., C) -> (..., groups, C / groups), of an array or an Expr."""
    return array.reshape(*array.shape[:-1], groups, array.shape[-1] // groups)


def contiguous(array: Array) -> Array:
    """`array`, or a copy that this set reads faster: worth it if several kernels read it."""
    return array


def conv(
    x: Array,
    weight: Array,
    bias: Array | None,
    window: Window,
    groups: int,
    mask: Array | None,
    limits: Limits | None,
) -> Array:
    """Correlate, add the bias, clamp to `limits`. Where the mask is false the result is zero.

    An output depends on the cells in its window and on no others, not even through rounding.
    """
    out = np.zeros((len(x), *window.out_shape, weight.shape[-1]), x.dtype)
    x, weight, by_group = grouped(x, groups), grouped(weight, groups), grouped(out, groups)
    for output, tap, cell in _reads(window, mask):
        by_group[output] += np.einsum("ngc,cgo->ngo", x[cell], weight[tap])
    if bias is not None:
        out += bias
    if limits is not None:
        out[...] = np.clip(out, *limits)
    return out if mask is None else np.where(mask[..., None], out, np.zeros_like(out))


def conv_grad_input(
    grad: Array, weight: Array, window: Window, groups: int, mask: Array | None
) -> Array:
    """Send each output's gradient back to the cells that it read."""
    grad_x = np.zeros((len(grad), *window.in_shape, groups, weight.shape[-2]), grad.dtype)
    grad, weight = grouped(grad, groups), grouped(weight, groups)
    for output, tap, cell in _reads(window, mask):
        grad_x[cell] += np.einsum("ngo,cgo->ngc", grad[output], weight[tap])
    return grad_x.reshape(*grad_x.shape[:-2], groups * grad_x.shape[-1])


def conv_grad_weight(
    grad: Array, x: Array, window: Window, groups: int, mask: Array | None
) -> Array:
    """Give each tap the products of the cells that it read and their outputs' gradients."""
    grad_weight = np.zeros((*window.size, x.shape[-1] // groups, grad.shape[-1]), x.dtype)
    grad, x, by_group = grouped(grad, groups), grouped(x, groups), grouped(grad_weight, groups)
    for output, tap, cell in _reads(window, mask):
        by_group[tap] += np.einsum("ngc,ngo->cgo", x[cell], grad[output])
    return grad_weight


def max_pool(x: Array, window: Window) -> tuple[Array, Array]:
    """Each window's first maximum or first NaN, and the row-major number of the winning tap."""
    out = np.empty((len(x), *window.out_shape, x.shape[-1]), x.dtype)
    winners = np.empty(out.shape, window.tap_dtype)
    for position in np.ndindex(window.out_shape):
        taps, cells = zip(*window.taps(position))
        values = np.stack([x[(slice(None), *cell)] for cell in cells])  # (taps, N, C)
        numbers = np.array([np.ravel_multi_index(tap, window.size) for tap in taps])
        out[(slice(None), *position)] = values.max(axis=0)
        winners[(slice(None), *position)] = numbers[values.argmax(axis=0)]
    return out, winners


def max_pool_grad(grad: Array, winners: Array, window: Window) -> Array:
    """Send each output's gradient to the cell that won."""
    grad_x = np.zeros((len(grad), *window.in_shape, grad.shape[-1]), grad.dtype)
    for output, tap, cell in _reads(window):
        won = winners[output] == np.ravel_multi_index(tap, window.size)
        grad_x[cell] += np.where(won, grad[output], 0)
    return grad_x


def max_pool_pick(x: Array, winners: Array, window: Window) -> Array:
    """Read `x` at the cells that won: the transpose of `max_pool_grad`, and so its gradient."""
    out = np.zeros(winners.shape, x.dtype)
    for output, tap, cell in _reads(window):
        won = winners[output] == np.ravel_multi_index(tap, window.size)
        out[output] += np.where(won, x[cell], 0)
    return out


def avg_pool(x: Array, window: Window, divisor: Array) -> Array:
    """Each window's sum over its entry of `divisor`, which has the shape `window.out_shape`."""
    out = np.zeros((len(x), *window.out_shape, x.shape[-1]), x.dtype)
    for output, _, cell in _reads(window):
        out[output] += x[cell]
    return out / divisor[..., None]


def avg_pool_grad(grad: Array, window: Window, divisor: Array) -> Array:
    """Share each output's gradient among the cells of its window."""
    grad_x = np.zeros((len(grad), *window.in_shape, grad.shape[-1]), grad.dtype)
    for output, _, cell in _reads(window):
        grad_x[cell] += grad[output] / divisor[output[1:]]
    return grad_x


def argwhere(condition: Array) -> Array:
    """The int64 coordinates of the true cells of a bool array: (count, rank), row by row."""
    cells = [cell for cell in np.ndindex(condition.shape) if condition[cell]]
    return np.array(cells, np.int64).reshape(len(cells), condition.ndim)
