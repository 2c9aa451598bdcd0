"""Linear algebra of small matrices under `jit`, against LAPACK."""

import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose, assert_array_equal

import minigrad as mg
from minigrad import linalg
from tests.helpers import needs_numba

pytestmark = [needs_numba, pytest.mark.filterwarnings("error:jit")]
FUNCTIONS = {
    "solve": linalg.solve,
    "inv": lambda a, b: linalg.inv(a),
    "slogdet": lambda a, b: mg.stack(linalg.slogdet(a)),
    "cholesky": lambda a, b: linalg.cholesky(a),
}


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape)


def natively(fn, *inputs):
    jitted = mg.jit(fn)
    out = jitted(*inputs)
    assert "In Python: nothing" in jitted.explain()
    assert "raised" not in jitted.explain()
    return out


@pytest.mark.parametrize(
    ("a_shape", "b_shape", "dtype", "tolerance"),
    [
        ((1, 1), (1,), "f8", 1e-12),
        ((2, 1, 3, 3), (4, 3, 2), "f8", 1e-10),
        ((2, 2), (2,), "f4", 2e-5),
    ],
)
@pytest.mark.parametrize("name", FUNCTIONS)
def test_values_and_two_derivatives(name, a_shape, b_shape, dtype, tolerance):
    def loss(a, b):
        return mg.sin(FUNCTIONS[name](a, b)).sum()

    def slope(a, b):
        return sum(mg.sin(g).sum() for g in mg.grad(loss, (0, 1))(a, b))

    def everything(a, b):
        return FUNCTIONS[name](a, b), *mg.grad(loss, (0, 1))(a, b), *mg.grad(slope, (0, 1))(a, b)

    a = normal(*a_shape) / 2 + 3 * np.eye(a_shape[-1])
    a = a if name == "cholesky" else np.roll(a, 1, -2)  # so that rows are swapped
    inputs = a.astype(dtype), normal(*b_shape).astype(dtype)
    for y, want in zip(natively(everything, *inputs), everything(*inputs), strict=True):
        assert_allclose(y.numpy(), want.numpy(), tolerance, tolerance, strict=True)


def hard_matrices(n):
    q, scales = np.linalg.qr(normal(n, n)).Q, np.logspace(-100, 100, n)
    tiny_corner = normal(n, n)
    tiny_corner[0, 0] = 1e-20
    spread = q * np.logspace(0, -10, n) @ q[::-1].T
    scaled = q * scales, q * scales[:, None], q * 1e-300, q * 1e300
    return np.stack([scipy.linalg.hilbert(n), np.eye(n)[::-1], tiny_corner, spread, *scaled])


def test_hard_systems_leave_residuals_like_lapacks():
    a = hard_matrices(8)
    b = a @ normal(8, 3)
    x, (sign, log) = natively(lambda a, b: (linalg.solve(a, b), linalg.slogdet(a)), a, b)
    ours, lapack = (
        (abs(a @ y - b) / (abs(a) @ abs(y))).max((1, 2)) for y in (x.numpy(), np.linalg.solve(a, b))
    )
    assert (ours <= 10 * lapack).all()
    assert_array_equal(sign.numpy(), np.linalg.slogdet(a).sign)
    errors = abs(log.numpy() - np.linalg.slogdet(a).logabsdet)
    assert (errors <= [1e-5, 0, 1e-13, 1e-3, 1e-11, 1e-11, 1e-11, 1e-11]).all()


def test_float32_is_worked_in_float64():
    a = scipy.linalg.hilbert(5).astype("f4")
    for fn in (linalg.inv, linalg.cholesky):
        assert_allclose(natively(fn, a).numpy(), fn(a).numpy(), 2e-7, strict=True)


@pytest.mark.parametrize("name", ["cholesky"])
def test_the_other_triangle_is_not_read(name):
    a = np.where(np.tri(3), scipy.linalg.hilbert(3), np.nan)
    inputs = a, normal(3)
    found, expected = natively(FUNCTIONS[name], *inputs), FUNCTIONS[name](*inputs)
    assert_allclose(found.numpy(), expected.numpy(), 1e-13, equal_nan=False)


def test_a_singular_matrix_has_a_determinant():
    def results(a):
        return linalg.slogdet(a)

    a = np.stack([np.zeros((3, 3)), np.ones((3, 3)), np.diag([-2.0, 0, 3]), np.eye(3, k=1)])
    for y, want in zip(natively(results, a), results(a), strict=True):
        assert_allclose(y.numpy(), want.numpy(), atol=1e-14)


def outcome(fn, *inputs):
    try:
        with np.errstate(all="ignore"):
            return fn(*inputs).numpy()
    except np.linalg.LinAlgError as error:
        return str(error)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_bad_values_give_the_plain_result_or_error(name):
    fn = FUNCTIONS[name]
    jitted, rng = mg.jit(fn), np.random.default_rng(0)
    cases = [np.c_[np.arange(1.0, 10).reshape(3, 3), normal(3)]]
    if name != "slogdet":  # which may be exactly 0 where LAPACK's is rounding error
        factors = rng.integers(-9, 10, (50, 3, 2))
        cases += [np.c_[factor @ factor.T, normal(3)] for factor in factors]  # singular
    for value in (np.nan, np.inf, -np.inf, 0):
        for cell in np.ndindex(3, 4):
            for case in (np.eye(3, 4), np.eye(3, 4) * 5 + normal(3, 4)):
                case[cell] = value
                cases.append(case)
    for case in cases:
        found, expected = (outcome(f, case[:, :3], case[:, 3]) for f in (jitted, fn))
        if isinstance(expected, str):
            assert found == expected
        else:
            assert_allclose(found, expected, 1e-12, 1e-11, err_msg=str(case))


def test_a_large_matrix_is_left_to_lapack():
    fn, a = mg.jit(linalg.inv), normal(9, 9)
    assert_array_equal(fn(a).numpy(), np.linalg.inv(a))
    assert "In Python: nothing" not in fn.explain()
