"""The work that is timed, defined once for all the libraries.

A model is a tuple of layers, named as in PyTorch's `nn`, and a loss function. That function gets
`lib`, the `with_*` module of one library, and `net`, the layers as that library's Sequential.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

import minigrad as mg

SYMBOLS = 65


def normal(shape, seed=0, scale=1.0):
    return scale * np.random.default_rng(seed).standard_normal(shape, np.float32)


def integers(high, shape, seed=1):
    return np.random.default_rng(seed).integers(high, size=shape)


class Layer:
    """The name of an `nn` class, and the arguments to make it with."""

    def __init__(self, name, *args, **options):
        self.name, self.args, self.options = name, args, options


def build(nn, layers):
    if isinstance(layers, Layer):
        return getattr(nn, layers.name)(*layers.args, **layers.options)
    return nn.Sequential(*(build(nn, layer) for layer in layers))


@dataclass
class Network:
    layers: tuple  # Layers; a nested tuple is a nested Sequential

    def model(self, nn):
        return build(nn, self.layers)

    def weights(self):
        """The starting values of the parameters, under their `state_dict` keys."""
        weights = {}
        for seed, (key, parameter) in enumerate(self.model(mg.nn).named_parameters(), 10):
            shape = parameter.shape
            scale = math.prod(shape[1:]) ** -0.5 if len(shape) > 1 else 0.1
            weights[key] = normal(shape, seed, scale)
            if len(shape) == 1 and key.endswith("weight"):  # the gain of a normalisation
                weights[key] += 1
        return weights


@dataclass
class Training(Network):
    """An Adam step, with the default settings, on `loss(lib, net, *batch())`."""

    loss: Callable
    arrays: tuple
    draws: bool = False  # random numbers, which differ between the libraries

    def batch(self):
        return self.arrays


@dataclass
class LoneOp(Network):
    """One layer, forward and backward, on images of this shape."""

    shape: tuple

    def arrays(self):
        """The input and the output's gradient. No two inputs tie for a pool's maximum."""
        values = np.linspace(-1, 1, math.prod(self.shape), dtype=np.float32)
        x = np.random.default_rng(0).permutation(values).reshape(self.shape)
        with mg.use_kernels("numpy"):  # so that a peer's process never loads Numba
            return x, normal(self.model(mg.nn)(x).shape, 1)


@dataclass
class MaskedConv(LoneOp):
    """Forward only. The peers compute every position, and are masked only to compare results."""

    density: float

    def mask(self):
        return np.random.default_rng(2).random((self.shape[0], *self.shape[2:])) < self.density


@dataclass
class Where:
    """The coordinates of the true cells."""

    shape: tuple
    density: float

    def mask(self):
        return np.random.default_rng(2).random(self.shape) < self.density


RELU, TANH, FLATTEN = Layer("ReLU"), Layer("Tanh"), Layer("Flatten")
GLOBAL_POOL = Layer("AdaptiveAvgPool2d", 1)


def linear(inputs, outputs):
    return Layer("Linear", inputs, outputs)


def dense(widths, activation=RELU):
    return tuple(layer for pair in pairwise(widths) for layer in (linear(*pair), activation))[:-1]


def conv(inputs, outputs, size=3, stride=1, **options):
    return Layer("Conv2d", inputs, outputs, size, stride, size // 2, **options)


def conv_norm(inputs, outputs, size=3, stride=1, groups=1):
    convolution = conv(inputs, outputs, size, stride, groups=groups, bias=False)
    return convolution, Layer("BatchNorm2d", outputs)


def classifier_loss(lib, net, x, labels):
    return lib.F.cross_entropy(net(x), labels)


def classifier(layers, shape, loss=classifier_loss):
    classes = layers[-1].args[1]
    return Training(layers, loss, (normal(shape), integers(classes, shape[0])))


def mlp(batch, *widths):
    return classifier(dense(widths), (batch, widths[0]))


def cnn(batch, first=16, second=32, size=3):
    pool = Layer("MaxPool2d", 2)
    features = conv(1, first, size), RELU, pool, conv(first, second, size), RELU, pool
    return classifier((*features, FLATTEN, linear(second * 49, 10)), (batch, 1, 28, 28))


def mobilenet(batch):
    convs = [conv_norm(3, 32)]
    for inputs, outputs, stride in (32, 64, 1), (64, 128, 2), (128, 128, 1):
        convs += conv_norm(inputs, inputs, 3, stride, inputs), conv_norm(inputs, outputs, 1)
    layers = [(*pair, Layer("ReLU6")) for pair in convs]
    return classifier((*layers, GLOBAL_POOL, FLATTEN, linear(128, 10)), (batch, 3, 32, 32))


def resnet_loss(lib, net, x, labels):
    *stages, pool, flatten, head = net
    for entry, residual in stages:
        x = entry(x)
        x = lib.F.relu(x + residual(x))
    return lib.F.cross_entropy(head(flatten(pool(x))), labels)


def resnet(batch):
    def stage(inputs, width, stride):
        entry = *conv_norm(inputs, width, 3, stride), RELU
        return entry, (*conv_norm(width, width), RELU, *conv_norm(width, width))

    layers = stage(3, 16, 1), stage(16, 32, 2), GLOBAL_POOL, FLATTEN, linear(32, 10)
    return classifier(layers, (batch, 3, 32, 32), resnet_loss)


def pinn_loss(lib, net, t):
    u, curvature = lib.value_and_second_derivative(net, t)
    return ((curvature + u - t) ** 2).mean()


def pinn(points):
    t = np.linspace(-1, 1, points, dtype=np.float32)[:, None]
    return Training(dense((1, 32, 32, 1), TANH), pinn_loss, (t,))


def gpt_loss(lib, net, tokens, labels, places):
    symbols, positions, *blocks, head = net
    x = symbols(tokens) + positions(places)  # (N, T, width)
    for project, merge, feed_forward in blocks:
        q, k, v = (a.reshape(*tokens.shape, 4, -1) for a in lib.split(project(x), 3))
        x = x + merge(lib.causal_attention(q, k, v).reshape(x.shape))  # q is (N, T, heads, -1)
        x = x + feed_forward(x)
    return lib.F.cross_entropy(head(x).reshape(-1, SYMBOLS), labels)


def text(batch, length):
    return integers(SYMBOLS, (batch, length), 0), integers(SYMBOLS, batch * length)


def gpt(batch, length, width=64):
    norm = Layer("LayerNorm", width)
    feed_forward = norm, *dense((width, 4 * width, width), Layer("GELU"))
    block = (norm, linear(width, 3 * width)), linear(width, width), feed_forward
    tables = Layer("Embedding", SYMBOLS, width), Layer("Embedding", length, width)
    layers = *tables, block, block, (norm, linear(width, SYMBOLS))
    return Training(layers, gpt_loss, (*text(batch, length), np.arange(length)))


def encoder_loss(lib, net, x, labels):
    *layers, head = net
    for layer in layers:
        x = layer(x)
    return lib.F.cross_entropy(head(x.mean(1)), labels)


def encoder(batch, length, dropout, width=64):
    layer = Layer("TransformerEncoderLayer", width, 4, 4 * width, dropout, batch_first=True)
    work = classifier((layer, layer, linear(width, 10)), (batch, length, width), encoder_loss)
    return replace(work, draws=dropout > 0)


def lstm_loss(lib, net, tokens, labels):
    symbols, recurrent, head = net
    states, _ = recurrent(symbols(tokens.T))  # (T, N, width)
    return lib.F.cross_entropy(head(states).reshape(-1, SYMBOLS), labels)


def lstm(batch, length):
    layers = Layer("Embedding", SYMBOLS, 64), Layer("LSTM", 64, 128), linear(128, SYMBOLS)
    return Training(layers, lstm_loss, text(batch, length))


def gru_loss(lib, net, x, labels):
    cell, head = net
    return lib.F.cross_entropy(head(lib.last_state(cell, x)), labels)


def gru(batch, length):
    layers = Layer("GRUCell", 16, 64), linear(64, 10)
    return Training(layers, gru_loss, (normal((length, batch, 16)), integers(10, batch)))


def vae_loss(lib, net, x, noise):
    encoder, decoder = net
    mean, log_variance = lib.split(encoder(x), 2)
    logits = decoder(mean + lib.exp(0.5 * log_variance) * noise)
    divergence = 0.5 * (mean**2 + lib.exp(log_variance) - 1 - log_variance).sum()
    mismatch = lib.F.binary_cross_entropy_with_logits(logits, x, reduction="sum")
    return (mismatch + divergence) / x.shape[0]


def vae(batch):
    """The noise is an input, so that every library sees the same."""
    pixels = np.random.default_rng(0).random((batch, 784), np.float32)
    layers = dense((784, 256, 2 * 16)), dense((16, 256, 784))
    return Training(layers, vae_loss, (pixels, normal((batch, 16), 1)))


MODELS = {  # name: (title, work)
    "tiny-mlp": ("MLP 2-16-16-2, batch 100", mlp(100, 2, 16, 16, 2)),
    "pinn": ("PINN 1-32-32-1, 128 points", pinn(128)),
    "mlp": ("MLP 784-256-10, batch 128", mlp(128, 784, 256, 10)),
    "cnn": ("CNN, batch 64", cnn(64)),
    "cnn-1": ("CNN, batch 1", cnn(1)),
    "resnet": ("ResNet, batch 32", resnet(32)),
    "gpt": ("GPT, 16 sequences of 64", gpt(16, 64)),
    "lstm": ("LSTM, 32 sequences of 50", lstm(32, 50)),
    "encoder": ("encoder, 16 sequences of 64", encoder(16, 64, 0.0)),
    "encoder-dropout": ("that encoder, with dropout of 0.1", encoder(16, 64, 0.1)),
    "mlp-odd": ("MLP 300-101-53-7, batch 37", mlp(37, 300, 101, 53, 7)),
    "cnn-odd": ("CNN 1-13-27, 5x5, batch 50", cnn(50, 13, 27, 5)),
    "mlp-4": ("MLP 784-256-10, batch 4", mlp(4, 784, 256, 10)),
    "gpt-small": ("GPT, 2 sequences of 23", gpt(2, 23)),
    "mobilenet": ("MobileNet-style, batch 3", mobilenet(3)),
    "vae": ("VAE 784-256-16, batch 64", vae(64)),
    "gru": ("loop over GRUCell, 16 sequences of 30", gru(16, 30)),
}

OPS = {
    "conv": ("conv 3x3 on (32, 32, 28, 28) to 64", LoneOp((conv(32, 64),), (32, 32, 28, 28))),
    "conv-masked": (
        "that conv, 25% mask, forward",
        MaskedConv((conv(32, 64),), (32, 32, 28, 28), 0.25),
    ),
    "depthwise": (
        "depthwise 3x3 on (32, 64, 28, 28)",
        LoneOp((conv(64, 64, groups=64),), (32, 64, 28, 28)),
    ),
    "max-pool": (
        "max pool 2x2 on (64, 32, 28, 28)",
        LoneOp((Layer("MaxPool2d", 2),), (64, 32, 28, 28)),
    ),
    "avg-pool": (
        "avg pool 2x2 on (64, 32, 28, 28)",
        LoneOp((Layer("AvgPool2d", 2),), (64, 32, 28, 28)),
    ),
    "where-small": ("`where` on (10, 10), 50% true", Where((10, 10), 0.5)),
    "where-sparse": ("`where` on (10, 100000), 1% true", Where((10, 100_000), 0.01)),
    "where-dense": ("`where` on (10, 100000), 50% true", Where((10, 100_000), 0.5)),
}
