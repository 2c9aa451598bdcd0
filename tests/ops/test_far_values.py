"""Values and gradients where a plain formula would overflow, cancel or stall."""

import numpy as np
import pytest
import scipy.special

import minigrad as mg
from minigrad import nn
from minigrad.nn import functional as F


@pytest.fixture(params=["plain", "jit"])
def run(request):
    return mg.jit if request.param == "jit" else lambda fn: fn


NORMS = {
    "layer": lambda x: F.layer_norm(x, 4),
    "rms": lambda x: F.rms_norm(x, 4, eps=1e-5),
    "group": lambda x: F.group_norm(x, 1),
}


@pytest.mark.parametrize("copies", [1, 4000], ids=["small", "large"])
@pytest.mark.parametrize("name", NORMS)
def test_a_huge_row_is_normalised_beside_ordinary_ones(name, copies, run):
    rows = [[1e20, -1e20] * 2, [3e38, -3e38, 0, 1], [0, 2e19, 3, -1e19], [1e30] * 4, [1, 2, 4, 8]]
    x = np.tile(np.float32(rows), (copies, 1))
    weights = np.broadcast_to(np.float32([1, -2, 5, 3]), x.shape)

    def both(x):
        out, pull_back = mg.vjp(NORMS[name], x)
        return out, pull_back(weights.astype(x.dtype))[0]

    out, grad = run(both)(x)
    expected, slope = (each.numpy() for each in both(x.astype(np.float64)))
    assert out.dtype == np.float32 and expected[0].tolist() == pytest.approx([1, -1, 1, -1])
    np.testing.assert_allclose(out, expected, atol=1e-6)
    size = abs(slope).max(1, keepdims=True)
    np.testing.assert_allclose(grad.numpy() / size, slope / size, atol=1e-5)


@pytest.mark.parametrize("name", NORMS)
def test_a_huge_row_of_float64_is_normalised(name, run):
    np.testing.assert_allclose(run(NORMS[name])(np.array([[1e300, -1e300] * 2])), [[1, -1] * 2])


USES = {
    "whole": lambda x: x.sum(),
    "sliced": lambda x: x[:1].sum() + x[1],
    "gathered": lambda x: x[[1, 0]].sum(),
}


@pytest.mark.parametrize("use", USES.values(), ids=USES)
def test_a_float16_gradient_counts_every_use(use):
    slope = mg.grad(lambda x: mg.stack([use(x) for _ in range(2100)]).sum())(np.float16([0, 0]))
    assert slope.dtype == np.float16 and slope.tolist() == [2100, 2100]  # float16 stalls at 2048


def test_float16_gradients_are_added_in_float32_when_staged_too(run):
    def fn(x):
        return sum(x[0] * share + x.sum() * share for share in [1, 1, 2048, 1, 1])

    assert run(mg.grad(fn))(np.float16([0, 0])).tolist() == [4104, 2052]
    cell, x = nn.RNN(2, 2, dtype="float16"), mg.ones((3, 1, 2), "float16")
    cell(x)[0].sum().backward()
    assert cell.weight_hh_l0.grad.dtype == np.float16


@pytest.mark.parametrize(("dtype", "rtol"), [("float32", 1e-6), ("float64", 1e-11)])
def test_the_slopes_of_betaln_far_out(dtype, rtol, run):
    b = np.array([0.5, 30, 999, 1001, 1e6, 1e8, 1e15], dtype)
    wide = b.astype(float)
    for fn in lambda b: scipy.special.betaln(2, b), lambda b: scipy.special.betaln(b, 2):
        slope = mg.grad(lambda b, fn=fn: fn(b).sum())  # of -log(b * (b + 1))
        np.testing.assert_allclose(run(slope)(b), -1 / wide - 1 / (wide + 1), rtol)
        curvature = run(mg.grad(lambda b, slope=slope: slope(b).sum()))(b)
        np.testing.assert_allclose(curvature, wide**-2 + (wide + 1) ** -2, 100 * rtol)


