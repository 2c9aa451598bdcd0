"""NVIDIA's own compiler, which needs no card, takes the code of each benchmark model."""

import ctypes
import functools
import hashlib
import math
import os
import re
import sysconfig
from pathlib import Path

import numpy as np
import pytest

import minigrad as mg
from benchmarks import cases
from benchmarks.with_minigrad import make_step
from minigrad.compiler.loops import Call, Loop
from minigrad.kernels.cpu import disk_cache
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


def compiled(source, *options):
    """NVRTC's log, and the PTX. They are kept on disk, as the card's code is."""
    text, options = (BLOCKS.read_text() + source).encode(), [*options, *driver.OPTIONS]
    key = hashlib.sha256(repr((text, options, os.stat(nvrtc()._name).st_size)).encode()).hexdigest()
    if (found := disk_cache.read(key)) is None:
        handle, size = ctypes.c_void_p(), ctypes.c_size_t()
        nvrtc().nvrtcCreateProgram(ctypes.byref(handle), text, b"minigrad.cu", 0, None, None)
        array = (ctypes.c_char_p * len(options))(*map(str.encode, options))
        status, found = nvrtc().nvrtcCompileProgram(handle, len(options), array), b""
        for part in "ProgramLog", "PTX":
            getattr(nvrtc(), f"nvrtcGet{part}Size")(handle, ctypes.byref(size))
            getattr(nvrtc(), f"nvrtcGet{part}")(
                handle, out := ctypes.create_string_buffer(size.value)
            )
            found += out.value
        nvrtc().nvrtcDestroyProgram(ctypes.byref(handle))
        assert status == 0, found.decode()
        disk_cache.write(key, found)
    return found.decode()


def assert_compiles_without_spills(source, architecture):
    log = compiled(source, f"-arch={architecture}", "-Xptxas=-v")
    assert set(re.findall(r"(\d+) bytes spill", log)) == {"0"}, log[:10_000]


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


@pytest.mark.parametrize("test", [lambda x: x + 1 > x, lambda x: x * x < 0, lambda x: abs(x) < 0])
def test_ints_may_wrap_round(monkeypatch, test):
    """If NVRTC assumed that they do not, it would know the answer, and never load `x`."""
    x = mg.zeros(9, "int32", device="cuda")
    source = written(monkeypatch, lambda: mg.jit(test)(x))[0]
    assert re.search(r"ld\.global\.[su]32", compiled(source, "-arch=compute_75"))


def test_where(monkeypatch):
    source = written(monkeypatch, lambda: coordinates._kernels.__wrapped__(3))[0]
    assert_compiles_without_spills(source, "sm_75")
