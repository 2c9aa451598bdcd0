"""relu and relu6: clamps whose gradient is zero on their limits as well as beyond them."""

import numpy as np

from minigrad.autograd.op import Array, op
from minigrad.autograd.spec import Size, Spec
from minigrad.kernels import Kernels, choose
from minigrad.kernels import numpy as numpy_kernels
from minigrad.kernels.protocol import Limits

LIMITS: dict[str, Limits] = {"relu": (0, np.inf), "relu6": (0, 6), "relu1": (-1, 1)}


def comparisons(limits: Limits) -> int:
    """The FLOPs that one element takes, forward or backward."""
    return 1 if limits[1] == np.inf else 2


def _clamp(x: Array, limits: Limits) -> tuple[Array, Kernels]:
    """The result, and the kernels that made it, which its gradient is to use as well."""
    x = np.asarray(x)
    kernels = choose(x.size, x.dtype) if x.dtype.kind == "f" else numpy_kernels
    return kernels.clamp(x, limits), kernels


def _clamp_backward(grad: Array, out: Array, limits: Limits, kernels: Kernels) -> Array:
    if type(grad) is np.ndarray:
        return kernels.clamp_grad(grad, out, limits)
    return clamp_grad(grad, out, limits=limits)


@op(elementwise=True, flops=1, saves=True, keeps=("out",))
def relu(x: Array) -> tuple[Array, Kernels]:
    """`max(x, 0)`. Its gradient at 0 is 0.

    >>> mg.relu([-1.0, 2.0])
    Tensor([0., 2.])
    """
    return _clamp(x, LIMITS["relu"])


@relu.backward("x")
def relu_backward(grad: Array, out: Array, x: Array, *, saved: Kernels) -> Array:
    return _clamp_backward(grad, out, LIMITS["relu"], saved)


@op(elementwise=True, flops=2, saves=True, keeps=("out",))
def relu6(x: Array) -> tuple[Array, Kernels]:
    """`x` held between 0 and 6. Its gradient at both is 0.

    >>> mg.relu6([-1.0, 2.0, 7.0])
    Tensor([0., 2., 6.])
    """
    return _clamp(x, LIMITS["relu6"])


@relu6.backward("x")
def relu6_backward(grad: Array, out: Array, x: Array, *, saved: Kernels) -> Array:
    return _clamp_backward(grad, out, LIMITS["relu6"], saved)


@relu.shape
@relu6.shape
def clamp_shape(x: Spec) -> tuple[Spec, None]:
    return Spec(x.shape, np.result_type(x.dtype, 0)), None


@op(elementwise=True, keeps=("clamped",))
def clamp_grad(x: Array, clamped: Array, *, limits: Limits) -> Array:
    """`x` where `clamped` lies strictly between the limits, and zero where it sits on one."""
    return numpy_kernels.clamp_grad(x, clamped, limits)


@clamp_grad.backward("x")
def clamp_grad_backward_x(
    grad: Array, out: Array, x: Array, clamped: Array, *, limits: Limits
) -> Array:
    return clamp_grad(grad, clamped, limits=limits)


@clamp_grad.backward("clamped")
def clamp_grad_backward_clamped(
    grad: Array, out: Array, x: Array, clamped: Array, *, limits: Limits
) -> Array:
    return np.zeros_like(grad)


@clamp_grad.cost
def clamp_grad_cost(out: Spec, x: Spec, clamped: Spec, *, limits: Limits) -> Size:
    return comparisons(limits) * out.size
