"""Costs of Modules: by name, as a summary, and on open sizes."""

import collections
import functools
import tracemalloc

import numpy as np
import pytest

import minigrad as mg
from minigrad import Spec, nn


class Residual(nn.Module):
    def __init__(self, inputs, channels):
        super().__init__()
        self.stride, self.extra = channels // inputs, channels - inputs
        self.body = nn.Sequential(
            nn.Conv2d(inputs, channels, 3, self.stride, 1, bias=False),
            nn.BatchNorm2d(channels),
            nn.ReLU(),
            nn.Conv2d(channels, channels, 3, 1, 1, bias=False),
            nn.BatchNorm2d(channels),
        )

    def forward(self, x):
        shortcut = x[:, :, :: self.stride, :: self.stride]
        return mg.relu(self.body(x) + mg.pad(shortcut, [(0, 0), (0, self.extra), (0, 0), (0, 0)]))


def resnet(units):
    widths = [16] * (units + 1) + [32] * units + [64] * units
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 10)
    return nn.Sequential(nn.Conv2d(3, 16, 3, padding=1), *map(Residual, widths, widths[1:]), *head)


def test_resnet_110_at_a_batch_of_a_million():
    model = resnet(18)
    tracemalloc.start()
    cost = mg.estimate(model, Spec((1_000_000, 3, 32, 32)))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert 2 * cost.macs == 505_775_360 * 1_000_000 and not cost.inaccurate
    assert peak < 10e6
    assert mg.estimate(model, Spec(("N", 3, "H", "W"))).at(N=1_000_000, H=32, W=32) == cost


def test_estimating_changes_no_model():
    model = nn.Sequential(resnet(1), nn.Dropout())
    before = model.state_dict()
    mg.summary(model, Spec((4, 3, 8, 8)))
    mg.estimate(lambda x: model(x).sum().backward() or model.eval(), Spec((4, 3, 8, 8)))
    np.testing.assert_equal(dict(model.state_dict()), dict(before))
    assert model.training and all(p.grad is None for p in model.parameters())


class Caching(nn.Module):
    def __init__(self):
        super().__init__()
        self.masks, self.logs = {}, {"inputs": [], "recent": collections.deque([0], maxlen=1)}

    @functools.cached_property
    def scale(self):
        return mg.full((), 2.0)

    def forward(self, x):
        self.logs["inputs"].append(x)
        self.logs["recent"].append(x)
        return x * self.masks.setdefault(x.shape, mg.ones(x.shape)) * self.scale


def test_no_stand_in_stays_in_a_models_caches():
    layer = Caching()
    model = nn.Sequential(layer, layer)
    for _ in range(2):
        assert mg.estimate(model, Spec((2,))).flops == 8
        assert layer.masks == {} and layer.logs == {"inputs": [], "recent": collections.deque([0])}
    assert model(mg.ones(2)).tolist() == [4, 4] and len(layer.logs["inputs"]) == 2


@pytest.mark.parametrize("phase", ["forward", "backward"])
def test_by_module_nests_and_its_top_level_sums_to_the_whole(phase):
    model, x = resnet(1), mg.ones((2, 3, 8, 8), "float32")
    cost = mg.cost((model(x) ** 2).sum(), phase)
    parts = cost.by_module
    assert parts == mg.estimate(lambda x: (model(x) ** 2).sum(), x, phase=phase).by_module
    assert sum(part.flops for name, part in parts.items() if "." not in name) == cost.flops
    assert parts["1.body.0"].macs == 2 * 64 * 9 * 16 * 16 * (1 if phase == "forward" else 2)
    assert parts["1.body"].flops == sum(parts[f"1.body.{i}"].flops for i in range(5))
    assert parts["1"].flops > parts["1.body"].flops and parts[""].macs == 0


