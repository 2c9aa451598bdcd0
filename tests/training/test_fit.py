import functools
import io
import math
import re
import sys
import types

import numpy as np
import pytest

import minigrad as mg
from minigrad import data, nn, optim
from minigrad.autograd.record import history as records_behind
from minigrad.frontend import progress
from minigrad.nn import functional as F
from minigrad.training import counting
from minigrad.transforms.graph import Graph
from tests.training.runs import everything, make_model, make_run

RNG = np.random.default_rng(0)
X, LABELS = RNG.standard_normal((10, 4), np.float32), RNG.integers(3, size=10)


def fit_unmoved(model, examples, loss_fn, epochs=1, batch_size=4, **options):
    """Fit with a learning rate of zero, so that every batch meets the same model."""
    loader, optimizer = data.DataLoader(examples, batch_size), optim.SGD(model.parameters(), lr=0)
    return mg.fit(model, loader, loss_fn, optimizer, epochs, **options)


def test_fit_is_the_loop_that_one_would_write():
    run = make_run()
    history, expected = mg.fit(**run), everything(run)
    run, rates = make_run(), []
    for _ in range(run["epochs"]):
        rates += run["scheduler"].get_last_lr()
        for images, labels in run["loader"]:
            run["optimizer"].zero_grad()
            run["loss_fn"](run["model"](images), labels).backward()
            run["optimizer"].step()
        run["scheduler"].step()
    np.testing.assert_equal(everything(run), expected)
    images, labels = run["validation"]
    final = run["loss_fn"](run["model"].eval()(images), labels).item()
    assert history.val_loss[-1] == pytest.approx(final)
    assert history.lr == rates and min(history.seconds) > 0
    assert repr(history).startswith("<History of 4 epochs: loss")


@pytest.mark.parametrize("as_loader", [False, True])
@pytest.mark.parametrize("reduction", ["mean", "sum"])
def test_every_example_counts_once_despite_a_short_batch(reduction, as_loader):
    model, examples = nn.Linear(4, 3), (X, LABELS)
    validation = data.DataLoader(examples, 7) if as_loader else examples
    loss_fn = nn.CrossEntropyLoss(reduction=reduction)
    history = fit_unmoved(model, examples, loss_fn, validation=validation)
    loss = F.cross_entropy(model(X), LABELS).item()
    assert history.loss + history.val_loss == pytest.approx([loss, loss])
    right = np.mean(model(X).numpy().argmax(1) == LABELS)
    assert history.accuracy == history.val_accuracy == [right]


@pytest.mark.parametrize("batch_size", [3, 4])
@pytest.mark.parametrize(
    "loss_fn",
    [
        nn.CrossEntropyLoss(np.float32([1, 5, 0.1]), label_smoothing=0.1),
        nn.NLLLoss(ignore_index=1),
        functools.partial(F.cross_entropy, weight=[1, 5, 0.1], ignore_index=1),
    ],
)
def test_weighted_and_ignored_labels_give_the_loss_of_the_whole_set(loss_fn, batch_size):
    model, labels = nn.Linear(4, 3), np.array([0, 1, 1, 2, 2, 0, 1, 0, 0, 2])
    examples = X, labels
    history = fit_unmoved(model, examples, loss_fn, 1, batch_size, validation=examples)
    assert history.loss + history.val_loss == pytest.approx(2 * [loss_fn(model(X), labels).item()])


def test_labels_may_be_a_list():
    model = nn.Linear(4, 3)
    batches = [(X[:9], LABELS[:9].tolist()), (X[9:], LABELS[9:].tolist())]
    history = mg.fit(model, batches, F.cross_entropy, optim.SGD(model.parameters(), lr=0), 1)
    assert history.loss == pytest.approx([F.cross_entropy(model(X), LABELS).item()])
    assert history.accuracy == [np.mean(model(X).numpy().argmax(1) == LABELS)]


class Scores(nn.Module):
    """A model whose output is its input."""

    def __init__(self):
        super().__init__()
        self.one = nn.Parameter(np.ones((), np.float32))

    def forward(self, x):
        return self.one * x


