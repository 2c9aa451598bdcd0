"""Files of every format version must open for ever. Never write a fixture anew: add another.

fit-v1.safetensors holds the first two of the four epochs of `make_run()`.
fit-v2.safetensors holds the first five epochs of `make_full_run()`.
"""

import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import minigrad as mg
from minigrad.training import History
from minigrad.training.container import FORMAT_VERSION
from tests.training.runs import everything, make_full_run, make_run

FIXTURES = Path(__file__).parent / "fixtures"
V1 = FIXTURES / "fit-v1.safetensors"
V2 = FIXTURES / "fit-v2.safetensors"
PARAMETERS = ["0.weight", "1.weight", "1.bias", "6.weight", "6.bias"]
BUFFERS = ["1.running_mean", "1.running_var", "1.num_batches_tracked"]
pytestmark = pytest.mark.filterwarnings("error")


def resume(tmp_path, epochs):
    run = make_run(seed=1, epochs=epochs)
    history = mg.fit(**run, checkpoint=shutil.copy(V1, tmp_path), resume=True)
    return history, everything(run)


def test_every_version_has_a_fixture():
    expected = {f"fit-v{version}.safetensors" for version in range(1, FORMAT_VERSION + 1)}
    assert {path.name for path in FIXTURES.glob("fit-*")} == expected


def test_v1_loads_as_a_state_dict():
    state, raw = mg.load(V1), safetensors.numpy.load_file(V1)
    assert list(state) == PARAMETERS[:3] + BUFFERS + PARAMETERS[3:]
    np.testing.assert_equal(state, {name: raw[name] for name in state})


def test_v1_restores_every_part(tmp_path):
    history, state = resume(tmp_path, epochs=2)
    raw = safetensors.numpy.load_file(V1)
    for name in PARAMETERS + BUFFERS:
        np.testing.assert_array_equal(state["model"][name], raw.pop(name), strict=True)
    for index in range(len(PARAMETERS)):
        moments = state["optimizer"]["state"][index]
        assert moments["step"] == 6
        for name in ("exp_avg", "exp_avg_sq"):
            saved = raw.pop(f"minigrad.training/optimizer/state/{index}/{name}")
            np.testing.assert_array_equal(moments[name], saved, strict=True)
    assert not raw
    (group,) = state["optimizer"]["param_groups"]
    assert (group["lr"], group["initial_lr"], group["betas"]) == (0.005, 0.01, (0.9, 0.999))
    schedule = state["scheduler"]
    assert (schedule["T_max"], schedule["last_epoch"], schedule["_last_lr"]) == (4, 2, [0.005])
    assert state["random"] == {
        "bit_generator": "PCG64",
        "state": {
            "state": 133822023456283468763259150069410738538,
            "inc": 87136372517582989555478159403783844777,
        },
        "has_uint32": 1,
        "uinteger": 3594645976,
    }
    assert history.seconds == [0.04663782199986599, 0.009329174999948009]
    assert history == History(
        loss=[1.7981274843215942, 1.2830329418182373],
        accuracy=[0.3, 0.3],
        val_loss=[1.1475498914718627, 1.1188663721084595],
        val_accuracy=[0.35, 0.3],
        lr=[0.01, 0.008535533905932738],
        flops=[103058, 103058],
    )


def test_v1_goes_on_as_the_run_that_wrote_it_did(tmp_path):
    history, _ = resume(tmp_path, epochs=4)
    assert history.loss[2:] == pytest.approx([1.2043005, 1.3159354], rel=1e-5)
    assert history.lr[2:] == pytest.approx([0.005, 0.001464466])
    assert history.val_loss[2:] == pytest.approx([1.1068399, 1.1006391], rel=1e-5)


def test_v2_gives_its_last_weights_and_resumes_to_its_best(tmp_path):
    raw, run = safetensors.numpy.load_file(V2), make_full_run(seed=1)
    np.testing.assert_equal(mg.load(V2), {name: raw[name] for name in PARAMETERS + BUFFERS})
    history = mg.fit(**run, checkpoint=shutil.copy(V2, tmp_path), resume=True)
    assert history.metrics["val_top"][3:5] == [0.3327622294425964, 0.7396375238895416]
    assert history.val_loss[3:] == pytest.approx([1.0192523, 1.1186645, 1.0758856], rel=1e-5)
    for name, array in run["model"].state_dict().items():
        best = raw[f"minigrad.training/stopping/best_weights/{name}"]
        np.testing.assert_array_equal(array, best, strict=True)


def test_every_file_is_written_in_the_newest_format(tmp_path):
    mg.fit(**make_run(epochs=1), checkpoint=tmp_path / "new")
    mg.fit(**make_run(epochs=3), checkpoint=shutil.copy(V1, tmp_path / "resumed"), resume=True)
    mg.save({"weight": np.ones(2)}, tmp_path / "saved")
    for name in ("new", "resumed", "saved"):
        with safetensors.safe_open(tmp_path / name, "np") as file:
            assert file.metadata()["minigrad.format_version"] == str(FORMAT_VERSION)