class Halves(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(mg.ones((2, 3), "float32"))

    def forward(self, x):
        return x * self.weight[0] + x * self.weight[1]


class Unrolled(nn.RNNCell):
    def forward(self, x):
        return super().forward(x, super().forward(x, super().forward(x)))


@pytest.mark.parametrize("make", [Halves, lambda: Unrolled(3, 3)], ids=["slices", "cell"])
def test_a_gradient_that_is_put_together_last_counts_to_its_own_module(make):
    model, x = nn.Sequential(nn.Linear(3, 3), make()), mg.ones((2, 3), "float32")

    def step(x):
        model(x).sum().backward()

    expected = mg.estimate(step, x)
    for _ in range(2):  # In the second step the parameters' records are older than all others.
        with mg.Tape() as tape:
            step(x)
        parts = tape.cost().by_module
        assert parts["0"].flops == 42 + 36 + 3  # forward, the weight's gradient, and the bias's
        assert parts == expected.by_module and tape.cost().peak_bytes == expected.peak_bytes


class Odd(nn.Module):
    """Layers that are out of order, called twice, tied, frozen and never called."""

    def __init__(self):
        super().__init__()
        self.unused = nn.Linear(2, 2).requires_grad_(False)
        self.last = nn.Linear(4, 4, bias=False)
        self.cells = nn.ModuleDict({"<lstm>": nn.LSTMCell(3, 4)})
        self.tied = nn.Linear(4, 4, bias=False)
        self.tied.weight = self.last.weight

    def forward(self, x):
        cell = self.cells["<lstm>"]
        return -self.last(self.tied(cell(x, cell(x))[0]))


def test_summary():
    model = Odd()
    summary = mg.summary(model, Spec((2, 3)))
    lstm = summary.cost.by_module["cells"]
    assert [tuple(layer) for layer in summary.layers] == [
        ("cells", "ModuleDict", "", 144, lstm.macs, lstm.flops),
        ("cells.<lstm>", "LSTMCell", "(2, 4), (2, 4), 2 calls", 144, lstm.macs, lstm.flops),
        ("tied", "Linear", "(2, 4)", 16, 32, 64),
        ("last", "Linear", "(2, 4)", 16, 32, 64),
        ("unused", "Linear", "", 6, 0, 0),
        ("(other ops)", "", "", 0, 0, 8),
    ]
    assert summary.parameters == 166 and summary.cost == mg.estimate(model, Spec((2, 3)))
    assert "Trainable parameters: 160" in str(summary) and "  cells.<lstm>" in str(summary)
    assert "cells.&lt;lstm&gt;" in summary._repr_html_()


def test_summary_lists_the_models_own_parameters():
    summary = mg.summary(nn.MultiheadAttention(4, 2), *[Spec((3, 4))] * 3)
    assert [layer.parameters for layer in summary.layers] == [20, 60] and summary.parameters == 80


def test_summary_of_one_layer_with_open_sizes():
    text = str(mg.summary(nn.Conv1d(1, 2, 1, 2), Spec((None, 1, "T"))))
    assert "(?, 2, ceiling(T/2))" in text and "FLOPs = 6*x0_0*ceiling(T/2)" in text
    with pytest.raises(TypeError, match="expected a Module"):
        mg.summary(mg.relu, Spec((2,)))


def attention():
    layer = nn.MultiheadAttention(4, 2, dropout=0.1, batch_first=True)
    return lambda x: layer(x, x, x, attn_mask=mg.triu(mg.ones((x.shape[1],) * 2, bool), 1))


IMAGES, LABELS = Spec(("N", 3, "H", "W"), requires_grad=True), Spec(("N",), "int64")
ROWS, SCORES = Spec(("N", 3), requires_grad=True), Spec(("N", "H"), requires_grad=True)
LAYERS = {
    **{
        name: (getattr(nn, name), IMAGES)
        for name in "ELU GELU LeakyReLU ReLU6 SiLU Softplus Flatten Dropout".split()  # noqa: SIM905
    },
    "conv": (lambda: nn.Conv2d(3, 6, 3, 2, "same", groups=3, padding_mode="reflect"), IMAGES),
    "transposed": (lambda: nn.ConvTranspose2d(3, 4, 3, 2, 1), IMAGES),
    "pool": (lambda: nn.MaxPool2d(3, 2, 1, ceil_mode=True), IMAGES),
    "adaptive pool": (lambda: nn.AdaptiveAvgPool2d((3, None)), IMAGES),
    "batch norm": (lambda: nn.BatchNorm2d(3), IMAGES),
    "batch norm, evaluating": (lambda: nn.BatchNorm2d(3).eval(), IMAGES),
    "layer norm": (lambda: nn.LayerNorm(3), ROWS),
    "GRU": (lambda: nn.GRUCell(3, 4), ROWS),
    "LSTM": (lambda: nn.LSTMCell(3, 4), ROWS),
    "embedding": (lambda: nn.Embedding(5, 4, padding_idx=0), Spec(("N", "H"), "int64")),
    "attention": (attention, Spec(("N", "H", 4))),
    "smoothed": (lambda: nn.CrossEntropyLoss(label_smoothing=0.1), SCORES, LABELS),
    **{
        name: (getattr(nn, name), SCORES, SCORES)
        for name in ("MSELoss", "L1Loss", "BCEWithLogitsLoss", "CrossEntropyLoss")
    },
}


@pytest.mark.parametrize("case", LAYERS.values(), ids=LAYERS)
def test_layers_on_open_sizes_agree_with_real_runs(case):
    layer, specs = case[0](), case[1:]
    bound = mg.estimate(layer, *specs, phase="both")
    for sizes in {"N": 2, "H": 5, "W": 6}, {"N": 3, "H": 9, "W": 4}:
        sizes = {name: n for name, n in sizes.items() if name in specs[0].shape}
        shapes = [[sizes.get(n, n) for n in spec.shape] for spec in specs]
        inputs = [mg.ones(shape, s.dtype, s.requires_grad) for shape, s in zip(shapes, specs)]
        with mg.Tape():
            real = mg.cost(layer(*inputs), "both")
        assert bound.at(**sizes) == real and not real.inaccurate
        assert bound.flops <= real.flops == bound.formula.subs(sizes)


def test_a_shared_layer_counts_in_each_block_that_calls_it():
    shared = nn.Linear(6, 6)
    model = nn.Sequential(nn.Sequential(shared, nn.ReLU()), nn.Sequential(nn.ReLU(), shared))
    x = mg.ones((2, 6), "float32", requires_grad=True)
    for phase, macs in ("forward", 72), ("backward", 144):
        for cost in mg.cost(model(x), phase), mg.estimate(model, x, phase=phase):
            assert [cost.by_module[name].macs for name in ("0", "0.0", "1", "1.1")] == [macs] * 4
    summary = mg.summary(model, x)
    rows = [(row.name, row.parameters, row.macs) for row in summary.layers if row.kind == "Linear"]
    assert rows == [("0.0", 42, 72), ("1.1", 42, 72)] and summary.parameters == 42


def test_summary_ends_with_memory():
    model, x = resnet(1), Spec((64, 3, 32, 32))
    weights = 4 * sum(p.size for p in model.parameters())
    peaks = [mg.estimate(model, x, phase=phase).peak_bytes for phase in ("forward", "both")]
    for line, count in zip(str(mg.summary(model, x)).splitlines()[-3:], [weights, *peaks]):
        assert f": {count:,} bytes" in line
    assert "at least" in str(mg.summary(model[0], Spec(("N", 3, 8, 8)))).splitlines()[-1]


def test_summary_of_a_model_that_cannot_go_backward():
    layer = nn.Linear(3, 2)
    layer.register_forward_hook(lambda _, __, y: mg.op(elementwise=True)(lambda x: x)(y))
    assert "backward rule of <lambda> could not be counted" in str(mg.summary(layer, Spec((2, 3))))
    layer.register_forward_hook(lambda _, __, y: y.shape)
    assert "unknown" in str(mg.summary(layer, Spec((2, 3)))).splitlines()[-1]


def test_summary_to_a_depth():
    model, x = resnet(1), Spec((2, 3, 8, 8))
    whole = mg.summary(model, x)
    for depth in range(4):
        part = mg.summary(model, x, depth=depth)
        assert part.layers == [row for row in whole.layers if row.name.count(".") < depth]
        assert (part.cost, part.parameters) == (whole.cost, whole.parameters)
    for depth, error in (-1, ValueError), (1.0, TypeError), (True, TypeError):
        with pytest.raises(error, match="depth"):
            mg.summary(model, x, depth=depth)


def test_summary_of_batch_norm_in_training_on_one_example():
    model = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.BatchNorm1d(4).eval())
    summary = mg.summary(model, Spec((1, 3)))
    assert [row.output for row in summary.layers] == ["(1, 4)"] * 3 and "eval mode" in str(summary)
    assert [layer.training for layer in model] == [True, True, False]
    assert "eval mode" not in str(mg.summary(model, Spec((2, 3))))
    with pytest.raises(ValueError, match="more than one value"):
        mg.estimate(model, Spec((1, 3)))


