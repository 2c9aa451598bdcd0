"""A dense layer that runs at every step of a sequence.

The gradient of its weight is a sum of one thin product per step. Laid side by side, their factors
give that sum in one large product, which is much quicker.
"""

from minigrad.autograd.rules import SparseGradient
from minigrad.engine import Array, context
from minigrad.kernels import concatenate
from minigrad.ops.matmul import as_rows
from minigrad.ops.nn import linear
from minigrad.ops.registry import renamed


class Factors(SparseGradient):
    """The sum of `grad.T @ x` over the steps, not yet multiplied out."""

    def __init__(self, weight: Array, grad: Array, x: Array) -> None:
        self.shape, self.dtype, self.grads, self.xs = weight.shape, weight.dtype, [grad], [x]
        self.module = context.module

    def __add__(self, other: Array) -> Array:
        if not isinstance(other, Factors):
            return self.dense() + other
        self.grads += other.grads
        self.xs += other.xs
        return self

    __radd__ = __add__

    def astype(self, dtype: str) -> "Factors":
        """Its one product adds in at least float32 anyway."""
        return self

    def dense(self) -> Array:
        return linear.linear_op(concatenate(self.grads).T, concatenate(self.xs).T, None)


def weight_gradient(grad: Array, out: Array, x: Array, weight: Array, bias: Array) -> Factors:
    return Factors(weight, as_rows(grad), as_rows(x))


recurrent_linear = renamed(linear.linear_op, "recurrent_linear")
recurrent_linear.backward("weight")(weight_gradient)
