"""The notebooks run, read well as committed, and mark their exercises rightly."""

import csv
import json
import linecache
import os
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest

import minigrad as mg

for library in ("matplotlib", "pygraphviz", "nbclient", "ipykernel"):
    pytest.importorskip(library)

sys.path.append(str(Path(__file__).parent.parent / "notebooks"))  # as a notebook finds `course`

import matplotlib.pyplot as plt  # noqa: E402
import nbformat  # noqa: E402
from course import check, sources  # noqa: E402
from course.marking import CHECKERS, VERDICTS  # noqa: E402
from course.sources import EXERCISE, FOLDER, NOTEBOOKS, code_cells, read  # noqa: E402
from nbclient.exceptions import CellExecutionError  # noqa: E402

from notebooks import hand_out, mark, run  # noqa: E402

USING, BUILDING = NOTEBOOKS[:7], NOTEBOOKS[7:]
SOLUTIONS = sources.solutions()
LESSON_OF = {name: path for path in NOTEBOOKS for name in sources.exercises(read(path))}
LOCAL_PATH = re.compile(
    r"(?<![\w/.:<])/(home|Users|root|tmp|var|usr|opt|work)/|ipykernel_\d|site-packages"
)


def each(paths):
    return pytest.mark.parametrize("path", paths, ids=lambda path: path.stem)


@pytest.fixture(autouse=True)
def fresh_course(monkeypatch):
    monkeypatch.setattr(plt, "show", plt.close)
    VERDICTS.clear()
    yield
    plt.close("all")


def run_cells(cells, variables):
    """Run code as a kernel would, without the seconds that one takes to start."""
    for source in cells:
        name = f"<cell {hash(source)}>"
        linecache.cache[name] = len(source), None, source.splitlines(True), name
        exec(compile(source, name, "exec"), variables)
    return variables


def assert_presentable(notebook, least_pictures):
    assert len(json.dumps(notebook, indent=1)) < 1_000_000
    pictures = 0
    for count, cell in enumerate(code_cells(notebook), 1):
        assert cell.execution_count == count
        for output in cell.outputs:
            assert output.output_type != "error"
            assert output.get("name") != "stderr", output.text
            data = dict(output.get("data", {}))
            # An untrusted notebook shows no SVG.
            assert "image/png" in data or "image/svg+xml" not in data
            pictures += bool(data.pop("image/png", None))
            assert not LOCAL_PATH.search(json.dumps([output.get("text"), data]))
        if EXERCISE.search(cell.source):
            assert cell.outputs[-1].data["text/plain"].startswith("○ Not")
    assert pictures >= least_pictures


@each(USING)
def test_runs_top_to_bottom(path):
    assert_presentable(run.execute(read(path)), 2)


@each(BUILDING)
def test_runs_unanswered(path):
    run_cells([cell.source for cell in code_cells(read(path))], {})
    assert {verdict.mark for verdict in VERDICTS.values()} == {"unanswered"}


@each(BUILDING)
def test_runs_answered(path, capsys):
    run_cells([sources.answered(cell, SOLUTIONS) for cell in code_cells(read(path))], {})
    assert list(VERDICTS) == sources.exercises(read(path))
    assert all(VERDICTS.values()), VERDICTS
    printed = capsys.readouterr().out
    assert "when you have solved" not in printed
    if least := {"10": 93, "11": 96, "14": 96}.get(path.name[:2]):
        assert float(re.search(r"([\d.]+)% of the test images", printed)[1]) > least


@each(NOTEBOOKS)
def test_is_committed_with_its_outputs(path):
    assert_presentable(read(path), 2 if path in USING else 1)


@each(BUILDING[1:])
def test_starts_from_the_last_lessons_result(path):
    assert "class Tensor" in code_cells(read(path))[1].source
    assert read(path) == sources.with_engine_so_far(path), "run notebooks/run.py"


def test_the_finished_engine_is_up_to_date():
    assert (FOLDER / "engine.py").read_text("utf8") == sources.finished_engine()


@each([*NOTEBOOKS, FOLDER / "README.md"])
def test_links_lead_somewhere(path):
    links = re.findall(r"\]\(([\w./]+\.(?:ipynb|py|md))\)", path.read_text("utf8"))
    assert links and all(Path(FOLDER, link).exists() for link in links)


