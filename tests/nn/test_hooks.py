import copy

import pytest

import minigrad as mg
from minigrad import nn


class Scale(nn.Module):
    def forward(self, x, by=2):
        return x * by


def test_a_hook_sees_the_call_until_it_is_removed():
    model, seen = nn.Sequential(Scale(), nn.ReLU()), []
    handle = model[0].register_forward_hook(lambda *call: seen.append(call))
    model(3)
    handle.remove()
    handle.remove()
    assert model(4) == 8 and seen == [(model[0], (3,), 6)]


def test_hooks_replace_values_in_order():
    layer = Scale()
    layer.register_forward_pre_hook(lambda module, args: args[0] + 1)
    layer.register_forward_pre_hook(lambda module, args: (10 * args[0],), prepend=True)
    layer.register_forward_hook(lambda module, args, out: out + args[0])
    layer.register_forward_hook(lambda module, args, out: -out, prepend=True)
    assert layer(1) == -22 + 11 and Scale()(1) == 2


def test_hooks_with_kwargs():
    layer = Scale()
    layer.register_forward_pre_hook(
        lambda m, args, kw: (args, {"by": kw["by"] + 1}), with_kwargs=True
    )
    layer.register_forward_hook(lambda m, args, kw, out: (out, kw), with_kwargs=True)
    assert layer(2, by=4) == (10, {"by": 5})
    layer.register_forward_pre_hook(lambda m, args, kw: args, with_kwargs=True)
    with pytest.raises(TypeError, match=r"\(args, kwargs\)"):
        layer(2, by=4)


def test_only_always_call_hooks_run_after_an_error():
    layer, seen = Scale(), []
    layer.register_forward_hook(lambda m, args, out: seen.append("plain"))
    layer.register_forward_hook(lambda m, args, out: seen.append(out), always_call=True)
    with pytest.raises(TypeError):
        layer(None)
    layer(1)
    assert seen == [None, "plain", 2]


def test_a_hook_may_remove_itself():
    layer = Scale()
    handle = layer.register_forward_hook(lambda *call: handle.remove())
    layer.register_forward_hook(lambda m, args, out: -out)
    assert layer(1) == layer(1) == -2


def test_a_hooks_work_is_differentiated_and_counted():
    layer, x = nn.ReLU(), mg.ones(5, requires_grad=True)
    with layer.register_forward_hook(lambda m, args, out: 3 * out):
        layer(x).sum().backward()
        assert mg.estimate(layer, mg.Spec((5,))).flops == 10
    assert x.grad.tolist() == [3] * 5 and mg.estimate(layer, mg.Spec((5,))).flops == 5


def test_a_copy_has_hooks_of_its_own():
    layer = Scale()
    with layer.register_forward_hook(lambda module, args, out: module):
        twin = copy.deepcopy(layer)
    assert twin(1) is twin and layer(1) == 2
