"""Stopping at values that are not finite. These are ops, so a compiled step stops too."""

from collections.abc import Iterable

import numpy as np

from minigrad.compiler.formula import refuse
from minigrad.engine import Array, Tensor, upkeep
from minigrad.ops.registry import like_input, op


class NotFinite(Exception):
    """Its argument is a loss that is NaN or infinite."""


@op(counted=False)
def first_gradient(loss: Array) -> Array:
    """The gradient that the sweep starts from."""
    refuse(~np.isfinite(loss), lambda: NotFinite(loss.item()))
    return np.ones_like(loss)


first_gradient.shape(like_input)


@op(elementwise=True, counted=False, keeps=())
def refuse_nan(has_nan: Array) -> Array:
    refuse(has_nan, FloatingPointError)
    return has_nan


def stop_at_nan(tensors: Iterable[Tensor]) -> None:
    """For a NaN that the plain function may avoid. `jit` then makes the call again, plain."""
    with upkeep():
        for x in tensors:
            refuse_nan(np.isnan(x).any())