def test_every_exercise_has_a_check_a_solution_and_a_wrong_answer():
    assert len(NOTEBOOKS) == 14
    assert list(LESSON_OF) == list(SOLUTIONS)
    assert set(LESSON_OF) == set(CHECKERS) == {case[0] for case in [*WRONG, *SLIPS]}


@pytest.mark.parametrize("name", [name for name, path in LESSON_OF.items() if path in USING])
def test_the_solution_is_accepted(name):
    run_cells([SOLUTIONS[name]], {"np": np, "mg": mg, "check": check})
    assert VERDICTS[name] and "Right" in repr(VERDICTS[name]), VERDICTS[name]


def descend_on_new_tensors(loss, w, rate, n):
    for _ in range(n):
        loss(w).backward()
        w = w - rate * w.grad
    return w


def descend_off_the_tape(loss, w, rate, n):
    for _ in range(n):
        loss(w).backward()
        with mg.no_grad():
            w = w - rate * w.grad
    return w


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
    ("descend", [descend_on_new_tensors], "makes a new Tensor"),
    ("descend", [descend_on_new_tensors], "of its cell: w = w - rate * w.grad"),
    ("descend", [descend_off_the_tape], "makes a new Tensor"),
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
    ("dilations", [[1, 2, 4]], "15 elements"),
    ("dilations", [[1, 4, 8]], "sees only"),
    ("entropy", [lambda p: -((p > 0) * p * mg.log(p)).sum()], "do not multiply"),
    ("entropy", [lambda p: -(p * mg.log(p + 1e-12)).sum()], "exactly 0"),
    ("entropy", [lambda p: -mg.where(p > 0, p * mg.log(p + 1e-12), 0).sum()], "epsilon"),
    ("entropy", [lambda p: -mg.where(p > 0, p * mg.log(p + 1e-100), 0).sum()], "epsilon"),
    ("entropy", [lambda p: -mg.where(p > 1e-9, p * mg.log(p), 0).sum()], "epsilon"),
    ("missing_rows", [select_too_late], "Select before"),
    ("conv_macs", [lambda size, c_in, c_out, k, _: size**2 * c_in * c_out * k**2], "With groups"),
    ("backward_macs", [120_000], "gradient of the data"),
    ("backward_macs", [60_000], "The second layer"),
    ("ridge", [21], "ridge is at 10"),
    ("ridge", [23], "smaller batch"),
    ("confusion", [count_repeats_once], "repeats must add up"),
    ("gated_macs", [lambda mask: 64 * 32 * 8 * 9], "a shut one"),
    ("entropy", [lambda p: None], "`return` missing"),
    ("entropy", [lambda p: 1 / 0], "ZeroDivisionError"),
    ("entropy", [lambda p: p.reshape(7)], "lambda p: p.reshape(7)"),
]


@pytest.mark.parametrize(("name", "answers", "hint"), WRONG, ids=[name for name, _, _ in WRONG])
def test_a_wrong_answer_gets_a_hint(name, answers, hint):
    verdict = check(name, *answers)
    assert not verdict and verdict.mark == "wrong"
    assert hint in verdict.message


