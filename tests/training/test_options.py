"""Metrics, early stopping, clipping, callbacks and schedules; `evaluate` and `predict`."""

import math

import numpy as np
import pytest

import minigrad as mg
from minigrad import data, nn, optim
from minigrad.frontend import leaves
from minigrad.nn import functional as F
from minigrad.ops.finite import NotFinite
from minigrad.optim import lr_scheduler
from minigrad.training import steps
from minigrad.transforms.staging import stage
from tests.training.runs import BATCHES, EPOCHS, everything, make_run

RNG = np.random.default_rng(0)
X, Y = RNG.standard_normal((2, 10, 4), np.float32)
pytestmark = pytest.mark.filterwarnings("error")


def drifting(**options):
    """One weight goes from 0 up by 1 in each epoch. Its validation loss is least at 3."""
    model = nn.Linear(1, 1, bias=False)
    nn.init.zeros_(model.weight)
    one = np.ones((1, 1), np.float32)
    optimizer = optim.SGD(model.parameters(), lr=1)
    run = {"loader": [(one, 99 * one)], "validation": (one, 3 * one), "loss_fn": nn.L1Loss()}
    return {"model": model, "optimizer": optimizer, "epochs": 10, **run, **options}


def weight(run):
    return run["model"].weight.item()


@pytest.mark.parametrize(("epochs", "losses"), [(10, [2, 1, 0, 1, 2]), (4, [2, 1, 0, 1])])
def test_patience_ends_with_the_best_weights_and_the_file_keeps_the_last(tmp_path, epochs, losses):
    for _ in range(2):
        run = drifting(epochs=epochs, patience=2, checkpoint=tmp_path / "run", resume=True)
        assert (mg.fit(**run).val_loss, weight(run)) == (losses, 3)
        assert mg.load(tmp_path / "run")["weight"].item() == len(losses)


@pytest.mark.parametrize(
    ("first", "second", "epochs", "final"),
    [
        ({"patience": 2, "epochs": 4}, {"patience": 2}, 5, 3),
        ({"patience": 2}, {"patience": 9}, 5, 3),
        ({"patience": 2}, {}, 5, 3),
        ({"patience": 2, "epochs": 4}, {}, 10, 10),
        ({"epochs": 3}, {"patience": 2}, 5, 3),
        ({"on_epoch": lambda history: len(history) == 2}, {}, 2, 2),
    ],
)
def test_stopping_across_a_resume(tmp_path, first, second, epochs, final):
    mg.fit(**drifting(**first), checkpoint=tmp_path / "run")
    run = drifting(**second)
    history = mg.fit(**run, checkpoint=tmp_path / "run", resume=True)
    assert (len(history), weight(run)) == (epochs, final)


def test_on_epoch_sees_each_epoch():
    seen, run = [], drifting(epochs=3)
    mg.fit(**run, on_epoch=lambda history: seen.append((history.val_loss[-1], weight(run))))
    assert seen == [(2, 1), (1, 2), (0, 3)]


def test_plateau_is_given_the_validation_loss():
    run = drifting(epochs=6)
    scheduler = lr_scheduler.ReduceLROnPlateau(run["optimizer"], factor=0.5, patience=0)
    assert mg.fit(**run, scheduler=scheduler).lr == [1, 1, 1, 1, 0.5, 0.25]


def one_cycle_run():
    run = make_run(scheduler=None, optimizer=optim.SGD)
    total = EPOCHS * BATCHES
    return {**run, "scheduler": lr_scheduler.OneCycleLR(run["optimizer"], 0.1, total_steps=total)}


def test_clipping_and_a_schedule_by_batch_are_the_loop_that_one_would_write():
    run = one_cycle_run()
    mg.fit(**run, clip_norm=0.1, scheduler_interval="batch")
    expected, run = everything(run), one_cycle_run()
    for _ in range(EPOCHS):
        for images, labels in run["loader"]:
            run["optimizer"].zero_grad()
            run["loss_fn"](run["model"](images), labels).backward()
            assert nn.utils.clip_grad_norm_(run["model"].parameters(), 0.1) > 0.1
            run["optimizer"].step()
            run["scheduler"].step()
    np.testing.assert_equal(everything(run), expected)


