"""Losses. Targets and weights take the dtype of the input, and never broadcast against it.

`size_average` and `reduce`, deprecated in PyTorch, only hold their places among the arguments.
"""

from typing import TYPE_CHECKING, Any

from minigrad import _lazy
from minigrad.engine import ArrayLike, Tensor, as_tensor
from minigrad.frontend import check_shape, require
from minigrad.nn.function_layer import FunctionLayer
from minigrad.nn.layer import shape_error
from minigrad.ops.functions import clip, exp, log, softplus, square, where
from minigrad.ops.nn.binary_cross_entropy import binary_cross_entropy as of_probabilities
from minigrad.ops.nn.cross_entropy import cross_entropy, nll_loss, read_reduction
from minigrad.ops.pointwise import times_log
from minigrad.ops.shape import as_dtype, broadcasts_to


def _read_pair(name: str, input: ArrayLike, target: ArrayLike) -> tuple[Tensor, Tensor]:
    x, y = as_tensor(input), as_tensor(target)
    check_shape(name, "the target, like the input, to be", y.shape, x.shape)
    if x.dtype.kind != "f":
        x = x.astype(y.dtype if y.dtype.kind == "f" else float)
    return x, as_dtype(y, x.dtype)


def _weighted(name: str, x: Tensor, weight: ArrayLike | None, argument: str = "weight") -> Tensor:
    if weight is None:
        return x
    factors = as_dtype(as_tensor(weight), x.dtype)  # so that they cannot widen `x`
    if not broadcasts_to(factors.shape, x.shape):
        raise shape_error(name, f"a {argument} to broadcast to the input's {x.shape}", factors)
    return x * factors


def _reduced(losses: Tensor, reduction: str) -> Tensor:
    if reduction == "none":
        return losses
    return losses.mean() if reduction == "mean" else losses.sum()


def mse_loss(
    input: ArrayLike,
    target: ArrayLike,
    size_average: None = None,
    reduce: None = None,
    reduction: str = "mean",
) -> Tensor:
    """The squared error.

    >>> mg.nn.functional.mse_loss([1.0, 2.0], [1.0, 4.0])
    Tensor(2.)
    """
    x, y = _read_pair("mse_loss", input, target)
    return _reduced(square(x - y), read_reduction("mse_loss", size_average, reduce, reduction))


def l1_loss(
    input: ArrayLike,
    target: ArrayLike,
    size_average: None = None,
    reduce: None = None,
    reduction: str = "mean",
) -> Tensor:
    """The absolute error."""
    x, y = _read_pair("l1_loss", input, target)
    return _reduced(abs(x - y), read_reduction("l1_loss", size_average, reduce, reduction))


def huber_loss(
    input: ArrayLike,
    target: ArrayLike,
    reduction: str = "mean",
    delta: float = 1.0,
    weight: ArrayLike | None = None,
) -> Tensor:
    """Half the squared error up to an error of `delta`, and a straight line from there on.

    >>> mg.nn.functional.huber_loss([0.5, 3.0], [0.0, 0.0], reduction="none")
    Tensor([0.125, 2.5  ])
    """
    x, y = _read_pair("huber_loss", input, target)
    require("huber_loss", delta > 0, "delta", "above 0", delta)
    losses = _weighted("huber_loss", _huber(x - y, float(delta)), weight)
    return _reduced(losses, read_reduction("huber_loss", None, None, reduction))


def smooth_l1_loss(
    input: ArrayLike,
    target: ArrayLike,
    size_average: None = None,
    reduce: None = None,
    reduction: str = "mean",
    beta: float = 1.0,
) -> Tensor:
    """The absolute error, with its corner rounded within `beta`: `huber_loss` over `beta`."""
    name = "smooth_l1_loss"
    x, y = _read_pair(name, input, target)
    require(name, beta >= 0, "beta", "at least 0", beta)
    losses = _huber(x - y, float(beta)) / float(beta) if beta else abs(x - y)
    return _reduced(losses, read_reduction(name, size_average, reduce, reduction))


def _huber(error: Tensor, delta: float) -> Tensor:
    slope = clip(error, -delta, delta)
    return slope * (error - slope / 2)


