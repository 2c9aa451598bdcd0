"""`peak_bytes`: by hand, against tracemalloc, and the same from shapes as from a run."""

import gc
import tracemalloc

import numpy as np
import pytest

import minigrad as mg
from examples.resnet18 import BasicBlock
from examples.transformer import Transformer
from minigrad import Spec, nn
from minigrad.autograd.op import Op
from tests.costs.test_layers import Residual
from tests.nn.layer_cases import CASES, RANDOM_CASES, training

X = Spec((10, 25), requires_grad=True)  # 1,000 bytes


@pytest.mark.parametrize(
    ("fn", "forward", "both"),
    [
        (lambda x: x.T[1:], 0, 1960),  # views are free; then a seed, and the input's gradient
        (lambda x: 1 - (1 - (1 - x)), 2000, 3000),  # nothing is saved; the result and two gradients
        (lambda x: mg.exp(mg.exp(mg.exp(x))), 2000, 5000),  # three saved, and two gradients
        (lambda x: [-x, -x, -x], 3000, 7000),
        (lambda x: -((-x)[:1]), 1100, 2100),  # a slice holds the whole
        (lambda x: x.T.reshape(-1), 1000, 2000),  # this one has to copy
        (lambda x: x @ np.ones((25, 1), "float32"), 40, 1080),  # its rule transposes a saved array
        (lambda x: (-x).astype("float64"), 3000, 5000),
    ],
)
def test_by_hand(fn, forward, both):
    assert [mg.estimate(fn, X, phase=p).peak_bytes for p in ("forward", "both")] == [forward, both]


def test_dropout_holds_its_mask_and_pooling_its_winners():
    assert mg.estimate(lambda x: nn.functional.dropout(x).sum(), X).peak_bytes == 2000
    assert mg.estimate(lambda x: mg.max_pool1d(x[None], 5), X).peak_bytes == 200 + 50


def mlp():
    layers = [layer for _ in range(3) for layer in (nn.Linear(256, 256), nn.ReLU())]
    return nn.Sequential(*layers, nn.Linear(256, 10)), mg.randn((512, 256), "float32")


def residual():
    blocks = Residual(16, 16), Residual(16, 32), Residual(32, 32)
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(32, 10)
    model = nn.Sequential(nn.Conv2d(3, 16, 3, padding=1), *blocks, *head)
    return model, mg.randn((16, 3, 24, 24), "float32")


def transformer():
    return Transformer(65), mg.randint(65, shape=(16, 48))


def traced_peak(fn, monkeypatch):
    """tracemalloc's peak, taken as each op and each rule returns: its scratch is gone by then."""
    held = []

    def sampled(method):
        def run(*args):
            result = method(*args)
            held.append(tracemalloc.get_traced_memory()[0])
            return result

        return run

    with monkeypatch.context() as patch, mg.use_kernels("numpy"):
        fn()  # so that caches are full
        patch.setattr(Op, "run", sampled(Op.run))
        patch.setattr(Op, "run_backward", sampled(Op.run_backward))
        gc.collect()
        tracemalloc.start()
        try:
            fn()
        finally:
            tracemalloc.stop()
    return max(held)


@pytest.mark.parametrize("phase", ["forward", "both"])
@pytest.mark.parametrize("make", [mlp, residual, transformer])
def test_it_is_what_a_run_takes(make, phase, monkeypatch):
    mg.manual_seed(0)
    model, x = make()

    def loss(x):
        return model(x).mean()

    def both():
        model.zero_grad()
        loss(x).backward()

    run = both if phase == "both" else mg.no_grad()(lambda: loss(x))
    peak = mg.estimate(loss, x, phase=phase).peak_bytes
    assert peak == pytest.approx(traced_peak(run, monkeypatch), rel=0.2)
    with mg.use_kernels("numpy"):
        with mg.Tape() as tape:
            run()
        assert peak == tape.cost().peak_bytes == mg.cost(loss(x), phase).peak_bytes


def test_a_variable_that_outlives_its_last_use_costs_a_run_that_array_more(monkeypatch):
    block, x = BasicBlock(16, 16, 1), mg.randn((16, 16, 24, 24), "float32")  # it names its `h`
    measured = traced_peak(mg.no_grad()(lambda: block(x)), monkeypatch)
    assert mg.estimate(block, x).peak_bytes + x.data.nbytes == pytest.approx(measured, rel=0.02)


