"""`mg.gradcheck` beside `torch.autograd.gradcheck`, on max_pool2d(conv2d(x, weight, bias), 2).

    python -m benchmarks.gradcheck

Both get the same float64 arrays and their default settings. Each library has a process of its own,
and they take turns. The figure is CPU time on one thread: these ops are too small to share out.
PyTorch's `fast_mode`, one random projection per input, is shown as well.
"""

import argparse
import importlib.util
import os
import time

import numpy as np

from benchmarks.race import new_process

SIZES = {  # the shapes of x and of the weight
    "one window": ((1, 1, 4, 4), (1, 1, 3, 3)),
    "tiny": ((1, 2, 6, 6), (2, 2, 3, 3)),
    "small": ((2, 3, 8, 8), (4, 3, 3, 3)),
    "medium": ((2, 3, 12, 12), (4, 3, 3, 3)),
    "large": ((4, 4, 16, 16), (8, 4, 3, 3)),
}


def arrays(size):
    x, weight = SIZES[size]
    rng = np.random.default_rng(0)
    return [rng.standard_normal(shape) for shape in (x, weight, weight[:1])]


def timed(check, fn, inputs, **options):
    start = time.process_time()
    if not check(fn, tuple(inputs), **options):
        raise AssertionError("The check failed.")
    return time.process_time() - start


def with_minigrad(size):
    import minigrad as mg

    return timed(mg.gradcheck, lambda *xs: mg.max_pool2d(mg.conv2d(*xs), 2), arrays(size))


def with_torch(size, **options):
    import torch
    from torch.nn.functional import conv2d, max_pool2d

    inputs = [torch.tensor(array, requires_grad=True) for array in arrays(size)]
    return timed(
        torch.autograd.gradcheck, lambda *xs: max_pool2d(conv2d(*xs), 2), inputs, **options
    )


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5, help="the best of these is shown")
    parser.add_argument("--quick", action="store_true", help="the two smallest sizes only")
    args = parser.parse_args(argv)
    if not importlib.util.find_spec("torch"):
        parser.error("this needs PyTorch: install the [bench] extra.")

    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")  # for the new processes
    print("| Size | Entries | minigrad | PyTorch | Speed-up | PyTorch, `fast_mode` |")
    print("|---|--:|--:|--:|--:|--:|")
    with new_process() as ours, new_process() as theirs:
        for size in list(SIZES)[: 2 if args.quick else None]:
            rounds = [
                (
                    ours.submit(with_minigrad, size).result(),
                    theirs.submit(with_torch, size).result(),
                    theirs.submit(with_torch, size, fast_mode=True).result(),
                )
                for _ in range(args.rounds)
            ]
            mine, full, fast = 1000 * np.min(rounds, axis=0)
            entries = sum(array.size for array in arrays(size))
            print(
                f"| {size} | {entries:,} | {mine:,.0f} ms | {full:,.0f} ms | {full / mine:.1f} "
                f"| {fast:,.0f} ms |"
            )


if __name__ == "__main__":
    main()
