"""Small parameters are updated as one array, with the bits that each would get alone."""

from contextlib import nullcontext
from functools import partial

import numpy as np
import pytest

import minigrad as mg
from minigrad import optim

SHAPES = [(), (3, 2), (0,), (5000,), (7,), *[(2000,)] * 9, (2, 1, 3)]
DTYPES = ["float32", "float32", "float32", "float32", "float16", *["float32"] * 9, "float64"]


@pytest.mark.parametrize(
    "make",
    [
        partial(optim.SGD, momentum=0.9, dampening=0.1),
        partial(optim.AdamW, amsgrad=True),
        *(optim.SGD, optim.Adam, optim.RMSprop, optim.Adagrad, optim.Adadelta),
    ],
)
def test_a_step_is_the_same_whether_or_not_it_is_watched(make):
    def train(block):
        rng = np.random.default_rng(0)
        params = [mg.Tensor(rng.normal(size=s), True, dtype) for s, dtype in zip(SHAPES, DTYPES)]
        optimizer = make(params)
        for step in range(4):
            for k, p in enumerate(params):  # the first two fall behind in their counts
                p.grad = None if k == step < 2 else rng.normal(size=p.shape)
            with block():
                optimizer.step()
        assert [p.dtype for p in params] == DTYPES and [p.shape for p in params] == SHAPES
        return [p.numpy() for p in params], optimizer.state_dict()["state"]

    np.testing.assert_equal(train(nullcontext), train(mg.Tape))
