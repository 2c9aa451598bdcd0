"""Whole training steps give the same bits, wherever and on however many threads they run."""

import hashlib
import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import minigrad as mg
from benchmarks import cases
from tests.helpers import needs_numba

WORK = cases.cnn(16), cases.mobilenet(2), cases.mlp(64, 300, 200, 10)


def digest():
    """A hash of the weights after two steps of each model."""
    hashed = hashlib.sha256()
    for work in WORK:
        model, (x, labels) = work.model(mg.nn), work.batch()
        model.load_state_dict({**model.state_dict(), **work.weights()})
        optimizer = mg.optim.Adam(model.parameters())
        for _ in range(2):
            optimizer.zero_grad()
            mg.nn.functional.cross_entropy(model(x), labels).backward()
            optimizer.step()
        for array in model.state_dict().values():
            hashed.update(array.tobytes())
    return hashed.hexdigest()


@pytest.fixture(scope="module")
def expected():
    return digest()


def test_in_another_run(expected):
    code = "from tests.optim.test_repeatable import digest; print(digest())"
    root = Path(__file__).parents[2]
    assert subprocess.check_output([sys.executable, "-c", code], cwd=root).split() == [
        expected.encode()
    ]


def test_in_several_python_threads_at_once(expected):
    with ThreadPoolExecutor(3) as pool:
        assert set(pool.map(lambda _: digest(), range(3))) == {expected}


@needs_numba
@pytest.mark.parametrize("threads", [1, 3])
def test_on_any_number_of_threads(expected, threads):
    mg.set_num_threads(threads)
    try:
        assert digest() == expected
    finally:
        mg.set_num_threads(None)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_in_a_forked_child(expected):
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe()
    child = context.Process(target=lambda: theirs.send(digest()), daemon=True)
    child.start()
    theirs.close()
    assert ours.poll(120), "The child hangs."
    assert ours.recv() == expected
    child.join()
