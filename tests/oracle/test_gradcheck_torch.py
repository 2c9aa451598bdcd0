"""`gradcheck` on PyTorch's own reverse mode."""

from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

import minigrad as mg
from tests.checks.planted import CASES, assert_judged
from tests.checks.wrong_ops import failure

torch = pytest.importorskip("torch")
nn = torch.nn
pytestmark = pytest.mark.filterwarnings("error")


def function(forward, rule):
    class Mine(torch.autograd.Function):
        @staticmethod
        def forward(ctx, *inputs):
            ctx.save_for_backward(*inputs)
            return forward(torch, *(x.detach() for x in inputs))

        @staticmethod
        def backward(ctx, grad):
            return rule(torch, grad, *ctx.saved_tensors)

    return Mine.apply


def sine(factor=1.0):
    return function(lambda xp, x: x.sin(), lambda xp, g, x: (factor * g * x.cos(),))


@pytest.fixture(autouse=True)
def seeded_torch():
    torch.manual_seed(0)


@pytest.mark.filterwarnings("ignore:torch.asarray")
@pytest.mark.parametrize("dtype", [torch.float64, torch.float32])
@pytest.mark.parametrize("name", CASES)
def test_planted_mistakes_are_caught_and_right_code_passes(name, dtype):
    case = CASES[name]
    inputs = tuple(torch.tensor(x, dtype=dtype, requires_grad=True) for x in case.inputs)
    assert_judged(
        case, lambda rule: mg.gradcheck(function(case.forward, rule), inputs, raise_exception=False)
    )


def test_requires_grad_chooses_the_inputs_if_any_has_it():
    def fn(a, b):
        return a * sine(-1)(b)

    a, b = torch.randn(3), torch.randn(3)
    assert "input 'b'" in str(failure(fn, (a, b)))
    assert mg.gradcheck(fn, (a.requires_grad_(), b))
    assert failure(sine(-1), 2 * a).culprit == "Mine"


def test_a_closed_over_input_or_parameter_is_moved_too():
    w = torch.randn(3, requires_grad=True)
    assert mg.gradcheck(lambda _: sine()(w), w) and not failure(lambda _: sine(2)(w), w)
    assert not failure(lambda: sine(2)(w), (), params=[w])


def raising(model):
    return lambda x: {}[model(x)]


def by_forward(holder):
    return lambda x: holder.norm.forward(x)


WRAPPERS = [
    lambda m: m,
    lambda m: lambda x: m(x).sin(),
    lambda m: m[1].forward,
    lambda m: partial(m[1].forward),
    lambda m: by_forward(SimpleNamespace(norm=m[1])),
    raising,
]


@pytest.mark.parametrize("wrapped", WRAPPERS)
def test_tensors_gradients_buffers_and_settings_are_left_as_they_were(wrapped):
    model = nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3), nn.ReLU(inplace=True))
    model[1].bias.requires_grad = False
    x = torch.randn(4, 3, requires_grad=True)
    (model(x) ** 3).sum().backward()
    pending = (model(x) ** 3).sum()
    tensors = [x, *model.parameters(), *model.buffers()]

    def state():
        own = [(t.data_ptr(), t.dtype, t.tolist(), t.requires_grad, id(t.grad)) for t in tensors]
        grads = [t.grad.tolist() for t in tensors if t.grad is not None]
        members = list(map(id, [*model.parameters(), *model.buffers()]))
        return own, grads, members, torch.get_default_dtype(), torch.get_rng_state().tolist()

    before, first_grad = state(), x.grad.clone()
    try:
        assert mg.gradcheck(wrapped(model), x).max_error < 1e-6
    except KeyError:
        assert wrapped is raising
    assert state() == before
    pending.backward()
    torch.testing.assert_close(x.grad, 2 * first_grad)
    assert model[0].weight.grad.dtype == torch.float32


