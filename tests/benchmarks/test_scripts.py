"""The whole scripts run, and the runner refuses to time unequal results. No time is asserted."""

import runpy
import sys

import numpy as np
import pytest

import minigrad as mg
from benchmarks.scripts import problems
from benchmarks.scripts.__main__ import SCRIPTS, cells, commands, main, race


def printing(text):
    return ["-c", f"print({text!r})"]


@pytest.mark.parametrize("name", SCRIPTS)
def test_every_script_trains(name, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [name, "--quick"])
    monkeypatch.setattr(mg, "jit", lambda fn: fn)  # Compiling all six would take too long here.
    runpy.run_module(f"benchmarks.scripts.{name}_minigrad")
    losses = np.array(capsys.readouterr().out.split(), float)
    assert len(set(losses)) == 3 and np.isfinite(losses).all()


def test_every_script_has_its_peers():
    peers = {name: [*commands(name, ["torch", "jax"], quick=False)] for name in SCRIPTS}
    assert all("torch" in found for found in peers.values())
    assert [name for name in SCRIPTS if "jax" in peers[name]] == ["maml", "ode", "kalman"]


def test_shapes_change_as_the_titles_say():
    assert 55 <= len({(x.shape, y.shape) for x, y in problems.sentence_pairs()}) <= 60
    assert len({len(kinds) for kinds, *_ in problems.graphs()}) == 400


def test_quick_run_prints_the_table(capsys):
    main(["mlp", "--quick", "--repeats", "1", "--contenders", "plain"])
    title, seconds, *_ = capsys.readouterr().out.splitlines()[-1].split(" | ")
    first, second = map(float, seconds.split(" / "))
    assert "mlp" in title and first > 0 and second > 0


def test_each_contender_starts_with_an_empty_cache_and_keeps_it_for_one_more_run(tmp_path):
    code = f"""
import os
cache = os.environ["MINIGRAD_CACHE_DIR"]
with open({str(tmp_path / "log")!r}, "a") as log:
    print(os.path.exists(cache), file=log)
os.makedirs(cache, exist_ok=True)
print(1.0)
"""
    race("script", {"jit": ["-c", code], "plain": ["-c", code]})
    assert (tmp_path / "log").read_text().split() == ["False", "False", "True", "True"]


@pytest.mark.parametrize("wrong", ["3 2 1.01 0.5", "3 2 1", "3 2 1 nan"])
def test_unequal_losses_are_refused(wrong):
    with pytest.raises(AssertionError, match="script: torch and jit"):
        race("script", {"jit": printing("3 2 1 0.5"), "torch": printing(wrong)})


def test_a_script_that_fails_shows_its_error():
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        race("script", {"jit": ["-c", "print(1.0); 1 / 0"]})


def test_ratios_are_against_the_faster_peer_of_each_race():
    races = [
        {"jit": [2, 1], "torch": [4, 4], "jax": [6, 3]},
        {"jit": [4, 2], "torch": [4, 4], "jax": [8, 8]},
        {"jit": [1, 1], "torch": [9, 9], "jax": [5, 5]},
    ]
    expected = "2.00 / 1.00", "-", "4.00 / 4.00", "2.00", "3.00"
    assert cells(races, ["jit", "plain", "torch"]) == expected