def test_an_optimiser_that_needs_a_closure_gets_one():
    class Twice(optim.SGD):
        def step(self, closure):
            return [optim.SGD.step(self, closure) for _ in range(2)][0]  # noqa: RUF015

    run = drifting(epochs=1)
    history = mg.fit(**{**run, "optimizer": Twice(run["model"].parameters(), lr=1)})
    assert (history.loss, weight(run)) == ([99], 2)
    assert history.flops == [2 * mg.fit(**drifting(epochs=1)).flops[0]]


def test_a_training_step_can_be_staged_and_still_refuses_a_nan():
    run = drifting()
    forward = steps.forward_pass(run["model"], run["loss_fn"])
    graph = stage(steps.training_step(forward, run["optimizer"], 0.5), *2 * [mg.Spec((1, 1))])
    ((x, y),) = run["loader"]
    assert [graph.run(x, y)[0].item() for _ in range(2)] == pytest.approx([99, 98.5])
    with pytest.raises(NotFinite):
        graph.run(x, y * np.nan)
    assert weight(run) == pytest.approx(1 / (1 + 1e-6))  # clipping adds that to the norm


def test_a_loss_that_is_not_finite_spares_the_weights():
    run = drifting(loss_fn=lambda output, target: output.sum() * np.nan)
    with pytest.raises(FloatingPointError, match="the loss is nan"):
        mg.fit(**run)
    assert weight(run) == 0


def test_metrics_are_means_over_examples(capsys, tmp_path):
    model = nn.Linear(4, 4)
    metrics = {"mae": F.l1_loss, "bias": lambda out, y: np.mean(np.asarray(out) - np.asarray(y))}
    run = model, data.DataLoader((X, Y), 4), nn.MSELoss(), optim.SGD(model.parameters(), lr=0)
    options = {"checkpoint": tmp_path / "run", "resume": True}
    history = mg.fit(*run, 1, (X[:7], Y[:7]), metrics=metrics, **options)
    errors = model(X).numpy() - Y
    expected = {"loss": (errors**2).mean(), "mae": abs(errors).mean(), "bias": errors.mean()}
    assert history.metrics["mae"] == pytest.approx([expected["mae"]])
    assert history.metrics["val_bias"] == pytest.approx([errors[:7].mean()])
    assert "val_mae" in capsys.readouterr().err
    assert mg.evaluate(model, run[1], run[2], metrics=metrics) == pytest.approx(expected)
    later = mg.fit(*run, 2, metrics={"mse": F.mse_loss}, **options).metrics
    assert [[*map(math.isnan, later[name])] for name in ("mae", "mse")] == [[0, 1], [1, 0]]
    with pytest.raises(
        ValueError, match=r"'all' must return the batch's mean, got shape \(10, 4\)"
    ):
        mg.evaluate(model, (X, Y), run[2], metrics={"all": mg.subtract})


class Foreign:
    """Another library's array."""

    def __init__(self, values):
        self.values = values

    def __array__(self, dtype=None, copy=None):
        return self.values


@pytest.mark.parametrize(
    ("pack", "unpack"),
    [
        (lambda y: {"scales": np.ones(7), "y": y}, lambda target: target["y"]),
        (lambda y: (y, y), lambda target: target[0]),
        (list, np.stack),
        (np.ndarray.tolist, np.float32),
        (Foreign, np.asarray),
        (lambda y: y.max(), lambda target: target),
    ],
)
def test_a_batch_counts_by_its_examples_whatever_holds_its_targets(pack, unpack):
    def loss_fn(output, target):
        return ((output - unpack(target)) ** 2).mean()

    model, x = nn.Linear(2, 2, bias=False), np.zeros((4, 2), np.float32)
    batches = [(x[:3], pack(x[:3])), (x[3:], pack(x[3:] + 2))]
    history = mg.fit(model, batches, loss_fn, optim.SGD(model.parameters()), 1, batches)
    assert history.loss == history.val_loss == [1]


