"""relu and relu6: clamps whose gradient is zero on their limits as well as beyond them."""

import numpy as np

from minigrad.autograd.op import Array
from minigrad.autograd.spec import Size, Spec
from minigrad.kernels import choose
from minigrad.kernels.protocol import Limits
from minigrad.ops.logic import flat_backward
from minigrad.ops.registry import ArrayLike, by_transpose, op

__all__ = ["relu", "relu6"]

LIMITS: dict[str, Limits] = {"relu": (0, np.inf), "relu6": (0, 6), "relu1": (-1, 1)}


def comparisons(limits: Limits) -> int:
    """The FLOPs that one element takes, forward or backward."""
    return 1 if limits[1] == np.inf else 2


def _clamp(x: Array, limits: Limits) -> Array:
    x = np.asarray(x)
    return choose(2 * x.size, x.dtype).clamp(x, limits)


@op(elementwise=True, flops=1, keeps=("out",), selects=True)
def relu(x: ArrayLike) -> Array:
    """`max(x, 0)`. Its gradient at 0 is 0.

    >>> mg.relu([-1.0, 2.0])
    Tensor([0., 2.])
    """
    return _clamp(x, LIMITS["relu"])


@relu.backward("x")
def relu_backward(grad: Array, out: Array, x: Array) -> Array:
    return clamp_grad(grad, out, limits=LIMITS["relu"])


relu.mask_rule = lambda selected, out, x, index: selected & (out != 0)


@op(elementwise=True, flops=2, keeps=("out",), selects=True)
def relu6(x: ArrayLike) -> Array:
    """`x` held between 0 and 6. Its gradient at both is 0.

    >>> mg.relu6([-1.0, 2.0, 7.0])
    Tensor([0., 2., 6.])
    """
    return _clamp(x, LIMITS["relu6"])


@relu6.backward("x")
def relu6_backward(grad: Array, out: Array, x: Array) -> Array:
    return clamp_grad(grad, out, limits=LIMITS["relu6"])


relu6.mask_rule = lambda selected, out, x, index: selected & (out != 0) & (out != 6)


@op(elementwise=True, keeps=("clamped",))
def clamp_grad(x: Array, clamped: Array, *, limits: Limits) -> Array:
    """`x` where `clamped` lies strictly between the limits, and zero where it sits on one."""
    if x.shape != clamped.shape:
        x, clamped = np.broadcast_arrays(x, clamped)
    return choose(2 * x.size, x.dtype).clamp_grad(x, clamped.astype(x.dtype, copy=False), limits)


clamp_grad.backward("x")(by_transpose(clamp_grad))
clamp_grad.backward("clamped")(flat_backward)


@clamp_grad.cost
def clamp_grad_cost(out: Spec, x: Spec, clamped: Spec, *, limits: Limits) -> Size:
    return comparisons(limits) * out.size
