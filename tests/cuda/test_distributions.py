import numpy as np
import pytest
from numpy.testing import assert_allclose

import minigrad as mg
from tests.distribution_cases import CASES, everything


@pytest.mark.parametrize("name", ["Normal", "Gamma", "Categorical", "scale_tril"])
def test_the_card_gives_the_same_results_and_draws(name):
    fn, value, arrays = everything(name)
    found = []
    for device in "cpu", "cuda":
        mg.manual_seed(0)
        xs = [mg.Tensor(a, device=device) for a in arrays]
        draws = CASES[name].make(mg.distributions, *xs[: len(xs) // 2]).sample(2)
        assert draws.device == device
        found.append([draws.numpy(), fn(value.to(device), *xs).numpy()])
    for on_host, on_card in zip(*found):
        assert_allclose(on_card, on_host, rtol=1e-9)


def test_a_hard_gumbel_softmax():
    draws = mg.nn.functional.gumbel_softmax(mg.zeros((2, 3), device="cuda"), hard=True)
    assert draws.sum(1).tolist() == [1, 1]


def test_trunc_normal():
    weights = mg.nn.init.trunc_normal_(mg.zeros(9, device="cuda"), a=1)
    assert weights.device == "cuda" and weights.numpy().min() >= 1


def test_segment_max_under_vmap():
    x = mg.Tensor([[1.0, 2.0], [4.0, 3.0]], device="cuda")
    assert mg.vmap(lambda x: mg.segment_max(x, [0, 0], 1))(x).tolist() == [[2], [4]]


def test_bincount_and_add_at():
    ids, totals = mg.Tensor([1, 1], device="cuda"), mg.zeros(2, device="cuda")
    np.add.at(totals, ids, 1)
    assert totals.tolist() == mg.bincount(ids).tolist() == [0, 2]
