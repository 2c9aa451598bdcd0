"""Time minigrad on a GPU beside PyTorch and JAX, with TF32 off and each call waited for."""

import argparse
import contextlib
import importlib.util
import math
import os
from dataclasses import dataclass

import numpy as np

from benchmarks import cases
from benchmarks.race import Job, new_process, race

CONTENDERS = {
    "jit": "cupy",
    "plain": "cupy",
    "torch": "torch",
    "torch-graph": "torch",
    "jax": "jax",
}
IMAGES = 32, 64, 56, 56
STEPS = {name: cases.MODELS[name][1] for name in [*cases.MODELS][:8]}
OPS = {
    "max-pool": cases.LoneOp((cases.Layer("MaxPool2d", 2),), IMAGES),
    "avg-pool": cases.LoneOp((cases.Layer("AvgPool2d", 2),), IMAGES),
    "depthwise": cases.LoneOp((cases.conv(64, 64, groups=64),), IMAGES),
} | {
    f"where-{n}-{percent}%": cases.Where((10, n), percent / 100)
    for n in (1000, 100_000, 1_000_000)
    for percent in (1, 50, 99)
}


@dataclass
class OnCard:
    inner: object  # a piece of work

    def jobs(self, contender):
        if contender == "jax":
            return _jax(self.inner)
        if contender in ("jit", "plain"):
            return _minigrad(self.inner, contender == "jit")
        return _torch(self.inner, contender == "torch-graph")


def _waited(jobs, wait):
    return [Job(lambda run=run: (run(), wait())[0], read) for run, read in jobs]


def _minigrad(work, jit):
    from benchmarks import with_minigrad
    from minigrad.kernels.cuda.driver import wait

    return _waited(with_minigrad.jobs(work, jit, "cuda"), wait)


def _torch(work, as_graph):
    import torch

    from benchmarks import with_torch

    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    if as_graph and not isinstance(work, cases.Training):
        return []
    return _waited(with_torch.jobs(work, "cuda", as_graph), torch.cuda.synchronize)


def _jax(work):
    import jax

    from benchmarks import with_jax

    jax.config.update("jax_default_matmul_precision", "highest")
    if jax.default_backend() != "gpu":
        raise RuntimeError("This JAX cannot use the card. Install jax[cuda12] or jax[cuda13].")
    return with_jax.jobs(work)


def least_bytes(work):
    """What any way of doing a lone op has to read and write: each array, and its gradient, once."""
    if isinstance(work, cases.Where):
        return math.prod(work.shape) + 8 * len(work.shape) * np.count_nonzero(work.mask())
    return 2 * sum(array.nbytes for array in work.arrays())


def row(name, work, times, contenders):
    is_step = isinstance(work, cases.Training)
    figures = {who: 1e6 * t if is_step else least_bytes(work) / t / 1e9 for who, t in times.items()}
    ours = [times[who] for who in ("jit", "plain") if who in times]
    peers = [time for who, time in times.items() if who not in ("jit", "plain")]
    cells = [f"{figures[who]:.4g}" if who in figures else "-" for who in contenders]
    ratio = f"{min(peers) / min(ours):.2f}" if ours and peers else "-"
    return f"| {name} | {' | '.join(cells)} | {ratio} |"


def main(argv=None):
    parser = argparse.ArgumentParser("python -m benchmarks.gpu", description=__doc__)
    parser.add_argument(
        "rows", nargs="*", help=f"default: all of {', '.join(STEPS | OPS)}".replace("%", "%%")
    )
    parser.add_argument("-c", "--contenders", nargs="+", choices=CONTENDERS, default=[*CONTENDERS])
    args = parser.parse_args(argv)
    if unknown := set(args.rows) - {*STEPS, *OPS}:
        parser.error(f"no row is called {unknown.pop()!r}; --help lists them")
    for who in args.contenders:
        if not importlib.util.find_spec(CONTENDERS[who]):
            parser.error(f"{who} needs {CONTENDERS[who]}: install it, or leave it out with -c")
    os.environ.update(NVIDIA_TF32_OVERRIDE="0", XLA_PYTHON_CLIENT_PREALLOCATE="false")
    with contextlib.ExitStack() as stack:
        processes = {who: stack.enter_context(new_process()) for who in args.contenders}
        for heading, rows in ("Adam step, µs", STEPS), ("Lone op, GB/s", OPS):
            print(f"\n| {heading} | {' | '.join(processes)} | our best against the best peer |")
            print(f"|---|{'--:|' * (len(processes) + 1)}")
            for name in (name for name in rows if name in (args.rows or rows)):
                times = race(processes, name, OnCard(rows[name]), turns=5, seconds=0.2)
                print(row(name, rows[name], times, processes), flush=True)


if __name__ == "__main__":
    main()