@pytest.mark.parametrize(
    "loss_fn",
    [
        nn.CrossEntropyLoss(ignore_index=0),
        nn.CrossEntropyLoss(np.float32([0, 1, 2, 3])),
        lambda output, target: F.cross_entropy(output, target, ignore_index=0),
        lambda output, target: F.cross_entropy(output, target, ignore_index=0, label_smoothing=0.1),
    ],
)
def test_a_batch_whose_labels_are_all_ignored_counts_for_nothing(loss_fn):
    def train(batches):
        mg.manual_seed(0)
        model = nn.Linear(4, 4)
        history = mg.fit(model, batches, loss_fn, optim.AdamW(model.parameters()), 2, batches)
        return vars(history) | {"seconds": 0}, model.state_dict()

    labelled, ignored = (X[:4], np.array([1, 0, 3, 2])), (X[4:], np.zeros(6, int))
    np.testing.assert_equal(train([labelled, ignored, labelled]), train([labelled, labelled]))
    with pytest.raises(ValueError, match="every label is ignored"):
        train([ignored])


@pytest.mark.parametrize("kind", ["arrays", "data set", "pandas"])
def test_data_needs_no_loader(kind):
    x, labels = np.tile(X, (10, 1)), np.arange(100) % 2

    def train(examples, validation):
        mg.manual_seed(0)
        model = nn.Linear(4, 2)
        optimizer = optim.SGD(model.parameters(), lr=0.1)
        history = mg.fit(model, examples, F.cross_entropy, optimizer, 2, validation)
        scores = mg.evaluate(model, validation, F.cross_entropy)
        last = {"loss": history.val_loss[-1], "accuracy": history.val_accuracy[-1]}
        assert scores == pytest.approx(last)
        return history

    examples = data.TensorDataset(x, labels) if kind == "data set" else (x, labels)
    if kind == "pandas":
        pd = pytest.importorskip("pandas")
        examples = pd.DataFrame(x, index=range(100, 0, -1)), pd.Series(labels, range(100, 0, -1))
    assert train(examples, examples) == train(data.DataLoader((x, labels), 64, True), (x, labels))


def test_float64_inputs_are_pointed_out_once():
    model = nn.Linear(4, 4)
    run = nn.MSELoss(), optim.SGD(model.parameters()), 2
    with pytest.warns(UserWarning, match="float64 inputs meet float32") as caught:
        mg.fit(model, data.DataLoader((X.astype(float), Y), 4), *run)
    assert [warning.filename for warning in caught] == [__file__]
    mg.fit(model, (X, Y.astype(float)), *run)


@pytest.mark.parametrize(
    "pack",
    [
        lambda x: x,
        mg.Tensor,
        np.ndarray.tolist,
        lambda x: (x,),
        data.TensorDataset,
        lambda x: data.DataLoader(x, 4),
        lambda x: [x[:9], x[9:]],
        lambda x: iter([(x,)]),
    ],
)
def test_predict_runs_in_eval_mode_and_gives_the_modes_back(pack):
    model = nn.Sequential(nn.Linear(4, 3), nn.BatchNorm1d(3), nn.Dropout(), nn.ReLU().eval())
    found = mg.predict(model, pack(X), batch_size=3)
    assert type(found) is np.ndarray and [m.training for m in model] == [True, True, True, False]
    np.testing.assert_allclose(found, model.eval()(X).numpy(), atol=1e-6)


def test_predict_with_several_inputs_and_outputs():
    class Both(nn.Module):
        def forward(self, a, b):
            return {"sum": a + b, "first": a[:, 0].squeeze()}

    np.testing.assert_equal(mg.predict(Both(), (X, Y), 3), {"sum": X + Y, "first": X[:, 0]})
    with pytest.raises(TypeError, match="without their targets"):
        mg.predict(nn.ReLU(), data.DataLoader((X, Y)))
    with pytest.raises(ValueError, match="no batches"):
        mg.predict(nn.ReLU(), X[:0])


def test_evaluate_reports_a_nan():
    assert math.isnan(mg.evaluate(nn.ReLU(), (X, Y * np.nan), nn.MSELoss())["loss"])


