"""How conv, pooling and norm layers read images: their layout, and one image without a batch."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from minigrad.engine import ArrayLike, Tensor, as_tensor
from minigrad.frontend import check_choice
from minigrad.nn.layer import check_supported, shape_error
from minigrad.ops.nn.layout import format_name


def read_format(name: str, data_format: str | None, rank: int) -> str:
    """`data_format`, checked. None is channels first."""
    known = format_name(rank, True), format_name(rank, False)
    check_choice(name, "data_format", data_format, (*known, None))
    return data_format or known[0]


def spatial_axes(name: str, x: Tensor, data_format: str) -> slice:
    """Where they lie in a batch, or in one example."""
    if x.ndim not in (len(data_format) - 1, len(data_format)):
        raise shape_error(name, f"the axes {data_format}", x)
    end = x.ndim if data_format[1] == "C" else x.ndim - 1
    return slice(end - len(data_format) + 2, end)


def batch_optional(
    function: Callable[..., Tensor], rank: int, lacking: str | None = None
) -> Callable[..., Tensor]:
    """`function` of a batch with `rank` spatial axes, made to take a lone example too.

    `lacking` is an option that `function` does not have. In PyTorch it comes after the others.
    """
    signature = inspect.signature(function)
    first, *others = signature.parameters.values()
    positions = sum(parameter.kind != parameter.KEYWORD_ONLY for parameter in others)

    @functools.wraps(function, assigned=("__name__", "__qualname__"))
    def run(input: ArrayLike, *args: Any, **kwargs: Any) -> Tensor:
        if lacking and len(args) == positions + 1:
            args, kwargs[lacking] = args[:-1], args[-1]
        if lacking and lacking in kwargs:
            check_supported(function.__name__, {lacking: kwargs.pop(lacking)})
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

    shown = signature.replace(parameters=[first.replace(name="input"), *others])
    vars(run).update(__signature__=shown, rank=rank, lacking=lacking)
    run.__doc__ = f"`mg.{function.__name__}`, for a batch or for one example."
    return run
