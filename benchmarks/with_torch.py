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


def _tensor(array, device, layout=None):
    tensor = torch.from_numpy(array).to(device)
    return tensor.clone(memory_format=layout) if array.ndim == 4 else tensor


def _read(tensors):
    return [tensor.detach().cpu().numpy().copy() for tensor in tensors]


def _model(work, device, layout):
    model = work.model(torch.nn)
    weights = {key: torch.from_numpy(array) for key, array in work.weights().items()}
    model.load_state_dict({**model.state_dict(), **weights})
    return model.to(device).to(memory_format=layout)


def _training(work, device, layout, as_graph):
    lib, model = sys.modules[__name__], _model(work, device, layout)
    optimizer = torch.optim.Adam(model.parameters(), fused=True, capturable=as_graph)
    batch = [_tensor(array, device, layout) for array in work.batch()]

    def step():
        optimizer.zero_grad()
        loss = work.loss(lib, model, *batch)
        loss.backward()
        optimizer.step()
        return [loss]

    return Job(_captured(step, model, optimizer) if as_graph else step, _read)


def _captured(step, model, optimizer):
    """As a CUDA graph. Its warm-up is then undone, so that it starts where the others do."""
    start = {key: tensor.clone() for key, tensor in model.state_dict().items()}
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(3):
            step()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    optimizer.zero_grad()
    with torch.cuda.graph(graph):
        results = step()
    model.load_state_dict(start)
    for state in optimizer.state.values():
        for tensor in state.values():
            tensor.zero_()

    def replay(keeps_alive=step):
        graph.replay()
        return results

    return replay


def _lone_op(work, device, layout):
    (layer,), (x, grad) = (
        _model(work, device, layout),
        (_tensor(a, device, layout) for a in work.arrays()),
    )
    if isinstance(work, cases.MaskedConv):
        layer.requires_grad_(False)
        return Job(lambda: layer(x), lambda out: [out.cpu().numpy() * work.mask()[:, None]])
    inputs = [x.requires_grad_(), *layer.parameters()]

    def both():
        out = layer(x)
        return out, *torch.autograd.grad(out, inputs, grad)

    return Job(both, _read)


def jobs(work, device="cpu", as_graph=False):
    layouts = [torch.contiguous_format, torch.channels_last]
    if isinstance(work, cases.Training):
        has_images = work.batch()[0].ndim == 4
        return [
            _training(work, device, layout, as_graph)
            for layout in (layouts if has_images else layouts[:1])
        ]
    if isinstance(work, cases.LoneOp):
        return [_lone_op(work, device, layout) for layout in layouts]
    mask = _tensor(work.mask(), device)
    return [Job(lambda: [torch.nonzero(mask)], _read)]
