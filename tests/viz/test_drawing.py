import importlib.util
import re
import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import pytest

import minigrad as mg
from minigrad import nn
from minigrad.viz import dot, graph

needs_graphviz = pytest.mark.skipif(
    not importlib.util.find_spec("pygraphviz"), reason="needs pygraphviz"
)


def cards(drawing):
    """The lines of text on each box, by the box's id."""
    nodes = re.findall(r"^  (n\d+) \[.*label=<(.*)>\]$", drawing.dot, re.MULTILINE)
    return {node: re.findall(r">([^<>]+)</", label) for node, label in nodes}


def headings(drawing):
    return [lines[0] for lines in cards(drawing).values()]


def card(drawing, heading):
    (lines,) = (lines for lines in cards(drawing).values() if lines[0] == heading)
    return lines[1:]


def arrows(drawing):
    names = {node: lines[0] for node, lines in cards(drawing).items()}
    found = re.findall(r"^  (n\d+) -> (n\d+)(.*)$", drawing.dot, re.MULTILINE)
    return [(names[a], names[b], "dashed" in style) for a, b, style in found]


def neuron():
    x = mg.Tensor([1.0, 2.0], name="x")
    w = mg.Tensor([3.0, -1.0], requires_grad=True, name="w")
    y = (x @ w) * 5
    y.name = "y"
    return w, y


def blocks(n):
    return nn.Sequential(*(nn.Sequential(nn.Linear(4, 4), nn.Tanh()) for _ in range(n)))


def images():
    return mg.Tensor(np.ones((2, 4), np.float32))


def test_before_and_after_backward():
    _, y = neuron()
    assert list(cards(mg.draw(y)).values()) == [
        ["x", "float64 (2,)", "[1, 2]"],
        ["w", "float64 (2,)", "[3, -1]"],
        ["matmul", "float64 ()", "1", "4 FLOPs · 80%"],
        ["y = multiply(·, 5)", "float64 ()", "5", "1 FLOP"],
    ]
    y.backward()
    after = mg.draw(y)
    assert card(after, "w")[-1] == "grad [5, 10]"
    assert "grad 5" in card(after, "matmul")
    assert card(after, "x")[-1] == "[1, 2]"
    assert arrows(after)[:2] == [("x", "matmul", True), ("w", "matmul", False)]


def test_a_leaf_shows_its_value_and_gradient_of_today():
    w, y = neuron()
    y.backward()
    with mg.no_grad():
        w -= w.grad
    w.grad = None
    assert card(mg.draw(w.sum()), "w") == ["float64 (2,)", "[-2, -11]"]


def test_a_leaf_that_has_gone_shows_what_was_recorded():
    y = neuron()[1]
    y.backward()
    assert card(mg.draw(y), "w")[1:] == ["[3, -1]", "grad [5, 10]"]


def test_a_shared_value_has_one_box_and_an_arrow_for_each_use():
    x = mg.Tensor(2.0, requires_grad=True, name="x")
    assert arrows(mg.draw(x * x)) == [("x", "multiply", False)] * 2


def test_large_values_are_left_out_and_the_costly_box_stands_out():
    drawing = mg.draw(mg.tanh(mg.ones((10, 50), requires_grad=True) @ mg.ones((50, 10))))
    assert card(drawing, "matmul") == ["float64 (10, 10)", "10,000 FLOPs · 99%"]
    assert [">matmul<" in line for line in drawing.dot.splitlines() if dot.HOT in line] == [True]


def test_an_op_without_a_price_is_not_shown_as_free():
    mystery = mg.op(lambda x: x)
    assert "FLOPs unknown" in mg.draw(mystery(mg.ones(2, requires_grad=True))).dot


def test_open_sizes_show_as_formulas():
    drawings = []
    spec = mg.Spec(("N", 4), requires_grad=True)
    mg.estimate(lambda x: drawings.append(mg.draw(mg.exp(x + x))) or x, spec)
    assert card(drawings[0], "add") == ["float32 (N, 4)", "4*N FLOPs"]


def test_a_leaf_several_outputs_and_a_tape_can_be_drawn():
    x = mg.Tensor(1.0, requires_grad=True, name="x")
    assert headings(mg.draw(x)) == ["x"]
    assert sorted(headings(mg.draw([mg.sin(x), mg.cos(x)]))) == ["cos", "sin", "x"]
    with mg.Tape() as tape:
        mg.sin(x).backward()
    assert headings(mg.draw(tape)) == ["x", "sin"]


@pytest.mark.parametrize(
    ("layers", "options", "expected"),
    [
        (1, {}, ["leaf", "parameter", "parameter", "linear", "tanh"]),
        (2, {"depth": 1}, ["leaf", "layer 0", "layer 1"]),
        (2, {"depth": 2}, ["leaf", "layer 0.0", "layer 0.1", "layer 1.0", "layer 1.1"]),
        (20, {}, ["leaf", *(f"layer {i}.{j}" for i in range(20) for j in range(2))]),
        (40, {}, ["leaf", *(f"layer {i}" for i in range(40))]),
        (5, {"max_boxes": 3}, ["13 earlier records", "layer 3", "layer 4"]),
    ],
)
def test_modules_fold_only_as_far_as_needed(layers, options, expected):
    model = blocks(layers)
    y = model(images())
    drawing = mg.draw(y, **options)
    assert headings(drawing) == expected
    shown = re.findall(r"([\d,]+) FLOP", drawing.dot)
    assert sum(int(n.replace(",", "")) for n in shown) == y.flops


