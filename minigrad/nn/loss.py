"""Losses. Targets and weights take the dtype of the input, and never broadcast against it.

`size_average` and `reduce`, deprecated in PyTorch, only hold their places among the arguments.
"""

from minigrad.autograd.spec import Shape, same, same_shape
from minigrad.autograd.tensor import Tensor, as_tensor
from minigrad.nn.layer import Layer
from minigrad.ops.activation import softplus
from minigrad.ops.arithmetic import clip, square
from minigrad.ops.elementary import exp, log
from minigrad.ops.logic import isinf
from minigrad.ops.nn import cross_entropy as classes
from minigrad.ops.nn.binary_cross_entropy import binary_cross_entropy as of_probabilities
from minigrad.ops.registry import ArrayLike
from minigrad.ops.where import where

__all__ = [
    "BCELoss",
    "BCEWithLogitsLoss",
    "CrossEntropyLoss",
    "HuberLoss",
    "KLDivLoss",
    "L1Loss",
    "MSELoss",
    "NLLLoss",
    "SmoothL1Loss",
]


def cast_like(x: Tensor, value: ArrayLike) -> Tensor:
    """`value` in the dtype of the floats `x`, so that it cannot widen them."""
    tensor = as_tensor(value)
    return tensor if tensor.dtype == x.dtype else tensor.astype(x.dtype)


def broadcasts_to(shape: Shape, full: Shape) -> bool:
    """Whether `shape` broadcasts to `full` without making that larger."""
    pairs = zip(reversed(shape), reversed(full))
    return len(shape) <= len(full) and all(n == 1 or same(n, m) for n, m in pairs)


def _read_pair(name: str, input: ArrayLike, target: ArrayLike) -> tuple[Tensor, Tensor]:
    x, y = as_tensor(input), as_tensor(target)
    if not same_shape(x.shape, y.shape):
        raise ValueError(
            f"{name}: the input has shape {x.shape} but the target has shape {y.shape}. "
            "They must be equal: reshape one of them."
        )
    if x.dtype.kind != "f":
        x = x.astype(y.dtype if y.dtype.kind == "f" else float)
    return x, cast_like(x, y)


def _weighted(name: str, x: Tensor, weight: ArrayLike | None, argument: str = "weight") -> Tensor:
    if weight is None:
        return x
    factors = cast_like(x, weight)
    if not broadcasts_to(factors.shape, x.shape):
        raise ValueError(
            f"{name}: a {argument} of shape {factors.shape} does not broadcast to the input's "
            f"shape {x.shape}."
        )
    return x * factors


def _read_reduction(
    name: str, size_average: object, reduce: object, reduction: str, *extra: str
) -> str:
    if size_average is not None or reduce is not None:
        raise NotImplementedError(f"{name}: in place of size_average and reduce, pass reduction=.")
    if reduction not in (known := ("mean", "sum", "none", *extra)):
        raise ValueError(f"{name}: reduction must be one of {known}, got {reduction!r}.")
    return reduction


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
    return _reduced(square(x - y), _read_reduction("mse_loss", size_average, reduce, reduction))


def l1_loss(
    input: ArrayLike,
    target: ArrayLike,
    size_average: None = None,
    reduce: None = None,
    reduction: str = "mean",
) -> Tensor:
    """The absolute error."""
    x, y = _read_pair("l1_loss", input, target)
    return _reduced(abs(x - y), _read_reduction("l1_loss", size_average, reduce, reduction))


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
    if not delta > 0:
        raise ValueError(f"huber_loss: delta must be above 0, got {delta}.")
    losses = _weighted("huber_loss", _huber(x - y, float(delta)), weight)
    return _reduced(losses, _read_reduction("huber_loss", None, None, reduction))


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
    if not beta >= 0:
        raise ValueError(f"{name}: beta must be at least 0, got {beta}.")
    losses = _huber(x - y, float(beta)) / float(beta) if beta else abs(x - y)
    return _reduced(losses, _read_reduction(name, size_average, reduce, reduction))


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
    reduction = _read_reduction("kl_div", size_average, reduce, reduction, "batchmean")
    p = exp(y) if log_target else y
    log_p = where(p == 0, 0, y) if log_target else log(where(p == 0, 1, p))  # 0 * log(0) is 0
    total = _reduced(_times_log(p, log_p - x), reduction)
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
    return _reduced(losses, _read_reduction(name, size_average, reduce, reduction))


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
    losses = _weighted(
        name,
        _times_log(positive, softplus(-x)) + _times_log(1 - y, softplus(x)),
        weight,
    )
    return _reduced(losses, _read_reduction(name, size_average, reduce, reduction))


def _times_log(probability: Tensor, log_term: Tensor) -> Tensor:
    """Their product, with 0 for a probability of 0 even if the logarithm is infinite."""
    return probability * where((probability == 0) & isinf(log_term), 0, log_term)