def kl_div(
    input: ArrayLike,
    target: ArrayLike,
    size_average: None = None,
    reduce: None = None,
    reduction: str = "mean",
    log_target: bool = False,
) -> Tensor:
    """The Kullback-Leibler divergence of the log-probabilities `input` from `target`.

    "batchmean" gives the divergence for each example; "mean" also divides by the number of classes.

    >>> mg.nn.functional.kl_div(mg.log([[0.5, 0.5]]), [[1.0, 0.0]], reduction="batchmean")
    Tensor(0.69314718)
    """
    x, y = _read_pair("kl_div", input, target)
    reduction = read_reduction("kl_div", size_average, reduce, reduction, "batchmean")
    p = exp(y) if log_target else y
    log_p = where(p == 0, 0, y) if log_target else log(where(p == 0, 1, p))  # 0 * log(0) is 0
    total = _reduced(times_log(p, log_p - x), reduction)
    return total / x.shape[0] if reduction == "batchmean" and x.ndim else total


def binary_cross_entropy(
    input: ArrayLike,
    target: ArrayLike,
    weight: ArrayLike | None = None,
    size_average: None = None,
    reduce: None = None,
    reduction: str = "mean",
) -> Tensor:
    """The cross-entropy of the probabilities `input` against `target`, with no log below -100.

    After a sigmoid, `binary_cross_entropy_with_logits` is more accurate.

    >>> mg.nn.functional.binary_cross_entropy([0.0, 1.0], [1, 1], reduction="none")
    Tensor([100.,   0.])
    """
    name = "binary_cross_entropy"
    x, y = _read_pair(name, input, target)
    losses = _weighted(name, of_probabilities(x, y), weight)
    return _reduced(losses, read_reduction(name, size_average, reduce, reduction))


def binary_cross_entropy_with_logits(
    input: ArrayLike,
    target: ArrayLike,
    weight: ArrayLike | None = None,
    size_average: None = None,
    reduce: None = None,
    reduction: str = "mean",
    pos_weight: ArrayLike | None = None,
) -> Tensor:
    """The cross-entropy of `sigmoid(input)` against the probabilities `target`, without overflow.

    >>> mg.nn.functional.binary_cross_entropy_with_logits([800.0, -800.0], [1, 1], reduction="none")
    Tensor([  0., 800.])
    """
    name = "binary_cross_entropy_with_logits"
    x, y = _read_pair(name, input, target)
    positive = _weighted(name, y, pos_weight, "pos_weight")
    losses = times_log(positive, softplus(-x)) + times_log(1 - y, softplus(x))
    losses = _weighted(name, losses, weight)
    return _reduced(losses, read_reduction(name, size_average, reduce, reduction))


class _Loss(FunctionLayer):
    _extra_reductions: tuple[str, ...] = ()

    def _check(self, settings: dict[str, Any]) -> None:
        given = settings.get("size_average"), settings.get("reduce"), settings["reduction"]
        read_reduction(type(self).__name__, *given, *self._extra_reductions)
        for name in ("weight", "pos_weight"):
            if name in settings:
                self.register_buffer(name, vars(self).pop(name))

    def forward(self, input: ArrayLike, target: ArrayLike) -> Tensor:  # type: ignore[override]
        settings = {name: getattr(self, name) for name in self._settings}
        return self._function(input, target, **settings)


class MSELoss(_Loss, function=mse_loss):
    """`mse_loss` as a layer."""


class L1Loss(_Loss, function=l1_loss):
    """`l1_loss` as a layer."""


class HuberLoss(_Loss, function=huber_loss, without="weight"):
    """`huber_loss` as a layer."""


class SmoothL1Loss(_Loss, function=smooth_l1_loss):
    """`smooth_l1_loss` as a layer."""


class BCELoss(_Loss, function=binary_cross_entropy):
    """`binary_cross_entropy` as a layer."""


class BCEWithLogitsLoss(_Loss, function=binary_cross_entropy_with_logits):
    """`binary_cross_entropy_with_logits` as a layer."""


class NLLLoss(_Loss, function=nll_loss):
    """`nll_loss` as a layer."""


class CrossEntropyLoss(_Loss, function=cross_entropy):
    """`cross_entropy` as a layer."""


class KLDivLoss(_Loss, function=kl_div):
    """`kl_div` as a layer."""

    _extra_reductions = ("batchmean",)


if not TYPE_CHECKING:
    __all__ = _lazy.defined(globals(), type)
