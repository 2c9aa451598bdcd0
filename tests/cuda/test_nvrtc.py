"""NVIDIA's own compiler, which needs no card, takes the code of each benchmark model."""

import ctypes
import functools
import math
import re
import sysconfig
from pathlib import Path

import numpy as np
import pytest

import minigrad as mg
from benchmarks import cases
from benchmarks.with_minigrad import make_step
from minigrad.compiler.loops import Call, Loop
from minigrad.kernels.cuda import coordinates, driver, program
from tests.cuda.card import moved
from tests.cuda.test_agreement import has_fixed_shapes, sample
from tests.ops.samples import SAMPLES

# What a prototype took, with one launch for each wave, when it ran on a card.
MOST_LAUNCHES = {"tiny-mlp": 13, "pinn": 17, "mlp": 11, "cnn": 21, "cnn-1": 18, "resnet": 81}
MOST_LAUNCHES |= {"gpt": 96, "lstm": 215}
BLOCKS = Path(driver.__file__).with_name("blocks.cuh")


@functools.cache
def nvrtc():
    found = sorted(Path(sysconfig.get_path("purelib"), "nvidia").rglob("libnvrtc.so.*"))
    if not found:
        pytest.skip("NVRTC is missing: install the [nvrtc] extra")
    for builtins in found[0].parent.glob("libnvrtc-builtins.so.*"):
        ctypes.CDLL(builtins)
    return ctypes.CDLL(found[0])


def assert_compiles_without_spills(source, architecture):
    handle, size = ctypes.c_void_p(), ctypes.c_size_t()
    text = (BLOCKS.read_text() + source).encode()
    nvrtc().nvrtcCreateProgram(ctypes.byref(handle), text, b"minigrad.cu", 0, None, None)
    options = [x.encode() for x in (f"-arch={architecture}", *driver.OPTIONS, "-Xptxas=-v")]
    array = (ctypes.c_char_p * len(options))(*options)
    status = nvrtc().nvrtcCompileProgram(handle, len(options), array)
    nvrtc().nvrtcGetProgramLogSize(handle, ctypes.byref(size))
    nvrtc().nvrtcGetProgramLog(handle, log := ctypes.create_string_buffer(size.value))
    nvrtc().nvrtcDestroyProgram(ctypes.byref(handle))
    assert status == 0, log.value.decode()
    assert set(re.findall(rb"(\d+) bytes spill", log.value)) == {b"0"}, log.value.decode()


class Written(BaseException):
    """Its argument is a module's source."""


def written(monkeypatch, run):
    """The source that `run()` would compile first, and the Schedule and launches that it is for."""
    found, add, make = {"launches": []}, program.Source.add, program.Program.__init__

    def stop(source):
        raise Written(source)

    def counting(self, waves):
        before = found["launches"]  # those of a scan's body are among what the outer call gives
        found["launches"] = before + (launches := add(self, waves))
        return launches

    def noting(self, schedule, devices):
        found["schedule"] = schedule
        make(self, schedule, devices)

    monkeypatch.setattr(driver, "load", stop)
    monkeypatch.setattr(program.Source, "add", counting)
    monkeypatch.setattr(program.Program, "__init__", noting)
    with pytest.raises(Written) as caught:
        run()
    return caught.value.args[0], found.get("schedule"), found["launches"]


@pytest.mark.parametrize("name", MOST_LAUNCHES)
def test_a_models_step(monkeypatch, name):
    step, batch = make_step(cases.MODELS[name][1], "cuda")
    source, schedule, launches = written(monkeypatch, lambda: mg.jit(step)(*batch))
    assert len(launches) <= MOST_LAUNCHES[name]
    assert not any(isinstance(step, Call) for step in schedule.steps)
    for loop in (x for x in schedule.steps if isinstance(x, Loop)):
        if any(term.dtype == np.float64 for term in loop.terms):  # for parts of sums, at most
            assert math.prod(loop.shape) <= 8192
    for architecture in "sm_75", "sm_90":
        assert_compiles_without_spills(source, architecture)


def test_a_part_of_the_registry_and_a_masked_convolution(monkeypatch):
    fns, inputs = zip(*(sample(x, "float32") for x in [*SAMPLES][::4] if has_fixed_shapes(x)))
    layer, x = mg.nn.Conv2d(16, 32, 3, device="cuda"), mg.ones((8, 16, 18, 18), "f", device="cuda")

    @mg.jit
    def together(inputs, x):
        masked = layer(x, output_mask=x[:, 0, 2:, 2:] > 0).detach()
        return masked, [fn(*each) for fn, each in zip(fns, inputs)]

    inputs = moved(inputs)
    assert_compiles_without_spills(written(monkeypatch, lambda: together(inputs, x))[0], "sm_75")


def test_where(monkeypatch):
    source = written(monkeypatch, lambda: coordinates._kernels.__wrapped__(3))[0]
    assert_compiles_without_spills(source, "sm_75")
