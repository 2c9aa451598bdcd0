"""Time Jacobians, Hessians and per-example gradients beside `torch.func` and JAX."""

import argparse
import importlib
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace

import numpy as np

from benchmarks import cases
from benchmarks.__main__ import COLUMNS, cells, machine, run
from benchmarks.race import CONTENDERS, Job, use_two_cpus


def library(contender):
    """Its `with_*` module, its transforms, and how it takes an array and runs a function."""
    lib = importlib.import_module(f"benchmarks.with_{CONTENDERS[contender]}")
    if contender == "torch":
        func, tensor, compiled = lib.torch.func, lib.torch.from_numpy, lambda fn: fn
    elif contender == "jax":
        func, tensor = lib.jax, lib.jnp.asarray

        def compiled(fn):
            return partial(lambda fn, *args: func.block_until_ready(fn(*args)), func.jit(fn))
    else:
        func, tensor = lib.mg, lib.mg.Tensor
        compiled = func.jit if contender == "jit" else lambda fn: fn
    return SimpleNamespace(**vars(lib), func=func, tensor=tensor, compiled=compiled)


def one_array(result):
    return [np.asarray(result)]


@dataclass
class CurveJacobian:
    points: int

    def jobs(self, contender):
        lib = library(contender)
        t = lib.tensor(np.linspace(0, 4, self.points, dtype=np.float32))
        jacobian = getattr(lib.func, "jacfwd", None) or lib.func.jacobian
        fn = lib.compiled(jacobian(lambda p, t: p[0] * lib.exp(-p[1] * t) + p[2]))
        return [Job(partial(fn, lib.tensor(np.float32([2, 0.5, 1])), t), one_array)]


def rosenbrock(x):
    return (100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum()


@dataclass
class RosenbrockHessian:
    size: int

    def jobs(self, contender):
        lib = library(contender)
        forms, x = [lib.func.hessian(rosenbrock)], lib.tensor(cases.normal(self.size))
        if hasattr(lib.func, "jacrev"):
            forms.append(lib.func.jacrev(lib.func.grad(rosenbrock)))
        return [Job(partial(lib.compiled(fn), x), one_array) for fn in forms]


@dataclass
class PerExample:
    """Each example's gradient of the classifier's loss, by all its parameters."""

    work: cases.Training

    def jobs(self, contender):
        lib, work, keys = library(contender), self.work, self.work.weights()
        if contender == "jax":
            weights, batch = lib._weights(work), map(lib._input, work.batch())

            def forward(weights, x):
                return lib._bind(work.layers, weights)(x)
        else:
            weights = {key: lib.tensor(array) for key, array in work.weights().items()}
            batch = map(lib.tensor, work.batch())
            nn = (lib.torch if contender == "torch" else lib.mg).nn
            forward = partial(lib.func.functional_call, work.model(nn))

        def loss(weights, x, label):
            return lib.F.cross_entropy(forward(weights, x[None]), label[None])

        def read(grads):
            arrays = [np.asarray(grads[key]) for key in keys]
            orders = {2: (0, 1), 3: (0, 2, 1), 5: (0, 4, 3, 1, 2)}  # from Flax's layouts
            return [a.transpose(orders[a.ndim]) for a in arrays] if contender == "jax" else arrays

        fn = lib.compiled(lib.func.vmap(lib.func.grad(loss), (None, 0, 0)))
        return [Job(partial(fn, weights, *batch), read)]


ROWS = {  # name: (title, work)
    "jacobian": ("Jacobian of a curve, 3 parameters at 16,000 points", CurveJacobian(16_000)),
    "hessian": ("Hessian of Rosenbrock's function, n = 400", RosenbrockHessian(400)),
    "mlp": (
        "per-example gradients, MLP 64-128-10, batch 64",
        PerExample(cases.mlp(64, 64, 128, 10)),
    ),
    "cnn": ("per-example gradients, CNN, batch 64", PerExample(cases.cnn(64))),
}


def main(argv=None):
    parser = argparse.ArgumentParser("python -m benchmarks.transforms", description=__doc__)
    parser.add_argument("-r", "--rows", nargs="+", choices=ROWS, default=ROWS)
    parser.add_argument("-c", "--contenders", nargs="+", choices=CONTENDERS, default=CONTENDERS)
    parser.add_argument("-q", "--quick", action="store_true", help="one short run, not three")
    args = parser.parse_args(argv)
    repeats, turns, seconds = (1, 3, 0.08) if args.quick else (3, 5, 0.2)
    runs = [run(args.rows, args.contenders, turns, seconds, ROWS) for _ in range(repeats)]
    print(machine())
    print(f"\n| Transform, float32, ms | {' | '.join(COLUMNS)} |\n|---|{'--:|' * len(COLUMNS)}")
    for name in args.rows:
        print(f"| {ROWS[name][0]} | {' | '.join(cells([each[name] for each in runs]))} |")


if __name__ == "__main__":
    use_two_cpus()
    main()
