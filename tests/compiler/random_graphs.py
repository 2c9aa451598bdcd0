"""Seeded random functions, on which `jit` must agree with the plain run, gradients included.

    python -m tests.compiler.random_graphs 50000          # or a range of seeds: 25000 50000

Inputs are small whole numbers, so that most values are exact. Only those reach an op with a jump
or a kink, where one rounding could otherwise change everything.
"""

import random
import sys
import warnings

import numpy as np

import minigrad as mg

SIZES = [1, 2, 2, 3, 3, 4, 5, 8, 9, 17, 33]
DTYPES = ["float32"] * 8 + ["float64"] * 3 + ["int64", "int32", "int8", "bool"]
SMOOTH = [mg.tanh, mg.sigmoid, mg.softplus, mg.gelu, mg.silu, mg.sin, mg.arctan]
ROUNDING = [mg.exp, mg.log, mg.sqrt, mg.log1p, mg.expm1, mg.reciprocal, mg.elu]
KINKED = [mg.relu, mg.relu6, mg.abs, mg.sign, mg.floor, mg.isnan, mg.isfinite, mg.logical_not]
JUMPING = [mg.maximum, mg.minimum, mg.less, mg.equal, mg.greater_equal, mg.logical_and]


def basic_index(r, shape):
    def entry(n):
        if n and r.random() < 0.3:
            return r.randrange(-n, n)
        ends = (r.choice([None, None, r.randint(-n, n)]) for _ in range(2))
        return slice(*ends, r.choice([1, 1, 2, -1, -2]))

    index = [entry(n) for n in shape[: r.randint(0, len(shape))]]
    if r.random() < 0.3:
        index.insert(r.randint(0, len(index)), None)
    return tuple(index)


def written(x, index, y):
    x = x.copy()
    x[index] = y
    return x


def draw_step(r, shape):
    """A function of three values; whether it needs them exact; and whether it keeps them so."""
    rank = len(shape)
    axis, order = r.randrange(-rank, rank) if rank else None, r.sample(range(rank), rank)
    axes, keep = tuple(order[: r.randint(0, rank)]), r.random() < 0.5
    index, number, dtype = basic_index(r, shape), r.choice([2, -1, 3.0, 0.0]), r.choice(DTYPES)
    n = shape[axis] if rank else 0
    picks = np.array([r.randrange(-n, n) for _ in range(r.randint(1, 4) if n else 0)], int)
    widths = [(r.randint(0, 2), r.randint(0, 2)) for _ in shape]
    smooth, rounding, kinked, jumping = map(r.choice, (SMOOTH, ROUNDING, KINKED, JUMPING))
    linear = r.choice([mg.add, mg.subtract, mg.multiply])
    extreme = r.choice([mg.max, mg.min, mg.any, mg.all])
    normalise = r.choice([mg.softmax, mg.log_softmax, mg.logsumexp])
    sizes = [shape[k] for k in order]
    exact = [
        *[lambda x, y, z: linear(x, y)] * 8,
        lambda x, y, z: linear(number, x),
        lambda x, y, z: x.transpose(order),
        lambda x, y, z: x.reshape(sizes),
        lambda x, y, z: x.reshape(-1),
        *[lambda x, y, z: x[index]] * 3,
        lambda x, y, z: x[(slice(None),) * (axis % rank) + (picks,)],
        lambda x, y, z: written(x, index, y[index].astype(x.dtype)),
        lambda x, y, z: mg.broadcast_to(x, (2, *(3 if k == 1 else k for k in shape))),
        lambda x, y, z: mg.concatenate([x, y, x], axis),
        lambda x, y, z: mg.stack([x, y], axis),
        lambda x, y, z: mg.pad(x, widths),
        lambda x, y, z: mg.flip(x, axis),
        *[lambda x, y, z: x.sum(axes, keepdims=keep)] * 3,
        lambda x, y, z: x @ y,
        lambda x, y, z: x @ y.swapaxes(-1, -2),
        lambda x, y, z: x.swapaxes(-1, -2) @ y,
        lambda x, y, z: mg.cumsum(x, axis),
        lambda x, y, z: x.detach(),
    ]
    jumps = [
        *[lambda x, y, z: kinked(x), lambda x, y, z: jumping(x, y)] * 2,
        *[lambda x, y, z: mg.where(x > 0, y, z), lambda x, y, z: mg.where(x > y, x, number)] * 2,
        lambda x, y, z: x.astype(dtype if dtype[0] != "i" or x.dtype.kind != "f" else "float32"),
        lambda x, y, z: extreme(x, axes, keepdims=keep),
        lambda x, y, z: mg.argmax(x, axis),
        lambda x, y, z: mg.clip(x, -1, 2),
    ]
    inexact = [
        (lambda x, y, z: smooth(x), False),
        (lambda x, y, z: smooth(x), False),
        (lambda x, y, z: x.mean(axes, keepdims=keep), False),
        (lambda x, y, z: normalise(x, axis), False),
        (lambda x, y, z: rounding(x), True),
        (lambda x, y, z: mg.where(x > 0, rounding(x), y), True),
        (lambda x, y, z: x / y, True),
        (lambda x, y, z: x.var(axes, keepdims=keep), True),
    ]
    steps = [(f, False, True) for f in exact] + [(f, True, True) for f in jumps]
    return r.choice(steps + [(f, needs, False) for f, needs in inexact])


