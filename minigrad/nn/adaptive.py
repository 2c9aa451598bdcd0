"""Average pooling to a given size. The windows differ in length, and may overlap by a cell."""

from collections.abc import Sequence

import numpy as np

from minigrad.autograd.op import Array, op
from minigrad.autograd.spec import Size, Spec, at_least
from minigrad.autograd.tensor import Tensor, as_tensor
from minigrad.kernels.window import per_axis
from minigrad.nn.images import read_format
from minigrad.nn.layer import Layer
from minigrad.ops.activation import floats

OutputSize = int | Sequence[int | None]


def _windows(cells: Size, count: int) -> list[slice]:
    """`count` equal shares of `cells`, each widened to whole cells."""
    return [slice(i * cells // count, ((i + 1) * cells + count - 1) // count) for i in range(count)]


def _resized(x: Spec, axis: int, size: Size) -> Spec:
    return Spec((*x.shape[:axis], size, *x.shape[axis + 1 :]), np.result_type(x.dtype, 0.0))


@op(keeps=())
def adaptive_avg_pool(x: Array, *, axis: int, cells: Size, count: int) -> Array:
    lines = np.moveaxis(floats(x), axis, 0)
    return np.stack([lines[window].mean(0) for window in _windows(cells, count)], axis)


@op(keeps=())
def adaptive_avg_spread(x: Array, *, axis: int, cells: Size, count: int) -> Array:
    """Share each value out over its window: the transpose of `adaptive_avg_pool`."""
    out = np.zeros(_resized(x, axis, cells).shape, x.dtype)
    lines = np.moveaxis(out, axis, 0)
    for window, value in zip(_windows(cells, count), np.moveaxis(x, axis, 0)):
        lines[window] += value / (window.stop - window.start)
    return out


@adaptive_avg_pool.backward("x")
def pool_backward(grad: Array, out: Array, x: Array, **settings: Size) -> Array:
    return adaptive_avg_spread(grad, **settings)


@adaptive_avg_spread.backward("x")
def spread_backward(grad: Array, out: Array, x: Array, **settings: Size) -> Array:
    return adaptive_avg_pool(grad, **settings)


@adaptive_avg_pool.shape
def pool_shape(x: Spec, *, axis: int, cells: Size, count: int) -> Spec:
    return _resized(x, axis, count)


@adaptive_avg_spread.shape
def spread_shape(x: Spec, *, axis: int, cells: Size, count: int) -> Spec:
    return _resized(x, axis, cells)


@adaptive_avg_pool.cost
@adaptive_avg_spread.cost
def pool_cost(out: Spec, x: Spec, *, axis: int, cells: Size, count: int) -> Size:
    return _resized(x, axis, sum(w.stop - w.start for w in _windows(cells, count))).size


def _read_output_size(name: str, output_size: OutputSize) -> tuple[int | None, ...]:
    sizes = tuple(output_size) if isinstance(output_size, Sequence) else (output_size,) * 2
    per_axis(name, "output_size", [1 if n is None else n for n in sizes], 2)
    return tuple(None if n is None else int(n) for n in sizes)


def adaptive_avg_pool2d(
    input: Array, output_size: OutputSize, *, data_format: str | None = None
) -> Tensor:
    """Average an image of any size down to `output_size`, where None leaves an axis as it is.

    >>> mg.nn.functional.adaptive_avg_pool2d([[[0.0, 2.0, 6.0]]], (1, 2))
    Tensor([[[1., 4.]]])
    """
    name, x = "adaptive_avg_pool2d", as_tensor(input)
    sizes, data_format = _read_output_size(name, output_size), read_format(name, data_format, 2)
    height = x.ndim - (2 if data_format == "NCHW" else 3)
    axes = (height, height + 1)
    if x.ndim not in (3, 4) or not all(at_least(x.shape[axis], 1) for axis in axes):
        raise ValueError(f"{name}: expected non-empty {data_format} images, got shape {x.shape}.")
    if sizes == (1, 1):
        return x.mean(axes, keepdims=True)
    for axis, count in zip(axes, sizes):
        if count is not None:
            x = adaptive_avg_pool(x, axis=axis, cells=x.shape[axis], count=count)
    return x


class AdaptiveAvgPool2d(Layer):
    """`adaptive_avg_pool2d` as a layer. With `output_size=1` it is global average pooling."""

    def __init__(self, output_size: OutputSize, *, data_format: str | None = None) -> None:
        super().__init__()
        _read_output_size("AdaptiveAvgPool2d", output_size)
        self.output_size = output_size
        self.data_format = read_format("AdaptiveAvgPool2d", data_format, 2)

    def forward(self, input: Array) -> Tensor:
        return adaptive_avg_pool2d(input, self.output_size, data_format=self.data_format)
