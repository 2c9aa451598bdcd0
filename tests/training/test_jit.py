"""A `fit` that compiles its steps is the same run."""

import queue
import shutil
import subprocess
import sys
import time

import numpy as np
import pytest

import minigrad as mg
from minigrad import data, nn, optim
from minigrad.capture.replay import Replay
from minigrad.training import compiling
from tests.helpers import needs_numba

pytestmark = [needs_numba, pytest.mark.filterwarnings("error:jit")]
rng = np.random.default_rng(0)
IMAGES, LABELS = rng.normal(size=(20, 1, 6, 6)).astype("float32"), rng.integers(3, size=20)


class Net(nn.Module):
    def __init__(self, is_masked):
        super().__init__()
        self.conv, self.is_masked = nn.Conv2d(1, 4, 3, padding=1), is_masked
        self.head = nn.Sequential(nn.Flatten(), nn.Dropout(0.2), nn.Linear(144, 3))

    def forward(self, x):
        print("Python ran")
        return self.head(self.conv(x, output_mask=x[:, 0] > 0 if self.is_masked else None))


def run(epochs=3, is_masked=False, images=IMAGES, model=None, **options):
    mg.manual_seed(0)
    model = model or Net(is_masked)
    optimizer = optim.Adam(model.parameters(), lr=0.01)
    loader = data.DataLoader(data.TensorDataset(images, LABELS), batch_size=8, shuffle=True)
    schedule = {"scheduler": optim.lr_scheduler.StepLR(optimizer, 2), "scheduler_interval": "batch"}
    options |= {"progress": False, "clip_norm": 1.0, **schedule}
    loss_fn, validation = nn.CrossEntropyLoss(), (IMAGES[:8], LABELS[:8])
    return model, mg.fit(model, loader, loss_fn, optimizer, epochs, validation, **options)


@pytest.mark.parametrize("is_masked", [False, True])
def test_the_history_is_the_plain_one_and_python_runs_once_for_each_shape(is_masked, capsys):
    _, found = run(is_masked=is_masked, jit=True)
    assert capsys.readouterr().out.count("Python ran") == 3
    _, expected = run(is_masked=is_masked)
    assert (found.flops, found.notes, found.lr) == (expected.flops, expected.notes, expected.lr)
    for name in ("loss", "accuracy", "val_loss", "val_accuracy"):
        np.testing.assert_allclose(getattr(found, name), getattr(expected, name), 1e-5)


class Caching(Net):
    """Its first call changes it, and so is not compiled."""

    def forward(self, x):
        if not hasattr(self, "scales"):
            self.scales = np.linspace(1, 2, 3, dtype="float32")
        return super().forward(x) * self.scales


@pytest.mark.parametrize("kind", [Net, Caching])
def test_a_resumed_run_has_the_same_bits(kind, tmp_path):
    def fit(epochs=3, **options):
        mg.manual_seed(0)
        return run(epochs, model=kind(False), jit=True, **options)

    whole, expected = fit()
    fit(1, checkpoint=tmp_path / "run")
    resumed, found = fit(checkpoint=tmp_path / "run", resume=True)
    np.testing.assert_equal(resumed.state_dict(), whole.state_dict())
    assert found.loss == expected.loss


def test_a_loss_that_is_not_finite_changes_no_weight():
    model = Net(False)
    before = model.state_dict()
    with pytest.raises(FloatingPointError, match="the loss is nan"):
        run(images=IMAGES * np.nan, model=model, jit=True)
    np.testing.assert_equal(model.state_dict(), before)


def test_batches_that_run_plain_cost_the_same_and_do_not_restage_the_others(capsys):
    unstageable = mg.op(flops=0)(lambda x: x.copy())  # it has no shape rule

    class Picky(Net):
        def forward(self, x):
            if len(x) < 8:
                return self.head(self.conv(unstageable(x)))
            return super().forward(x)

    with pytest.warns(UserWarning, match="runs plain"):
        found = run(model=Picky(False), jit=True)[1]
    assert capsys.readouterr().out.count("Python ran") == 2  # for training, and for validation
    assert found.flops == run()[1].flops


