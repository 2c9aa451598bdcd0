"""Dropout: zeroing values at random while training."""

from typing import Any

import numpy as np

from minigrad.engine import ArrayLike, Shape, Tensor, as_constant, as_tensor, ensure_record, upkeep
from minigrad.frontend import require
from minigrad.nn.activation import maybe_inplace
from minigrad.nn.function_layer import FunctionLayer
from minigrad.nn.layer import shape_error
from minigrad.ops.functions import rand

__all__ = ["Dropout", "Dropout2d"]


def read_probability(name: str, p: float) -> float:
    require(name, 0 <= p <= 1, "the probability of dropping", "in [0, 1]", p)
    return float(p)


def dropout(
    input: ArrayLike, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    """Zero each value with probability `p`, and scale up the others to keep the mean.

    >>> sorted(set(mg.nn.functional.dropout(mg.ones(100), 0.75).tolist()))
    [0.0, 4.0]
    """
    x = as_tensor(input)
    return _drop(x, x.shape, read_probability("dropout", p), training, inplace)


def dropout2d(
    input: ArrayLike, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    """`dropout` of whole channels, in (N, C, H, W). As in PyTorch, three axes are (N, C, L)."""
    x = as_tensor(input)
    if x.ndim not in (3, 4):
        raise shape_error("dropout2d", "(N, C, H, W)", x, "For features use dropout.")
    draws = (*x.shape[:2], *[1] * (x.ndim - 2))
    return _drop(x, draws, read_probability("dropout2d", p), training, inplace)


def _drop(x: Tensor, draws: Shape, p: float, training: bool, inplace: bool) -> Tensor:
    if not training or p == 0:
        return x
    with upkeep():
        # Drawn in one dtype for all, so that a check in float64 sees the mask of a float32 run.
        kept = (rand(draws, np.float32) >= p).to(x.device)
        factors = kept * np.result_type(x.dtype, 0.0).type(1 / (1 - p) if p < 1 else 0)
        ensure_record(factors)  # a leaf that is made as upkeep counts towards peak memory
    return maybe_inplace(x, x * as_constant(factors), inplace)


class _Dropout(FunctionLayer):
    def _check(self, settings: dict[str, Any]) -> None:
        self.p = read_probability(type(self).__name__, settings["p"])

    def extra_repr(self) -> str:
        return f"p={self.p}" + (", inplace=True" if self.inplace else "")


class Dropout(_Dropout, function=dropout):
    """`dropout` in training mode, and nothing in evaluation mode."""


class Dropout2d(_Dropout, function=dropout2d):
    """`dropout2d` in training mode, and nothing in evaluation mode."""
