import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import minigrad as mg
from minigrad.kernels import numpy as numpy_kernels
from tests.helpers import KERNEL_SETS, value_and_gradient, variable


@pytest.fixture(params=KERNEL_SETS)
def kernels(request):
    with mg.use_kernels(request.param):
        yield


def randoms(*shapes):
    rng = np.random.default_rng(0)
    return [variable(rng.normal(size=shape)) for shape in shapes]


def assert_same_function(first, second, inputs):
    seed = np.random.default_rng(1).normal(size=first.shape)
    assert_allclose(first.numpy(), second.numpy(), atol=1e-12, strict=True)
    for a, b in zip(*(mg.autograd.grad(y, inputs, seed) for y in (first, second))):
        assert_allclose(a.numpy(), b.numpy(), atol=1e-12)


@pytest.mark.parametrize(
    ("weight", "settings", "out", "grad"),
    [
        ([1, 10, 100], {"stride": 2}, [321, 43], [1, 10, 101, 10]),
        ([1, 10], {}, [21, 32, 43, 4], [1, 11, 11, 11]),
        ([1, 10], {"stride": 2, "dilation": 2}, [31, 3], [1, 0, 11, 0]),
        ([1], {"stride": 3}, [1, 4], [1, 0, 0, 1]),
    ],
)
def test_same_padding_puts_the_odd_cell_last(kernels, weight, settings, out, grad):
    got = value_and_gradient(
        lambda x: mg.conv1d(x, [[weight]], padding="SAME", **settings), [[[1, 2, 3, 4]]]
    )
    assert (got[0].tolist(), got[1].tolist()) == ([[out]], [[grad]])


def test_the_layouts_agree(kernels):
    x, w, b = inputs = randoms((2, 4, 6, 5), (6, 2, 3, 2), (6,))
    settings = {"stride": (2, 1), "padding": [(0, 2), 1], "dilation": (1, 2), "groups": 2}
    last = mg.conv2d(
        x.transpose(0, 2, 3, 1), w.transpose(2, 3, 1, 0), b, **settings, data_format="NHWC"
    )
    assert_same_function(mg.conv2d(x, w, b, **settings), last.transpose(0, 3, 1, 2), inputs)


def test_channels_first_results_are_views_of_channels_last_memory(kernels):
    x, w = randoms((2, 3, 6, 6), (4, 3, 3, 3))
    out = mg.max_pool2d(mg.relu(mg.conv2d(x, w)), 2)
    assert out.data.transpose(0, 2, 3, 1).flags.c_contiguous


def test_depthwise_output_c_m_plus_j_reads_input_c(kernels):
    x, w = inputs = randoms((2, 5, 5, 3), (2, 2, 3, 2))
    singles = [
        mg.conv2d(x[..., c, None], w[:, :, c, j, None, None], data_format="NHWC")
        for c in range(3)
        for j in range(2)
    ]
    assert_same_function(
        mg.depthwise_conv2d(x, w, data_format="NHWC"), mg.concatenate(singles, 3), inputs
    )


@pytest.mark.parametrize("padding", ["SAME", "VALID", [(0, 1), (2, 0)]])
def test_transposed_conv_is_the_gradient_of_conv(kernels, padding):
    y, w = inputs = randoms((2, 3, 4, 4), (3, 3, 1, 4))
    settings = {"stride": 2, "padding": padding, "groups": 2, "data_format": "NHWC"}
    out = mg.conv_transpose2d(y, w, **settings)
    x = mg.zeros_like(out, requires_grad=True)
    (expected,) = mg.autograd.grad(mg.conv2d(x, w, **settings), x, y, create_graph=True)
    assert_same_function(out, expected, inputs)
    assert padding != "SAME" or out.shape == (2, 6, 8, 2)


@pytest.mark.parametrize("conv", [mg.conv2d, mg.depthwise_conv2d])
@pytest.mark.parametrize(
    ("activation", "clamp"),
    [
        (None, lambda y: y),
        ("relu", mg.relu),
        ("relu6", mg.relu6),
        ("relu1", lambda y: y.clip(-1, 1)),
    ],
)
def test_mask_and_clamp_equal_the_separate_ops(kernels, conv, activation, clamp):
    x, w, b = inputs = randoms((2, 3, 5, 4), (6, 3 if conv is mg.conv2d else 1, 3, 3), (6,))
    mask = np.random.default_rng(2).integers(2, size=(2, 5, 4))
    fused = conv(3 * x, w, b, padding=1, output_mask=mask, activation=activation)
    separate = mg.where(mask[:, None], clamp(conv(3 * x, w, b, padding=1)), 0)
    assert_same_function(fused, separate, inputs)


