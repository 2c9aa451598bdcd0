"""The LSTM's fused cell against the small ops that it stands for."""

import numpy as np
import pytest

import minigrad as mg
from minigrad.kernels import reference
from minigrad.nn import cells
from tests.helpers import KERNEL_SETS
from tests.kernels import fuzz


def composed(from_x, from_h, c):
    admit, forget, candidate, emit = mg.split(from_x + from_h, 4, axis=-1)
    c = mg.sigmoid(forget) * c + mg.sigmoid(admit) * mg.tanh(candidate)
    return mg.sigmoid(emit) * mg.tanh(c), c


@pytest.mark.parametrize("name", KERNEL_SETS)
@pytest.mark.parametrize("shape", [(5,), (0, 3), (70, 37), (2, 3, 16), (2, 1100)])
def test_values_and_gradients(name, shape):
    rng = np.random.default_rng(0)
    gates = rng.normal(0, 3, (*shape[:-1], 4 * shape[-1])).astype(np.float32, order="F")
    c, *seeds = rng.standard_normal((3, *shape), np.float32)
    results = []
    for step in (cells.lstm_step, composed):
        with mg.use_kernels(name):
            out, pullback = mg.vjp(step, gates, np.float32(0), c)
            results.append([*out, *pullback(tuple(seeds))[::2]])
    for ours, expected in zip(*results):
        np.testing.assert_allclose(ours.numpy(), expected.numpy(), 1e-5, 2e-6, strict=True)


@pytest.mark.parametrize("name", KERNEL_SETS[1:])
def test_tanh_is_accurate_near_zero_and_at_the_edges(name):
    sizes = [*np.geomspace(1e-30, 30, 5000), 0, 3e38, np.inf, np.nan]
    x = np.float32([sizes, np.negative(sizes)])
    wide_open = np.full_like(x, np.inf)
    inputs = np.concatenate([wide_open, wide_open, x, wide_open], -1), np.zeros_like(x)
    with np.errstate(invalid="ignore"):
        pairs = zip(fuzz.kernel_set(name).lstm_cell(*inputs), reference.lstm_cell(*inputs))
    for ours, expected in pairs:
        np.testing.assert_allclose(ours, expected, 5e-7, strict=True)


def test_a_sequence_costs_what_the_small_ops_would(monkeypatch):
    lstm = mg.nn.LSTM(3, 5)

    def cost():
        with mg.Tape() as tape:
            lstm(mg.ones((4, 2, 3), "float32"))[0].sum().backward()
        return tape.cost().flops, tape.cost().macs

    fused = cost()
    monkeypatch.setattr("minigrad.nn.recurrent.lstm_step", composed)
    assert fused == cost()


def test_a_wider_memory_widens_the_results():
    state = mg.zeros((2, 5), "float32"), mg.ones((2, 5), "float64")
    h, c = mg.nn.LSTMCell(3, 5)(mg.ones((2, 3), "float32"), state)
    assert h.dtype == c.dtype == np.float64
