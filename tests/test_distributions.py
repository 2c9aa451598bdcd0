import copy
import pickle
import subprocess
import sys
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import minigrad as mg
from minigrad import distributions as D
from tests.distribution_cases import CASES, everything

each_case = pytest.mark.parametrize("name", CASES)
pytestmark = pytest.mark.filterwarnings("error")


@each_case
def test_gradients_to_second_order(name):
    fn, value, arrays = everything(name)
    assert mg.gradcheck(lambda *xs: fn(value, *xs), tuple(arrays), order=2)


@each_case
def test_float32_stays_and_has_a_price(name):
    fn, _, arrays = everything(name)
    xs = [mg.Tensor(a, True, "float32") for a in arrays]
    value = CASES[name].make(D, *xs[: len(xs) // 2]).sample()
    assert value.dtype == ("int64" if "Categorical" in name else "float32")
    assert not value.requires_grad
    with mg.Tape() as tape:
        out = fn(value, *xs)
    assert out.dtype == np.float32 and tape.unpriced == []
    assert mg.estimate(fn, value, *xs).flops == tape.cost().flops > 0


@each_case
def test_vmap_agrees(name):
    fn, value, arrays = everything(name)
    rows = [fn(value[i], *(mg.Tensor(a[i]) for a in arrays)) for i in range(2)]
    assert_allclose(mg.vmap(fn)(value, *arrays), mg.stack(rows), rtol=1e-10)
    shared = CASES[name].make(D, *CASES[name].arrays(batch=()))
    draws = mg.vmap(lambda _: shared.sample((40,)))(np.zeros(2))
    assert not np.array_equal(draws[0], draws[1])
    own = mg.vmap(lambda *xs: CASES[name].make(D, *xs).sample((4000,)))(*arrays[: len(arrays) // 2])
    law = CASES[name].make(D, *arrays[: len(arrays) // 2])
    mean = law.probs @ np.arange(4.0) if "Categorical" in name else law.mean
    assert (abs(own.mean(1) - mean) < 5 * own.std(1) / 4000**0.5).all()


def test_jit_draws_what_the_plain_function_does():
    def draw(a):
        return mg.stack([D.Gamma(a, 2).sample(), D.Poisson(3.0).sample(2), D.Normal(a, 1).sample()])

    runs = []
    for fn in draw, mg.jit(draw):
        mg.manual_seed(1)
        runs.append([fn(mg.Tensor([0.5, 4.0])).numpy() for _ in range(3)])
    assert_allclose(*runs)


@each_case
def test_samples_follow_their_law_and_repeat(name):
    arrays = CASES[name].arrays(batch=())
    ours, law = CASES[name].make(D, *arrays), CASES[name].law(*arrays)
    draws = ours.sample((5000,)).numpy()
    mg.manual_seed(0)
    assert_array_equal(ours.sample((5000,)), draws)
    assert draws.shape == (5000, *ours.event_shape)
    if hasattr(law, "pmf"):
        counts = np.bincount(draws.astype(int))
        expected = law.pmf(range(len(counts))) * 5000
        assert stats.chi2.sf(((counts - expected) ** 2 / expected).sum(), len(counts)) > 1e-3
        assert_allclose(ours.log_prob(draws), law.logpmf(draws))
    elif draws.ndim == 1:
        assert stats.kstest(draws, law.cdf).pvalue > 1e-3
        assert_allclose(ours.log_prob(draws), law.logpdf(draws))
    else:
        theirs = law.rvs(5000, random_state=0)
        for direction in np.random.default_rng(0).normal(size=(4, draws.shape[1])):
            assert stats.ks_2samp(draws @ direction, theirs @ direction).pvalue > 1e-3
        assert_allclose(ours.log_prob(draws), law.logpdf(draws.T if name == "Dirichlet" else draws))


@each_case
def test_rsample_passes_gradients_or_says_why_not(name):
    case = CASES[name]
    arrays = case.arrays()
    if not case.make(D, *arrays).has_rsample:
        with pytest.raises(NotImplementedError, match="no rsample"):
            case.make(D, *arrays).rsample()
        return
    fixed = arrays[:1] if name == "StudentT" else []

    def draw(*xs):
        mg.manual_seed(0)
        return case.make(D, *fixed, *xs).rsample((2,))

    assert mg.gradcheck(draw, tuple(arrays[len(fixed) :]), order=2)


@pytest.mark.parametrize("wrap", [lambda fn: fn, mg.jit], ids=["plain", "jit"])
def test_masked_actions_leave_gradients_finite(wrap):
    def loss(logits):
        p, q = D.Categorical(logits=logits), D.Categorical(logits=2 * logits)
        return p.entropy() + p.log_prob(0) + D.kl_divergence(p, q)

    masked, kept = mg.Tensor([0.5, -np.inf, 2.0]), mg.Tensor([0.5, 2.0])
    assert_allclose(wrap(mg.grad(loss))(masked), np.insert(mg.grad(loss)(kept).numpy(), 1, 0))


def test_certain_outcomes():
    p = mg.Tensor([0.0, 1.0], requires_grad=True)
    for coin in D.Bernoulli(p), D.Bernoulli(logits=[-np.inf, np.inf]):
        assert coin.log_prob([[0, 1], [1, 0]]).tolist() == [[0, 0], [-np.inf, -np.inf]]
        assert coin.entropy().tolist() == [0, 0] and coin.sample().tolist() == [0, 1]
    D.Bernoulli(p).log_prob([0, 1]).sum().backward()
    assert p.grad.tolist() == [-1, 1]
    assert np.isfinite(mg.grad(lambda p: D.Categorical(p).entropy())(np.array([0, 0.5, 0.5]))).all()
    assert D.kl_divergence(D.Categorical([1, 1]), D.Categorical([1, 0])).item() == np.inf


def test_a_saturated_sigmoid_leaves_entropy_and_kl_a_finite_gradient():
    def both(x):
        coin = D.Bernoulli(mg.sigmoid(x))
        return coin.entropy().sum() + D.kl_divergence(coin, D.Bernoulli(0.25)).sum()

    # Their sum is the cross-entropy, whose slope in p is log(3).
    assert_allclose(mg.grad(both)(np.float32([0, 30, -120])), [np.log(3) / 4, 0, 0], rtol=1e-6)


def test_moments_at_far_parameters():
    far = np.float32([1e-30, 1e25])
    assert_allclose(D.Normal(0, far).stddev, far)
    assert_allclose(D.Exponential(far).stddev, 1 / far)
    assert_allclose(D.Beta(np.float32(1e8), 1).variance, 1e-16, rtol=1e-6)


def test_the_matrices_of_a_multivariate_normal_have_its_batch_shape():
    law = D.MultivariateNormal(np.zeros((3, 2)), [[4.0, 2.0], [2.0, 2.0]])
    assert_allclose(law.scale_tril, [[[2, 0], [1, 1]]] * 3)
    assert_allclose(law.covariance_matrix, [[[4, 2], [2, 2]]] * 3)
    assert_allclose(law.precision_matrix, [[[0.5, -0.5], [-0.5, 1]]] * 3)


def test_a_subclass_keeps_its_draws_and_its_kl():
    class Greedy(D.Normal):
        def rsample(self, sample_shape=()):
            return self.loc

    law = D.Independent(Greedy([1.0, 2.0], 1), 1, validate_args=False)
    assert law.sample().tolist() == law.rsample().tolist() == [1, 2]
    assert D.kl_divergence(Greedy(1, 1), D.Normal(0, 1)).item() == 0.5


def test_small_concentrations_give_draws_that_have_a_density():
    tiny = mg.full(3, 1e-3, "float32")
    for law in D.Gamma(tiny, 1), D.Beta(tiny, tiny), D.Dirichlet(tiny):
        assert np.isfinite(law.log_prob(law.sample((500,)))).all()


def test_python_numbers_widen_nothing():
    x, prior = mg.ones(2, "float32"), D.Normal(0, 1.0)
    assert prior.log_prob(x).dtype == D.kl_divergence(D.Normal(x, x), prior).dtype == np.float32
    assert D.Normal(x, 1).log_prob(0.5).dtype == np.float32
    assert prior.sample().dtype == np.float64


def test_moments_that_do_not_exist():
    t = D.StudentT([1, 2, 4])
    assert_array_equal([t.mean.numpy(), t.variance.numpy()], [[np.nan, 0, 0], [np.nan, np.inf, 2]])


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("Normal(0, [1, 0])", "Normal's scale must be positive"),
        ("Normal(np.nan, 1)", "loc must be a number"),
        ("mg.jit(lambda s: Normal(0, s).entropy())(-mg.ones(2))", "scale must be positive"),
        ("mg.vmap(lambda s: Normal(0, s).entropy())(-mg.ones(2))", "scale must be positive"),
        ("Uniform(1, 1)", "low must be below high"),
        ("Uniform(0, 1).log_prob(2)", "from low to high"),
        ("Poisson(1).log_prob(0.5)", "a count"),
        ("Poisson(1).log_prob(np.inf)", "a count"),
        ("Poisson(1).entropy()", "no closed form"),
        ("Bernoulli(2)", "from 0 to 1"),
        ("Bernoulli()", "probs and logits"),
        ("Categorical([1, 1]).log_prob(-1)", "a count below 2"),
        ("Categorical([1, 1]).log_prob(2)", "a count below 2"),
        ("Categorical(logits=[-np.inf] * 2)", "above 0 in each row"),
        ("Categorical(1.0)", "shape"),
        ("Dirichlet([1, 1]).log_prob([0.5, 0.6])", "sum to 1"),
        ("Dirichlet([1, 1]).log_prob([1.0])", "last axes"),
        ("MultivariateNormal([0, 0], [[1, 0], [0.5, 1]])", "symmetric"),
        ("MultivariateNormal([0, 0], [[1, 2], [2, 1]])", "positive definite"),
        ("MultivariateNormal([0, 0], scale_tril=[[1, 2], [2, 1]])", "Cholesky factor"),
        ("MultivariateNormal([0, 0], [[1]])", "as long as loc"),
        ("Independent(Normal(0, 1), 1)", "number of axes"),
        ("StudentT(mg.ones(1, requires_grad=True)).rsample()", "no gradient for df"),
        ("kl_divergence(Normal(0, 1), Gamma(1, 1))", "no formula"),
    ],
)
def test_errors(source, words):
    with pytest.raises((ValueError, NotImplementedError), match=words):
        eval(source, {**vars(D), "mg": mg})


def test_checks_can_be_turned_off():
    assert D.Uniform(0, 1, validate_args=False).log_prob(2).item() == -np.inf
    assert_allclose(D.Bernoulli(0.5, validate_args=False).log_prob(0.3), np.log(0.5))


def test_without_scipy():
    script = """import sys; sys.modules["scipy"] = None
import minigrad as mg
assert "minigrad.distributions" not in sys.modules
D, x = mg.distributions, mg.Tensor([0.3, 0.6], requires_grad=True)
for p in (D.Normal(x, x), D.Uniform(-x, x), D.Exponential(x), D.Bernoulli(x), D.Categorical(x),
          D.MultivariateNormal(x, mg.diag(x))):
    (p.log_prob(p.sample()) + p.entropy() + D.kl_divergence(p, p)).sum().backward(retain_graph=True)
gamma = D.Gamma(x, x)
draw = gamma.sample()
print("sampled")
gamma.log_prob(draw)"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.stdout == "sampled\n" and result.stderr.endswith("pip install scipy\n")


@pytest.mark.parametrize(
    ("call", "ours"),
    [
        (stats.norm.logpdf, "Normal"),
        (stats.norm(0, 2).pdf, "Normal"),
        (lambda t: stats.t.logpdf(0.5, 3, t), "StudentT"),
        (lambda t: stats.poisson.logpmf(1, t), "Poisson"),
        (lambda t: stats.dirichlet.logpdf([0.5, 0.5], t), "Dirichlet"),
        (stats.multivariate_normal([0, 0]).logpdf, "MultivariateNormal"),
    ],
)
def test_scipy_stats_names_the_distribution_to_use(call, ours):
    with pytest.raises(TypeError, match=rf"scipy\.stats.*mg\.distributions\.{ours}"):
        call(mg.ones(2, requires_grad=True))


KEEPING = "Categorical", "Categorical of logits"
FOLLOWING = [name for name in CASES if name not in (*KEEPING, "covariance", "precision")]


def with_leaves(case, arrays):
    """The case's distribution, and the leaves that it was given in place of its arguments."""
    leaves = []

    def leaf(x):
        if isinstance(x, np.ndarray):
            leaves.append(x := mg.Tensor(x, requires_grad=True))
        return x

    def maker(kind):
        return lambda *xs, **named: kind(*map(leaf, xs), **{k: leaf(x) for k, x in named.items()})

    kinds = SimpleNamespace(**{name: maker(getattr(D, name)) for name in D.__all__})
    return case.make(kinds, *arrays), leaves


def answers(law, other, value):
    mg.manual_seed(0)
    found = [law.sample((3,)), law.mean, law.variance, law.log_prob(value)]
    if not isinstance(law, D.StudentT):
        found += [D.kl_divergence(law, other), D.kl_divergence(other, law)]
    return [x.numpy() for x in found + ([] if isinstance(law, D.Poisson) else [law.entropy()])]


@pytest.mark.parametrize("name", [*FOLLOWING, *KEEPING])
def test_a_kept_distribution_follows_its_parameters(name):
    case, (_, value, arrays) = CASES[name], everything(name)
    new, old = arrays[: len(arrays) // 2], arrays[len(arrays) // 2 :]
    (kept, parameters), (other, _) = with_leaves(case, old), with_leaves(case, old)
    updated, values = with_leaves(case, new)
    with mg.no_grad():
        for parameter, value_now in zip(parameters, values, strict=True):
            parameter[...] = value_now
    expected = updated if name in FOLLOWING else other
    for found, wanted in zip(answers(kept, other, value), answers(expected, other, value)):
        assert_array_equal(found, wanted)


@pytest.mark.parametrize("wrap", [lambda step: step, mg.jit])
def test_a_kept_distribution_trains_as_a_new_one_does(wrap):
    data = np.random.default_rng(0).normal(2, 0.5, (50, 3))

    def train(keeps):
        loc, scale = mg.zeros(3, requires_grad=True), mg.ones(3, requires_grad=True)
        kept, optimizer = D.Independent(D.Normal(loc, scale), 1), mg.optim.Adam([loc, scale], 0.05)

        @wrap
        def step():
            optimizer.zero_grad()
            law = kept if keeps else D.Independent(D.Normal(loc, scale), 1)
            law.log_prob(data).mean().backward(-mg.ones(()))
            optimizer.step()

        for _ in range(5):
            step()
        return mg.stack([loc, scale, kept.mean]).numpy()

    assert_allclose(train(True), train(False), 1e-12)


@pytest.mark.parametrize("name", FOLLOWING)
@pytest.mark.parametrize("made_in", [mg.no_grad, nullcontext])
def test_gradients_reach_a_kept_distributions_parameters_every_time(name, made_in):
    case, (_, value, _) = CASES[name], everything(name)
    with made_in():
        kept, parameters = with_leaves(case, case.arrays())
    new, others = with_leaves(case, case.arrays())
    expected = mg.autograd.grad(new.log_prob(value).sum(), others)
    for k in [*range(len(parameters))] * 2:
        (found,) = mg.autograd.grad(kept.log_prob(value).sum(), [parameters[k]])
        assert_array_equal(found, expected[k])


def test_a_parameter_is_the_very_tensor_and_may_be_replaced():
    loc = mg.zeros(2, requires_grad=True)
    law = D.Normal(loc, 1.0)
    assert law.loc is loc
    for _ in range(3):
        law.scale = law.scale / 2
        loc.data += 1
    for each in law, copy.deepcopy(law), pickle.loads(pickle.dumps(law)):
        assert (each.mean.tolist(), each.stddev.tolist()) == ([3, 3], [0.125, 0.125])
    law.loc = mg.full(2, 100.0)
    assert (law.sample() > 90).all() and not hasattr(law, "rate")


def test_a_slip_in_a_subclass_is_named():
    class Shifted(D.Normal):
        centre = property(lambda self: self.lco + 1)

    with pytest.raises(AttributeError, match="'lco'"):
        _ = Shifted(0, 1).centre


def test_a_subclass_keeps_what_it_writes():
    class Slower(D.Exponential):
        def __init__(self, rate):
            super().__init__(rate)
            self.rate = self.rate / 4

    rate = mg.ones(2)
    law = Slower(rate)
    rate *= 2
    assert law.mean.tolist() == [4, 4]


def test_an_exported_file_checks_a_parameter(tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    scale = np.ones(2, np.float32)
    mg.export_onnx(lambda x: D.Normal(0, x).variance, tmp_path / "law.onnx", scale)
    session = runtime.InferenceSession(tmp_path / "law.onnx")
    assert_array_equal(session.run(None, {"x": 2 * scale})[0], [4, 4])
    with pytest.raises(Exception, match="needs values in range"):
        session.run(None, {"x": -scale})
