"""One call of a public function, on seeded inputs at which it is smooth."""

import numpy as np


class Sample:
    """`fn` and one entry per input: a shape, drawn from `domain` with no ties, or an array."""

    def __init__(self, fn, *inputs, domain=None):
        self.fn, self.inputs, self.domain = fn, inputs, domain

    def arrays(self, dtype=np.float64):
        rng = np.random.default_rng(0)

        def draw(shape):
            if self.domain is not None:
                return rng.uniform(*self.domain, shape)
            return rng.uniform(0.2, 1.9, shape) * rng.choice([-1, 1], shape)

        arrays = [np.asarray(draw(x) if isinstance(x, tuple) else x) for x in self.inputs]
        return [a.astype(dtype) if a.dtype.kind == "f" else a for a in arrays]
