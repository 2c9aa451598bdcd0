"""Every public name of a release is still there, and every call of it still binds."""

import inspect
import os
import pickle
import re
import subprocess
import sys
from inspect import Parameter
from pathlib import Path

import pytest

from tests.release import surface
from tests.release.history import RELEASES, ROOT, extract

POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
KEYWORD = (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)
NEW_DEFAULTS = [("scheduler_interval", None), ("jit", "auto")]  # see Upgrading in CHANGELOG.md


@pytest.fixture(scope="module", params=RELEASES, ids=lambda commit: commit[:7])
def release(request, tmp_path_factory):
    """A folder with the released package."""
    folder = tmp_path_factory.mktemp("release")
    extract(request.param, folder, "minigrad/")
    return folder


def python(folder, *arguments):
    """What Python prints, with the minigrad that is in `folder`."""
    command, environment = [sys.executable, *arguments], {**os.environ, "PYTHONPATH": str(folder)}
    child = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert child.returncode == 0, child.stderr
    return child.stdout


def accepts_every_call(old, new):
    """Whether each call that binds to the `old` parameters binds in the same way to the `new`."""
    by_position = dict(enumerate(p for p in new if p.kind in POSITIONAL))
    by_keyword = {p.name: p for p in new if p.kind in KEYWORD}
    kept = []
    for position, was in enumerate(old):
        if was.kind in POSITIONAL:
            now = by_position.get(position)
        elif was.kind in KEYWORD:
            now = by_keyword.get(was.name)
        else:
            now = next((p for p in new if p.kind == was.kind), None)
        if now is None or (was.kind in KEYWORD and now is not by_keyword.get(was.name)):
            return False
        if was.kind is Parameter.VAR_POSITIONAL and len(by_position) != position:
            return False  # a new parameter would take the first of the *args
        is_same = now.default == was.default or (was.name, now.default) in NEW_DEFAULTS
        if was.default is not was.empty and not is_same:
            return False
        kept.append(now)
    return all(p in kept for p in new if surface.is_required(p))


def test_names_exist_and_calls_bind(release):
    python(release, surface.__file__, "surface.pickle")
    source, released = pickle.loads((release / "surface.pickle").read_bytes())
    assert Path(source).is_relative_to(release)

    broken = []
    for expression, members in released.items():
        try:
            thing = surface.evaluate(expression)
        except Exception as error:
            broken.append(f"{expression} raises {error!r}")
            continue
        for name, old in members.items():
            if not surface.has(thing, name):
                broken.append(f"{expression}.{name} is gone")
            elif old is not None:
                new = surface.parameters(getattr(thing, name))
                if new is None or not accepts_every_call(old, new):
                    now = "has no named parameters" if new is None else inspect.Signature(new)
                    broken.append(f"{expression}.{name}{inspect.Signature(old)} -> {now}")
    assert not broken, "\n".join(broken)


def test_one_import_reaches_every_module():
    """In a fresh process, since importing a submodule would make it an attribute anyway."""
    python(ROOT, "-c", f"import minigrad; minigrad.kernels, {', '.join(surface.MODULES.values())}")


def test_the_demo_keeps_its_flags(release):
    old, new = (
        set(re.findall(r"\[(--[\w-]+)", python(folder, "-m", "minigrad.demo", "--help")))
        for folder in (release, ROOT)
    )
    assert old and old <= new


@pytest.mark.parametrize(
    ("old", "new", "accepted"),
    [
        ("a, b=1", "a, b=1.0, c=2, *, d=3", True),
        ("a, /, *, b=1", "renamed, b=1", True),
        ("a", "a=0, *rest", True),
        ("*a, **b", "*args, c=1, **kwargs", True),
        ("a, b=1", "a, renamed=1", False),
        ("a, b", "b, a", False),
        ("a, b=1", "a, b=2", False),
        ("a, b=1", "a, b", False),
        ("a, b=1", "a, *, b=1", False),
        ("a", "a, /", False),
        ("a", "a, *, b", False),
        ("a, *, b=1", "a", False),
        ("*a", "b=1, *a", False),
        ("a, **b", "a", False),
    ],
)
def test_what_counts_as_the_same_call(old, new, accepted):
    old, new = (inspect.signature(eval(f"lambda {p}: 0")).parameters.values() for p in (old, new))
    assert accepts_every_call(old, new) == accepted
