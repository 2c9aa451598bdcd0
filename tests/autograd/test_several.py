"""Ops with several outputs, and rules for several inputs."""

import numpy as np
import pytest

import minigrad as mg
from tests.helpers import variable


@mg.op(outputs=3, flops=1)
def peak_and_moments(x):
    return x.argmax(), x.mean(), (x * x).mean()


@peak_and_moments.backward("x")
def peak_and_moments_backward(grad, out, x):
    assert [y.shape for y in (*grad, *out)] == [()] * 6
    return (grad[1] + 2 * x * grad[2]) / x.size


peak_and_moments.shape(lambda x: (mg.Spec((), "int64"), (), ()))


def affine_op(calls):
    @mg.op(flops=2)
    def affine(x, weight, bias):
        return x * weight + bias

    @affine.backward("x", "weight")
    def affine_backward(grad, out, x, weight, bias, *, needed):
        calls.append(needed)
        return grad * weight, grad * x

    affine.backward("bias")(lambda grad, out, x, weight, bias: grad)
    return affine


def test_an_unused_output_gets_zeros_and_an_int_needs_no_gradient():
    x = variable([1.0, 3.0])
    peak, mean, square = peak_and_moments(x)
    assert [y.requires_grad for y in (peak, mean, square)] == [False, True, True]
    assert mg.autograd.grad(square, x, retain_graph=True)[0].tolist() == [1, 3]
    square.retain_grad()
    (mean * square).backward()
    assert (x.grad.tolist(), square.grad.item()) == ([4.5, 8.5], 2)


def test_several_outputs_are_checked_estimated_and_drawn():
    x = np.array([1.0, 3.0, 2.0])
    assert mg.gradcheck(lambda x: mg.sin(peak_and_moments(x)[2]), x, order=3)
    assert [s.dtype.name for s in mg.infer(peak_and_moments, x)] == ["int64", "float64", "float64"]
    with mg.Tape() as tape:
        outputs = peak_and_moments(variable(x))
        outputs[2].backward(retain_graph=True)
    wanted = mg.Spec(3, "float64", requires_grad=True)
    assert tape.cost() == mg.estimate(lambda x: peak_and_moments(x)[2], wanted, phase="both")
    assert mg.cost(outputs).flops == outputs[2].flops == 3
    assert "peak_and_moments" in mg.draw(outputs).dot
    assert mg.backward_steps(outputs[2])[-1].arrivals[0].total.tolist() == pytest.approx(2 * x / 3)


def test_a_wrong_rule_for_a_later_output_is_named():
    sin_cos = mg.op(outputs=2, elementwise=True)(lambda x: (np.sin(x), np.cos(x)))
    sin_cos.backward("x")(lambda grad, out, x: grad[0] * out[1] + grad[1] * out[0])
    report = mg.gradcheck(lambda x: 2 * sin_cos(x)[1], np.ones(2), raise_exception=False)
    assert (report.ok, report.culprit) == (False, "<lambda>")


def test_a_nan_in_a_later_output_is_traced():
    roots = mg.op(outputs=2, elementwise=True)(lambda x: (np.sqrt(x), np.sqrt(-x)))
    roots.backward("x")(lambda grad, out, x: grad[0])
    with pytest.raises(FloatingPointError, match="made by <lambda>"), np.errstate(all="ignore"):  # noqa: SIM117
        with mg.detect_anomaly():
            (2 * roots(variable(1.0))[1]).backward()


def test_a_rule_for_several_inputs_runs_once_and_may_ask_which_are_needed():
    calls, x, weight, bias = [], variable(2.0), variable(3.0), variable(4.0)
    affine_op(calls)(x, weight, bias).backward()
    assert [t.grad.item() for t in (x, weight, bias)] == [3, 2, 1]
    affine_op(calls)(1.0, weight, 0.0).backward()
    assert calls == [{"x", "weight", "bias"}, {"weight"}]
    assert mg.gradcheck(affine_op([]), (np.ones(2), np.arange(2.0), np.ones(2)), order=2)


def test_gradients_from_one_rule_do_not_share_an_array():
    total = mg.op(lambda a, b: 2 * (a + b))
    total.backward("a", "b")(lambda grad, out, a, b: (2 * grad,) * 2)
    a, b = variable([1.0]), variable([1.0])
    total(a, b).backward()
    a.grad.data[:] = 0
    assert b.grad.item() == 2


def with_shared_rule(rule):
    product = mg.op(lambda a, b: a * b)
    product.backward("a", "b")(rule)
    return product(variable([1.0, 2.0]), variable([1.0, 2.0])).sum()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: mg.op(outputs=2)(lambda x: x)(np.ones(2)), "a tuple of n"),
        (lambda: mg.op(outputs=2)(lambda x: (x, x, x))(1.0), "a tuple of n"),
        (lambda: mg.op(outputs=0), "at least 1"),
        (lambda: peak_and_moments.backward("x", "x"), "only once"),
        (lambda: with_shared_rule(lambda grad, out, a, b: grad).backward(), "tuple of 2"),
        (lambda: with_shared_rule(lambda grad, out, a, b: (grad, None)).backward(), "'b' must"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


@pytest.mark.parametrize("read", [0, 1])
def test_a_second_derivative_reaches_the_output_that_a_rule_read(read):
    both = mg.op(outputs=2, elementwise=True)(lambda x: (np.exp(x), np.exp(x)))
    both.backward("x")(lambda grad, out, x: (grad[0] + grad[1]) * out[read])
    x = variable(0.5)
    out = both(x)
    (slope,) = mg.autograd.grad(3 * out[1 - read], x, create_graph=True)
    assert mg.autograd.grad(slope + out[read], out[read])[0].item() == 4


@pytest.mark.parametrize(
    "shapes",
    [
        lambda x: (x.shape, x.shape),
        lambda x: (x, x),
        lambda x: ((x.shape, x.shape), mg.Spec(x.shape, bool)),
    ],
)
def test_two_outputs_are_not_taken_for_an_output_and_what_it_saved(shapes):
    twice = mg.op(outputs=2, saves=True, flops=1)(lambda x: ((x, -x), x > 0))
    twice.shape(shapes)
    assert mg.estimate(twice, mg.Spec((2, 3))).flops == 12


def test_a_shape_rule_must_give_a_shape_for_each_output():
    twice = mg.op(outputs=2, flops=1)(lambda x: (x, -x))
    twice.shape(lambda x: x.shape)
    with pytest.raises(TypeError, match="must return 2 shapes"):
        mg.estimate(twice, mg.Spec((2, 3)))


@pytest.mark.parametrize(
    ("entry", "message"),
    [(lambda g: g, "list of 2"), (lambda g: [g], "list of 2"), (lambda g: None, "one array")],
)
def test_the_entry_for_many_inputs_must_list_their_gradients(entry, message):
    total = mg.op(elementwise=True)(lambda a, *xs: a + sum(xs))
    total.backward("a", "xs")(lambda grad, out, a, *xs: (grad, entry(grad)))
    with pytest.raises(TypeError, match=message):
        total(np.ones((2, 2)), variable([1.0, 2.0]), variable([3.0, 4.0])).sum().backward()
