import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import minigrad as mg
from minigrad import nn
from minigrad.nn import functional as F


def seeded(fn):
    return lambda *xs: (mg.manual_seed(0), fn(*xs))[1]


FUNCTIONS = {
    "pad_sequence": lambda a, b: nn.utils.rnn.pad_sequence([a, b], True, -1.0, "left"),
    "parameters_to_vector": lambda a, b: nn.utils.parameters_to_vector([a, b]),
    "gumbel_softmax": seeded(lambda a, b: F.gumbel_softmax(a * b, 0.7, dim=0)),
}


@pytest.mark.parametrize("fn", FUNCTIONS.values(), ids=FUNCTIONS)
def test_they_compose_with_the_transforms(fn):
    a, b = mg.randn((3, 2), "float32"), mg.randn((1, 2), "float32")
    with mg.Tape() as tape:
        assert fn(a, b).dtype == np.float32
    assert tape.unpriced == [] and mg.estimate(fn, a, b).flops == tape.cost().flops
    assert mg.gradcheck(fn, (a.data.astype(float), b.data.astype(float)), order=2)
    assert_allclose(mg.jit(fn)(a, b), fn(a, b), rtol=1e-5)
    assert_allclose(mg.vmap(fn)(a[None], b[None])[0], fn(a, b), rtol=1e-5)


def test_a_hard_draw_is_one_hot_follows_its_law_and_has_the_soft_gradient():
    logits = np.log([[0.1], [0.3], [0.6]]) + np.zeros(5000)
    draws = F.gumbel_softmax(logits, hard=True, dim=0)
    assert set(draws.ravel().tolist()) == {0, 1} and (draws.sum(0) == 1).all()
    assert stats.chisquare(draws.sum(1).numpy(), [500, 1500, 3000]).pvalue > 1e-3
    slopes = [
        mg.grad(seeded(lambda x, h: F.gumbel_softmax(x, 1, h)[0]))(logits[:, 0], h) for h in (0, 1)
    ]
    assert_array_equal(*slopes)


def test_a_masked_class_does_not_touch_the_gradient_of_the_temperature():
    def slope(logits):
        return mg.grad(seeded(lambda tau: F.gumbel_softmax(logits, tau, False, 1e-10, 0)[0]))(2.0)

    assert_allclose(slope([0.0, 1.0, -np.inf]), slope([0.0, 1.0]))


def test_trunc_normal_refuses_ints():
    with pytest.raises(TypeError, match="expected floats"):
        nn.init.trunc_normal_(mg.zeros(3, int))


@pytest.mark.parametrize(("a", "b"), [(-2, 2), (-np.inf, np.inf), (20, np.inf), (-3, -2.999)])
def test_trunc_normal_follows_its_law(a, b):
    draws = nn.init.trunc_normal_(mg.zeros(5000), 1, 0.5, a, b).numpy()
    assert stats.kstest(draws, stats.truncnorm(2 * a - 2, 2 * b - 2, 1, 0.5).cdf).pvalue > 1e-3
    mg.manual_seed(0)
    assert_array_equal(nn.init.trunc_normal_(mg.zeros(5000), 1, 0.5, a, b), draws)


def test_a_vector_goes_back_into_the_parameters_whole_or_not_at_all():
    model = nn.Sequential(nn.Linear(2, 1), nn.Linear(1, 1))
    nn.utils.vector_to_parameters(np.arange(5.0), model.parameters())
    with pytest.raises(ValueError, match=r"vector of shape \(5,\)"):
        nn.utils.vector_to_parameters(np.ones(4), model.parameters())
    assert nn.utils.parameters_to_vector(model.parameters()).tolist() == [0, 1, 2, 3, 4]
    assert all(p.is_leaf and p.requires_grad and p.dtype == "float32" for p in model.parameters())


def test_get_submodule_finds_every_path():
    model = nn.ModuleDict({"keys_": nn.Sequential(nn.ModuleList([nn.Linear(1, 1)]))})
    assert all(model.get_submodule(path) is module for path, module in model.named_modules())
    for path in "keys_.1", "keys_.0.0.weight":
        with pytest.raises(AttributeError, match=path.rpartition(".")[2]):
            model.get_submodule(path)
