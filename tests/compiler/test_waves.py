"""The loops of a wave may run in any order, with the memory that was planned for them."""

import numpy as np
import pytest

import minigrad as mg
from minigrad import nn, optim
from minigrad.compiler import waves
from minigrad.compiler.loops import Buffer, Call, Callback, Loop, View
from tests.compiler.random_graphs import agree, draw

pytest.importorskip("llvmlite")


def copying(source, target, cells=4):
    loop = Loop((cells,))
    loop.store(target, loop.load(source))
    return loop


def test_loops_wait_only_for_the_cells_that_they_use():
    x, y, z, w = (Buffer(8, np.dtype("f")) for _ in range(4))
    even, odd = (copying(View(x, 0, (1,)), View(y, start, (2,))) for start in (0, 1))
    both, apart = copying(View(y, 2, (1,)), View(z, 0, (1,))), View(w, 0, (1,))
    early, call = copying(View(x, 0, (1,)), apart), Call(Callback("f", list), [])
    late = copying(View(x, 0, (1,)), apart._replace(offset=4))
    found = waves.gather([even, odd, both, early, call, late])
    assert found == [[even, odd, early], [both], [call], [late]]


@pytest.fixture
def backwards(monkeypatch):
    def reversed_waves(self, steps):
        return [wave[::-1] for wave in waves.gather(steps)]

    monkeypatch.setattr("minigrad.kernels.cpu.target.CPU.waves", reversed_waves)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("seed", range(20))
def test_random_graphs(backwards, seed):
    function, inputs, tolerance = draw(seed)
    assert agree(mg.jit(function)(*inputs), function(*inputs), tolerance)


def test_a_step_that_updates_in_place(backwards):
    def losses(wrap):
        mg.manual_seed(0)
        model = nn.Sequential(nn.Linear(8, 16), nn.Tanh(), nn.Linear(16, 8))
        optimizer, x = optim.Adam(model.parameters(), 0.1), mg.randn((32, 8), "float32")

        @wrap
        def step(x):
            optimizer.zero_grad()
            loss = nn.functional.mse_loss(model(x), x)
            loss.backward()
            optimizer.step()
            return loss

        return [step(x).item() for _ in range(5)]

    np.testing.assert_allclose(losses(mg.jit), losses(lambda step: step), rtol=1e-4)