def test_a_module_uses_its_arguments_until_it_returns():
    inner = nn.Sequential(nn.Tanh(), nn.Tanh())
    assert mg.estimate(nn.Sequential(nn.Tanh(), *inner), X).peak_bytes == 2000
    assert mg.estimate(nn.Sequential(nn.Tanh(), inner), X).peak_bytes == 3000


@pytest.mark.parametrize("case", CASES[::3] + RANDOM_CASES, ids=lambda case: case.layer)
def test_a_training_step_has_one_figure_from_shapes_and_from_a_run(case):
    _, step = training(case)
    inputs = list(map(mg.Tensor, case.inputs))
    estimate = mg.estimate(step, *inputs)
    with mg.use_kernels("numpy"), mg.Tape() as tape:
        step(*inputs)
        step(*inputs)
    assert tape.cost().peak_bytes == estimate.peak_bytes > 0


def test_a_backward_pass_starts_with_what_forward_saved():
    def fn(x):
        return mg.exp(mg.exp(x)).sum() + mg.tile(x.detach(), (9, 1)).sum()

    x = mg.ones(X.shape, "float32", requires_grad=True)
    with mg.Tape():
        y = fn(x)
    assert (
        mg.estimate(fn, X, phase="backward").peak_bytes == mg.cost(y, "backward").peak_bytes == 3008
    )
    assert mg.cost(y, "both").peak_bytes == 11008


@pytest.mark.parametrize("phase", ["forward", "both"])
def test_open_sizes_give_a_lower_bound_and_at_the_exact_figure(phase):
    model = Transformer(20, 8, 2, 1)

    def peak(*shape):
        return mg.estimate(model, Spec(shape, "int64"), phase=phase).peak_bytes

    cost = mg.estimate(model, Spec(("N", "T"), "int64"), phase=phase)
    assert cost.inaccurate and cost.peak_bytes == cost.at(N=1, T=1).peak_bytes <= peak(1, 1)
    for n, t in (2, 3), (100, 48):  # the fullest moment is not the same one
        assert cost.at(N=n, T=t).peak_bytes == cost.at(T=t).at(N=n).peak_bytes == peak(n, t)


def test_a_part_has_the_peak_of_its_own_moments():
    cost = mg.estimate(nn.Sequential(nn.Linear(25, 50), nn.ReLU(), nn.Linear(50, 5)), X)
    assert [part.peak_bytes for part in cost.by_module.values()] == [2000, 4000, 2200]
    assert [part.peak_bytes for part in cost.per_example()] == [400] * 10


def test_costs_add_and_repeat_as_work_done_one_after_another():
    small, large = mg.estimate(mg.exp, X), mg.estimate(lambda x: x.T @ x, X)
    total = sum([small, large * 2, np.int64(3) * small])
    assert (total.flops, total.macs) == (4 * 250 + 2 * large.flops, 2 * large.macs)
    assert total.peak_bytes == 2500 and total.by_op["exp"] == small * 4
    machine = mg.Hardware(1e6, 1e6, 1e-3)
    expected = 4 * small.seconds(machine) + 2 * large.seconds(machine)
    assert total.seconds(machine) == pytest.approx(expected)
    assert (small * 0).flops == (small * 0).peak_bytes == 0
    for wrong in (lambda: small + 1, lambda: small * 1.5, lambda: small * small):
        with pytest.raises(TypeError):
            wrong()
    with pytest.raises(ValueError, match="at least 0"):
        small * -1


def test_a_sum_keeps_the_open_sizes_and_conditions_of_both():
    plain = mg.estimate(mg.exp, Spec(("N", "M")))
    fixed = mg.estimate(mg.add, Spec(("N",)), Spec((3,)))
    assert (plain + fixed).at(M=5).flops == 18 and str((plain * 2 + plain).formula) == "3*M*N"
    with pytest.raises(ValueError, match="no sizes can work"):
        fixed + mg.estimate(mg.add, Spec(("N",)), Spec((4,)))
    first, second = (mg.estimate(lambda x: -x[x > 0], X) for _ in range(2))
    assert (first + second).at(count=1, count_2=10).flops == 2 * 250 + 11
