import numpy as np
import pytest

import minigrad as mg
from minigrad.optim.clip import clip_grad_norm_, clip_grad_value_
from tests.helpers import variable


def with_gradients(*grads):
    params = [variable(np.zeros(np.shape(grad)), np.float32) for grad in grads]
    for p, grad in zip(params, grads):
        p.grad = grad
    return [*params, variable(0)]


@pytest.mark.parametrize(("order", "norm"), [(2, 5), (1, 7), (np.inf, 4), ("inf", 4)])
@pytest.mark.parametrize("scale", [1, 1e30, 0.01, 0])
def test_norm(order, norm, scale):
    a, b, _, unused = params = with_gradients([-3 * scale, 0], 4 * scale, [])
    total = clip_grad_norm_(iter(params), 1, order)
    assert total.item() == pytest.approx(norm * scale, rel=1e-6)
    clipped = np.array([-3, 0, 4]) * min(scale, 1 / norm)
    np.testing.assert_allclose([*a.grad.tolist(), b.grad.item()], clipped, rtol=1e-5)
    assert total.dtype == a.grad.dtype == b.grad.dtype == np.float32
    assert unused.grad is None


def test_a_norm_that_is_not_finite():
    params = with_gradients([1], [np.nan])
    with pytest.raises(RuntimeError, match="norm is nan"):
        clip_grad_norm_(params, 1, error_if_nonfinite=True)
    assert params[0].grad.item() == 1
    assert np.isnan(clip_grad_norm_(params, 1).item())


def test_value():
    params = with_gradients([-3, 0.5, np.inf])
    clip_grad_value_(params, np.float64(1))
    np.testing.assert_array_equal(params[0].grad.numpy(), np.float32([-1, 0.5, 1]), strict=True)


@pytest.mark.parametrize("clip", [clip_grad_norm_, clip_grad_value_])
def test_bad_arguments(clip):
    with pytest.raises(ValueError, match="at least 0"):
        clip(with_gradients([1]), -1)
    with pytest.raises(TypeError, match="got ndarray"):
        clip([np.ones(2)], 1)
    with pytest.raises(ValueError, match="used up"):
        clip(iter([]), 1)


@pytest.mark.parametrize("clip", [clip_grad_norm_, clip_grad_value_])
def test_a_step_that_clips_can_be_estimated(clip):
    w = variable([1, 2])

    def step(x):
        loss = w @ x
        loss.backward()
        clip(w, 1)
        return loss

    assert mg.estimate(step, mg.Spec((2,))).macs >= 2
    assert w.grad is None
