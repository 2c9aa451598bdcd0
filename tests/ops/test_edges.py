"""Kinks, ties, infinities and zeros: the table in docs/reference/ops.md, as tests."""

import math

import numpy as np
import pytest
from numpy import inf, nan
from numpy.testing import assert_allclose, assert_array_equal

import minigrad as mg
from tests.helpers import value_and_gradient, variable


def overwritten(y, index, value):
    y = y.copy()
    y[index] = value
    return y


GRADIENTS = {
    # Unselected branches
    "where sqrt": (lambda x: mg.where(x > 0, mg.sqrt(x), 0), [-1, 0, 4], [0, 0, 0.25]),
    "where exp": (lambda x: mg.where(x > 20, x, mg.log1p(mg.exp(x))), [0, 1000], [0.5, 1]),
    "where divide": (lambda x: np.where(x != 0, np.sin(x) / x, 1), [0], [0]),
    "where nested": (
        lambda x: mg.where(x > 0, mg.where(x > 1, mg.sqrt(x - 1), mg.log(x)), x),
        [-1, 0.5, 2],
        [1, 2, 0.5],
    ),
    "where after moves": (
        lambda x: mg.where([[True], [False]], mg.sqrt(x)[::-1].reshape(1, 2).T, 0),
        [0, 4],
        [0, 0.25],
    ),
    "where after joining": (
        lambda x: mg.where([0, 1, 0, 1], mg.concatenate([mg.sqrt(x), mg.log(x)]), 0),
        [0, 4],
        [0, 0.5],
    ),
    "where after padding": (
        lambda x: mg.where([1, 0, 1], mg.roll(mg.pad(mg.sqrt(x), (0, 1)), 1), 0),
        [0, 4],
        [0, 0.25],
    ),
    "where after broadcasting": (
        lambda x: mg.where([[0, 1], [0, 1]], mg.sqrt(x) * np.ones((2, 1)), 0),
        [0, 4],
        [0, 0.5],
    ),
    "where after a sum": (
        lambda x: mg.where([0, 1], mg.sqrt(x).sum(1), 0),
        [[0], [4]],
        [[0], [0.25]],
    ),
    "where twice": (
        lambda x: (lambda r: mg.where(x > 0, r, 0) + mg.where(x > 1, r, 0))(mg.sqrt(x)),
        [0, 1, 4],
        [0, 0.5, 0.5],
    ),
    "where a number": (lambda x: mg.where(x > 0, mg.sqrt(x), 0), 0, 0),
    "mask": (lambda x: mg.sqrt(x)[x > 0], [-1, 0, 4], [0, 0, 0.25]),
    "overwritten": (lambda x: overwritten(1 / x, x == 0, 0), [0, 2], [0, -0.25]),
    "tril": (lambda x: mg.tril(mg.log(x)), [[1, 0], [2, 4]], [[1, 0], [0.5, 0.25]]),
    # What is selected keeps its NaN or inf
    "0 * inf": (lambda x: mg.sqrt(x) ** 2, [0], [nan]),
    "selected 0 * inf": (lambda x: mg.where(x >= 0, mg.sqrt(x) ** 2, 0), [0, -1], [nan, 0]),
    "also used outside where": (
        lambda x: (lambda r: mg.where(x > 0, r, 0) + r)(mg.sqrt(x)),
        [0],
        [inf],
    ),
    # Singular points
    "power": (lambda x: x ** np.array([0.0, 1, 2]), [0, 0, 0], [0, 1, 0]),
    "power 0 of a subnormal": (lambda x: x ** np.zeros(1), [1e-320], [0]),
    "power 0": (lambda x: x**0, [0, inf], [0, 0]),
    "power unsigned": (lambda x: x ** np.array([0, 2], np.uint8), [1e3, 3], [0, 6]),
    "exponent": (lambda y: 0.0**y, [0, 2], [0, 0]),
    "norm": (mg.linalg.norm, [0, 0], [0, 0]),
    "norm 1": (lambda x: mg.linalg.norm(x, 1), [0, 0], [0, 0]),
    "norm 3": (lambda x: mg.linalg.norm(x, 3), [0, 0], [0, 0]),
    "norm of rows": (lambda x: mg.linalg.norm(x, axis=1), [[0, 0], [3, 4]], [[0, 0], [0.6, 0.8]]),
    "std": (mg.std, [2, 2, 2], [0, 0, 0]),
    "std with a rounded mean": (mg.std, [0.1, 0.1, 0.1], [0, 0, 0]),
    "hypot": (lambda x: mg.hypot(x, x), [0], [0]),
    "arctan2": (lambda x: mg.arctan2(x, x), [0], [0]),
    # Ties and kinks
    "max": (mg.max, [5, 5, 1], [0.5, 0.5, 0]),
    "min": (mg.min, [1, 1, 1, 2], [1 / 3, 1 / 3, 1 / 3, 0]),
    "max of NaN": (mg.max, [1, nan], [0, 1]),
    "maximum": (lambda x: mg.maximum(x, x), [1], [1]),
    "minimum": (lambda x: mg.minimum(x, 1), [0, 1, 2], [1, 0.5, 0]),
    "relu": (mg.relu, [-1, 0, 1], [0, 0, 1]),
    "relu6": (mg.relu6, [0, 3, 6], [0, 1, 0]),
    "leaky_relu": (mg.leaky_relu, [0], [0.01]),
    "elu": (lambda x: mg.elu(x, 2), [0, 800], [2, 1]),
    "abs": (abs, [-1, 0, 1], [-1, 0, 1]),
    "clip": (lambda x: x.clip(0, 1), [-1, 0, 1, 2], [0, 1, 1, 0]),
    "sort": (lambda x: mg.sort(x) * [1, 2, 3], [5, 5, 1], [2, 3, 1]),
    # Zeros in a product
    "prod, one zero": (mg.prod, [4, 0, 5], [0, 20, 0]),
    "prod, two zeros": (mg.prod, [0, 0, 5], [0, 0, 0]),
    "prod that underflows": (mg.prod, [1e-200, 1e-200], [1e-200, 1e-200]),
    # Repeated indices, broadcasting
    "read twice": (lambda x: x[[1, 1, 1, 0]], [1, 2, 3], [1, 3, 0]),
    "written twice": (lambda x: overwritten(mg.zeros(2), [0, 0, 1], x), [1, 2, 3], [0, 1, 1]),
    "einsum diagonal": (
        lambda x: mg.einsum("ii,i->", x, [10, 20]),
        [[1, 2], [3, 4]],
        [[10, 0], [0, 20]],
    ),
    "einsum broadcast": (lambda x: mg.einsum("i,i->", x, [10, 20]), [1], [30]),
    "where broadcast": (lambda x: mg.where([True, False, True], x, 0), [2], [2]),
    # Infinities in log space
    "logsumexp": (mg.logsumexp, [0, -inf], [1, 0]),
    "logsumexp of nothing": (mg.logsumexp, [-inf, -inf], [0.5, 0.5]),
    "logsumexp nested": (
        lambda x: mg.logsumexp(mg.logsumexp(x, 1)),
        [[-inf, -inf], [0, 0]],
        [[0, 0], [0.5, 0.5]],
    ),
    "logaddexp": (lambda x: mg.logaddexp(x, -inf), [0, -inf], [1, 0.5]),
    "logaddexp of huge ties": (lambda x: mg.logaddexp(x, 1e20), [1e20], [0.5]),
    "log_softmax": (lambda x: mg.log_softmax(x)[0], [0, 0, -inf], [0.5, -0.5, 0]),
    "expm1": (mg.expm1, [-50], [math.exp(-50)]),
}