SLIPS = [  # the exercise, a part of its worked answer, a likely slip in its place, and the hint
    ("record", "x.value for", "x for", "plain values"),
    ("record", ", **settings)", ")", "Pass the settings"),
    ("record", "as_tensor(x)", "x", "in record, line 3 of its cell: value = op.forward("),
    ("multiply_rule", "grad * b, grad * a", "b, a", "multiplies the local slope by grad"),
    ("multiply_rule", "grad * b, grad * a", "grad * a, grad * b", "with respect to a is b"),
    ("exp_and_log_rules", "(grad / x,)", "grad / x", "A tuple of one"),
    ("exp_and_log_rules", "grad / x", "grad * log(x)", "1 / x"),
    ("history", "tensor.number", "-tensor.number", "smallest first"),
    ("history", "if tensor not in seen", "if True", "already seen"),
    (
        "history",
        "waiting.extend(tensor.inputs)",
        "seen.update(*map(history, tensor.inputs))",
        "deep",
    ),
    ("sweep", "grads.get(x, 0.0) + share", "share", "two shares"),
    ("sweep", "grads[tensor]", "1.0", "its own Tensor"),
    ("sweep", "x.value for", "x for", "not a Tensor"),
    ("unbroadcast", ", keepdims=True", "", "keepdims=True"),
    ("unbroadcast", "while", "if", "several extra axes"),
    ("unbroadcast", "sum(axis=0)", "mean(axis=0)", "not the sums"),
    ("sum_to_rule", " * np.ones(x.shape)", "", "should have shape (3, 4)"),
    ("array_sweep", "sum_to(share, shape=x.shape)", "share", "through sum_to"),
    (
        "array_sweep",
        "grads[x] = grads.get(x, 0.0) + sum_to(share, shape=x.shape)",
        "share = sum_to(share, shape=x.shape); grads[x] = grads[x].__iadd__(share) "
        "if x in grads else share",
        "not in place",
    ),
    ("array_sweep", "shape=x.shape", "x.shape", "settings by name"),
    ("train_step", "- rate", "+ rate", "uphill"),
    ("train_step", "leaf.value -", "leaf -", "not a Tensor"),
    ("matmul_rule", "grad @ b.T", "grad @ b", "shapes do not fit"),
    ("matmul_rule", "a.T @ grad", "grad.T @ a", "should have shape (3, 4)"),
    ("logsumexp", "x.max(axis=1, keepdims=True)", "0", "overflows"),
    ("logsumexp", "x.max(axis=1, keepdims=True)", "x.max()", "its own largest"),
    ("logsumexp_rule", "exp(x - logsumexp(x))", "exp(x) / exp(logsumexp(x))", "overflows"),
    ("cross_entropy", " / scores.shape[0]", "", "Divide by the number of rows"),
    ("cross_entropy", "(scores * ", "(scores.value * ", "off the tape"),
    ("cross_entropy", ".sum() - (scores * targets).sum())", " - scores * targets).sum()", "(n, 1)"),
    ("where_rule", "where(condition, grad, 0.0)", "condition * grad", "do not multiply"),
    ("where_rule", "0.0, grad", "grad, 0.0", "b gets it elsewhere"),
    ("add_windows", "+=", "=", "overlap"),
    (
        "conv2d",
        "w.reshape(length, filters)",
        "w.reshape(filters, length).T",
        "each filter a column",
    ),
    ("conv2d", "size=size, stride=1", "size, 1", "settings by name"),
    ("conv2d", "w.reshape(length, filters)", "reshape(w, (length, filters))", "settings by name"),
    ("find_winners", "max(axis=axis, keepdims=True)", "max(axis=axis)", "Use keepdims=True"),
    ("find_winners", "sum(axis=axis, keepdims=True)", "sum(axis=axis)", "Use keepdims=True"),
    ("find_winners", "/ is_largest.sum(axis=axis, keepdims=True)", "", "tie"),
    ("op_flops", "2 * elements", "elements", "two FLOPs"),
    ("op_flops", "first.size - elements", "first.size - 1", "takes 12 FLOPs, not 14"),
    (
        "count_flops",
        "sum(op_flops(tensor) for tensor in history(y))",
        "op_flops(y) + sum(map(count_flops, y.inputs))",
        "used twice",
    ),
    ("needs_gradient", "history(y)", "reversed(history(y))", "Go forwards"),
    ("needs_gradient", "any(", "tensor.inputs and all(", "gradient is enough"),
    ("backward_matmul_flops", " if x in needed", "", "The data needs no gradient"),
    ("product_tangent", "op(a, db)", "op(db, a)", "on the left"),
    ("jvp", "np.zeros(tensor.shape)", "0.0", "its own shape"),
    ("jvp", "np.zeros", "np.ones", "tangent of 0"),
    ("create_graph", "x if create_graph else x.value", "x.value", "hand the rules Tensors"),
    ("create_graph", "x if create_graph else x.value", "x", "When create_graph is false"),
    ("create_graph", "shape=x.shape", "x.shape", "settings by name"),
    ("derivative", " + 0.0", "", "a Tensor of its own"),
    ("derivative", "as_tensor(x) + 0.0", "Tensor(as_tensor(x).value)", "argument's history"),
    ("derivative", "grads.get(x, np.zeros(x.shape))", "grads[x]", "not on the tape"),
    ("trace", "for y in outputs", "for y in outputs[:1]", "every output"),
    ("replay", "elif tensor not in values", "else", "traced values"),
    ("jit", "if shapes not in graphs", "if True", "traced again"),
    ("jit", "np.shape(x) for x in arrays", "", "New shapes need a new graph"),
    ("jit", "for x in arrays", "for x in arrays[:1]", "shape of every argument"),
    ("jit", "np.shape(x)", "np.size(x)", "whole shape"),
    ("cap", "x > 1", "x.value > 1", "not on its .value"),
    ("cap", "x > 1, 1.0, x", "x <= 1, x, 1.0", "but not <= or >="),
    ("cap", "[where(x > 1, 1.0, x)]", "where(x > 1, 1.0, x)", "Return a list"),
    ("cap", "where(", "np.where(", "not np.where"),
    ("cap", "where(x > 1, 1.0, x)", "np.minimum(x, 1)", "Use your op where"),
]


