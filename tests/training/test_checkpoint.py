import functools
import io
import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import minigrad as mg
from minigrad import nn, optim
from minigrad.optim.lr_scheduler import ReduceLROnPlateau
from minigrad.training.locks import LockedFile
from minigrad.training.storage import read_state, write_state
from tests.training.runs import BATCHES, everything, make_full_run, make_model, make_run

ROOT = Path(__file__).parents[2]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.safetensors"


@pytest.mark.parametrize(
    "optimizer",
    [
        optim.AdamW,
        optim.RMSprop,
        functools.partial(optim.SGD, momentum=0.9),
        functools.partial(optim.LBFGS, max_iter=2),
    ],
)
def test_a_resumed_run_is_bit_identical_whatever_its_own_seed(path, optimizer):
    whole = make_run(optimizer=optimizer)
    history, expected = mg.fit(**whole), everything(whole)
    first = mg.fit(**make_run(optimizer=optimizer, epochs=2), checkpoint=path)
    resumed = make_run(seed=1, optimizer=optimizer)
    joined = mg.fit(**resumed, checkpoint=str(path), resume=True)
    np.testing.assert_equal(everything(resumed), expected)
    assert joined == history and joined.seconds[:2] == first.seconds


def test_a_frozen_transposed_weight_resumes_bit_identical(path):
    def train(epochs, **options):
        mg.manual_seed(0)
        model = nn.Sequential(nn.Linear(67, 67), nn.Linear(67, 67))
        model[0].weight = nn.Parameter(model[0].weight.data.T, requires_grad=False)
        batches = [(mg.randn((n, 67), dtype="float32"),) * 2 for n in (8, 1)]
        mg.fit(model, batches, nn.MSELoss(), optim.Adam(model.parameters()), epochs, **options)
        return model.state_dict()

    train(1, checkpoint=path)
    np.testing.assert_equal(train(3, checkpoint=path, resume=True), train(3))


def test_a_checkpoint_without_its_scheduler_entry_changes_nothing(path):
    mg.fit(**make_run(epochs=1, scheduler=None), checkpoint=path)
    edit(lambda training: training.pop("scheduler"))(path)
    run = make_run(seed=1, scheduler=None)
    before = everything(run)
    with pytest.raises(ValueError, match=r"run\.safetensors: it lacks 'scheduler'"):
        mg.fit(**run, checkpoint=path, resume=True)
    np.testing.assert_equal(everything(run), before)


@pytest.mark.skipif(os.name != "posix", reason="needs SIGKILL")
@pytest.mark.parametrize("make", [make_run, make_full_run])
def test_a_run_killed_again_and_again_is_bit_identical(path, make):
    kills = [  # each with the epochs that the file then holds
        ("writing", 1, 0),
        ("step", BATCHES + 2, 1),
        ("writing", 1, 1),
        ("before rename", 2, 2),
        ("after rename", 1, 3),
    ]
    if make is make_full_run:  # after its best epoch, and after its last
        kills = [("step", BATCHES + 2, 1), ("before rename", 5, 5), ("after rename", 1, 6)]
    for moment, count, epochs in kills:
        command = [sys.executable, "-m", "tests.training.runs", make.__name__, path]
        command += [moment, str(count)]
        child = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
        assert child.returncode == -signal.SIGKILL, child.stderr
        assert (read_state(path)[1]["epoch"] if path.exists() else 0) == epochs
        assert len(list(path.parent.glob("*.partial"))) == (moment in ("writing", "before rename"))
    whole = make()
    history, expected = mg.fit(**whole), everything(whole)
    resumed = make(seed=1)
    assert mg.fit(**resumed, checkpoint=path, resume=True) == history
    np.testing.assert_equal(everything(resumed), expected)
    assert os.listdir(path.parent) == [path.name]


@pytest.mark.parametrize("epochs", [1, 2])
def test_a_finished_run_is_restored_and_not_trained(path, epochs, capsys):
    run = make_run(epochs=2)
    history, expected = mg.fit(**run, checkpoint=path), everything(run)
    again = make_run(seed=1, epochs=epochs)
    assert mg.fit(**again, checkpoint=path, resume=True) == history
    np.testing.assert_equal(everything(again), expected)
    assert f"2 of {epochs} epochs are done" in capsys.readouterr().err


