import numpy as np
import pytest

import minigrad as mg
from examples import vae


def test_the_samples_are_varied_and_look_like_the_digits_asked_for():
    with mg.use_kernels("numpy"):
        samples = vae.sample(vae.train(10), styles=20)
    images, labels = mg.data.load_digits()[1]
    distances = np.linalg.norm(samples.reshape(200, 1, 64) - images.reshape(-1, 64), axis=-1)
    assert (labels[distances.argmin(1)] == np.arange(10).repeat(20)).mean() > 0.85
    assert samples.std(1).mean() > 0.05


def test_quick_mode_saves_a_picture(tmp_path):
    image = pytest.importorskip("matplotlib.image")
    with mg.use_kernels("numpy"):
        vae.main(["--quick", "--picture", str(tmp_path / "samples.png")])
    picture = image.imread(tmp_path / "samples.png")
    assert picture.shape == (240, 400, 4) and picture[..., 0].std() > 0.1
