"""Each layer beside PyTorch's: arguments, initialisation, state, values and gradients."""

import functools
import inspect

import numpy as np
import pytest

import minigrad as mg
from minigrad import nn
from tests.nn.layer_cases import CASES, floats, later

torch = pytest.importorskip("torch")
typing_extensions = pytest.importorskip("typing_extensions")  # PyTorch depends on it


def assert_close(ours, theirs):
    assert str(theirs.dtype) == f"torch.{ours.dtype}"
    ours = ours.numpy() if isinstance(ours, mg.Tensor) else ours
    np.testing.assert_allclose(ours, theirs.detach().numpy(), rtol=1e-4, atol=1e-5, strict=True)


def assert_same_function(ours, theirs, arrays, our_weights=(), their_weights=()):
    """Both take inputs and give a list of outputs, whose values and gradients are compared."""
    xs = [mg.Tensor(a, requires_grad=a.dtype.kind == "f") for a in arrays]
    ts = [torch.tensor(a, requires_grad=a.dtype.kind == "f") for a in arrays]
    our_sum = their_sum = 0
    for out, expected in zip(ours(xs), theirs(ts), strict=True):
        assert_close(out, expected)
        direction = mg.randn(out.shape, "float32").numpy()
        our_sum = our_sum + (out * direction).sum()
        their_sum = their_sum + (expected * torch.tensor(direction)).sum()
    our_sum.backward()
    their_sum.backward()
    for x, t in zip([*xs, *our_weights], [*ts, *their_weights], strict=True):
        if t.requires_grad:
            assert_close(x.grad, t.grad)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.layer)
def test_values_gradients_and_state(case):
    torch.manual_seed(0)
    ours, theirs = case.build(), case.build(torch.nn, torch.tensor)
    for parameter in theirs.parameters():
        torch.nn.init.normal_(parameter, std=0.5)
    assert list(ours.state_dict()) == list(theirs.state_dict())
    ours.load_state_dict(theirs.state_dict(keep_vars=True))
    for training in (True, True, False):
        assert_same_function(
            lambda xs: case.call(ours, xs),
            lambda ts: case.call(theirs, ts, torch.tensor),
            case.inputs,
            ours.train(training).parameters(),
            theirs.train(training).parameters(),
        )
        for key, array in ours.state_dict().items():
            assert_close(array, theirs.state_dict()[key])


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"is_causal": True},
        {"scale": 0.3},
        {"attn_mask": later(5, 4)},
        {"attn_mask": floats(3, 1, 4)},
    ],
)
def test_scaled_dot_product_attention(options):
    converted = {k: torch.tensor(v) if k == "attn_mask" else v for k, v in options.items()}
    assert_same_function(
        lambda xs: [nn.functional.scaled_dot_product_attention(*xs, **options)],
        lambda ts: [torch.nn.functional.scaled_dot_product_attention(*ts, **converted)],
        [floats(2, 3, 5, 6), floats(2, 3, 4, 6), floats(2, 3, 4, 7)],
    )


@pytest.mark.parametrize(("mode", "rank"), [("nearest", 1), ("nearest", 2), ("linear", 1)])
def test_interpolate_reads_the_same_cells_at_every_size(mode, rank):
    for n in range(1, 30):
        x = floats(1, 1, *[n] * rank)
        sizes = [{"size": size} for size in range(1, 50)]
        for options in sizes + [{"scale_factor": k / 10} for k in range(1, 35) if n * k >= 11]:
            theirs = torch.nn.functional.interpolate(torch.tensor(x), mode=mode, **options)
            assert_close(nn.functional.interpolate(x, mode=mode, **options), theirs)


@pytest.mark.parametrize(
    ("name", "args", "arrays"),
    [
        ("adaptive_max_pool2d", [(2, 3)], [floats(2, 5, 7).round()]),
        ("hardswish", [], [np.float32([-3, 0, 3])]),
        ("hardsigmoid", [], [np.float32([-3, 0, 3])]),
        ("prelu", [], [np.float32([-1, 0, 1]), np.float32([0.5])]),
        ("huber_loss", ["none"], [np.float32([-1, 0, 1, 1e30]), np.zeros(4, "f")]),
        ("normalize", [], [np.zeros((1, 3), "f")]),
        ("cosine_similarity", [], [np.zeros((1, 3), "f"), floats(1, 3)]),
    ],
)
def test_ties_and_corners(name, args, arrays):
    assert_same_function(
        lambda xs: [getattr(nn.functional, name)(*xs, *args)],
        lambda ts: [getattr(torch.nn.functional, name)(*ts, *args)],
        arrays,
    )


