"""A mistake is planted behind each excuse that `gradcheck` has, beside the right code."""

import zlib
from functools import partial

import numpy as np
import pytest
import scipy.linalg
import scipy.optimize
import scipy.special

import minigrad as mg
from minigrad import nn
from tests.checks.wrong_ops import failure, make, normal

pytestmark = pytest.mark.filterwarnings("ignore:gradcheck. Finite differences cannot resolve")
X = np.array([0.3, -1.2, 2.1])
MANY = normal(3000)


def jitter(x):
    """Noise that depends on every bit of `x`, and on nothing else."""
    return np.random.default_rng(zlib.crc32(x.tobytes())).uniform(-1, 1, x.shape)


def scaled(forward, x, slope, factor):
    return forward, x, lambda g, x: g * slope(x), lambda g, x: factor * g * slope(x)


def beside(forward, x, slope, wrong):
    return forward, x, lambda g, x: g * slope(x), wrong


def to_ties(values, share):
    is_max = values == values.max()
    return is_max / (is_max.sum() if share else 1)


def mean_in_float32(x):
    return np.float64(np.float32(np.sin(x).mean() + 1))


OFFSETS, GAINS = np.array([0, 3, 0]), np.array([2, -1, 1])
FAINT = np.where(np.arange(3000) == 7, 1e-9, 1.0)
PAIRS = {  # forward, point, a right backward, a wrong one
    "a slight jitter": scaled(np.sin, X, lambda x: np.cos(x) + 1e-4 * jitter(x), 1.01),
    "a wild jitter": beside(np.sin, X, np.cos, lambda g, x: g * 2 * jitter(x)),
    "a mask drawn from x": beside(np.sin, X, np.cos, lambda g, x: g * np.cos(x) * (jitter(x) > 0)),
    "the left of a jump": beside(np.sign, [0.0], np.zeros_like, lambda g, x: g * (x < 0)),
    "a huge input": scaled(np.sin, [1e20], np.cos, -1),
    "a huge entry": scaled(np.sin, [1e20, 1.0], np.cos, np.array([-1, 1])),
    "saturation": scaled(np.tanh, [25.0, -30.0], lambda x: np.cosh(x) ** -2, 2),
    "the left of a kink": beside(np.abs, [0.0], np.sign, lambda g, x: g),
    "the right of a kink": beside(np.abs, [0.0], np.sign, lambda g, x: -g),
    "a jump": beside(np.sign, [0.0], np.zeros_like, lambda g, x: g * (x >= 0)),
    "an infinite entry": beside(np.exp, [-np.inf, 1.0], np.exp, lambda g, x: g * np.exp(x) * x / x),
    "a NaN entry": beside(np.nansum, [np.nan, 1.0], np.isfinite, lambda g, x: g * np.ones(2)),
    "a faint entry among many": scaled(
        lambda x: FAINT * np.sin(x), MANY, lambda x: FAINT * np.cos(x), np.sign(FAINT - 0.5)
    ),
    "a dropped faint entry": scaled(
        lambda x: FAINT * np.sin(x), MANY, lambda x: FAINT * np.cos(x), FAINT == 1
    ),
    "an error spread thin": scaled(mean_in_float32, MANY, lambda x: np.cos(x) / x.size, 1.2),
    "a gradient of zero": scaled(
        lambda x: scipy.special.softmax(x).sum(), X, lambda x: 1e-17 * x, 1e9
    ),
    "a tie that the inputs do not show": (
        lambda x: (x * GAINS).max(),
        [1.0, -2.0, 0.5],
        lambda g, x: g * GAINS * to_ties(x * GAINS, share=True),
        lambda g, x: g * GAINS * to_ties(x * GAINS, share=False),
    ),
    "a tie of unequal inputs": (
        lambda x: (x + OFFSETS).max(),
        [1.0, -2.0, 0.5],
        lambda g, x: g * to_ties(x + OFFSETS, share=True),
        lambda g, x: g * to_ties(x + OFFSETS, share=False),
    ),
}


