"""What `gradcheck` takes, what it says, and what it leaves alone."""

import inspect
import pickle
import subprocess
import sys

import numpy as np
import pytest

import minigrad as mg
from minigrad import nn
from minigrad.checks import check
from tests.checks.wrong_ops import failure, make, normal, sine
from tests.helpers import variable

X = np.array([1.0, 2.0, 3.0])
W = normal(3, 3, seed=1)


def test_the_message_has_the_op_the_input_the_line_and_the_worst_entry():
    @mg.op(elementwise=True)
    def weighted_cube(scale, base):
        return scale * base**3

    weighted_cube.backward("scale")(lambda grad, out, scale, base: grad * base**3)
    weighted_cube.backward("base")(lambda grad, out, scale, base: 2 * grad * scale * base**2)

    def fn(a, b):
        return mg.log(weighted_cube(a, b))

    with pytest.raises(AssertionError) as caught:
        mg.gradcheck(fn, (np.ones(3), X))
    report, text = caught.value.report, " ".join(str(caught.value).split())
    assert isinstance(caught.value, mg.GradcheckError)
    assert (bool(report), report.ok, report.culprit) == (False, False, "weighted_cube")
    assert report.max_error == pytest.approx(1 / 3)
    assert "rule of weighted_cube for its input 'base'" in text
    line = inspect.getsourcelines(fn)[1] + 1
    assert f"test_gradcheck.py:{line}: return mg.log(weighted_cube(a, b))" in text
    assert (
        "d out[2] / d base[2], at base[2] = 3 backward gives 18 finite differences give 27" in text
    )
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


@pytest.mark.parametrize(
    ("op", "words"),
    [
        (sine(-1), "The sign is wrong"),
        (sine(2.5), "constant factor: it gives 2.5 times"),
        (make(lambda x: x @ W, lambda g, out, x: (g @ W.T).T), "with its result transposed"),
        (make(lambda x: x.T @ W, lambda g, out, x: W @ g), "with `grad` transposed"),
        (make(np.linalg.inv, lambda g, out, x: -out @ g @ out), "with `out` transposed"),
        (make(lambda x: x @ W, lambda g, out, x: g @ W), "transpose"),
        (make(np.sin, lambda g, out, x: np.cos(x)), "not linear in `grad`"),
        (make(np.sin, lambda g, out, x: np.triu(g * np.cos(x))), "drops this entry"),
        (make(np.square, lambda g, out, x: g * np.multiply(x, 2, out=x)), "read-only"),
    ],
)
def test_the_usual_mistakes_are_recognised(op, words):
    assert words in str(failure(lambda x: mg.tanh(op(x * 0.5)), normal(3, 3)))


def test_an_unusual_mistake_gets_no_false_diagnosis():
    text = str(failure(make(np.sin, lambda grad, out, x: grad * out), normal(3, 3)))
    assert not any(word in text for word in ("sign is", "factor", "transpose", "linear", "drops"))


def test_a_missing_rule_is_named():
    report = failure(lambda x: mg.exp(mg.op(lambda x: x * x)(x)), X)
    assert report.culprit == "<lambda>" and "no backward rule" in str(report)


@pytest.mark.parametrize(
    ("forward", "rule"),
    [
        (np.cumsum, lambda g, out, x: np.cumsum(g[::-1])[::-1]),
        (lambda x: x - x.mean(), lambda g, out, x: g - g.mean()),
        (lambda x: x - x.max(), lambda g, out, x: g - g.sum() * (x == x.max())),
        (lambda x: x[::-1], lambda g, out, x: g[::-1]),
        (np.sum, lambda g, out, x: g * np.ones_like(x)),
    ],
)
def test_a_false_elementwise_is_caught_although_the_rule_is_right(forward, rule):
    assert mg.gradcheck(make(forward, rule), X)
    report = failure(make(forward, rule, elementwise=True), X)
    assert report.culprit == "mine" and "elementwise=True" in str(report)


