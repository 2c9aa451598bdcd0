import pytest

import minigrad as mg


@pytest.fixture
def schedules(monkeypatch):
    """Those that `jit` compiles for the CPU, in order."""
    cpu = pytest.importorskip("minigrad.kernels.cpu.target").CPU
    found, program = [], cpu.program
    monkeypatch.setattr(cpu, "program", lambda self, x: found.append(x) or program(self, x))
    yield found
    mg.set_num_threads(None)
