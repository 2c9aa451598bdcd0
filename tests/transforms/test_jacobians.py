import time
import tracemalloc

import numpy as np
import pytest
import scipy.optimize
from numpy.testing import assert_allclose, assert_array_equal

import minigrad as mg
from minigrad.transforms import jacobians

pytestmark = pytest.mark.filterwarnings("ignore:(invalid value|divide by zero):RuntimeWarning")

P, T = np.array([2.0, 0.5, 1.0]), np.linspace(0, 3, 7)
A = np.array([[0.0, 0.0], [1.0, 2.0], [3.0, 1.0], [2.0, 2.0]])


def curve(p, t=T):
    return p[0] * mg.exp(-p[1] * t) + p[2]


def row_by_row(fn, x):
    return np.stack([mg.grad(lambda x, i: fn(x)[i])(x, i) for i in range(fn(mg.Tensor(x)).size)])


def test_a_long_curve_takes_one_call_and_work_linear_in_its_length():
    t, calls = np.linspace(0, 3, 16_000), []
    with mg.Tape() as tape:
        result = mg.jacobian(lambda p: calls.append(p) or curve(p, t))(P)
    decay = np.exp(-P[1] * t)
    assert_allclose(result, np.stack([decay, -P[0] * t * decay, t**0], 1))
    assert len(calls) == 1 and tape.cost().flops < 50 * t.size and not result.requires_grad


def test_forward_mode_keeps_trees_and_the_inputs_dtypes():
    def fn(d):
        return curve([d["a"], d["b"][0], 1.0]), T > 1, d["a"]

    result, flags, own = mg.jacobian(fn)({"a": np.float32(2), "b": P[1:], "unused": 1.0})
    assert [block.dtype for block in result.values()] == ["float32", "float64", "float64"]
    assert_allclose(result["a"], row_by_row(curve, P)[:, 0], 1e-6)
    assert_allclose(result["b"], row_by_row(curve, P)[:, 1:] * [1, 0])
    assert not result["unused"].any() and not flags["b"].any() and own["a"].item() == 1


def test_forward_mode_is_differentiable():
    assert mg.gradcheck(mg.jacobian(curve), [P])
    second = [mg.hessian(lambda p, i: curve(p)[i])(P, i) for i in range(len(T))]
    assert_allclose(mg.hessian(curve)(P), second)


@pytest.mark.parametrize("chunk_size", [2**20, 8, 1])
@pytest.mark.parametrize(
    "fn",
    [
        mg.sqrt,
        lambda x: mg.concatenate([mg.sqrt(x), x * x]),
        lambda x: mg.sqrt(x[0]) * T + x[1],
        lambda x: mg.sqrt(x[1] * T) + x[2],
        lambda x: mg.sqrt(A @ x[1:]) + x[0],
        lambda x: mg.where(T > 1, mg.log(x[1] * (T - 1)), x[2]),
    ],
)
def test_one_infinity_spoils_no_other_entry(fn, chunk_size, monkeypatch):
    monkeypatch.setattr(jacobians, "CHUNK_SIZE", chunk_size)
    x = np.array([0.0, 1.0, 4.0])
    assert_allclose(mg.jacobian(fn)(x), row_by_row(fn, x))


def test_with_no_values_to_look_at_it_selects():
    x = np.array([[0.0, 1.0, 4.0]])
    for fn in (mg.sqrt, lambda x: mg.sqrt(x[0]) * (T + 1) + x[1]):
        assert_array_equal(mg.vmap(mg.jacobian(fn))(x)[0], row_by_row(fn, x[0]))


def in_turn(fn):
    return lambda xs: mg.stack([fn(x) for x in xs])


@pytest.mark.filterwarnings("ignore:jit")
@pytest.mark.parametrize(
    "mapped",
    [
        mg.vmap,
        lambda fn: lambda xs: mg.vmap(mg.vmap(fn))(xs[None])[0],
        lambda fn: mg.jit(mg.vmap(fn)),
        lambda fn: mg.vmap(mg.jit(fn)),
        lambda fn: mg.jit(lambda xs: (in_turn(fn)(xs), time.time())[0]),
    ],
    ids=["vmap", "vmap twice", "jit of vmap", "vmap of jit", "jit that gives up"],
)
def test_a_transform_adds_no_nan_behind_a_product(mapped):
    def fn(x):
        return mg.sqrt(A @ x[1:]) + x[0]

    xs = mg.Tensor([[0.0, 1.0, 4.0], [1.0, 0.0, 0.0], [2.0, 2.0, 1.0]])  # NaN in different rows
    found = mapped(mg.jacobian(fn))(xs)
    assert_array_equal(found[..., 0], np.ones((3, 4)))
    assert_allclose(found, [row_by_row(fn, x) for x in xs.numpy()])


def test_an_infinite_second_derivative_spoils_no_other():
    result = mg.hessian(lambda x: x**1.5)(np.array([0.0, 1.0]))
    assert result.tolist() == [[[np.inf, 0], [0, 0]], [[0, 0], [0, 0.75]]]


def test_chunks_bound_the_memory(monkeypatch):
    monkeypatch.setattr(jacobians, "CHUNK_SIZE", 2**14)
    x, wide = np.linspace(0, 1, 100), np.ones((100, 1))
    tracemalloc.start()
    result = mg.jacobian(lambda x: mg.sin(wide * x).sum(0))(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_allclose(result, np.diag(100 * np.cos(x)))
    assert peak < 2e6  # all the rows at once would take 8 MB for each gradient


def test_rosenbrocks_hessian():
    def rosenbrock(x):
        return (100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum()

    x = np.linspace(-1, 2, 400)
    assert_allclose(mg.hessian(rosenbrock)(x), scipy.optimize.rosen_hess(x), atol=1e-9)


def test_checks_and_masked_costs_see_each_sweep():
    with pytest.raises(FloatingPointError, match="backward rule of sqrt"), mg.detect_anomaly():
        mg.jacobian(lambda x: mg.sqrt(x) ** 2)(np.array([0.0, 1.0]))
    mask = np.array([[True, False], [True, True]])
    with mg.Tape() as tape:
        mg.jacobian(lambda x: mg.conv1d(x, [[[1.0, 2.0]]], output_mask=mask))(np.ones((2, 1, 3)))
    assert [example.macs for example in tape.cost().per_example()] == [5 * 2, 5 * 4]


@pytest.mark.filterwarnings("ignore:jit")
def test_a_nan_is_no_error_in_a_jitted_call_that_cannot_be_made_again():
    slopes, numbers = mg.jacobian(lambda x: mg.sqrt(A @ x[1:]) + x[0]), iter(range(9))
    x, jitted = mg.Tensor([0.0, 1.0, 4.0]), mg.jit(lambda x: (next(numbers), slopes(x)))
    for call in range(7):
        number, found = jitted(x)
        assert number == call
        assert_allclose(found[1:], slopes(x)[1:])
