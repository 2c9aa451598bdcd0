"""An in-place op that could not reach the tensor that it is meant for raises."""

import contextlib
import warnings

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
    "rows = list(w); rows[0] *= 2",
    "e = w[[1, 0]]\nfor row in e: row *= 2",
]
ON_VIEWS = [
    "d = w.detach(); d *= 0.5",
    "v = w[0]; v += 1",
    "v = w.reshape(-1)[1:]; v -= 1",
    "v = w.detach().T; v @= v",
    "v = mg.split(w, 2)[0]; v *= 2",
    "for cell in w[0]: cell *= 2",
    "v = w[mg.Tensor(0)]; v += 1",
]


def running(code, w):
    with mg.no_grad():
        exec(code, {"w": w, "mg": mg, "nn": nn})


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("code", ON_ROWS + ON_VIEWS)
def test_an_update_that_would_be_lost_raises(code, kind):
    w = KINDS[kind]()
    if kind == "data" and code in ON_VIEWS:
        with pytest.warns(UserWarning, match="does not reach the Tensor"):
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


@pytest.mark.parametrize("views", ["mg.split(w, 2)", "{0: w.detach()}", "[w.T]"])
def test_a_view_of_a_parameter_is_refused_in_a_container_too(views):
    with pytest.raises(RuntimeError, match="would not reach the original"):
        running(f"views = {views}; views[0] *= 2", KINDS["parameter"]())


@pytest.mark.parametrize("records", [True, False])
@pytest.mark.parametrize(
    "taken",
    [
        lambda w: w[[1, 0]],
        lambda w: w[w > 0],
        lambda w: w[0][[1, 1]][None].T,
        lambda w: next(iter(w))[[0]],
        lambda w: mg.take(w, [1], 0),
        lambda w: nn.functional.embedding([[1]], w),
    ],
)
def test_what_numpy_too_would_copy_from_a_parameter_may_be_updated(taken, records):
    w = KINDS["parameter"]()
    with contextlib.nullcontext() if records else mg.no_grad():
        x = taken(w)
        x += 1
    assert x.tolist() == (taken(w) + 1).tolist() and w.tolist() == START


@pytest.mark.parametrize(
    ("body", "count"),
    [
        ("part = y[:1]; part *= 2", 1),
        ("part = y.T; part -= part.mean(); part /= part.std()", 1),
        ("for i in 0, 1:\n  part = y[i]; part /= part.sum()", 1),
        ("(part := y.reshape(4)).sum(); part += 1", 1),
        ("y[:1] *= 2", 0),
        ("part = y[:1] * 1; part *= 2", 0),
        ("part = y[:1]; part *= 2; y[:1] = part", 0),
        ("total = y[0]\n for row in y[1:]: total += row\n y = total", 0),
        ("total = y[0]\n for i in 0, 1:\n  y[1] = total; total += 1", 0),
        ("part = y[0]; part *= 2; (lambda: part)()", 0),
    ],
)
def test_an_update_of_a_slice_that_nothing_reads_warns(body, count):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        code = compile(f"def f(y):\n {body}\n return y\nf(y), f(y)", "port.py", "exec")
        exec(code, {"y": mg.Tensor(START)})
    assert [w.filename for w in caught] == ["port.py"] * count
