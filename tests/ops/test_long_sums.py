"""Sums of very many float32 or float16 values are accurate along any axis, forward and backward."""

import tracemalloc

import numpy as np
import pytest

import minigrad as mg
from minigrad.autograd.summation import accurate_sum
from minigrad.nn import functional as F
from tests.helpers import KERNEL_SETS

N = 200_000


def test_the_variance_along_a_leading_axis():
    x = np.tile(np.float32([[1000.25], [1001.25]]), (N // 2, 2))
    assert mg.var(x, axis=0).tolist() == [0.25, 0.25]
    np.testing.assert_allclose(mg.std(x, axis=0), 0.5, rtol=1e-6)


def test_the_variance_about_a_mean_that_rounds():
    x = mg.Tensor(np.float32([1e7, 1e7 + 1, 1e7 + 1]), requires_grad=True)
    x.var().backward()
    assert x.var().item() == pytest.approx(2 / 9)
    assert x.grad.tolist() == pytest.approx([-4 / 9, 2 / 9, 2 / 9])


@pytest.mark.parametrize("create_graph", [False, True])
def test_the_gradient_of_a_bias(create_graph):
    b = mg.zeros(2, "float32", requires_grad=True)
    (mg.zeros((1_000_000, 2), "float32") + b).mean().backward(create_graph=create_graph)
    assert b.grad.tolist() == pytest.approx([0.5, 0.5], rel=2e-6)


def test_a_running_sum():
    assert mg.cumsum(np.full(1_000_000, 0.1, "float32"))[-1].item() == 100_000


def test_softmax_in_float16():
    weights = mg.softmax(np.zeros((5000, 2), "float16"), axis=0)
    assert weights.dtype == np.float16 and (weights == np.float16(2e-4)).all()


FUNCTIONS = {
    "sum": lambda x: x.sum(0),
    "sum with keepdims": lambda x: x.sum(0, keepdims=True),
    "sum with a dtype": lambda x: x.sum(0, x.dtype),
    "mean": lambda x: x.mean(0),
    "max": lambda x: x.max(0),
    "cumsum": lambda x: x.cumsum(0)[::1000] / 64,
    "einsum": lambda x: mg.einsum("ij->j", x),
    "norm": lambda x: mg.linalg.norm(x, axis=0),
    "softmax": lambda x: mg.softmax(x, 0),
    "log_softmax": lambda x: mg.log_softmax(x, 0)[:, 0].mean(),
    "logsumexp": lambda x: mg.logsumexp(x, 0),
    "broadcast": lambda x: x * x[0],
    "broadcast_to": lambda x: mg.broadcast_to(x[0], x.shape),
    "an index read often": lambda x: x[np.zeros(len(x), int)],
    "an assignment": lambda x: mg.where(x > 0, x[0], 0),
    "adaptive pooling": lambda x: F.adaptive_avg_pool2d(x[None], (2, None)),
    "average pooling": lambda x: mg.avg_pool2d(x[None, None], (len(x), 1)),
}


@pytest.mark.parametrize(("dtype", "rows", "rtol"), [("float32", N, 1e-5), ("float16", 8192, 2e-3)])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_narrow_floats_agree_with_float64(name, dtype, rows, rtol):
    values, results = np.full((rows, 2), 0.1, dtype), []
    for kind in (dtype, "float64"):
        x = mg.Tensor(values.astype(kind), requires_grad=True)
        with mg.use_kernels("numpy"):
            out = FUNCTIONS[name](x)
            out.backward(np.full(out.shape, 0.7, dtype))
        assert out.dtype == x.grad.dtype == kind
        results.append((out.numpy(), x.grad.numpy()))
    for narrow, wide in zip(*results):
        np.testing.assert_allclose(narrow, wide, rtol=rtol, atol=rtol / rows)


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("shape", [(700, 3, 40), (3, 1000, 2), (9, 9, 9), (0, 900, 2)])
def test_every_choice_of_axes(shape, order):
    x = np.random.default_rng(0).random(shape).astype("float32", order)
    for axes in [(), (0,), (1,), (2,), (0, 1), (2, 0), (1, 2), (0, 1, 2)]:
        for keepdims in (False, True):
            expected = x.sum(axes, np.float64, keepdims=keepdims).astype("float32")
            np.testing.assert_allclose(accurate_sum(x, axes, keepdims), expected, 2e-6, strict=True)
    for axis in range(3):
        np.testing.assert_allclose(mg.cumsum(x, axis), x.cumsum(axis, np.float64), rtol=2e-6)


@pytest.mark.parametrize(("left", "right"), [((N,), (N,)), ((N,), (N, 2)), ((3, 2, N), (N,))])
def test_matrix_products_along_a_long_axis(left, right):
    out = mg.matmul(np.ones(left, "float32"), np.full(right, 0.1, "float32"))
    assert out.dtype == np.float32 and out.shape == left[:-1] + right[1:]
    np.testing.assert_allclose(out, N / 10, rtol=1e-5)


def test_the_gradient_of_a_weight_over_many_rows():
    w = mg.zeros(2, "float32", requires_grad=True)
    (np.full((N, 2), 0.1, "float32") @ w).sum().backward()
    np.testing.assert_allclose(w.grad, N / 10, rtol=1e-5)


def test_a_long_product():
    x = np.full((N, 2), 1 + 2.0**-20, "float32")
    np.testing.assert_allclose(mg.prod(x, 0), (1 + 2.0**-20) ** N, rtol=1e-6)


def test_a_long_running_product():
    x = mg.Tensor(np.full(N, 1 + 2.0**-20, "float32"), requires_grad=True)
    (last := mg.cumprod(x)[-1]).backward()
    np.testing.assert_allclose([last.item(), x.grad[0].item()], (1 + 2.0**-20) ** N, rtol=2e-6)


@pytest.mark.parametrize("kernels", KERNEL_SETS[1:])
def test_a_dense_layer_over_a_million_rows(kernels):
    x, w = np.full((10**6, 2), 0.1, "float32"), mg.ones((3, 2), "float32", requires_grad=True)
    with mg.use_kernels(kernels):
        F.linear(x, w).sum().backward()
        deep = F.linear(x.T, np.ones((1, 10**6), "float32"), np.float32([7]))
    np.testing.assert_allclose(w.grad, 10**5, rtol=5e-6)
    np.testing.assert_allclose(deep, np.full((2, 1), 10**5 + 7, "float32"), 5e-6, strict=True)


@pytest.mark.parametrize("wrap", [lambda fn: fn, mg.jit], ids=["plain", "jit"])
@pytest.mark.parametrize("groups", [1, 2])
def test_a_convolution_in_float16(groups, wrap):
    x, w = np.full((4, 2, 64, 64), 0.1, "float16"), np.ones((2, 2 // groups, 3, 3), "float16")
    grad = wrap(mg.grad(lambda w, x: mg.conv2d(x, w, groups=groups).sum()))(w, x)
    np.testing.assert_allclose(grad, np.full_like(w, 0.4 * 62**2), rtol=1e-3, strict=True)


def test_long_sums_under_jit():
    @mg.jit
    def sums(rows, close, tenths, b):
        of_bias = mg.grad(lambda b: (rows + b).mean())(b)
        softmax = mg.softmax(0 * rows[:5000].astype("float16"), 0)
        return rows.var(0), close.var(), tenths.cumsum()[-1], of_bias, softmax.max()

    rows = np.tile(np.float32([[1000.25], [1001.25]]), (500_000, 2))
    close, tenths = np.float32([1e7, 1e7 + 1, 1e7 + 1]), np.full(10**6, 0.1, "float32")
    found = sums(rows, close, tenths, np.zeros(2, "float32"))
    for got, expected in zip(found, [0.25, 2 / 9, 100_000, 0.5, np.float16(2e-4)], strict=True):
        np.testing.assert_allclose(got, expected, rtol=2e-6)


@pytest.mark.parametrize(("name", "copies"), [("sum", 0.1), ("mean", 0.1), ("cumsum", 1.4)])
def test_no_wide_copy_is_made(name, copies):
    x = mg.ones((500_000, 2, 2), "float32")
    tracemalloc.start()
    try:
        getattr(x, name)(0)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < copies * x.data.nbytes


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize(
    ("shape", "axis"), [((100_003,), 0), ((7, 1001, 30), 1), ((700, 300), -1), ((3, 300, 500), 1)]
)
def test_a_running_sum_in_blocks_is_that_of_the_whole(shape, axis, dtype, order):
    x = np.random.default_rng(0).standard_normal(shape).astype(dtype, order=order)
    expected = x.cumsum(axis, np.float64).astype(dtype)
    np.testing.assert_array_equal(mg.cumsum(x, axis).data, expected, strict=True)


def test_a_running_sum_of_fewer_rows_than_blocks():
    x = np.ones((9,) * 6, "float16")
    np.testing.assert_array_equal(mg.cumsum(x, 0).data, x.cumsum(0), strict=True)
