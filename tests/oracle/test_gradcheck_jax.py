"""`gradcheck` on JAX's own reverse mode."""

from functools import partial

import pytest

import minigrad as mg
from tests.checks.planted import CASES, assert_judged
from tests.checks.wrong_ops import failure, normal

jax = pytest.importorskip("jax")
jnp = jax.numpy
pytestmark = pytest.mark.filterwarnings("error")


def function(forward, rule):
    @jax.custom_vjp
    def mine(*inputs):
        return forward(jnp, *inputs)

    mine.defvjp(lambda *inputs: (mine(*inputs), inputs), lambda xs, grad: rule(jnp, grad, *xs))
    return mine


def sine(factor=1.0):
    return function(lambda xp, x: xp.sin(x), lambda xp, g, x: (factor * g * xp.cos(x),))


@pytest.mark.parametrize("x64", [True, False])
@pytest.mark.parametrize("name", CASES)
def test_planted_mistakes_are_caught_and_the_precision_setting_is_kept(name, x64):
    case = CASES[name]
    with jax.enable_x64(x64):
        inputs = tuple(map(jnp.asarray, case.inputs))
        check = partial(mg.gradcheck, inputs=inputs, raise_exception=False)
        assert_judged(case, lambda rule: check(function(case.forward, rule)))
        assert jnp.ones(1).dtype == inputs[0].dtype == ("float64" if x64 else "float32")


def test_the_setting_is_kept_when_fn_raises():
    with pytest.raises(ZeroDivisionError):
        mg.gradcheck(lambda x: 1 / 0, jnp.ones(2))
    assert not jax.config.jax_enable_x64


def test_float32_inputs_are_checked_in_float64():
    x = jnp.asarray(normal(3))
    assert mg.gradcheck(jax.jit(sine()), x).max_error < 1e-8
    assert failure(jax.jit(sine(1.0001)), x).culprit == "mine"


def test_any_pytree_may_hold_the_inputs_beside_labels_and_keys():
    def fn(layer, key, labels, params):
        return layer(sine(2)(params["w"]) + jax.random.normal(key, (3,)))[labels]

    layer = jax.tree_util.Partial(jnp.multiply, jnp.ones(3))
    inputs = layer, jax.random.key(0), jnp.array([0, 2]), {"w": normal(3)}
    assert "params['w']" in str(failure(fn, inputs))


def test_a_function_that_takes_only_float32_is_checked_in_it():
    w, x = jnp.asarray(normal(3)), jnp.asarray(normal(3, seed=1))
    assert "float32" in str(mg.gradcheck(lambda x: sine()(jax.lax.mul(w, x)), x))
    assert not failure(lambda x: sine(1.05)(jax.lax.mul(w, x)), x)


def test_order_2():
    x = jnp.asarray(normal(3))
    stopped = function(
        lambda xp, x: xp.sin(x), lambda xp, g, x: (g * xp.cos(jax.lax.stop_gradient(x)),)
    )
    assert mg.gradcheck(sine(), x, order=2) and mg.gradcheck(stopped, x)
    assert "wrong derivative" in str(failure(stopped, x, order=2))


@pytest.mark.parametrize("offset", [0, 1, 1e-3])
def test_a_forward_rule_must_return_what_the_function_does(offset):
    by_vjp = jax.custom_vjp(lambda x: jnp.sin(x))
    by_vjp.defvjp(lambda x: (jnp.sin(x) + offset, x), lambda x, grad: (grad * jnp.cos(x),))
    by_jvp = jax.custom_jvp(lambda x: jnp.sin(x))
    by_jvp.defjvp(lambda xs, ts: (jnp.sin(xs[0]) + offset, ts[0] * jnp.cos(xs[0])))
    for fn in (by_vjp, by_jvp, jax.jit(lambda x: by_vjp(x).sum())):
        report = mg.gradcheck(fn, jnp.asarray(normal(3)), raise_exception=False)
        assert "forward rule" in str(report) and not report if offset else report


def test_complex_results_and_inputs_are_refused():
    with pytest.raises(TypeError, match="complex"):
        mg.gradcheck(lambda x: (x, 1j * sine(2)(x)), jnp.ones(2))
    hidden = jax.tree_util.Partial(jnp.multiply, 1j * jnp.ones(2))
    with pytest.raises(TypeError, match="complex"):
        mg.gradcheck(lambda layer, x: layer(x).imag, (hidden, jnp.ones(2)))
