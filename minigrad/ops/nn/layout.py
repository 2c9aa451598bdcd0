"""The two layouts of images. Kernels compute channels-last; channels-first callers get views."""

import inspect
from collections.abc import Callable
from functools import cache, partial, wraps
from typing import Any, Concatenate, cast

import numpy as np

from minigrad.autograd.signature import Signature
from minigrad.engine import Arguments, Array, Op, Shape, Size, Tensor
from minigrad.ops.registry import renamed

_AXES = {1: "W", 2: "HW", 3: "DHW"}
_TO_LAST = {rank + 2: (0, *range(2, rank + 2), 1) for rank in _AXES}  # orders of axes, by ndim
_FROM_LAST = {rank + 2: (0, rank + 1, *range(1, rank + 1)) for rank in _AXES}


@cache
def format_name(rank: int, channels_first: bool) -> str:
    return f"NC{_AXES[rank]}" if channels_first else f"N{_AXES[rank]}C"


def by_rank(op: Any, family: str, *ranks: int) -> dict[str, tuple[Op[..., Tensor], int]]:
    """For each name such as "conv2d": `op` under that name, and its number of spatial axes."""
    return {f"{family}{rank}d": (renamed(op, f"{family}{rank}d"), rank) for rank in ranks}


def of_rank(
    general: Callable[Concatenate[str, Arguments], Tensor], rank: int
) -> Callable[Arguments, Tensor]:
    """`conv1d`, `conv2d` or `conv3d` from `_conv`, which is told that name. Pools are alike."""
    family, formats = general.__name__.lstrip("_"), [format_name(rank, f) for f in (True, False)]
    name = f"{family}{rank}d"
    special = partial(cast(Callable[..., Tensor], general), name, data_format=formats[0])

    @wraps(general)
    def function(*args: Any, **kwargs: Any) -> Tensor:
        try:
            return special(*args, **kwargs)
        except TypeError:
            Signature(name, special).bind(args, kwargs)  # Wrong arguments are blamed on `name`.
            raise

    function.__name__ = function.__qualname__ = name
    vars(function)["__signature__"] = inspect.signature(special)
    if rank != 2:
        axes = "one axis" if rank == 1 else "three axes"
        function.__doc__ = f'`{family}2d` along {axes}, as "{formats[0]}" or "{formats[1]}".'
    return function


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
    return x.transpose(_TO_LAST[x.ndim]) if channels_first else x


def from_last(x: Array, channels_first: bool) -> Array:
    """(N, *spatial, C) -> (N, C, *spatial), as a view."""
    return x.transpose(_FROM_LAST[x.ndim]) if channels_first else x


def split_shape(shape: Shape, channels_first: bool) -> tuple[Size, Shape, Size]:
    """The batch size, the spatial sizes and the number of channels."""
    return (shape[0], shape[2:], shape[1]) if channels_first else (shape[0], shape[1:-1], shape[-1])


def join_shape(batch: Size, spatial: Shape, channels: Size, channels_first: bool) -> Shape:
    return (batch, channels, *spatial) if channels_first else (batch, *spatial, channels)


def spatial_part(name: str, argument: str, value: Any, rank: int, channels_first: bool) -> Any:
    """TensorFlow may give a stride, dilation or padding for every axis. Keep the spatial ones."""
    if not isinstance(value, (tuple, list, np.ndarray)) or len(value) != rank + 2:
        return value
    batch, spatial, channels = split_shape(tuple(value), channels_first)
    if argument == "padding" and any(np.ndim(pair) == 0 for pair in value):
        return value  # four numbers could as well be PyTorch's (left, right, top, bottom)
    neutral = (0, 0) if argument == "padding" else 1
    if not (np.array_equal(batch, neutral) and np.array_equal(channels, neutral)):
        raise ValueError(
            f"{name}: {argument} for all the axes {format_name(rank, channels_first)} must be "
            f"{neutral} for N and C, got {value!r}. Is data_format right?"
        )
    return spatial