@pytest.mark.parametrize(("fn", "at", "expected"), GRADIENTS.values(), ids=GRADIENTS)
def test_gradient(fn, at, expected):
    assert_allclose(value_and_gradient(fn, at)[1], expected, rtol=1e-14)


@pytest.mark.parametrize(
    ("fn", "at", "expected"),
    [
        (lambda y: 1e-25 / y, 1e-25, -1e25),
        (lambda y: 1e25 / y, 1e25, -1e-25),
        (mg.linalg.norm, [3e-30, 4e-30], [0.6, 0.8]),
        (mg.linalg.norm, [3e30, 4e30], [0.6, 0.8]),
        (lambda x: mg.linalg.norm(x, 3), [1e30], [1]),
        (mg.std, [-1e30, 1e30], [-0.5, 0.5]),
        (lambda y: mg.arctan2(y, 1e-25), 1e-25, 5e24),
        (lambda y: 1e-25 * y**-1, 1e-25, -1e25),
        (lambda y: 1e-25 * y ** np.float32([-1]), 1e-25, -1e25),
        (lambda y: 1e-30 * (1 / y), 1e-25, -1e20),
        (lambda x: 1e30 * mg.arctan(x), 1e20, 1e-10),
        (mg.prod, [8, 0.125] * 64, [0.125, 8] * 64),
        (mg.std, [0.1] * 7, [0] * 7),
        (mg.arcsinh, 1e30, 1e-30),
        (mg.arccosh, 1e30, 1e-30),
        (lambda x: mg.gelu(x, "tanh"), [-1e30, 1e30], [0, 1]),
    ],
)
def test_no_overflow_inside_a_float32_rule(fn, at, expected):
    assert_allclose(value_and_gradient(fn, at, np.float32)[1], expected, rtol=1e-6)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "name",
    ["sigmoid", "softplus", "tanh", "log_softmax", "softmax", "logsumexp", "silu", "gelu", "elu"],
)
def test_saturation_is_finite_and_quiet(name, dtype):
    x = variable([-800, 800], dtype)
    y = getattr(mg, name)(x)
    y.sum().backward()
    assert np.isfinite(y.numpy()).all() and np.isfinite(x.grad.numpy()).all()