@pytest.mark.parametrize(
    ("forward", "shape_rule", "words"),
    [
        (np.sum, lambda x: x.shape, "it says float64 (3,), but forward gives float64 ()"),
        (np.sum, lambda x: x.shape[5], "it raises IndexError"),
        (np.argmax, lambda x: (), "but forward gives int64 ()"),
    ],
)
def test_a_shape_rule_that_disagrees_with_forward_is_named(forward, shape_rule, words):
    op = make(forward, lambda grad, out, x: grad * np.ones_like(x))
    op.shape(shape_rule)
    report = failure(lambda x: x * op(x), X)
    assert report.culprit == "mine" and "shape rule" in str(report) and words in str(report)
    op.shape(lambda x: mg.Spec((), forward(X).dtype))
    assert mg.gradcheck(lambda x: x * op(x), X)


def several(rule, forward=lambda a, b: (a.argmax(), a @ b, a * b), **options):
    op = mg.op(outputs=len(forward(W, W)), **options)(forward)
    op.backward("a", "b")(rule)
    return lambda a, b: op(a, b)


def several_backward(grad, out, a, b):
    return grad[1] @ b.T + grad[2] * b, a.T @ grad[1] + grad[2] * a


def shares_a_buffer(grad, out, a, b, *, needed):
    """It is right for either input alone."""
    shared = grad[2] * 1.0
    if "a" in needed:
        shared *= b
    return grad[1] @ b.T + shared, a.T @ grad[1] + shared * a


@pytest.mark.parametrize(
    ("rule", "words"),
    [
        (lambda g, out, a, b: several_backward((0, g[1], 0 * g[2]), out, a, b), "d out1["),
        (lambda g, out, a, b: several_backward((0, g[1].T, g[2]), out, a, b), "`grad` transposed"),
        (shares_a_buffer, "input 'b' is wrong"),
    ],
)
def test_several_outputs_and_a_rule_for_several_inputs(rule, words):
    inputs = normal(3, 3), W
    assert mg.gradcheck(several(several_backward), inputs, order=2)
    report = failure(several(rule), inputs)
    assert report.culprit == "<lambda>" and words in str(report)


def test_a_false_elementwise_is_caught_in_a_later_output():
    fn = several(
        lambda g, out, a, b: (g[0], g[0] + g[1][::-1]),
        lambda a, b: (a + b, b[::-1]),
        elementwise=True,
    )
    assert "elementwise=True" in str(failure(fn, (X, X)))


def test_a_returned_gradient_is_said_to_be_unchecked():
    with pytest.warns(RuntimeWarning, match="both were taken as outputs"):
        report = mg.gradcheck(lambda x: ((x * x).sum(), 5 * x), X)
    assert "backward=" in str(report)
    assert "backward=" not in str(mg.gradcheck(lambda x: (x * x, x.sum()), X))


def test_a_deep_stack_takes_a_few_calls_for_each_parameter():
    model, calls = nn.Sequential(*(nn.Linear(4, 4) for _ in range(30))), []
    assert mg.gradcheck(lambda x: calls.append(x) or model(x), normal(2, 4), params=model)
    assert len(calls) < 20 * len(list(model.parameters()))


def test_only_a_slow_check_shows_progress(monkeypatch, capsys):
    for delay, shows in ((np.inf, False), (0, True)):
        monkeypatch.setattr(check, "PROGRESS_DELAY", delay)
        mg.gradcheck(mg.sin, X)
        assert ("gradcheck: entries" in capsys.readouterr().err) == shows


def test_what_is_checked_and_what_is_only_passed_on():
    seen = set()

    def fn(*args):
        seen.add(tuple(str(getattr(x, "dtype", x)) for x in args))
        return args[0] * args[1] * sine(-1)(args[2]) + args[3]

    assert mg.gradcheck(fn, (X.astype("f4"), variable(X, "f4"), mg.Tensor(X), np.arange(3), 0.5))
    assert seen == {("float64", "float64", "float64", "int64", "0.5")}


