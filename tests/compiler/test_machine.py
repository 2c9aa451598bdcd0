"""Threads, forks, Ctrl-C, and the accuracy of the vector functions."""

import math
import os
import platform
import signal
import sys
import threading
import warnings

import numpy as np
import pytest
from scipy import special

import minigrad as mg
from minigrad import nn, optim
from tests.compiler.test_contract import state, trainer
from tests.helpers import needs_numba

pytestmark = [needs_numba, pytest.mark.filterwarnings("error:jit")]


@pytest.fixture
def threads():
    before = mg.get_num_threads()
    yield mg.set_num_threads
    mg.set_num_threads(before)


def large_step():
    mg.manual_seed(0)
    features = nn.Conv2d(3, 16, 3), nn.BatchNorm2d(16), nn.GELU(), nn.MaxPool2d(2), nn.Flatten()
    model = nn.Sequential(*features, nn.Linear(16 * 15 * 15, 37), nn.LayerNorm(37))
    optimizer, x, y = optim.Adam(model.parameters()), mg.randn((9, 3, 32, 32), "f4"), mg.arange(9)

    @mg.jit
    def step():
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(x), y).backward()
        optimizer.step()

    return model, step


def test_the_bits_do_not_depend_on_the_threads(threads):
    results = []
    for count in (1, 2, 3, 7):
        threads(count)
        model, step = large_step()
        step(), step()
        results.append(model.state_dict())
        np.testing.assert_equal(results[-1], results[0])


def test_two_threads_may_call_one_function():
    total = mg.zeros(50_000)

    @mg.jit
    def add(x):
        total.data = total + x
        return mg.sqrt(x * x).sum()

    def work(k):
        sums[k] = [add(mg.full(50_000, float(k))).item() for _ in range(100)]

    sums = {}
    workers = [threading.Thread(target=work, args=(k,)) for k in (1, 2)]
    [worker.start() for worker in workers], [worker.join() for worker in workers]
    assert sums == {k: [50_000 * k] * 100 for k in (1, 2)}
    assert set(total.tolist()) == {300}


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_may_call_it(tmp_path):
    model, step = large_step()
    step()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # of forking with threads
        child = os.fork()
    if not child:
        try:
            step()
            np.savez(tmp_path / "child.npz", **model.state_dict())
        finally:
            os._exit(0)
    step()
    os.waitpid(child, 0)
    np.testing.assert_equal(dict(np.load(tmp_path / "child.npz")), model.state_dict())


def interrupted(work, at, files=("minigrad",)):
    """Press Ctrl-C at that line of those that `work` runs in these files. Gives the lines."""
    lines = []

    def trace(frame, event, _):
        if not any(name in frame.f_code.co_filename for name in files):
            return None
        if event == "line":
            lines.append((frame.f_code, frame.f_lineno))
            if len(lines) == at:
                signal.raise_signal(signal.SIGINT)
        return trace

    previous, handler = sys.gettrace(), signal.signal(signal.SIGINT, signal.default_int_handler)
    sys.settrace(trace)
    try:
        work()
    except KeyboardInterrupt:
        pass
    finally:
        sys.settrace(previous)
        signal.signal(signal.SIGINT, handler)
    return lines


@pytest.mark.parametrize("counts", [False, True])  # a call that counts cannot be replayed
def test_ctrl_c_around_staging_leaves_the_state_before_the_step_or_after_it(counts):
    def attempt(at):
        w, calls = mg.ones(2, requires_grad=True), []
        optimizer = mg.optim.SGD([w], lr=0.5)

        def step():
            (w * mg.rand(2)).sum().backward()
            optimizer.step()
            calls.extend([1] * counts)

        mg.manual_seed(0)
        lines = interrupted(mg.jit(step), at, ("first_call.py", "cache.py", "commit.py"))
        return lines, repr((w, w.grad, calls, mg.rand(2)))

    attempt(-1)  # so that no later attempt imports or compiles
    (lines, after), (_, before) = attempt(-1), attempt(1)
    assert before != after
    firsts = {lines.index(line) + 1 for line in lines}
    assert {attempt(at)[1] for at in firsts} == {before, after}


def test_ctrl_c_at_any_line_leaves_the_state_before_the_step_or_after_it():
    model, optimizer, step, batch = trainer()
    step = mg.jit(step)
    step(*batch)
    weights, memory = model.state_dict(), optimizer.state_dict()

    def attempt(at):
        model.load_state_dict(weights), optimizer.load_state_dict(memory), mg.manual_seed(0)
        step(*batch)  # Its arrays are held by nobody else, so the next step overwrites them.
        return interrupted(lambda: step(*batch), at), repr(state(model, optimizer))

    (lines, after), (_, before) = attempt(-1), attempt(1)
    assert before != after
    assert {attempt(at)[1] for at in range(1, len(lines) + 1)} == {before, after}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("fn", "exact"),
    [
        (mg.exp, np.exp),
        (mg.expm1, np.expm1),
        (mg.log, np.log),
        (mg.log1p, np.log1p),
        (mg.tanh, np.tanh),
    ],
)
def test_vector_functions_are_within_a_few_units_in_the_last_place(fn, exact, dtype):
    info, rng = np.finfo(dtype), np.random.default_rng(0)
    sizes = 2.0 ** rng.uniform(info.minexp - info.nmant, info.maxexp - 1, 20_000)
    ranges = [rng.uniform(-n, n, 20_000) for n in (1, 10, 110, 750)]
    edges = [0, -0.0, 1, -1, np.inf, -np.inf, np.nan, info.max, info.min]
    x = np.concatenate([sizes, -sizes, *ranges, edges]).astype(dtype)
    with np.errstate(all="ignore"):
        expected = exact(x.astype(np.longdouble)).astype(dtype)
    found, is_finite = mg.jit(fn)(x).numpy(), np.isfinite(expected)
    np.testing.assert_array_equal(found[~is_finite], expected[~is_finite])
    np.testing.assert_array_max_ulp(found[is_finite], expected[is_finite], 4)


