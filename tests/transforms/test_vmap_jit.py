"""`vmap` and Jacobians round `jit`, and inside it."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import minigrad as mg
from minigrad import nn
from minigrad.frontend.tree import leaves
from minigrad.kernels import compiled_available

pytestmark = pytest.mark.skipif(not compiled_available(), reason="jit needs Numba")

RNG = np.random.default_rng(0)
X, W, T = RNG.normal(size=(4, 3)), RNG.normal(size=(3, 2)), np.linspace(0.5, 3, 7)
PICKS = RNG.integers(2, size=(4, 5))


def score(x, picks):
    y = mg.softmax(x @ W)[picks]
    return (mg.where(x > 0, mg.sqrt(x), 0).sum() * y).max() + mg.sort(x)[0]


def curve(p):
    return p[0] * mg.exp(-p[1] * T) + p[2]


def assert_agree(ours, theirs):
    for a, b in zip(leaves(ours), leaves(theirs), strict=True):
        assert (a.shape, a.dtype) == (b.shape, b.dtype)
        assert_allclose(a.numpy(), b.numpy(), rtol=1e-4, atol=1e-6)


def assert_compiles_and_agrees(fn, *calls):
    compiled = mg.jit(fn)
    for arguments in calls:
        assert_agree(compiled(*arguments), fn(*arguments))
    assert "runs plain" not in compiled.explain()


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize(
    "make",
    [
        lambda jit: mg.vmap(jit(score)),
        lambda jit: mg.vmap(jit(mg.grad(score))),
        lambda jit: mg.grad(lambda x, picks: jit(mg.vmap(score))(x, picks).sum()),
        lambda jit: mg.vmap(mg.vmap(jit(score), (None, 0)), (0, None)),
        lambda jit: mg.vmap(lambda x, picks: mg.jacobian(jit(curve))(x)),
        lambda jit: mg.vmap(mg.hessian(jit(score))),
    ],
)
def test_jit_goes_round_or_inside(make):
    plain = make(lambda fn: fn)
    assert_agree(make(mg.jit)(X, PICKS), plain(X, PICKS))
    assert_compiles_and_agrees(plain, (X, PICKS), (-X, 1 - PICKS))


@pytest.mark.filterwarnings("ignore:(invalid value|divide by zero)")
@pytest.mark.parametrize("fn", [mg.sqrt, curve, lambda p: mg.sqrt(p[0]) * T + p[1]])
def test_a_compiled_jacobian_keeps_an_infinity_to_itself(fn):
    assert_compiles_and_agrees(mg.jacobian(fn), (np.ones(3),), (np.array([0.0, 1.0, 4.0]),))


def test_a_compiled_jacobian_has_no_nan_that_the_plain_one_avoids():
    jacobian = mg.jacobian(lambda p: mg.sqrt(np.tri(20, 2, -1) @ p[1:]) + p[0])
    compiled = mg.jit(jacobian)
    with np.errstate(all="ignore"):
        for p in (np.ones(3), np.array([1.0, 0.0, 1.0])):
            np.testing.assert_allclose(compiled(p), jacobian(p))
        assert compiled(p)[:, 0].tolist() == [1] * 20


def test_per_example_gradients_follow_the_model():
    layers = nn.Conv2d(1, 2, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(8, 3)
    model = nn.Sequential(*layers)

    def loss(parameters, x, label):
        logits = mg.functional_call(model, parameters, x[None])
        return nn.functional.cross_entropy(logits, label[None])

    def per_example(images, labels):
        parameters = {name: p.detach() for name, p in model.named_parameters()}
        return mg.vmap(mg.grad(loss), (None, 0, 0))(parameters, images, labels)

    compiled, images = mg.jit(per_example), RNG.standard_normal((4, 1, 6, 6), np.float32)
    for labels in np.array([[0, 1, 2, 1], [2, -100, 0, 0]]):
        assert_agree(compiled(images, labels), per_example(images, labels))
        model.load_state_dict({key: -value for key, value in model.state_dict().items()})
    with pytest.raises(ValueError, match="label 3 is out of range"):
        compiled(images, np.arange(4))


def test_draws_and_local_writes():
    def noisy(x):
        out = mg.zeros(3)
        out[1:] = x[1:] + mg.randn(2)
        return out

    results = []
    for fn in (mg.vmap(noisy), mg.jit(mg.vmap(noisy))):
        mg.manual_seed(0)
        results.append([fn(X), fn(X)])
    assert_agree(*results)


@pytest.mark.filterwarnings("ignore:jit. .* runs plain")
@pytest.mark.parametrize("has_shape_rule", [False, True])
@pytest.mark.parametrize("needs_arrays", [False, True])
def test_a_users_op_that_jit_may_give_up_on(has_shape_rule, needs_arrays):
    @mg.op
    def cube(x):
        return x**3

    convert = np.asarray if needs_arrays else lambda x: x
    cube.backward("x")(lambda grad, out, x: 3 * convert(x) ** 2 * grad)
    if has_shape_rule:
        cube.shape(lambda x: x.shape)

    def fn(w, x):
        return (cube(mg.tanh(x @ (2 * w))) @ mg.sin(w).T).sum()

    for plain in (mg.vmap(mg.grad(fn, (0, 1)), (None, 0)), mg.jacobian(lambda w, x: cube(x @ w))):
        compiled = mg.jit(plain)
        for scale in (1, 2):
            assert_agree(compiled(W, scale * X), plain(W, scale * X))
