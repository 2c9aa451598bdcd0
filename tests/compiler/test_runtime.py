"""The CPU's runtime: programs over blocks of rows, repeats, the binder, and Ctrl-C in long work."""

import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest

pytest.importorskip("llvmlite")

import minigrad as mg
from minigrad.compiler.expr import Expr, Unsupported, constant
from minigrad.compiler.loops import Buffer, Cursor, Loop, Repeat, Term, View
from minigrad.compiler.schedule import Schedule
from minigrad.compiler.target import building
from minigrad.kernels.cpu import binding, table
from minigrad.kernels.cpu.codegen.routines import native
from minigrad.kernels.cpu.launches import Launches
from minigrad.kernels.cpu.row_program import RowProgram
from minigrad.kernels.cpu.target import CPU
from minigrad.kernels.cpu.thread_pool import with_workers

pytestmark = pytest.mark.filterwarnings("error:jit")
FLOAT = np.dtype(float)


@pytest.fixture(autouse=True)
def default_threads():
    yield
    mg.set_num_threads(None)


def row_program(formula, shapes, shared):
    with building(CPU()):
        inputs = [Expr("input", (), shape, FLOAT) for shape in shapes]
        return RowProgram(Schedule(inputs, formula(*inputs)), shared)


def scaled_softmax(x, gain):
    exps = np.exp(x - x.max((1,), keepdims=True))
    total = exps.sum((1,), keepdims=True)
    return [exps / total * gain + constant(np.arange(x.shape[1]) / 7), total]


@pytest.mark.parametrize(
    ("height", "width", "rows"),
    [(40, 100, 40), (40, 100, 79), (40, 100, 2000), (40, 100, 2013), (1, 1_000_000, 3)],
)
def test_a_row_program_takes_any_number_of_rows(height, width, rows):
    run = row_program(scaled_softmax, [(height, width), (width,)], 1)
    x, gain = np.random.default_rng(0).normal(size=(rows, width)), np.linspace(1, 2, width)
    x.setflags(write=False)
    exps = np.exp(x - x.max(1, keepdims=True))
    total, found = exps.sum(1, keepdims=True), run([x.ravel(), gain], rows)
    for y, expected in zip(found, [exps / total * gain + np.arange(width) / 7, total], strict=True):
        np.testing.assert_allclose(y, expected, 1e-12, strict=True)
    for threads in 1, 3:
        mg.set_num_threads(threads)
        with ThreadPoolExecutor(3) as callers:
            for again in callers.map(run, [[x, gain]] * 3, [rows] * 3):
                assert [y.tobytes() for y in again] == [y.tobytes() for y in found]


def test_a_partial_sum_gets_a_row_for_each_block():
    run = row_program(lambda x: [x.sum((0,), keepdims=True), x * 2], [(8, 5)], 0)
    x = np.arange(8 * 3000 * 5.0).reshape(-1, 5)
    sums, doubled = run([x], len(x))
    np.testing.assert_array_equal(sums, x.reshape(-1, 8, 5).sum(1), strict=True)
    np.testing.assert_array_equal(doubled, 2 * x, strict=True)
    for arrays, rows in ([x], 16), ([x[:4]], 4), ([x, x], len(x)), ([x[:9]], 9), ([x[:32:2]], 16):
        with pytest.raises(ValueError, match=r"rows|contiguous"):
            run(arrays, rows)


def test_a_row_program_takes_no_checks():
    with building(CPU()) as build, pytest.raises(Unsupported):
        x = Expr("input", (), (4, 2), FLOAT)
        build.failures.append((x < 0).max())
        RowProgram(Schedule([x], [x * 2]), 0)


def binary(op, out, a, b, width):
    loop = Loop((width,))
    args = tuple(loop.load(View(x, 0, (1,))) for x in (a, b))
    loop.store(View(out, 0, (1,)), loop.term(Term(op, out.dtype, args)))
    return loop


def run_steps(steps, arrays, status=None):
    """`arrays` fill the first slots."""
    status = np.zeros(len(table.STATUS), np.int64) if status is None else status
    slots = np.array([x.ctypes.data for x in arrays] + [0] * 4)
    (stage,) = (launches := Launches([[step] for step in steps])).stages
    addresses = status.ctypes.data, slots.ctypes.data, stage.address
    with_workers(stage.most_tasks, native(table.run), *addresses)
    return launches


