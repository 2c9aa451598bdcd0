import numpy as np
import pytest

import minigrad as mg
from examples import resnet18


def test_quick_mode_lists_five_classes(capsys):
    with mg.use_kernels("numpy"):
        resnet18.main(["--quick"])
    printed = capsys.readouterr().out
    assert "11,689,512 parameters" in printed and printed.count("class") == 5


def test_a_picture_is_cropped_to_its_middle_and_normalised(tmp_path):
    Image = pytest.importorskip("PIL.Image")
    picture = Image.new("L", (300, 100), "black")
    picture.paste("white", (90, 0, 210, 100))
    picture.save(tmp_path / "bar.png")
    white = ((1 - resnet18.MEAN) / resnet18.STD)[:, None, None]
    expected = np.broadcast_to(white, (1, 3, 224, 224))
    np.testing.assert_allclose(resnet18.read_image(tmp_path / "bar.png"), expected, strict=True)
