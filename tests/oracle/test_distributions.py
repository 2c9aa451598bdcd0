"""Distributions, segments and sequence helpers against PyTorch and JAX."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import minigrad as mg
from tests.distribution_cases import CASES, everything, results

torch = pytest.importorskip("torch")


def compare(fn, arrays):
    """`fn(library, *tensors)` gives a list. Its values and gradients must agree."""
    found = []
    for library, make in (mg, mg.Tensor), (torch, torch.tensor):
        xs = [make(a, requires_grad=True) for a in arrays]
        ys = fn(library, *xs)
        sum((y * y).sum() for y in ys).backward()
        grads = [0 * x if x.grad is None else x.grad for x in xs]
        found.append([y.detach().numpy() for y in (*ys, *grads)])
    for ours, theirs in zip(*found, strict=True):
        assert_allclose(ours, theirs, rtol=1e-8, atol=1e-10, strict=True)


@pytest.mark.parametrize("name", CASES)
def test_distribution(name):
    batch = (2,) if "Bernoulli" in name else (3, 1)  # PyTorch does not broadcast its KL
    first, second = CASES[name].arrays(), CASES[name].arrays(1, batch)
    value = CASES[name].make(mg.distributions, *first).sample((4,)).numpy()

    def fn(library, *xs):
        x = value if library is mg else torch.tensor(value)
        return results(name, library.distributions, xs[: len(first)], xs[len(first) :], x)

    compare(fn, first + second)


def test_the_gradient_of_a_covariance_is_symmetric():
    def fn(library, loc, covariance, x):
        return [library.distributions.MultivariateNormal(loc, covariance).log_prob(x)]

    compare(fn, [np.ones((3, 2)), np.array([[2, 0.5], [0.5, 1]]), np.array([0.5, -1])])


@pytest.mark.parametrize("options", [(), (True, -1.0), (False, 2.0, "left")])
def test_pad_sequence_and_parameters_to_vector(options):
    def fn(library, *xs):
        utils = library.nn.utils
        return [utils.rnn.pad_sequence(list(xs), *options), utils.parameters_to_vector(xs)]

    compare(fn, [mg.randn((n, 2)).numpy() for n in (2, 4, 1)])


@pytest.mark.parametrize("name", ["segment_sum", "segment_max"])
def test_segments(name):
    jax = pytest.importorskip("jax")
    x, ids = mg.randint(0, 3, (12, 2)).numpy().astype("f4"), mg.randint(0, 4, 12).numpy()  # ties
    weights = mg.randn((5, 2), "f4").numpy()
    theirs, pull_back = jax.vjp(lambda x: getattr(jax.ops, name)(x, ids, 5), x)
    ours = getattr(mg, name)(x := mg.Tensor(x, requires_grad=True), ids, 5)
    ours.backward(weights)
    assert_allclose(ours.numpy(), theirs)
    assert_allclose(x.grad, pull_back(weights)[0], rtol=1e-6)


@pytest.mark.parametrize("name", CASES)
def test_jit_agrees_and_draws_afresh(name):
    (fn, value, arrays), D = everything(name), mg.distributions

    def step(value, *xs):
        grad = mg.grad(lambda x: fn(value, x, *xs[1:]).sum())(xs[0])
        return fn(value, *xs), grad, CASES[name].make(D, *xs[: len(xs) // 2]).sample((3,))

    runs = []
    for function in step, mg.jit(step):
        mg.manual_seed(1)
        runs.append([y for _ in range(2) for y in function(value, *map(mg.Tensor, arrays))])
    for plain, compiled in zip(*runs):
        assert_allclose(compiled, plain, rtol=1e-9, atol=1e-12)
