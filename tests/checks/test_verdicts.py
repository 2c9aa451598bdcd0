"""Right gradients pass and wrong ones fail, at the points where a fixed step goes astray."""

from functools import partial

import numpy as np
import pytest

import minigrad as mg
from minigrad import nn
from tests.checks.compositions import check
from tests.checks.planted import CASES, assert_judged, gelu, gelu_slope, in_float32
from tests.checks.wrong_ops import failure, make, normal, sine

pytestmark = pytest.mark.filterwarnings("error")
X = np.array([0.3, -1.2, 2.1])


def single(x):
    return x.astype(np.float32)


def in_single(factor):
    """An op that works in float32 where the tape cannot see it."""
    return make(
        lambda x: np.sin(single(x)).astype(x.dtype), lambda g, out, x: factor * g * np.cos(x)
    )


RIGHT = {  # function, point, kinks
    "float32 input": (lambda x: mg.tanh(x) * x, single(X), 0),
    "float16 input": (mg.exp, X.astype(np.float16), 0),
    "huge": (lambda x: x * x, [1e12], 0),
    "very huge": (lambda x: x * x, [1e150], 0),
    "tiny": (mg.log, [1e-7], 0),
    "very tiny": (mg.log, [1e-200], 0),
    "tiny where the function is broad": (mg.exp, [1e-12, 0.0], 0),
    "huge where the function is narrow": (lambda x: mg.sin(1.3 * x), [1e8, -3e7], 0),
    "mixed scales": (mg.log, [1e-12, 1.0, 1e12], 0),
    "mixed scales, many": (mg.log, 10.0 ** np.linspace(-12, 12, 2000), 0),
    "narrow at zero": (lambda x: mg.log(x + 1e-12), [0.0], 0),
    "stationary": (lambda x: x**3 + mg.cos(x), [0.0], 0),
    "offset": (lambda x: mg.sin(x) + 1e9, X, 0),
    "cancellation": (lambda x: (mg.sin(x) + 1e8) - 1e8, X, 0),
    "saturated": (mg.tanh, [-800.0, 0.5, 12.0, 18.0, 800.0], 0),
    "confident": (lambda x: mg.log_softmax(x), [40.0, 0.0, -3.0], 0),
    "float32 constant": (lambda x: x * single(X), X, 0),
    "float32 cast": (lambda x: mg.sin(single(x)) * x, X, 0),
    "float32 result": (lambda x: mg.exp(single(x)).sum(), X, 0),
    "float32 inside an op": (lambda x: in_single(1)(x) + x, X, 0),
    "near the domain's edge": (mg.arcsin, [1 - 1e-9], 0),
    "on the domain's edge": (lambda x: x**1.5 + x, [0.0, 1.0], 0),
    "an error beyond the edge": (mg.linalg.cholesky, [[1.0, 1.0], [1.0, 1 + 1e-7]], 0),
    "minus infinity": (mg.softmax, [0.5, -np.inf, 1.0], 0),
    "unselected NaN": (lambda x: mg.where(x > 0, mg.sqrt(x), 0), [-1.0, 4.0], 0),
    "a shape that depends on the data": (lambda x: x[x > 0], [1e-9, -1.0, 2.0], 0),
    "relu": (mg.relu, [0.0, 1.0], 1),
    "abs": (mg.abs, [0.0, 0.0, -1.0], 2),
    "a kink away from zero": (lambda x: x.clip(-1, 1) ** 2, [1.0, 0.5], 1),
    "near a kink": (mg.relu, [1e-9, -1e-9, 1.0], 0),
    "near a kink away from zero": (lambda x: mg.relu(x - 1), [1 + 1e-9, 1 - 1e-9], 0),
    "a tie": (mg.max, [5.0, 5.0, 1.0], 2),
    "a tie of four": (mg.max, [5.0] * 4, 4),
    "a tie that no one entry breaks": (lambda x: x.max() + x.min(), [5.0] * 3, 3),
    "a sorted tie": (mg.sort, [5.0] * 4, 4),
    "a pooled tie": (lambda x: mg.max_pool2d(x, 2), np.ones((1, 1, 2, 2)), 4),
    "a tie of opposites": (lambda x: abs(x).max(), [2.0, -2.0, 1.0], 2),
    "norm at zero": (mg.linalg.norm, [0.0, 0.0], 2),
    "a jump": (lambda x: mg.floor(x) * x, [2.0, 2.5], 1),
    "a jump on both sides": (lambda x: mg.sign(x) + x, [0.0, 1.0], 1),
    "flat": (mg.floor, [0.5, 7.25], 0),
    "several outputs": (lambda x: (x * x, {"a": x.argmax(), "b": [x.sum(), None, 2.0]}), X, 0),
}


