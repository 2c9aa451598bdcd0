"""The notebooks run, read well as committed, and mark their exercises rightly."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

import minigrad as mg

for library in ("matplotlib", "pygraphviz", "nbclient", "ipykernel"):
    pytest.importorskip(library)

from notebooks import run  # noqa: E402
from notebooks.course.exercises import CHECKERS, check  # noqa: E402

each_notebook = pytest.mark.parametrize("path", run.NOTEBOOKS, ids=lambda path: path.stem)
LOCAL_PATH = re.compile(
    r"(?<![\w/.:<])/(home|Users|root|tmp|var|usr|opt|work)/|ipykernel_\d|site-packages"
)
EXERCISE = re.compile(r'^check\("(\w+)"', re.MULTILINE)
BLOCKS = re.findall(
    r"```python\n(.*?)```", (run.FOLDER / "solutions.md").read_text("utf8"), re.DOTALL
)
SOLUTIONS = {EXERCISE.search(block)[1]: block for block in BLOCKS}


def code_cells(notebook):
    return [cell for cell in notebook["cells"] if cell["cell_type"] == "code"]


def committed(path):
    return json.loads(path.read_text("utf8"))


def assert_presentable(notebook):
    assert len(json.dumps(notebook, indent=1)) < 1_000_000
    pictures = 0
    for count, cell in enumerate(code_cells(notebook), 1):
        assert cell["execution_count"] == count
        for output in cell["outputs"]:
            assert output["output_type"] != "error"
            assert output.get("name") != "stderr", output["text"]
            data = dict(output.get("data", {}))
            pictures += bool(data.pop("image/png", None) or data.get("image/svg+xml"))
            assert not LOCAL_PATH.search(json.dumps([output.get("text"), data]))
        if EXERCISE.search("".join(cell["source"])):
            assert "Not answered yet" in "".join(cell["outputs"][-1]["data"]["text/plain"])
    assert pictures >= 2


@each_notebook
def test_runs_top_to_bottom(path):
    assert_presentable(run.execute(path))


@each_notebook
def test_is_committed_with_its_outputs(path):
    assert_presentable(committed(path))


@pytest.mark.parametrize("path", [*run.NOTEBOOKS, run.FOLDER / "README.md"], ids=lambda p: p.stem)
def test_links_lead_somewhere(path):
    links = re.findall(r"\]\(([\w./]+\.(?:ipynb|py|md))\)", path.read_text("utf8"))
    assert links and all(Path(run.FOLDER, link).exists() for link in links)


def test_every_exercise_has_a_check_a_solution_and_a_wrong_answer():
    cells = [cell for path in run.NOTEBOOKS for cell in code_cells(committed(path))]
    asked = [name for cell in cells for name in EXERCISE.findall("".join(cell["source"]))]
    assert len(run.NOTEBOOKS) == 7
    assert asked == list(CHECKERS) == list(SOLUTIONS)
    assert set(asked) == {name for name, _, _ in WRONG}


@pytest.mark.parametrize("name", SOLUTIONS)
def test_the_solution_is_accepted(name):
    verdicts = []
    exec(SOLUTIONS[name], {"np": np, "mg": mg, "check": lambda *a: verdicts.append(check(*a))})
    (verdict,) = verdicts
    assert verdict and "Right" in repr(verdict), verdict


def descend_without_clearing(loss, w, rate, n):
    for _ in range(n):
        loss(w).backward()
        w.data = w.data - rate * w.grad.data
    return w


def select_too_late(w, x, y):
    complete = ~np.isnan(x).any(axis=1)
    return mg.where(complete, (x @ w - y) ** 2, 0).sum() / complete.sum()


def count_repeats_once(scores, labels):
    counts = np.zeros((10, 10))
    counts[labels, scores.argmax(axis=1)] += 1
    return counts


WRONG = [  # the exercise, a likely slip, and some words of the hint that it should get
    ("by_hand", [6], "used twice"),
    ("by_hand", [30], "passes its gradient on"),
    ("sweep_order", [list("tqsrp")], "q has its turn before s"),
    ("sweep_order", [list("tsq")], "each of"),
    ("descend", [descend_without_clearing], "adds to w.grad"),
    ("descend", [lambda loss, w, rate, n: w + rate * mg.grad(loss)(w)], "uphill"),
    ("best_step", [1e-5], "Rounding"),
    ("best_step", [0.5], "Truncation"),
    ("richardson", [lambda f, x, h: (f(x + h) - f(x - h)) / (2 * h)], "term is left"),
    ("mend_swish", [lambda grad, out, x: grad / (1 + np.exp(-x))], "two terms"),
    ("diff_backward", [lambda grad, out, x: grad], "has shape"),
    ("diff_backward", [lambda grad, out, x: np.diff(np.pad(grad, 1))], "sign"),
    ("diff_rules", [lambda x: x.shape, lambda out, x: out.size], "gaps"),
    ("diff_rules", [lambda x: (x.size - 1,), lambda out, x: x.size], "one subtraction"),
    ("output_size", [lambda size, kernel, stride, _: (size - kernel) // stride + 1], "dilated"),
    ("pool_gradient", [[0, 1, 0, 0, 1, 0]], "four windows"),
    ("pool_gradient", [[0, 2, 0, 1, 1, 0]], "wins"),
    ("dilations", [[1, 2, 4]], "15 cells"),
    ("dilations", [[1, 4, 8]], "sees only"),
    ("entropy", [lambda p: -((p > 0) * p * mg.log(p)).sum()], "do not multiply"),
    ("entropy", [lambda p: -(p * mg.log(p + 1e-12)).sum()], "exactly 0"),
    ("missing_rows", [select_too_late], "Select before"),
    ("conv_macs", [lambda size, c_in, c_out, k, _: size**2 * c_in * c_out * k**2], "With groups"),
    ("backward_macs", [120_000], "gradient of the data"),
    ("ridge", [21], "ridge is at 10"),
    ("ridge", [23], "smaller batch"),
    ("confusion", [count_repeats_once], "repeats must add up"),
    ("gated_macs", [lambda mask: 64 * 32 * 8 * 9], "a shut one"),
    ("entropy", [lambda p: None], "`return` missing"),
    ("entropy", [lambda p: 1 / 0], "ZeroDivisionError"),
]


@pytest.mark.parametrize(("name", "answers", "hint"), WRONG, ids=[name for name, _, _ in WRONG])
def test_a_wrong_answer_gets_a_hint(name, answers, hint):
    verdict = check(name, *answers)
    assert not verdict and verdict.mark == "wrong"
    assert hint in verdict.message
