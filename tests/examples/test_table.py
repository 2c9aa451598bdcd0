import re

import pytest


def test_it_stops_early_with_an_error_near_the_noise(capsys):
    pytest.importorskip("pandas")
    from examples import table

    table.main(["--quick"])
    out, progress = capsys.readouterr()
    assert 7 < float(re.search(r"test rows: (\S+)", out)[1]) < 10
    assert "stopped early" in progress