@pytest.mark.parametrize(
    ("changes", "error", "words"),
    [
        ({"metrics": ["mae"]}, TypeError, "metrics such as"),
        ({"metrics": {"mae": nn.L1Loss}}, TypeError, "metrics such as"),
        ({"metrics": {"a": len, "val_a": len}}, ValueError, "'val_a' is taken"),
        ({"patience": 0}, ValueError, "at least 1"),
        ({"patience": True}, TypeError, "an int"),
        ({"patience": 2, "validation": None}, ValueError, "needs validation="),
        ({"clip_norm": 0}, ValueError, "above 0"),
        ({"clip_norm": True}, TypeError, "a number"),
        ({"on_epoch": [print]}, TypeError, "on_epoch"),
        ({"scheduler_interval": "step"}, ValueError, "'epoch', 'batch'.*got 'step'"),
        ({"scheduler_interval": "batch"}, ValueError, "needs a scheduler"),
        ({"plateau": "min", "validation": None}, ValueError, "ReduceLROnPlateau"),
        ({"plateau": "min", "scheduler_interval": "batch"}, ValueError, "ReduceLROnPlateau"),
        ({"plateau": "max"}, ValueError, "ReduceLROnPlateau"),
        ({"loader": [{"x": X, "y": Y}]}, TypeError, "got dict.*collate_fn"),
    ],
)
def test_a_bad_option_shows_before_any_step(changes, error, words):
    run = drifting(**changes)
    if mode := run.pop("plateau", None):
        run["scheduler"] = lr_scheduler.ReduceLROnPlateau(run["optimizer"], mode)
    with pytest.raises(error, match=words):
        mg.fit(**run)
    assert weight(run) == 0


class Unsized:
    def __init__(self, batches):
        self.batches = batches

    def __iter__(self):
        return iter(self.batches)


def cycle_run(run_epochs=3, **cycle):
    run = drifting(epochs=run_epochs)
    run["loader"] *= 10
    return {**run, "scheduler": lr_scheduler.OneCycleLR(run["optimizer"], 0.1, **cycle)}


@pytest.mark.parametrize("pack", [list, Unsized])
@pytest.mark.parametrize(
    ("cycle", "steps"),
    [
        ({"steps_per_epoch": 10}, 30),
        ({"total_steps": 30}, 30),
        ({"total_steps": 31}, 30),
        ({"total_steps": 100}, 30),
        ({"steps_per_epoch": 1}, 3),
        ({"total_steps": 3}, 3),
        ({"total_steps": 4}, 3),
    ],
)
def test_a_cycle_is_stepped_by_what_it_counts(cycle, steps, pack):
    run = cycle_run(epochs=3, **cycle)
    mg.fit(**{**run, "loader": pack(run["loader"])})
    assert run["scheduler"].last_epoch == steps


@pytest.mark.parametrize(
    ("before", "cycle", "after", "steps"),
    [
        (5, {"total_steps": 25}, False, 30),
        (10, {"epochs": 2, "steps_per_epoch": 10}, False, 30),
        (2, {"total_steps": 20}, True, 30),
        (1, {"total_steps": 2}, False, 3),
        (1, {"total_steps": 1}, True, 3),
    ],
)
def test_so_is_a_cycle_among_other_schedules(before, cycle, after, steps):
    run = cycle_run(**cycle)
    sgd, cycle = run["optimizer"], run["scheduler"]
    schedule = lr_scheduler.SequentialLR(sgd, [lr_scheduler.LinearLR(sgd), cycle], [before])
    if after:
        parts = [schedule, lr_scheduler.ExponentialLR(sgd, 0.9)]
        schedule = lr_scheduler.SequentialLR(sgd, parts, [before + cycle.total_steps])
    mg.fit(**{**run, "scheduler": schedule})
    assert schedule.last_epoch == steps and cycle.last_epoch >= cycle.total_steps - 1


def test_a_schedule_of_the_wrong_length_is_pointed_out():
    with pytest.warns(UserWarning, match="of 10 batches, not of 20"):
        mg.fit(**cycle_run(epochs=3, steps_per_epoch=20))
    run = cycle_run(total_steps=27)
    with pytest.raises(ValueError, match="27 steps, and the run 3 epochs of 10 batches"):
        mg.fit(**run)
    assert weight(run) == 0
    with pytest.warns(UserWarning, match="stepped by epoch"):
        mg.fit(**cycle_run(total_steps=12))
    run["scheduler"] = lr_scheduler.CosineAnnealingLR(run["optimizer"], 30)
    with pytest.warns(UserWarning, match="stepped by epoch"):
        mg.fit(**run)


