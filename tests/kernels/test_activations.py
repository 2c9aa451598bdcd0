"""The kernels of the smooth activations against their formulas, cell by cell."""

import numpy as np
import pytest

import minigrad as mg
from minigrad.kernels import reference
from tests.helpers import KERNEL_SETS
from tests.kernels import fuzz

EDGES = [0, -0.0, 1e-30, -1e-30, 3e38, -3e38, np.inf, -np.inf, np.nan]


@pytest.fixture(params=KERNEL_SETS[1:])
def kernels(request):
    return fuzz.kernel_set(request.param)


@pytest.mark.parametrize(
    "name, reach, rtol",
    [
        ("sigmoid", 110, 5e-7),
        ("softplus", 110, 5e-7),
        ("normal_cdf", 4, 2e-6),
        ("normal_cdf", 16, 2e-5),
    ],
)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_elementwise(kernels, name, reach, rtol, dtype):
    """Far out in the normal distribution's tail, the rounding of `x * x` shows."""
    x = np.array([*np.linspace(-reach, reach, 20_001), *EDGES], dtype).reshape(30, -1).T
    with np.errstate(invalid="ignore"):
        expected = getattr(reference, name)(x)
    np.testing.assert_allclose(getattr(kernels, name)(x), expected, rtol, 1e-38, strict=True)


@pytest.mark.parametrize("shape", [(0, 3), (3, 0), (9, 1), (2, 500, 17), (7, 4096), (6, 4097)])
@pytest.mark.parametrize("axis", [0, -1])
def test_softmax(kernels, shape, axis):
    x = np.random.default_rng(0).normal(-500, 3, shape).astype(np.float32)
    if x.size:
        rows = x.reshape(-1, shape[-1])
        rows[0], rows[1, ::2], rows[2, -1], rows[3, 0] = -np.inf, -np.inf, np.nan, np.inf
    axes = (axis % x.ndim,)
    with np.errstate(invalid="ignore"):
        result, expected = kernels.softmax(x[::-1], axes), reference.softmax(x[::-1], axes)
    np.testing.assert_allclose(result, expected, 1e-6, strict=True)


@pytest.mark.parametrize("name", KERNEL_SETS)
@pytest.mark.parametrize("sizes", [(2, 3, 9, 5, 19), (1, 2, 140, 300, 8), (5, 1, 8, 1, 150)])
@pytest.mark.parametrize("layout", [np.asarray, np.asfortranarray, lambda x: x.mT.copy().mT])
def test_products_of_stacks(name, sizes, layout):
    *stack, rows, depth, columns = sizes
    rng = np.random.default_rng(0)
    a, b, grad = (
        layout(rng.integers(-4, 5, (*stack, *shape)).astype(np.float32))  # so that sums are exact
        for shape in [(rows, depth), (depth, columns), (rows, columns)]
    )
    left, right = mg.Tensor(a, requires_grad=True), mg.Tensor(b, requires_grad=True)
    with mg.use_kernels(name):
        (out := left @ right).backward(grad)
    np.testing.assert_array_equal(fuzz.kernel_set(name).matmul(a, b), a @ b, strict=True)
    for result, expected in (out, a @ b), (left.grad, grad @ b.mT), (right.grad, a.mT @ grad):
        np.testing.assert_array_equal(result.numpy(), expected, strict=True)
