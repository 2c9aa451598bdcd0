import gc
import inspect
import weakref

import numpy as np
import pytest

import minigrad as mg
from minigrad import nn
from tests.helpers import variable

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def complaint(fn, values, **options):
    x = variable(values)
    with mg.detect_anomaly():
        loss = fn(x).sum()  # the forward pass never raises
        with pytest.raises(FloatingPointError) as caught:
            loss.backward(**options)
    assert x.grad is None
    return str(caught.value)


def test_it_names_the_op_and_the_line_that_made_the_nan():
    def fn(x):
        y = mg.log(x - 2)
        return mg.exp(y) @ np.ones(2)

    text = complaint(fn, [1.0, 3.0])
    assert "reached the loss" in text and "made by log(-1)" in text
    assert f"test_anomaly.py:{inspect.getsourcelines(fn)[1] + 1}: y = mg.log(x - 2)" in text


@pytest.mark.parametrize("create_graph", [False, True])
@pytest.mark.parametrize(
    ("fn", "x", "words"),
    [
        (lambda x: mg.sqrt(x * 2) ** 2, [0.0], "made by the backward rule of sqrt"),
        (lambda x: mg.exp(x) / mg.exp(x), [800.0], "made by divide(inf, inf)"),
        (lambda x: mg.sin(x) * 2, [np.nan], "already in the input 'x' of sin"),
        (lambda x: mg.sqrt(x) - mg.sqrt(x), [0.0], "opposite sign"),
        (lambda x: mg.sqrt(x)[1:] + mg.log(x[1:] - 5), [-1.0, 1.0], "made by log"),
        (lambda x: (mg.sqrt(x) * mg.arcsin(x)).reshape(2, 1)[1], [-1.0, 2.0], "made by arcsin"),
        (lambda x: mg.where(x > 0, mg.sqrt(x), 0) + mg.arcsin(x), [-1.0, 2.0], "made by arcsin"),
        (lambda x: mg.where(x[:, :1] > 0, mg.sqrt(x) @ x, 0), [[-1.0]], "made by sqrt(-1)"),
        (lambda x: x * mg.log(mg.Tensor([-1.0])), [1.0], "made by log(-1)"),
    ],
)
def test_it_follows_the_nan_that_got_through(fn, x, words, create_graph):
    assert words in complaint(fn, x, create_graph=create_graph)


def test_a_nan_that_goes_nowhere_is_no_anomaly():
    x = variable([-1.0, 0.0, 4.0])
    with mg.detect_anomaly():
        mg.log(x)
        mg.where(x > 0, mg.sqrt(x), 0).sum().backward()
    assert x.grad.tolist() == [0, 0, 0.25]


def test_it_names_the_module():
    model = nn.Sequential(nn.Identity(), nn.Softmax(dim=0))
    assert "softmax in the module 1" in complaint(model, [-np.inf, -np.inf])


def test_it_watches_the_functional_forms_and_ends_with_its_block():
    slope = mg.grad(lambda x: mg.sqrt(x) ** 2)
    with pytest.raises(FloatingPointError, match="sqrt"), mg.detect_anomaly():
        slope(0.0)
    assert np.isnan(slope(0.0).item())


def test_a_forward_pass_outside_the_block_is_still_caught():
    loss = mg.log(variable(-1.0))
    with pytest.raises(FloatingPointError, match="inside the block"), mg.detect_anomaly():
        loss.backward()


def test_it_keeps_no_graph_alive():
    with mg.detect_anomaly():
        y = mg.log(variable([-1.0]))
        record = weakref.ref(y._record)
        del y
        gc.collect()
        assert record() is None
