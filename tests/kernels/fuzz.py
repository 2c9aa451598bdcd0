"""Seeded random comparisons of the fast kernels with the reference.

`python -m tests.kernels.fuzz depthwise 100000` runs a long one; the test suite runs short ones.
"""

import argparse
import math
import time
from typing import NamedTuple

import numpy as np

from minigrad import kernels
from minigrad.kernels import reference
from minigrad.kernels.window import slide

TOLERANCE = {np.dtype(np.float32): 1e-5, np.dtype(np.float64): 1e-12}
ACTIVATIONS = [None, (0.0, math.inf), (-1.0, 1.0), (0.0, 6.0)]  # none, relu, relu1, relu6


class Call(NamedTuple):
    kernel: str
    arguments: tuple


def size(rng, typical, largest):
    """Exponentially distributed: nine in ten are at most `typical`, and none is over `largest`."""
    while True:
        n = math.ceil(rng.exponential(typical / math.log(10)))
        if 1 <= n <= largest:
            return n


def pick(rng, options):
    return options[rng.integers(len(options))]


def values(rng, shape, dtype, coarse=False):
    """Random numbers in one of the layouts in which ops hand them to kernels."""
    layout = pick(rng, ["contiguous", "contiguous", "channels first", "strided"])
    if layout == "channels first" and len(shape) > 2:
        array = np.moveaxis(rng.random((shape[0], shape[-1], *shape[1:-1]), dtype), 1, -1)
    elif layout == "strided":
        array = rng.random((*shape[:-1], 2 * shape[-1]), dtype)[..., ::-2]
    else:
        array = rng.random(shape, dtype)
    array *= 4
    array -= 2
    if coarse:
        array[...] = np.round(array * 16) / 16
    array.flags.writeable = False
    return array


def some_window(draw):
    """Draw until the kernel fits the input."""
    while True:
        try:
            return draw()
        except ValueError:
            continue


def conv_calls(rng, dtype, window, batch, groups, channels, filters, mask=None):
    """A convolution with `channels` and `filters` per group, and both of its gradients."""
    shapes = [
        (batch, *window.in_shape, groups * channels),
        (*window.size, channels, groups * filters),
        (batch, *window.out_shape, groups * filters),
        (groups * filters,),
    ]
    # A result of very few cells may cancel to nearly zero, and rounding is then any multiple of it.
    # So those cases get numbers whose sums are exact.
    outputs = math.prod(shapes[2]) if mask is None else mask.sum() * groups * filters
    coarse = outputs < 64 or math.prod(shapes[1]) < 4
    x, weight, grad, bias = (values(rng, shape, dtype, coarse) for shape in shapes)
    return [
        Call("conv", (x, weight, bias, window, groups, mask, pick(rng, ACTIVATIONS))),
        Call("conv_grad_input", (grad, weight, window, groups, mask)),
        Call("conv_grad_weight", (grad, x, window, groups, mask)),
    ]


