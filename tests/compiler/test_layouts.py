"""A program takes and gives channels-last images as they lie, and any other layout too."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import minigrad as mg
from minigrad import nn, optim
from minigrad.compiler import views
from tests.compiler import random_graphs, test_windows

pytestmark = pytest.mark.filterwarnings("error:jit")
SHAPE = 4, 16, 16, 16


def channels_last(array):
    return np.moveaxis(np.moveaxis(array, 1, -1).copy(), -1, 1) if array.ndim > 2 else array


def images(layout=channels_last, dtype="f4", **options):
    return mg.Tensor(layout(mg.randn(SHAPE).numpy().astype(dtype)), **options)


def test_an_image_is_not_copied_on_its_way_in_or_out(schedules):
    x = images()
    y = mg.jit(mg.relu)(x)
    assert_array_equal(y, mg.relu(x))
    assert y.numpy().strides == x.numpy().strides
    assert len(schedules[0].steps) == 1 and schedules[0].image_inputs


@pytest.mark.parametrize("first", [channels_last, np.ascontiguousarray])
def test_one_program_serves_every_layout(schedules, first):
    layer = nn.Conv2d(16, 16, 3, padding=1, groups=16)

    def step(x):
        y = layer(x)
        return y.detach(), *mg.autograd.grad((y * y).sum(), [x, layer.weight])

    jitted = mg.jit(step)
    for layout in first, channels_last, np.ascontiguousarray, np.asfortranarray:
        x = images(layout, requires_grad=True)
        for found, expected in zip(jitted(x), step(x), strict=True):
            assert_allclose(found, expected, atol=1e-5 * abs(expected).max().item())
    assert sum(bool(x.image_outputs) for x in schedules) == 1


@pytest.mark.parametrize("dtype", ["f2", "f8", "i1", bool])
def test_an_image_that_passes_through_or_goes_to_python(dtype):
    def fn(x):
        return x, x.copy(), x[::-1], mg.sort(x, 1), x.reshape(4, -1)

    x = images(dtype=dtype)
    for found, expected in zip(mg.jit(fn)(x), fn(x), strict=True):
        assert_array_equal(found, expected, strict=True)


def test_an_image_that_is_trained_gives_the_same_bits_in_any_layout():
    def train(layout):
        mg.manual_seed(0)
        x = images(layout, requires_grad=True)
        optimizer = optim.Adam([x], 0.1)

        @mg.jit
        def step():
            optimizer.zero_grad()
            (x.sum((0, 1, 2)) ** 2).sum().backward()
            optimizer.step()

        for _ in range(3):
            step()
        return x.numpy()

    assert_array_equal(train(channels_last), train(np.ascontiguousarray))


def test_an_image_from_outside_may_change_its_shape():
    held = {"x": images()}
    jitted = mg.jit(lambda: held["x"] * 2)
    for x in held["x"], mg.ones(3), images():
        held["x"] = x
        assert_array_equal(jitted(), x * 2)


def test_random_graphs_and_layers(monkeypatch, schedules):
    draw = random_graphs.draw_inputs
    monkeypatch.setattr(views, "LEAST_IMAGE", 1)
    monkeypatch.setattr(random_graphs, "draw_inputs", lambda *a: [*map(channels_last, draw(*a))])
    assert random_graphs.check(range(2000, 2050)) == []
    assert len(schedules[-1].image_inputs) > 5 and len(schedules[-1].image_outputs) > 5
    for family in test_windows.FAMILIES:
        test_windows.check(family, 20)
