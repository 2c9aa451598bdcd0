"""The kernels of the fused layers against their formulas, in float64."""

import numpy as np
import pytest

import minigrad as mg
from minigrad.kernels import choose, reference
from minigrad.kernels.protocol import AdamStep
from tests.helpers import KERNEL_SETS
from tests.kernels import fuzz

SHAPES = [(1, 1), (5, 3), (131, 16), (2100, 37), (17, 2051)]
LAYOUTS = {
    "rows": lambda a: a,
    "columns": np.asfortranarray,
    "reversed": lambda a: a[::-1],
    "broadcast": lambda a: np.broadcast_to(a[0], a.shape),
}
CALLS = {
    "column_sums": lambda x, y, v: (x,),
    "clamp": lambda x, y, v: (x, (-1, 1)),
    "clamp_grad": lambda x, y, v: (np.array(y, order="C"), x, (0, np.inf)),
    "moments": lambda x, y, v: (x,),
    "normalise": lambda x, y, v: (x, *v[:3]),
    "normalise_sums": lambda x, y, v: (y, x, v[0]),
    "normalise_grad": lambda x, y, v: (y, x, *v),
    "matmul": lambda x, y, v: (x[:40], y[:23].T, v[0, :1].repeat(len(y[:23])).astype(x.dtype)),
}


@pytest.fixture(params=KERNEL_SETS[1:])
def kernels(request):
    with mg.use_kernels(request.param):
        yield choose(0, np.dtype(np.float32))


def widened(arguments):
    return [a.astype(np.float64) if isinstance(a, np.ndarray) else a for a in arguments]


def assert_close(actual, expected):
    assert np.shape(actual) == np.shape(expected)
    scale = max(1, np.abs(expected).max(initial=0, where=np.isfinite(expected)))
    np.testing.assert_allclose(actual, expected, rtol=0, atol=2e-6 * scale)


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("poison", [0.0, np.nan])
def test_kernel(kernels, name, layout, poison):
    rng = np.random.default_rng(0)
    for shape in SHAPES:
        x, y = rng.standard_normal((2, *shape), np.float32)
        x[-1, -1] = y[0, 0] = poison
        x, y = LAYOUTS[layout](x), LAYOUTS[layout](y)
        x.flags.writeable = y.flags.writeable = False
        arguments = CALLS[name](x, y, rng.normal(size=(4, shape[1])))
        result = getattr(kernels, name)(*arguments)
        assert_close(result, getattr(reference, name)(*widened(arguments)))
        assert isinstance(result, tuple) or result.dtype == np.float32


@pytest.mark.parametrize("has_bias", [False, True])
def test_linear_layer_forward_and_backward(kernels, has_bias):
    x = mg.randn((50, 37), dtype="float32", requires_grad=True)
    layer, grad = mg.nn.Linear(37, 45, bias=has_bias), mg.randn((50, 45), dtype="float32")
    layer(x).backward(grad)
    assert_close(x.grad.numpy(), grad.numpy() @ layer.weight.numpy())
    assert_close(layer.weight.grad.numpy(), grad.numpy().T @ x.numpy())


@pytest.mark.parametrize("name", KERNEL_SETS)
@pytest.mark.parametrize("dtype", [bool, np.int8, np.int64, np.float16])
def test_the_chosen_set_can_do_any_dtype(name, dtype):
    x = np.array([[1, 0], [-1, 2]]).astype(dtype)
    with mg.use_kernels(name):
        chosen = choose(10**9, x.dtype)
    np.testing.assert_array_equal(chosen.clamp(x, (0, np.inf)), np.maximum(x, 0), strict=True)
    np.testing.assert_array_equal(chosen.matmul(x, x, x[0]), x @ x + x[0], strict=True)


def test_moments_when_the_sampled_rows_mislead(kernels):
    x = np.zeros((1 << 18, 2), np.float32)
    x[0] = 1e4 / 3
    np.testing.assert_allclose(kernels.moments(x), reference.moments(x), rtol=2e-5)


def test_a_long_sum_does_not_drift(kernels):
    x = np.full((1 << 20, 2), 0.1, np.float32)
    np.testing.assert_allclose(kernels.column_sums(x), reference.column_sums(x), rtol=1e-5)


@pytest.mark.parametrize("name", KERNEL_SETS)
@pytest.mark.parametrize("shape", [(), (0,), (37,), (3, 0), (2, 3, 5), (201, 199)])
@pytest.mark.parametrize(
    "layout", [np.asarray, np.transpose, np.flip, lambda a: np.broadcast_to(np.float32(2), a.shape)]
)
@pytest.mark.parametrize("shrink", [1.0, 0.9])
def test_adam_update(name, shape, layout, shrink):
    rng, step = np.random.default_rng(0), AdamStep(0.9, 0.999, 0.1, 1e-3, shrink)
    arrays = [rng.random(shape, np.float32) for _ in range(4)]
    arrays[1].ravel()[5:6] = np.nan
    arrays = [np.asarray(layout(array)) for array in arrays]
    before = widened(arrays)
    results = fuzz.kernel_set(name).adam_update(*arrays, step)

    np.testing.assert_array_equal(arrays, before)
    for result, expected in zip(results, reference.adam_update(*before, step), strict=True):
        assert type(result) is np.ndarray and result.dtype == np.float32
        assert not any(np.shares_memory(result, array) for array in arrays)
        assert_close(result, expected)


def test_a_kernel_refuses_memory_that_it_would_misread(compiled):
    from minigrad.kernels.cpu.numba.layers import _clamp

    x, out = np.arange(8, dtype=np.float32), np.zeros(4, np.float32)
    _clamp(1, x[:4], 1.0, 2.0, out)
    assert out.tolist() == [1, 1, 2, 2]
    for cells, target in (x[::2], out), (x[:4], np.broadcast_to(out, 4)):
        with pytest.raises(TypeError, match="C-contiguous arrays, and writable"):
            _clamp(1, cells, 1.0, 2.0, target)
