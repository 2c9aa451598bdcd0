"""Integer and categorical draws, and `top_k`."""

import numpy as np
import pytest

import minigrad as mg
from minigrad.transforms.staging import stage
from tests.helpers import variable

DRAWS = {
    "randint": lambda x: mg.randint(0, 1000, x.shape),
    "permutation of a count": lambda x: mg.permutation(x.shape[0]),
    "permutation of rows": mg.permutation,
    "categorical": lambda x: mg.categorical(x, 1),
}


def shares(draws, count):
    return np.bincount(np.ravel(draws), minlength=count) / np.size(draws)


@pytest.mark.parametrize("draw", DRAWS.values(), ids=DRAWS)
def test_draws_follow_the_seed_and_are_fresh_when_staged(draw):
    x = np.linspace(0, 1, 120, dtype=np.float32).reshape(20, 6)
    mg.manual_seed(1)
    plain = [draw(mg.Tensor(x)).tolist() for _ in range(2)]
    mg.manual_seed(1)
    graph = stage(draw, mg.Spec(x.shape))
    assert [graph.run(x).tolist() for _ in range(2)] == plain and plain[0] != plain[1]
    assert len(mg.infer(draw, mg.Spec(("n", 6))).shape) == np.ndim(plain[0])


def test_randint_is_uniform_and_leaves_out_high():
    draws = mg.randint(2, 5, (100, 300))
    assert (draws.dtype, draws.shape, mg.randint(1).tolist()) == (np.int64, (100, 300), 0)
    assert shares(draws.numpy(), 6) == pytest.approx([0, 0, 1 / 3, 1 / 3, 1 / 3, 0], abs=0.01)


def test_permutation_is_uniform_and_moves_rows_with_their_gradients():
    codes = [mg.permutation(3).numpy() @ [3, 1, 0] for _ in range(1200)]
    assert shares(codes, 8)[[1, 2, 3, 5, 6, 7]] == pytest.approx(6 * [1 / 6], abs=0.04)
    x = variable(np.arange(12).reshape(6, 2))
    rows = mg.permutation(x)
    (rows**2 / 2).sum().backward()
    assert sorted(rows.tolist()) == x.tolist() == x.grad.tolist() != rows.tolist()
    assert mg.permutation(0).shape == (0,)


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_categorical_follows_the_softmax(dtype):
    column = np.array([[np.log(0.7)], [-np.inf], [np.log(0.1)], [np.log(0.2)]]) + 3
    draws = mg.categorical(variable(np.tile(column, 30000), dtype), axis=0)
    assert (draws.shape, draws.dtype, draws.requires_grad) == ((30000,), np.int64, False)
    assert shares(draws.numpy(), 4) == pytest.approx([0.7, 0, 0.1, 0.2], abs=0.01)
    assert 1 not in draws.numpy()
    assert mg.categorical(np.full((4000, 2), -1e30)).mean().item() == pytest.approx(0.5, abs=0.03)


@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize("dtype", [np.uint8, np.float32, bool])
def test_top_k_is_a_stable_sort_from_the_top(axis, dtype):
    x = np.random.default_rng(0).integers(4, size=(5, 6, 7)).astype(dtype)
    for k in 0, 3, x.shape[axis]:
        expected = np.argsort(-x.astype(int), axis, kind="stable").take(range(k), axis)
        values, indices = mg.top_k(x, k, axis)
        np.testing.assert_array_equal(indices.numpy(), expected, strict=True)
        np.testing.assert_array_equal(values, np.take_along_axis(x, expected, axis), strict=True)


def test_top_k_passes_gradients_to_the_chosen_and_infers_its_shape():
    x = variable([1, np.nan, 3, 2])
    values, indices = mg.top_k(x, 2)
    values.backward([10, 20])
    assert (indices.tolist(), x.grad.tolist()) == ([1, 2], [0, 10, 20, 0])
    assert mg.infer(lambda x: mg.top_k(x, 2)[0], mg.Spec((3, "n"))).shape[0] == 3


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: mg.randint(10, (3,)), TypeError, r"randint\(0, 10, shape\)"),
        (lambda: mg.randint(2.5), TypeError, "ints"),
        (lambda: mg.randint(3, 3), ValueError, "below high"),
        (lambda: mg.permutation(-1), ValueError, "below 0"),
        (lambda: mg.permutation(2.0), TypeError, "an int or an array"),
        (lambda: mg.categorical([0, np.nan]), ValueError, "categorical.*NaN"),
        (lambda: mg.categorical([[0, 0], [-np.inf, -np.inf]]), ValueError, "all -inf"),
        (lambda: mg.categorical(1.0), ValueError, "axis"),
        (lambda: mg.top_k([1, 2], 3), ValueError, "0 to 2"),
        (lambda: mg.top_k([1, 2], 1.0), TypeError, "an int"),
    ],
)
def test_bad_arguments(call, error, words):
    with pytest.raises(error, match=words):
        call()
