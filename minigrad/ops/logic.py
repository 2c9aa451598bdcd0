"""Comparisons, logic and rounding: elementwise ops that are flat wherever they have a slope."""

from typing import TYPE_CHECKING, Any

import numpy as np

from minigrad.engine import Array, ArrayLike, Op, Tensor
from minigrad.ops.registry import implemented, implements, op
from minigrad.ops.ufuncs import binary, unary


def _flat(ufunc: np.ufunc) -> Op[..., Tensor]:
    """A NumPy ufunc as an op whose gradient is zero. Bools and ints never ask for one."""
    make = unary if ufunc.nin == 1 else binary
    flat = make(ufunc, f"As `np.{ufunc.__name__}`.", keeps=())
    for name in flat.signature.inputs:
        flat.backward(name)(flat_backward)
    return flat


def flat_backward(grad: Array, out: Array, *inputs: Array, **settings: Any) -> Array:
    return np.zeros_like(grad)


equal = _flat(np.equal)
not_equal = _flat(np.not_equal)
less = _flat(np.less)
less_equal = _flat(np.less_equal)
greater = _flat(np.greater)
greater_equal = _flat(np.greater_equal)
isnan = _flat(np.isnan)
isinf = _flat(np.isinf)
isfinite = _flat(np.isfinite)

logical_and = _flat(np.logical_and)
logical_or = _flat(np.logical_or)
logical_xor = _flat(np.logical_xor)
logical_not = _flat(np.logical_not)
bitwise_and = _flat(np.bitwise_and)
bitwise_or = _flat(np.bitwise_or)
bitwise_xor = _flat(np.bitwise_xor)
invert = _flat(np.invert)

sign = _flat(np.sign)
floor = _flat(np.floor)
ceil = _flat(np.ceil)
trunc = _flat(np.trunc)
rint = _flat(np.rint)
floor_divide = _flat(np.floor_divide)


@op(elementwise=True, flops=1, keeps=())
def round_op(x: Array, *, decimals: int) -> Array:
    return np.round(x, decimals)


round_op.backward("x")(flat_backward)
ROUNDING_OPS = (floor, ceil, trunc, rint, floor_divide, round_op)  # their results are stairs


@implements(np.round, np.around)
def round(a: ArrayLike, decimals: int = 0) -> Tensor:
    """The nearest number with so many decimals; halves go to the even neighbour."""
    return round_op(a, decimals=decimals)


if not TYPE_CHECKING:
    __all__ = implemented(globals(), bitwise_and, bitwise_or, bitwise_xor, invert, trunc, rint)
