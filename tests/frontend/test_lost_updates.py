"""An in-place op that could not reach the tensor that it is meant for raises."""

import numpy as np
import pytest

import minigrad as mg
from minigrad import nn

START = [[3.0, -4.0], [6.0, 8.0]]
KINDS = {
    "parameter": lambda: nn.Parameter(START),
    "frozen": lambda: nn.Parameter(START, requires_grad=False),
    "leaf": lambda: mg.Tensor(START, requires_grad=True),
    "data": lambda: mg.Tensor(START),
}
ON_ROWS = [
    "for row in w: row /= mg.linalg.norm(row)",
    "for row in reversed(w): row += 1",
    "for i, row in enumerate(w.T): row *= i",
    "for row in w: part = row[:1]; part -= 1",
    "for row in w: nn.functional.relu(row, inplace=True)",
    "first, second = w; first **= 2",
]
ON_VIEWS = [
    "d = w.detach(); d *= 0.5",
    "v = w[0]; v += 1",
    "v = w.reshape(-1)[1:]; v -= 1",
    "v = w.detach().T; v @= v",
    "v = mg.split(w, 2)[0]; v *= 2",
    "for cell in w[0]: cell *= 2",
]


def running(code, w):
    with mg.no_grad():
        exec(code, {"w": w, "mg": mg, "nn": nn})


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("code", ON_ROWS + ON_VIEWS)
def test_an_update_that_would_be_lost_raises(code, kind):
    w = KINDS[kind]()
    if kind == "data" and code in ON_VIEWS:
        running(code, w)
    else:
        with pytest.raises(RuntimeError, match=r"would not reach the original.*w\[i\] /= n"):
            running(code, w)
    assert w.tolist() == START


@pytest.mark.parametrize("wrapper", [lambda fn: fn, mg.jit], ids=["plain", "jit"])
def test_the_mend_works_and_the_fault_raises_under_jit_too(wrapper):
    w = nn.Parameter(START)

    def mended():
        with mg.no_grad():
            for i in range(2):
                w[i] /= mg.linalg.norm(w[i])
            w[:1] *= 5
            w[1, 0] += 1

    def lost():
        d = w.detach()
        d *= 0.5

    wrapper(mended)()
    np.testing.assert_allclose(w.numpy(), [[3, -4], [1.6, 0.8]], rtol=1e-6)
    with pytest.raises(RuntimeError, match="would not reach the original"):
        wrapper(lost)()


def test_a_value_of_its_own_may_be_updated():
    w = KINDS["leaf"]()
    own, copied = w.detach(), w.detach().copy()
    own.requires_grad = True
    with mg.no_grad():
        own -= 1
        copied -= 1
    assert own.tolist() == copied.tolist() == [[2, -5], [5, 7]] and w.tolist() == START


def test_a_running_total_may_start_from_an_element():
    def total(x):
        y = x[0]
        y += x[1] ** 2
        return y

    x = np.array([1.0, 3.0])
    assert mg.grad(total)(x).tolist() == [1, 6] and mg.gradcheck(total, x, order=2)
