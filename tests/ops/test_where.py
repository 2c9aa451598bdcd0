import numpy as np
import pytest
from numpy.testing import assert_array_equal

import minigrad as mg
from tests.helpers import KERNEL_SETS, variable

T, F = True, False


def test_coordinates():
    assert mg.where([F, F, T, F, T]).tolist() == [[2], [4]]
    assert mg.where([[T, F], [T, F]]).tolist() == [[0, 0], [1, 0]]
    assert mg.where(variable([0.0, np.nan, -2.0])).tolist() == [[1], [2]]


@pytest.mark.parametrize("kernels", KERNEL_SETS)
@pytest.mark.parametrize("shape", [(), (7,), (3, 5), (3, 0), (2, 3, 4), (2, 1, 3, 4)])
@pytest.mark.parametrize("share", [0, 0.5, 1])
def test_agrees_with_argwhere(kernels, shape, share):
    condition = np.asarray(np.random.default_rng(0).random(shape) < share)
    with mg.use_kernels(kernels):
        for c in (condition, condition.T, condition.astype(np.int16) * 256):
            assert_array_equal(mg.where(c).numpy(), np.argwhere(c).astype(np.int64), strict=True)


@pytest.mark.parametrize("kernels", KERNEL_SETS[1:])
def test_a_million_cells(kernels):
    condition = np.random.default_rng(0).random((10, 100_000)) < 0.5
    with mg.use_kernels(kernels):
        assert_array_equal(mg.where(condition).numpy(), np.argwhere(condition))


@pytest.mark.parametrize("choices", [([1.0],), (None, [1.0])])
def test_one_choice_is_an_error(choices):
    with pytest.raises(ValueError, match="where: give both"):
        mg.where([T], *choices)


def test_numpy_keeps_its_meaning():
    x = mg.Tensor([[0, 5], [7, 0]])
    rows, columns = np.where(x > 0)
    assert (rows.tolist(), columns.tolist()) == ([0, 1], [1, 0])
    assert x[np.where(x > 0)].tolist() == [5, 7]


def test_coordinates_are_not_an_index():
    x = mg.Tensor([[0, 5], [7, 0]])
    with pytest.raises(TypeError, match=r"x\[m\]"):
        x[mg.where(x > 0)]
    with pytest.raises(TypeError, match=r"x\[m\]"):
        x[mg.where(x > 0)] = 0


def test_a_float_condition_gets_no_gradient():
    x = variable([0.0, 3.0])
    mg.where(x, x, 2 * x).sum().backward()
    assert x.grad.tolist() == [2, 1]
