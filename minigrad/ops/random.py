"""Random draws. They are ops, so a staged function draws afresh each time that it runs."""

import copy
import functools
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from minigrad.autograd.interpreter import Interpreter, active
from minigrad.autograd.op import Array
from minigrad.autograd.spec import Shape, Spec
from minigrad.autograd.tensor import Tensor
from minigrad.ops.creation import create, like, source
from minigrad.ops.registry import ArrayLike, Sizes, op

__all__ = ["manual_seed", "rand", "rand_like", "randn", "randn_like"]


class PrivateDraws(Interpreter):
    """Its block draws from a copy of the generator, and so leaves the original as it was."""

    def __init__(self) -> None:
        self.generator = copy.deepcopy(generator())


def generator() -> np.random.Generator:
    """The source of every random draw. Threads share it."""
    private = next(active(PrivateDraws), None)
    return _shared_generator() if private is None else private.generator


@functools.cache  # made late, because importing `numpy.random` is slow
def _shared_generator() -> np.random.Generator:
    return np.random.default_rng()


@op(counted=False)
def _seed(*, n: int) -> Array:
    generator().bit_generator.state = np.random.PCG64(n).state
    return np.array(True)


_seed.shape(lambda n: Spec((), bool))


def manual_seed(n: int) -> None:
    """Fix the random draws to come: initialisation, dropout and shuffling.

    >>> mg.manual_seed(0); first = mg.rand(()).item()
    >>> mg.manual_seed(0); first == mg.rand(()).item()
    True
    """
    if not isinstance(n, (int, np.integer)):
        raise TypeError(f"manual_seed: expected an int, got {n!r}.")
    _seed(n=int(n) % 2**64)


@source
def uniform(*, shape: Shape, dtype: np.dtype[Any]) -> Array:
    if dtype == np.float16:  # rounding a finer draw could give 1
        return np.asarray(generator().integers(2**11, size=shape) / 2**11, dtype)
    return generator().random(shape, dtype)


@source
def normal(*, shape: Shape, dtype: np.dtype[Any]) -> Array:
    return np.asarray(generator().standard_normal(shape, np.promote_types(dtype, "f4")), dtype)


DRAWS = (_seed, uniform, normal)  # the ops that move the generator on


def rand(shape: Sizes = (), dtype: DTypeLike | None = None, requires_grad: bool = False) -> Tensor:
    """Uniform draws from [0, 1), fixed by `mg.manual_seed`."""
    return create("rand", uniform, shape, dtype, requires_grad, floats_only=True)


def randn(shape: Sizes = (), dtype: DTypeLike | None = None, requires_grad: bool = False) -> Tensor:
    """Draws from the standard normal distribution, fixed by `mg.manual_seed`."""
    return create("randn", normal, shape, dtype, requires_grad, floats_only=True)


def rand_like(a: ArrayLike, dtype: DTypeLike | None = None, requires_grad: bool = False) -> Tensor:
    """Uniform draws with the shape and dtype of `a`."""
    return rand(*like(a, dtype), requires_grad)


def randn_like(a: ArrayLike, dtype: DTypeLike | None = None, requires_grad: bool = False) -> Tensor:
    """Normal draws with the shape and dtype of `a`."""
    return randn(*like(a, dtype), requires_grad)