@pytest.mark.parametrize("name", ["binary_cross_entropy", "kl_div"])
def test_losses_of_certain_outcomes(name):
    targets = np.float32([0, 1, 0, 1, 1, 0.5])
    assert_same_function(
        lambda xs: [getattr(nn.functional, name)(*xs, targets, reduction="none")],
        lambda ts: [
            getattr(torch.nn.functional, name)(*ts, torch.tensor(targets), reduction="none")
        ],
        [np.float32([0, 0, 1, 1, 1e-20, 0])],
    )


@pytest.mark.parametrize(
    "name",
    sorted({case.layer for case in CASES} - {"Identity", "Sigmoid", "Tanh", "cosine_similarity"}),
)
def test_arguments_have_the_same_order_and_defaults(name):
    def arguments(library):
        layer = getattr(library.functional if name.islower() else library, name)
        if library is torch.nn and name in (
            "RNN",
            "GRU",
            "LSTM",
        ):  # these take *args, and declare them in an overload
            layer = functools.partial(typing_extensions.get_overloads(layer.__init__)[0], None)
        found = inspect.signature(layer).parameters.values()
        found = [p for p in found if p.name[0] != "_" and p.name not in ("data_format", "out")]
        return [(p.name, getattr(p.default, "__name__", p.default)) for p in found]

    # None counts numeric padding as True does, and leaves room for "SAME" not to be counted.
    ours = [(key, True if key == "count_include_pad" else value) for key, value in arguments(nn)]
    theirs = arguments(torch.nn)
    assert ours == theirs + [("divisor_override", None)] * (name == "AvgPool1d")


def assert_same_distribution(ours, theirs):
    levels = [0.02, 0.25, 0.5, 0.75, 0.98]
    theirs = theirs.detach().numpy()
    np.testing.assert_allclose(
        np.quantile(ours, levels), np.quantile(theirs, levels), atol=0.25 * theirs.std()
    )


@pytest.mark.parametrize(
    "make",
    [
        lambda nn: nn.Linear(20, 3000),
        lambda nn: nn.Conv2d(8, 3000, (2, 3), groups=2),
        lambda nn: nn.ConvTranspose2d(4, 3000, 2, groups=2),
        lambda nn: nn.Embedding(100, 100),
        lambda nn: nn.LSTMCell(9, 700),
        lambda nn: nn.GRUCell(9, 700),
        lambda nn: nn.LSTM(9, 700, proj_size=5),
        lambda nn: nn.MultiheadAttention(64, 4),
        lambda nn: nn.MultiheadAttention(64, 4, kdim=200),
        lambda nn: nn.Transformer(512, 2, 1, 1, 2000),
        lambda nn: nn.ConvTranspose1d(4, 3000, 2, groups=2),
        lambda nn: nn.PReLU(3),
        lambda nn: nn.GroupNorm(1, 3),
        lambda nn: nn.InstanceNorm2d(3, affine=True, track_running_stats=True),
        lambda nn: nn.RMSNorm(3),
        lambda nn: nn.BatchNorm2d(3),
        lambda nn: nn.LayerNorm(3),
    ],
)
def test_layers_start_from_the_same_distribution(make):
    torch.manual_seed(0)
    ours = make(nn).state_dict()
    for key, tensor in make(torch.nn).state_dict().items():
        assert_same_distribution(ours[key], tensor)


@pytest.mark.parametrize(
    ("name", "args"),
    [
        *[("uniform_", (-1, 3)), ("normal_", (1, 2)), ("constant_", (3,)), ("orthogonal_", (2,))],
        *[("xavier_uniform_", (2,)), ("xavier_normal_", ()), ("kaiming_uniform_", (5**0.5,))],
        *[("kaiming_normal_", (0, "fan_out", "relu")), ("kaiming_normal_", (0, "fan_in", "tanh"))],
    ],
)
def test_initialisers(name, args):
    torch.manual_seed(0)
    ours = getattr(nn.init, name)(mg.zeros((200, 20, 3)), *args)
    theirs = getattr(torch.nn.init, name)(torch.zeros(200, 20, 3), *args)
    assert_same_distribution(ours.numpy(), theirs)
    assert ours.numpy().std() == pytest.approx(theirs.std().item(), rel=0.03)
