"""The work in minigrad, through its public API and with its default settings."""

import sys
from functools import partial

import minigrad as mg
from benchmarks import cases
from benchmarks.race import Job

F, exp = mg.nn.functional, mg.exp


def split(x, parts):
    return mg.split(x, parts, axis=-1)


def causal_attention(*qkv):
    heads_first = (x.swapaxes(1, 2) for x in qkv)
    return F.scaled_dot_product_attention(*heads_first, is_causal=True).swapaxes(1, 2)


def last_state(cell, sequence):
    h = None
    for x in sequence:
        h = cell(x, h)
    return h


def value_and_second_derivative(net, t):
    def total(t):
        u = net(t)
        return u.sum(), u

    def total_slope(t):
        slope, u = mg.grad(total, has_aux=True)(t)
        return slope.sum(), u

    curvature, u = mg.grad(total_slope, has_aux=True)(t)
    return u, curvature


def _model(work, device):
    model = work.model(mg.nn).to(device)
    model.load_state_dict({**model.state_dict(), **work.weights()})
    return model


def make_step(work, device="cpu"):
    """The plain training step of a new model, and its arguments. `work` may be a row's name.

    For example, `step, batch = make_step("gpt")`, then `step(*batch)` or `mg.jit(step)(*batch)`.
    """
    work = cases.MODELS[work][1] if isinstance(work, str) else work
    lib, model, loss_fn = sys.modules[__name__], _model(work, device), work.loss
    optimizer = mg.optim.Adam(model.parameters())

    def step(*batch):
        optimizer.zero_grad()
        loss = loss_fn(lib, model, *batch)
        loss.backward()
        optimizer.step()
        return loss

    return step, [mg.Tensor(array, device=device) for array in work.batch()]


def _channels_last(array, device):
    """Still indexed as NCHW, but lying in memory as a conv layer leaves it."""
    return mg.Tensor(array.transpose(0, 2, 3, 1).copy(), device=device).transpose(0, 3, 1, 2)


def _lone_op(work, layout, device):
    (layer,), (x, grad) = _model(work, device), (layout(a, device=device) for a in work.arrays())
    tensor = partial(mg.Tensor, device=device)

    @mg.no_grad()
    def masked(x, mask):
        return [layer(x, output_mask=mask)]

    if isinstance(work, cases.MaskedConv):
        return masked, [tensor(x), tensor(work.mask())]
    x = tensor(x, requires_grad=True)
    inputs = [x, *layer.parameters()]

    def both(grad):
        for tensor in inputs:
            tensor.grad = None
        out = layer(x)
        out.backward(grad)
        return [out.detach(), *(tensor.grad for tensor in inputs)]

    return both, [tensor(grad)]


def _read(result):
    return [tensor.numpy() for tensor in (result if isinstance(result, list) else [result])]


def jobs(work, jit=False, device="cpu"):
    if isinstance(work, cases.Training):
        calls = [make_step(work, device)]
    elif isinstance(work, cases.LoneOp):
        calls = [_lone_op(work, layout, device) for layout in (mg.Tensor, _channels_last)]
    else:  # The shape of the result depends on the data, so it cannot be jitted.
        calls = [] if jit else [(mg.where, [mg.Tensor(work.mask(), device=device)])]
    return [Job(partial(mg.jit(fn) if jit else fn, *args), _read) for fn, args in calls]
