"""Uniform draws that loops make are NumPy's, and leave the generator as NumPy would."""

import numpy as np
import pytest

import minigrad as mg
from minigrad.ops.random import generator
from tests.helpers import needs_numba

pytestmark = [needs_numba, pytest.mark.filterwarnings("error:jit")]


def history(fn, *inputs):
    """Of three calls. An odd number of halves between them leaves one over, or uses it up."""
    mg.manual_seed(5)
    seen = []
    for _ in range(3):
        seen += [[y.numpy().tobytes() for y in fn(*inputs)], generator().bit_generator.state]
        mg.rand(3, "f4")
    return seen


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("shape", [4096, 4099, (7, 48, 30), (300, 1024)])
def test_the_stream_is_that_of_the_plain_call(shape, dtype):
    def draw():
        return [mg.rand(shape, dtype), mg.rand(shape, dtype).T < 0.3]

    jitted = mg.jit(draw)
    assert history(jitted) == history(draw)
    assert "In Python: reserve_draws." in jitted.explain()


def test_other_draws_may_come_between_and_some_may_go_unused():
    def draw():
        drawn = [mg.rand(4099, "f4"), mg.randn(5), mg.rand(4096, "f4"), mg.rand(4099)]
        mg.rand(4099, "f4")
        drawn += [mg.rand(4096, "f4"), mg.randint(9, shape=3), mg.rand(4096, "f2")]
        return [*drawn, mg.rand(4099, "f4"), mg.rand(1, "f4"), mg.rand(4096, "f4")]

    assert history(mg.jit(draw)) == history(draw)


def test_a_seed_may_be_set_between_draws():
    def draw():
        first = mg.rand(4096, "f4")
        mg.manual_seed(1)
        return first, mg.rand(4096, "f4")

    assert history(mg.jit(draw)) == history(draw)


def test_a_failed_call_has_drawn_nothing():
    fn = mg.jit(lambda k: mg.rand(4099, "f4")[k])
    fn(np.array([0]))
    before = generator().bit_generator.state
    with pytest.raises(IndexError):
        fn(np.array([5000]))
    assert generator().bit_generator.state == before
