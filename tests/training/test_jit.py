"""`fit(jit=True)` is the same run, compiled."""

import numpy as np
import pytest

import minigrad as mg
from minigrad import data, nn, optim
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


def test_a_resumed_run_has_the_same_bits(tmp_path):
    whole, expected = run(jit=True)
    run(1, jit=True, checkpoint=tmp_path / "run")
    resumed, found = run(jit=True, checkpoint=tmp_path / "run", resume=True)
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
