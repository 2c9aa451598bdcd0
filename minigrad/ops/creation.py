"""Constructors. They are ops with no inputs, so while staging they allocate nothing."""

import math
import os
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from minigrad.autograd import spec
from minigrad.autograd.context import upkeep
from minigrad.autograd.convert import join_tensors
from minigrad.autograd.device import CPU, device_of, read_device, to_device
from minigrad.autograd.open_size import as_size
from minigrad.autograd.spec import DType, Shape, Size, Spec, check_dtype, is_open
from minigrad.autograd.tensor import Tensor, as_constant, constant_if
from minigrad.engine import Array, ArrayLike, Settings, array_of, as_tensor, context, to_array, wrap
from minigrad.kernels import smaller
from minigrad.ops.formula_op import FormulaOp
from minigrad.ops.registry import Sizes, implements, like_input, op

__all__ = ["arange", "eye", "full", "linspace", "ones", "zeros"]
__all__ += ["full_like", "ones_like", "zeros_like"]


def read_shape(name: str, shape: Any, least: int = 0, what: str = "a shape") -> Shape:
    """One size, or a sequence of them, as a tuple."""
    is_list = isinstance(shape, (tuple, list)) or (type(shape) is not int and np.ndim(shape))
    sizes = shape if is_list else (shape,)
    try:
        sizes = tuple([n if type(n) is int else _read_size(n) for n in sizes])
    except AttributeError:
        raise TypeError(f"{name}: {what} is an int or a tuple of ints, got {shape!r}.") from None
    for n in sizes:
        if not (spec.at_least(n, least) if is_open(n) else n >= least):
            raise ValueError(f"{name}: {what} cannot go below {least}, got {sizes}.")
    return sizes


def _read_size(n: Any) -> Size:
    return n if is_open(n := as_size(n)) else n.__index__()


def check_fits(name: str, shape: Shape, dtype: np.dtype[Any]) -> None:
    """Refuse a result that is built piece by piece, and would run out of memory only at the end."""
    is_told = hasattr(os, "sysconf")  # Windows does not tell
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") if is_told else 2**40
    if context.interpreter.has_values and (needed := math.prod(shape) * dtype.itemsize) > memory:
        size = f"{needed / 2**30:,.0f} GiB, which is more memory than this machine has"
        raise MemoryError(f"{name}: the result, of shape {shape}, would take {size}.")


def source(forward: Callable[..., Array], has_effects: bool = False) -> FormulaOp[..., Tensor]:
    """An uncounted op that makes an array of the `shape` and `dtype` among its settings."""
    made = op(counted=False, has_effects=has_effects)(forward)
    made.shape(lambda *inputs, shape, dtype, **settings: Spec(shape, dtype))
    return made


def create(
    name: str,
    make: Callable[..., Tensor],
    shape: Sizes,
    dtype: DType,
    requires_grad: bool = False,
    device: str | None = None,
    floats_only: bool = False,
) -> Tensor:
    """A new leaf from `make(shape=, dtype=)`, once those are checked."""
    shape, dtype = read_shape(name, shape), np.dtype(dtype)
    check_dtype(name, dtype, requires_grad)
    if floats_only and dtype.kind != "f":
        raise TypeError(f"{name}: expected a float dtype, got {dtype}.")
    device, made = read_device(name, device), make(shape=shape, dtype=dtype)
    made = made if device == CPU else to(made, device)
    return wrap(array_of(made), requires_grad=bool(requires_grad))


class _Move(FormulaOp[..., Tensor]):
    def run(self, values: Sequence[Any], settings: Settings) -> tuple[Any, Any]:
        return to_device(values[0], settings["device"]), None


def _unmoved(x: Array, *, device: str) -> Array:
    """A program has all its values on one device, and moves only its inputs and outputs."""
    return x


to_op = _Move(_unmoved, "to", elementwise=True, counted=False, keeps=())
to_op.backward("x")(lambda grad, out, x, device: grad)  # the engine moves it
to_op.shape(like_input)


def to(self: Tensor, device: str) -> Tensor:
    """A copy on "cpu" or "cuda" that gradients flow through, unless it is there already."""
    device = read_device("to", device)
    return self if device == self.device else to_op(self, device=device)


@source
def full_op(value: Array, *, shape: Shape, dtype: np.dtype[Any]) -> Array:
    is_zero = type(value) is int and value == 0  # the system has zeros ready
    return np.zeros(shape, dtype) if is_zero else np.full(shape, value, dtype)


@source
def arange_op(*, ends: tuple[Any, Any, Any], shape: Shape, dtype: np.dtype[Any]) -> Array:
    return np.arange(*ends, dtype=dtype)


@source
def eye_op(*, k: int, shape: Shape, dtype: np.dtype[Any]) -> Array:
    return np.eye(shape[0], shape[1], k, dtype)


@source
def tri(*, k: int, shape: Shape, dtype: np.dtype[Any]) -> Array:
    """Ones on and below diagonal `k`."""
    return np.tri(shape[0], shape[1], k, dtype)


def zeros(
    shape: Sizes, dtype: DType = None, requires_grad: bool = False, *, device: str | None = None
) -> Tensor:
    """Zeros; float64 unless told otherwise.

    >>> mg.zeros((1, 2), "float32")
    Tensor([[0., 0.]], dtype=float32)
    """
    return create("zeros", partial(full_op, 0), shape, dtype, requires_grad, device)