def own_loss(output, target):
    return output.mean()


class ClassesLast(nn.CrossEntropyLoss):
    def forward(self, input, target):
        return super().forward(input.swapaxes(1, 2), target)


ROWS = np.float32([[2, 0, 1], [0, 2, 1], [0, 1, 2], [2, 1, 0]])  # it answers 0, 1, 2, 0


@pytest.mark.parametrize(
    ("loss_fn", "scores", "target", "accuracy"),
    [
        (nn.NLLLoss(), ROWS, [0, 1, 2, 2], [0.75]),
        (nn.CrossEntropyLoss(ignore_index=2), ROWS, [0, 0, 2, 2], [0.5]),
        (F.cross_entropy, ROWS, np.eye(3, dtype="f")[[0, 1, 2, 2]], [0.75]),
        (F.cross_entropy, ROWS[:3].T[None], [[0, 1, 1]], [2 / 3]),
        (own_loss, ROWS[None], [[0, 1, 2, 2]], [0.75]),
        (own_loss, ROWS, [0, 0, -1, -1], [0.5]),
        (ClassesLast(), ROWS[None], [[0, 1, 2, 2]], [0.75]),
        (own_loss, ROWS[None, :3], [[0, 1, 2]], []),  # either axis could hold the classes
        (own_loss, ROWS[:, :1], [0, 1, 2, 2], []),
        (nn.BCEWithLogitsLoss(), ROWS[:, 0] - 1, np.float32([1, 0, 0, 0]), [0.75]),
        (nn.BCELoss(), ROWS[:, 0] / 2.5 + 0.1, np.float32([1, 0, 0, 0]), [0.75]),
        (nn.MSELoss(), ROWS, ROWS, []),
    ],
)
def test_accuracy_is_given_for_classification_only(loss_fn, scores, target, accuracy):
    history = fit_unmoved(Scores(), (scores, target), loss_fn)
    assert (history.accuracy, history.val_loss) == (accuracy, [])


def test_lists_stay_in_step_when_only_some_epochs_are_validated(tmp_path):
    for epochs, changes in enumerate([{"validation": None}, {}, {"validation": None}], 1):
        run = make_run(epochs=epochs, **changes)
        history = mg.fit(**run, checkpoint=tmp_path / "run", resume=True)
    assert list(map(math.isnan, history.val_loss)) == [True, False, True]


