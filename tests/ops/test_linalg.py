"""Linear algebra where it is delicate: singular matrices, and values that repeat."""

import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose

import minigrad as mg
from minigrad import linalg

pytestmark = pytest.mark.filterwarnings("error")
RNG = np.random.default_rng(0)
Q, WEIGHTS = np.linalg.qr(RNG.normal(size=(3, 3))).Q, RNG.normal(size=(3, 3))
TWICE = Q * [1, 1, 3] @ Q.T  # equal only up to rounding


def of_rank(rank, m=4, n=4):
    rng = np.random.default_rng(rank)
    return rng.normal(size=(m, rank)) @ rng.normal(size=(rank, n))


def by_minors(a):
    minors = [np.delete(np.delete(a, i, 0), j, 1) for i, j in np.ndindex(a.shape)]
    return np.linalg.det(minors).reshape(a.shape) * (-1) ** np.indices(a.shape).sum(0)


SINGULAR = [*map(of_rank, range(4)), np.diag([2.0, 0, 3]), np.ones((3, 3)), np.eye(3, k=1)]


@pytest.mark.parametrize("a", [*SINGULAR, np.arange(9.0).reshape(3, 3)])
def test_det_of_a_singular_matrix(a):
    assert_allclose(mg.grad(linalg.det)(a), by_minors(a), atol=1e-13)
    assert mg.gradcheck(linalg.det, a, order=2).ok


def test_det_of_a_stack_with_all_kinds():
    stack = np.stack([WEIGHTS, np.diag([1e-9, 0, 1e9]), np.full((3, 3), np.nan)])
    with np.errstate(invalid="ignore"):
        grad = mg.grad(lambda a: linalg.det(a).sum())(stack)
    assert_allclose(grad[:2], [by_minors(WEIGHTS), np.diag([0, 1, 0])], atol=1e-14)
    assert np.isnan(grad[2]).all()


@pytest.mark.parametrize("a", [np.eye(3), TWICE])
@pytest.mark.parametrize(
    "values",
    [linalg.eigvalsh, lambda a: linalg.eigh(a)[0], linalg.svdvals, lambda a: linalg.svd(a).S],
)
def test_a_symmetric_function_of_repeated_values(values, a):
    grad = mg.grad(lambda a: mg.log(values((a + a.T) / 2)).sum())(a)
    assert_allclose(grad, np.linalg.inv(a), atol=1e-14)
    assert mg.gradcheck(lambda a: values(a).sum(), a).ok
    assert mg.jvp(lambda a: values(a).sum(), (a,), (np.eye(3),))[1].item() == pytest.approx(3)


def matrix_log(a):
    w, v = linalg.eigh(a)
    return v * mg.log(w) @ v.T  # at the identity, `v` gets a gradient of exactly 0


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("a", [np.eye(3), TWICE])
@pytest.mark.parametrize(
    "fn", [matrix_log, lambda a: linalg.svd(a).U, lambda a: linalg.svd(a).Vh[2]]
)
def test_the_vectors_of_repeated_values_give_nan(fn, a, dtype):
    grad = mg.grad(lambda a: (fn(a) * WEIGHTS).sum())(a.astype(dtype))
    assert np.isnan(np.tril(grad)).sum() >= 6
    assert mg.isnan(mg.jvp(fn, (a.astype(dtype),), (WEIGHTS.astype(dtype),))[1]).any()


@pytest.mark.parametrize("values", [linalg.eigvalsh, lambda a: linalg.eigh(a)[0], linalg.svdvals])
def test_a_second_derivative_at_repeated_values_is_no_finite_guess(values):
    assert np.isnan(mg.hessian(lambda a: (values(a) ** 2).sum())(np.eye(2))[1, 0, 1, 0])


@pytest.mark.parametrize(
    ("fn", "a"),
    [
        (lambda a: linalg.eigh(a)[1][:, -1] ** 2, TWICE),
        (lambda a: linalg.svd(a).U[:, 0] ** 2, TWICE),
        (lambda a: linalg.svd(a).Vh[0] ** 2, of_rank(1, 5, 3)),
        (lambda a: linalg.svd(a).U[:, :2] ** 2, of_rank(2, 5, 2)),
        (lambda a: linalg.qr(a, "complete").Q[:, :2], of_rank(2, 5, 2)),
    ],
)
def test_the_other_vectors_keep_their_gradient(fn, a):
    assert mg.gradcheck(fn, a).ok
    tangent = np.cos(np.arange(a.size)).reshape(a.shape)
    slope = (mg.grad(lambda a: fn(a).sum())(a) * tangent).sum()
    assert_allclose(mg.jvp(fn, (a,), (tangent,))[1].sum(), slope, atol=1e-12)


@pytest.mark.parametrize("basis", [lambda a: linalg.svd(a).U, lambda a: linalg.qr(a, "complete").Q])
def test_columns_that_only_complete_a_basis_give_nan(basis):
    assert np.isnan(mg.grad(lambda a: basis(a)[:, -1].sum())(of_rank(2, 4, 2))).all()


def test_pinv_and_norms_need_no_distinct_values():
    assert mg.gradcheck(linalg.pinv, np.eye(3, 2), order=2).ok
    assert mg.gradcheck(lambda a: linalg.pinv(a, 1e-6), np.eye(2), order=2).ok
    assert_allclose(mg.grad(linalg.norm)(np.eye(2), "nuc"), np.eye(2))
    assert not mg.grad(linalg.norm)(np.zeros((2, 3)), 2).any()


def test_pinv_at_a_constant_low_rank():
    factors = of_rank(2, 4, 2), of_rank(2, 2, 3)
    assert mg.gradcheck(lambda u, v: linalg.pinv(u @ v, 1e-10), factors, order=2, atol=1e-13).ok


def test_each_rule_is_right_when_rcond_cuts_off_more_than_rounding():
    assert mg.gradcheck(lambda a: linalg.pinv(a, 0.2), Q * [3, 2, 0.1]).ok


def test_lstsq_of_dependent_columns():
    a, b = of_rank(2, 5, 3), np.arange(5.0)
    for ours, theirs in zip(linalg.lstsq(a, b), np.linalg.lstsq(a, b), strict=True):
        assert ours.shape == theirs.shape
        assert_allclose(ours.numpy(), theirs, atol=1e-13)


@pytest.mark.parametrize("lower", [False, True])
def test_a_large_triangular_system_reads_one_triangle(lower):
    a, b = of_rank(9, 150, 150) + 50 * np.eye(150), of_rank(2, 150, 2)
    expected = scipy.linalg.solve_triangular(a, b, lower=lower)
    a[np.triu_indices(150, 1) if lower else np.tril_indices(150, -1)] = np.nan
    assert_allclose(linalg.solve_triangular(a, b, lower=lower).numpy(), expected, atol=1e-14)


@pytest.mark.parametrize("name", ["det", "eigh", "eigvalsh", "svd", "svdvals", "qr", "pinv"])
def test_a_vector_is_refused_and_an_open_size_is_priced(name):
    fn = getattr(linalg, name)
    with pytest.raises(np.linalg.LinAlgError, match=f"{name}: expected a.* matrix"):
        fn(np.ones(3))
    with mg.Tape() as tape:
        fn(np.stack([WEIGHTS] * 2))
    assert mg.estimate(fn, mg.Spec(("b", "n", "n"))).at(b=2, n=3).flops == tape.cost().flops
