"""A convolution's outputs and gradients depend on no cell outside their windows, to the bit.

Methods that change basis, such as Winograd's or the FFT, fail these tests.
"""

import numpy as np
import pytest

import minigrad as mg
from tests.helpers import KERNEL_SETS


@pytest.fixture(params=KERNEL_SETS)
def kernel_set(request):
    with mg.use_kernels(request.param):
        yield


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def central_patch():
    """An image that is zero but for rows and columns 10 to 17, and the outputs that see those."""
    x, sees_patch = np.zeros((8, 64, 28, 28), np.float32), np.zeros((28, 28), bool)
    x[..., 10:18, 10:18], sees_patch[9:19, 9:19] = normal(8, 64, 8, 8), True
    return x, sees_patch


@pytest.mark.parametrize("groups", [1, 64])
def test_a_window_of_zeros_gives_exactly_the_bias(kernel_set, groups):
    (x, sees_patch), bias = central_patch(), normal(64)
    out = mg.conv2d(x, normal(64, 64 // groups, 3, 3), bias, padding=1, groups=groups).numpy()
    assert (out[..., ~sees_patch] == bias[:, None]).all()


def test_relu_passes_no_gradient_through_a_window_of_zeros(kernel_set):
    (x, sees_patch), weight = central_patch(), normal(64, 64, 3, 3)
    x = mg.Tensor(x, requires_grad=True)
    out = mg.relu(mg.conv2d(x, weight, padding=1))
    out.sum().backward()
    assert not out.numpy()[..., ~sees_patch].any()

    active = (out.numpy() > 0).astype(np.float64)
    expected = mg.conv_transpose2d(active, weight.astype(np.float64), padding=1).numpy()
    np.testing.assert_array_equal(x.grad.numpy() == 0, expected == 0)
    np.testing.assert_allclose(x.grad.numpy(), expected, atol=1e-3)


@pytest.mark.parametrize("groups", [1, 128])
@pytest.mark.parametrize("taps", [3, 5])
def test_a_causal_convolution_does_not_see_later_steps(kernel_set, taps, groups):
    def run(steps):
        x = mg.Tensor(steps, requires_grad=True)
        weight = mg.Tensor(normal(128, 128 // groups, taps), requires_grad=True)
        earlier = mg.conv1d(x, weight, padding=[(taps - 1, 0)], groups=groups)[..., :30]
        (earlier * earlier).sum().backward()
        return earlier.numpy(), weight.grad.numpy(), x.grad.numpy()

    steps = normal(32, 128, 64)
    expected = run(steps.copy())
    steps[..., 30:] = 1e6
    for got, unchanged in zip(run(steps), expected):
        np.testing.assert_array_equal(got, unchanged)
    assert not expected[2][..., 30:].any()


@pytest.mark.parametrize("kernels", [*KERNEL_SETS, "jit"])
@pytest.mark.parametrize("groups", [1, 16])
def test_a_bad_cell_reaches_only_its_own_windows(groups, kernels):
    def run(x, weight, seed):
        out, pullback = mg.vjp(lambda x: mg.conv2d(x, weight, padding=1, groups=groups), x)
        return out, *pullback(seed)

    run = mg.jit(run) if kernels == "jit" else run
    x, weight = normal(2, 16, 12, 12), normal(16, 16 // groups, 3, 3)
    is_far = np.ones((12, 12), bool)
    is_far[4:7, 5:8] = False
    with mg.use_kernels("auto" if kernels == "jit" else kernels), np.errstate(all="ignore"):
        expected = run(x, weight, x)
        for bad in (np.nan, np.inf, 1e30):
            spoilt = x.copy()
            spoilt[..., 5, 6] = bad
            for got, clean in zip(run(spoilt, weight, spoilt), expected):
                np.testing.assert_array_equal(got[..., is_far], clean[..., is_far])
