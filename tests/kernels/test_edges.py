"""Non-finite numbers, empty batches, unusual dtypes and layouts."""

import numpy as np
import pytest

import minigrad as mg
from minigrad.kernels import reference
from minigrad.kernels.window import slide
from tests.helpers import KERNEL_SETS, needs_numba
from tests.kernels import fuzz

WINDOW = slide("test", (12, 11), (3, 3), 1, 1)
# (groups, channels and filters in each): these reach the depthwise, grouped and dense kernels.
CONVS = pytest.mark.parametrize("sizes", [(19, 1, 1), (3, 1, 2), (2, 3, 5), (1, 64, 64)])
pytestmark = pytest.mark.filterwarnings("ignore:invalid value:RuntimeWarning")


def operands(groups, channels, filters, batch=8):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((batch, *WINDOW.in_shape, groups * channels), np.float32)
    weight = rng.standard_normal((*WINDOW.size, channels, groups * filters), np.float32)
    grad = rng.standard_normal((batch, *WINDOW.out_shape, groups * filters), np.float32)
    return x, weight, grad


def assert_like_reference(fast, kernel, *arguments):
    """NaN and infinity must be in the very same cells."""
    got, expected = getattr(fast, kernel)(*arguments), fuzz.exact(kernel, *arguments)
    np.testing.assert_allclose(got, expected, rtol=1e-5, atol=1e-3, strict=True)
    return got


@CONVS
@pytest.mark.parametrize("limits", fuzz.ACTIVATIONS)
def test_nan_passes_through_clamps_and_spreads_no_further(fast, sizes, limits):
    x, weight, _ = operands(*sizes)
    x[1, 5, 5, 0], x[2, 6, 3, -1] = np.nan, np.inf
    out = assert_like_reference(fast, "conv", x, weight, None, WINDOW, sizes[0], None, limits)
    assert np.isnan(out[..., 0]).sum() == 9


@CONVS
def test_nan_in_a_gradient_spreads_no_further(fast, sizes):
    x, weight, grad = operands(*sizes)
    grad[1, 5, 5, 0], x[2, 0, 3, -1] = np.nan, np.nan
    assert_like_reference(fast, "conv_grad_input", grad, weight, WINDOW, sizes[0], None)
    assert_like_reference(fast, "conv_grad_weight", grad, x, WINDOW, sizes[0], None)


@CONVS
def test_masked_positions_are_never_read(fast, sizes):
    x, weight, grad = operands(*sizes)
    mask = np.random.default_rng(1).random(grad.shape[:-1]) < 0.5
    mask[:, 5:] = False
    x[:, 6:], grad[~mask] = np.nan, np.nan
    bias, groups = np.ones(grad.shape[-1], np.float32), sizes[0]
    results = [
        assert_like_reference(fast, "conv", x, weight, bias, WINDOW, groups, mask, (0.5, 6.0)),
        assert_like_reference(fast, "conv_grad_input", grad, weight, WINDOW, groups, mask),
        assert_like_reference(fast, "conv_grad_weight", grad, x, WINDOW, groups, mask),
    ]
    assert all(np.isfinite(result).all() for result in results)
    assert not results[0][~mask].any()


@needs_numba
@CONVS
def test_empty_batch(sizes):
    rng, divisor = np.random.default_rng(0), np.ones(WINDOW.out_shape, np.float32)
    x, _, _ = operands(*sizes, batch=0)
    calls = [
        *fuzz.conv_calls(rng, np.float32, WINDOW, 0, *sizes),
        fuzz.Call("max_pool", (x, WINDOW)),
        fuzz.Call("max_pool_grad", (x, x.astype(np.uint8), WINDOW)),
        fuzz.Call("avg_pool", (x, WINDOW, divisor)),
        fuzz.Call("avg_pool_grad", (x, WINDOW, divisor)),
    ]
    fuzz.compare(calls, [fuzz.kernel_set("numba", x)])


