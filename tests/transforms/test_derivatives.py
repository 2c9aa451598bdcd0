from collections import namedtuple

import numpy as np
import pytest
import scipy.optimize
from numpy.testing import assert_allclose

import minigrad as mg
from minigrad import nn
from tests.helpers import variable

X = np.array([0.5, -1.0, 2.0])
W = np.arange(6.0).reshape(2, 3)


def rosenbrock(x):
    return (100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum()


def slope_by_vjp(fn):
    return lambda x: mg.vjp(fn, x)[1](1.0)[0]


def slope_by_jvp(fn):
    return lambda x: mg.jvp(fn, (x,), (1.0,))[1]


SLOPES = [mg.grad, mg.jacobian, slope_by_vjp, slope_by_jvp]


@pytest.mark.parametrize("inner", SLOPES)
@pytest.mark.parametrize("outer", SLOPES)
def test_nested_derivatives_keep_their_variables_apart(outer, inner):
    cases = [
        (lambda x: x * inner(lambda y: x + y)(1.0), 1),
        (lambda x: x * inner(lambda y: x + y)(x), 1),
        (lambda x: x * inner(lambda y: x * y)(1.0), 6),
        (lambda x: inner(lambda y: x * y * y)(x), 12),
        (lambda x: inner(lambda y: x)(x), 0),
        (inner(lambda y: y**3), 18),
    ]
    for fn, expected in cases:
        with mg.no_grad():
            quiet = outer(fn)(3.0)
        assert float(outer(fn)(3.0)) == float(quiet) == expected


@pytest.mark.parametrize("slope", SLOPES)
def test_results_stay_differentiable_in_closures_and_arguments(slope):
    w, x = variable(2.0), variable(3.0)
    result = slope(lambda y: w * w * y * y)(x)
    assert w.grad is None and x.grad is None
    result.backward()
    assert (result.item(), w.grad.item(), x.grad.item()) == (24, 24, 8)
    with mg.no_grad():
        assert not slope(lambda y: w * y * y)(x).requires_grad


def test_a_pullback_is_differentiable_in_its_argument_and_can_be_reused():
    out, pullback = mg.vjp(lambda x: W @ x, X)
    assert_allclose(out, W @ X)
    assert_allclose(pullback(np.array([1.0, 0.0]))[0], W[0])
    assert_allclose(mg.jacobian(lambda u: pullback(u)[0])(np.ones(2)), W.T)
    assert_allclose(mg.jacobian(lambda v: mg.jvp(lambda x: W @ x, (X,), (v,))[1])(X), W)


def test_fifth_derivative():
    fn = mg.sin
    for _ in range(5):
        fn = mg.grad(fn)
    assert float(fn(0.3)) == pytest.approx(np.cos(0.3))


def test_newtons_method_solves_rosenbrock():
    x = np.array([-1.2, 1.0])
    assert_allclose(mg.hessian(rosenbrock)(X), scipy.optimize.rosen_hess(X))
    for _ in range(8):
        x = x - np.linalg.solve(mg.hessian(rosenbrock)(x), mg.grad(rosenbrock)(x))
    assert_allclose(x, [1, 1], rtol=1e-10)


@pytest.mark.parametrize(
    "method", ["BFGS", "L-BFGS-B", "CG", "TNC", "SLSQP", "Newton-CG", "trust-exact"]
)
def test_scipy_minimises_with_value_and_grad(method):
    hess = mg.hessian(rosenbrock) if method in ("Newton-CG", "trust-exact") else None
    fn = mg.value_and_grad(rosenbrock)
    result = scipy.optimize.minimize(fn, [0.5, 0.8], jac=True, hess=hess, method=method)
    assert_allclose(result.x, [1, 1], atol=1e-2)


def test_trees_argnums_keywords_and_aux():
    Pair = namedtuple("Pair", "a b")

    def fn(tree, label, y, *, power):
        total = tree["p"].a * tree["p"].b[0] * y**power
        return total, {"label": label, "twice": 2 * total}

    tree = {"p": Pair(2.0, [3.0, None]), "unused": X}
    (value, aux), (dy, dtree) = mg.value_and_grad(fn, (-1, 0), True)(tree, "hi", 2.0, power=2)
    assert (float(value), float(dy), aux["label"], float(aux["twice"])) == (24, 24, "hi", 48)
    assert (float(dtree["p"].a), float(dtree["p"].b[0]), dtree["p"].b[1]) == (12, 8, None)
    assert dtree["unused"].tolist() == [0, 0, 0]
    for transform in (mg.grad, mg.jacobian, mg.hessian):
        assert transform(fn, 2, has_aux=True)(tree, "hi", 2.0, power=2)[1]["label"] == "hi"
    assert mg.vjp(lambda x: (x, "hi"), X, has_aux=True)[2] == "hi"
    assert mg.jvp(lambda x: (x, "hi"), (X,), (X,), has_aux=True)[2] == "hi"


def test_jacobians_nest_the_output_outside_the_input():
    blocks = mg.jacobian(lambda w, x: {"y": w @ x, "n": x.argmax()}, (0, 1))(W, X)
    assert_allclose(blocks["y"][0], np.eye(2)[:, :, None] * X)
    assert_allclose(blocks["y"][1], W)
    assert blocks["n"][1].tolist() == [0, 0, 0]
    (ww, wx), (xw, xx) = mg.hessian(lambda w, x: (w @ x).sum(), (0, 1))(W, X)
    assert [h.shape for h in (ww, wx, xw, xx)] == [(2, 3, 2, 3), (2, 3, 3), (3, 2, 3), (3, 3)]
    assert_allclose(wx, [np.eye(3)] * 2)
    assert mg.jacobian(lambda x: x[:0])(X).shape == (0, 3)


def test_jvp_of_trees_matches_keys_not_positions():
    def fn(d):
        return [d["a"] * d["b"], d["a"] > 0, d["a"]]

    _, pushed = mg.jvp(fn, ({"a": 2.0, "b": 3.0},), ({"b": 10.0, "a": 1.0},))
    assert list(map(float, pushed)) == [23, 0, 1]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_what_where_did_not_select_stays_out():
    def fn(x):
        return mg.where(x > 0, mg.sqrt(x), 0)

    x = np.array([-1.0, 0.0, 4.0])
    assert mg.jvp(fn, (x,), (np.ones(3),))[1].tolist() == [0, 0, 0.25]
    assert_allclose(mg.hessian(lambda x: fn(x).sum())(x), np.diag([0, 0, -1 / 32]))
    assert mg.jacobian(mg.sqrt)(x[1:]).tolist() == [[np.inf, 0], [0, 0.25]]


def test_fn_may_write_to_its_argument_and_results_own_their_arrays():
    def fn(x):
        x *= x
        x[0] = 0
        return x.sum()

    x = mg.Tensor(X, dtype="float32")
    grad = mg.grad(fn)(x)
    assert (grad.tolist(), grad.dtype, x.tolist()) == ([0, -2, 4], np.float32, X.tolist())
    a, b = mg.grad(lambda a, b: (a + b).sum(), (0, 1))(x, x)
    a.data[0] = 5
    assert b.tolist() == [1, 1, 1]


def test_a_module_is_differentiated_without_touching_its_gradients():
    layer = nn.Linear(3, 2)
    with mg.no_grad():
        assert_allclose(mg.jacobian(layer)(X), layer.weight.numpy())
    assert layer.weight.grad is None


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: mg.grad(mg.sin)(X), TypeError, r"one float, got float64 \(3,\)"),
        (lambda: mg.grad(lambda x: (x, x))(1.0), TypeError, "one float, got tuple"),
        (lambda: mg.grad(mg.sin)(1), TypeError, "only floats"),
        (lambda: mg.grad(mg.sin, 1)(1.0), ValueError, "argnums=1"),
        (lambda: mg.grad(mg.sin, has_aux=True)(1.0), TypeError, "has_aux"),
        (lambda: mg.vjp(mg.sin, X)[1](1.0), ValueError, r"expected shape \(3,\)"),
        (lambda: mg.jvp(mg.sin, X, X), TypeError, "tuples"),
        (lambda: mg.jvp(mg.sin, (X,), (X[:2],)), ValueError, r"expected shape \(3,\)"),
        (lambda: mg.jvp(mg.sin, (X,), (X, X)), ValueError, "Expected a tuple"),
        (lambda: mg.jvp(lambda d: d[0], ({0: X},), ({1: X},)), ValueError, "Expected a dict"),
    ],
)
def test_bad_arguments(call, error, words):
    with pytest.raises(error, match=words):
        call()


