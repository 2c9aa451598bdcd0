import json
import math
from pathlib import Path

import numpy as np
import pytest
from numpy import inf, nan
from numpy.testing import assert_allclose, assert_array_equal

import minigrad as mg
from tests.helpers import KERNEL_SETS, value_and_gradient, variable

# Computed with TensorFlow 2.22 in NHWC, and rounded to five decimals. The input is 1, 2, 3, ... row
# by row, and so is the gradient fed to the output.
CASES = json.loads((Path(__file__).parent / "cases" / "pooling.json").read_text())


@pytest.fixture(params=KERNEL_SETS)
def kernels(request):
    with mg.use_kernels(request.param):
        yield


def counting(shape):
    return np.arange(1.0, math.prod(shape) + 1).reshape(shape)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("data_format", "axes"), [("NHWC", (0, 1, 2, 3)), ("NCHW", (0, 3, 1, 2))])
def test_tensorflow_cases(kernels, data_format, axes, dtype):
    for case in CASES:
        x = variable(counting(case["input_shape"]).transpose(axes).copy(), dtype)
        size, stride = ([case[key][i] for i in axes] for key in ("kernel_size", "stride"))
        pool = {"max": mg.max_pool2d, "avg": mg.avg_pool2d}[case["op"]]
        out = pool(x, size, stride, case["padding"], data_format=data_format)
        out.backward(counting(case["output_shape"]).transpose(axes))
        for got, key, shape in [
            (out, "output", "output_shape"),
            (x.grad, "input_grad", "input_shape"),
        ]:
            expected = np.reshape(case[key], case[shape]).transpose(axes).astype(dtype)
            assert_allclose(got.numpy(), expected, rtol=1e-6, atol=1e-5, strict=True)


EDGES = [
    (mg.max_pool1d, {"kernel_size": 2}, [nan, 1, 1, nan], [nan, nan], [1, 0, 0, 1]),
    (mg.max_pool1d, {"kernel_size": 3}, [2, 5, 5], [5], [0, 1, 0]),
    (mg.max_pool1d, {"kernel_size": 2, "padding": 1}, [-inf, -inf], [-inf, -inf], [1, 1]),
    (
        mg.max_pool1d,
        {"kernel_size": 2, "padding": 1, "ceil_mode": True},
        [1, 2, 3],
        [1, 3],
        [1, 0, 1],
    ),
    (
        mg.avg_pool1d,
        {"kernel_size": 3, "stride": 1, "padding": "same"},
        [3, 6, 9],
        [4.5, 6, 7.5],
        [5 / 6, 4 / 3, 5 / 6],
    ),
    (
        mg.avg_pool1d,
        {"kernel_size": 3, "stride": 1, "padding": 1},
        [3, 6, 9],
        [3, 6, 5],
        [2 / 3, 1, 2 / 3],
    ),
    (
        mg.avg_pool1d,
        {"kernel_size": 2, "padding": "SAME", "count_include_pad": True},
        [2, 4, 6],
        [3, 3],
        [0.5] * 3,
    ),
    (mg.avg_pool1d, {"kernel_size": 2, "ceil_mode": True}, [2, 4, 6], [3, 6], [0.5, 0.5, 1]),
    (mg.avg_pool1d, {"kernel_size": 1, "stride": 2}, [1, inf, 3], [1, 3], [1, 0, 1]),
]


@pytest.mark.parametrize(("pool", "settings", "x", "out", "grad"), EDGES)
def test_edges(kernels, pool, settings, x, out, grad):
    got = value_and_gradient(lambda x: pool(x[None, None], **settings)[0, 0], x)
    assert_allclose(got[0], out)
    assert_allclose(got[1], grad)


@pytest.mark.parametrize("pool", [mg.max_pool2d, mg.avg_pool2d])
@pytest.mark.parametrize(("size", "shape"), [(2, (0, 4, 2, 3)), ([1, 2, 1, 1], (0, 2, 4, 6))])
def test_empty_batch(kernels, pool, size, shape):
    out, grad = value_and_gradient(lambda x: pool(x, size), np.zeros((0, 4, 4, 6)))
    assert (out.shape, grad.shape) == (shape, (0, 4, 4, 6))


def test_a_window_across_every_axis(kernels):
    x = np.random.default_rng(0).normal(size=(4, 6, 3, 2))
    expected = np.pad(x, [(0, 0), (0, 0), (1, 0), (0, 0)]).reshape(2, 2, 2, 3, 2, 2, 1, 2)
    out = mg.avg_pool2d(x, [2, 3, 2, 2], padding=[(1, 0), 0])
    assert_allclose(out.numpy(), expected.mean((1, 3, 5, 7)))


def test_ints(kernels):
    x = np.array([[[-5, -4, -100]]], np.int8)
    assert_array_equal(
        mg.max_pool1d(x, 2, padding="SAME").numpy(), np.int8([[[-4, -100]]]), strict=True
    )
    assert mg.avg_pool1d(x, 2).tolist() == [[[-4.5]]]


@pytest.mark.parametrize("pool", [mg.max_pool2d, mg.avg_pool2d])
@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"kernel_size": 2, "ceil_mode": "NHWC"}, "ceil_mode is a bool"),
        ({"kernel_size": 0}, "kernel_size must be at least 1"),
        ({"kernel_size": 2.0}, "kernel_size must be an int"),
        ({"kernel_size": (2, 2, 2)}, "kernel_size must be an int or 2 ints"),
        ({"kernel_size": 5}, "more than the input"),
        ({"kernel_size": [1, 3, 1, 1]}, "more than the input"),
        ({"kernel_size": 2, "stride": (1, -1)}, "stride must be at least 1"),
        ({"kernel_size": 2, "padding": 2}, "hold nothing of the input"),
        ({"kernel_size": 2, "padding": "FULL"}, "padding must be"),
        ({"kernel_size": 2, "data_format": "NCW"}, "data_format must be"),
    ],
)
def test_impossible_geometry(pool, settings, message):
    with pytest.raises((ValueError, TypeError), match=f"{pool.__name__}: .*{message}"):
        pool(np.ones((1, 2, 4, 4)), **settings)
