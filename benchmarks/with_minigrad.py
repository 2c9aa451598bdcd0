"""The work in minigrad, through its public API and with its default settings."""

import numpy as np

import minigrad as mg
from benchmarks.libraries import Job


def _arrays(tensors):
    return [tensor.numpy() for tensor in tensors]


def _image(array, channels_last, requires_grad=False):
    if channels_last:  # Still indexed as NCHW, but lying in memory as a conv layer leaves it.
        array = np.ascontiguousarray(array.transpose(0, 2, 3, 1)).transpose(0, 3, 1, 2)
    return mg.Tensor(array, requires_grad)


def _with_gradients(function, inputs, grad):
    def run():
        for x in inputs:
            x.grad = None
        out = function(*inputs)
        out.backward(grad)
        return out, *(x.grad for x in inputs)

    return Job(run, _arrays)


def training(work, channels_last):
    if channels_last:
        return None
    model, loss_fn = work.model(mg.nn), mg.nn.CrossEntropyLoss()
    model.load_state_dict({**model.state_dict(), **work.weights()})
    optimizer = mg.optim.Adam(model.parameters())
    x, labels = map(mg.Tensor, work.batch())

    def run():
        optimizer.zero_grad()
        loss = loss_fn(model(x), labels)
        loss.backward()
        optimizer.step()
        return [loss]

    return Job(run, _arrays)


def chain(work, channels_last):
    def rounds(x):
        for _ in range(work.rounds):
            x = mg.tanh(x * 1.01 + 0.1)
        return x.sum()

    x = mg.Tensor(work.input(), requires_grad=True)
    return None if channels_last else _with_gradients(rounds, [x], None)


def conv(work, channels_last):
    x, weight, grad = work.arrays()
    options = {"stride": work.stride, "padding": work.size // 2, "groups": work.groups}
    if work.density is not None:
        x, weight, mask = _image(x, channels_last), mg.Tensor(weight), mg.Tensor(work.mask())
        return Job(lambda: [mg.conv2d(x, weight, **options, output_mask=mask)], _arrays)
    inputs = [_image(x, channels_last, True), mg.Tensor(weight, requires_grad=True)]
    return _with_gradients(
        lambda x, weight: mg.conv2d(x, weight, **options), inputs, _image(grad, channels_last)
    )


def pool(work, channels_last):
    (x, grad), function = work.arrays(), getattr(mg, f"{work.kind}_pool2d")
    inputs, grad = [_image(x, channels_last, True)], _image(grad, channels_last)
    return _with_gradients(lambda x: function(x, work.size, work.stride), inputs, grad)


def where(work, channels_last):
    mask = mg.Tensor(work.mask())
    return None if channels_last else Job(lambda: [mg.where(mask)], _arrays)