def draw_inputs(r, rng):
    sizes = [r.choice(SIZES) for _ in range(r.randint(1, 3))]
    if r.random() < 0.06:
        sizes[r.randrange(len(sizes))] = 0
    elif r.random() < 0.03:  # enough for threads, and for sums in parts
        sizes = [r.randint(100, 300), r.randint(100, 300)]
    specials = r.choice([[], [], [np.nan], [np.nan, np.inf, -np.inf]])
    arrays = []
    for k in range(3):
        shape = [1 if k and r.random() < 0.25 else n for n in sizes[r.randint(0, k) :]]
        array = rng.integers(-3, 4, shape).astype(r.choice(DTYPES) if k else r.choice(DTYPES[:11]))
        if specials and array.dtype.kind == "f":
            array = np.where(rng.random(shape) < 0.1, r.choice(specials), array)
        arrays.append(array.copy("F") if r.random() < 0.2 else array)
    return arrays


def is_tame(tensor, bound):
    values = np.asarray(tensor.numpy(), float)
    return (
        tensor.dtype != np.float16 and np.abs(values[np.isfinite(values)]).max(initial=0) <= bound
    )


def draw(seed):
    """A function, and its arguments."""
    r, rng = random.Random(seed), np.random.default_rng(seed)
    arrays = draw_inputs(r, rng)
    values, is_exact, steps, wanted = [*map(mg.Tensor, arrays)], [True] * 3, [], r.randint(2, 8)
    for _ in range(100):
        places = [r.choice([-1, r.randrange(len(values))]) % len(values) for _ in range(3)]
        step, needs_exact, keeps_exact = draw_step(r, values[places[0]].shape)
        all_exact = all(is_exact[k] for k in places)
        try:
            y = step(*(values[k] for k in places))
        except (ValueError, TypeError, IndexError):  # these values do not suit it
            continue
        is_exact_now = all_exact and keeps_exact
        fits = y.size <= 100_000 and y.ndim <= 5 and is_tame(y, 200 if is_exact_now else 20)
        if fits and (all_exact or not needs_exact):
            steps.append((step, places))
            values.append(y)
            is_exact.append(is_exact_now)
        if len(steps) == wanted:
            break
    chosen = sorted({len(values) - 1, r.randrange(len(values))})
    weights = [rng.integers(-2, 3, values[k].shape).astype(values[k].dtype) for k in chosen]

    def fn(*inputs):
        values = list(inputs)
        for step, places in steps:
            values.append(step(*(values[k] for k in places)))
        outputs = [values[k] for k in chosen]
        ends = [(y, w) for y, w in zip(outputs, weights) if y.requires_grad]
        variables = [x for x in inputs if x.requires_grad]
        grads = mg.autograd.grad(
            [y for y, _ in ends], variables, [w for _, w in ends], allow_unused=True
        )
        return [y.detach() for y in outputs] + [grad for grad in grads if grad is not None]

    is_narrow = any(y.dtype == np.float32 for y in values)
    inputs = [mg.Tensor(a, requires_grad=a.dtype.kind == "f") for a in arrays]
    return fn, inputs, 1e-4 if is_narrow else 1e-12


def check(seeds):
    """Graphs are compiled together, which is quicker. Gives the seeds of those that disagree."""
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore", RuntimeWarning)
        warnings.filterwarnings("error", "jit")
        with mg.use_kernels("numpy"):
            fns, inputs, tolerances = zip(*map(draw, seeds))
            expected = [fn(*each) for fn, each in zip(fns, inputs)]
        found = mg.jit(lambda inputs: [fn(*each) for fn, each in zip(fns, inputs)])(inputs)
    return [seed for seed, *case in zip(seeds, found, expected, tolerances) if not agree(*case)]


def agree(found, expected, tolerance):
    for y, want in zip(found, expected, strict=True):
        y, want = y.numpy(), want.numpy()
        scale = np.abs(want[np.isfinite(want)].astype(float)).max(initial=1)
        atol = tolerance * scale if want.dtype.kind == "f" else 0
        if (y.shape, y.dtype) != (want.shape, want.dtype) or not np.allclose(
            y, want, 0, atol, True
        ):
            return False
    return True


if __name__ == "__main__":
    seeds, failures = range(*map(int, sys.argv[1:])), 0
    for start in range(0, len(seeds), 25):
        for seed in check(seeds[start : start + 25]):
            failures += 1
            print(f"Seed {seed} disagrees.", flush=True)
    print(f"{len(seeds) - failures} of {len(seeds)} graphs agree.")
    sys.exit(failures > 0)
