"""Whole models beside PyTorch's: training step by step, exchanging weights, and ResNet-18."""

import numpy as np
import pytest

import minigrad as mg
from examples import resnet18

torch = pytest.importorskip("torch")
safetensors_torch = pytest.importorskip("safetensors.torch")

STEPS, BATCH = 20, 16


def mlp(nn):
    return nn.Sequential(
        *(nn.Flatten(), nn.Linear(64, 32), nn.ReLU()),
        *(nn.Linear(32, 16), nn.Tanh(), nn.Linear(16, 10)),
    )


def cnn(nn):
    # A bias before batch norm has a gradient of rounding error alone, which Adam would magnify.
    return nn.Sequential(
        *(nn.Conv2d(1, 6, 3, padding=1, bias=False), nn.BatchNorm2d(6), nn.ReLU(inplace=True)),
        *(nn.MaxPool2d(2), nn.Conv2d(6, 8, 3, bias=False), nn.BatchNorm2d(8), nn.ReLU()),
        *(nn.Flatten(), nn.Linear(32, 10)),
    )


def transformer(nn):
    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.embed, self.head = nn.Linear(8, 16), nn.Linear(16, 10)
            self.attention = nn.MultiheadAttention(16, 4, batch_first=True)
            self.mlp = nn.Sequential(nn.Linear(16, 32), nn.GELU(), nn.Linear(32, 16))
            self.norms = nn.ModuleList([nn.LayerNorm(16), nn.LayerNorm(16)])

        def forward(self, images):
            x = self.embed(images[:, 0])  # each row of pixels is a token
            x = self.norms[0](x + self.attention(x, x, x)[0])
            return self.head(self.norms[1](x + self.mlp(x)).mean(1))

    return Block()


every_model = pytest.mark.parametrize("make", [mlp, cnn, transformer])
OPTIMISERS = [
    ("SGD", {"lr": 0.1}),
    ("SGD", {"lr": 0.03, "momentum": 0.9, "nesterov": True, "weight_decay": 0.01}),
    ("Adam", {"lr": 0.003}),
    ("AdamW", {"lr": 0.003, "weight_decay": 0.1}),
    ("RMSprop", {"lr": 0.001, "momentum": 0.5}),
]


@pytest.fixture(scope="module")
def batches():
    images, labels = (array[: STEPS * BATCH] for array in mg.data.load_digits()[0])
    return list(zip(np.split(images, STEPS), np.split(labels, STEPS)))


def train(library, model, batches, name="SGD", **options):
    """The same lines train in either library."""
    optimizer, losses = getattr(library.optim, name)(model.parameters(), **options), []
    convert = torch.tensor if library is torch else mg.Tensor
    for images, labels in batches:
        optimizer.zero_grad()
        loss = library.nn.CrossEntropyLoss()(model(convert(images)), convert(labels))
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


@every_model
@pytest.mark.parametrize(("name", "options"), OPTIMISERS)
def test_losses_follow_pytorch(make, name, options, batches):
    torch.manual_seed(0)
    ours, theirs = make(mg.nn), make(torch.nn)
    ours.load_state_dict(theirs.state_dict())
    losses = train(mg, ours, batches, name, **options)
    expected = train(torch, theirs, batches, name, **options)
    np.testing.assert_allclose(losses, expected, rtol=0, atol=1e-4)
    assert {p.dtype for p in ours.parameters()} == {np.dtype("float32")}


def assert_same_logits(ours, theirs, images, atol):
    with mg.no_grad(), torch.no_grad():
        logits, expected = ours.eval()(images), theirs.eval()(torch.tensor(images))
    np.testing.assert_allclose(logits.numpy(), expected.numpy(), rtol=0, atol=atol, strict=True)


@every_model
def test_weights_travel_both_ways(make, batches, tmp_path):
    ours, theirs = make(mg.nn), make(torch.nn)
    train(mg, ours, batches[:3], lr=0.1)
    mg.save(ours.state_dict(), tmp_path / "ours.safetensors")
    theirs.load_state_dict(safetensors_torch.load_file(tmp_path / "ours.safetensors"))
    assert_same_logits(ours, theirs, batches[-1][0], 1e-5)

    train(torch, theirs.train(), batches[3:6], lr=0.1)
    safetensors_torch.save_file(theirs.state_dict(), tmp_path / "theirs.safetensors")
    ours.load_state_dict(mg.load(tmp_path / "theirs.safetensors"))
    assert_same_logits(ours, theirs, batches[-1][0], 1e-5)


def resnet18_in_pytorch(weights, x):
    """Straight from the keys of the file, so that it shares no structure with the example."""
    F = torch.nn.functional

    def unit(x, conv, norm, stride):
        kernel = weights[f"{conv}.weight"]
        x = F.conv2d(x, kernel, None, stride, kernel.shape[-1] // 2)
        parts = ("running_mean", "running_var", "weight", "bias")
        return F.batch_norm(x, *(weights[f"{norm}.{part}"] for part in parts))

    x = F.max_pool2d(unit(x, "conv1", "bn1", 2).relu(), 3, 2, 1)
    for block in [f"layer{stage}.{number}" for stage in (1, 2, 3, 4) for number in (0, 1)]:
        shrinks = f"{block}.downsample.0.weight" in weights
        h = unit(x, f"{block}.conv1", f"{block}.bn1", 2 if shrinks else 1).relu()
        if shrinks:
            x = unit(x, f"{block}.downsample.0", f"{block}.downsample.1", 2)
        x = (x + unit(h, f"{block}.conv2", f"{block}.bn2", 1)).relu()
    return F.linear(
        F.adaptive_avg_pool2d(x, 1).flatten(1), weights["fc.weight"], weights["fc.bias"]
    )


def test_resnet18_on_the_published_weights():
    try:
        path = resnet18.fetch(*resnet18.WEIGHTS)
    except Exception as error:  # the hub's client raises many kinds
        pytest.skip(f"the weights of {resnet18.WEIGHTS[0]} cannot be fetched: {error}")
    model, images = resnet18.ResNet18().eval(), mg.randn((2, 3, 224, 224), "float32").numpy()
    model.load_state_dict(mg.load(path))
    with mg.no_grad():
        logits = model(images).numpy()
    expected = resnet18_in_pytorch(safetensors_torch.load_file(path), torch.tensor(images)).numpy()
    np.testing.assert_allclose(logits, expected, rtol=0, atol=1e-3, strict=True)
