"""The threads and the memory that the kernels take."""

import math
import os
import platform
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

import minigrad as mg
from minigrad import kernels
from minigrad.kernels import tables
from minigrad.kernels.cpu import memory, threads
from tests.helpers import KERNEL_SETS


@pytest.fixture
def eight_cpus(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8)), raising=False)
    monkeypatch.setattr(threads, "cpu_quota", lambda: math.inf)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.delenv("NUMBA_NUM_THREADS", raising=False)


@pytest.mark.parametrize("n, error", [(0, ValueError), (2.0, TypeError), (True, TypeError)])
def test_bad_thread_counts(n, error):
    with pytest.raises(error, match="set_num_threads"):
        kernels.set_num_threads(n)


@pytest.mark.parametrize("name", ["OMP_NUM_THREADS", "NUMBA_NUM_THREADS"])
@pytest.mark.parametrize(
    ("value", "count"), [("1", 1), (" 3,2", 3), ("64", 8), ("", 8), ("0", 8), ("many", 8)]
)
def test_the_environment_limits_the_threads(eight_cpus, monkeypatch, name, value, count):
    monkeypatch.setenv(name, value)
    kernels.set_num_threads(5)
    assert kernels.get_num_threads() == 5
    kernels.set_num_threads(None)
    assert kernels.get_num_threads() == count


@pytest.mark.parametrize(("quota", "count"), [(0.1, 1), (2.5, 3), (20, 8)])
def test_a_quota_limits_the_threads(eight_cpus, monkeypatch, quota, count):
    monkeypatch.setattr(threads, "cpu_quota", lambda: quota)
    assert kernels.get_num_threads() == count


def version_1(quota):
    return {"cpu/cpu.cfs_quota_us": f"{quota}\n", "cpu/cpu.cfs_period_us": "100000\n"}


@pytest.mark.parametrize(
    ("groups", "files", "quota"),
    [
        ("0::/\n", {"cpu.max": "150000 100000\n"}, 1.5),
        ("0::/\n", {"cpu.max": "max 100000\n"}, math.inf),
        ("0::/pod/app\n", {"pod/cpu.max": "2000 1000", "pod/app/cpu.max": "4000 1000"}, 2),
        ("4:cpuset:/\n3:cpu,cpuacct:/docker/abc\n0::/\n", version_1(300000), 3),
        ("3:cpu:/\n", version_1(-1), math.inf),
        ("", {}, math.inf),
    ],
)
def test_the_quota_is_read_from_the_control_groups(tmp_path, groups, files, quota):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in {"proc/self/cgroup": groups, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert threads.cpu_quota(str(tmp_path)) == quota


@pytest.mark.parametrize("name", KERNEL_SETS[1:])
def test_tables_for_many_image_sizes_stay_within_the_budget(monkeypatch, name):
    def run(side):
        x = mg.ones((1, 2, side, side), "float32", requires_grad=True)
        with mg.use_kernels(name):
            y = mg.conv2d(x, np.ones((4, 2, 3, 3), "float32"), padding=1)
            mg.avg_pool2d(y, 3, 1, 1).sum().backward()
        return x.grad.numpy()

    monkeypatch.setattr(tables, "BUDGET", 8 << 20)
    monkeypatch.setattr(memory, "BUDGET", 0)  # idle blocks would count as tables
    first = run(100)
    tracemalloc.start()
    try:
        for side in range(101, 141):
            run(side)
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert held < 9 << 20
    np.testing.assert_array_equal(run(100), first)


MEGABYTES_KEPT = """
import numpy as np, minigrad as mg, resource
resident = lambda: int(open("/proc/self/statm").read().split()[1]) * resource.getpagesize() >> 20
with mg.use_kernels("numpy"):
    mg.relu(mg.ones(1 << 16, "float32"))
    mg.jacobian(mg.tanh)(np.ones(200))
before = resident()
blocks = [np.ones(1 << 20) for _ in range(12)]
del blocks
print(resident() - before)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc")
def test_what_the_user_frees_goes_back_to_the_system():
    command, root = [sys.executable, "-c", MEGABYTES_KEPT], Path(__file__).parents[2]
    assert int(subprocess.check_output(command, cwd=root, env={})) < 20


@pytest.mark.parametrize(
    "hold",
    [lambda x: x, lambda x: x.T[1:][::2], lambda x: x.view("u1"), memoryview, np.from_dlpack],
)
def test_memory_is_used_again_only_when_nothing_sees_it(hold):
    empty, shape = memory.Pool().empty, (np.int64(300), 100)
    address = (array := empty(shape, np.float32)).ctypes.data
    held = hold(array)
    del array
    assert (other := empty(shape, np.float32)).ctypes.data != address
    del held
    assert empty((299, 100), np.int32).ctypes.data == address
    assert address % 64 == other.ctypes.data % 64 == 0


def test_kept_memory_is_bounded_and_given_back_when_idle(monkeypatch):
    monkeypatch.setattr(memory, "BUDGET", 4 << 20)
    monkeypatch.setattr(memory._thread, "start_new_thread", lambda *job: jobs.append(job))
    monkeypatch.setattr(memory, "IDLE_SECONDS", 0)
    empty, jobs = memory.Pool().empty, []
    tracemalloc.start()
    try:
        arrays = [empty((1 << 20,), np.uint8) for _ in range(20)]
        del arrays
        kept, _ = tracemalloc.get_traced_memory()
        ((give_back, arguments),) = jobs
        give_back(*arguments)
        left, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert (kept >> 20, left >> 20) == (4, 0)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", ["f2", "f4", "i4"])
def test_results_in_lent_memory_are_numpys(order, dtype):
    x = np.asarray(np.arange(1 << 16).reshape(256, 256) % 7 + 1, dtype, order)
    others = 3, 0.5, x, x.T, x[0], x[:, :1], x[None], np.array(2, dtype), x.astype("f8")
    pairs = [(f(mg.Tensor(x), y), f(x, y)) for f in (np.add, np.divide) for y in others]
    for y in (x, x.T, x.astype("f8")):
        pairs += [(mg.concatenate([x, y], k), np.concatenate([x, y], k)) for k in (0, -1)]
    for found, expected in pairs:  # only now, so that a block that was lent twice would show
        np.testing.assert_array_equal(found.numpy(), expected, strict=True)
