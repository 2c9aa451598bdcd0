"""The ops of the fused layers against the oracle, compiled and not."""

from functools import partial

import numpy as np
import pytest

import minigrad as mg
from minigrad.autograd.tensor import wrap
from minigrad.kernels import choose
from minigrad.ops.clamp import clamp_grad, relu6
from minigrad.ops.nn import batch_norm_rules as norm
from tests.helpers import KERNEL_SETS
from tests.ops import oracle

SHAPES = [(1, 1), (5, 3), (131, 16), (2100, 37), (17, 2051)]
LAYOUTS = {
    "rows": lambda a: a,
    "columns": np.asfortranarray,
    "reversed": lambda a: a[::-1],
    "broadcast": lambda a: np.broadcast_to(a[0], a.shape),
}


def moments(x):
    return norm.batch_norm_op.compute(x, None, None, axis=1, eps=1e-5)[1:]


def normalise(x, mean, scale, shift):
    return norm.batch_norm_eval.compute(x, scale, shift, mean, np.ones_like(mean), axis=1, eps=0)


CALLS = {  # ours, the oracle's, and their arguments
    "sum": (lambda x: wrap(x).sum(0).data, oracle.column_sums, lambda x, y, v: (x,)),
    "relu6": (relu6.compute, lambda x: oracle.clamp(x, (0, 6)), lambda x, y, v: (x,)),
    "clamp_grad": (
        partial(clamp_grad.compute, limits=(0, np.inf)),
        partial(oracle.clamp_grad, limits=(0, np.inf)),
        lambda x, y, v: (np.array(y, order="C"), x),
    ),
    "moments": (moments, oracle.moments, lambda x, y, v: (x,)),
    "normalise": (normalise, oracle.normalise, lambda x, y, v: (x, *v[:3])),
    "normalise_sums": (
        partial(norm.normalise_sums.compute, axis=1),
        oracle.normalise_sums,
        lambda x, y, v: (y, x, v[0]),
    ),
    "normalise_grad": (
        partial(norm.normalise_grad.compute, axis=1),
        oracle.normalise_grad,
        lambda x, y, v: (y, x, *v),
    ),
    "matmul": (
        lambda a, b, bias: choose(1, a).matmul(a, b, bias),
        lambda a, b, bias: a @ b + bias,
        lambda x, y, v: (x[:40], y[:23].T, v[0, :1].repeat(len(y[:23])).astype(x.dtype)),
    ),
}


@pytest.fixture(params=KERNEL_SETS[1:])
def kernels(request):
    with mg.use_kernels(request.param):
        yield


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
        ours, expected, pick = CALLS[name]
        arguments = pick(x, y, rng.normal(size=(4, shape[1])))
        result = ours(*arguments)
        assert_close(result, expected(*widened(arguments)))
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
        chosen = choose(10**9, x)
        np.testing.assert_array_equal(mg.relu(x).numpy(), np.maximum(x, 0), strict=True)
    np.testing.assert_array_equal(chosen.matmul(x, x, x[0]), x @ x + x[0], strict=True)


def test_moments_when_the_first_row_misleads(kernels):
    x = np.zeros((1 << 18, 2), np.float32)
    x[0] = 1e4 / 3
    np.testing.assert_allclose(moments(x), oracle.moments(x), rtol=2e-5)


def test_a_long_sum_does_not_drift(kernels):
    x = np.full((1 << 20, 2), 0.1, np.float32)
    np.testing.assert_allclose(mg.sum(x, 0), oracle.column_sums(x), rtol=1e-5)


@pytest.mark.parametrize("name", KERNEL_SETS)
@pytest.mark.parametrize("shape", [(), (0,), (37,), (3, 0), (2, 3, 5), (201, 199)])
@pytest.mark.parametrize(
    "layout", [np.asarray, np.transpose, np.flip, lambda a: np.broadcast_to(np.float32(2), a.shape)]
)
@pytest.mark.parametrize("decay", [0.0, 1.0])
def test_adam_update(name, shape, layout, decay):
    rng = np.random.default_rng(0)
    arrays = [rng.random(shape, np.float32) for _ in range(4)]
    arrays[1].ravel()[5:6] = np.nan
    arrays = [np.asarray(layout(array)) for array in arrays]
    before, weight = widened(arrays), wrap(arrays[0], requires_grad=True)
    weight.grad = wrap(arrays[1])
    optimizer = mg.optim.AdamW([weight], 0.1, eps=1e-3, weight_decay=decay)
    state = optimizer.state[weight] = {"step": 4, "exp_avg": arrays[2], "exp_avg_sq": arrays[3]}
    with mg.use_kernels(name):
        optimizer.step()

    np.testing.assert_array_equal(arrays, before)
    assert state["step"] == 5 and type(state["step"]) is int
    results = weight.data, state["exp_avg"], state["exp_avg_sq"]
    for result, expected in zip(results, oracle.adam(*before, 5, 0.1, 0.9, 0.999, 1e-3, decay)):
        assert type(result) is np.ndarray and result.dtype == np.float32
        assert not any(np.shares_memory(result, array) for array in arrays)
        assert_close(result, expected)


def test_a_kernel_refuses_memory_that_it_would_misread(compiled):
    from minigrad.kernels.cpu.numba.layout import _transpose

    x, out = np.arange(8, dtype=np.float32).reshape(2, 2, 2), np.zeros(4, np.float32)
    _transpose(1, x[:1], out, 2)
    assert out.tolist() == [0, 2, 1, 3]
    for source, target in (x[:1].mT, out), (x[:1], np.broadcast_to(out, 4)):
        with pytest.raises(TypeError, match="C-contiguous arrays, and writable"):
            _transpose(1, source, target, 2)