def cross_entropy(
    input: ArrayLike,
    target: ArrayLike,
    weight: ArrayLike | None = None,
    size_average: None = None,
    ignore_index: int = -100,
    reduce: None = None,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """The loss of logits, with the classes on axis 1, against labels or probabilities.

    >>> mg.nn.functional.cross_entropy([[0.0, 0.0]], [1])
    Tensor(0.69314718)
    """
    reduction = _read_reduction("cross_entropy", size_average, reduce, reduction)
    return classes.cross_entropy(
        input,
        target,
        weight,
        ignore_index=ignore_index,
        reduction=reduction,
        label_smoothing=label_smoothing,
    )


def nll_loss(
    input: ArrayLike,
    target: ArrayLike,
    weight: ArrayLike | None = None,
    size_average: None = None,
    ignore_index: int = -100,
    reduce: None = None,
    reduction: str = "mean",
) -> Tensor:
    """The loss of log-probabilities against labels."""
    reduction = _read_reduction("nll_loss", size_average, reduce, reduction)
    return classes.nll_loss(input, target, weight, ignore_index=ignore_index, reduction=reduction)


class _Loss(Layer):
    _extra_reductions: tuple[str, ...] = ()

    def __init__(
        self, size_average: None = None, reduce: None = None, reduction: str = "mean"
    ) -> None:
        super().__init__()
        name, extra = type(self).__name__, self._extra_reductions
        self.reduction = _read_reduction(name, size_average, reduce, reduction, *extra)


class MSELoss(_Loss):
    """`mse_loss` as a layer."""

    def forward(self, input: ArrayLike, target: ArrayLike) -> Tensor:
        return mse_loss(input, target, reduction=self.reduction)


class L1Loss(_Loss):
    """`l1_loss` as a layer."""

    def forward(self, input: ArrayLike, target: ArrayLike) -> Tensor:
        return l1_loss(input, target, reduction=self.reduction)


class HuberLoss(_Loss):
    """`huber_loss` as a layer."""

    def __init__(self, reduction: str = "mean", delta: float = 1.0) -> None:
        super().__init__(reduction=reduction)
        self.delta = delta

    def forward(self, input: ArrayLike, target: ArrayLike) -> Tensor:
        return huber_loss(input, target, self.reduction, self.delta)


class SmoothL1Loss(_Loss):
    """`smooth_l1_loss` as a layer."""

    def __init__(
        self,
        size_average: None = None,
        reduce: None = None,
        reduction: str = "mean",
        beta: float = 1.0,
    ) -> None:
        super().__init__(size_average, reduce, reduction)
        self.beta = beta

    def forward(self, input: ArrayLike, target: ArrayLike) -> Tensor:
        return smooth_l1_loss(input, target, reduction=self.reduction, beta=self.beta)


class KLDivLoss(_Loss):
    """`kl_div` as a layer."""

    _extra_reductions = ("batchmean",)

    def __init__(
        self,
        size_average: None = None,
        reduce: None = None,
        reduction: str = "mean",
        log_target: bool = False,
    ) -> None:
        super().__init__(size_average, reduce, reduction)
        self.log_target = log_target

    def forward(self, input: ArrayLike, target: ArrayLike) -> Tensor:
        return kl_div(input, target, reduction=self.reduction, log_target=self.log_target)


class BCELoss(_Loss):
    """`binary_cross_entropy` as a layer."""

    weight: Tensor | None

    def __init__(
        self,
        weight: ArrayLike | None = None,
        size_average: None = None,
        reduce: None = None,
        reduction: str = "mean",
    ) -> None:
        super().__init__(size_average, reduce, reduction)
        self.register_buffer("weight", weight)

    def forward(self, input: ArrayLike, target: ArrayLike) -> Tensor:
        return binary_cross_entropy(input, target, self.weight, reduction=self.reduction)


class BCEWithLogitsLoss(_Loss):
    """`binary_cross_entropy_with_logits` as a layer."""

    weight: Tensor | None
    pos_weight: Tensor | None

    def __init__(
        self,
        weight: ArrayLike | None = None,
        size_average: None = None,
        reduce: None = None,
        reduction: str = "mean",
        pos_weight: ArrayLike | None = None,
    ) -> None:
        super().__init__(size_average, reduce, reduction)
        self.register_buffer("weight", weight)
        self.register_buffer("pos_weight", pos_weight)

    def forward(self, input: ArrayLike, target: ArrayLike) -> Tensor:
        return binary_cross_entropy_with_logits(
            input, target, self.weight, reduction=self.reduction, pos_weight=self.pos_weight
        )


class _ClassLoss(_Loss):
    weight: Tensor | None

    def __init__(
        self,
        weight: ArrayLike | None = None,
        size_average: None = None,
        ignore_index: int = -100,
        reduce: None = None,
        reduction: str = "mean",
    ) -> None:
        super().__init__(size_average, reduce, reduction)
        self.register_buffer("weight", weight)
        self.ignore_index = ignore_index


class NLLLoss(_ClassLoss):
    """`nll_loss` as a layer."""

    def forward(self, input: ArrayLike, target: ArrayLike) -> Tensor:
        return nll_loss(
            input, target, self.weight, ignore_index=self.ignore_index, reduction=self.reduction
        )


class CrossEntropyLoss(_ClassLoss):
    """`cross_entropy` as a layer."""

    def __init__(
        self,
        weight: ArrayLike | None = None,
        size_average: None = None,
        ignore_index: int = -100,
        reduce: None = None,
        reduction: str = "mean",
        label_smoothing: float = 0.0,
    ) -> None:
        super().__init__(weight, size_average, ignore_index, reduce, reduction)
        self.label_smoothing = label_smoothing

    def forward(self, input: ArrayLike, target: ArrayLike) -> Tensor:
        return classes.cross_entropy(
            input,
            target,
            self.weight,
            ignore_index=self.ignore_index,
            reduction=self.reduction,
            label_smoothing=self.label_smoothing,
        )