def test_a_checkpoint_loads_as_the_models_state(path):
    run, model = make_run(epochs=1), make_model()
    mg.fit(**run, checkpoint=path)
    model.load_state_dict(mg.load(path))
    np.testing.assert_equal(model.state_dict(), run["model"].state_dict())


def test_a_checkpoint_is_not_overwritten_unasked(path):
    path.write_text("precious")
    with pytest.raises(FileExistsError, match=r"run\.safetensors exists.*resume=True"):
        mg.fit(**make_run(), checkpoint=path)
    assert path.read_text() == "precious"


def edit(change):
    def apply(path):
        weights, training = read_state(path)
        change(training)
        write_state(path, weights, training)

    return apply


def last_layer_only(parameters, lr):
    return optim.Adam(list(parameters)[-2:], lr)


@pytest.mark.parametrize(
    ("spoil", "changes", "cause"),
    [
        (lambda path: path.write_bytes(b""), {}, "empty"),
        (lambda path: path.write_bytes(path.read_bytes()[:-1]), {}, "truncated"),
        (lambda path: path.write_bytes(pickle.dumps({"epoch": 1})), {}, "pickle"),
        (lambda path: mg.save(mg.load(path), path), {}, "no training state"),
        (edit(lambda training: training.pop("history")), {}, "lacks 'history'"),
        (edit(lambda training: training.pop("random")), {}, "lacks 'random'"),
        (edit(lambda training: training["random"].update(bit_generator="")), {}, "PCG64"),
        (None, {"width": 5}, r"0\.weight"),
        (None, {"optimizer": optim.AdamW}, "optimizer is Adam, but fit was given AdamW"),
        (None, {"optimizer": last_layer_only}, "parameter groups"),
        (None, {"scheduler": None}, "scheduler is CosineAnnealingLR, but fit was given None"),
        (None, {"scheduler_interval": "batch"}, "interval is epoch, but fit was given batch"),
    ],
)
def test_a_wrong_checkpoint_is_named_and_changes_nothing(path, spoil, changes, cause):
    mg.fit(**make_run(epochs=1), checkpoint=path)
    if spoil:
        spoil(path)
    run = make_run(seed=1, **changes)
    before, content = everything(run), path.read_bytes()
    with pytest.raises(ValueError, match=rf"(?s)run\.safetensors.*{cause}"):
        mg.fit(**run, checkpoint=path, resume=True)
    np.testing.assert_equal(everything(run), before)
    assert path.read_bytes() == content


@pytest.mark.parametrize("resume", [False, True])
@pytest.mark.parametrize(("name", "cause"), [("no/run", "folder does not exist"), ("", "a folder")])
def test_a_path_that_cannot_be_written_fails_before_training(tmp_path, name, cause, resume):
    run = make_run()
    before = everything(run)
    with pytest.raises(OSError, match=cause):
        mg.fit(**run, checkpoint=tmp_path / name, resume=resume)
    np.testing.assert_equal(everything(run), before)


def test_state_that_cannot_be_saved_fails_before_training(path):
    run = make_run()
    run["scheduler"].shape = lambda epoch: 1
    with pytest.raises(TypeError, match="'scheduler/shape' is of type function"):
        mg.fit(**run, checkpoint=path)
    assert not run["optimizer"].state


def test_a_parameter_that_the_checkpoint_would_miss_is_refused(path):
    run = make_run(scheduler=None)
    run["optimizer"].add_param_group({"params": [nn.Parameter(np.ones(1, np.float32))]})
    with pytest.raises(ValueError, match="not among the model's parameters"):
        mg.fit(**run, checkpoint=path)


