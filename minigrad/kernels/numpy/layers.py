"""The kernels of the fused layers in NumPy."""

# NumPy's stubs give `Any` for sums and products of arrays.
# mypy: no-warn-return-any

import functools
from collections.abc import Callable

import numpy as np

from minigrad.kernels import reference
from minigrad.kernels.protocol import AdamStep, Array, Limits

SMALL = 1 << 12  # cells
INTS = {size: np.dtype(f"i{size}") for size in (1, 2, 4, 8)}
LONG = 1 << 14  # products in one sum, beyond which it would drift in float32
RUN = 128  # rows that may be summed in their own precision


def accurate_matmul(a: Array, b: Array) -> Array:
    """`np.matmul`. BLAS adds in float32, so a very long inner axis is taken block by block."""
    if a.size <= LONG or a.shape[-1] <= LONG:
        return np.matmul(a, b)
    dtype, axis = np.result_type(a, b), max(b.ndim - 2, 0)
    if dtype.char not in "ef" or b.shape[axis : axis + 1] != a.shape[-1:]:
        return np.matmul(a, b)
    cuts = range(1024, a.shape[-1], 1024)
    blocks = zip(np.split(a, cuts, -1), np.split(b, cuts, axis))
    total = sum(np.matmul(*pair, dtype=np.float32).astype(np.float64) for pair in blocks)
    return np.asarray(total, dtype)


def matmul(a: Array, b: Array, bias: Array | None = None) -> Array:
    # `dot` starts sooner, but first zeroes `out`.
    out = a.dot(b) if a.size < SMALL and a.ndim == 2 else accurate_matmul(a, b)
    if bias is not None:
        out += bias
    return out


def _sums(x: Array) -> Array:
    """The column sums in float64. Short runs of rows, which BLAS adds far sooner, come first."""
    if len(x) < RUN or x.dtype.char not in "fd" or not x.flags.c_contiguous:
        return np.add.reduce(x, axis=0, dtype=np.float64)
    runs, channels = len(x) // RUN, x.shape[1]
    parts = _ones(RUN, x.dtype) @ x[: runs * RUN].reshape(RUN, runs * channels)
    rest = np.concatenate([parts.reshape(runs, channels), x[runs * RUN :]])
    return np.add.reduce(rest, axis=0, dtype=np.float64)


@functools.lru_cache
def _ones(n: int, dtype: np.dtype[np.floating]) -> Array:
    return np.ones(n, dtype)


def column_sums(x: Array) -> Array:
    if len(x) <= RUN and x.dtype.char in "fd":
        return _ones(len(x), x.dtype).dot(x)
    if len(x) <= RUN * 32 and x.dtype.char in "fd" and x.flags.c_contiguous:  # in two short sums
        runs, channels = len(x) // 32, x.shape[1]
        parts = _ones(runs, x.dtype).dot(x[: 32 * runs].reshape(runs, 32 * channels))
        return column_sums(np.concatenate([parts.reshape(32, channels), x[32 * runs :]]))
    return _sums(x).astype(x.dtype)


def clamp(x: Array, limits: Limits) -> Array:
    low, high = limits
    return np.maximum(x, low) if high == np.inf else np.clip(x, low, high)


def clamp_grad(grad: Array, clamped: Array, limits: Limits) -> Array:
    low, high = limits
    stopped = clamped <= low
    if high < np.inf:
        stopped |= clamped >= high
    if grad.itemsize > 8:
        return np.where(stopped, 0, grad)
    # `np.where` is slow here, as its branch is unpredictable. Multiplying the bits as integers by 0
    # or 1 has no branch, and zeroes even a NaN.
    return np.multiply(grad.view(INTS[grad.itemsize]), ~stopped).view(grad.dtype)


def split_mean(mean: Array, dtype: np.dtype[np.floating]) -> tuple[Array, Array]:
    """A float64 `mean` as the nearest value of `dtype`, and what that leaves out."""
    centre = mean.astype(dtype)
    return centre, mean - centre


def moments_from(x: Array, sums_about: Callable[[Array], Array]) -> tuple[Array, Array]:
    """The moments, from the sums of `x - centre` and of its square, usually in one pass.

    That is accurate if the centre is near the mean. A few rows give a guess, which is then checked.
    """
    sample = x[:: len(x) // 16 + 1 | 1]
    mean = np.add.reduce(sample, axis=0, dtype=np.float64) / len(sample)
    for _ in range(2):
        centre = mean.astype(x.dtype)
        offset, square = sums_about(centre) / len(x)
        mean, variance = centre + offset, square - offset * offset
        if not np.count_nonzero(offset * offset > 4 * variance):
            break
    if not np.isfinite(variance).all():  # The squares may have overflowed float32.
        return reference.moments(x)
    return mean, np.maximum(variance, 0)


def moments(x: Array) -> tuple[Array, Array]:
    def sums_about(centre: Array) -> Array:
        centred = x - centre
        return np.array([_sums(centred), _sums(np.square(centred, centred))])

    with np.errstate(over="ignore", invalid="ignore"):
        return moments_from(x, sums_about)


def normalise(x: Array, mean: Array, scale: Array, shift: Array) -> Array:
    centre, rest = split_mean(mean, x.dtype)
    out = x - centre
    out *= scale.astype(x.dtype)
    out += (shift - rest * scale).astype(x.dtype)
    return out


def normalise_sums(grad: Array, x: Array, mean: Array) -> tuple[Array, Array]:
    centre, rest = split_mean(mean, x.dtype)
    total = _sums(grad)
    return total, _sums(grad * (x - centre)) - rest * total


def normalise_grad(
    grad: Array, x: Array, mean: Array, scale: Array, slope: Array, shift: Array
) -> Array:
    out = normalise(x, mean, slope, shift)
    out += grad * scale.astype(x.dtype)
    return out


def adam_update(
    weight: Array, grad: Array, mean: Array, square: Array, step: AdamStep
) -> tuple[Array, Array, Array]:
    beta1, beta2, rate, eps, shrink = step
    if weight.flags.c_contiguous:  # A conv's gradient lies otherwise, and is read three times.
        grad = np.asarray(grad, order="C")
    new_mean, new_square = grad - mean, grad * grad
    new_mean *= 1 - beta1
    new_mean += mean
    new_square *= 1 - beta2
    new_square += square * beta2
    move = new_mean / (np.sqrt(new_square) + eps)
    move *= -rate
    move += weight if shrink == 1 else weight * shrink
    return np.asarray(move), np.asarray(new_mean), np.asarray(new_square)  # 0-d gave scalars.
