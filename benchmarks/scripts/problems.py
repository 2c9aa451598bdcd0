"""The data and the starting weights that each script's versions share, in NumPy alone.

A script that is given `--quick` gets a small problem, and makes three updates or epochs.
"""

import sys

import numpy as np

WORDS, ATOM_KINDS = 200, 16
ODE_STEP = 0.01
FIELD_SHAPES = {"0.weight": (32, 2), "0.bias": (32,), "2.weight": (2, 32), "2.bias": (2,)}
REGRESSOR_SHAPES = {
    "0.weight": (40, 1),
    "0.bias": (40,),
    "2.weight": (40, 40),
    "2.bias": (40,),
    "4.weight": (1, 40),
    "4.bias": (1,),
}


def size(full, quick=3):
    return quick if "--quick" in sys.argv else full


def weights(shapes):
    """An array for each name. A shape may be given as an array that has it, as in a state dict."""
    rng, arrays = np.random.default_rng(0), {}
    for name in sorted(shapes):
        shape = tuple(getattr(shapes[name], "shape", shapes[name]))
        arrays[name] = np.float32(rng.uniform(-1, 1, shape) / np.sqrt(shape[-1]))
    return arrays


def classification():
    """Rows of 20 features in 4 classes, for 100 batches of 64; and the number of epochs."""
    rng = np.random.default_rng(0)
    x = rng.standard_normal((64 * size(100), 20), np.float32)
    scores = np.sin(x @ rng.normal(0, 0.3, (20, 4))) + rng.normal(0, 0.1, (len(x), 4))
    return x, scores.argmax(axis=1), size(100)


def sine_tasks():
    """Batches of 25 sine waves (Finn et al., 2017): 10 points to adapt on, and 10 to test on."""
    rng, tasks = np.random.default_rng(0), size(25)
    for _ in range(size(600)):
        x = rng.uniform(-5, 5, (2, tasks, 10, 1))
        y = rng.uniform(0.1, 5, (tasks, 1, 1)) * np.sin(x + rng.uniform(0, np.pi, (tasks, 1, 1)))
        yield tuple(np.float32([x[0], y[0], x[1], y[1]]))


def sentence_pairs():
    """Batches of 32 sentences and their reversals, which start with word 0. There are 60 shapes."""
    rng = np.random.default_rng(0)
    for _ in range(size(200)):
        length = rng.integers(size(6, 3), size(18, 5))
        source = rng.integers(1, WORDS, (32, length))
        positions = np.linspace(length - 1, 0, length + rng.integers(-2, 3)).round().astype(int)
        yield source, np.pad(source[:, positions], ((0, 0), (1, 0)))


def graphs():
    """Graphs of 100 to 499 nodes, no two of one size. A node's target sums over its neighbours."""
    rng = np.random.default_rng(0)
    charges = rng.standard_normal(ATOM_KINDS, np.float32)
    for nodes in 100 + rng.permutation(size(400)):
        kinds = rng.integers(ATOM_KINDS, size=nodes)
        senders, receivers = rng.integers(nodes, size=(2, 3 * nodes + rng.integers(nodes)))
        target = np.bincount(receivers, charges[kinds[senders]], nodes)
        yield kinds, senders, receivers, np.float32(target[:, None])


def spirals():
    """8 starting points, where they are after each of 1,000 steps, and the number of updates."""
    rng = np.random.default_rng(0)
    times = ODE_STEP * np.arange(size(1000, 10) + 1)[:, None]
    points = (rng.normal(size=8) + 1j * rng.normal(size=8)) * np.exp((-0.1 + 1j) * times)
    paths = np.float32(np.stack([points.real, points.imag], axis=-1))
    return paths[0], paths[1:], size(40)


def tracking():
    """1,000 noisy positions in the plane, the model's two matrices, and the number of updates."""
    rng = np.random.default_rng(0)
    transition = np.diag([0.99, 0.99, 0.95, 0.95]) + 0.1 * np.eye(4, k=2)  # position, velocity
    sensor, state, seen = np.eye(2, 4), np.zeros(4), []
    for _ in range(size(1000, 10)):
        state = transition @ state + rng.normal(0, [0.1, 0.1, 0.3, 0.3])
        seen.append(sensor @ state + rng.normal(0, 0.5, 2))
    return np.float32(seen), np.float32(transition), np.float32(sensor), size(20)
