import re

import numpy as np
import pytest

import minigrad as mg
from examples import transformer


def test_quick_mode_lowers_the_loss(capsys):
    with mg.use_kernels("numpy"):
        transformer.main(["--quick"])
    first, last = map(float, re.findall(r"held-out loss (\S+)", capsys.readouterr().out))
    assert last < first - 0.3


def test_no_position_sees_a_later_one():
    logits = transformer.Transformer(5, 8, 2, 2)(np.array([[1, 2, 3], [1, 2, 4]])).numpy()
    np.testing.assert_allclose(logits[0, :2], logits[1, :2], atol=1e-6)
    assert not np.allclose(logits[0, 2], logits[1, 2])


def test_a_short_text_is_refused(tmp_path, capsys):
    (tmp_path / "short.txt").write_text("To be.")
    with pytest.raises(SystemExit):
        transformer.main(["--text", str(tmp_path / "short.txt")])
    assert "short.txt has 6 characters" in capsys.readouterr().err
