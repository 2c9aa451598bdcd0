"""Sums of products: the one primitive behind matrix products, convolutions and their gradients."""

import numpy as np

from minigrad.compiler.expr import Expr, Ints, elementwise, fall_back_unless, where
from minigrad.compiler.target import current_build
from minigrad.compiler.views import broadcast


def contract(a: Expr, b: Expr, axes: Ints, gate: Expr | None = None) -> Expr:
    """`(a * b).sum(axes)`. For what a `gate` leaves out, see `Target.product`."""
    fall_back_unless(a.dtype == b.dtype and a.dtype.char in "fd")
    shape = np.broadcast_shapes(a.shape, b.shape)
    a, b, summed = broadcast(a, shape), broadcast(b, shape), [i for i in axes if shape[i] > 1]
    gate = None if gate is None else broadcast(gate, shape)
    result = current_build().target.product(a, b, summed, gate)
    if result is None:
        products = elementwise("multiply", a, b)
        return (products if gate is None else where(gate, products, 0)).sum(axes)
    return result.reshape([n for i, n in enumerate(shape) if i not in axes])
