"""A release's README, manual, examples and lessons run on today's package."""

import json
import re
import runpy
import sys
from fnmatch import fnmatch
from pathlib import Path

import numpy as np
import pytest

import minigrad as mg
from tests.release.history import RELEASES, ROOT, archive, extract

CODE = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)


def each_file(*patterns, containing=""):
    """Run the test on each such file of each release, or once, to be skipped, without history."""
    cases = []
    for commit in RELEASES:
        files = archive(commit)
        names = patterns[:1] if files is None else matching(files, patterns, containing)
        cases += [pytest.param((commit, name), id=f"{commit[:7]}-{name}") for name in names]
    return pytest.mark.parametrize("path", cases, indirect=True)


def matching(files, patterns, containing):
    names = [name for name in files.namelist() if any(fnmatch(name, p) for p in patterns)]
    return [name for name in names if containing.encode() in files.read(name)]


@pytest.fixture
def path(request, tmp_path, monkeypatch):
    """A released file, among its neighbours but without the released package."""
    commit, name = request.param
    extract(commit, tmp_path, "README.md", "docs/", "examples/", "notebooks/")
    assert Path(mg.__file__).resolve().is_relative_to(ROOT)
    monkeypatch.chdir(tmp_path)
    with mg.use_kernels("numpy"):  # no waiting for the compiler
        yield tmp_path / name


@pytest.fixture
def course(path, monkeypatch):
    """The lessons' own helper package, with figures kept off the screen."""
    plt = pytest.importorskip("matplotlib.pyplot")
    monkeypatch.setattr(plt, "show", lambda: plt.close("all"))
    monkeypatch.syspath_prepend(path.parent)
    plt.switch_backend("agg")
    with plt.rc_context():
        yield __import__("course")
    plt.close("all")
    for name in [name for name in sys.modules if name.partition(".")[0] == "course"]:
        del sys.modules[name]


def run_blocks(page, namespace):
    text = page.read_text("utf-8")
    for block in CODE.finditer(text):
        lines_before = "\n" * text.count("\n", 0, block.start(1))
        exec(compile(lines_before + block[1], page, "exec"), namespace)


@each_file("README.md", "docs/*.md", containing="```python")
def test_the_manual_runs(path):
    run_blocks(path, {"__name__": "__main__"})


@each_file("examples/*.py")
def test_the_example_runs(path, monkeypatch):
    monkeypatch.setattr(sys, "argv", [str(path), "--quick"])
    runpy.run_path(str(path), run_name="__main__")


@each_file("notebooks/*.ipynb")
def test_the_lesson_runs(path, course):
    namespace = {"__name__": "__main__"}
    for number, cell in enumerate(json.loads(path.read_text("utf-8"))["cells"]):
        if cell["cell_type"] == "code":
            source = "".join(line for line in cell["source"] if not line.startswith("%"))
            exec(compile(source, f"<{path.name}, cell {number}>", "exec"), namespace)


@each_file("notebooks/solutions.md")
def test_the_solutions_are_accepted(path, course):
    verdicts = []
    run_blocks(path, {"np": np, "mg": mg, "check": lambda *a: verdicts.append(course.check(*a))})
    assert verdicts and all(verdicts), [verdict for verdict in verdicts if not verdict]