@pytest.mark.parametrize("name", PAIRS)
def test_an_excuse_spares_the_right_backward_and_not_the_wrong_one(name):
    forward, x, right, wrong = PAIRS[name]
    for seed in range(1 if x is MANY else 2):
        assert mg.gradcheck(forward, x, backward=right, seed=seed)
        assert not failure(forward, x, backward=wrong, seed=seed)


def only_at_x(x):
    assert (x == X).all()
    return np.sin(x)


@pytest.mark.parametrize("slope", [np.cos, np.sin, np.zeros_like])
@pytest.mark.parametrize(
    "forward",
    [lambda x: np.sin(x) + 1e20, only_at_x, lambda x: np.append(np.sin(x) + 1e20, 0 * x[0])],
)
def test_a_backward_that_nothing_bears_out_does_not_pass(forward, slope):
    def backward(grad, x):
        return grad[:3] * slope(x)

    assert "no evidence" in str(failure(forward, X, backward=backward))
    assert "no evidence" in str(failure(make(forward, lambda g, out, x: backward(g, x)), X))


SQUARE, EXP, SINE = (np.square, lambda a: 2 * a), (np.exp, np.exp), (np.sin, np.cos)


def two_terms(form, scale, large, small, factor):
    """`scale * large(a) + small(b)` as gradcheck's arguments. `factor` spoils b's gradient."""
    a, b = np.random.default_rng(0).uniform(0.6, 1.2, (2, 600 if form == "many" else 2))

    def forward(a, b):
        return (scale * large[0](a) + small[0](b)).sum()

    def backward(grad, a, b):
        return grad * scale * large[1](a), grad * factor * small[1](b)

    if form == "one input":
        joined = {"fn": lambda x: forward(*x), "backward": lambda g, x: np.stack(backward(g, *x))}
        return {"inputs": np.stack([a, b]), **joined}
    return {"fn": forward, "inputs": (a, b), "backward": backward}


each_form = pytest.mark.parametrize("form", ["two inputs", "one input", "many"])


@each_form
@pytest.mark.parametrize("scale", [1e7, 1e12, 1e20])
@pytest.mark.parametrize("terms", [(SQUARE, SINE), (EXP, SQUARE)])
def test_a_large_term_hides_no_other(form, scale, terms):
    pair = partial(two_terms, form, scale, *terms)
    assert mg.gradcheck(**pair(1))
    for factor in (1.05, 5, 0):
        assert "finite differences give" in str(failure(**pair(factor)))


def test_a_large_term_hides_no_cut_gradient():
    report = failure(lambda a, b: (1e14 * mg.exp(a) + b.detach() * b).sum(), (X, X))
    assert ".detach()" in str(report)


@each_form
@pytest.mark.parametrize("factor", [1, 5])
def test_a_term_that_is_drowned_everywhere_has_no_evidence(form, factor):
    pair = two_terms(form, 1e20, EXP, SINE, factor)
    assert "no evidence" in str(failure(**pair))
    assert mg.gradcheck(**pair, atol=1e12)


@pytest.mark.parametrize(
    ("forward", "slope"),
    [
        (lambda x: [1e-10, 1, 1e20] * np.exp(x), lambda x: [1e-10, 1, 1e20] * np.exp(x)),
        (lambda x: 1e20 * x.max(), lambda x: 1e20 * (x == x.max())),
        (lambda x: ((x.clip(0) - 1e8) ** 2).sum(), lambda x: 2 * (x - 1e8) * (x > 0)),
        (lambda x: (x[0] - 1e8) ** 2, lambda x: 2 * (x - 1e8) * [1, 0, 0]),
    ],
)
def test_large_values_alone_raise_no_false_alarm(forward, slope):
    assert mg.gradcheck(forward, X, backward=lambda grad, x: grad * slope(x))