@pytest.mark.parametrize("name", RIGHT)
def test_a_right_gradient_passes(name):
    fn, x, kinks = RIGHT[name]
    report = mg.gradcheck(fn, np.array(x))
    assert (report.ok, report.kinks, report.culprit) == (True, kinks, None)
    assert report.max_error < (1e-3 if "float32" in name else 1e-5)


def softmax(x):
    return np.exp(x) / np.exp(x).sum()


def rectifier(rule):
    return make(lambda x: np.maximum(x, 0), rule, elementwise=True)


off = sine(1.01)
all_maxima = make(np.max, lambda g, out, x: g * (x == out))
WRONG = {
    "tiny and of the wrong sign": (make(lambda x: 1e-7 * x, lambda g, out, x: -1e-7 * g), X),
    "very tiny": (make(lambda x: 1e-30 * x, lambda g, out, x: -1e-30 * g), X),
    "softmax as if elementwise": (make(softmax, lambda g, out, x: g * out * (1 - out)), X),
    "softmax, right for a sum": (make(softmax, lambda g, out, x: 0 * g), X),
    "slightly": (sine(1.00001), X),
    "at a huge input": (off, [1e8]),
    "at a tiny input": (off, [1e-12]),
    "at zero": (off, [0.0]),
    "beside a large right part": (lambda x: 1e12 * x + 1e-6 * off(x), X),
    "under an offset": (lambda x: off(x) + 1e20, X),
    "behind saturation": (lambda x: mg.tanh(off(x) + 50), X),
    "behind a dead relu": (lambda x: mg.relu(off(x) - 2), X),
    "behind a kink": (lambda x: mg.relu(off(x)), [0.0]),
    "beside kinks": (lambda x: mg.abs(x) + off(x), [0.0, 0.0]),
    "twice, cancelling": (lambda x: sine(-1)(sine(-1)(x)), X),
    "in float32": (lambda x: off(single(x)), X),
    "with float32 inside": (in_single(1.01), X),
    "ignores grad": (make(np.sum, lambda g, out, x: np.ones_like(x)), X),
    "squares grad": (make(np.sum, lambda g, out, x: g * g * np.ones_like(x)), X),
    "needs a positive grad": (make(np.exp, lambda g, out, x: abs(g) * out), X),
    "needs a one-hot grad": (make(lambda x: x, lambda g, out, x: g * (g == g.max())), X),
    "nonzero where flat": (make(lambda x: 0 * x, lambda g, out, x: 1e-9 * g), X),
    "straight through": (make(np.round, lambda g, out, x: g), [1000.3, 0.2]),
    "straight through, on the jump": (make(np.floor, lambda g, out, x: g), [2.0]),
    "no mask": (rectifier(lambda g, out, x: g), [-1e-8, 1.0]),
    "outside the slopes of a kink": (
        rectifier(lambda g, out, x: g * np.where(x == 0, 2, x > 0)),
        [0.0],
    ),
    "wrong only off the kink": (rectifier(lambda g, out, x: g * (x > 0) / 2), [0.0] * 8),
    "near a kink": (make(lambda x: abs(x - 1), lambda g, out, x: -g * np.sign(x - 1)), [1 + 1e-9]),
    "on the small entry": (
        make(np.square, lambda g, out, x: 2 * g * x * (x > 1e-6)),
        [1e-9, 1e9],
    ),
    "on the domain's edge": (make(lambda x: x**1.5 + x, lambda g, out, x: 1.5 * g * x**0.5), [0.0]),
    "a tie of opposites": (
        make(lambda x: abs(x).max(), lambda g, out, x: g * np.sign(x) * (abs(x) == out)),
        [2.0, -2.0, 1.0],
    ),
    "a tie on another kink": (
        make(lambda x: x.max(initial=0), lambda g, out, x: g * (x == out) * (out > 0)),
        [0.0, 0.0],
    ),
    "a tie that only the op meets": (lambda x: all_maxima(mg.relu(x) + 1), [-1.0, -2.0]),
    "NaN": (make(np.square, lambda g, out, x: 2 * g * out / x), [0.0, 1.0]),
    "the wrong shape": (make(np.transpose, lambda g, out, x: g), normal(2, 3)),
    "returns nothing": (make(np.sin, lambda g, out, x: None), X),
    "writes to its input": (make(np.square, lambda g, out, x: g * np.multiply(x, 2, out=x)), X),
}


@pytest.mark.parametrize("name", WRONG)
def test_a_wrong_rule_is_named(name):
    fn, x = WRONG[name]
    assert failure(fn, np.array(x)).culprit == "mine"


def no_grad_square(x):
    with mg.no_grad():
        return x * x


