"""A shortcut for backward rules that are themselves ops."""

from typing import Any

import numpy as np

from minigrad.autograd.op import Array, Op


def apply(rule: Op, grad: Array, *inputs: Array, **settings: Any) -> Array:
    """`rule(grad, ...)`. On plain arrays there is nothing to record, so only its forward runs."""
    return (rule.forward if type(grad) is np.ndarray else rule)(grad, *inputs, **settings)
