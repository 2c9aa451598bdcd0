import re

import pytest

from examples import fashion_cnn
from tests.data.idx_files import write_digits


def test_quick_mode_learns_and_resumes(tmp_path, capsys):
    for _ in range(2):
        fashion_cnn.main(["--quick", "--checkpoint", str(tmp_path / "run.safetensors")])
    out, err = capsys.readouterr()
    trained, restored = map(float, re.findall(r"test accuracy (\S+)", out))
    assert trained == restored > 0.9
    assert "2 of 2 epochs are done" in err


def test_idx_files(tmp_path, capsys):
    with pytest.raises(SystemExit, match=r"no train-labels.*--quick"):
        fashion_cnn.main(["--data", str(tmp_path)])
    write_digits(tmp_path, 20)
    fashion_cnn.main(["--data", str(tmp_path), "--epochs", "1"])
    assert "test accuracy" in capsys.readouterr().out
