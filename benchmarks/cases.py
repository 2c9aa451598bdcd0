"""The work that is timed, and its inputs, described without any of the libraries."""

import math
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np


def normal(shape, seed, scale=1.0):
    return scale * np.random.default_rng(seed).standard_normal(shape, np.float32)


@dataclass(frozen=True)
class Training:
    """An Adam step on the cross-entropy. A layer is the name and arguments of an `nn` class."""

    layers: tuple
    shape: tuple

    def model(self, nn):
        return nn.Sequential(*(getattr(nn, name)(**options) for name, options in self.layers))

    def batch(self):
        classes = self.layers[-1][1]["out_features"]
        return normal(self.shape, 0), np.random.default_rng(1).integers(classes, size=self.shape[0])

    def weights(self):
        """The starting values of the conv and linear layers, under their `state_dict` keys."""
        weights = {}
        for index, (name, options) in enumerate(self.layers):
            if name == "Linear":
                shape = options["out_features"], options["in_features"]
            elif name == "Conv2d":
                fan_in, size = options["in_channels"] // options["groups"], options["kernel_size"]
                shape = options["out_channels"], fan_in, size, size
            else:
                continue
            weights[f"{index}.weight"] = normal(shape, 10 + index, math.prod(shape[1:]) ** -0.5)
            if options.get("bias", True):
                weights[f"{index}.bias"] = normal(shape[0], 100 + index, 0.1)
        return weights

    def with_batch(self, size):
        return replace(self, shape=(size, *self.shape[1:]))


@dataclass(frozen=True)
class Chain:
    """Rounds of `x = tanh(x * 1.01 + 0.1)`, and the gradient of the sum."""

    rounds: int

    def input(self):
        return np.linspace(-1, 1, 8)


