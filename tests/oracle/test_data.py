"""PyTorch's data sets and files, and its way of stacking examples."""

from pathlib import Path

import numpy as np
import pytest

import minigrad as mg
from minigrad import data, nn
from minigrad.frontend.tree import leaves

torch = pytest.importorskip("torch")
safetensors_torch = pytest.importorskip("safetensors.torch")

X, Y = torch.arange(20.0).reshape(10, 2), torch.arange(10) % 2
theirs = torch.utils.data


@pytest.mark.parametrize(
    "dataset",
    [
        theirs.TensorDataset(X, Y),
        theirs.Subset(theirs.TensorDataset(X, -X), [7, 1, 2, 0, 5]),
        theirs.StackDataset(x=X, more=[(i, [i / 2, i > 3], np.float16(i)) for i in range(10)]),
    ],
)
def test_batches_are_those_of_pytorchs_loader(dataset):
    ours, expected = list(data.DataLoader(dataset, 4)), list(theirs.DataLoader(dataset, 4))
    for found, wanted in zip(leaves(ours), leaves(expected), strict=True):
        np.testing.assert_array_equal(found.numpy(), wanted.numpy(), strict=True)


@pytest.mark.parametrize("lengths", [[3, 7], [0.33, 0.33, 0.34], [0.25] * 4])
def test_random_split_has_pytorchs_lengths(lengths):
    found, wanted = (side.random_split(range(10), lengths) for side in (data, theirs))
    assert list(map(len, found)) == list(map(len, wanted))


def test_fit_weighs_the_batches_of_pytorchs_loader():
    model, loss_fn = nn.Linear(2, 2), nn.CrossEntropyLoss()
    loader = theirs.DataLoader(theirs.TensorDataset(X, Y), 7)
    history = mg.fit(model, loader, loss_fn, mg.optim.SGD(model.parameters(), lr=0), 1)
    whole = mg.evaluate(model, (X, Y), loss_fn)
    assert history.loss + history.accuracy == pytest.approx([whole["loss"], whole["accuracy"]])


def test_a_tied_weight_of_save_model_loads(tmp_path):
    their_model, model = (
        side.Sequential(side.Embedding(5, 3), side.Linear(3, 5)) for side in (torch.nn, nn)
    )
    for each in their_model, model:
        each[1].weight = each[0].weight
    safetensors_torch.save_model(their_model, tmp_path / "tied")
    model.load_state_dict(mg.load(tmp_path / "tied"))
    assert model[1].weight.tolist() == their_model[1].weight.tolist()


def test_pytorch_reads_a_checkpoint_of_version_2():
    path = Path(__file__).parents[1] / "training/fixtures/fit-v2.safetensors"
    found = safetensors_torch.load_file(path)
    for name, array in mg.load(path).items():
        np.testing.assert_array_equal(found[name].numpy(), array, strict=True)
