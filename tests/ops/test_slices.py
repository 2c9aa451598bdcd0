"""The backward pass through many slices of one array."""

import tracemalloc

import numpy as np
import pytest

import minigrad as mg
from tests.helpers import variable

CUTS = {
    "iterating": list,
    "indexing": lambda x: [x[i] for i in range(len(x))],
    "split": lambda x: mg.split(x, len(x)),
}


@pytest.mark.parametrize("cut", CUTS.values(), ids=CUTS)
def test_its_work_is_linear_in_their_number(cut):
    def bytes_moved(rows):
        x = variable(np.arange(rows * 8.0).reshape(rows, 8))
        total = sum((mg.sin(row) ** 2).sum() for row in cut(x * 2))
        total.backward()
        np.testing.assert_allclose(x.grad.numpy(), 2 * np.sin(4 * x.numpy()), atol=1e-12)
        return mg.cost(total, phase="backward").bytes

    assert bytes_moved(200) <= 10.5 * bytes_moved(20)


def test_slices_join_with_each_other_and_with_other_uses_to_any_order():
    def fn(x):
        return (x[0] * x[-1]).sum() * (x[:, ::2] ** 3).sum() + (x * x).sum() + x[[0, 0], 1].sum()

    assert mg.gradcheck(fn, np.random.default_rng(0).normal(size=(3, 3)), order=3)


def test_cells_that_no_slice_took_stay_clear_of_nan():
    x = variable([4.0, -1.0, 0.0, 1.0])
    with np.errstate(invalid="ignore"):
        roots = mg.sqrt(x)
    (roots[0] + roots[3] + roots[:1].sum()).backward()
    assert x.grad.tolist() == [0.5, 0, 0, 0.5]


def test_overlapping_slices_are_not_all_held():
    x = variable(np.ones(100_000))
    total = sum((x[1:] * 2).sum() for _ in range(100))
    tracemalloc.start()
    total.backward()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert (x.grad[0].item(), x.grad[1].item()) == (0, 200)
    assert peak < 12 * x.data.nbytes


def test_a_single_number_may_be_indexed_and_used_whole():
    x = mg.Tensor(2.0, requires_grad=True)
    (x[None].sum() + x[()] + x * x).backward()
    assert x.grad.item() == 6