@pytest.mark.parametrize("width", [3, 60_000])  # The wide loop is shared among threads.
@pytest.mark.parametrize("turns", [0, 1, 4])
def test_repeats_nest_and_go_either_way(width, turns):
    x = np.random.default_rng(0).normal(size=(2, 5, width))
    expected = x.copy()
    expected[:, 4 - turns :] = x[:, ::-1].cumsum(1)[:, turns::-1]
    whole, plane, row, following = (Buffer(x.size, FLOAT, slot) for slot in range(4))
    cursors = [Cursor(b, View(plane, k * width, ()), -width) for b, k in [(row, 3), (following, 4)]]
    inner = Repeat(turns, cursors, [binary("add", row, row, following, width)])
    run_steps([Repeat(2, [Cursor(plane, View(whole, 0, ()), 5 * width)], [inner])], [x])
    np.testing.assert_array_equal(x, expected)


def test_a_failed_check_ends_a_repeat():
    count, one, limit, status = np.zeros(1), np.ones(1), np.full(1, 7.0), np.zeros(6, np.int64)
    a, b, c, flag = *(Buffer(1, FLOAT, slot) for slot in range(3)), Buffer(1, np.dtype(bool), 3)
    body = [binary("add", a, a, b, 1), binary("equal", flag, a, c, 1)]
    run_steps([Repeat(1 << 60, [], body), body[0]], [count, one, limit, status], status)
    assert count == 7


@contextmanager
def ctrl_c_soon():
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    (timer := threading.Timer(0.1, signal.raise_signal, [signal.SIGINT])).start()
    try:
        with pytest.raises(KeyboardInterrupt):
            yield
    finally:
        timer.join()
        signal.signal(signal.SIGINT, handler)


def test_ctrl_c_ends_an_endless_repeat():
    count, arrays = Buffer(1, FLOAT, 0), [np.zeros(1), np.ones(1)]
    body = [binary("add", count, count, Buffer(1, FLOAT, 1), 1)]
    run_steps(body, arrays)
    with ctrl_c_soon():
        run_steps([Repeat(1 << 60, [], body)], arrays)
    assert arrays[0] > 1


@pytest.mark.parametrize(("threads", "axes"), [(1, None), (2, 2), (2, (1, 2))])
def test_ctrl_c_ends_a_long_loop_and_leaves_the_state(threads, axes):
    """A whole call would take minutes."""
    mg.set_num_threads(threads)
    x, calls = mg.rand((2, 300_000, 1), "float32"), mg.zeros(())

    @mg.jit
    def step():
        calls.data = calls + 1
        return mg.exp(x * x.mT).sum(axes)

    for _ in range(2):
        with ctrl_c_soon():
            step()
    assert calls.item() == 0


def test_a_very_long_sum_over_a_short_first_axis():
    x = mg.randint(0, 3, (2, 4100, 1)).astype("float32")
    expected = (x.numpy().astype(float).sum(1) ** 2).sum()
    assert mg.jit(lambda x: (x * x.mT).sum())(x).item() == np.float32(expected)


def test_the_binder_checks_its_offsets_and_has_a_slow_way(monkeypatch):
    assert binding.is_layout_known()
    for field in "DATA", "RANK", "BASE", "DTYPE", "FLAGS", "TYPE", "LETTERS":
        with monkeypatch.context() as patch:
            patch.setattr(binding, field, getattr(binding, field) + 1)
            assert not binding.is_layout_known.__wrapped__()
    monkeypatch.setattr(binding, "is_layout_known", lambda: False)
    total = mg.zeros(3)

    @mg.jit
    def add(x):
        total.data = total + x
        return total * 2

    assert [add(mg.arange(6.0)[::2]).tolist() for _ in range(3)][-1] == [0, 12, 24]
    assert mg.jit(lambda: mg.ones(2) + 1)().tolist() == [2, 2]


@pytest.mark.parametrize("threads", [2, 3, 16])
def test_a_wave_does_each_of_its_loops_once_on_any_number_of_threads(threads):
    rng = np.random.default_rng(0)
    arrays = [rng.standard_normal(n, "f4") for n in (5, 9000, 70, 40_000, 3000, 17, 25_000)]
    places = rng.integers(50, size=9000)

    def many(*arrays):
        sums = mg.grad(lambda table: (table[places] * arrays[1]).sum())(mg.zeros(50, "f4"))
        return [sums, *(mg.tanh(x) * mg.exp(x) for x in arrays), mg.rand(50_000, "f4")]

    def bits(fn, count):
        mg.set_num_threads(count), mg.manual_seed(0)
        return [y.numpy().tobytes() for y in fn(*arrays)]

    try:
        assert bits(mg.jit(many), threads) == bits(mg.jit(many), 1)
    finally:
        mg.set_num_threads(None)
