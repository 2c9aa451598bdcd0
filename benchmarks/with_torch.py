"""The work in eager PyTorch, with its default settings, in either memory format."""

import torch
from torch.nn import functional

from benchmarks.libraries import Job
from minigrad import get_num_threads

torch.set_num_threads(get_num_threads())


def _arrays(tensors):
    return [tensor.detach().numpy().copy() for tensor in tensors]


def _tensor(array, channels_last, requires_grad=False):
    layout = torch.channels_last if channels_last else torch.contiguous_format
    return torch.from_numpy(array).clone(memory_format=layout).requires_grad_(requires_grad)


def _with_gradients(function, inputs, grad):
    def run():
        for x in inputs:
            x.grad = None
        out = function(*inputs)
        out.backward(grad)
        return out, *(x.grad for x in inputs)

    return Job(run, _arrays)


def training(work, channels_last):
    if channels_last and len(work.shape) != 4:
        return None
    model, loss_fn = work.model(torch.nn), torch.nn.CrossEntropyLoss()
    weights = {key: torch.from_numpy(array) for key, array in work.weights().items()}
    model.load_state_dict({**model.state_dict(), **weights})
    if channels_last:
        model.to(memory_format=torch.channels_last)
    optimizer = torch.optim.Adam(model.parameters())
    x, labels = work.batch()
    x, labels = _tensor(x, channels_last), torch.from_numpy(labels)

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
            x = torch.tanh(x * 1.01 + 0.1)
        return x.sum()

    x = _tensor(work.input(), False, requires_grad=True)
    return None if channels_last else _with_gradients(rounds, [x], None)


def conv(work, channels_last):
    def function(x, weight):
        return functional.conv2d(x, weight, None, work.stride, work.size // 2, 1, work.groups)

    x, weight, grad = work.arrays()
    inputs = [_tensor(array, channels_last, work.density is None) for array in (x, weight)]
    if work.density is not None:  # Dense: the mask is applied only to compare the results.
        return Job(lambda: function(*inputs), lambda out: [out.numpy() * work.mask()[:, None]])
    return _with_gradients(function, inputs, _tensor(grad, channels_last))


def pool(work, channels_last):
    (x, grad), function = work.arrays(), getattr(functional, f"{work.kind}_pool2d")
    inputs, grad = [_tensor(x, channels_last, True)], _tensor(grad, channels_last)
    return _with_gradients(lambda x: function(x, work.size, work.stride), inputs, grad)


def where(work, channels_last):
    mask = torch.from_numpy(work.mask())
    return None if channels_last else Job(lambda: [torch.nonzero(mask)], _arrays)