def test_masked_positions_are_not_computed(kernels):
    x, w, b = variable([[[1, 2, np.nan]]]), variable([[[3, 4]]]), variable([5])
    out = mg.conv1d(x, w, b, output_mask=[[True, False]])
    out.backward([[[1, np.nan]]])
    assert out.tolist() == [[[16, 0]]]
    assert (x.grad.tolist(), w.grad.tolist(), b.grad.tolist()) == ([[[3, 4, 0]]], [[[1, 2]]], [1])


def test_a_mask_changed_later_does_not_change_the_gradient():
    x, mask = variable([[[1, 2]]]), np.array([[True, False]])
    out = mg.conv1d(x, [[[3.0]]], output_mask=mask)
    mask[:] = True
    out.sum().backward()
    assert x.grad.tolist() == [[[3, 0]]]


def test_empty_batch(kernels):
    x, w, b = randoms((0, 2, 4, 4), (3, 2, 3, 3), (3,))
    out = mg.conv2d(x, w, b, activation="relu")
    out.sum().backward()
    assert (out.shape, x.grad.shape) == ((0, 3, 2, 2), x.shape)
    assert_array_equal(w.grad.numpy(), np.zeros(w.shape), strict=True)
    assert b.grad.tolist() == [0, 0, 0]


def test_dtypes_promote_and_gradients_keep_theirs():
    w = variable([[[0.5]]], np.float32)
    assert mg.conv1d(np.uint8([[[200]]]), w).dtype == np.float32
    assert mg.conv1d(np.uint8([[[200]]]), np.uint8([[[2]]])).item() == 400
    out = mg.conv1d(np.float64([[[2]]]), w)
    out.backward()
    assert (out.dtype, w.grad.dtype) == (np.float64, np.float32)


def test_backward_uses_the_kernels_of_its_forward(monkeypatch):
    x, w = randoms((1, 1, 3), (1, 1, 2))
    with mg.use_kernels("reference"):
        out = mg.conv1d(x, w)
    monkeypatch.delattr(numpy_kernels, "conv_grad_input")
    with mg.use_kernels("numpy"):
        out.sum().backward()
    assert x.grad[0, 0, 0] == w[0, 0, 0]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"stride": 0}, "stride must be at least 1"),
        ({"stride": (1, -2)}, "stride must be at least 1"),
        ({"stride": 1.5}, "stride must be an int"),
        ({"dilation": 0}, "dilation must be at least 1"),
        ({"dilation": 3}, r"spans \(7, 7\) cells"),
        ({"padding": -1}, "padding must be at least 0"),
        ({"padding": "FULL"}, "padding must be 'SAME'"),
        ({"padding": (1, 1, 1, 1)}, "each of the 2 spatial axes"),
        ({"groups": 0}, "groups must be at least 1"),
        ({"groups": 4}, "groups=4 does not divide"),
        ({"groups": 2}, "2 channels .* expects 4"),
        ({"data_format": "CHWN"}, "data_format must be"),
        ({"activation": "tanh"}, "activation must be"),
        ({"bias": np.ones(5)}, r"bias of shape \(6,\)"),
        ({"x": np.ones((2, 5, 5))}, "4 axes NCHW"),
        ({"x": np.ones((1, 5, 5, 2))}, 'pass data_format="NHWC"'),
        ({"weight": np.ones((6, 2, 3))}, "weight with 4 axes"),
        ({"output_mask": np.ones((1, 5, 5))}, r"output_mask of shape \(1, 3, 3\)"),
        ({"output_mask": np.full((1, 3, 3), 0.5)}, "only 0 and 1"),
        ({"output_mask": variable(np.ones((1, 3, 3)))}, "no gradient can reach"),
    ],
)
def test_impossible_geometry(changes, message):
    arguments = {"x": np.ones((1, 2, 5, 5)), "weight": np.ones((6, 2, 3, 3)), **changes}
    with pytest.raises((ValueError, TypeError), match=f"conv2d: .*{message}"):
        mg.conv2d(**arguments)


def test_impossible_depthwise_and_transposed_geometry():
    x = np.ones((1, 2, 5, 5))
    with pytest.raises(ValueError, match="groups=2 does not divide the 3 channels"):
        mg.depthwise_conv2d(x, np.ones((3, 1, 3, 3)))
    with pytest.raises(ValueError, match="smaller than the stride"):
        mg.conv_transpose2d(x, np.ones((2, 1, 3, 3)), stride=2, output_padding=2)
    with pytest.raises(ValueError, match="at least 1 on every axis"):
        mg.conv_transpose2d(x, np.ones((2, 1, 3, 3)), padding=4)
