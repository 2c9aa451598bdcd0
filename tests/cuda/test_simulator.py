"""The simulator answers as the card did, or refuses to; and its checks find faults."""

import copy
import pickle
import warnings

import numpy as np
import pytest

import minigrad as mg
from minigrad.kernels.cuda import driver
from tests.cuda import card, simulator
from tests.cuda.simulator import RECORD, NotSimulated, cuda

pytestmark = pytest.mark.skipif(card.real_name() is not None, reason="there is a card")


def described(value):
    """As probes.json has it: where it lies, its dtype, its shape and its first values."""
    if isinstance(value, (tuple, list)):
        return f"({', '.join(map(described, value))})"
    if not isinstance(value, (simulator.ndarray, np.ndarray, np.generic)):
        is_plain = isinstance(value, (bool, int, float, str, np.dtype, type(None)))
        return repr(value) if is_plain else type(value).__name__
    place = {simulator.ndarray: "device", np.ndarray: "host"}.get(type(value), "scalar")
    array = simulator.asnumpy(value)
    first = (f"{x:.5g}" if array.dtype.kind == "f" else str(x) for x in array.ravel()[:9].tolist())
    return f"{place} {array.dtype} {list(array.shape)} [{' '.join(first)}]"


def test_it_gives_the_recorded_answer_or_none():
    def raising(function):
        with np.errstate(all="raise"):
            return function()

    names = {"np": np, "xp": simulator, "A": simulator.asarray, "raising": raising}
    exec(RECORD["setup"], names := names | {"copy": copy, "pickle": pickle})
    wrong, answered = {}, 0
    for probe, answers in RECORD["probes"].items():
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                found = described(eval(probe, names))
        except NotSimulated:
            continue
        except Exception as error:
            found = f"raises {type(error).__name__}"
        answered += 1
        if found != answers["cupy"]:
            wrong[probe] = found, answers["cupy"]
    assert wrong == {}
    assert answered > len(RECORD["probes"]) / 2


def test_the_host_sees_a_result_only_after_waiting():
    module = driver.load('extern "C" __global__ void one(float* y) { y[threadIdx.x] = 1; }')
    y = driver.pinned((4,), "f")
    module.get_function("one")((1,), (4,), (y.ctypes.data,))
    assert np.isnan(y).all()
    driver.wait()
    assert (y == 1).all()


@pytest.mark.parametrize(
    ("body", "fault"),
    [
        ("y[t + 1] = 0;", "out of bounds"),
        ("gone[t] = 0;", "out of bounds"),
        ("y[t / 2] = t;", "race in global memory"),
        ("s[t] = t; y[t] = s[63 - t];", "shared memory"),
        ("s[t] = t; __syncthreads(); y[t] = s[63 - t]; s[t] = 0;", "race in shared memory"),
        ("if (t) s[t] = t; __syncthreads(); y[t] = s[t];", "unwritten shared memory"),
        ("if (!t) *(double*)(y + 1) = 0;", "misaligned"),
        ("if (t) __syncthreads();", "disagree on a barrier"),
    ],
)
def test_a_planted_fault_is_found(checked, body, fault):
    head = 'extern "C" __global__ void f(float* y, float* gone)'
    module = driver.load(f"{head} {{ __shared__ float s[64]; int t = threadIdx.x; {body} }}")
    y, gone = simulator.empty(64, "f"), simulator.empty(64, "f").data.ptr
    module.get_function("f")((1,), (64,), (y.data.ptr, gone))
    with pytest.raises(cuda.CUDARuntimeError, match=fault):
        driver.wait()


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (
            "left.put(first), right.put(second);\n    __syncthreads();",
            "left.put(first), right.put(second);",
        ),
        ("if (m < 130 && n", "if (n"),
        ("if (!lane && i <", "if (i <"),
    ],
)
def test_a_fault_in_generated_code_is_found(checked, monkeypatch, old, new):
    load = cuda.Module.load
    monkeypatch.setattr(
        cuda.Module, "load", lambda self, code: load(self, code.replace(old.encode(), new.encode()))
    )
    a, b = mg.ones((130, 64), "f", device="cuda"), mg.ones((64, 70), "f", device="cuda")
    with pytest.raises(cuda.CUDARuntimeError):
        mg.jit(lambda a, b: mg.softmax(a @ b))(a, b)
