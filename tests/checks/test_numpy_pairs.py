"""`gradcheck(fn, inputs, backward=...)`: a forward and a backward on plain arrays."""

from functools import partial

import numpy as np
import pytest

import minigrad as mg
from tests.checks.planted import CASES, assert_judged
from tests.checks.wrong_ops import failure, normal

pytestmark = pytest.mark.filterwarnings("error")
X = np.array([0.3, -1.2, 2.1])


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("name", CASES)
def test_planted_mistakes_are_caught_and_right_code_passes(name, dtype):
    case = CASES[name]
    inputs = tuple(x.astype(dtype) for x in case.inputs)
    check = partial(mg.gradcheck, partial(case.forward, np), inputs, raise_exception=False)
    assert_judged(case, lambda rule: check(backward=partial(rule, np)))


def test_the_report_names_the_function_the_input_and_the_entry():
    def scale(x, gain):
        return x * gain

    report = failure(scale, (X, X), backward=lambda grad, x, gain: (grad * gain, 2 * grad * x))
    text = " ".join(str(report).split())
    assert report.culprit == "scale" and "the backward of scale for its input 'gain'" in text
    assert "d out[2] / d gain[2], at gain[2] = 2.1 backward gives 4.2" in text


@pytest.mark.parametrize("given", [np.float32, lambda x: mg.Tensor(x, requires_grad=True)])
def test_both_get_plain_float64_arrays_that_they_may_write_to(given):
    seen, x = set(), given(X)
    before = x.tolist()

    def relu(x):
        seen.add((type(x), x.dtype.name))
        x[x < 0] = 0
        return x

    def backward(grad, x):
        seen.update((type(a), a.dtype.name) for a in (grad, x))
        grad[x < 0] = 0
        return grad

    assert mg.gradcheck(relu, x, backward=backward)
    assert seen == {(np.ndarray, "float64")} and x.tolist() == before


def test_backward_may_read_what_forward_cached():
    cache = {}

    def forward(x):
        cache["out"] = np.exp(x)
        return cache["out"]

    assert mg.gradcheck(forward, X, backward=lambda grad, x: grad * cache.pop("out"))


def test_none_leaves_an_input_out_and_a_number_with_a_gradient_is_checked():
    def backward(grad, x, scale):
        return None, (grad * x).sum()

    assert mg.gradcheck(np.multiply, (X, 2.0), backward=backward)
    assert not failure(np.multiply, (X, 2.0), backward=lambda g, x, s: (g * s, -(g * x).sum()))
    assert mg.gradcheck(np.take, (X, [1]), backward=lambda g, x, i: g * [0, 1, 0])


def test_inputs_and_outputs_may_be_nested():
    def forward(p):
        return {"sum": p["a"] + p["b"][0], "rest": (p["a"].argmax(), float(p["a"].sum()))}

    def backward(grad, p, sign=1):
        return {"a": grad["sum"] + grad["rest"][1], "b": [sign * grad["sum"]]}

    inputs = ({"a": X, "b": [2 * X]},)
    assert mg.gradcheck(forward, inputs, backward=backward)
    assert "p['b'][0]" in str(failure(forward, inputs, backward=partial(backward, sign=-1)))


def test_code_that_takes_only_float32_is_checked_in_it():
    def forward(x):
        return np.sin(x, dtype=np.float32, casting="no")

    x = X.astype(np.float32)
    assert "float32" in str(mg.gradcheck(forward, x, backward=lambda g, x: g * np.cos(x)))
    assert not failure(forward, x, backward=lambda g, x: 1.05 * g * np.cos(x))


@pytest.mark.parametrize(
    ("inputs", "backward", "words"),
    [
        ((normal(2, 3), X), lambda g, a, b: (g, g), "sum the gradient over the broadcast axes"),
        ((X, X), lambda g, a, b: g, "for each of 2 inputs"),
        ((X, X), lambda g, a, b: (g, g, g), "for each of 2 inputs"),
        ((X, X), lambda g: (g, g), "takes 1 positional argument"),
        ((X, np.arange(3)), lambda g, a, b: (g, g), "does not hold floats"),
        ((X, X), lambda g, a, b: (g, g * np.nan), "0 / 0"),
        ((X, X), lambda g, a, b: (g, np.ones(3)), "not linear in `grad`"),
    ],
)
def test_a_backward_that_breaks_the_rules_fails(inputs, backward, words):
    assert words in str(failure(np.add, inputs, backward=backward))


@pytest.mark.parametrize(
    ("x", "options", "error", "words"),
    [
        (X, {"backward": X}, TypeError, "expected a function .* as backward"),
        (X, {"backward": lambda g, x: None}, ValueError, "not None"),
        (X, {"order": 2}, ValueError, "order must be 1"),
        (X, {"params": [X]}, ValueError, "among the inputs"),
        (X * 1j, {}, TypeError, "complex"),
        (np.zeros((0, 3)), {}, ValueError, "is empty"),
    ],
)
def test_bad_arguments(x, options, error, words):
    with pytest.raises(error, match=words):
        mg.gradcheck(np.negative, x, **{"backward": lambda g, x: -g, **options})
