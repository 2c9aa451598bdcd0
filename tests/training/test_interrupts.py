import itertools
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import minigrad as mg
from minigrad.autograd.context import override
from minigrad.autograd.interpreter import Interpreter
from minigrad.frontend.recovery import recovering
from minigrad.training.locks import LockedFile
from minigrad.transforms.sandbox import sandbox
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
        lambda run: run["optimizer"].step(lambda: None),  # only its closure has a mode switched
        lambda run: mg.autograd.grad(x := mg.Tensor(1.0, requires_grad=True), x),
        lambda run: mg.grad(mg.sin)(1.0),
        lambda run: mg.vjp(mg.var, np.ones(2)),
        lambda run: mg.jvp(mg.sin, (1.0,), (1.0,)),
        lambda run: mg.hessian(mg.var)(np.ones(2)),
        lambda run: mg.vmap(mg.var)(np.ones((2, 2))),
        lambda run: mg.gradcheck(mg.sin, 1.0),
        lambda run: mg.estimate(mg.var, mg.Spec((2,))),
    ],
)
def test_ctrl_c_outside_fit(monkeypatch, use):
    run = make_run()
    before = modes(run["model"])
    interrupt_once(monkeypatch, override, "__exit__")
    with pytest.raises(KeyboardInterrupt):
        use(run)
    assert modes(run["model"]) == before


def test_a_block_that_was_left_open_takes_nothing_back_later():
    """A notebook keeps the last error, and so the block's generator ends only at the next one."""
    x, block = mg.Tensor(1.0), sandbox()

    @recovering
    def interrupted():
        block.__enter__()
        x[...] = 2
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        interrupted()
    assert x.item() == 1
    x[...] = 3
    block.gen.close()
    assert x.item() == 3