def test_buffers_are_counted_once_each():
    model = nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 3))
    assert "buffers" not in repr(mg.summary(model, mg.Spec((2, 3))))
    table = mg.zeros(100_000, "float32")
    for layer in model:
        layer.register_buffer("table", table, persistent=False)
    assert "Memory of the buffers: 400,000 bytes." in repr(mg.summary(model, mg.Spec((2, 3))))


@pytest.mark.parametrize(("frozen", "backward"), [("none", 7350), ("hh", 5015), ("ih", 5475)])
def test_a_gru_costs_what_its_sixteen_small_ops_would(frozen, backward):
    layer = mg.nn.GRU(3, 5)
    for name, parameter in layer.named_parameters():
        parameter.requires_grad = frozen not in name
    total, x = lambda x: layer(x)[0].sum(), mg.Spec((7, 2, 3))
    assert mg.estimate(total, x).flops == 4969
    assert mg.estimate(total, x, phase="backward").flops == backward


@pytest.mark.parametrize("kind", [mg.nn.RNN, mg.nn.GRU, mg.nn.LSTM])
def test_a_recurrent_layer_costs_the_same_in_float16(kind):
    def backward(dtype):
        layer, x = kind(3, 4, dtype=dtype), mg.Spec((5, 2, 3), dtype)
        return mg.estimate(lambda x: layer(x)[0].sum(), x, phase="backward").flops

    assert backward("float16") == backward("float32")


def test_rolling_is_free_both_ways():
    x = mg.Spec((3, 4), requires_grad=True)
    assert mg.estimate(lambda x: mg.roll(x, (1, -5), (0, 1)), x, phase="both").flops == 0
