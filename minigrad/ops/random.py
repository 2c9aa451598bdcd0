"""Random draws. They are ops, so a staged function draws afresh each time that it runs."""

import copy
import functools
import math
from typing import Any

import numpy as np

from minigrad.autograd.context import upkeep
from minigrad.autograd.interpreter import Interpreter, active
from minigrad.autograd.spec import DType
from minigrad.autograd.tensor import as_constant
from minigrad.compiler.formula import refuse
from minigrad.engine import AnyOp, Array, ArrayLike, Shape, Size, Spec, Tensor, as_tensor, is_open
from minigrad.ops.arguments import expect, require
from minigrad.ops.creation import create, like, read_shape, source
from minigrad.ops.registry import OPS, Sizes, like_input, op
from minigrad.ops.shape import batch_by_shape, read_axis

__all__ = ["categorical", "manual_seed", "permutation", "rand", "randint", "randn"]
__all__ += ["rand_like", "randn_like"]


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


@op(counted=False, has_effects=True)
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
    expect("manual_seed", isinstance(n, (int, np.integer)), "an int", n)
    _seed(n=int(n) % 2**64)


draw = functools.partial(source, has_effects=True)  # it moves the generator on


@draw
def uniform(*, shape: Shape, dtype: np.dtype[Any]) -> Array:
    if dtype == np.float16:  # rounding a finer draw could give 1
        return np.asarray(generator().integers(2**11, size=shape) / 2**11, dtype)
    return generator().random(shape, dtype)


@draw
def normal(*, shape: Shape, dtype: np.dtype[Any]) -> Array:
    return np.asarray(generator().standard_normal(shape, np.promote_types(dtype, "f4")), dtype)


@draw
def integers(*, low: Size, high: Size, shape: Shape, dtype: np.dtype[Any]) -> Array:
    return np.asarray(generator().integers(low, high, shape, dtype))


@draw
def shuffled(*, shape: Shape, dtype: np.dtype[Any]) -> Array:
    """The positions along the last axis, in a random order."""
    positions = np.broadcast_to(np.arange(shape[-1], dtype=dtype), shape)
    return generator().permuted(positions, axis=-1)


@draw
def gumbel(*, shape: Shape, dtype: np.dtype[Any]) -> Array:
    return np.asarray(generator().gumbel(size=shape), dtype)


@draw
def truncated_normal(*, low: float, high: float, shape: Shape, dtype: np.dtype[Any]) -> Array:
    """By rejection of uniform draws, which works in a far tail or a narrow range too."""
    peak = min(max(low, 0.0), high)
    reach = math.sqrt(peak**2 + 80)  # beyond it, the density is below 1e-17 of that at the peak
    out, missing = np.empty(shape, dtype), np.arange(math.prod(shape))
    while missing.size:
        x = generator().uniform(max(low, -reach), min(high, reach), missing.size)
        is_kept = generator().random(missing.size) < np.exp((peak - x) * (peak + x) / 2)
        out.flat[missing[is_kept]], missing = x[is_kept], missing[~is_kept]
    return out


@op(counted=False, has_effects=True)
def log_gamma(concentration: Array) -> Array:
    """The log of a gamma draw. The draw itself would round to 0 at a small concentration."""
    larger = np.log(generator().standard_gamma(concentration + 1.0))
    shrinkage = generator().standard_exponential(concentration.shape) / concentration
    return np.asarray(larger - shrinkage, concentration.dtype)


@op(counted=False, has_effects=True)
def poisson(rate: Array) -> Array:
    return np.asarray(generator().poisson(rate), rate.dtype)


# The ops that move the generator on. Under `vmap`, each example has its own draws.
DRAWS: list[AnyOp] = [each for each in OPS if each.has_effects]
for _draw in uniform, normal, integers, shuffled, gumbel, truncated_normal:
    _draw.batch(batch_by_shape)
for _draw in log_gamma, poisson:
    _draw.batch(lambda call: call.run(call.whole(0)))
    _draw.shape(like_input)


def rand(
    shape: Sizes = (),
    dtype: DType = None,
    requires_grad: bool = False,
    *,
    device: str | None = None,
) -> Tensor:
    """Uniform draws from [0, 1), fixed by `mg.manual_seed`."""
    return create("rand", uniform, shape, dtype, requires_grad, device, floats_only=True)


def randn(
    shape: Sizes = (),
    dtype: DType = None,
    requires_grad: bool = False,
    *,
    device: str | None = None,
) -> Tensor:
    """Draws from the standard normal distribution, fixed by `mg.manual_seed`."""
    return create("randn", normal, shape, dtype, requires_grad, device, floats_only=True)


def rand_like(a: ArrayLike, dtype: DType = None, requires_grad: bool = False) -> Tensor:
    """Uniform draws with the shape and dtype of `a`."""
    return like(a, rand, dtype, requires_grad)


def randn_like(a: ArrayLike, dtype: DType = None, requires_grad: bool = False) -> Tensor:
    """Normal draws with the shape and dtype of `a`."""
    return like(a, randn, dtype, requires_grad)


def randint(
    low: Size, high: Size | None = None, shape: Sizes = (), *, device: str | None = None
) -> Tensor:
    """Uniform draws of int64 from `low` up to, but not including, `high`; or from 0 up to `low`.

    >>> mg.randint(3, 4, shape=2)
    Tensor([3, 3])
    """
    ends = (0, low) if high is None else (low, high)
    are_ints = all(is_open(n) or isinstance(n, (int, np.integer)) for n in ends)
    expect("randint", are_ints, "ints as low and high, as in randint(0, 10, shape)", ends)
    low, high = (n if is_open(n) else int(n) for n in ends)
    require("randint", is_open(high - low) or low < high, "low", f"below high, {high}", low)
    make = functools.partial(integers, low=low, high=high)
    return create("randint", make, shape, np.int64, device=device)


def permutation(x: ArrayLike | Size) -> Tensor:
    """The rows of `x` in a random order or, for an int, those of `arange(x)`.

    >>> sorted(mg.permutation(3).tolist())
    [0, 1, 2]
    """
    if is_open(x) or isinstance(x, (int, np.integer)):
        return create("permutation", shuffled, read_shape("permutation", x, what="a count"), "i8")
    x = as_tensor(x)
    expect("permutation", x.ndim, "an int or an array with an axis", x)
    return x[as_constant(permutation(x.shape[0]))]


@op(elementwise=True, counted=False)
def validate(is_valid: Array, *, message: str) -> Array:
    """A check that is an op, so that it is made under `jit` and `vmap` too."""
    refuse(~is_valid, lambda: ValueError(message))
    return is_valid


def categorical(logits: ArrayLike, axis: int = -1) -> Tensor:
    """Indices along `axis`, drawn with the probabilities `softmax(logits)`. That axis is dropped.

    >>> mg.categorical([[0.0, -np.inf], [-np.inf, 0.0]])
    Tensor([0, 1])
    """
    logits = as_tensor(logits).detach().astype(np.float64)
    axis = read_axis("categorical", axis, logits.ndim)
    with upkeep():  # less their largest, so that the noise is not lost in rounding
        peak = logits.max(axis, keepdims=True)
        message = "categorical: the logits hold NaN or +inf, or are all -inf along the axis"
        logits = logits - np.where(validate(np.isfinite(peak), message=message), peak, np.nan)
    noisy = logits + gumbel(shape=logits.shape, dtype=logits.dtype)
    return noisy.argmax(axis)  # the Gumbel-max trick