NOBODY_TO_BLAME = {
    "detach": (lambda x: x * x.detach(), X, "detach"),
    "data": (lambda x: x + np.sin(x.data), X, ".data"),
    "no gradient at all": (no_grad_square, X, "no_grad"),
    "a faint cut": (lambda x: 1 + 1e-11 * x.detach(), X, "detach"),
    "a cut at a huge input": (lambda x: x + mg.sin(x.detach()), [1e8], "detach"),
    "a cut in a large problem": (lambda x: (x * x.detach()).sum(), normal(3000), "detach"),
    "kinks that cancel": (lambda x: mg.relu(x) - mg.relu(-x), [0.0], "kinks"),
    "NaN result": (mg.log, [1.0, -1.0], "not finite"),
    "infinite result": (lambda x: sine(-1)(x) / 0, X, "not finite"),
    "infinite slope": (mg.sqrt, [0.0, 1.0], "not finite"),
    "zero times an infinite slope": (lambda x: mg.sqrt(x) ** 2, [0.0], "not finite"),
    "dropout": (nn.Dropout(0.5), X, "different results"),
    "rare dropout": (nn.Dropout(0.1), [1.0], "different results"),
    "NumPy's noise": (lambda x: off(x) + np.random.default_rng().random(), X, "different results"),
}


@pytest.mark.parametrize("name", NOBODY_TO_BLAME)
def test_other_failures_blame_no_op(name):
    fn, x, words = NOBODY_TO_BLAME[name]
    report = failure(fn, np.array(x))
    assert report.culprit is None
    assert words in str(report)


@pytest.mark.parametrize(("fn", "x"), [(lambda x: mg.sin(x) + 1e20, X), (mg.sin, np.array([1e20]))])
def test_it_says_when_it_cannot_tell(fn, x):
    with pytest.warns(RuntimeWarning, match="cannot resolve the gradient of x"):
        assert "cannot resolve" in str(mg.gradcheck(fn, x))


# Rounding in the sweep or in an op, a floor too fine for floats, a zero among huge entries, spikes.
HARD = [1988, 2072, 2344, 2578, 2710, 5855, 7322, 7897, 41104]


@pytest.mark.parametrize("seeds", [range(100), range(500, 600), HARD])
def test_random_compositions_raise_no_false_alarm(seeds, recwarn):
    for seed in seeds:
        check(seed)
    assert len(recwarn) <= 10  # few are so saturated or so wild that nothing can be resolved


def test_random_compositions_in_float32_raise_no_false_alarm(recwarn):
    for seed in range(1000, 1060):
        check(seed, np.float32)
    assert len(recwarn) <= 6


@pytest.mark.parametrize("name", CASES)
def test_planted_mistakes_in_an_op(name):
    case = CASES[name]

    def check(rule):
        op = mg.op(lambda *xs: case.forward(np, *xs))
        op.backward("xs")(lambda grad, out, *xs, index: rule(np, grad, *xs)[index])
        report = mg.gradcheck(op, case.inputs, raise_exception=False)
        assert report or report.culprit == op.name
        return report

    assert_judged(case, check)


@pytest.mark.parametrize("count", [2, 40])  # the whole Jacobian, and random projections
def test_the_classic_max_pool_bug_on_digits(count):
    def pool(normalise):
        def rule(grad, out, x):
            is_max = x == out[:, :, None, :, None]
            share = grad / is_max.sum((2, 4)) if normalise else grad
            return is_max * share[:, :, None, :, None]

        op = make(lambda x: x.max((2, 4)), rule)
        return lambda x: op(x.reshape(-1, 4, 2, 4, 2))

    images = mg.data.load_digits()[0][0][:count]
    assert mg.gradcheck(pool(True), images).kinks
    report = failure(pool(False), images)
    assert report.culprit == "mine" and "These entries tie" in str(report)


@pytest.mark.parametrize("halvings", [20, 30, 40])
def test_a_solver_is_judged_by_the_slope_that_larger_steps_show(halvings):
    def square_root(x):
        low = np.zeros_like(x)
        for width in 2.0 ** -np.arange(-1, halvings - 1):
            low = np.where((low + width) ** 2 < x, low + width, low)
        return low

    def solver(factor):
        return make(square_root, lambda grad, out, x: factor * grad / (2 * out))

    x = np.array([0.5, 2.0, 3.0])
    assert mg.gradcheck(solver(1), x).max_error < 1e-2
    assert failure(solver(0), x).culprit == failure(solver(1.05), x).culprit == "mine"


def test_a_result_that_is_all_rounding_raises_no_false_alarm(recwarn):
    x = 1e12 * normal(5)
    assert mg.gradcheck(lambda x: (x - x.mean()).sum(), x, backward=lambda g, x: 0 * g * x)


