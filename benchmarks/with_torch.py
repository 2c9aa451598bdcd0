"""The work in eager PyTorch, with fused Adam, and images in both memory formats."""

import sys

import torch

from benchmarks import cases
from benchmarks.race import Job
from minigrad import get_num_threads

torch.set_num_threads(get_num_threads())
F, exp = torch.nn.functional, torch.exp


def split(x, parts):
    return x.chunk(parts, -1)


def causal_attention(*qkv):
    heads_first = (x.transpose(1, 2) for x in qkv)
    return F.scaled_dot_product_attention(*heads_first, is_causal=True).transpose(1, 2)


def last_state(cell, sequence):
    h = None
    for x in sequence:
        h = cell(x, h)
    return h


def value_and_second_derivative(net, t):
    t = t.detach().requires_grad_()
    u = net(t)
    (slope,) = torch.autograd.grad(u.sum(), t, create_graph=True)
    return u, *torch.autograd.grad(slope.sum(), t, create_graph=True)


def _tensor(array, layout=None):
    tensor = torch.from_numpy(array)
    return tensor.clone(memory_format=layout) if array.ndim == 4 else tensor


def _read(tensors):
    return [tensor.detach().numpy().copy() for tensor in tensors]


def _model(work, layout):
    model = work.model(torch.nn)
    weights = {key: torch.from_numpy(array) for key, array in work.weights().items()}
    model.load_state_dict({**model.state_dict(), **weights})
    return model.to(memory_format=layout)


def _training(work, layout):
    lib, model = sys.modules[__name__], _model(work, layout)
    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    batch = [_tensor(array, layout) for array in work.batch()]

    def step():
        optimizer.zero_grad()
        loss = work.loss(lib, model, *batch)
        loss.backward()
        optimizer.step()
        return [loss]

    return Job(step, _read)


def _lone_op(work, layout):
    (layer,), (x, grad) = _model(work, layout), (_tensor(a, layout) for a in work.arrays())
    if isinstance(work, cases.MaskedConv):
        layer.requires_grad_(False)
        return Job(lambda: layer(x), lambda out: [out.numpy() * work.mask()[:, None]])
    inputs = [x.requires_grad_(), *layer.parameters()]

    def both():
        out = layer(x)
        return out, *torch.autograd.grad(out, inputs, grad)

    return Job(both, _read)


def jobs(work):
    layouts = [torch.contiguous_format, torch.channels_last]
    if isinstance(work, cases.Training):
        has_images = work.batch()[0].ndim == 4
        return [_training(work, layout) for layout in (layouts if has_images else layouts[:1])]
    if isinstance(work, cases.LoneOp):
        return [_lone_op(work, layout) for layout in layouts]
    mask = _tensor(work.mask())
    return [Job(lambda: [torch.nonzero(mask)], _read)]
