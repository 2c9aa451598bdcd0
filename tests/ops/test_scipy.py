"""SciPy on Tensors: the tails of its ufuncs, and what its other functions are told."""

import os
import subprocess
import sys

import numpy as np
import pytest
import scipy.integrate
import scipy.linalg
import scipy.sparse
import scipy.stats
from numpy.testing import assert_allclose
from scipy import special

import minigrad as mg

SPARSE = scipy.sparse.csr_matrix(np.eye(2))


@pytest.mark.parametrize(
    ("fn", "x", "slope"),
    [
        (special.log_ndtr, -1e3, 1e3 + 1e-3 - 2e-9),
        (special.log_ndtr, 40.0, 0.0),
        (special.expit, 50.0, np.exp(-50)),
        (special.log_expit, -800.0, 1.0),
        (special.erfc, 20.0, -2 / np.sqrt(np.pi) * np.exp(-400)),
        (lambda y: special.xlogy(0, y), 0.0, 0.0),
        (lambda y: special.xlog1py(0, y), -1.0, 0.0),
        (mg.grad(special.log_ndtr), 40.0, 0.0),
        (mg.grad(lambda v: special.xlogy(v, v + 2)), 0.0, 1.0),
        (mg.grad(mg.grad(mg.grad(special.gammaln))), 1.0, np.pi**4 / 15),
    ],
)
def test_slopes_in_the_tails_and_of_high_order(fn, x, slope):
    assert_allclose(mg.grad(fn)(x), slope, rtol=1e-12)


@pytest.mark.parametrize(
    ("call", "name", "mend"),
    [
        (special.logsumexp, "scipy.special.logsumexp", "mg.logsumexp"),
        (special.softmax, "scipy.special.softmax", "mg.softmax"),
        (special.j0, "scipy.special.j0", "mg.op"),
        (lambda t: special.polygamma(1, t), "scipy.special.polygamma", "mg.op"),
        (lambda t: special.zeta(t + 2), "scipy.special.zeta", "mg.op"),
        (
            lambda t: scipy.linalg.solve_triangular(t, np.ones(2)),
            "scipy.linalg.solve_triangular",
            "mg.linalg.solve_triangular",
        ),
        (scipy.linalg.expm, "scipy.linalg.expm", "mg.op"),
        (scipy.integrate.simpson, "scipy.integrate.simpson", "mg.op"),
        (scipy.stats.norm.logpdf, "scipy.stats.norm.logpdf", "mg.distributions.Normal"),
        (lambda t: SPARSE @ t, "sparse matrix csr_matrix", "mg.op"),
        (SPARSE.dot, "sparse matrix csr_matrix", "mg.op"),
    ],
)
def test_a_lost_gradient_names_the_function_and_the_mend(call, name, mend):
    values = np.array([[2.0, 1.0], [0.5, 3.0]])
    with pytest.raises(TypeError, match=f"{name} has no backward rule.*{mend}") as raised:
        call(mg.Tensor(values, requires_grad=True))
    assert "detach" not in str(raised.value)
    assert_allclose(call(mg.Tensor(values)), call(values))


@pytest.mark.parametrize("call", [lambda t: t @ SPARSE, lambda t: np.dot(t, SPARSE)])
def test_a_sparse_operand_is_named(call):
    with pytest.raises(TypeError, match=r"sparse matrix csr_matrix.*toarray.*mg\.op"):
        call(mg.ones(2, requires_grad=True))


def test_a_callback_is_not_taken_for_scipy():
    t = mg.ones((), requires_grad=True)
    with pytest.raises(TypeError, match=r"^Converting to float"):
        scipy.integrate.quad(lambda x: float(t * x), 0, 1)


def test_scipy_is_not_imported():
    script = """import sys, numpy as np, minigrad as mg
np.exp2(mg.ones(1, requires_grad=True)), np.cbrt(mg.ones(1))
mg.linalg.solve_triangular(np.eye(2), np.ones(2))
assert "scipy" not in sys.modules"""
    subprocess.run([sys.executable, "-c", script], check=True)


UNDER_THE_ARRAY_API = """
import minigrad as mg, numpy as np, pytest, scipy.special as special
assert np.isclose(mg.grad(special.erf)(0.5).item(), 2 / np.sqrt(np.pi) * np.exp(-0.25))
assert np.isclose(mg.grad(lambda y: special.xlogy(np.array(2.0), y))(0.5).item(), 4)
assert np.allclose(mg.vmap(special.expit)(mg.zeros(3)).numpy(), 0.5)
with pytest.raises(TypeError, match="scipy.special.logsumexp has no backward rule"):
    mg.grad(special.logsumexp)(np.ones(2))
"""


def test_scipys_array_api_switch_changes_nothing():
    command = [sys.executable, "-c", UNDER_THE_ARRAY_API]
    subprocess.run(command, env={**os.environ, "SCIPY_ARRAY_API": "1"}, check=True)
