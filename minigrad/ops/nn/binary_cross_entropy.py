"""The cross-entropy of probabilities. As in PyTorch, it and its slope stay finite at 0 and 1."""

import numpy as np

from minigrad.compiler.formula import refuse
from minigrad.engine import Array
from minigrad.ops.registry import op


def _check_range(name: str, values: Array, mend: str = "") -> None:
    def error() -> ValueError:
        first = np.extract(is_bad, values)[0]
        return ValueError(f"the {name} must be from 0 to 1, but it holds {first}{mend}.")

    refuse(is_bad := (values < 0) | (values > 1), error)


@op(elementwise=True, flops=10)
def binary_cross_entropy(x: Array, target: Array) -> Array:
    _check_range("input", x, ": for logits use BCEWithLogitsLoss")
    _check_range("target", target)
    with np.errstate(divide="ignore"):
        yes, no = np.maximum(np.log(x), -100), np.maximum(np.log1p(-x), -100)
    return 0 - target * yes - (1 - target) * no  # starting from 0 avoids a result of -0


@binary_cross_entropy.backward("x")
def binary_cross_entropy_backward_x(grad: Array, out: Array, x: Array, target: Array) -> Array:
    least = max(1e-12, float(np.finfo(x.dtype).tiny))
    return grad * (x - target) / np.maximum(x * (1 - x), least)


@binary_cross_entropy.backward("target")
def binary_cross_entropy_backward_target(grad: Array, out: Array, x: Array, target: Array) -> Array:
    return grad * (binary_cross_entropy(x, 1.0) - binary_cross_entropy(x, 0.0))  # it is linear