class Masked(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(1, 3, 3)

    def forward(self, images):
        return self.conv(images, output_mask=images[:, 0, 1:-1, 1:-1] > 0.5).mean(axis=(2, 3))


class Moody(nn.Module):
    """Its steps run the same ops on the same shapes, but only some need both backward passes."""

    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(36, 3), nn.Linear(36, 3)

    def forward(self, images):
        rows = images.reshape(len(images), -1)
        first, second = self.first(rows), self.second(rows)
        return first + (first if rows.data[0, 0] > 0.5 else second)


def frozen_backbone():
    model = make_model()
    for parameter in list(model.parameters())[:-2]:
        parameter.requires_grad = False
    return model


@pytest.mark.parametrize("build", [make_model, frozen_backbone, Masked, Moody])
def test_flops_are_those_of_each_step_on_a_tape(build):
    model, examples, expected = build(), make_run()["validation"], 0
    for images, labels in data.DataLoader(examples, 3):
        model.zero_grad()
        with mg.Tape() as tape:
            F.cross_entropy(model(images), labels).backward()
        expected += tape.cost().flops
    history = fit_unmoved(model, examples, F.cross_entropy, 2, batch_size=3, validation=examples)
    assert (history.flops, history.notes) == ([expected, expected], [])


@mg.op(saves=True, flops=1)
def saving(x):
    return x.sum(), x[x > 0]


@saving.backward("x")
def saving_backward(grad, out, x, *, saved):
    return grad * np.ones_like(x) + 0 * np.exp(saved).sum()


@mg.op(elementwise=True)
def tuned(x, *, options):
    return x + 0


tuned.backward("x")(lambda grad, out, x, *, options: grad)
tuned.cost(lambda out, x, *, options: options.rounds * out.size)
OPTIONS = types.SimpleNamespace(rounds=0)


def loss_with_a_changing_setting(output, target):
    OPTIONS.rounds = int(target.data.sum())
    return tuned(output, options=OPTIONS).sum()


@pytest.mark.parametrize(
    ("loss_fn", "loader_computes"),
    [
        (lambda output, target: saving(output), False),
        (lambda output, target: mg.exp(output[output > 0]).sum(), False),
        (loss_with_a_changing_setting, False),
        (own_loss, True),
    ],
)
def test_steps_that_only_look_alike_are_priced_anew(loss_fn, loader_computes):
    def batches():
        for number, (x, labels) in enumerate(data.DataLoader((X, LABELS), 2), 1):
            for _ in range(number * loader_computes):
                x = model(x)
            yield x, labels

    model, expected = Scores(), 0
    for x, labels in batches():
        with mg.Tape() as tape:
            loss_fn(model(x), labels).backward()
        expected += tape.cost().flops
    history = mg.fit(model, batches(), loss_fn, optim.SGD(model.parameters(), lr=0), 1)
    assert history.flops == [expected]


def test_a_tape_round_fit_counts_each_pass_once():
    with mg.Tape() as tape:
        history = fit_unmoved(nn.Linear(4, 3), (X, LABELS), F.cross_entropy)
    assert history.flops == [tape.cost().flops]


def test_a_running_mean_does_not_keep_earlier_steps_alive():
    class Centred(Scores):
        mean = 0

        def forward(self, x):
            scores = super().forward(x)
            with mg.no_grad():
                self.mean = 0.9 * self.mean + 0.1 * scores.mean()
            return scores - self.mean

    model = Centred()
    fit_unmoved(model, (X, X), nn.MSELoss(), epochs=10)
    assert len(records_behind([model.mean._record])) < 10


def test_like_steps_are_priced_once(monkeypatch):
    calls = []
    monkeypatch.setattr(counting, "trace_backward", lambda roots: calls.append(roots) or Graph())
    mg.fit(**make_run())
    assert len(calls) == 2  # a full batch and the short one


def test_a_constant_kept_from_the_first_step_is_no_reason_to_price_anew(monkeypatch):
    calls, constant = [], functools.cache(lambda: mg.exp(mg.ones(4)))
    monkeypatch.setattr(counting, "trace_backward", lambda roots: calls.append(roots) or Graph())
    fit_unmoved(Scores(), (X, X), lambda out, _: (out * constant()).mean(), batch_size=1)
    assert len(calls) == 2


def test_an_op_without_a_cost_rule_is_noted(capsys):
    @mg.op(elementwise=True)
    def scale(x, *, by):
        return x * by

    scale.backward("x")(lambda grad, out, x, *, by: grad * by)
    history = fit_unmoved(Scores(), (X, X), lambda out, _: scale(out, by=np.ones(4, "f")).mean())
    assert history.notes == ["scale has no cost rule"]
    assert "inaccurate: scale has no cost rule" in capsys.readouterr().err


class Spy(nn.Module):
    def __init__(self):
        super().__init__()
        self.seen = ""

    def forward(self, x):
        self.seen += "t" if self.training else "e"
        return x


@pytest.mark.parametrize(
    ("prepare", "seen", "after"),
    [
        (lambda model: None, "tete", (True, True)),
        (lambda model: model.eval(), "tete", (False, False)),
        (lambda model: model[1].eval(), "eeee", (True, False)),
    ],
)
def test_modes_are_set_for_each_phase_and_given_back(prepare, seen, after):
    model = nn.Sequential(nn.Linear(4, 3), Spy())
    prepare(model)
    fit_unmoved(model, (X, LABELS), F.cross_entropy, 2, 10, validation=(X, LABELS))
    assert (model[1].seen, (model.training, model[1].training)) == (seen, after)


def test_several_inputs_and_a_plain_list_of_batches():
    class Pair(Scores):
        def forward(self, a, b):
            return self.one * a + b

    model = Pair()
    batches = [(X, X, 3 * X)] * 30
    mg.fit(model, batches, nn.MSELoss(), optim.SGD(model.parameters(), 0.3), 1, batches)
    assert model.one.item() == pytest.approx(2)


class Terminal(io.StringIO):
    def isatty(self):
        return True


class Cell(io.StringIO):
    __module__ = "ipykernel.iostream"


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("name", "kind"), [("stderr", Terminal), ("stdout", Cell)])
def test_a_terminal_and_a_notebook_get_a_bar_and_keep_a_line_an_epoch(monkeypatch, name, kind):
    monkeypatch.setattr(progress, "REDRAW_INTERVAL", 0)
    monkeypatch.setattr(sys, name, stream := kind())
    mg.fit(**make_run(epochs=2))
    assert re.search(r"\repoch 2/2: .*2/3 .*loss \d", stream.getvalue())
    kept = [line.split("\r")[-1] for line in stream.getvalue().split("\n")]
    assert [line[:15] for line in kept] == ["epoch 1/2  loss", "epoch 2/2  loss", ""]


