"""A release's README, manual, examples and lessons run on today's package."""

import importlib
import linecache
import re
import runpy
import sys
from fnmatch import fnmatch
from pathlib import Path

import pytest

import minigrad as mg
from tests.release.history import RELEASES, ROOT, archive, extract

CODE = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
MAGIC = re.compile(r"^%.*", re.MULTILINE)  # a line for IPython
SECTION = re.compile(r"^(?=## )", re.MULTILINE)

# Not promised: the sections for contributors, and those that CHANGELOG.md has upgrade steps for.
FOR_CONTRIBUTORS = ("Adding a kernel", "Interpreters", "The Graph")
CHANGED = ("When `np.name` gives an array",)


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
    for name in course_modules():  # today's, which other tests have imported
        monkeypatch.delitem(sys.modules, name)
    with plt.rc_context():
        yield __import__("course")
    plt.close("all")
    for name in course_modules():
        del sys.modules[name]


def course_modules():
    return [name for name in sys.modules if name.partition(".")[0] == "course"]


def run_blocks(page, namespace):
    left_out = tuple(f"## {title}\n" for title in FOR_CONTRIBUTORS + CHANGED)
    sections = SECTION.split(page.read_text("utf-8"))
    text = "".join("\n" * s.count("\n") if s.startswith(left_out) else s for s in sections)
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
def test_the_lesson_runs_and_its_solutions_are_accepted(path, course):
    sources, marking = map(importlib.import_module, ("course.sources", "course.marking"))
    notebook, namespace = sources.read(path), {"__name__": "__main__"}
    for number, cell in enumerate(sources.code_cells(notebook)):
        source = MAGIC.sub("", sources.answered(cell, sources.solutions()))
        name = f"<{path.name}, cell {number}>"
        linecache.cache[name] = len(source), None, source.splitlines(True), name
        exec(compile(source, name, "exec"), namespace)
    assert list(marking.VERDICTS) == sources.exercises(notebook)
    assert all(marking.VERDICTS.values()), marking.VERDICTS
