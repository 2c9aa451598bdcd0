"""Constructors. While estimating they give stand-ins, and allocate nothing."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from minigrad.autograd.modes import generator, modes
from minigrad.autograd.op import Array
from minigrad.autograd.registry import implements
from minigrad.autograd.spec import Shape, Size, Spec, check_dtype, is_open
from minigrad.autograd.tensor import Tensor, as_tensor, wrap

if TYPE_CHECKING:
    from numpy.typing import DTypeLike


def read_shape(name: str, shape: Any, least: int = 0, what: str = "a shape") -> Shape:
    """One size, or a sequence of them, as a tuple."""
    sizes = shape if isinstance(shape, (tuple, list)) or np.ndim(shape) else (shape,)
    if not all(is_open(n) or hasattr(n, "__index__") for n in sizes):
        raise TypeError(f"{name}: {what} is an int or a tuple of ints, got {shape!r}.")
    sizes = tuple(n if is_open(n) else n.__index__() for n in sizes)
    if any(not is_open(n) and n < least for n in sizes):
        raise ValueError(f"{name}: {what} cannot go below {least}, got {sizes}.")
    return sizes


def create(
    name: str,
    shape: Any,
    dtype: DTypeLike | None,
    fill: Callable[[Shape, np.dtype[Any]], Array],
    requires_grad: bool = False,
) -> Tensor:
    """A new leaf holding `fill(shape, dtype)`, or a stand-in for it."""
    if isinstance(dtype, int):
        raise TypeError(f"{name}: give the shape as one tuple, as in {name}(({shape}, {dtype})).")
    shape, dtype = read_shape(name, shape), np.dtype(dtype)
    check_dtype(name, dtype, requires_grad)
    tensor = wrap(
        Spec(shape, dtype) if modes.shapes_only else np.asarray(fill(shape, dtype), dtype)
    )
    tensor._requires_grad = bool(requires_grad)
    return tensor


def zeros(shape: Any, dtype: DTypeLike | None = None, requires_grad: bool = False) -> Tensor:
    """Zeros; float64 unless told otherwise.

    >>> mg.zeros((1, 2), "float32")
    Tensor([[0., 0.]], dtype=float32)
    """
    return create("zeros", shape, dtype, np.zeros, requires_grad)


def ones(shape: Any, dtype: DTypeLike | None = None, requires_grad: bool = False) -> Tensor:
    """Ones; float64 unless told otherwise."""
    return create("ones", shape, dtype, np.ones, requires_grad)


def full(
    shape: Any, fill_value: Any, dtype: DTypeLike | None = None, requires_grad: bool = False
) -> Tensor:
    """Copies of `fill_value`, whose dtype is the default."""
    dtype = as_tensor(fill_value).dtype if dtype is None else dtype
    if isinstance(fill_value, Tensor) and not requires_grad:  # gradients flow back to it
        stretched: Any = np.broadcast_to(fill_value, read_shape("full", shape))
        return as_tensor(stretched.astype(dtype))
    return create(
        "full", shape, dtype, lambda s, d: np.full(s, np.asarray(fill_value), d), requires_grad
    )


def eye(
    N: Size,
    M: Size | None = None,
    k: int = 0,
    dtype: DTypeLike | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """An N by M matrix with ones on diagonal `k`."""
    shape = (N, N if M is None else M)
    return create("eye", shape, dtype, lambda s, d: np.eye(s[0], s[1], k, d), requires_grad)


def arange(
    start: Any,
    stop: Any = None,
    step: Any = 1,
    dtype: DTypeLike | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """Numbers from `start` up to, but not including, `stop`.

    >>> mg.arange(3)
    Tensor([0, 1, 2])
    """
    start, stop = (0, start) if stop is None else (start, stop)
    if step == 0:
        raise ValueError("arange: the step must not be 0.")
    if not modes.shapes_only:
        return Tensor(np.arange(start, stop, step, dtype=dtype), requires_grad)
    span = stop - start
    length = -(-span // step) if is_open(span) else max(math.ceil(span / step), 0)
    if dtype is None:
        dtype = np.result_type(int, *(n for n in (start, stop, step) if not is_open(n)))
    return zeros(length, dtype, requires_grad)


def linspace(
    start: float,
    stop: float,
    num: Size = 50,
    endpoint: bool = True,
    dtype: DTypeLike | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """`num` evenly spaced numbers from `start` to `stop`."""
    ends = np.asarray(start), np.asarray(stop)
    shape = (num, *np.broadcast(*ends).shape)
    dtype = np.result_type(start, stop, 0.0) if dtype is None and len(shape) == 1 else dtype
    return create(
        "linspace",
        shape,
        dtype,
        lambda s, d: np.linspace(*ends, num, endpoint, dtype=d),
        requires_grad,
    )


def rand(shape: Any = (), dtype: DTypeLike | None = None, requires_grad: bool = False) -> Tensor:
    """Uniform draws from [0, 1), fixed by `mg.manual_seed`."""

    def draw(shape: Shape, dtype: np.dtype[Any]) -> Array:
        if _floating("rand", dtype) == np.float16:  # rounding a finer draw could give 1
            return generator().integers(2**11, size=shape) / 2**11
        return generator().random(shape, dtype)

    return create("rand", shape, dtype, draw, requires_grad)


def randn(shape: Any = (), dtype: DTypeLike | None = None, requires_grad: bool = False) -> Tensor:
    """Draws from the standard normal distribution, fixed by `mg.manual_seed`."""

    def draw(shape: Shape, dtype: np.dtype[Any]) -> Array:
        return generator().standard_normal(shape, np.promote_types(_floating("randn", dtype), "f4"))

    return create("randn", shape, dtype, draw, requires_grad)


def _floating(name: str, dtype: np.dtype[Any]) -> np.dtype[Any]:
    if dtype.kind != "f":
        raise TypeError(f"{name}: expected a float dtype, got {dtype}.")
    return dtype


def _like(a: Array, dtype: DTypeLike | None) -> tuple[Shape, DTypeLike]:
    a = a if hasattr(a, "dtype") else np.asarray(a)
    return a.shape, a.dtype if dtype is None else dtype


@implements(np.zeros_like)
def zeros_like(a: Array, dtype: DTypeLike | None = None, requires_grad: bool = False) -> Tensor:
    """Zeros with the shape and dtype of `a`."""
    return zeros(*_like(a, dtype), requires_grad)


@implements(np.ones_like)
def ones_like(a: Array, dtype: DTypeLike | None = None, requires_grad: bool = False) -> Tensor:
    """Ones with the shape and dtype of `a`."""
    return ones(*_like(a, dtype), requires_grad)


@implements(np.full_like)
def full_like(
    a: Array, fill_value: Any, dtype: DTypeLike | None = None, requires_grad: bool = False
) -> Tensor:
    """Copies of `fill_value` with the shape and dtype of `a`."""
    shape, dtype = _like(a, dtype)
    return full(shape, fill_value, dtype, requires_grad)


def rand_like(a: Array, dtype: DTypeLike | None = None, requires_grad: bool = False) -> Tensor:
    """Uniform draws with the shape and dtype of `a`."""
    return rand(*_like(a, dtype), requires_grad)


def randn_like(a: Array, dtype: DTypeLike | None = None, requires_grad: bool = False) -> Tensor:
    """Normal draws with the shape and dtype of `a`."""
    return randn(*_like(a, dtype), requires_grad)
