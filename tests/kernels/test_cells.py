"""The LSTM's fused cell against the small ops that it stands for."""

import numpy as np
import pytest

import minigrad as mg
from minigrad.ops.nn.lstm import lstm_cell
from tests.helpers import KERNEL_SETS
from tests.ops import oracle


def composed(gates, c):
    admit, forget, candidate, emit = mg.split(gates, 4, axis=-1)
    c = mg.sigmoid(forget) * c + mg.sigmoid(admit) * mg.tanh(candidate)
    return mg.sigmoid(emit) * mg.tanh(c), c


@pytest.mark.parametrize("name", KERNEL_SETS)
@pytest.mark.parametrize("shape", [(5,), (0, 3), (70, 37), (2, 3, 16), (2, 1100)])
def test_values_and_gradients(name, shape):
    rng = np.random.default_rng(0)
    gates = rng.normal(0, 3, (*shape[:-1], 4 * shape[-1])).astype(np.float32, order="F")
    c, *seeds = rng.standard_normal((3, *shape), np.float32)
    results = []
    for step in (lstm_cell, composed):
        with mg.use_kernels(name):
            out, pullback = mg.vjp(step, gates, c)
            results.append([*out, *pullback(tuple(seeds))])
    for ours, expected in zip(*results):
        np.testing.assert_allclose(ours.numpy(), expected.numpy(), 1e-5, 2e-6, strict=True)


@pytest.mark.parametrize("name", KERNEL_SETS[1:])
def test_tanh_is_accurate_near_zero_and_at_the_edges(name):
    sizes = [*np.geomspace(1e-30, 30, 5000), 0, 3e38, np.inf, np.nan]
    x = np.float32([sizes, np.negative(sizes)])
    wide_open = np.full_like(x, np.inf)
    inputs = np.concatenate([wide_open, wide_open, x, wide_open], -1), np.zeros_like(x)
    with np.errstate(invalid="ignore"), mg.use_kernels(name):
        pairs = zip(lstm_cell(*inputs), oracle.lstm_cell(*inputs))
    for ours, expected in pairs:
        np.testing.assert_allclose(ours.numpy(), expected, 5e-7, strict=True)


def test_a_sequence_costs_what_the_small_ops_would(monkeypatch):
    lstm = mg.nn.LSTM(3, 5)

    def cost():
        with mg.Tape() as tape:
            lstm(mg.ones((4, 2, 3), "float32"))[0].sum().backward()
        return tape.cost().flops, tape.cost().macs

    fused = cost()
    monkeypatch.setattr("minigrad.nn.cells.lstm_cell", composed)
    assert fused == cost()


def test_a_wider_memory_widens_the_results():
    state = mg.zeros((2, 5), "float32"), mg.ones((2, 5), "float64")
    h, c = mg.nn.LSTMCell(3, 5)(mg.ones((2, 3), "float32"), state)
    assert h.dtype == c.dtype == np.float64


@pytest.mark.parametrize("name", [*KERNEL_SETS, "jit"])
def test_nan_padding_that_where_leaves_out_gets_no_gradient(name):
    cell, is_real = mg.nn.LSTMCell(2, 3), np.array([[True, True], [True, False]])[..., None]

    def loss(steps):
        state = [mg.zeros((2, 3), "float32")] * 2
        for x, mask in zip(steps, is_real):
            state = [mg.where(mask, new, old) for new, old in zip(cell(x, state), state)]
        return state[0].sum()

    padded = np.where(is_real, np.float32(1), np.float32(np.nan))[..., [0, 0]]
    gradient = mg.jit(mg.grad(loss)) if name == "jit" else mg.grad(loss)
    with (
        mg.use_kernels("auto" if name == "jit" else name),
        mg.no_grad(),
        np.errstate(invalid="ignore"),
    ):
        np.testing.assert_array_equal(gradient(padded), gradient(np.nan_to_num(padded)))
        assert np.isnan(gradient(padded[::-1]).numpy()[0, 1]).all()  # a NaN that is used


def test_either_bias_may_be_taken_away():
    lstm, x = mg.nn.LSTM(3, 5), mg.ones((4, 2, 3), "float32")
    with mg.no_grad():
        lstm.bias_ih_l0[...] = 0
        expected, lstm.bias_ih_l0 = lstm(x)[0], None
        np.testing.assert_allclose(lstm(x)[0], expected, 1e-5, 1e-7)
