"""How conv, pooling and norm layers read images: their layout, and one image without a batch."""

import functools
from collections.abc import Callable
from typing import Any

from minigrad.autograd.op import Array
from minigrad.autograd.tensor import Tensor, as_tensor
from minigrad.ops.layout import format_name


def read_format(name: str, data_format: str | None, rank: int) -> str:
    """`data_format`, checked. None is channels first."""
    known = format_name(rank, True), format_name(rank, False)
    if data_format is not None and data_format not in known:
        raise ValueError(f"{name}: data_format must be one of {known}, got {data_format!r}.")
    return data_format or known[0]


def batch_optional(function: Callable[..., Tensor], rank: int) -> Callable[..., Tensor]:
    """`function` of a batch with `rank` spatial axes, made to take a lone example too."""

    @functools.wraps(function, assigned=("__name__", "__qualname__"))
    def run(input: Array, *args: Any, **kwargs: Any) -> Tensor:
        x = as_tensor(input)
        if x.ndim != rank + 1:
            return function(x, *args, **kwargs)
        if kwargs.get("output_mask") is not None:
            kwargs["output_mask"] = as_tensor(kwargs["output_mask"])[None]
        try:
            return function(x[None], *args, **kwargs).squeeze(0)
        except ValueError as error:
            raise ValueError(
                f"{error} The input of shape {x.shape} was read as one example without a batch "
                "axis; if it is the channel axis that is missing, add it with None."
            ) from None

    run.__doc__ = f"`mg.{function.__name__}`, for a batch or for one example."
    return run