def test_a_module_called_twice_gets_two_boxes():
    class Twice(nn.Module):
        def __init__(self):
            super().__init__()
            self.cell = nn.Linear(4, 4)

        def forward(self, x):
            return self.cell(mg.tanh(self.cell(x)))

    model = Twice()
    drawing = mg.draw(model(images()), depth=1)
    assert [a[:2] for a in arrows(drawing)] == [
        ("leaf", "cell"),
        ("cell", "tanh"),
        ("tanh", "cell"),
    ]
    assert drawing.dot.count("20 parameters") == 2


def test_a_long_chain_folds_and_a_longer_one_is_refused():
    y = mg.Tensor(0.0, requires_grad=True)
    for _ in range(graph.MAX_RECORDS - 1):
        y = y + 1
    assert headings(mg.draw(y)) == ["19,941 earlier records", *["add(·, 1)"] * 59]
    for show in (mg.draw, mg.backward_steps):
        with pytest.raises(ValueError, match=r"at most 20,000 records.*detach"):
            show(y + 1)


def test_a_dense_graph_folds():
    xs = [mg.ones(1, requires_grad=True)]
    for _ in range(29):
        xs.append(mg.concatenate(xs)[:1])
    drawing = mg.draw(xs[-1])
    assert "earlier records" in headings(drawing)[0]
    assert 60 < len(arrows(drawing)) <= 180


def test_a_wide_graph_folds():
    drawing = mg.draw(mg.concatenate([mg.ones(1, requires_grad=True) for _ in range(100)]))
    assert len(headings(drawing)) == 60
    assert len(arrows(drawing)) == 59


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda y: mg.draw(np.ones(2)), TypeError, "got ndarray"),
        (lambda y: mg.draw(nn.ReLU()), TypeError, "call it"),
        (lambda y: mg.draw([]), ValueError, "empty"),
        (lambda y: mg.draw(y.detach() * 2), RuntimeError, "off the tape"),
        (lambda y: mg.draw(y, depth=0), ValueError, "depth"),
        (lambda y: mg.draw(y, direction="up"), ValueError, "direction"),
        (lambda y: mg.draw(y, max_boxes=1), ValueError, "max_boxes"),
        (lambda y: mg.draw(y).save("graph.txt"), ValueError, r"\.svg"),
    ],
)
def test_bad_input(call, error, words):
    with pytest.raises(error, match=words):
        call(neuron()[1])


@needs_graphviz
@pytest.mark.parametrize(
    ("name", "start"),
    [("g.svg", b"<?xml"), ("g.PNG", b"\x89PNG"), ("g.pdf", b"%PDF"), ("g.dot", b"digraph")],
)
def test_save(tmp_path, name, start):
    mg.draw(neuron()[1]).save(tmp_path / name)
    assert (tmp_path / name).read_bytes().startswith(start)


@needs_graphviz
@pytest.mark.parametrize(
    ("name", "shown"),
    [
        *(
            (text, text)
            for text in ("<script>alert(1)</script>", '">]; a -> b [x="', "a&amp;b&#60;")
        ),
        *((text, text) for text in ("\\N \\G \\n \\", "{a|b}", "]]>--><!--", "θ → 中")),
        ("a\nb\0\ud800\u202e", "a\\nb\\x00\\ud800\\u202e"),
        ("x" * 10_000, "x" * 39 + "…"),
        (" ", "leaf"),
        (7, "7"),
    ],
    ids=lambda value: ascii(value)[:20],
)
def test_names_stay_text(name, shown):
    def forward(x):
        return x

    forward.__name__ = "<op>&"
    y = mg.op(forward)(mg.Tensor(1.0, requires_grad=True, name=name))
    svg = ElementTree.fromstring(mg.draw(y)._repr_svg_())
    boxes = [group for group in svg.findall(".//{*}g") if group.get("class") == "node"]
    assert [box.find("{*}text").text for box in boxes] == [shown, "<op>&"]


@needs_graphviz
def test_an_untrusted_notebook_gets_a_png_as_wide_as_the_svg():
    drawing = mg.draw(neuron()[1])
    png, metadata = drawing._repr_png_()
    points = float(ElementTree.fromstring(drawing._repr_svg_()).get("width").removesuffix("pt"))
    assert png.startswith(b"\x89PNG")
    assert metadata["width"] == pytest.approx(points * 96 / 72, rel=0.1)


def test_without_pygraphviz(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "pygraphviz", None)
    _, y = neuron()
    drawing = mg.draw(y)
    assert drawing._repr_svg_() is None and drawing._repr_png_() is None
    assert "pip install 'pygraphviz" in repr(drawing)
    assert mg.backward_steps(y)[0]._repr_html_().startswith("<table")
    drawing.save(tmp_path / "g.dot")
    assert (tmp_path / "g.dot").read_text("utf8") == drawing.dot
    (tmp_path / "g.svg").write_text("earlier")
    with pytest.raises(ImportError, match="pygraphviz"):
        drawing.save(tmp_path / "g.svg")
    assert (tmp_path / "g.svg").read_text() == "earlier"


def test_dot_loads_no_extra():
    code = (
        "import sys, minigrad as mg; mg.draw(mg.ones(2, requires_grad=True) * 2).dot;"
        "assert not {'pygraphviz', 'matplotlib'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
