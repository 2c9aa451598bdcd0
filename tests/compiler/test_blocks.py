"""Chains of loops that go through the batch block by block give the plain results."""

import numpy as np
import pytest

import minigrad as mg
from minigrad import nn, optim
from minigrad.compiler import blocks
from minigrad.compiler.loops import Blocks, Repeat
from tests.compiler import random_graphs, test_masks, test_windows

pytest.importorskip("llvmlite")
pytestmark = pytest.mark.filterwarnings("error:jit")


def chains(schedules):
    return [step for x in schedules for step in x.steps if isinstance(step, Blocks)]


@pytest.fixture
def eager(monkeypatch):
    """Even tiny loops are chained."""
    limits = {"COUNTS": range(2, 9), "LEAST_CELLS": 4, "LEAST_ROWS": 2, "LEAST_RUN": 1}
    for name, value in {**limits, "CACHED_ROWS": 2, "LEAST_TURN": 1}.items():
        monkeypatch.setattr(blocks, name, value)


def test_random_graphs(eager, schedules):
    assert random_graphs.check(range(1000, 1050)) == []
    assert len(chains(schedules)) > 10


def test_random_layers(eager, schedules):
    for family in test_windows.FAMILIES:
        for seed in range(10, 13):
            test_windows.check(family, seed)
    assert len(chains(schedules)) > 10


@pytest.mark.parametrize("stride", [1, 2])
def test_a_masked_convolution_and_its_gradients(schedules, stride):
    layer, x = nn.Conv2d(16, 16, 3, stride, 1), mg.randn((16, 16, 16, 16), "f4")
    seed = mg.randn((16, 16, 16 // stride, 16 // stride), "f4")
    test_masks.agrees(layer, x, seed, [mg.rand(seed[:, 0].shape).numpy() < 0.25])
    assert any(loop.scatters for chain in chains(schedules) for loop in chain.steps)


def test_a_short_sum_over_the_batch_ends_no_long_chain(schedules):
    layers = [part for _ in range(4) for part in (nn.Linear(32, 32), nn.Tanh())]
    model, x = nn.Sequential(*layers), mg.randn((128, 32), "f4")

    def gradients(x):
        return mg.autograd.grad((model(x) ** 2).sum(), [*model.parameters()])

    for found, expected in zip(mg.jit(gradients)(x), gradients(x), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-5 * abs(expected).max().item())
    (chain,) = chains(schedules)
    assert sum(bool(loop.factors) for loop in chain.steps) == 7  # all but the weights' gradients


def test_what_passes_between_loops_is_held_for_one_block(schedules):
    x = mg.randn((4096, 128), "f4")
    found = mg.jit(lambda x: mg.softmax(mg.softmax(x)))(x)
    np.testing.assert_allclose(found.numpy(), mg.softmax(mg.softmax(x)).numpy(), 1e-5)
    assert schedules[0].block_size + chains(schedules)[0].scratch < x.numpy().nbytes / 8


@pytest.mark.parametrize(
    "mix",
    [
        lambda y: y[::-1] * y,
        lambda y: y[8:] * y[:-8],
        lambda y: y.T * y,
        lambda y: y[np.arange(256) * 7 % 256] * y,
        lambda y: y.cumsum(0) * y,
        lambda y: (y == y.max(1, keepdims=True)).argmax(0),
    ],
)
def test_a_loop_that_reads_other_rows_waits_for_them(mix):
    def fn(x):
        return mix(
            x - (x - x.max(1, keepdims=True)).sum(1, keepdims=True) @ mg.ones((1, 256), "f4")
        )

    x = mg.randint(0, 3, (256, 256)).astype("f4")
    np.testing.assert_allclose(mg.jit(fn)(x).numpy(), fn(x).numpy(), 1e-5)


def recurrences(schedules):
    return [chain for chain in chains(schedules) if isinstance(chain.steps[0], Repeat)]


# Each direction goes forward and backward. A GRU's backward turn sums a bias over the batch.
@pytest.mark.parametrize(("kind", "count"), [(nn.RNN, 4), (nn.GRU, 2), (nn.LSTM, 4)])
def test_each_block_of_a_recurrent_layer_takes_all_its_steps(schedules, kind, count):
    layer, x = kind(8, 160, bidirectional=True), mg.randn((5, 32, 8), "f4")

    def gradients(x):
        return mg.autograd.grad(mg.sin(layer(x)[0]).sum(), [*layer.parameters()])

    found = []
    for threads in 1, 2, 7:
        mg.set_num_threads(threads)
        found.append([grad.numpy() for grad in mg.jit(gradients)(x)])
    np.testing.assert_equal(found[1:], [found[0]] * 2)
    for ours, expected in zip(found[0], gradients(x)):
        np.testing.assert_allclose(ours, expected.numpy(), 1e-4, 1e-4)
    assert len(recurrences(schedules[:1])) == count


@pytest.mark.parametrize(
    ("turn", "is_cut"),
    [
        (lambda h, x: mg.tanh(h + x), True),
        (lambda h, x: mg.softmax(h + x), True),
        (lambda h, x: h[:, ::-1] * 0.5 + x, True),
        (lambda h, x: h[::-1] * 0.5 + x, False),
        (lambda h, x: h.T * 0.5 + x, False),
        (lambda h, x: h - h.mean(0) + x, False),
        (lambda h, x: mg.tanh(x @ h), False),
        (lambda h, x: mg.roll(h, 1, 0) * 0.5 + x, False),
        (lambda h, x: h[np.arange(12) * 5 % 12] * 0.5 + x, False),
    ],
)
@pytest.mark.parametrize("reverse", [False, True])
def test_a_recurrence_is_cut_only_if_its_rows_never_meet(eager, schedules, turn, is_cut, reverse):
    def run(h, xs):
        return mg.scan(lambda h, x: (turn(h, x), h * x), h, xs, reverse=reverse)

    h, xs = mg.randn((12, 12)), mg.randn((7, 12, 12))
    for ours, expected in zip(mg.jit(run)(h, xs), run(h, xs)):
        np.testing.assert_allclose(ours.numpy(), expected.numpy(), 1e-10, 1e-12)
    assert bool(recurrences(schedules)) == is_cut


def test_a_step_has_the_same_bits_on_any_threads_and_updates_in_place(schedules):
    def train(threads):
        mg.set_num_threads(threads), mg.manual_seed(0)
        block = nn.TransformerEncoderLayer(32, 2, 64, 0.1, batch_first=True)
        model, tokens = nn.Sequential(nn.Embedding(9, 32), block), mg.randint(0, 9, (18, 64))
        optimizer = optim.SGD(model.parameters(), 0.1)

        def step():
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(tokens).mT, tokens).backward()
            optimizer.step()

        with mg.use_kernels("auto" if threads else "numpy"):
            (mg.jit(step) if threads else step)()
        return model.state_dict()

    plain, first, *others = map(train, (None, 1, 2, 7))
    np.testing.assert_equal(others, [first] * 2)
    for name, expected in plain.items():
        np.testing.assert_allclose(first[name], expected, 1e-4, 1e-6)
    assert chains(schedules)
    assert len(schedules[0].reuses) >= len(plain) - 4  # A few gradients share a loop.
