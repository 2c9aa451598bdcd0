from xml.etree import ElementTree

import numpy as np
import pytest

import minigrad as mg


def parse(thing):
    return ElementTree.fromstring(f"<page>{thing._repr_html_()}</page>")


def grids(tensor):
    tables = parse(tensor).iter("table")
    return [[[cell.text for cell in row] for row in table] for table in tables]


def test_a_tape_prints_a_row_per_record():
    x = mg.Tensor([1.0, 2.0], name="x")
    with mg.Tape() as tape:
        (x * 3).sum().name = "y"
    assert repr(tape).splitlines() == [
        "#  op              result        value   FLOPs",
        "-  --------------  ------------  ------  -----",
        "0  multiply(x, 3)  float64 (2,)  [3, 6]      2",
        "1  y = sum(#0)     float64 ()    9           1",
        "-  --------------  ------------  ------  -----",
        "   2 ops                                     3",
    ]


def test_a_tape_shows_modules_phases_and_doubts():
    model = mg.nn.Sequential(mg.nn.Linear(8, 8))
    with mg.Tape() as tape:
        model(mg.ones((4, 8), "float32")).sum().backward()
        mg.op(lambda x: x)(mg.ones(8))
    text = repr(tape)
    assert text.split()[:4] == ["#", "op", "module", "phase"]
    assert "backward" in text and "Inaccurate: <lambda> has no cost rule" in text
    assert text.splitlines()[-2].endswith(f" {tape.cost().flops:,}")


@pytest.mark.parametrize(("n", "lines"), [(0, 3), (60, 64), (1000, 35)])
def test_a_long_tape_shows_its_ends_and_its_whole_cost(n, lines):
    with mg.Tape() as tape:
        for _ in range(n):
            mg.add(1.0, 2.0)
    assert len(repr(tape).splitlines()) == lines
    assert repr(tape).split()[-3:] == [f"{n:,}", "ops", f"{n:,}"]


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([1.23456, -0.0, np.nan, -np.inf], [[["1.235", "0", "nan", "-inf"]]]),
        ([[True], [False]], [[["True"], ["False"]]]),
        (np.array([-128, 127], np.int8), [[["-128", "127"]]]),
        ([1.7e308, 0.0], [[["1.7e+308", "0"]]]),
        (np.zeros((2, 1, 1)), [[["0"]], [["0"]]]),
        (np.arange(100), [[["0", "1", "2", "3", "…", "96", "97", "98", "99"]]]),
        (2.5, []),
        (np.zeros((0, 3)), []),
    ],
)
def test_a_tensor_shows_as_a_grid(values, expected):
    assert grids(mg.Tensor(values)) == expected


def test_a_huge_tensor_shows_a_little():
    html = mg.broadcast_to(mg.Tensor(1.0), (1000, 1000, 1000, 1000))._repr_html_()
    assert len(html) < 50_000 and "999,997 more" in html


@pytest.mark.parametrize("values", [1.0, [1.0, 2.0]])
def test_names_stay_text(values):
    name = "<script>&amp;</script>"
    x = mg.Tensor(values, name=name)
    with mg.Tape() as tape:
        x * 2
    for thing in (x, tape):
        assert name in "".join(parse(thing).itertext())
        assert parse(thing).find(".//script") is None