@pytest.mark.parametrize(("seed", "order"), [(1, 1), (0, 2)])
def test_large_targets_raise_no_false_alarm_behind_batch_norm(seed, order):
    mg.manual_seed(seed)
    y, x = np.split(np.random.default_rng(seed).normal(size=12), [4])
    model = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2), nn.ReLU(), nn.Linear(2, 1))

    def loss(x):
        return ((model(x)[:, 0] - 1e9 * y) ** 2).sum()

    assert mg.gradcheck(loss, x.reshape(4, 2), params=model, order=order)


@pytest.mark.parametrize("target", [1e4, 3e5, 1e7])
def test_a_large_offset_in_float32_hides_nothing(target):
    features = normal(20, 3).astype(np.float32)

    def forward(w):
        return abs(features @ w.astype(np.float32) - np.float32(target)).mean()

    def backward(factor, grad, w):
        return factor * grad * np.sign(features @ w - target) @ features / len(features)

    assert mg.gradcheck(forward, X, backward=partial(backward, 1))
    assert not failure(forward, X, backward=partial(backward, 2))


def test_a_saturated_unit_is_no_evidence_for_a_drowned_one():
    def backward(grad, a, b):
        return 2 * grad * (a - 3e6), -grad / np.cosh(b) ** 2

    assert not failure(lambda a, b: ((a - 3e6) ** 2 + np.tanh(b)).sum(), (X, X), backward=backward)


def test_one_output_is_no_evidence_for_another():
    def forward(x):
        return np.sin(x), np.sin(x) + 1e20

    assert not failure(forward, X, backward=lambda g, x: (g[0] - g[1]) * np.cos(x))


@pytest.mark.parametrize(("size", "rate"), [(1, 0.5), (3, 0.1), (20, 0.5), (3000, 0.5)])
def test_a_backward_that_draws_a_new_mask_is_named(size, rate):
    rng, x = np.random.default_rng(0), normal(size)
    mask = rng.random(size) > rate

    def backward(grad, *_):
        return grad * (rng.random(size) > rate)

    for seed in range(5):
        report = failure(lambda x: x * mask, x, backward=backward, seed=seed)
        assert "differs from call to call" in str(report)
    report = failure(make(lambda x: x * mask, lambda grad, out, x: backward(grad)), x)
    assert report.culprit == "mine" and "differs from call to call" in str(report)


def test_a_backward_may_differ_by_its_rounding():
    rng = np.random.default_rng(0)
    assert mg.gradcheck(np.sin, X, backward=lambda g, x: g * (np.cos(x) + 1e-15 * rng.random()))


@pytest.mark.parametrize("factor", [1, 1.01, 0.999])
def test_a_gaussian_process_whose_kernel_has_a_numerical_gradient(factor):
    points, targets = normal(8), normal(8, seed=1)

    def kernel(theta):
        r = abs(points[:, None] - points) / np.exp(theta[0]) + 1e-16
        return r**1.2 * scipy.special.kv(1.2, r) + np.exp(theta[1]) * np.eye(8)

    def likelihood(theta):
        k = kernel(theta)
        return -0.5 * (targets @ np.linalg.solve(k, targets) + np.linalg.slogdet(k)[1])

    def backward(grad, theta):
        inverse = np.linalg.inv(kernel(theta))
        outer = np.outer(inverse @ targets, inverse @ targets) - inverse
        slopes = [(kernel(theta + step) - kernel(theta)) / 1e-10 for step in 1e-10 * np.eye(2)]
        return factor * grad * np.array([0.5 * (outer * slope).sum() for slope in slopes])

    report = mg.gradcheck(likelihood, [0.1, -2.0], backward=backward, raise_exception=False)
    assert report.ok if factor == 1 else "is wrong" in str(report), report


