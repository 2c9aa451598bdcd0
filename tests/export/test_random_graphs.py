"""Random graphs with open sizes, exported once, do in ONNX Runtime what the model does.

For more of them: python -m tests.export.test_random_graphs 1000
"""

import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pytest

import minigrad as mg
from minigrad.nn import functional as F
from tests.export.runtime import ERRORS, exported, run

SIZES = [(1, 1), (1, 4), (3, 1), (2, 2), (5, 7)]
KERNEL = np.float32([[[[1, -2, 0.5]]]])


def on_image(fn):
    return lambda x: fn(x[None, None])[0, 0]


def written(x):
    x = x.copy()
    x[0, ::2] = 3
    return x


STEPS = {  # each takes a matrix to a matrix
    "transpose": lambda x: x.T,
    "flatten": lambda x: x.reshape(1, x.size),
    "pairs": lambda x: mg.concatenate([x, -x]).reshape(x.size, 2),
    "tail": lambda x: x[1:],
    "trim": lambda x: x[:, :-1],
    "last two": lambda x: x[-2:],
    "stride": lambda x: x[:, 1::2],
    "back": lambda x: x[-2::-1],
    "back by two": lambda x: x[:, :-4:-2],
    "half": lambda x: x[: x.shape[0] // 2],
    "second row": lambda x: x + x[1],
    "columns": lambda x: x[:, [0, -2]],
    "chosen rows": lambda x: x[x[:, 0] > 0.3],
    "write": written,
    "pad": lambda x: mg.pad(x, ((0, 1), (2, 0))),
    "reflect": lambda x: F.pad(x, (1, 1), "reflect"),
    "edge": lambda x: mg.pad(x, 1, "edge"),
    "roll": lambda x: mg.roll(x, 2, 1),
    "tile": lambda x: mg.tile(x, (1, 2)),
    "triangle": lambda x: mg.triu(x, 1),
    "squeeze": lambda x: x.squeeze(0)[:, None],
    "top two": lambda x: mg.top_k(x, 2)[0],
    "sort": lambda x: mg.sort(x, 0),
    "sum": lambda x: x.sum(0, keepdims=True),
    "mean": lambda x: x.mean(1, keepdims=True),
    "variance": lambda x: x - x.var(0),
    "max": lambda x: x - x.max(1, keepdims=True),
    "any": lambda x: (x > 0.3).any(0)[None] * np.float32(2) - (x > 0.3).all(1)[:, None],
    "cumsum": lambda x: x.cumsum(1),
    "softmax": lambda x: mg.softmax(x, 0),
    "logsumexp": lambda x: mg.logsumexp(x, 1, keepdims=True),
    "product": lambda x: mg.tanh(x @ x.T),
    "silu": mg.silu,
    "where": lambda x: mg.where(x > 0.3, mg.sqrt(x), x),
    "positions": lambda x: x + (x.shape[0] + mg.arange(x.shape[1])).astype("float32") / 7,
    "sizes": lambda x: x * (2 * (x.shape[0] % 3) % 5 + 1) / (x.shape[1] + 1) ** 0.5,
    "conv": on_image(lambda x: mg.conv2d(x, KERNEL)),
    "conv SAME": on_image(lambda x: mg.conv2d(x, KERNEL, stride=2, padding="SAME")),
    "max pool": on_image(lambda x: mg.max_pool2d(x, 2)),
    "max pool SAME": on_image(lambda x: mg.max_pool2d(x, 3, 2, "SAME")),
    "average pool": on_image(lambda x: mg.avg_pool2d(x, 2, 1, 1)),
    "adaptive pool": on_image(lambda x: F.adaptive_avg_pool2d(x, (2, 3))),
}


def check(seed, folder):
    """How many sizes gave a result, and how many raised."""
    rng = np.random.default_rng(seed)
    names = rng.choice(list(STEPS), rng.integers(2, 6)).tolist()

    def model(x):
        for name in names:
            x = STEPS[name](x)
        return x

    def expected(x):
        try:
            with mg.use_kernels("numpy"), warnings.catch_warnings():
                warnings.simplefilter("ignore")
                return model(mg.Tensor(x)).numpy()
        except (ValueError, IndexError):
            return None

    inputs = [rng.standard_normal(shape).astype(np.float32) for shape in SIZES]
    results = list(map(expected, inputs))
    try:
        session = exported(folder, model, mg.Spec(("N", "M")))
    except (ValueError, IndexError):
        assert all(y is None for y in results), names
        return 0, 0
    for x, y in zip(inputs, results):
        label = f"{names} at {x.shape}"
        try:
            (found,) = run(session, x)
        except ERRORS as error:
            assert y is None, f"{label}: {error}"
        else:
            assert y is not None, f"{label}: the model raises"
            np.testing.assert_allclose(found, y, 1e-4, 1e-4, err_msg=label, strict=True)
    raised = sum(y is None for y in results)
    return len(results) - raised, raised


@pytest.mark.parametrize("first", [0, 76])
def test_random_graphs(first, tmp_path):
    agreed, raised = np.sum([check(seed, tmp_path) for seed in range(first, first + 12)], 0)
    assert agreed > raised > 0


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        totals = np.sum([check(seed, Path(name)) for seed in range(int(sys.argv[1]))], 0)
    print("{} runs agreed, and {} raised in both".format(*totals))
