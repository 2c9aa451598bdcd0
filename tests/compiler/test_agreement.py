"""Compiled code gives what the plain ops give."""

import numpy as np
import pytest

import minigrad as mg
from tests.compiler import random_graphs
from tests.helpers import needs_numba
from tests.nn.layer_cases import CASES, RANDOM_CASES, training
from tests.ops.samples import SAMPLES, variables

pytestmark = [needs_numba, pytest.mark.filterwarnings("error:jit")]


def with_gradients(fn):
    def run(*inputs):
        out = fn(*inputs)
        if not out.requires_grad:
            return [out]
        wanted = [x for x in inputs if x.requires_grad]
        seed = mg.cos(mg.arange(out.size, device=out.device).reshape(out.shape)).astype(out.dtype)
        return [out.detach(), *mg.autograd.grad(out, wanted, seed, materialize_grads=True)]

    return run


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 2e-5), ("float64", 1e-12)])
@pytest.mark.parametrize("name", SAMPLES)
def test_every_op_and_its_gradients(name, dtype, tolerance):
    fn, inputs = with_gradients(SAMPLES[name].fn), variables(SAMPLES[name].arrays(dtype))
    with mg.use_kernels("numpy"):
        expected = fn(*inputs)
    mg.manual_seed(0)
    try:
        found = mg.jit(fn)(*inputs)
    except TypeError as error:
        assert "depends on values" in str(error)
        specs = [mg.Spec(x.shape, x.dtype) for x in inputs]
        assert not all(type(n) is int for n in mg.infer(SAMPLES[name].fn, *specs).shape)
        return
    for y, want in zip(found, expected, strict=True):
        np.testing.assert_allclose(y.numpy(), want.numpy(), tolerance, tolerance, strict=True)


@pytest.mark.parametrize("case", [*CASES, *RANDOM_CASES], ids=lambda case: case.layer)
def test_every_layer_trains_alike(case):
    def run(wrap):
        layer, step = training(case)
        inputs = [*map(mg.Tensor, case.inputs)]
        step(*inputs)  # the optimiser's first step would be a program of its own, for every layer
        step = wrap(step)
        return [step(*inputs).numpy() for _ in range(2)] + [*layer.state_dict().values()]

    with mg.use_kernels("numpy"):
        expected = run(lambda step: step)
    for y, want in zip(run(mg.jit), expected, strict=True):
        np.testing.assert_allclose(y, want, 1e-4, 1e-5, strict=True)


@pytest.mark.parametrize("first", range(0, 400, 25))
def test_random_graphs(first):
    assert random_graphs.check(range(first, first + 25)) == []


@pytest.mark.parametrize(
    "total",
    [
        lambda x: x.sum(0),
        lambda x: x.sum(1),
        lambda x: x.sum(()),
        lambda x: x.mean(0),
        lambda x: x.T @ mg.ones((1, 3)),
    ],
)
def test_a_sum_of_negative_zeros_is_positive_even_if_it_has_one_term(total):
    def inverse(x):
        return 1 / total(x)

    x = mg.Tensor(np.full((1, 4), -0.0))
    with np.errstate(divide="ignore"):
        assert (inverse(x).numpy() == np.inf).all()
    assert (mg.jit(inverse)(x).numpy() == np.inf).all()


@pytest.mark.parametrize("dtype", ["f4", "f8", "i2", "?"])
@pytest.mark.parametrize("shape", [(3000,), (37, 300), (2, 1, 19)])
def test_running_totals_have_the_plain_bits(shape, dtype):
    x = np.random.default_rng(0).uniform(-2.7, 2.7, shape).astype(dtype)
    x.flat[0] = -0.0

    def totals(x):
        return [f(x, axis) for f in (mg.cumsum, mg.cumprod) for axis in range(x.ndim)]

    fn = mg.jit(totals)
    assert [y.numpy().tobytes() for y in fn(x)] == [y.numpy().tobytes() for y in totals(x)]
    assert "In Python: nothing" in fn.explain()


def test_small_whole_powers_are_multiplied_out():
    x = np.array([-2, -0.0, 3, np.inf, np.nan], "f4")
    fn = mg.jit(lambda x: [x**n for n in (0, 1, 2, 3, -1, np.full(5, 4, "f4"))])
    with np.errstate(divide="ignore"):
        for y, n in zip(fn(x), (0, 1, 2, 3, -1, 4), strict=True):
            np.testing.assert_array_equal(y.numpy(), x**n, strict=True)
    assert "power" not in fn.explain()
