"""The benchmarks run, and refuse to time unequal results. No time is asserted."""

import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from benchmarks import footprint, limits
from benchmarks.__main__ import ROWS, cells, main
from benchmarks.cases import LoneOp
from benchmarks.race import check_equal, first_results, make_jobs


@pytest.mark.parametrize("name", ROWS)
def test_every_case_runs_and_jit_agrees_with_plain(name):
    _, work = ROWS[name]
    if isinstance(work, LoneOp):  # two images take the same code as a whole batch
        work = replace(work, shape=(2, *work.shape[1:]))
    jobs = make_jobs("plain", work) + make_jobs("jit", work)
    expected, *others = (first_results(job, work) for job in jobs)
    assert all(array.dtype != np.float64 and np.isfinite(array).all() for array in expected)
    for results in others:
        check_equal(name, results, expected)


def test_quick_run_prints_both_tables(capsys):
    main(["tiny-*", "where-small", "--quick", "--contenders", "jit", "plain"])
    rows = [line.split(" | ") for line in capsys.readouterr().out.splitlines() if " | " in line]
    _, model, _, where = rows
    assert float(model[1]) > 0 and float(model[2]) > 0
    assert where[1] == "-" and float(where[2]) > 0


def test_ratios_are_medians_of_each_runs_ratio():
    times = (1, 4, 2, 3), (2, 8, 8, 6), (1, 2, 6, 5)
    runs = [dict(zip(("jit", "plain", "torch", "jax"), np.array(run) / 1e3)) for run in times]
    assert cells(runs) == ("1", "4", "6", "5", "3.00", "1.00")


def test_a_step_by_name_imports_no_peer():
    code = """
import sys
from benchmarks.with_minigrad import make_step
step, batch = make_step("tiny-mlp")
assert step(*batch) > step(*batch)
assert not {"torch", "jax"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parents[2], check=True)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_footprint_prints_a_table(capsys):
    footprint.main(["--tables", "peak_memory", "--models", "tiny-mlp"])
    assert "| MLP 2-16-16-2, batch 100 | " in capsys.readouterr().out


def test_limits_estimates_more_from_more_threads_and_never_too_much(capsys):
    limits.main(["--quick", "--rows", "mlp"])
    *_, eight, sixteen = capsys.readouterr().out.strip("| \n").split(" | ")
    assert 1 < float(eight) <= min(8, float(sixteen))


@pytest.mark.parametrize("wrong", [[1.0, 2.01], [1.0, np.nan], [[1.0, 2.0]]])
def test_unequal_results_are_refused(wrong):
    expected = [np.array([1.0, 2.0])]
    check_equal("a and b", [np.array([1.0, 2.00001])], expected)
    with pytest.raises(AssertionError, match="a and b disagree"):
        check_equal("a and b", [np.array(wrong)], expected)


def test_an_unknown_row_is_an_error(capsys):
    with pytest.raises(SystemExit):
        main(["cnm"])
    assert "no table or row is called 'cnm'" in capsys.readouterr().err