def verdict_on_variant(name, old, new):
    """Mark the worked answer, with a part of it replaced."""
    cells = code_cells(read(LESSON_OF[name]))
    # The imports, the engine and the exercises, but not the pictures or the training.
    cells = [cells[0], *(c for c in cells if "tags" in c.metadata or EXERCISE.search(c.source))]
    cells = [sources.answered(cell, SOLUTIONS) for cell in cells]
    before = cells[: cells.index(SOLUTIONS[name])]
    assert old in SOLUTIONS[name]
    run_cells([*before, SOLUTIONS[name].replace(old, new)], {})
    return VERDICTS[name]


@pytest.mark.parametrize(("name", "old", "new", "hint"), SLIPS, ids=[case[0] for case in SLIPS])
def test_a_slip_in_the_engine_gets_a_hint(name, old, new, hint):
    verdict = verdict_on_variant(name, old, new)
    assert verdict.mark == "wrong" and hint in verdict.message, verdict
    assert "finite differences" not in verdict.message  # gradcheck's report uses untaught words


def test_the_engine_reshapes_to_a_tuple_too():
    assert verdict_on_variant(
        "conv2d", "w.reshape(length, filters)", "w.reshape((length, filters))"
    )


def test_a_folder_is_marked(tmp_path):
    def hand_in(name, *cells):
        cells = [nbformat.v4.new_code_cell(source) for source in cells]
        (tmp_path / name).parent.mkdir(exist_ok=True)
        nbformat.write(nbformat.v4.new_notebook(cells=cells), tmp_path / name)

    start = "%matplotlib inline\nfrom course import check"
    hand_in("ada/one.ipynb", start, "1 +", 'check("by_hand", 11)', 'check("sweep_order", "p")')
    hand_in("bob.ipynb", start, SOLUTIONS["ridge"], "import os; os._exit(1)")
    hand_in("empty.ipynb", "pass")
    hand_in(".ipynb_checkpoints/bob-checkpoint.ipynb", "pass")
    (tmp_path / "torn.ipynb").write_text("{")
    mark.main([str(tmp_path), "--output", str(tmp_path / "marks.csv")])

    with open(tmp_path / "marks.csv", encoding="utf8") as file:
        ada, bob, empty, torn = csv.DictReader(file)
    assert list(ada.values()) == [
        *("ada/one.ipynb", "01_the_tape", "1", "3", "by_hand", "sweep_order", "descend"),
        "code cell 2: SyntaxError",
    ]
    assert (bob["right"], bob["notes"]) == ("ridge", "Python stopped with exit code 1")
    assert "no exercise" in empty["notes"] and "not a notebook" in torn["notes"]


def notebook_of(*cells):
    """The least that a notebook can be: it has no metadata and no version."""
    return json.dumps({"cells": [{"cell_type": "code", "source": source} for source in cells]})


