"""`mg.scan` in a Kalman filter and in the recurrent layers, and the cost of its derivatives."""

import re

import pytest

import minigrad as mg
from minigrad import nn
from tests.helpers import needs_numba
from tests.transforms.test_scan import XS, W, assert_same, both, recurrent, seeded

pytestmark = pytest.mark.filterwarnings("error:jit")


def kalman(scan, w, xs):
    def turn(belief, x):
        mean, spread = w @ belief[0], w @ belief[1] @ w.T + mg.eye(3)
        total, error = spread + mg.eye(3), x - mean
        gain = mg.linalg.solve(total, spread).T
        whitened = mg.linalg.inv(mg.linalg.cholesky(total)) @ error
        surprise = mg.linalg.slogdet(total)[1] + whitened @ whitened
        return (mean + gain @ error, spread - gain @ spread), surprise

    return scan(turn, (mg.zeros(3), mg.eye(3)), xs)[1].sum()


@needs_numba
def test_a_loop_with_small_matrices_is_one_native_call():
    by_loop, by_scan = both(kalman, "grad")
    assert_same(seeded(jitted := mg.jit(by_scan), W, XS), seeded(by_loop, W, XS))
    assert re.findall("In Python:.*", jitted.explain()) == ["In Python: nothing."]


def test_it_passes_gradcheck_to_second_order():
    assert mg.gradcheck(lambda w: kalman(mg.scan, w, mg.Tensor(XS[:2])), W, order=2)


def estimate(fn, length):
    return mg.estimate(fn, mg.Spec((3, 3), "f8"), mg.Spec((length, 3), "f8"))


@pytest.mark.parametrize("transform", ["second", "jvp", "vmap", "grad of vmap"])
def test_a_derivative_costs_what_that_of_the_loop_does(transform):
    by_loop, by_scan = both(recurrent, transform)
    formula, short, long = estimate(by_scan, "T"), estimate(by_loop, 7), estimate(by_loop, 9)
    assert estimate(by_scan, 7).flops == short.flops
    assert formula.at(T=9).macs - formula.at(T=7).macs == long.macs - short.macs


@needs_numba
@pytest.mark.parametrize("kind", [nn.RNN, nn.GRU, nn.LSTM])
def test_the_program_of_a_recurrent_layer_does_not_grow_with_the_length(kind):
    layer = kind(2, 3).requires_grad_(False)
    last = mg.jit(lambda x: layer(x)[0][-1])
    last(mg.ones((5, 2), "float32")), last(mg.ones((500, 2), "float32"))
    first, second = re.findall(r"(\d+) ops", last.explain())
    assert first == second