def ones(
    shape: Sizes, dtype: DType = None, requires_grad: bool = False, *, device: str | None = None
) -> Tensor:
    """Ones; float64 unless told otherwise."""
    return create("ones", partial(full_op, 1), shape, dtype, requires_grad, device)


def full(
    shape: Sizes,
    fill_value: ArrayLike,
    dtype: DType = None,
    requires_grad: bool = False,
    *,
    device: str | None = None,
) -> Tensor:
    """Copies of `fill_value`, whose dtype is the default."""
    dtype = as_tensor(fill_value).dtype if dtype is None else dtype
    if isinstance(fill_value := join_tensors(fill_value), Tensor) and not requires_grad:
        stretched: Any = np.broadcast_to(fill_value, read_shape("full", shape))
        return as_tensor(stretched.astype(dtype)).to(device or fill_value.device)
    make = partial(full_op, to_array("full", fill_value))
    return create("full", make, shape, dtype, requires_grad, device)


def eye(
    N: Size,
    M: Size | None = None,
    k: int = 0,
    dtype: DType = None,
    requires_grad: bool = False,
    *,
    device: str | None = None,
) -> Tensor:
    """An N by M matrix with ones on diagonal `k`."""
    shape = (N, N if M is None else M)
    return create("eye", partial(eye_op, k=k), shape, dtype, requires_grad, device)


def arange(
    start: float | Tensor,
    stop: float | Tensor | None = None,
    step: float | Tensor = 1,
    dtype: DType = None,
    requires_grad: bool = False,
    *,
    device: str | None = None,
) -> Tensor:
    """Numbers from `start` up to, but not including, `stop`.

    >>> mg.arange(3)
    Tensor([0, 1, 2])
    """
    start, stop = (0, start) if stop is None else (start, stop)
    if step == 0:
        raise ValueError("arange: the step must not be 0.")
    given, arrays = (start, stop, step), (Tensor, np.ndarray)
    ends: Any = tuple(n.item() if isinstance(n, arrays) else as_size(n) for n in given)
    span = ends[1] - ends[0]
    length = -(-span // ends[2]) if is_open(span) else math.ceil(span / ends[2])
    length -= smaller(length, 0)
    if dtype is None:
        dtype = np.result_type(int, *(n for n in ends if not is_open(n)))
    return create("arange", partial(arange_op, ends=ends), length, dtype, requires_grad, device)


def linspace(
    start: ArrayLike,
    stop: ArrayLike,
    num: Size = 50,
    endpoint: bool = True,
    dtype: DType = None,
    requires_grad: bool = False,
    *,
    device: str | None = None,
) -> Tensor:
    """`num` evenly spaced numbers from `start` to `stop`. Gradients flow back to both."""
    start, stop = join_tensors(start), join_tensors(stop)
    as_given = (Tensor, float, int)  # a Python number widens no dtype
    given: Any = [x if isinstance(x, as_given) else to_array("linspace", x) for x in (start, stop)]
    shape = (num, *spec.broadcast(*map(np.shape, given)))
    dtype = np.result_type(*given, 0.0) if dtype is None and len(shape) == 1 else dtype
    make = partial(_between, *given, endpoint=endpoint)
    if any(isinstance(x, Tensor) for x in given) and not requires_grad:
        points = make(shape=shape, dtype=np.dtype(dtype))
        return points.to(device or points.device)
    with upkeep():
        return create("linspace", make, shape, dtype, requires_grad, device)


def _between(start: Array, stop: Array, *, shape: Shape, endpoint: bool, dtype: Any) -> Tensor:
    (num,), inexact = read_shape("linspace", shape[0], what="num"), np.result_type(start, stop, 0.0)
    steps = num - bool(endpoint) if is_open(num) else max(num - bool(endpoint), 1)
    start, stop = (as_tensor(x).astype(inexact) for x in (start, stop))
    k = as_constant(arange(num)).reshape((num,) + (1,) * (len(shape) - 1))
    points: Array = np.where(k == steps, stop, k.astype(inexact) * ((stop - start) / steps) + start)
    return as_tensor((points // 1 if dtype.kind in "iu" else points).astype(dtype))


def like(a: Any, make: Callable[..., Tensor], dtype: DType, requires_grad: bool) -> Tensor:
    """What `make` gives for the shape, the device and by default the dtype of `a`."""
    x = a if hasattr(a, "dtype") else as_tensor(a)
    options = {"dtype": x.dtype if dtype is None else dtype, "requires_grad": requires_grad}
    return constant_if(a, make(x.shape, **options, device=device_of(a)))


def zeros_like(a: ArrayLike, dtype: DType = None, requires_grad: bool = False) -> Tensor:
    """Zeros with the shape and dtype of `a`."""
    return like(a, zeros, dtype, requires_grad)


@implements(np.zeros_like)
def _numpy_zeros_like(a: Tensor, dtype: DType = None, *, shape: Sizes | None = None) -> Tensor:
    shape = a.shape if shape is None else shape
    return constant_if(a, zeros(shape, a.dtype if dtype is None else dtype, device=a.device))


@implements(np.ones_like)
def ones_like(a: ArrayLike, dtype: DType = None, requires_grad: bool = False) -> Tensor:
    """Ones with the shape and dtype of `a`."""
    return like(a, ones, dtype, requires_grad)


@implements(np.full_like)
def full_like(
    a: ArrayLike, fill_value: ArrayLike, dtype: DType = None, requires_grad: bool = False
) -> Tensor:
    """Copies of `fill_value` with the shape and dtype of `a`."""
    return like(a, partial(full, fill_value=fill_value), dtype, requires_grad)