def test_autograd_grad_as_in_pytorch():
    x, unused = variable(X), variable(1.0)
    middle = x * x
    y, z = middle * x, middle.sum()
    of_middle, of_x = mg.autograd.grad([y, z], [middle, x], [W[0], None], create_graph=True)
    assert_allclose(of_middle.numpy(), W[0] * X + 1)
    assert_allclose(of_x.numpy(), 3 * W[0] * X**2 + 2 * X)
    assert_allclose(mg.autograd.grad(of_x.sum(), x, retain_graph=True)[0], 6 * W[0] * X + 2)
    assert mg.autograd.grad(z, z)[0].item() == 1
    with pytest.raises(RuntimeError, match="allow_unused"):
        mg.autograd.grad(z, unused)
    assert mg.autograd.grad(z, unused, allow_unused=True) == (None,)
    assert mg.autograd.grad(z, unused, materialize_grads=True)[0].item() == 0
    assert x.grad is None


def square_with(rule):
    square = mg.op(elementwise=True)(lambda x: x * x)
    square.backward("x")(rule)
    return square


def test_jvp_through_a_rule_that_skips_a_zero_gradient():
    square = square_with(lambda grad, out, x: 2 * x * grad if grad.any() else np.zeros_like(x))
    x, v = np.array([1.0, 2.0]), np.ones(2)
    assert mg.jvp(square, (x,), (v,))[1].tolist() == [2, 4]
    found, expected = (
        mg.jvp(lambda x, f=f: mg.softmax(f(x)), (x,), (v,)) for f in (square, mg.square)
    )
    np.testing.assert_allclose(found[1], expected[1])


def test_jvp_refuses_a_rule_that_is_not_linear():
    square = square_with(lambda grad, out, x: 2 * x * np.where(grad > 0, grad, 0))
    with pytest.raises(RuntimeError, match="not linear"):
        mg.jvp(square, (np.array([1.0, 2.0]),), (np.ones(2),))


def test_a_jacobian_of_terabytes_is_refused_at_once():
    with pytest.raises(MemoryError, match=r"jacobian.*\(1000000, 1000000\)"):
        mg.jacobian(mg.tanh)(np.zeros(1_000_000))
