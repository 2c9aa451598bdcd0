"""Stopping a training step whose loss is not finite. It is an op, so a staged step stops too."""

import numpy as np

from minigrad.compiler.formula import refuse
from minigrad.engine import Array, Op, Tensor
from minigrad.ops.formula_op import FormulaOp
from minigrad.ops.registry import like_input


class NotFinite(Exception):
    """Its argument is a loss that is NaN or infinite."""


def _ones_if_finite(loss: Array) -> Array:
    """The gradient that the sweep starts from."""
    refuse(~np.isfinite(loss), lambda: NotFinite(loss.item()))
    return np.ones_like(loss)


first_gradient: Op[[Tensor], Tensor] = FormulaOp(_ones_if_finite, "ones_if_finite", counted=False)
first_gradient.shape(like_input)
