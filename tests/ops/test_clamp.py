import numpy as np
import pytest

import minigrad as mg
from minigrad.kernels import reference
from tests.helpers import KERNEL_SETS, variable

VALUES = [-np.inf, -1, 0, 1, 6, 7, np.inf, np.nan]


@pytest.mark.parametrize("kernels", KERNEL_SETS)
@pytest.mark.parametrize(
    ("function", "values", "slopes"),
    [
        (mg.relu, [0, 0, 0, 1, 6, 7, np.inf, np.nan], [0, 0, 0, 1, 1, 1, 1, 1]),
        (mg.relu6, [0, 0, 0, 1, 6, 6, 6, np.nan], [0, 0, 0, 1, 0, 0, 0, 1]),
    ],
)
@pytest.mark.parametrize("grad", [2.0, np.inf, np.nan])
def test_limits_and_non_finite_values(kernels, function, values, slopes, grad):
    x = variable(VALUES, np.float32)
    with mg.use_kernels(kernels):
        out = function(x)
    out.backward(np.full(8, grad))
    np.testing.assert_array_equal(out.numpy(), np.float32(values), strict=True)
    np.testing.assert_array_equal(x.grad.numpy(), np.where(slopes, grad, 0))


@pytest.mark.parametrize("kernels", KERNEL_SETS)
@pytest.mark.parametrize("shape", [(), (0, 3)])
def test_numbers_and_empty_arrays(kernels, shape):
    x = variable(np.full(shape, 2), np.float32)
    with mg.use_kernels(kernels):
        mg.relu(x).sum().backward()
    np.testing.assert_array_equal(x.grad.numpy(), np.ones(shape, np.float32), strict=True)


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int64, np.float16, np.longdouble])
@pytest.mark.parametrize("function", [mg.relu, mg.relu6])
def test_dtype_is_the_inferred_one(function, dtype):
    x = np.ones(1 << 17, dtype)
    assert function(x).dtype == mg.infer(function, x).dtype == np.maximum(x, 0).dtype


@pytest.mark.parametrize("kernels", KERNEL_SETS)
def test_channels_last_stays_so_in_memory(kernels):
    x = mg.randn((2, 4, 5, 3), dtype="float32").transpose(0, 3, 1, 2)
    with mg.use_kernels(kernels):
        assert mg.relu(x).data.strides == x.data.strides


def test_backward_uses_the_kernels_of_forward(monkeypatch):
    x = variable([[[1.0]]])
    with mg.use_kernels("reference"):
        out = mg.avg_pool1d(x, 1)
    monkeypatch.setattr(reference, "avg_pool_grad", lambda grad, *_, **__: 5 * grad)
    out.backward()
    assert x.grad.item() == 5