@pytest.mark.parametrize(("dtype", "rtol"), [("float32", 1e-5), ("float64", 1e-9)])
def test_the_curvature_of_log_ndtr_far_out(dtype, rtol, run):
    x = np.array([-100, -1e4, -1e10], dtype)
    slope = mg.grad(lambda x: scipy.special.log_ndtr(x).sum())
    expected = -1 + x.astype(float) ** -2 - 6 * x.astype(float) ** -4
    np.testing.assert_allclose(run(mg.grad(lambda x: slope(x).sum()))(x), expected, rtol)
    assert mg.gradcheck(slope, np.array([-10.5, -9.5]), order=2)


@pytest.mark.parametrize(
    "fn", [mg.silu, F.hardswish, mg.gelu, lambda x: mg.gelu(x, "tanh"), mg.softplus, mg.elu]
)
def test_slopes_at_infinity(fn, run):
    x = np.float32([-np.inf, -3e38, 3e38, np.inf])
    assert run(lambda x: mg.vjp(fn, x)[1](np.float32([2] * 4))[0])(x).tolist() == [0, 0, 2, 2]


def test_bounded_functions_keep_their_bounds(run):
    x = np.random.default_rng(0).normal(size=(500, 37)).astype(np.float32)

    def fn(x):
        cosines = F.cosine_similarity(x, x), F.cosine_similarity(x, -3 * x)
        return *cosines, mg.tanh(9 * x), mg.sigmoid(17 * x), mg.softmax(99 * x)

    assert all(abs(y).max() <= 1 for y in run(fn)(x))
    rows = x[:20, :3]  # the clip takes no curvature away
    curvature = mg.hessian(lambda y: F.cosine_similarity(y, rows).sum())(rows).numpy()
    np.testing.assert_allclose(np.einsum("ijij->i", curvature), -2 / (rows**2).sum(1), 1e-4)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_logarithm_of_a_power_is_whole(dtype, run):
    for log, base, n in (mg.log10, 10.0, np.arange(11)), (mg.log2, 2.0, np.arange(-100, 100)):
        np.testing.assert_array_equal(run(log)((base**n).astype(dtype)), n)


LEFT_OUT = {  # a function of a stack, and a matrix at which it has no gradient
    "slogdet": (lambda a: mg.linalg.slogdet(a)[1], np.ones((2, 2))),
    "slogdet of NaN": (lambda a: mg.linalg.slogdet(a)[1], np.full((2, 2), np.nan)),
    "det": (mg.linalg.det, np.full((2, 2), np.nan)),
    "inv": (mg.linalg.inv, np.full((2, 2), np.nan)),
    "qr": (lambda a: mg.linalg.qr(a).R, np.zeros((2, 2))),
}


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize(("fn", "bad"), LEFT_OUT.values(), ids=LEFT_OUT)
def test_a_matrix_that_is_left_out_does_no_harm(fn, bad, run):
    good = np.diag([2.0, 4.0])
    slope = run(mg.grad(lambda a: fn(a)[0].sum()))(np.stack([good, bad]))
    np.testing.assert_allclose(slope, [mg.grad(lambda a: fn(a).sum())(good), 0 * good])


def test_a_singular_matrix_that_is_used_has_no_slogdet_gradient(run):
    slope = run(mg.grad(lambda a: mg.linalg.slogdet(a)[1].sum()))
    found = slope(np.stack([np.diag([2.0, 4.0]), np.ones((2, 2))]))
    np.testing.assert_array_equal(found, [np.diag([0.5, 0.25]), np.full((2, 2), np.nan)])


@pytest.mark.parametrize("sizes", [(1e20, 1, np.nan, 1), (1, 1, 1e20, 1)])
@pytest.mark.parametrize("keeps_log", [False, True])
def test_a_step_that_meets_a_huge_row_is_taken_once(sizes, keeps_log, run):
    steps, log = mg.zeros(()), []

    @run
    def step(x):
        steps[...] += 1
        if keeps_log and not log:
            log.append(1)
        return F.layer_norm(x, 2)

    found = [step(np.float32([size, -size]))[0].item() for size in sizes]
    np.testing.assert_allclose(found, np.sign(sizes), 1e-4)
    assert steps.item() == 4