@pytest.mark.parametrize("groups", [1, 2])
def test_float32_gradients_over_a_large_batch_stay_accurate(fast, groups):
    window, tenth = slide("test", (1000,), (1,), 1, 0), np.float32(0.1)
    x, grad = np.ones((2000, 1000, 2), np.float32), np.full((2000, 1000, 2), tenth)
    # One running float32 sum would be 4% short.
    np.testing.assert_allclose(fast.conv_grad_weight(grad, x, window, groups, None), 2e5, rtol=1e-4)


@needs_numba
@pytest.mark.parametrize("dtype", [bool, np.int8, np.uint16, np.int64, np.float16])
def test_max_pool_of_other_dtypes(dtype):
    x = np.random.default_rng(0).integers(-2, 2, (2, *WINDOW.in_shape, 3)).astype(dtype)
    if x.dtype.kind in "iu":
        x[0] = np.iinfo(dtype).min  # ties with what the padding is filled with
    fuzz.compare([fuzz.Call("max_pool", (x, WINDOW))], [fuzz.kernel_set("numba", x)])


def test_max_pool_with_more_taps_than_a_byte_can_number(fast):
    window = slide("test", (20, 21), (20, 20), 1, 0)
    x = np.random.default_rng(0).random((2, 20, 21, 19), np.float32)
    out, winners = reference.max_pool(x, window)
    assert winners.max() > 255
    calls = [fuzz.Call("max_pool", (x, window)), fuzz.Call("max_pool_grad", (out, winners, window))]
    fuzz.compare(calls, [fast])


def test_nan_gradient_reaches_only_the_cell_that_won(fast):
    x, _, grad = operands(19, 1, 1)
    grad[0, 4, 4, 7] = np.nan
    winners = reference.max_pool(x, WINDOW)[1]
    assert np.isnan(assert_like_reference(fast, "max_pool_grad", grad, winners, WINDOW)).sum() == 1


@pytest.mark.parametrize("share", [0, 0.01, 0.5, 1])
@pytest.mark.parametrize(
    "shape",
    [(), (0,), (3, 0), (1,), (70,), (5, 13), (3, 4, 5), (9, 1, 70, 80), (10, 100_000), (40_000, 1)],
)
@pytest.mark.parametrize("name", KERNEL_SETS)
def test_argwhere(name, shape, share):
    condition = np.asarray(np.random.default_rng(0).random(shape) < share)
    for view in condition, condition.T:
        expected = np.argwhere(view).astype(np.int64)
        with mg.use_kernels(name):
            np.testing.assert_array_equal(mg.where(view).numpy(), expected, strict=True)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "view",
    [
        lambda a: a.transpose(0, 2, 3, 1),
        lambda a: a.transpose(2, 3, 0, 1),
        lambda a: a.reshape(21 * 37, 3, -1).transpose(0, 2, 1),
        lambda a: a.reshape(-1, 9).T,
        lambda a: a[::-1, :, ::2],
        lambda a: np.broadcast_to(a[:, :1, :1], a.shape),
        lambda a: np.broadcast_to(a[0, 0, 0, 1], a.shape),
        lambda a: np.frombuffer(b"." + a.tobytes(), a.dtype, offset=1),  # unaligned
    ],
)
def test_contiguous(compiled, view, dtype):
    array = view(np.arange(21 * 37 * 9 * 19, dtype=dtype).reshape(21, 37, 9, 19))
    copy = compiled.contiguous(array)
    assert copy.flags.c_contiguous and copy.flags.aligned
    np.testing.assert_array_equal(copy, array, strict=True)


@pytest.mark.parametrize("stride", [1.0, True, (1, 1.0), (True, 1)])
def test_a_cached_window_does_not_excuse_a_bad_argument(stride):
    for good in 1, (1, 1), [1, 1]:
        assert slide("test", (12, 11), (3, 3), good, 1) == WINDOW
    with pytest.raises(TypeError, match="stride"):
        slide("test", (12, 11), (3, 3), stride, 1)
