"""The same bits from any number of threads, from several callers, and in a forked child."""

import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from minigrad import kernels
from minigrad.kernels.window import slide
from tests.kernels import fuzz


@pytest.fixture
def work(compiled):
    rng, window = np.random.default_rng(0), slide("test", (18, 18), (3, 3), 1, 1)
    calls = [
        call
        for sizes in [(40, 1, 1), (1, 3, 20), (1, 64, 64)]
        for call in fuzz.conv_calls(rng, np.float32, window, 9, *sizes)
    ]
    calls += fuzz.pool_calls(rng, np.float32, slide("planes", (9, 22), (2, 2), 2, 0), 700, 1)[3:]
    kernels.set_num_threads(3)
    yield lambda *_: [getattr(compiled, name)(*arguments).tobytes() for name, arguments in calls]
    kernels.set_num_threads(None)


def test_any_number_of_threads(work):
    expected = work()
    for threads in 1, 2, 7, 2:
        kernels.set_num_threads(threads)
        assert work() == expected


def test_several_callers_at_once(work):
    expected = work()
    with ThreadPoolExecutor(4) as callers:
        assert all(result == expected for result in callers.map(work, range(16)))


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_forked_child(work):
    from minigrad.kernels.cpu import thread_pool

    def check():
        assert work() == expected
        assert len(thread_pool._pool.wakeups) == 2  # It has workers of its own.

    kernels.set_num_threads(5)
    expected = work()
    kernels.set_num_threads(3)
    child = multiprocessing.get_context("fork").Process(target=check, daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0