@pytest.mark.parametrize(("interval", "steps"), [(None, 30), ("epoch", 3)])
def test_a_resumed_run_keeps_its_interval(tmp_path, interval, steps):
    mg.fit(**cycle_run(1, total_steps=30), checkpoint=tmp_path / "a", scheduler_interval=interval)
    run = cycle_run(total_steps=30)
    mg.fit(**run, checkpoint=tmp_path / "a", resume=True)
    assert run["scheduler"].last_epoch == steps


@pytest.mark.parametrize("pack", [tuple, lambda arrays: data.TensorDataset(*arrays)])
@pytest.mark.parametrize("rows", [65, 129, 257])
@pytest.mark.parametrize("tracks", [True, False])
def test_batch_norm_takes_any_number_of_rows(rows, pack, tracks):
    x, seen = np.arange(rows, dtype=np.float32)[:, None], []
    model, examples = nn.BatchNorm1d(1, track_running_stats=tracks), pack((x, x))
    metrics = {"rows": lambda output, target: seen.append(target.numpy()) or 0}
    mg.fit(model, examples, nn.MSELoss(), optim.SGD(model.parameters()), 1, metrics=metrics)
    assert len(seen) == rows // 64 + 1 and max(map(len, seen)) <= 64
    np.testing.assert_array_equal(np.sort(np.concatenate(seen), 0), x)
    assert math.isfinite(mg.evaluate(model, examples, nn.MSELoss())["loss"])
    assert mg.predict(model, x).shape == x.shape


class Calls(nn.Module):
    def __init__(self, fn):
        super().__init__()
        self.fn = fn

    def forward(self, x):
        return self.fn(x)


@pytest.mark.parametrize("batch_size", [1, 2, 3, 4, 6])
@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.GRU(2, 4, batch_first=True),
        lambda: nn.GRU(2, 3, num_layers=3, batch_first=True),
        lambda: nn.LSTM(2, 4, batch_first=True, bidirectional=True),
        lambda: Calls(lambda x: x.reshape(-1, 2)),
        lambda: Calls(lambda x: x.T),
        lambda: Calls(lambda x: x[:, :1].squeeze()),
        lambda: Calls(lambda x: x[x > 0]),
        lambda: Calls(lambda x: {"rows": x, "table": mg.ones((5, 7)), "scale": mg.ones(7)}),
    ],
)
def test_predict_gives_what_one_call_on_all_rows_would(make, batch_size):
    model, x = make(), np.random.default_rng(0).standard_normal((6, 5, 2), np.float32)
    found, expected = mg.predict(model, x, batch_size), model(mg.Tensor(x))
    for part, whole in zip(leaves(found), leaves(expected), strict=True):
        assert part.shape == whole.shape
        np.testing.assert_allclose(part, whole.numpy(), atol=1e-6)


@pytest.mark.parametrize("batch_size", [4, 5])
@pytest.mark.parametrize("fn", [mg.mean, lambda x: x.mean(0), lambda x: x @ x.T])
def test_predict_refuses_an_output_that_mixes_the_examples(fn, batch_size):
    with pytest.raises(ValueError, match="cannot join an output of shapes"):
        mg.predict(Calls(fn), X, batch_size)


@pytest.mark.parametrize("epochs", [1, 2])
@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"loader": (X[:8], Y[:8])}, "number of examples is 10, not 8"),
        ({"loader": (X, -Y)}, "checksum of examples"),
        ({"loader": data.DataLoader((X, Y), 5)}, "number of batches is 1, not 2"),
        ({"validation": data.Subset((X, Y), [0])}, "validation examples is 10, not 1"),
    ],
)
def test_resuming_on_other_data_says_so(tmp_path, epochs, changes, words):
    model = nn.Linear(4, 4)
    run = {"model": model, "loss_fn": nn.MSELoss(), "optimizer": optim.SGD(model.parameters())}
    run |= {"loader": (X, Y), "validation": (X, Y), "checkpoint": tmp_path / "a", "resume": True}
    mg.fit(**run, epochs=1)
    with pytest.warns(UserWarning, match=words):
        mg.fit(**run | changes, epochs=epochs)
