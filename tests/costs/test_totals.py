"""Taking a Cost apart, timing it and showing it."""

import re

import numpy as np
import pytest

import minigrad as mg
from minigrad import Spec
from minigrad.costs.hardware import START, MeasuredHardware
from minigrad.frontend.table import Table
from minigrad.ops.registry import OPS
from tests.helpers import variable

FIGURES = ("flops", "macs", "bytes")


def conv(x, stride=1, mask=None, bias=None):
    weight = mg.ones((3, 3, 4, 8), requires_grad=True)
    return mg.conv2d(x, weight, bias, stride, "SAME", data_format="NHWC", output_mask=mask)


def random_mask(n=2):
    return np.random.default_rng(0).random((n, 16, 16)) < np.linspace(0.2, 0.9, n)[:, None, None]


def assert_sum_to(parts, whole):
    for figure in FIGURES:
        assert sum(getattr(part, figure) for part in parts) == getattr(whole, figure)


@pytest.mark.parametrize(("stride", "flops"), [(1, 147_456), (2, 36_864)])
def test_each_example_of_a_convolution(stride, flops):
    real = mg.cost(conv(mg.ones((2, 16, 16, 4)), stride))
    estimated = mg.estimate(conv, Spec((2, "H", "W", 4), "float64"), stride)
    assert [example.flops for example in real.per_example()] == [flops, flops]
    assert estimated.at(H=16, W=16).per_example() == real.per_example()
    assert [example.at(H=16, W=16).flops for example in estimated.per_example()] == [flops, flops]


def test_masked_work_goes_to_its_example():
    x, mask = variable(np.ones((2, 16, 16, 4))), random_mask()
    with mg.Tape() as tape:
        y = conv(x, mask=mask)
    expected = 576 * mask.sum((1, 2))
    for cost in (mg.cost(y), tape.cost(), mg.estimate(lambda x: conv(x, mask=mask), x)):
        assert [example.flops for example in cost.per_example()] == expected.tolist()
        assert not cost.inaccurate
    backward = mg.cost(y.sum(), "backward").per_example()
    assert [example.flops for example in backward] == (2 * expected).tolist()


def test_an_unknown_mask_is_priced_as_dense_and_flagged():
    cost = mg.estimate(conv, Spec((2, 16, 16, 4)), 1, Spec((2, 16, 16), bool))
    assert cost.flops == 2 * 147_456 and "priced as dense" in cost.notes[0]


@pytest.mark.parametrize("mask", [None, random_mask(7), np.zeros((7, 16, 16), bool)])
def test_parts_sum_exactly_to_the_whole(mask):
    y = conv(mg.ones((7, 16, 16, 4)), mask=mask, bias=mg.exp(variable(np.ones(8))))
    cost = mg.cost(mg.tanh(y).sum() * 3 + 1, "both")
    examples = cost.per_example(7)
    assert_sum_to(examples, cost)
    assert_sum_to(cost.by_op.values(), cost)
    assert_sum_to([example.by_op["tanh"] for example in examples], cost.by_op["tanh"])
    assert_sum_to(cost.by_op["tanh"].per_example(7), cost.by_op["tanh"])
    if mask is None:
        flops = [example.flops for example in examples]
        assert max(flops) - min(flops) == 1


def test_the_batch_size_of_a_tape_is_that_of_its_results():
    with mg.Tape() as tape:
        y = mg.ones((5, 3)) @ (2 * variable(np.ones((3, 4))))
        y.backward(np.ones((5, 4)))
    assert len(tape.cost().per_example()) == 5


def masked(n):
    return conv(mg.ones((n, 16, 16, 4)), mask=random_mask(n))


