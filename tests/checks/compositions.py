"""Seeded random functions made of the package's ops, whose gradients are therefore right.

The tests check some. For 1,000, and 300 in float32: python -m tests.checks.compositions
"""

import numpy as np

import minigrad as mg

SHAPE = (2, 2)

# Each keeps the shape. Many have kinks, jumps, flat stretches or cancellation, on purpose.
UNARY = {
    "sin": mg.sin,
    "cos": mg.cos,
    "tanh": mg.tanh,
    "arctan": mg.arctan,
    "arcsinh": mg.arcsinh,
    "sigmoid": mg.sigmoid,
    "softplus": mg.softplus,
    "gelu": mg.gelu,
    "elu": mg.elu,
    "relu": mg.relu,
    "relu6": mg.relu6,
    "abs": mg.abs,
    "square": mg.square,
    "exp": mg.exp,
    "expm1": mg.expm1,
    "cube": lambda x: x**3,
    "log": lambda x: mg.log(abs(x)),
    "log1p": lambda x: mg.log1p(x * x),
    "sqrt": lambda x: mg.sqrt(abs(x)),
    "reciprocal": lambda x: 1 / x,
    "shift": lambda x: x + 1.3,
    "scale": lambda x: -0.7 * x,
    "clip": lambda x: x.clip(-1, 1),
    "floor": lambda x: x - mg.floor(x),
    "float32": lambda x: x.astype(np.float32).astype(np.float64),
    "softmax": mg.softmax,
    "log_softmax": mg.log_softmax,
    "logsumexp": lambda x: x + mg.logsumexp(x),
    "centre": lambda x: x - x.mean(axis=0),
    "standardise": lambda x: x / (x.std() + 1e-5),
    "norm": lambda x: x * mg.linalg.norm(x),
    "max": lambda x: x + x.max(),
    "prod": lambda x: x + x.prod(axis=1),
    "cumsum": lambda x: x.cumsum(axis=1),
    "sort": lambda x: mg.sort(x.ravel()).reshape(SHAPE),
    "transpose": lambda x: x.T,
    "index": lambda x: x[[1, 1]],
    "max_pool": lambda x: mg.max_pool2d(x[None, None], 2, 1, "SAME")[0, 0],
    "avg_pool": lambda x: mg.avg_pool2d(x[None, None], 2, 1, "SAME")[0, 0],
}
BINARY = {
    "add": mg.add,
    "subtract": mg.subtract,
    "multiply": mg.multiply,
    "divide": mg.divide,
    "maximum": mg.maximum,
    "hypot": mg.hypot,
    "logaddexp": mg.logaddexp,
    "matmul": mg.matmul,
    "where": lambda a, b: mg.where(a > b, a, 2 * b),
    "conv": lambda a, b: mg.conv2d(a[None, None], b[None, None], padding="SAME")[0, 0],
}


class Composition:
    """Two to six steps, each on the last result and perhaps an earlier one."""

    def __init__(self, rng, dtype):
        self.steps, self.dtype = [], dtype
        for count in range(2, 2 + rng.integers(2, 7)):
            names = list(UNARY if rng.random() < 0.65 else BINARY)
            self.steps.append((names[rng.integers(len(names))], int(rng.integers(count))))
        self.summed = rng.random() < 0.3
        scales = 10.0 ** rng.uniform(-8, 8, 2 if rng.random() < 0.3 else 1)
        self.inputs = tuple(rng.standard_normal(SHAPE) * scale for scale in np.resize(scales, 2))

    def __call__(self, x, y):
        values = [y, x] if self.dtype is None else [y.astype(self.dtype), x.astype(self.dtype)]
        for name, other in self.steps:
            last = values[-1]
            values.append(UNARY[name](last) if name in UNARY else BINARY[name](last, values[other]))
        return values[-1].sum() if self.summed else values[-1]

    def forward(self, x, y):
        return self(mg.Tensor(x), mg.Tensor(y)).numpy().astype(np.float64)

    def backward(self, grad, x, y):
        return [g.numpy() for g in mg.vjp(self, x, y)[1](grad)]

    def is_finite(self):
        """Whether the value and the gradient both are, which a check rightly insists on."""
        with np.errstate(all="ignore"):
            out, pullback = mg.vjp(self, *self.inputs)
            return all(np.isfinite(x).all() for x in (out, *pullback(np.ones(out.shape))))

    def __repr__(self):
        return f"{self.steps}, summed={self.summed}, at {[x.tolist() for x in self.inputs]}"


def composition(seed, dtype=None):
    rng = np.random.default_rng(seed)
    while not (drawn := Composition(rng, dtype)).is_finite():
        pass
    return drawn


def check(seed, dtype=None):
    """Every other narrow one is hidden behind `backward=`, where only its float64 results show."""
    fn = composition(seed, dtype)
    pair = {"fn": fn.forward, "backward": fn.backward} if dtype and seed % 2 else {"fn": fn}
    assert mg.gradcheck(inputs=fn.inputs, raise_exception=False, **pair), (seed, fn)


if __name__ == "__main__":
    for seed in range(1300):
        check(seed, None if seed < 1000 else np.float32)
    print("No false alarm in 1,300 compositions.")