@dataclass(frozen=True)
class Conv:
    """A padded convolution and both its gradients; with a `density`, forward under a mask."""

    shape: tuple
    filters: int
    size: int
    stride: int = 1
    groups: int = 1
    density: float | None = None

    def arrays(self):
        """The input, the weight and the output's gradient."""
        batch, channels, *sides = self.shape
        weight = normal((self.filters, channels // self.groups, self.size, self.size), 1, 0.1)
        out_shape = batch, self.filters, *(-(-side // self.stride) for side in sides)
        return normal(self.shape, 0), weight, normal(out_shape, 2)

    def mask(self):
        return np.random.default_rng(3).random(self.arrays()[2][:, 0].shape) < self.density


@dataclass(frozen=True)
class Pool:
    """A "max" or "avg" pooling and its gradient."""

    kind: str
    shape: tuple
    size: int
    stride: int

    def arrays(self):
        sides = ((side - self.size) // self.stride + 1 for side in self.shape[2:])
        return normal(self.shape, 0), normal((*self.shape[:2], *sides), 1)


@dataclass(frozen=True)
class Where:
    """The coordinates of the true cells."""

    columns: int
    density: float

    def mask(self):
        return np.random.default_rng(0).random((10, self.columns)) < self.density

    def bytes(self):
        return 10 * self.columns + 16 * int(self.mask().sum())


@dataclass(frozen=True)
class Row:
    name: str
    title: str
    work: object
    target: float | None = None  # PyTorch's time over minigrad's


def _conv(inputs, outputs, size=3, stride=1, groups=1, bias=True):
    options = {"in_channels": inputs, "out_channels": outputs, "kernel_size": size}
    return "Conv2d", options | {
        "stride": stride,
        "padding": size // 2,
        "groups": groups,
        "bias": bias,
    }


def _linear(inputs, outputs):
    return "Linear", {"in_features": inputs, "out_features": outputs}


RELU, FLATTEN, POOL = ("ReLU", {}), ("Flatten", {}), ("MaxPool2d", {"kernel_size": 2})


def cnn(batch, first=16, second=32, size=3):
    features = _conv(1, first, size), RELU, POOL, _conv(first, second, size), RELU, POOL
    return Training((*features, FLATTEN, _linear(second * 49, 10)), (batch, 1, 28, 28))


def mobilenet(batch):
    convs = [_conv(3, 32, bias=False)]
    for inputs, outputs, stride in (32, 64, 1), (64, 128, 2), (128, 128, 1):
        convs.append(_conv(inputs, inputs, 3, stride, groups=inputs, bias=False))
        convs.append(_conv(inputs, outputs, 1, bias=False))
    layers = []
    for conv in convs:
        layers += conv, ("BatchNorm2d", {"num_features": conv[1]["out_channels"]}), ("ReLU6", {})
    head = ("AdaptiveAvgPool2d", {"output_size": 1}), FLATTEN, _linear(128, 10)
    return Training((*layers, *head), (batch, 3, 32, 32))


def mlp(batch, *widths):
    layers = [layer for pair in pairwise(widths) for layer in (_linear(*pair), RELU)]
    return Training(tuple(layers[:-1]), (batch, widths[0]))


def _convolution(name, shape, filters, size, stride=1, target=None):
    """Depthwise if there is no number of `filters`."""
    kind, to = ("conv", f" to {filters}") if filters else ("depthwise", "")
    title = f"{kind} {size}x{size}{f', stride {stride},' * (stride > 1)} on {shape}{to}"
    groups = 1 if filters else shape[1]
    return Row(name, title, Conv(shape, filters or groups, size, stride, groups), target)


def _pooling(name, kind, shape, size=2, target=None):
    title = f"{kind} pool {size}x{size}{', stride 2,' * (size != 2)} on {shape}"
    return Row(name, title, Pool(kind, shape, size, 2), target)


TARGETS = [
    Row("cnn", "Adam step, CNN, batch 64", cnn(64), 1.3),
    Row("mobilenet", "Adam step, MobileNet-style, batch 32", mobilenet(32), 1.3),
    Row("mlp", "Adam step, MLP 784-256-10, batch 128", mlp(128, 784, 256, 10), 1.5),
    Row("tiny-mlp", "Adam step, MLP 2-16-16-2, batch 100", mlp(100, 2, 16, 16, 2), 2.5),
    Row("chain", "100 rounds of tanh on 8 float64s", Chain(100), 1.2),
    _convolution("depthwise", (32, 64, 28, 28), None, 3, target=2),
    _pooling("max-pool", "max", (64, 32, 28, 28), target=2),
    _pooling("avg-pool", "avg", (64, 32, 28, 28), target=2),
    _convolution("conv3", (32, 32, 28, 28), 64, 3, target=1),
    _convolution("conv5", (16, 48, 19, 19), 256, 5, target=1),
    Row(
        "masked", "that 3x3 conv, 25% mask, forward", Conv((32, 32, 28, 28), 64, 3, 1, 1, 0.25), 2.5
    ),
]

NEIGHBOURS = [
    Row("cnn-odd", "Adam step, CNN 1-13-27, 5x5, batch 50", cnn(50, 13, 27, 5)),
    Row("cnn-single", "Adam step, CNN, batch 1", cnn(1)),
    Row("mobilenet-small", "Adam step, MobileNet-style, batch 3", mobilenet(3)),
    Row("mlp-odd", "Adam step, MLP 300-101-53-7, batch 37", mlp(37, 300, 101, 53, 7)),
    Row("mlp-single", "Adam step, MLP 784-256-10, batch 1", mlp(1, 784, 256, 10)),
    Row("mlp-wide", "Adam step, MLP 1024-1024-1024-10, batch 256", mlp(256, *[1024] * 3, 10)),
    _convolution("depthwise-odd", (32, 37, 27, 27), None, 3),
    _convolution("depthwise-strided", (32, 64, 28, 28), None, 5, 2),
    _convolution("depthwise-single", (1, 64, 28, 28), None, 3),
    _pooling("max-pool-odd", "max", (64, 19, 27, 27), 3),
    _pooling("avg-pool-single", "avg", (1, 32, 28, 28)),
    _convolution("conv-odd", (32, 19, 27, 27), 37, 3),
    _convolution("conv-strided", (32, 32, 28, 28), 64, 3, 2),
    _convolution("conv-pointwise", (32, 64, 28, 28), 128, 1),
    _convolution("conv-single", (1, 32, 28, 28), 64, 3),
]

WHERE = [
    Row(f"where-{n}-{percent}", f"(10, {n:,}), {percent}% true", Where(n, percent / 100), target)
    for n, target in [*((10**power, 0.8) for power in range(1, 6)), (10**6, 1.5)]
    for percent in (1, 50, 99)
]