@pytest.mark.parametrize(
    "name",
    ["relu", "relu6", "leaky_relu", "elu", "gelu", "silu", "sigmoid", "softplus", "max", "min"],
)
def test_nan_is_passed_on(name):
    assert np.isnan(getattr(mg, name)([nan]).item())


@pytest.mark.parametrize(("dtype", "rtol"), [(np.float64, 1e-12), (np.float32, 2e-5)])
def test_gelu_is_accurate_far_into_the_tail(dtype, rtol):
    x = np.linspace(-12, 8, 1001).astype(dtype)
    exact = [v * math.erfc(-v / math.sqrt(2)) / 2 for v in x.tolist()]
    assert_allclose(mg.gelu(x).numpy(), exact, rtol=rtol)


@pytest.mark.parametrize(
    ("fn", "at", "expected"),
    [
        (mg.prod, [0.0, 0.0, 5.0], [[0, 5, 0], [5, 0, 0], [0, 0, 0]]),
        (lambda x: (x ** np.arange(3.0)).sum(), [0.0, 0.0, 0.0], np.diag([0, 0, 2])),
        (lambda x: x[0] ** x[1], [2.0, 0.0], [[0, 0.5], [0.5, math.log(2) ** 2]]),
        (lambda x: mg.where(x > 0, mg.sqrt(x), 0).sum(), [0.0, 4.0], np.diag([0, -1 / 32])),
    ],
)
def test_second_derivative(fn, at, expected):
    assert_allclose(mg.hessian(fn)(np.array(at)).numpy(), expected)


def test_cholesky_reads_one_triangle():
    _, grad = value_and_gradient(mg.linalg.cholesky, [[4, 99], [2, 5]])
    assert_array_equal(grad == 0, [[False, True], [False, False]])


def test_float16_is_summed_in_float32():
    ones = np.ones((5000, 2), np.float16)
    for use in (lambda b: b + ones, lambda b: b[None][np.zeros(5000, int)]):
        assert value_and_gradient(use, [0, 0], np.float16)[1].tolist() == [5000, 5000]
    x = np.resize(np.float16([0.125, -0.125]), 2**18)
    results = mg.var(x), mg.std(x), mg.linalg.norm(x), mg.avg_pool1d(abs(x)[None, None], x.size)
    assert [(y.item(), y.dtype) for y in results] == [
        (v, np.float16) for v in (1 / 64, 0.125, 64, 0.125)
    ]


def test_a_long_list_is_stacked_in_order():
    x = variable(np.arange(600.0))
    stacked = mg.stack(list(x))
    stacked.backward(stacked.detach())
    assert stacked.tolist() == x.grad.tolist() == x.tolist()