@pytest.mark.parametrize("inputs", [2.0, [1.0, 2.0], [X], np.float32(2), np.array(2.0), X[::-2]])
def test_other_ways_to_give_one_input(inputs):
    assert mg.gradcheck(sine(), inputs) and failure(sine(-1), inputs).culprit == "mine"


def test_inputs_may_be_nested_repeated_computed_closed_over_or_empty():
    x = variable(X)
    assert failure(lambda d: sine(2)(d["a"][1]), ({"a": [X, X]},)).culprit == "mine"
    assert mg.gradcheck(mg.maximum, (x, x)).kinks == 0
    assert mg.gradcheck(lambda a: a * x, x)
    assert failure(lambda _: sine(2)(x), x).culprit == "mine"
    assert failure(lambda: sine(2)(x), (), params=[x]).culprit == "mine"
    assert mg.gradcheck(lambda a, b: mg.concatenate([a, b]), (X, np.zeros(0)), order=2)
    y = x * x
    assert mg.gradcheck(mg.sin, y)
    y.sum().backward()
    assert x.grad.tolist() == [2, 4, 6]


def test_fn_may_write_in_place_and_take_gradients_itself():
    def fn(x):
        y = x * x
        y[0] = x[1]
        y += mg.autograd.grad(y.sum(), x, create_graph=True)[0]
        return y

    assert mg.gradcheck(fn, X, order=2)


def test_dropout_can_be_checked_with_a_fixed_seed():
    def fn(x):
        mg.manual_seed(3)
        return nn.functional.dropout(x * x, 0.5)

    assert mg.gradcheck(fn, X)


@pytest.mark.parametrize(
    ("fn", "inputs", "options", "error", "words"),
    [
        (mg.sin, np.arange(3), {}, ValueError, "nothing to check"),
        (mg.sin, mg.Tensor(X), {}, ValueError, "nothing to check"),
        (lambda x: x, np.zeros((0, 3)), {}, ValueError, r"x is empty, of shape \(0, 3\)"),
        (mg.sin, [], {}, ValueError, "inputs are empty"),
        (lambda x: x[:0], X, {}, ValueError, "returned only empty arrays"),
        (mg.argmax, X, {}, ValueError, "returned no floats"),
        (lambda x: None, X, {}, ValueError, "returned no floats"),
        (mg.Tensor(X), X, {}, TypeError, "expected a function"),
        (mg.sin, X, {"params": [X]}, TypeError, "params must be float Tensors"),
        (mg.sin, X, {"order": 0}, ValueError, "order"),
        (mg.sin, X, {"order": 1.5}, ValueError, "order"),
        (mg.sin, X, {"rtol": -1}, ValueError, "rtol"),
        (mg.sin, X, {"atol": np.nan}, ValueError, "atol"),
        (lambda x: x @ np.ones(2), X, {}, ValueError, "matmul"),
    ],
)
def test_bad_arguments(fn, inputs, options, error, words):
    with pytest.raises(error, match=words):
        mg.gradcheck(fn, inputs, **options)


def raising(model):
    def fn(x):
        model.eval()(model(x))
        raise KeyError

    return fn


