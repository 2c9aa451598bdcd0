import itertools
import os
import subprocess
import sys
from pathlib import Path

import pytest

import minigrad as mg
from minigrad.autograd.context import override
from minigrad.autograd.interpreter import Interpreter
from minigrad.training.locks import LockedFile
from tests.training.interrupts import modes
from tests.training.runs import make_run


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX timers")
@pytest.mark.parametrize("options", [["clip_norm=1.0", "patience=5"]], ids=" ".join)
def test_ctrl_c_at_random_moments(options):
    command = [sys.executable, "-m", "tests.training.interrupts", "20", *options]
    child = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert child.returncode == 0, child.stderr


def interrupt_once(monkeypatch, owner, name):
    original, calls = getattr(owner, name), itertools.count()

    def interrupt(*args):
        if next(calls) == 0:
            raise KeyboardInterrupt
        return original(*args)

    monkeypatch.setattr(owner, name, interrupt)


@pytest.mark.parametrize(
    ("owner", "name"),
    [(override, "__exit__"), (Interpreter, "__exit__"), (LockedFile, "release")],
)
def test_ctrl_c_just_as_a_block_ends(tmp_path, monkeypatch, owner, name):
    run = make_run(epochs=1, checkpoint=tmp_path / "run", resume=True)
    before = modes(run["model"].eval())
    interrupt_once(monkeypatch, owner, name)
    with pytest.raises(KeyboardInterrupt):
        mg.fit(**run)
    assert modes(run["model"]) == before and not os.listdir(tmp_path)
    assert len(mg.fit(**run)) == 1


@pytest.mark.parametrize(
    "use",
    [
        lambda run: mg.evaluate(run["model"], run["validation"], run["loss_fn"]),
        lambda run: mg.predict(run["model"], run["validation"][0]),
        lambda run: run["model"](run["validation"][0]),
        lambda run: next(run["model"].parameters()).sum().backward(),
        lambda run: mg.nn.utils.clip_grad_norm_(run["model"].parameters(), 1),
        lambda run: run["optimizer"].step(),
    ],
)
def test_ctrl_c_outside_fit(monkeypatch, use):
    run = make_run()
    before = modes(run["model"])
    interrupt_once(monkeypatch, override, "__exit__")
    with pytest.raises(KeyboardInterrupt):
        use(run)
    assert modes(run["model"]) == before