@pytest.mark.parametrize(
    ("make", "batch_size", "words"),
    [
        (lambda: mg.cost(variable(np.ones(3)).sum()), None, "Pass batch_size"),
        (lambda: mg.cost([variable(np.ones(n)) * 2 for n in (2, 3)]), None, "got 2, 3"),
        (lambda: mg.cost(variable(np.ones((0, 3))) * 2), None, "got 0"),
        (lambda: mg.cost(masked(2).sum() + masked(3).sum()), None, "same in every mask"),
        (lambda: mg.cost(masked(2)), 3, "must be 2"),
        (lambda: mg.cost(variable(np.ones(3)) * 2), 0, "at least 1"),
        (lambda: mg.estimate(mg.relu, Spec(("N", 3))), None, r"\.at\(\)"),
    ],
)
def test_a_missing_or_doubtful_batch_size_raises(make, batch_size, words):
    with pytest.raises(ValueError, match=words):
        make().per_example(batch_size)


def test_seconds_takes_the_slower_of_arithmetic_and_memory_op_by_op():
    cost = mg.estimate(lambda x: mg.relu(mg.relu(x @ x)).T, Spec((100, 100)))
    machine = mg.Hardware(1e6, 1e5, 0.01)
    assert cost.seconds(machine) == pytest.approx(2e6 / 1e6 + 2 * 8e4 / 1e5 + 4 * 0.01)


def test_the_machine_is_measured_once_and_off_the_tape():
    mg.Hardware.measure.cache_clear()
    with mg.Tape() as tape:
        machine = mg.Hardware.measure()
    cost = mg.estimate(mg.relu, Spec((10,)))
    assert len(tape) == 0 and machine is mg.Hardware.measure()
    assert cost.seconds() == cost.seconds(machine) > 0


def test_only_the_measured_machine_charges_for_upkeep_and_for_slow_starts():
    layer = mg.nn.Conv1d(1, 1, 1)
    optimizer = mg.optim.SGD(layer.parameters(), lr=0.1)

    def step(x):
        layer(x).sum().backward()
        optimizer.step()

    x = mg.ones((1, 1, 4), "float32")
    passes, whole = mg.estimate(lambda x: layer(x).sum(), x, phase="both"), mg.estimate(step, x)
    with mg.Tape() as tape:
        step(x)
    plain, measured = mg.Hardware(1e9, 1e9, 1e-5), MeasuredHardware(1e9, 1e9, 1e-5)
    assert whole.seconds(plain) == passes.seconds(plain) < passes.seconds(measured)
    assert passes.seconds(measured) < whole.seconds(measured)
    assert whole.seconds(measured) == pytest.approx(tape.cost().seconds(measured), rel=0.05)
    assert (whole + 2 * whole).seconds(measured) == pytest.approx(3 * whole.seconds(measured))
    assert set(START) <= {op.name for op in OPS}


@pytest.mark.parametrize("rates", [(0, 1, 0), (1, -1, 0), (1, 1, -1), (np.nan, 1, 0), ("1", 1, 0)])
def test_impossible_hardware_is_refused(rates):
    with pytest.raises((TypeError, ValueError), match="Hardware"):
        mg.Hardware(*rates)


def test_a_cost_shows_its_figures_units_and_doubts():
    cost = mg.estimate(mg.matmul, Spec(("<b>", 3000)), Spec((3000, 4)))
    for shown in (str(cost), repr(cost), cost._repr_html_()):
        for words in ("24,000", "12,000", "multiply-adds", "bytes moved", "at least", "Inaccurate"):
            assert words in shown
    assert "<b>" not in cost._repr_html_()
    assert "total" in str(mg.Tape().cost())


def test_html_is_escaped_and_takes_the_colours_of_its_page():
    html = Table(["<a>", "n"], [["x & y", "1"]], total=["<i>", "1"], notes=["<script>"]).html()
    assert set(re.findall(r"<(\w+)", html)) <= {
        *("table", "thead", "tbody", "tfoot", "tr", "th", "td", "div", "small")
    }
    assert "x &amp; y" in html and "color" not in html and "background" not in html
