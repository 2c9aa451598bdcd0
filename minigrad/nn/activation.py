"""Activations with PyTorch's arguments, as functions and as layers."""

from typing import TYPE_CHECKING

from minigrad import _lazy
from minigrad.engine import ArrayLike, DType, Tensor, as_tensor, same_shape
from minigrad.frontend import require
from minigrad.frontend.writing import overwrite
from minigrad.nn.function_layer import FunctionLayer
from minigrad.nn.init import constant_
from minigrad.nn.layer import Layer, shape_error
from minigrad.ops import activation, clamp, elementary, random
from minigrad.ops import softmax as normalised
from minigrad.ops.functions import arange, equal, isinf, where


def maybe_inplace(input: ArrayLike, result: Tensor, inplace: bool) -> Tensor:
    """With `inplace`, the input Tensor becomes the result, as it does in `x += y`."""
    if not (inplace and isinstance(input, Tensor)):
        return result
    overwrite(input, result)
    return input


def relu(input: ArrayLike, inplace: bool = False) -> Tensor:
    """`mg.relu`"""
    return maybe_inplace(input, clamp.relu(input), inplace)


def relu6(input: ArrayLike, inplace: bool = False) -> Tensor:
    """`mg.relu6`"""
    return maybe_inplace(input, clamp.relu6(input), inplace)


def leaky_relu(input: ArrayLike, negative_slope: float = 0.01, inplace: bool = False) -> Tensor:
    """`mg.leaky_relu`"""
    return maybe_inplace(input, activation.leaky_relu(input, negative_slope), inplace)


