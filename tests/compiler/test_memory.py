"""What keeps a program's working memory small changes no value."""

import re
import tracemalloc

import numpy as np
import pytest

import minigrad as mg
from minigrad import nn
from tests.helpers import needs_numba

pytestmark = [needs_numba, pytest.mark.filterwarnings("error:jit")]


def working_bytes(fn, *inputs):
    """Of the program, whose results have to be the plain function's."""
    with mg.use_kernels("numpy"):
        expected = fn(*inputs)
    jitted = mg.jit(fn)
    for y, want in zip(jitted(*inputs), expected, strict=True):
        want = want.numpy()
        np.testing.assert_allclose(y.numpy(), want, 0, 1e-11 * np.abs(want).max(), strict=True)
    return int(re.search(r"work in ([\d,]+) bytes", jitted.explain())[1].replace(",", ""))


def convolution():
    return nn.Conv2d(8, 8, 3, padding=1, dtype=float), nn.BatchNorm2d(8, dtype=float), nn.ReLU()


def dense():
    return nn.Linear(32, 32, dtype=float), nn.LayerNorm(32, dtype=float)


@pytest.mark.parametrize("block", [convolution, dense])
def test_the_input_of_a_layer_is_recomputed_from_that_of_the_norm_before_it(block):
    x = mg.randn((8, 8, 32, 32))

    def size(depth):
        blocks = [block() for _ in range(depth)]
        model, weights = nn.Sequential(*sum(blocks, ())), [layer.weight for layer, *_ in blocks]
        return working_bytes(lambda x: mg.autograd.grad((model(x) * x).sum(), weights), x)

    assert (size(7) - size(3)) / 4 < 1.5 * x.numpy().nbytes  # It would be twice that array.


def test_pieces_are_computed_in_their_places():
    def squashed(x):
        steps = [mg.tanh(x)]
        for _ in range(7):
            steps.append(mg.tanh(steps[-1] @ steps[-1]))
        joined = mg.concatenate([mg.concatenate(steps[:3]), *steps[3:], steps[0]])
        return [joined @ x, steps[4] @ x]

    x = mg.randn((64, 64)) / 8
    assert working_bytes(squashed, x) < 13 * x.numpy().nbytes  # `joined` is 9, and its pieces 8.


@pytest.mark.parametrize("axis", [None, 0, 1, 2])
def test_argmax_needs_no_table_of_positions(axis):
    x = np.random.default_rng(0).integers(50, size=(70, 96, 130)).astype("f4")  # with ties
    x[33, 40, 77] = np.nan
    fn = mg.jit(lambda x: (x.argmax(axis), x.transpose(2, 0, 1)[::-1].argmin(axis)))
    mg.jit(lambda x: x.argmax(axis))(mg.ones((2, 2, 2)))  # whatever has to be imported
    tensor = mg.Tensor(x)
    tracemalloc.start()
    largest, least = fn(tensor)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < x.nbytes / 2
    np.testing.assert_array_equal(largest.numpy(), x.argmax(axis), strict=True)
    np.testing.assert_array_equal(least.numpy(), x.transpose(2, 0, 1)[::-1].argmin(axis))