def test_a_modules_parameters_are_checked_from_any_input():
    class Layer(nn.Module):
        def __init__(self):
            super().__init__()
            self.angle = nn.Parameter(torch.randn(3))

        def forward(self, x):
            return x * sine(2)(self.angle)

    model = nn.Sequential(nn.Tanh(), Layer())
    for x in (torch.randn(3), np.ones(3), torch.arange(3)):
        assert "'1.angle'" in str(failure(model, x))
    assert "'1.angle'" in str(failure(lambda x: model(x).sum(), torch.randn(3), params=model))


def test_pytorchs_own_layers_pass():
    cnn = nn.Sequential(nn.Conv2d(1, 2, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten())
    assert mg.gradcheck(cnn, torch.randn(1, 1, 6, 6).relu())
    assert mg.gradcheck(nn.LSTM(2, 2), torch.randn(3, 1, 2))
    assert mg.gradcheck(nn.Embedding(4, 2, sparse=True), torch.tensor([1, 1, 3]))
    assert mg.gradcheck(nn.CrossEntropyLoss(), (torch.randn(3, 4), torch.tensor([0, 3, 1])))
    assert "not deterministic" in str(failure(nn.Dropout(), torch.randn(9)))


def test_float32_constants_and_new_tensors_are_no_obstacle():
    w, x = torch.randn(3, 3), torch.randn(3)
    assert "float32" in str(mg.gradcheck(lambda x: sine()(w @ x), x))
    assert not failure(lambda x: sine(1.05)(w @ x), x)
    assert mg.gradcheck(lambda x: torch.ones(3, 3) @ x.sin(), x).max_error < 1e-7


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_the_grad_mode_does_not_matter(mode):
    with mode():
        assert mg.gradcheck(sine(), torch.randn(3)) and not failure(sine(2), torch.randn(3))


def test_order_2():
    x = torch.randn(3)
    detached = function(lambda xp, x: x.sin(), lambda xp, g, x: (g * x.detach().cos(),))
    assert mg.gradcheck(sine(), x, order=3) and mg.gradcheck(detached, x)
    assert "wrong derivative" in str(failure(detached, x, order=2))


class Caching(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.tables, self.calls = None, {}, torch.zeros(())

    def forward(self, x):
        self.calls += 1
        if self.table is None:
            self.table = torch.ones(x.shape)
            self.register_buffer("extra", torch.ones(x.shape))
        return x * self.table * self.extra * self.tables.setdefault(x.shape, self.table)


def test_a_module_keeps_nothing_that_it_cached():
    layer = Caching()
    for fn in (layer, layer.forward, lambda x: layer(x)):
        assert mg.gradcheck(fn, torch.randn(3))
        assert (layer.table, layer.tables, layer.calls, layer.state_dict()) == (None, {}, 0, {})


def test_a_backward_that_draws_a_new_mask_is_named():
    mask = torch.rand(6) > 0.5
    dropout = function(lambda xp, x: x * mask, lambda xp, g, x: (g * (torch.rand(6) > 0.5),))
    assert "differs from call to call" in str(failure(dropout, torch.randn(6)))


def test_no_result_and_no_parameter_is_passed_over():
    x = torch.randn(3)
    with pytest.raises(TypeError, match="complex"):
        mg.gradcheck(lambda x: (x, 1j * sine(2)(x)), x)
    with pytest.raises(TypeError, match="complex"):
        mg.gradcheck(nn.Linear(3, 1, dtype=torch.cfloat), x)
    assert not failure(lambda x: (x, x.detach().numpy()), x)


def test_padding_idx_is_named():
    assert "padding_idx" in str(failure(nn.Embedding(3, 2, padding_idx=0), torch.tensor([0, 1])))


def test_what_a_backward_raises_is_chained_and_placed():
    broken = function(lambda xp, x: x.sin(), lambda xp, g, x: (g.reshape(7),))
    with pytest.raises(mg.GradcheckError, match=r"Raised at .*g.reshape\(7\)") as caught:
        mg.gradcheck(broken, torch.randn(3))
    assert isinstance(caught.value.__cause__, RuntimeError)