def test_stderr_needs_only_write_and_flush(monkeypatch):
    lines = []
    monkeypatch.setattr(sys, "stderr", types.SimpleNamespace(write=lines.append, flush=list))
    mg.fit(**make_run(epochs=1))
    assert lines[0].startswith("epoch 1/1")


def test_a_log_file_gets_plain_lines(monkeypatch, capsys):
    mg.fit(**make_run(epochs=2))
    line = r"epoch \d/2  loss \S+  acc \S+%  val loss \S+  val acc \S+%  \S+ s\n"
    assert re.fullmatch(2 * line, capsys.readouterr().err)
    monkeypatch.setattr(progress, "LOG_INTERVAL", 0)
    mg.fit(**make_run(epochs=1))
    log = capsys.readouterr().err
    assert "2/3" in log and all(line.startswith("epoch 1/1") for line in log.splitlines())
    mg.fit(**make_run(), progress=False)
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("changes", "error", "words"),
    [
        ({"model": len}, TypeError, "nn.Module"),
        ({"model": Scores()}, ValueError, "no trainable parameter"),
        ({"loader": X}, TypeError, "DataLoader"),
        ({"loader": iter([(X, LABELS)])}, TypeError, "used up"),
        ({"loader": iter([]), "epochs": 1}, ValueError, "no batches"),
        ({"loader": data.DataLoader((X, X), 11, drop_last=True)}, ValueError, "no batches"),
        ({"loader": data.DataLoader(X, 2)}, TypeError, r"\(inputs, targets\), got Tensor"),
        ({"validation": (X, LABELS[:3])}, ValueError, "one length"),
        ({"validation": X}, TypeError, "validation"),
        ({"validation": 0.2}, TypeError, "validation"),
        ({"loss_fn": nn.CrossEntropyLoss}, TypeError, r"CrossEntropyLoss\(\)"),
        ({"loss_fn": nn.CrossEntropyLoss(reduction="none")}, ValueError, "one number"),
        ({"loss_fn": lambda output, target: 0.5}, TypeError, "must return a Tensor"),
        ({"optimizer": optim.Adam}, TypeError, "an optimiser"),
        ({"scheduler": "cosine"}, TypeError, "a scheduler"),
        ({"scheduler": make_run()["scheduler"]}, ValueError, "another optimiser"),
        ({"epochs": 2.5}, TypeError, "an int"),
        ({"epochs": -1}, ValueError, "at least 0"),
        ({"resume": True}, ValueError, "path of a checkpoint"),
    ],
)
def test_a_mistake_shows_before_any_step(changes, error, words):
    run = make_run()
    with pytest.raises(error, match=words):
        mg.fit(**{**run, **changes})
    assert not run["optimizer"].state
