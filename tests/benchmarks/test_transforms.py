"""The benchmark of transforms runs, and compares equal results. No time is asserted."""

import pytest

from benchmarks import cases, transforms
from benchmarks.race import check_equal, first_results, make_jobs

SMALL = [
    transforms.CurveJacobian(9),
    transforms.RosenbrockHessian(5),
    transforms.PerExample(cases.mlp(3, 4, 5, 2)),
]


@pytest.mark.parametrize("work", SMALL)
def test_jit_agrees_with_plain(work):
    plain, jit = (first_results(*make_jobs(who, work), work) for who in ("plain", "jit"))
    check_equal("jit and plain", jit, plain)


def test_a_quick_run_prints_its_table(capsys):
    transforms.main(["--quick", "--rows", "jacobian", "--contenders", "plain"])
    assert float(capsys.readouterr().out.splitlines()[-1].split(" | ")[2]) > 0
