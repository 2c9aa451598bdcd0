"""The benchmarks run, and refuse to time unequal results. No time is asserted."""

import numpy as np
import pytest

from benchmarks.__main__ import main
from benchmarks.race import check_equal


def test_quick_run_prints_tables(capsys):
    main(["--quick", "--libraries", "minigrad", "minigrad-nhwc"])
    rows = [line.split(" | ") for line in capsys.readouterr().out.splitlines() if " | " in line]
    timed = [row for row in rows if row[1] != "minigrad"]
    assert len(timed) == 4
    assert all(row[1].endswith(("µs", "ms")) for row in timed)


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