@pytest.fixture
def replays(monkeypatch):
    """Has an entry for each compiled call. By default, the sixth batch of a shape is the first."""
    calls, run = [], Replay.run
    monkeypatch.setattr(Replay, "run", lambda *args: calls.append(1) or run(*args))
    monkeypatch.setattr(compiling, "PLAIN_STEPS", 5)
    return calls


class Quiet(Net):
    def __init__(self):
        super().__init__(False)
        self.tables, self.gain = {}, 1.0

    def forward(self, x):
        if len(x) not in self.tables:  # filled on first use
            self.tables[len(x)] = 1 + len(x) / 100
        return self.head(self.conv(x)) * self.tables[len(x)] * self.gain


def quiet():
    mg.manual_seed(0)
    return Quiet()


def test_by_default_it_starts_plain_and_compiles_later(replays):
    run(2, model=quiet())
    assert not replays
    found = run(7, model=quiet())[1]
    assert len(replays) == (14 - 5) + (7 - 5) + (7 - 5)  # full batches, the short ones, validation
    expected = run(7, model=quiet(), jit=False)[1]
    assert found.flops == expected.flops
    np.testing.assert_allclose(found.loss, expected.loss, 1e-4)


class Centred(Quiet):
    """It gives its buffer a new Tensor, and needs gradients inside `forward`."""

    def __init__(self):
        super().__init__()
        self.register_buffer("mean", mg.zeros(3, "float32"))

    def forward(self, x):
        y = super().forward(x)
        if self.training:
            probe = y.detach()
            probe.requires_grad = True
            mg.tanh(probe).sum().backward()
            self.mean = 0.9 * self.mean + 0.1 * probe.grad.mean(0)
        return y - self.mean


@pytest.mark.parametrize("kind", [Quiet, Centred])
def test_a_default_run_resumes_to_the_same_bits_whenever_it_began_to_compile(
    kind, replays, tmp_path
):
    def resume(name, **options):
        mg.manual_seed(0)
        return run(7, model=kind(), checkpoint=tmp_path / name, resume=True, **options)

    def copy(history):  # what a kill during this epoch would leave
        if len(history) > 1:
            shutil.copy(tmp_path / "whole", tmp_path / str(len(history) - 1))

    whole, expected = resume("whole", on_epoch=copy)
    # Full batches are compiled from the middle of epoch 3, and the others from the start of 6.
    for done, compiled in (2, 13), (3, 12), (5, 8), (6, 4):
        replays.clear()
        resumed, found = resume(str(done))
        np.testing.assert_equal(resumed.state_dict(), whole.state_dict())
        assert (found.loss, found.val_loss) == (expected.loss, expected.val_loss)
        assert len(replays) == compiled


@pytest.mark.parametrize("jit", ["auto", True])
def test_a_resumed_run_runs_no_forward_of_a_users_op_twice(jit, tmp_path):
    rows = []
    note = mg.op(lambda x: rows.append(len(x)) or x + 0, flops=0)
    note.shape(lambda x: x)

    class Noting(Net):
        def forward(self, x):
            return super().forward(note(x))

    run(6, model=Noting(False), jit=False)
    expected, rows[:] = [*rows], []
    for epochs in (5, 6):
        run(epochs, model=Noting(False), jit=jit, checkpoint=tmp_path / "run", resume=True)
    assert sorted(rows) == sorted(expected)