def test_a_cell_that_never_ends_costs_only_itself(tmp_path, monkeypatch):
    cells = [
        "from course import check\ncheck('by_hand', 11)\nwhile True: print(1)",
        "import itertools; sum(itertools.repeat(0))",  # it does not heed an interrupt
        "import os; os._exit(0)",
        "from course import check\n" + SOLUTIONS["sweep_order"],
    ]
    monkeypatch.setattr(mark, "GRACE_SECONDS", 0.5)
    (tmp_path / "endless.ipynb").write_text(notebook_of(*cells))
    row = mark.mark(tmp_path / "endless.ipynb", seconds=0.5)
    assert row["right"] == "by_hand sweep_order"
    assert row["notes"].split("; ") == [
        *(f"code cell {number}: stopped after 0.5 s" for number in (1, 2)),
        "Python stopped with exit code 0",
    ]


@pytest.mark.parametrize(
    "change",
    [
        lambda call: "",
        lambda call: (
            f"print({call[0]})".replace('"', "'") + "\n" + call[0].replace(", ", ", 0 * 1, ")
        ),
    ],
    ids=["deleted", "printed, then a wrong trial"],
)
def test_a_right_answer_counts_however_it_is_checked(tmp_path, change):
    cells = [sources.answered(cell, SOLUTIONS) for cell in code_cells(read(BUILDING[0]))]
    text = notebook_of(*(EXERCISE.sub(change, cell) for cell in cells))
    (tmp_path / "a.ipynb").write_text(text, encoding="utf-8-sig")
    row = mark.mark(tmp_path / "a.ipynb", seconds=60)
    assert (row["lesson"], row["score"], row["out_of"]) == (BUILDING[0].stem, 5, 5)


@each(NOTEBOOKS)
def test_a_lesson_is_known_without_its_checks(path):
    cells = [(kind, EXERCISE.sub("", source)) for kind, source in mark.read_cells(path)]
    assert mark.find_lesson(cells) == path.stem
    assert mark.find_lesson([cell for cell in cells if cell[0] == "code"]) == path.stem