def test_gelu_in_float32_passes_wherever_its_tail_is_sampled():
    for x in np.random.default_rng(0).uniform(-6, -3.5, (10, 4)):
        forward, x = partial(in_float32, np, gelu), np.append(x, 1.5)
        assert mg.gradcheck(forward, x, backward=lambda grad, x: grad * gelu_slope(np, x))


@pytest.mark.parametrize(
    ("forward", "slope", "x"),
    [
        (gelu, partial(gelu_slope, np), -6.0),
        (lambda xp, x: np.tanh(x), lambda x: np.cosh(x) ** -2, 11.0),
        (lambda xp, x: np.log(1 + np.exp(x)), lambda x: 1 / (1 + np.exp(-x)), -20.0),
    ],
)
def test_float32_is_seen_where_the_function_is_flat(forward, slope, x, recwarn):
    forward = partial(in_float32, np, forward)
    assert "float32" in str(mg.gradcheck(forward, [x], backward=lambda g, x: g * slope(x)))
    assert not failure(forward, [x], backward=lambda g, x: -g * slope(x))


def test_precision_is_named_where_it_is_the_likely_cause():
    hint = "precision is a likely cause"
    assert hint in str(failure(np.sin, X, backward=lambda g, x: g * (np.cos(x) + 3e-6)))
    assert hint not in str(failure(np.sin, X, backward=lambda g, x: g * x))


@pytest.mark.parametrize("factor", [0, 1.01])
def test_one_wrong_entry_among_100_000(factor):
    x = normal(100_000)
    x[77_777] = 1.0
    factors = np.ones(x.shape)
    factors[77_777] = factor
    op = make(lambda x: (x * x).sum(), lambda grad, out, x: 2 * grad * x * factors)
    assert "x[77777]" in str(failure(op, x))


def test_many_kinks_do_not_hide_a_wrong_rule():
    x = np.maximum(normal(4000), 0)
    assert mg.gradcheck(lambda x: mg.relu(x).sum(), x).kinks
    assert failure(lambda x: (mg.relu(x) + off(x)).sum(), x).culprit == "mine"
    assert failure(lambda x: (mg.relu(x) + 0.01 * x.detach()).sum(), x).culprit is None


def test_a_cnn_of_100_000_parameters():
    model = nn.Sequential(
        *(nn.Conv2d(1, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Linear(512, 200), nn.ReLU(), nn.Linear(200, 10)),
    )
    assert sum(p.size for p in model.parameters()) > 100_000
    x = single(normal(4, 1, 16, 16))
    # Batch norm cancels the conv's bias, whose true gradient is zero.
    assert mg.gradcheck(model, x).max_error < 1e-6
    assert failure(lambda x: off(model(x)), x, params=model.parameters()).culprit == "mine"


def value(x):
    return x.data if isinstance(x, mg.Tensor) else x


@pytest.mark.parametrize(
    "rule",
    [
        lambda grad, out, x: grad * np.cos(value(x)),
        lambda grad, out, x: value(grad) * np.cos(x),
        lambda grad, out, x: grad * np.cos(np.asarray(x)),
    ],
)
def test_order_2_names_the_rule_that_leaves_the_tape(rule):
    op = make(np.sin, rule)

    def fn(x):
        return mg.exp(op(x * x))

    assert mg.gradcheck(fn, X)
    assert failure(fn, X, order=2).culprit == "mine"


def test_order_2_names_an_op_that_only_a_rule_uses():
    cosine = make(np.cos, lambda grad, out, x: grad * np.sin(x), name="cosine")
    op = make(np.sin, lambda grad, out, x: grad * cosine(x))
    assert mg.gradcheck(op, X)
    assert failure(op, X, order=2).culprit == "cosine"


def test_higher_orders_pass_and_include_the_lower():
    assert mg.gradcheck(lambda x: mg.tanh(x) * x.sum(), X, order=3)
    assert mg.gradcheck(lambda x: mg.relu(x) * mg.exp(x), np.array([0.0, 1.0]), order=2).kinks == 1
    assert failure(off, X, order=2).culprit == "mine"


def test_tolerances_can_be_loosened_and_tightened():
    assert mg.gradcheck(off, X, rtol=0.02)
    assert mg.gradcheck(off, normal(2000), rtol=0.02)
    assert mg.gradcheck(lambda x: 1e-3 * off(x), X, atol=1e-4)
    assert failure(off, X, rtol=0.005).culprit == "mine"
    assert mg.gradcheck(sine(1 + 1e-8), X)
    assert failure(sine(1 + 1e-8), X, rtol=1e-10).culprit == "mine"
    assert mg.gradcheck(sine(), X, rtol=0, atol=0)
