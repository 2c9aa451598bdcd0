import numpy as np
import pytest

import minigrad as mg
from minigrad.ops.nn.batch_norm import batch_norm
from tests.helpers import KERNEL_SETS, variable


def unfused(x, weight, bias, axis=1):
    x = mg.moveaxis(x, axis, -1)
    axes = tuple(range(x.ndim - 1))
    centred = x - x.mean(axes)
    out = centred / mg.sqrt((centred * centred).mean(axes) + 1e-5) * weight + bias
    return mg.moveaxis(out, -1, axis)


def fused(x, weight, bias, axis=1):
    return batch_norm(x, None, None, weight, bias, training=True, axis=axis)


@pytest.mark.parametrize("kernels", KERNEL_SETS)
@pytest.mark.parametrize("offset", [0, 1e6])
@pytest.mark.parametrize(
    ("shape", "axis"), [((9, 3), 1), ((40, 19, 5, 3), 1), ((3, 50, 33), -1), ((1, 1, 7), 1)]
)
def test_float32_follows_the_formula_whatever_the_mean(kernels, offset, shape, axis):
    rng = np.random.default_rng(0)
    arrays = [rng.normal(size=s).astype(np.float32) for s in (shape, shape[axis], shape[axis])]
    arrays[0] += offset
    grad = rng.normal(size=shape)
    ours, theirs = ([variable(a, dtype) for a in arrays] for dtype in (np.float32, np.float64))
    with mg.use_kernels(kernels):
        out = fused(*ours, axis)
    expected = unfused(*theirs, axis)
    out.backward(grad)
    expected.backward(grad)
    for a, b in [(out, expected), *((a.grad, b.grad) for a, b in zip(ours, theirs))]:
        assert a.dtype == np.float32
        np.testing.assert_allclose(a.numpy(), b.numpy(), rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("kernels", KERNEL_SETS)
def test_a_constant_channel_gives_its_bias_and_nan_stays_in_its_own(kernels):
    x = np.float32([[1e8 / 3, np.nan, 1], [1e8 / 3, 1, 3]] * 100)
    with mg.use_kernels(kernels):
        out = batch_norm(x, None, None, bias=np.float32([7, 0, 0]), training=True)
    np.testing.assert_allclose(out.numpy(), [[7, np.nan, -1], [7, np.nan, 1]] * 100, rtol=1e-5)


def test_third_derivatives_keep_the_terms_of_the_moments():
    x, weight, direction = np.random.default_rng(0).normal(size=(3, 5, 2))

    def third(norm):
        def along(t):
            return (norm(x + t * direction, weight[0] + t, weight[1]) ** 3 * weight).sum()

        return mg.grad(mg.grad(mg.grad(along)))(0.1).item()

    assert third(fused) == pytest.approx(third(unfused), rel=1e-9)


def test_running_moments():
    mean, variance = mg.zeros(1, dtype="float32"), mg.ones(1, dtype="float32")
    before, x = mean.data, [[1.0], [5.0]]
    with mg.no_grad():
        batch_norm(x, mean, variance, training=True, momentum=0.5)
    assert (mean.tolist(), variance.tolist(), before.tolist()) == ([1.5], [4.5], [0])
    assert mean.dtype == variance.dtype == np.float32
    out = batch_norm(x, mean, variance, eps=4.5)
    np.testing.assert_allclose(out.numpy(), [[-0.5 / 3], [3.5 / 3]])
    mg.estimate(lambda x: batch_norm(x, mean, variance, training=True), mg.Spec((8, 1)))
    assert (mean.tolist(), variance.tolist()) == ([1.5], [4.5])


@pytest.mark.parametrize("kernels", KERNEL_SETS)
@pytest.mark.parametrize("training", [True, False])
def test_empty_batch(kernels, training):
    x, weight = variable(np.ones((0, 2, 3)), np.float32), variable([1, 1], np.float32)
    mean, variance = mg.zeros(2), mg.ones(2)
    with mg.use_kernels(kernels):
        out = batch_norm(x, mean, variance, weight, weight, training)
    out.sum().backward()
    assert out.shape == x.grad.shape == (0, 2, 3)
    assert (weight.grad.tolist(), mean.tolist(), variance.tolist()) == ([0, 0], [0, 0], [1, 1])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kernels", KERNEL_SETS)
def test_squares_beyond_float32(kernels):
    with mg.use_kernels(kernels):
        out = batch_norm(np.float32([[-1e25], [1e25]]), None, None, training=True)
    np.testing.assert_allclose(out.numpy(), [[-1], [1]], rtol=1e-6)


def test_a_float64_weight_widens_the_result():
    assert batch_norm(np.float32([[1], [2]]), None, None, [1.0], training=True).dtype == np.float64


def test_float16_does_not_overflow():
    out = batch_norm(np.float16([[-3000], [3000]]), None, None, training=True)
    np.testing.assert_array_equal(out.numpy(), np.float16([[-1], [1]]), strict=True)


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"input": np.ones((1, 2, 1, 1))}, ValueError, "more than one value per channel"),
        ({"input": np.ones(2)}, ValueError, r"\(N, C, \.\.\.\)"),
        ({"input": np.ones((4, 2), int)}, TypeError, "expected floats"),
        ({"input": np.ones((4, 3))}, ValueError, r"3 channels.*running_mean has shape \(2,\)"),
        ({"weight": np.ones(1)}, ValueError, r"weight has shape \(1,\)"),
        ({"running_var": None}, ValueError, "running_var must be given"),
        ({"running_var": np.ones(2)}, TypeError, "make it a Tensor"),
        ({"running_var": variable([1, 1])}, ValueError, "cannot require a gradient"),
        ({"eps": -1}, ValueError, "eps"),
        ({"momentum": None}, TypeError, "momentum"),
    ],
)
def test_bad_arguments_change_nothing(changes, error, message):
    mean = mg.zeros(2)
    arguments = {"input": np.ones((4, 2)), "running_mean": mean, "running_var": mg.ones(2)}
    with pytest.raises(error, match=message):
        batch_norm(**arguments | changes, training=True)
    assert mean.tolist() == [0, 0]


def test_costs():
    inputs = [mg.ones(s, requires_grad=True) for s in [(4, 3, 5), (3,), (3,)]]
    assert fused(*inputs).flops == unfused(*inputs).flops
    spec = mg.Spec(("N", 3, "T"), "float64", requires_grad=True)
    estimate = mg.estimate(lambda x: fused(x, *inputs[1:]), spec, phase="both").at(N=4, T=5)
    assert not estimate.inaccurate
    assert estimate.flops == mg.cost(fused(*inputs), phase="both").flops
