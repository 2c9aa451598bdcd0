import numpy as np
import pytest
from numpy.testing import assert_allclose

import minigrad as mg
from minigrad import nn

RNG = np.random.default_rng(0)
IMAGES, LABELS = RNG.standard_normal((4, 1, 6, 6), np.float32), np.array([0, 2, 1, 2])
TOKENS = RNG.integers(5, size=(4, 3))


def cnn():
    features = nn.Conv2d(1, 2, 3), nn.GroupNorm(1, 2), nn.ReLU(), nn.MaxPool2d(2)
    return nn.Sequential(*features, nn.Flatten(), nn.Linear(8, 3))


class Reader(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.lstm = nn.Embedding(5, 4), nn.LSTM(4, 4, batch_first=True)
        self.block = nn.TransformerEncoderLayer(4, 2, 8, dropout=0.0, batch_first=True)
        self.head = nn.Linear(4, 5, bias=False)
        self.head.weight = self.embed.weight

    def forward(self, tokens):
        return self.head(self.block(self.lstm(self.embed(tokens))[0])[:, -1])


@pytest.mark.parametrize(("make", "inputs"), [(cnn, IMAGES), (Reader, TOKENS)])
def test_per_example_gradients_are_those_of_backward(make, inputs):
    mg.manual_seed(0)
    model = make()

    def loss(parameters, x, label):
        logits = mg.functional_call(model, parameters, x[None])
        return nn.functional.cross_entropy(logits, label[None])

    parameters = {name: p.detach() for name, p in model.named_parameters()}
    grads = mg.vmap(mg.grad(loss), (None, 0, 0))(parameters, inputs, LABELS)
    assert all(p.grad is None for p in model.parameters())
    for i in range(4):
        model.zero_grad()
        nn.functional.cross_entropy(model(inputs[i : i + 1]), LABELS[i : i + 1]).backward()
        for name, p in model.named_parameters():
            assert_allclose(grads[name][i], p.grad, atol=1e-5)


def test_an_ensemble_runs_as_one_model():
    models = [cnn() for _ in range(3)]
    states = [model.state_dict() for model in models]
    stacked = {key: np.stack([state[key] for state in states]) for key in states[0]}
    outputs = mg.vmap(lambda state: mg.functional_call(models[0], state, IMAGES))(stacked)
    assert_allclose(outputs, [model(IMAGES).numpy() for model in models], atol=1e-5)


def test_the_module_sees_the_replacements_and_gets_its_own_back():
    class Penalty(nn.Linear):
        def forward(self, *, power):
            return sum((p**power).sum() for p in self.parameters())

    model, weight = Penalty(2, 1), mg.Tensor([[1.0, 3.0]], requires_grad=True)
    own = model.weight
    mg.functional_call(model, [{"weight": weight}, {}], (), {"power": 2}).backward()
    assert weight.grad.tolist() == [[2, 6]] and own.grad is None and model.bias.grad is not None
    with pytest.raises(TypeError, match="power"):
        mg.functional_call(model, {"weight": weight}, ())
    assert model.weight is own


def test_buffers_that_are_given_are_the_ones_updated():
    norm, mean = nn.BatchNorm2d(1, momentum=1.0), mg.zeros(1, "float32")
    mg.functional_call(norm, {"running_mean": mean}, IMAGES)
    assert_allclose(mean, [IMAGES.mean()], atol=1e-6)
    assert not norm.running_mean.any()


@pytest.mark.parametrize(
    ("parameters", "error", "words"),
    [
        ({"head.wieght": 1.0}, KeyError, "no parameter or buffer 'head.wieght'"),
        ({"head.weight": 1.0, "embed.weight": 2.0}, ValueError, "tied"),
        (({"head.weight": 1.0}, {"head.weight": 2.0}), ValueError, "already given"),
        ([mg.ones(2)], TypeError, "named_parameters"),
        ({"head.weight": None}, TypeError, "got None"),
    ],
)
def test_bad_arguments(parameters, error, words):
    with pytest.raises(error, match=words):
        mg.functional_call(Reader(), parameters, TOKENS)