def test_every_file_is_accounted_for_whatever_its_name(tmp_path, monkeypatch, capsys):
    names = {
        "B.IPYNB": "B.IPYNB",
        "a;=1+1;b.ipynb": "a;'=1+1;b.ipynb",
        "a;@b.ipynb": "a;'@b.ipynb",
        "+a.ipynb": "./+a.ipynb",
        "folder.ipynb/a.ipynb": "folder.ipynb/a.ipynb",
    }
    if sys.platform == "linux":  # other systems refuse these
        names |= {"caf\udce9.ipynb": r"caf\xe9.ipynb", "a\t=1.ipynb": "a\t'=1.ipynb"}
    skipped, debris = ["c.zip", "d.ipynb.txt"], ["__MACOSX/._a.ipynb", "._B.IPYNB"]
    for name in [*names, *skipped, *debris, "essay.pdf"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    monkeypatch.setattr(mark, "mark", lambda path, seconds: {"notes": "marked"})
    mark.main([str(tmp_path), "--output", str(tmp_path / "marks.csv")])

    with open(tmp_path / "marks.csv", encoding="utf8", newline="") as file:
        rows = {row["notebook"]: row["notes"].split(":")[0] for row in csv.DictReader(file)}
    assert rows == dict.fromkeys(names.values(), "marked") | dict.fromkeys(skipped, "skipped")
    assert "essay.pdf: skipped" in capsys.readouterr().out


@pytest.mark.parametrize(
    "loop", ["while True: pass", "while n:\n        try: loss(w)\n        except Exception: pass"]
)
def test_an_answer_that_hangs_is_stopped(loop, monkeypatch):
    cell = f'def descend(loss, w, rate, n):\n    {loop}\ncheck("descend", descend)'
    with monkeypatch.context() as patch:
        patch.setattr("course.time_limit.SECONDS", 0.1)
        variables = run_cells([cell], {"check": check, "mg": mg})
    assert VERDICTS["descend"].mark == "wrong"
    assert "loop that never ends" in VERDICTS["descend"].message
    run_cells([SOLUTIONS["descend"]], variables)
    assert VERDICTS["descend"]


@each(USING[:6])  # the last trains its models, which is slow
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_any_cell_can_be_run_again(path):
    cells = [sources.answered(cell, SOLUTIONS) for cell in code_cells(read(path))]
    run_cells([*cells, *reversed(cells)], {})
    assert all(VERDICTS.values()), VERDICTS


@pytest.mark.parametrize(
    ("path", "operators"), [(BUILDING[0], "-x * x + 1"), (BUILDING[2], "x.T @ x")], ids=["8", "10"]
)
def test_defining_the_tensor_again_keeps_its_operators(path, operators):
    cells = code_cells(read(path))
    cells = [sources.answered(c, SOLUTIONS) for c in cells if c is cells[0] or "tags" in c.metadata]
    assert "class Tensor" in cells[1]
    variables = run_cells([*cells, cells[1], f"x = Tensor([[2.0]]); y = {operators}"], {})
    assert type(variables["y"]) is variables["Tensor"]


def test_an_error_shows_only_the_students_lines():
    cells = [
        "import course, minigrad as mg\ny = mg.Tensor(2.0, requires_grad=True) ** 2",
        "def again(x): y.backward()",
        "y.backward(); mg.grad(again)(1.0)",
    ]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
    with pytest.raises(CellExecutionError):
        run.execute(notebook)
    shown = re.sub(r"\x1b\[[\d;]*m", "", "\n".join(notebook.cells[-1].outputs[0].traceback))
    assert "in again" in shown and "retain_graph=True" in shown and ".py" not in shown


def test_lessons_are_handed_out_and_come_back(tmp_path, monkeypatch):
    monkeypatch.setenv("PIP_NO_BUILD_ISOLATION", "0")  # pip's spelling of "use our setuptools"
    folder, begun = tmp_path / "week 1", USING[1].name
    folder.mkdir()
    (folder / begun).write_text("my work")
    hand_out.main([str(folder), "1-2", "8"])
    (wheel,) = folder.glob("minigrad-*.whl")
    names = {USING[0].name, begun, BUILDING[0].name, "course.zip", wheel.name}
    assert {path.name for path in folder.iterdir()} == names
    assert (folder / begun).read_text() == "my work"
    assert "minigrad/engine.py" in zipfile.ZipFile(wheel).namelist()
    for name, links in {USING[0].name: [begun], BUILDING[0].name: []}.items():
        nbformat.validate(read(folder / name))
        assert re.findall(r"\]\(([\w./]+)\)", (folder / name).read_text("utf8")) == links

    # A Python that cannot see notebooks/ gets the checker from the archive.
    cells = [sources.answered(c, SOLUTIONS) for c in code_cells(read(folder / BUILDING[0].name))]
    program = "\n".join([*cells, "assert solved('sweep')"])
    environment = {**os.environ, "PYTHONPATH": str(FOLDER.parent)}
    subprocess.run([sys.executable, "-c", program], cwd=folder, env=environment, check=True)

    (folder / BUILDING[0].name).write_text(notebook_of(*cells))
    for path in USING[:2]:
        (folder / path.name).unlink()
    mark.main([str(folder), "--output", str(tmp_path / "marks.csv")])
    with open(tmp_path / "marks.csv", encoding="utf8") as file:
        assert [(row["score"], row["notes"]) for row in csv.DictReader(file)] == [("5", "")]


def test_the_first_cell_installs_the_wheel_only_if_it_must(tmp_path, monkeypatch):
    cell, commands = hand_out.FIRST_CELL.format(wheel="a.whl"), []
    failed = subprocess.CompletedProcess([], 1, stderr="no network")
    monkeypatch.setattr(subprocess, "run", lambda command, **_: commands.append(command) or failed)
    monkeypatch.chdir(tmp_path)
    run_cells([cell], {})
    monkeypatch.setattr("importlib.util.find_spec", lambda name: name != "minigrad")
    with pytest.raises(FileNotFoundError, match=r"Put course\.zip and a\.whl in"):
        run_cells([cell], {})
    Path("a.whl").touch()
    with pytest.raises(RuntimeError, match="no network"):
        run_cells([cell], {})
    assert commands == [[sys.executable, "-m", "pip", "install", f"{Path.cwd() / 'a.whl'}[viz]"]]


@pytest.mark.parametrize("lessons", ["0", "15", "3-1", "one"])
def test_only_lessons_that_exist_are_handed_out(tmp_path, lessons, capsys):
    with pytest.raises(SystemExit):
        hand_out.main([str(tmp_path / "new"), lessons])
    assert "a number from 1 to 14" in capsys.readouterr().err and not any(tmp_path.iterdir())
