import numpy as np
import pytest

import minigrad as mg
from tests.viz.test_drawing import card, needs_graphviz


def diamond():
    x = mg.Tensor(2.0, requires_grad=True, name="x")
    a = x * x
    a.name = "a"
    return x, a * (3 * a)


def test_the_table_shows_each_share_as_it_arrives():
    assert repr(mg.backward_steps(diamond()[1])).splitlines() == [
        "step  record                its gradient  sends  to  which now has",
        "----  --------------------  ------------  -----  --  -------------",
        "0     #2 = multiply(a, #1)  1             12     a   12",
        "                                          4      #1  4",
        "1     #1 = multiply(3, a)   4             12     a   24",
        "2     a = multiply(x, x)    24            48     x   48",
        "                                          48     x   96",
    ]


def test_a_picture_shows_the_gradients_so_far():
    x, y = diamond()
    y.backward(retain_graph=True)
    first, second, last = (step.draw() for step in mg.backward_steps(y))
    assert "grad 12" in card(first, "a = multiply")
    assert "grad 24" in card(second, "a = multiply")
    assert card(second, "x") == ["float64 ()", "2"]
    assert card(last, "x")[-1] == "grad 96"
    assert [drawing.dot.count("dir=back") for drawing in (first, second, last)] == [2, 1, 2]
    assert x.grad.item() == 96


def test_nothing_is_changed_freed_or_counted():
    x, y = diamond()
    before = mg.draw(y).dot
    with mg.Tape() as tape:
        mg.backward_steps(y)
    assert x.grad is None and len(tape) == 0
    assert mg.draw(y).dot == before
    y.backward()
    assert x.grad.item() == 96


def test_the_last_total_is_what_backward_gives():
    w = mg.randn((3, 4), requires_grad=True)
    y = mg.where(w > 0, mg.tanh(w), 0) @ w.T + w[:, :1]
    seed = mg.randn((3, 3))
    steps = mg.backward_steps(y, seed)
    y.backward(seed)
    totals = [a.total for step in steps for a in step.arrivals if a.receiver is w._record]
    np.testing.assert_array_equal(totals[-1], w.grad.numpy())
    assert f"(3, 4), up to {np.abs(w.grad.numpy()).max():.4g}" in repr(steps[-1])


def test_a_long_sweep_shows_its_ends_and_can_be_sliced():
    y = mg.Tensor(1.0, requires_grad=True)
    assert len(mg.backward_steps(y)) == 0
    for _ in range(200):
        y = y + 1
    steps = mg.backward_steps(y)
    assert "170 more" in repr(steps)
    assert [line.split()[0] for line in repr(steps[100:102]).splitlines()[2:]] == ["100", "101"]
    assert "earlier records" in steps[-1].draw().dot


@needs_graphviz
def test_a_step_shows_as_a_table_and_a_picture():
    html = mg.backward_steps(mg.Tensor(1.0, True, name="<i>") * 2)[0]._repr_html_()
    assert "&lt;i&gt;" in html and "<i>" not in html
    assert '<img src="data:image/svg+xml' in html


def test_bad_input():
    x, y = diamond()
    y.backward()
    with pytest.raises(RuntimeError, match="freed"):
        mg.backward_steps(y)
    with pytest.raises(RuntimeError, match="does not require a gradient"):
        mg.backward_steps(x.detach())
    with pytest.raises(ValueError, match="single number"):
        mg.backward_steps(x * np.ones(2))
    with pytest.raises(TypeError, match="got float"):
        mg.backward_steps(1.0)