UNCOMPILABLE = {
    "print": lambda seen, y: print("x", end="") or y,
    "show": lambda seen, y: print(f"{y.mean()}") or y,
    "append": lambda seen, y: seen.append(1) or y,
    "item": lambda seen, y: y / (1 + abs(y.sum().item())),
    "branch": lambda seen, y: y if y.sum() > 0 else -y,
    "shape": lambda seen, y: y + y[y > 0].sum(),
    "numpy": lambda seen, y: y + float(np.random.rand()),
    "clock": lambda seen, y: y * (time.time() > 0),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("after", UNCOMPILABLE.values(), ids=UNCOMPILABLE)
def test_by_default_what_jit_would_refuse_or_drop_stays_plain_in_silence(after, replays, capsys):
    def outcome(**options):
        model, seen = quiet(), []
        model.register_forward_hook(lambda module, inputs, y: after(seen, y))
        np.random.seed(0)
        return run(7, model=model, **options)[1].loss, (seen, capsys.readouterr())

    (loss, effects), (plain_loss, plain_effects) = outcome(), outcome(jit=False)
    np.testing.assert_allclose(loss, plain_loss, 1e-4)
    assert effects == plain_effects and not replays


def test_a_setting_that_changes_every_epoch_is_obeyed_and_seldom_compiled(replays, monkeypatch):
    monkeypatch.setattr(compiling, "FREE_RESTAGINGS", 0)

    def losses(**options):
        model = quiet()
        anneal = lambda history: setattr(model, "gain", 1 / (1 + len(history)))  # noqa: E731
        return run(8, model=model, on_epoch=anneal, **options)[1].loss

    np.testing.assert_allclose(losses(), losses(jit=False), 1e-4)
    assert len(replays) == 3  # one for each shape, before the next change


def test_an_optimiser_may_read_its_state_after_its_step():
    class Shrinking(mg.optim.Adam):
        def step(self):
            super().step()
            p = self.param_groups[0]["params"][0]
            if self.state[p]["step"] % 7 == 0:
                with mg.no_grad():
                    p *= 0.9

    def trained(**options):
        mg.manual_seed(0)
        model, x = mg.nn.Linear(2, 1), np.ones((4, 2), "f4")
        optimizer = Shrinking(model.parameters())
        mg.fit(model, (x, x[:, :1]), mg.nn.MSELoss(), optimizer, 110, progress=False, **options)
        return model.weight.tolist()

    assert trained() == trained(jit=False)


class WithOp(Net):
    def __init__(self, forward, backward):
        super().__init__(is_masked=False)
        self.op = mg.op(forward)
        self.op.shape(lambda x: x.shape)
        self.op.backward("x")(backward)

    def forward(self, x):
        return self.op(super().forward(x))


def test_an_op_that_departs_from_its_shape_rule_stays_plain(monkeypatch):
    monkeypatch.setattr(compiling, "PLAIN_STEPS", 2)

    def train(**options):
        mg.manual_seed(0)
        noise = np.random.default_rng(0)
        model = WithOp(lambda x: x + noise.random(x.shape), lambda grad, out, x: grad)
        return run(model=model, **options)[1].loss, noise.random()

    assert train() == train(jit=False)


def test_counting_flops_leaves_no_trace_in_a_backward_rules_state():
    masks, seen = [], []

    def forward(x):
        masks.append(x > 0)
        return x * masks[-1]

    def backward(grad, out, x):
        seen.append(grad)
        return grad * masks.pop()

    _, history = run(model=WithOp(forward, backward), epochs=1)
    assert [type(grad) for grad in seen] == [np.ndarray] * 3
    assert len(masks) == 1  # of the validation batch
    assert not any("backward rule" in note for note in history.notes)


def test_a_run_with_a_users_op_resumes_without_the_compiler(tmp_path):
    script = f"""if True:
        import sys
        sys.modules["llvmlite"] = sys.modules["numba"] = None
        import minigrad as mg

        seen, same = [], mg.op(elementwise=True, flops=0)(lambda x: x + 0)
        same.backward("x")(lambda grad, out, x: seen.append(1) or grad)
        batches = [(mg.ones((1, 1), "float32"),) * 2] * 101
        for epochs in (1, 2):
            model = mg.nn.Linear(1, 1)
            loss, optimizer = lambda y, t: same(y - t).sum(), mg.optim.SGD(model.parameters(), 0.1)
            path, resume = {str(tmp_path / "run")!r}, epochs > 1
            mg.fit(model, batches, loss, optimizer, epochs, checkpoint=path, resume=resume)
        assert len(seen) == 202
    """
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_counting_flops_leaves_a_setting_as_forward_has_filled_it():
    def forward(x, *, notes):
        notes["mask"] = x > 0
        return x * notes["mask"]

    model = WithOp(forward, lambda grad, out, x, notes: grad * notes.pop("mask"))
    model.op, op = lambda x: op(x, notes={}), model.op
    _, history = run(model=model)
    assert history.loss[-1] < history.loss[0]


class Stateful(Quiet):
    """Besides a cache, it has state that no checkpoint holds."""

    def __init__(self, kind):
        super().__init__()
        self.kind, self.noise = kind, np.random.default_rng(0)
        self.register_buffer("total", mg.zeros((), "float32"), persistent=False)
        self.last = self.boxed = self.lazy = None

    def forward(self, x):
        y = super().forward(x)
        mean = y.detach().mean()
        if self.kind == "stored":
            y, self.last = y if self.last is None else y * (1 + self.last), mean
        elif self.kind == "written":
            self.total += mean / 10
            y = y * (1 + self.total)
        elif self.kind == "boxed":
            self.boxed = self.boxed or {"last": mg.zeros((), "float32")}
            y, self.boxed["last"] = y * (1 + self.boxed["last"]), mean
        elif self.kind == "lazy":
            self.lazy = mg.zeros((), "float32") if self.lazy is None else self.lazy
            self.lazy += mean / 10
            y = y * (1 + self.lazy)
        else:
            y = y * (1 + self.noise.random())
        return y


@pytest.mark.parametrize("kind", ["stored", "written", "boxed", "lazy", "noise"])
def test_resuming_leaves_a_models_other_state_alone(kind, monkeypatch, tmp_path):
    monkeypatch.setattr(compiling, "PLAIN_STEPS", 2)  # so the first resumed step is to be compiled

    def resumed(jit):
        for epochs in (1, 3):
            mg.manual_seed(0)
            path = tmp_path / str(jit)
            _, history = run(epochs, model=Stateful(kind), jit=jit, checkpoint=path, resume=True)
        return history.loss

    np.testing.assert_allclose(resumed("auto"), resumed(False), 1e-5)


@pytest.mark.parametrize("jit", ["auto", True])
def test_a_batch_that_is_skipped_moves_state_as_a_plain_one_does(jit, monkeypatch):
    monkeypatch.setattr(compiling, "PLAIN_STEPS", 1)
    x = mg.Tensor(IMAGES[:4, 0, 0])
    batches = [(x, mg.Tensor(labels)) for labels in (LABELS[:4], np.full(4, -100), LABELS[4:8])]

    def train(jit):
        mg.manual_seed(0)
        model = nn.Sequential(nn.BatchNorm1d(6), nn.Dropout(), nn.Linear(6, 3))
        optimizer = optim.SGD(model.parameters(), 0.1)

        def loss_fn(scores, labels):
            return nn.functional.cross_entropy(scores, labels)

        history = mg.fit(model, batches, loss_fn, optimizer, 3, progress=False, jit=jit)
        return [*history.loss, *model[0].running_mean.tolist()]

    np.testing.assert_allclose(train(jit), train(False), 1e-5)


def test_flops_follow_a_function_that_an_op_is_given():
    double, turns = mg.op(elementwise=True)(lambda x, *, price: x * 2), 1
    double.backward("x")(lambda grad, out, x, price: grad * 2)
    double.cost(lambda out, x, price: price())

    def price():
        return turns

    def on_epoch(history):
        nonlocal turns
        turns += 10

    model = WithOp(lambda x: x + 0, lambda grad, out, x: grad)
    model.op = lambda x: double(x, price=price)
    flops = run(2, model=model, on_epoch=on_epoch)[1].flops
    assert flops[1] - flops[0] == 3 * 10


def test_counting_flops_takes_nothing_from_a_backward_rules_queue():
    masks = queue.SimpleQueue()

    def forward(x):
        masks.put(x > 0)
        return np.maximum(x, 0)

    def train(backward):
        mg.manual_seed(0)
        return run(1, model=WithOp(forward, backward))[1]

    found = train(lambda grad, out, x: grad * masks.get_nowait())
    assert found.loss == train(lambda grad, out, x: grad * (x > 0)).loss
    assert any("backward pass is left out" in note for note in found.notes)