@pytest.mark.parametrize(
    "stairs",
    [
        lambda x: 1e-12 * mg.floor(1e12 * x),
        lambda x: mg.round(100 * x.astype(np.float32)) / 100,
        lambda x: (1e6 * x + 1e12) - mg.floor(1e6 * x + 1e12),
    ],
)
def test_narrow_stairs_hide_no_cut(stairs):
    assert mg.gradcheck(lambda x: x * x + stairs(x), X)
    assert "detach" in str(failure(lambda x: 1e4 * x * x.detach() + stairs(x), X))


@pytest.mark.parametrize("extra", [lambda x: 1j * x, lambda x: complex(x[0]), np.fft.fft])
def test_a_complex_result_is_refused(extra):
    with pytest.raises(TypeError, match="complex"):
        mg.gradcheck(lambda x: (x, extra(x)), X, backward=lambda grad, x: grad[0])


def test_padding_idx_is_named():
    layer = nn.Embedding(4, 2, padding_idx=0)
    assert mg.gradcheck(layer, np.array([1, 3]))
    tied = failure(lambda i: layer(i) @ layer.weight.T, np.array([0, 2]), params=layer)
    plain = failure(lambda w: nn.functional.embedding([1, 2], w, padding_idx=1), normal(3, 2))
    for report in (failure(layer, np.array([0, 2])), tied, plain):
        assert "padding_idx" in str(report) and "detach" not in str(report)


def test_a_module_that_caches_a_table_is_left_as_it_was():
    class Layer(nn.Module):
        def __init__(self):
            super().__init__()
            self.table, self.tables = None, {}

        def forward(self, x):
            if self.table is None:
                self.table = mg.ones(x.shape, x.dtype)
            return x * self.table * self.tables.setdefault(x.shape, self.table)

    layer = Layer()
    for fn in (layer, lambda x: layer(x), layer.forward):
        assert mg.gradcheck(fn, X.astype(np.float32))
        assert layer.table is None and not layer.tables


def broken(grad, *_):
    return grad.reshape(5, 7) + np.linalg.inv(grad)


@pytest.mark.parametrize("as_op", [False, True])
def test_what_a_backward_raises_is_chained_and_placed(as_op):
    op = make(np.sin, lambda grad, out, x: broken(grad))
    with pytest.raises(mg.GradcheckError, match=r"Raised at .*: return grad.reshape") as caught:
        mg.gradcheck(op, X) if as_op else mg.gradcheck(np.sin, X, backward=broken)
    assert isinstance(caught.value.__cause__, ValueError)


def softmax_diagonal(g, x):
    return g * scipy.special.softmax(x) * (1 - scipy.special.softmax(x))


@pytest.mark.parametrize("scale", [50, 80, 200])
def test_a_saturated_softmax_hides_no_wrong_backward(scale):
    def right(g, x):
        return scipy.special.softmax(x) * (g - g @ scipy.special.softmax(x))

    assert mg.gradcheck(scipy.special.softmax, scale * normal(5), backward=right)
    assert not failure(scipy.special.softmax, scale * normal(5), backward=softmax_diagonal)


@pytest.mark.parametrize("x", [X, normal(2, 3), normal(1200)], ids=lambda x: str(x.shape))
@pytest.mark.parametrize(
    ("forward", "backward"),
    [
        (scipy.special.softmax, softmax_diagonal),
        (lambda x: x.cumsum(-1), lambda g, x: g),
        (lambda x: x - x.mean(), lambda g, x: g * (1 - 1 / x.size)),
    ],
)
def test_a_backward_with_only_the_diagonal_is_told_so(forward, backward, x):
    text = str(failure(forward, x, backward=backward))
    assert "diagonal is right" in text and "add.at" not in text


@pytest.mark.parametrize(
    "fn", [scipy.optimize.rosen, scipy.linalg.norm, np.unwrap, lambda x: x.flags and x.view()]
)
def test_code_for_plain_arrays_is_pointed_to_backward(fn):
    with pytest.raises((TypeError, AttributeError), match="backward="):
        mg.gradcheck(fn, X)
