"""The two layouts of images. Kernels compute channels-last; channels-first callers get views."""

from minigrad.autograd.op import Array
from minigrad.autograd.spec import Shape, Size

_AXES = {1: "W", 2: "HW", 3: "DHW"}


def format_name(rank: int, channels_first: bool) -> str:
    return f"NC{_AXES[rank]}" if channels_first else f"N{_AXES[rank]}C"


def is_channels_first(name: str, data_format: str, x: Array, rank: int) -> bool:
    """Check that `x` is a batch with `rank` spatial axes, and read its `data_format`."""
    first, last = format_name(rank, True), format_name(rank, False)
    if data_format not in (first, last):
        raise ValueError(f"{name}: data_format must be {first!r} or {last!r}, got {data_format!r}.")
    if x.ndim != rank + 2:
        hint = " Add a missing batch or channel axis with None." if x.ndim < rank + 2 else ""
        raise ValueError(
            f"{name}: expected an input with the {rank + 2} axes {data_format}, "
            f"got shape {x.shape}.{hint}"
        )
    return data_format == first


def to_last(x: Array, channels_first: bool) -> Array:
    """(N, C, *spatial) -> (N, *spatial, C), as a view."""
    return x.transpose(0, *range(2, x.ndim), 1) if channels_first else x


def from_last(x: Array, channels_first: bool) -> Array:
    """(N, *spatial, C) -> (N, C, *spatial), as a view."""
    return x.transpose(0, x.ndim - 1, *range(1, x.ndim - 1)) if channels_first else x


def split_shape(shape: Shape, channels_first: bool) -> tuple[Size, Shape, Size]:
    """The batch size, the spatial sizes and the number of channels."""
    return (shape[0], shape[2:], shape[1]) if channels_first else (shape[0], shape[1:-1], shape[-1])


def join_shape(batch: Size, spatial: Shape, channels: Size, channels_first: bool) -> Shape:
    return (batch, channels, *spatial) if channels_first else (batch, *spatial, channels)
