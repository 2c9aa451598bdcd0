"""What the built-in layers share: their repr, and how they read PyTorch's arguments."""

import inspect
from collections.abc import Mapping
from typing import Any

import numpy as np

from minigrad.engine import DType, Shape, Tensor
from minigrad.frontend import read_int
from minigrad.nn.module import Module
from minigrad.nn.parameter import Parameter
from minigrad.ops.functions import zeros

# Options of PyTorch's that are not built here, with the value at which each asks for nothing.
UNSUPPORTED: dict[str, object] = {
    **dict.fromkeys(["add_bias_kv", "add_zero_attn", "antialias", "enable_gqa"], False),
    **dict.fromkeys(["return_indices", "scale_grad_by_freq", "sparse"], False),
    **dict.fromkeys(["divisor_override", "max_norm", "reduce", "size_average"], None),
    "norm_type": 2.0,
    "padding_mode": "zeros",  # of a transposed convolution
}


class Layer(Module):
    """A Module whose repr shows the arguments that it was made with, but for the defaults."""

    def extra_repr(self) -> str:
        shown = []
        for name, argument in inspect.signature(type(self)).parameters.items():
            value = getattr(self, name, argument.default)
            if name == "bias":
                value = isinstance(value, Tensor) or value is True
            elif name == "data_format" and str(value).startswith("NC"):
                continue
            if not isinstance(value, (Tensor, Module)) and not _is_default(value, argument.default):
                shown.append(f"{name}={value!r}")
        return ", ".join(shown)

    def _new_parameter(self, shape: Shape, device: str | None, dtype: DType) -> Parameter:
        """Zeros, for `reset_parameters` to fill."""
        return Parameter(zeros(shape, "float32", device=device), dtype=dtype)

    def _read_size(self, argument: str, value: Any) -> int:
        return read_int(type(self).__name__, argument, value)

    def _read_divisor(self, argument: str, value: Any, **sizes: int) -> int:
        """A number of groups or heads, among which each of `sizes` is shared evenly."""
        count = self._read_size(argument, value)
        if any(size % count for size in sizes.values()):
            listed = " and ".join(f"{name}={size}" for name, size in sizes.items())
            raise ValueError(f"{type(self).__name__}: {argument}={count} must divide {listed}.")
        return count


def _is_default(value: Any, default: Any) -> bool:
    per_axis = value if isinstance(value, tuple) else (value,)
    return all(np.array_equal(part, default) for part in per_axis)


def check_supported(name: str, arguments: Mapping[str, object]) -> None:
    """Refuse any of the `arguments` that asks for something which is not built here."""
    for option, value in arguments.items():
        if option in UNSUPPORTED and value != UNSUPPORTED[option]:
            message = f"{option}={value!r} is not supported; only {UNSUPPORTED[option]!r} is."
            raise NotImplementedError(f"{name}: {message}")


def shape_error(name: str, expected: str, x: Tensor, mend: str = "") -> ValueError:
    return ValueError(f"{name}: expected {expected}, got shape {x.shape}. {mend}".rstrip())