def elu(input: ArrayLike, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """`mg.elu`"""
    return maybe_inplace(input, activation.elu(input, alpha), inplace)


def silu(input: ArrayLike, inplace: bool = False) -> Tensor:
    """`mg.silu`"""
    return maybe_inplace(input, activation.silu(input), inplace)


def hardsigmoid(input: ArrayLike, inplace: bool = False) -> Tensor:
    """A straight ramp from 0 at -3 to 1 at 3."""
    return maybe_inplace(input, clamp.relu6(as_tensor(input) + 3.0) / 6, inplace)


def hardswish(input: ArrayLike, inplace: bool = False) -> Tensor:
    """`input * hardsigmoid(input)`"""
    return maybe_inplace(input, activation.gated(as_tensor(input), hardsigmoid(input)), inplace)


def prelu(input: ArrayLike, weight: ArrayLike) -> Tensor:
    """`leaky_relu` whose slope is `weight`: one for all, or one for each channel on axis 1.

    >>> mg.nn.functional.prelu([[-1.0, -1.0]], [0.5, 0.25])
    Tensor([[-0.5 , -0.25]])
    """
    x, slopes = as_tensor(input), as_tensor(weight)
    if slopes.size != 1 and (x.ndim < 2 or not same_shape(slopes.shape, x.shape[1:2])):
        expected = f"one slope, or one for each channel on axis 1 of shape {x.shape}"
        raise shape_error("prelu", expected, slopes)
    shape = () if slopes.size == 1 else (slopes.size, *[1] * (x.ndim - 2))
    return where(x > 0, x, x * slopes.reshape(shape))


def gelu(input: ArrayLike, approximate: str = "none") -> Tensor:
    """`mg.gelu`"""
    return activation.gelu(input, approximate)


def sigmoid(input: ArrayLike) -> Tensor:
    """`mg.sigmoid`"""
    return activation.sigmoid(input)


def tanh(input: ArrayLike) -> Tensor:
    """`mg.tanh`"""
    return elementary.tanh(input)


def softplus(input: ArrayLike, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    """`mg.softplus`, and the input itself where `beta * input` is above `threshold`."""
    x = as_tensor(input)
    return where(x * float(beta) > threshold, x, activation.softplus(x, beta))


def softmax(input: ArrayLike, dim: int | None = None, *, dtype: DType = None) -> Tensor:
    """`mg.softmax` along `dim`, which only a vector or a matrix may leave out.

    >>> mg.nn.functional.softmax([[0.0, 0.0]], dim=1)
    Tensor([[0.5, 0.5]])
    """
    return normalised.softmax(*_along("softmax", input, dim, dtype))


def log_softmax(input: ArrayLike, dim: int | None = None, *, dtype: DType = None) -> Tensor:
    """`mg.log_softmax` along `dim`, which only a vector or a matrix may leave out."""
    return normalised.log_softmax(*_along("log_softmax", input, dim, dtype))


def gumbel_softmax(
    logits: ArrayLike, tau: float = 1, hard: bool = False, eps: float = 1e-10, dim: int = -1
) -> Tensor:
    """A differentiable draw of a class: the softmax of noisy logits, at the temperature `tau`.

    With `hard` the result is one-hot, and has the gradient of the soft one. `eps` has no
    effect, as in PyTorch.
    """
    require("gumbel_softmax", isinstance(tau, Tensor) or tau > 0, "tau", "positive", tau)
    x = as_tensor(logits) * 1.0  # ints become floats
    noise = random.gumbel(shape=x.shape, dtype=x.dtype)
    soft = normalised.softmax(where(isinf(x), x, (x + noise) / tau), dim)  # or tau gets a NaN
    if not hard:
        return soft
    classes = arange(x.shape[dim], device=x.device).reshape(-1, *[1] * (x.ndim - 1 - dim % x.ndim))
    return soft - soft.detach() + equal(soft.argmax(dim, keepdims=True), classes)


def _along(name: str, input: ArrayLike, dim: int | None, dtype: DType) -> tuple[Tensor, int]:
    x = as_tensor(input) if dtype is None else as_tensor(input).astype(dtype)
    if dim is None and x.ndim > 2:
        raise ValueError(f"{name}: say which axis of shape {x.shape} is meant, as in dim=-1.")
    return x, -1 if dim is None else dim


class ReLU(FunctionLayer, function=relu):
    """`mg.relu` as a layer.

    >>> mg.nn.ReLU()([-1.0, 2.0])
    Tensor([0., 2.])
    """


class ReLU6(FunctionLayer, function=relu6):
    """`mg.relu6` as a layer."""


class LeakyReLU(FunctionLayer, function=leaky_relu):
    """`mg.leaky_relu` as a layer."""


class ELU(FunctionLayer, function=elu):
    """`mg.elu` as a layer."""


class SiLU(FunctionLayer, function=silu):
    """`mg.silu` as a layer."""


class Hardsigmoid(FunctionLayer, function=hardsigmoid):
    """`hardsigmoid` as a layer."""


class Hardswish(FunctionLayer, function=hardswish):
    """`hardswish` as a layer."""


class GELU(FunctionLayer, function=gelu):
    """`mg.gelu` as a layer."""


class Softplus(FunctionLayer, function=softplus):
    """`softplus` as a layer."""


class Sigmoid(FunctionLayer, function=sigmoid):
    """`mg.sigmoid` as a layer."""


class Tanh(FunctionLayer, function=tanh):
    """`mg.tanh` as a layer."""


class Softmax(FunctionLayer, function=softmax, without="dtype"):
    """`softmax` as a layer."""


class LogSoftmax(FunctionLayer, function=log_softmax, without="dtype"):
    """`log_softmax` as a layer."""


class PReLU(Layer):
    """`prelu` with slopes to train, which start at `init`."""

    def __init__(
        self,
        num_parameters: int = 1,
        init: float = 0.25,
        device: str | None = None,
        dtype: DType = None,
    ) -> None:
        super().__init__()
        self.num_parameters, self.init = self._read_size("num_parameters", num_parameters), init
        self.weight = self._new_parameter((num_parameters,), device, dtype)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        constant_(self.weight, self.init)

    def forward(self, input: ArrayLike) -> Tensor:
        return prelu(input, self.weight)


if not TYPE_CHECKING:
    __all__ = _lazy.defined(globals(), type)