@pytest.mark.filterwarnings("error")
def test_settings_that_a_resumed_run_overrules_are_pointed_out(path):
    run = make_run(epochs=1)
    mg.fit(**run, checkpoint=path)
    mg.fit(**{**run, "epochs": 2}, checkpoint=path, resume=True)  # the same objects: no warning
    run = make_run()
    run["optimizer"].param_groups[0]["lr"] = 0.125
    with pytest.warns(UserWarning, match=r"began as .*'lr': 0\.01,.*not with .*'lr': 0\.125"):
        mg.fit(**run, checkpoint=path, resume=True)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    ("call", "poison", "words"),
    [
        (1, lambda loss: loss * np.nan, "the loss is nan.*batch 1"),
        (2, lambda loss: loss + np.inf, "the loss is inf.*batch 2"),
        (BATCHES, lambda loss: loss + mg.sqrt(0 * loss), r"0\.weight is no longer finite"),
        (BATCHES + 1, lambda loss: loss * np.nan, "the validation loss is nan"),
    ],
)
def test_what_is_not_finite_stops_the_run_and_spares_the_checkpoint(path, call, poison, words):
    def loss_fn(output, target):
        losses.append(nn.functional.cross_entropy(output, target))
        return poison(losses[-1]) if len(losses) == call else losses[-1]

    mg.fit(**make_run(epochs=1), checkpoint=path)
    content, losses = path.read_bytes(), []
    with pytest.raises(FloatingPointError, match=f"{words}.* of epoch 2.*still holds epoch 1"):
        mg.fit(**make_run(loss_fn=loss_fn), checkpoint=path, resume=True)
    assert path.read_bytes() == content


def test_a_buffer_that_was_never_finite_is_no_reason_to_stop(path):
    run = make_run(epochs=1)
    run["model"].register_buffer("mask", mg.Tensor([0, -np.inf]))
    mg.fit(**run, checkpoint=path)
    assert mg.load(path)["mask"].tolist() == [0, -np.inf]


def test_a_second_run_on_one_path_is_refused_while_the_first_lasts(path):
    def loss_fn(output, target):
        for resume in False, True:
            with pytest.raises(BlockingIOError, match=r"another run is using.*run\.safetensors"):
                mg.fit(**make_run(), checkpoint=path, resume=resume)
        return nn.functional.cross_entropy(output, target)

    mg.fit(**make_run(epochs=2, loss_fn=loss_fn), checkpoint=path)
    assert len(mg.fit(**make_run(), checkpoint=path, resume=True)) == 4


@pytest.mark.skipif(os.name != "posix", reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_worker_that_outlives_a_killed_run_does_not_hold_its_path(path):
    held = LockedFile(path)
    held.acquire()
    context = multiprocessing.get_context("fork")
    barrier = context.Barrier(2)
    worker = context.Process(target=lambda: (barrier.wait(30), barrier.wait(30)))
    worker.start()
    barrier.wait(30)
    held.file.close()  # as a kill would
    try:
        LockedFile(path).acquire().close()
    finally:
        barrier.wait(30)
        worker.join()


def test_no_flipped_bit_changes_what_is_loaded(path, monkeypatch):
    model, x = nn.Linear(1, 1, bias=False), np.ones((1, 1), np.float32)
    mg.fit(model, (x, x), nn.MSELoss(), optim.SGD(model.parameters()), 1, checkpoint=path)
    content, expected = path.read_bytes(), repr(read_state(path))
    monkeypatch.setattr(Path, "open", lambda *_: io.BufferedReader(io.BytesIO(damaged)))
    for bit in range(8 * len(content)):
        damaged = bytearray(content)
        damaged[bit // 8] ^= 1 << bit % 8
        try:
            assert repr(read_state(path)) == expected
        except ValueError as error:
            assert str(path) in str(error)


@pytest.mark.filterwarnings("error")
def test_a_plateau_schedule_resumes_bit_identical(path):
    def train(epochs, **options):
        run = make_run(epochs=epochs, scheduler=None)
        run["scheduler"] = ReduceLROnPlateau(run["optimizer"], patience=1, threshold=0.5)
        return mg.fit(**run, **options).lr, everything(run)

    train(2, checkpoint=path)
    resumed = train(4, checkpoint=path, resume=True)
    np.testing.assert_equal(resumed, train(4))
    assert resumed[0] == [0.01, 0.01, 0.01, 0.001]
