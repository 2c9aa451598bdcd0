"""Training on several ranks of this machine. `make cluster` runs this."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from numpy.testing import assert_allclose

import minigrad as mg

EXAMPLE = Path(__file__).parents[2] / "examples" / "mpi_training.py"
# MPICH's launcher for one machine. Its usual one listens on every network interface.
MPIEXEC = Path(sys.executable).with_name("mpiexec.gforker")
# Whichever of its two transports MPICH picks keeps to shared memory and the loopback.
LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"
LOCAL = {"UCX_TLS": "self,sm", "FI_PROVIDER": "tcp", "FI_TCP_IFACE": LOOPBACK}


def weights(ranks, file):
    # As an error, a warning that the step runs uncompiled fails the test.
    python = [sys.executable, "-W", "error::UserWarning", "-m", "mpi4py"]
    command = [MPIEXEC, "-n", str(ranks), *python, EXAMPLE, "--quick", "--save", file]
    run = subprocess.run(
        command, env=os.environ | LOCAL, capture_output=True, text=True, timeout=90
    )
    assert run.returncode == 0, run.stderr
    assert run.stdout.startswith(f"Ranks: {ranks}.") and float(run.stdout.split()[-1]) > 0.9
    return mg.load(file)


def test_two_ranks_give_the_weights_of_one_process(tmp_path):
    pytest.importorskip("mpi4py")
    one, two = (weights(ranks, tmp_path / f"{ranks}.safetensors") for ranks in (1, 2))
    assert len(one) == len(two) == 4
    for name in one:
        assert_allclose(two[name], one[name], rtol=0, atol=1e-5)