def test_gelu_keeps_its_digits_far_into_the_tail():
    x = np.linspace(-12, 12, 20_001, dtype=np.float32)
    expected = (x * special.ndtr(x.astype(float))).astype(np.float32)
    np.testing.assert_array_max_ulp(mg.jit(mg.gelu)(x).numpy(), expected, 8)
    np.testing.assert_equal(mg.jit(mg.gelu)(np.array([np.inf, np.nan])).numpy(), [np.inf, np.nan])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("fn", [special.erf, special.erfc, special.ndtr, special.log_expit])
def test_scipys_error_functions_are_compiled_and_keep_their_digits(fn, dtype):
    x = np.concatenate([np.linspace(-4, 4, 8001), np.geomspace(1e-30, 1, 500)]).astype(dtype)
    jitted, edges = mg.jit(lambda x: fn(x)), np.array([np.nan, np.inf, -np.inf, 0, 1e30], dtype)
    exact = {special.erfc: np.vectorize(math.erfc)}.get(fn, fn)(x.astype(float)).astype(dtype)
    if fn is special.ndtr:  # in float64, SciPy's own has lost digits to the square in the tail
        x, exact = x[x > -1], exact[x > -1]
    np.testing.assert_array_max_ulp(jitted(x).numpy(), exact, 10)
    np.testing.assert_allclose(jitted(edges).numpy(), fn(edges), 1e-6)
    assert jitted.explain().count("In Python: nothing") == 2


def test_float32_sums_do_not_drift():
    x = np.full((1 << 21, 2), 0.1, np.float32)
    sums = mg.jit(lambda x: (x.sum() / 2, x.sum(0)[0], (x.T @ (x * 0 + 1))[0, 0]))(x)
    np.testing.assert_allclose([y.item() for y in sums], float(x[0, 0]) * len(x), 1e-5)


@pytest.mark.parametrize("dtype", ["float32", "float64", "int16", "bool"])
@pytest.mark.parametrize("shape", [(8, 4), (19, 35), (3, 64, 9), (2, 17, 16)])
def test_arrays_that_lie_across_one_another_meet_cell_by_cell(shape, dtype):
    def mixed(a, b):
        return a.mT.copy(), mg.where(a > 0, b.mT, a), (a * b.mT).mT, a[..., ::-1, :] + b.mT

    a, b = (mg.randint(0, 2 if dtype == "bool" else 99, shape).astype(dtype) for _ in range(2))
    b = mg.Tensor(b.mT.numpy().copy())
    for found, expected in zip(mg.jit(mixed)(a, b), mixed(a, b)):
        np.testing.assert_array_equal(found.numpy(), expected.numpy(), strict=True)


@pytest.mark.parametrize("register_bytes", [32, 64])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_products_are_right_with_either_size_of_register(register_bytes, dtype, monkeypatch):
    """Any processor can run the code for both. Whole numbers make every sum exact."""
    monkeypatch.setattr("minigrad.kernels.cpu.processor.REGISTER_BYTES", register_bytes)
    rng, extra = np.random.default_rng(0), register_bytes // 32  # so that no cached table is met

    def products(pairs):
        return [(mg.relu(a @ b).sum(1), b.T.copy() @ a.T, a @ b.T.copy().T) for a, b in pairs]

    sizes = [(13, 7, 5), (50, 33, 27), (25, 40, 77), (100, 300, 128), (17, 9000, 48)]
    pairs = [
        [rng.integers(-3, 4, shape).astype(dtype) for shape in [(m + extra, k), (k, n)]]
        for m, k, n in sizes
    ]
    expected = [(np.maximum(a @ b, 0).sum(1), (a @ b).T, a @ b) for a, b in pairs]
    tensors = [[*map(mg.Tensor, pair)] for pair in pairs]
    with mg.use_kernels("numba"):
        for run in products, mg.jit(products):
            np.testing.assert_equal([[y.numpy() for y in ys] for ys in run(tensors)], expected)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs LLVM's x86 back end")
@pytest.mark.parametrize("size", [3, 5, 20])
def test_bools_that_llvm_knows_compile_for_avx512(size, monkeypatch, tmp_path):
    """LLVM 14 aborts on a shuffle of known bits. Code for AVX-512 is made here, and not run."""
    from llvmlite import binding

    from minigrad.kernels.cpu.codegen import machine

    def compile_both(text):
        wide = binding.Target.from_default_triple().create_target_machine("skylake-avx512")
        objects.append(wide.emit_object(binding.parse_assembly(text)))
        return compile_for_host(text)

    def known(w):
        is_high = mg.full(size, 2.0) > 1
        return w[[1] * size], mg.where(is_high.all(), w, 0), mg.where(is_high.any(), 0, w)

    objects, w = [], mg.Tensor(np.arange(size + 41.0))
    compile_for_host = machine._compile
    monkeypatch.setattr(machine, "_compile", compile_both)
    monkeypatch.setenv("MINIGRAD_CACHE_DIR", str(tmp_path))
    found = [y.tolist() for y in mg.jit(known)(w)]
    assert objects
    assert found == [[1] * size, w.tolist(), [0] * len(w)]