@pytest.mark.parametrize(
    "wrapped",
    [lambda m: m, lambda m: lambda x: m(x), lambda m: lambda x: nn.Dropout()(m(x)), raising],
)
def test_a_module_is_left_as_it_was(wrapped):
    model = nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3))
    x = variable(normal(4, 3), "f4")
    (model(x) ** 3).sum().backward()
    pending = (model(x) ** 3).sum()
    model[0].bias.requires_grad = False
    tensors = [x, *model.parameters()]
    before = [(t.data, t.grad, t.grad.numpy(), t.requires_grad) for t in tensors]
    state, fn = model.state_dict(), wrapped(model)
    mg.manual_seed(5)
    draw = mg.rand().item()
    mg.manual_seed(5)
    try:
        mg.gradcheck(fn, x, params=[model[0].weight])
    except (KeyError, mg.GradcheckError):
        assert fn is not model
    assert mg.rand().item() == draw and model.training
    np.testing.assert_equal(dict(model.state_dict()), dict(state))
    for tensor, (data, grad, values, requires_grad) in zip(tensors, before):
        assert tensor.data is data and tensor.grad is grad and tensor.requires_grad == requires_grad
        np.testing.assert_array_equal(grad.numpy(), values)
    pending.backward()  # a graph made before the check still leads to its leaves
    np.testing.assert_allclose(x.grad.numpy(), 2 * before[0][2], rtol=1e-5)


def test_a_wrong_rule_that_only_a_parameter_meets_is_found():
    class Layer(nn.Module):
        def __init__(self):
            super().__init__()
            self.angle = nn.Parameter(X)

        def forward(self, x):
            return x * sine(2)(self.angle)

    text = str(failure(nn.Sequential(nn.Tanh(), Layer()), X))
    assert "d 1.angle[" in text and "In the module 1" in text


def test_the_modes_around_a_check_do_not_matter():
    with mg.no_grad(), mg.Tape() as tape, mg.detect_anomaly(), np.errstate(all="raise"):
        assert mg.gradcheck(mg.log, np.array([1e-7]), order=2)
        assert failure(sine(-1), X).culprit == "mine"
        assert not (variable(X) * 2).requires_grad
    assert len(tape) == 1


@pytest.mark.parametrize("kernels", ["reference", "numpy"])
def test_conv_and_pool_on_chosen_kernels(kernels):
    with mg.use_kernels(kernels):
        inputs = normal(1, 1, 3, 3), normal(2, 1, 2, 2)
        assert mg.gradcheck(lambda x, w: mg.max_pool2d(mg.conv2d(x, w), 2), inputs)


def test_the_same_seed_gives_the_same_report():
    texts = [str(failure(sine(2), normal(1200), seed=seed)) for seed in (1, 1, 2)]
    assert texts[0] == texts[1] != texts[2]


def test_html_escapes_names_and_leaves_the_colours_to_the_page():
    op = make(np.sin, lambda grad, out, x: grad, name="<b>&")
    x = mg.Tensor(X, requires_grad=True, name="<i>")
    html = failure(lambda: op(x), (), params=[x])._repr_html_()
    assert "&lt;b&gt;&amp;" in html and "&lt;i&gt;" in html
    assert not any(text in html for text in ("<b>", "<i>", "color:#", "background:#"))
    assert "1 on a kink" in mg.gradcheck(mg.relu, np.array([0.0, 1.0]))._repr_html_()


def test_under_pytest_only_the_message_shows_and_no_compiler_is_loaded(tmp_path):
    (tmp_path / "test_it.py").write_text(
        "import sys, numpy as np, minigrad as mg\n"
        "def test_it():\n"
        "    x = np.random.default_rng(0).random((2, 4, 16, 16))\n"
        "    mg.gradcheck(lambda x, w: mg.max_pool2d(mg.conv2d(x, w), 2), (x, x[..., :3, :3]))\n"
        "    frozen = mg.nn.Conv2d(4, 16, 3)\n"
        "    mg.gradcheck(lambda a: a * frozen(x.astype('float32')), 1.0)\n"
        "    assert 'numba' not in sys.modules\n"
        "    mg.gradcheck(lambda x: x * x.detach(), np.ones(2))\n"
    )
    command = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", tmp_path / "test_it.py"]
    printed = subprocess.run(command, capture_output=True, text=True).stdout
    assert "GradcheckError: gradcheck failed" in printed and "def gradcheck" not in printed
