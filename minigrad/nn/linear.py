"""The fully connected layer, and the two layers that compute nothing."""

import math
from typing import Any

from minigrad.engine import ArrayLike, DType, Tensor, as_tensor
from minigrad.nn import init
from minigrad.nn.layer import Layer
from minigrad.nn.module import Module
from minigrad.nn.parameter import Parameter
from minigrad.ops.nn.linear import linear

__all__ = ["Flatten", "Identity", "Linear"]


class Affine(Layer):
    """Linear and conv layers. All their values start uniform within `1 / sqrt(fan_in)`."""

    weight: Parameter
    bias: Parameter | None

    def reset_parameters(self) -> None:
        bound = 1 / math.sqrt(math.prod(self.weight.shape[1:]))
        init.uniform_(self.weight, -bound, bound)
        if self.bias is not None:
            init.uniform_(self.bias, -bound, bound)


class Linear(Affine):
    """`x @ weight.T + bias`, over the last axis.

    >>> mg.nn.Linear(3, 5)(mg.ones((2, 3), "float32")).shape
    (2, 5)
    """

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: str | None = None,
        dtype: DType = None,
    ) -> None:
        super().__init__()
        self.in_features = self._read_size("in_features", in_features)
        self.out_features = self._read_size("out_features", out_features)
        self.weight = self._new_parameter((out_features, in_features), device, dtype)
        self.bias = self._new_parameter((out_features,), device, dtype) if bias else None
        self.reset_parameters()

    def forward(self, input: ArrayLike) -> Tensor:
        return linear(input, self.weight, self.bias)

    def extra_repr(self) -> str:
        sizes = f"in_features={self.in_features}, out_features={self.out_features}"
        return f"{sizes}, bias={self.bias is not None}"


class Identity(Module):
    """Returns its input. It stands in for any layer, so it takes any arguments."""

    def __init__(self, *args: object, **kwargs: object) -> None:
        super().__init__()

    def forward(self, input: Any) -> Any:
        return input


class Flatten(Layer):
    """Merges a run of axes: by default, all but the batch.

    >>> mg.nn.Flatten()(mg.ones((2, 3, 4))).shape
    (2, 12)
    """

    def __init__(self, start_dim: int = 1, end_dim: int = -1) -> None:
        super().__init__()
        self.start_dim, self.end_dim = start_dim, end_dim

    def forward(self, input: ArrayLike) -> Tensor:
        return as_tensor(input).flatten(self.start_dim, self.end_dim)
