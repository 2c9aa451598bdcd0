"""Average pooling to a given size."""

from collections.abc import Sequence

from minigrad.autograd.spec import at_least
from minigrad.autograd.tensor import Tensor, as_tensor
from minigrad.kernels.window import per_axis
from minigrad.nn.images import read_format
from minigrad.nn.layer import Layer
from minigrad.ops.nn.adaptive_pool import adaptive_avg_pool
from minigrad.ops.registry import ArrayLike

OutputSize = int | Sequence[int | None]


def _read_output_size(name: str, output_size: OutputSize) -> tuple[int | None, ...]:
    sizes = tuple(output_size) if isinstance(output_size, Sequence) else (output_size,) * 2
    per_axis(name, "output_size", [1 if n is None else n for n in sizes], 2)
    return tuple(None if n is None else int(n) for n in sizes)


def adaptive_avg_pool2d(
    input: ArrayLike, output_size: OutputSize, *, data_format: str | None = None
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

    def forward(self, input: ArrayLike) -> Tensor:
        return adaptive_avg_pool2d(input, self.output_size, data_format=self.data_format)
