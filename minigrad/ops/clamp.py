"""relu and relu6: clamps whose gradient is zero on their limits as well as beyond them."""

import numpy as np

from minigrad.engine import Array, ArrayLike
from minigrad.kernels import Limits
from minigrad.ops.logic import flat_backward
from minigrad.ops.registry import by_transpose, op

__all__ = ["relu", "relu6"]

LIMITS: dict[str, Limits] = {"relu": (0, np.inf), "relu6": (0, 6), "relu1": (-1, 1)}
_INTS = {size: np.dtype(f"i{size}") for size in (1, 2, 4, 8)}


def comparisons(limits: Limits) -> int:
    """The FLOPs that one element takes, forward or backward."""
    return 1 if limits[1] == np.inf else 2


@op(elementwise=True, flops=1, keeps=("out",), selects=True, passes=2)
def relu(x: ArrayLike) -> Array:
    """`max(x, 0)`. Its gradient at 0 is 0.

    >>> mg.relu([-1.0, 2.0])
    Tensor([0., 2.])
    """
    return np.maximum(x, 0)


relu.mask_rule = lambda selected, out, x, index: selected & (out != 0)


@op(elementwise=True, flops=2, keeps=("out",), selects=True, passes=2)
def relu6(x: ArrayLike) -> Array:
    """`x` held between 0 and 6. Its gradient at both is 0.

    >>> mg.relu6([-1.0, 2.0, 7.0])
    Tensor([0., 2., 6.])
    """
    return np.clip(x, 0, 6)


relu6.mask_rule = lambda selected, out, x, index: selected & (out != 0) & (out != 6)


@op(elementwise=True, keeps=("clamped",), passes=2)
def clamp_grad(x: Array, clamped: Array, *, limits: Limits) -> Array:
    """`x` where `clamped` lies strictly between the limits, and zero where it sits on one."""
    return np.where(_on_limit(clamped, limits), 0, x)


def _on_limit(clamped: Array, limits: Limits) -> Array:
    low, high = limits
    return clamped <= low if high == np.inf else (clamped <= low) | (clamped >= high)


@clamp_grad.override("numpy")
def clamp_grad_without_branch(x: Array, clamped: Array, *, limits: Limits) -> Array:
    """`np.where` is slow when its branch is unpredictable. Bits times 0 are zero, even a NaN's."""
    if x.itemsize not in _INTS:
        return clamp_grad.forward(x, clamped, limits=limits)
    return np.multiply(x.view(_INTS[x.itemsize]), ~_on_limit(clamped, limits)).view(x.dtype)


relu.backward("x")(lambda grad, out, x: clamp_grad(grad, out, limits=LIMITS["relu"]))
relu6.backward("x")(lambda grad, out, x: clamp_grad(grad, out, limits=LIMITS["relu6"]))
clamp_grad.backward("x")(by_transpose(clamp_grad))
clamp_grad.backward("clamped")(flat_backward)
clamp_grad.cost(lambda out, x, clamped, *, limits: comparisons(limits) * out.size)
