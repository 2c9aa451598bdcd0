"""Pooling of channels-first memory. Each size of window compiles anew, so few are tried here."""

import numpy as np
import pytest

import minigrad as mg
from minigrad.kernels.window import slide
from tests.kernels import fuzz

POOLS = [mg.max_pool2d, mg.avg_pool2d]


@pytest.mark.parametrize("taps, dtype", [((2, 2), np.float32), ((1, 3, 3), np.float64)])
def test_random_cases(compiled, taps, dtype):
    cases = [fuzz.planes(np.random.default_rng(seed), dtype, taps) for seed in range(30)]
    assert {compiled.pools_planes(calls[0].arguments[1]) for calls in cases} == {False, True}
    for calls in cases:
        fuzz.compare(calls, [compiled])


@pytest.mark.parametrize("image, count", [((6, 18), 700), ((331, 203), 1)])
def test_many_tasks(compiled, image, count):
    window = slide("planes", image, (2, 2), 2, 0)
    fuzz.compare(
        fuzz.pool_calls(np.random.default_rng(0), np.float32, window, count, 1), [compiled]
    )


def image(shape, lies_last):
    array = np.random.default_rng(0).integers(0, 4, shape).astype(np.float32)  # with ties
    return np.moveaxis(np.moveaxis(array, 1, -1).copy(), -1, 1) if lies_last else array


@pytest.mark.parametrize("pool", POOLS)
@pytest.mark.parametrize("x_lies_last", [False, True])
@pytest.mark.parametrize("grad_lies_last", [False, True])
def test_results_lie_as_the_input_does(compiled, pool, x_lies_last, grad_lies_last):
    def run(name):
        x = mg.Tensor(image((2, 3, 5, 19), x_lies_last), requires_grad=True)
        grad = mg.Tensor(image((2, 3, 2, 9), grad_lies_last), requires_grad=True)
        with mg.use_kernels(name):
            out = pool(x, 2)
        (slope,) = mg.autograd.grad(out, x, grad, create_graph=True)
        (curve,) = mg.autograd.grad(slope, grad, x)
        out.backward(grad.detach())
        return [tensor.data for tensor in (out, x.grad, slope, curve)]

    results = run("numba")
    for got, expected in zip(results, run("reference")):
        np.testing.assert_array_equal(got, expected, strict=True)
    for got in results[:2]:
        assert (np.moveaxis(got, 1, -1) if x_lies_last else got).flags.c_contiguous


@pytest.mark.parametrize("pool", POOLS)
@pytest.mark.parametrize("shape", [(0, 3, 4, 16), (2, 0, 4, 16)])
def test_no_planes(compiled, pool, shape):
    x = mg.Tensor(np.zeros(shape, np.float32), requires_grad=True)
    with mg.use_kernels("numba"):
        out = pool(x, 2)
    out.sum().backward()
    assert (out.shape, x.grad.shape) == ((*shape[:2], 2, 8), shape)