def depthwise(rng, dtype):
    def draw():
        image = [size(rng, 20, 200) for _ in range(2)]
        taps = [size(rng, 4, 10) for _ in range(2)]
        stride = [size(rng, 3, 8) for _ in range(2)]
        dilation = [pick(rng, [1, 2, 4]) for _ in range(2)]
        return slide("depthwise", image, taps, stride, pick(rng, ["SAME", "VALID"]), dilation)

    channels = size(rng, 6, 50)
    multiplier = size(rng, 6, min(50, 1024 // channels))
    return conv_calls(rng, dtype, some_window(draw), size(rng, 3, 20), channels, 1, multiplier)


def any_window(rng, rank, ceil_mode=False):
    def draw():
        image = [size(rng, [40, 16, 7, 5, 4][rank - 1], 100) for _ in range(rank)]
        taps = [size(rng, 4 if rank < 3 else 3, 7) for _ in range(rank)]
        stride = [size(rng, 2, 5) for _ in range(rank)]
        dilation = [pick(rng, [1, 1, 1, 2, 3]) for _ in range(rank)]
        pairs = rng.integers(0, 4 if rank < 3 else 2, (rank, 2)).tolist()
        padding = pick(rng, ["SAME", "VALID", pairs])
        return slide("window", image, taps, stride, padding, dilation, ceil_mode)

    return some_window(draw)


def conv(rng, dtype, masked=False):
    window, batch = any_window(rng, pick(rng, [1, 2, 2, 3])), size(rng, 4, 20)
    groups, channels, filters = pick(rng, [1, 1, 1, 2, 5]), size(rng, 16, 70), size(rng, 30, 70)
    if rng.random() < 0.25:
        groups, channels, filters = size(rng, 30, 70), 1, pick(rng, [1, 1, 2])
    share = pick(rng, [0.0, 0.1, 0.25, 0.5, 0.9, 1.0])
    mask = rng.random((batch, *window.out_shape)) < share if masked else None
    return conv_calls(rng, dtype, window, batch, groups, channels, filters, mask)


def wide(rng, dtype):
    """So many channels that the product takes several panels, in depth and in width."""
    rank = pick(rng, [1, 2, 2, 2, 3])

    def draw():
        image = [rng.integers(3, 24), *rng.integers(1, 14 // rank, rank - 1)]
        taps = [rng.integers(3, 6), *rng.integers(1, 4, rank - 1)]
        dilation = [1, *rng.integers(1, 3, rank - 1)]
        padding = pick(rng, ["SAME", "VALID", rng.integers(0, 3, (rank, 2)).tolist()])
        return slide("wide", [*map(int, image)], [*map(int, taps)], 1, padding, dilation)

    window = some_window(draw)
    batch = size(rng, 3, 9) + 1000 // math.prod(window.out_shape)
    return conv_calls(rng, dtype, window, batch, 1, *rng.integers(60, 130, 2).tolist())


def many(rng, dtype):
    """So many positions that each edge and corner is a product of its own."""
    while math.prod((window := any_window(rng, pick(rng, [1, 2, 2, 3]))).size) > 12:
        pass
    batch = 200 * math.prod(window.size) // min(map(math.prod, window[:2])) + 1
    sizes = pick(rng, [1, 1, 2]), size(rng, 4, 40) + 1, size(rng, 10, 40)
    return conv_calls(rng, dtype, window, batch, *sizes)


def masked(rng, dtype):
    return conv(rng, dtype, masked=True)


def pool(rng, dtype):
    while True:
        window = any_window(rng, pick(rng, [1, 2, 2, 2, 3, 4, 5]), ceil_mode=rng.random() < 0.3)
        if all(counts.all() for counts in window.tap_counts(include_padding=False)):
            break
    return pool_calls(rng, dtype, window, size(rng, 3, 20), pick(rng, [1, size(rng, 30, 70)]))


def planes(rng, dtype, taps=None):
    """One channel and windows side by side, as in `numba/planes.py`, or very nearly."""
    taps = taps or (*pick(rng, [(), (1,), (2,), (3,), (4,), (2, 2), (1, 3)]), pick(rng, [2, 3, 4]))
    *others, last = taps

    def draw():
        image = [*(size(rng, 16 // len(others), 40) for _ in others), rng.integers(7, 30) * last]
        image[-1] = int(image[-1] + pick(rng, [0, 0, 1, 2]))
        dilation = [*(pick(rng, [1, 1, 1, 2]) for _ in others), 1]
        stride = [k * d + pick(rng, [0] * 8 + [-1, 1]) for k, d in zip(taps, dilation)]
        padding = pick(rng, ["VALID"] * 8 + ["SAME", [(0, 1)] * len(taps)])
        return slide("planes", image, taps, stride, padding, dilation, rng.random() < 0.1)

    while True:
        window = some_window(draw)
        if all(counts.all() for counts in window.tap_counts(include_padding=False)):
            return pool_calls(rng, dtype, window, size(rng, 30, 200), 1)


def pool_calls(rng, dtype, window, batch, channels):
    """Both poolings, and their gradients."""
    x = values(rng, (batch, *window.in_shape, channels), dtype)
    grad = values(rng, (batch, *window.out_shape, channels), dtype)
    divisor = rng.integers(1, 9, window.out_shape).astype(dtype)
    with_ties = rng.choice(
        [-np.inf, -1, 0, 1, np.inf, np.nan], x.shape, p=[0.4, 0.2, 0.2, 0.1, 0.05, 0.05]
    )
    winners = reference.max_pool(x, window)[1]
    return [
        Call("max_pool", (pick(rng, [x, with_ties.astype(dtype)]), window)),
        Call("max_pool_grad", (grad, winners, window)),
        Call("max_pool_pick", (x, winners, window)),
        Call("avg_pool", (x, window, divisor)),
        Call("avg_pool_grad", (grad, window, divisor)),
    ]


KINDS = {
    "depthwise": depthwise,
    "conv": conv,
    "wide": wide,
    "many": many,
    "masked": masked,
    "pool": pool,
    "planes": planes,
}


def kernel_set(name, like=None):
    like = np.ones(1, np.float32) if like is None else like
    with kernels.use_kernels(name):
        return kernels.choose(like.size, like)


def fast_sets():
    names = ["numpy", "numba"] if kernels.compiled_available() else ["numpy"]
    return [kernel_set(name) for name in names]


def error(got, expected):
    """The mean absolute difference over the largest reference value."""
    assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
    difference, largest = np.abs(got - expected), np.abs(expected).max(initial=0)
    if largest == 0:
        return math.inf if difference.any() else 0.0
    # A mean could hide a few wrong cells, so no cell may be far out either.
    assert difference.max() <= 100 * TOLERANCE[got.dtype] * largest
    return float(difference.mean() / largest)


def exact(kernel, *arguments):
    """The reference's result, worked out in float64 so that its own rounding does not count."""
    if kernel == "max_pool":
        return reference.max_pool(*arguments)
    is_float = [isinstance(a, np.ndarray) and a.dtype.kind == "f" for a in arguments]
    widened = [a.astype(np.float64) if yes else a for a, yes in zip(arguments, is_float)]
    return getattr(reference, kernel)(*widened).astype(arguments[0].dtype)


def compare(calls, sets):
    """Check each call on each set, and return the largest error."""
    worst = 0.0
    for kernel, arguments in calls:
        expected = exact(kernel, *arguments)
        for fast in sets:
            got = getattr(fast, kernel)(*arguments)
            if kernel == "max_pool":
                for part, expected_part in zip(got, expected):
                    np.testing.assert_array_equal(part, expected_part, strict=True)
                continue
            found = error(got, expected)
            assert found < TOLERANCE[got.dtype], f"{fast.__name__}.{kernel} is off by {found:.1e}"
            worst = max(worst, found)
    return worst


def check(kind, seed, sets):
    """Run case number `seed`. One in four is float64."""
    dtype = np.float64 if seed % 4 == 3 else np.float32
    try:
        return compare(KINDS[kind](np.random.default_rng(seed), dtype), sets)
    except AssertionError as failure:
        raise AssertionError(f"{kind} case {seed} failed: {failure}") from failure


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=KINDS)
    parser.add_argument("cases", type=int)
    parser.add_argument("--first", type=int, default=0, help="the seed of the first case")
    options = parser.parse_args()
    sets, worst, start = fast_sets(), 0.0, time.monotonic()
    print("Comparing", " and ".join(fast.__name__ for fast in sets), "with the reference.")
    for done in range(1, options.cases + 1):
        worst = max(worst, check(options.kind, options.first + done - 1, sets))
        if done % 5000 == 0 or done == options.cases:
            seconds = time.monotonic() - start
            print(f"{done} passed; largest error {worst:.1e}; {seconds:.0f} s", flush=True)


if __name__ == "__main__":
    main()
