import numpy as np
import pytest
import scipy.special
from numpy.testing import assert_allclose, assert_array_equal

import minigrad as mg
from minigrad import nn
from tests.helpers import variable

RNG = np.random.default_rng(0)
X, W = RNG.normal(size=(4, 3)), RNG.normal(size=(3, 2))


def looped(fn, *batches):
    return np.stack([fn(*map(mg.Tensor, inputs)).numpy() for inputs in zip(*batches)])


def test_trees_keywords_and_shared_arguments():
    def fn(tree, label, *, scale):
        return {"y": (tree["x"] @ tree["w"] * scale, label), "w": tree["w"], "one": 1.0}

    axes = {"y": (-1, None), "w": 0, "one": 0}
    out = mg.vmap(fn, ({"x": 1, "w": None}, None), axes)({"x": X.T, "w": W}, "hi", scale=X[:, 0])
    assert_allclose(out["y"][0], (X @ W * X[:, :1]).T)
    assert out["y"][1] == "hi" and out["one"].tolist() == [1] * 4
    assert_array_equal(out["w"], [W] * 4)
    assert mg.vmap(lambda x: mg.softmax(x @ W))(X[:0]).shape == (0, 2)


def test_results_may_be_written_and_own_their_arrays():
    x = mg.Tensor(X)
    same, again, row = mg.vmap(lambda x: (x, x, x[1:]))(x)
    same.data[0], row[0] = 0, 0
    assert_array_equal(x, X)
    assert_array_equal(again, X)


def test_nested_maps_keep_their_examples_apart():
    table = mg.vmap(lambda a: mg.vmap(lambda b: (a - b) @ (a - b))(X[:2]))(X)
    assert_allclose(table, ((X[:, None] - X[:2]) ** 2).sum(-1))


def test_derivatives_inside_are_differentiable_outside():
    def penalty(map_over, w, x):
        slopes = map_over(mg.grad(lambda x: mg.tanh(x @ w).prod()))(x)
        return (slopes**2).sum()

    def loop(fn):
        return lambda xs: mg.stack([fn(x) for x in xs])

    for ours, theirs in zip(*(mg.grad(penalty, (1, 2))(m, W, X) for m in (mg.vmap, loop))):
        assert_allclose(ours, theirs)


@pytest.mark.parametrize("transform", [mg.grad, mg.jacobian, mg.hessian])
def test_derivatives_inside_leave_no_history(transform):
    fn = transform(lambda w, x: mg.sin(x @ w).sum() ** 2)
    result = mg.vmap(fn, (None, 0))(W, X)
    assert not result.requires_grad
    assert_allclose(result, looped(lambda x: fn(W, x), X))
    value, _ = mg.vmap(mg.value_and_grad(lambda w, x: (x @ w).sum()), (None, 0))(W, X)
    assert not value.requires_grad


def test_detach_no_grad_and_local_writes():
    def fn(x):
        out = mg.zeros(3)
        out[1:] = x[:2] * x.detach()[2]
        out += x
        y = 2 * x
        with mg.no_grad():
            y += 1
        out[x > 0] = 5.0
        return out * y

    ours, theirs = variable(X), variable(X)
    results = mg.vmap(fn)(ours), mg.stack([fn(x) for x in theirs])
    for result in results:
        result.sum().backward()
    assert_allclose(*(result.numpy() for result in results))
    assert_allclose(ours.grad, theirs.grad)


def test_backward_may_fill_the_grad_of_an_example():
    def slope(x):
        x.requires_grad = True
        (x * x).sum().backward()
        return x.grad

    assert_allclose(mg.vmap(slope)(X), 2 * X)


INDICES = [
    lambda i, j: i[0],
    lambda i, j: (..., i),
    lambda i, j: (slice(None), i, j[:, None]),
    lambda i, j: (i, slice(1, None), j),
    lambda i, j: (None, slice(None), 1, slice(None), i),
    lambda i, j: (None, ..., i[0], j, None),
    lambda i, j: (slice(None), i, ..., 0),
    lambda i, j: (slice(None), np.array([True, False, True]), i),
    lambda i, j: (1, slice(None), [0, 2], j[1]),
]


@pytest.mark.parametrize("index", INDICES)
@pytest.mark.parametrize("axes", [(0, None, None), (None, 0, None), (None, None, 0), (0, 0, 0)])
def test_every_form_of_index(index, axes):
    rng = np.random.default_rng(1)
    batches = rng.normal(size=(5, 2, 3, 4, 3)), *rng.integers(-2, 2, (2, 5, 2))

    def fn(x, i, j):
        written = x.copy()
        written[index(i, j)] = mg.cumsum(x[index(i, j)], -1)
        return (written * x).sum() + (x[index(i, j)] ** 3).ravel().cumsum().sum()

    given = [mg.Tensor(x if axis == 0 else x[0]) for x, axis in zip(batches, axes)]
    rows = [x if axis == 0 else [x[0]] * 5 for x, axis in zip(batches, axes)]
    for each in (fn, mg.grad(fn), lambda x, i, j: x[index(i, j)]):
        assert_allclose(mg.vmap(each, axes)(*given), looped(each, *rows))


@pytest.mark.parametrize(
    "fn",
    [
        lambda x: mg.roll(x, 2),
        lambda x: mg.argmax(x, keepdims=True),
        lambda x: x[0, 0].argmin(),
        lambda x: W.T @ x[0],
        lambda x: x[0] @ np.stack([W, W]),
        lambda x: x[:, mg.argsort(x[0]) == 1],
        lambda x: mg.top_k(x, 2)[0],
    ],
)
def test_forms_that_need_care(fn):
    batch = np.stack([X, -X])
    assert_allclose(mg.vmap(fn)(batch), looped(fn, batch))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_where_keeps_nan_out():
    def fn(x):
        return mg.where(x > 0, mg.sqrt(x), 0).sum() + mg.log(x + np.array([0, 0, 2]))[2]

    x = np.array([[-1.0, 4.0, 0.0], [0.25, 0.0, -1.0]])
    expected = [[0, 0.25, 0.5], [1, 0, 1]]
    assert mg.vmap(mg.grad(fn))(x).tolist() == expected
    assert mg.grad(lambda x: mg.vmap(fn)(x).sum())(x).tolist() == expected


def test_draws_differ_by_example_and_follow_the_seed():
    def draw(x):
        dropped = nn.functional.dropout(x + mg.ones(40), 0.5)
        return mg.rand(40), mg.randn(40), mg.randint(9, shape=40), mg.permutation(40), dropped

    mg.manual_seed(0)
    draws = mg.vmap(mg.vmap(draw))(np.zeros((2, 3)))
    assert [len(np.unique(y.numpy().reshape(6, 40), axis=0)) for y in draws] == [6] * 5
    mg.manual_seed(0)
    assert_array_equal(mg.vmap(mg.vmap(draw))(np.zeros((2, 3)))[0], draws[0])
    value, slope = mg.vmap(mg.value_and_grad(lambda w, x: w * mg.rand()), (None, 0))(1.0, X)
    assert_array_equal(value, slope)


def test_a_write_to_state_is_refused_before_anything_changes():
    norm, total, images = nn.BatchNorm1d(3), mg.zeros(3), np.float32([X, X])
    before = norm.state_dict()

    def add(x):
        nonlocal total
        total += x

    for fn, batch in (norm, images), (add, X), (lambda x: norm.weight.sum().backward(), X):
        with pytest.raises(RuntimeError, match="writes to state"):
            mg.vmap(fn)(batch)
    with pytest.raises(RuntimeError, match="writes to state"):
        buffers = {key: np.stack([x, x]) for key, x in before.items()}
        mg.vmap(lambda state: mg.functional_call(norm, state, images[0]))(buffers)
    assert not total.any() and norm.weight.grad is None
    for key, value in norm.state_dict().items():
        assert_array_equal(value, before[key])
    assert_allclose(mg.vmap(norm.eval())(images).numpy(), looped(norm, images))


def users_ops(calls):
    @mg.op(elementwise=True, flops=1)
    def erf(x, scale):
        calls.append(x.shape)
        return scale * scipy.special.erf(x)

    @erf.backward("x", "scale")
    def erf_backward(grad, out, x, scale):
        slope = np.array(grad)  # which only an array allows
        slope *= scale * np.exp(-x * x) * 2 / np.sqrt(np.pi)
        return slope, grad * scipy.special.erf(x)

    @mg.op(elementwise=True, saves=True, keeps=())
    def ramp(x, scale):
        calls.append(x.shape)
        return np.maximum(x, 0) * 2, {"on": x > 0}

    ramp.backward("x")(lambda grad, out, x, scale, saved: 2 * grad * saved["on"])
    ramp.backward("scale")(lambda grad, out, x, scale, saved: np.zeros(grad.shape))

    @mg.op(saves=True, outputs=2)
    def peak(x, scale):
        calls.append(x.shape)
        return (x.max() * scale, x.sum()), int(x.argmax())

    @peak.backward("x", "scale")
    def peak_backward(grad, out, x, scale, saved):
        slope = np.full(x.shape, grad[1])
        slope[saved] += grad[0] * scale
        return slope, grad[0] * x[saved]

    @mg.op(elementwise=True)
    def times(x, scale):
        calls.append(x.shape)
        return x * scale

    times.backward("x")(lambda grad, out, x, scale: grad * scale)
    times.backward("scale")(lambda grad, out, x, scale: (grad * x).sum())
    return {"erf": erf, "ramp": ramp, "peak": lambda *xs: mg.stack(peak(*xs)), "times": times}


@pytest.mark.parametrize(("name", "runs"), [("erf", 1), ("ramp", 1), ("times", 1), ("peak", 4)])
def test_users_ops_are_batched_if_elementwise_and_otherwise_looped(name, runs):
    calls, scale = [], np.array(1.5)
    op = users_ops(calls)[name]
    result = mg.vmap(op, (0, None))(X, scale)
    assert len(calls) == runs
    assert_allclose(result, looped(lambda x: op(x, scale), X))

    def total(x, scale):
        return (op(x, scale) ** 2).sum()

    for argnum in (0, 1):
        gradient = mg.grad(total, argnum)
        expected = looped(lambda x: gradient(x, scale), X)  # noqa: B023
        mapped = mg.vmap(gradient, (0, None))
        assert_allclose(mapped(X, scale), expected)
        assert_allclose(mg.vmap(mapped, (0, None))(X.reshape(2, 2, 3), scale)[1], expected[2:])
        with mg.Tape():
            assert_allclose(mapped(X, scale), expected)
    rows = [mg.grad(lambda x, k: op(x, scale)[k])(X[0], k) for k in range(result.shape[1])]
    assert_allclose(mg.jacobian(op)(X[0], scale), rows)
    assert_allclose(mg.vmap(mg.jacobian(op), (0, None))(X, scale)[0], rows)


DERIVATIVES = {
    "second": lambda f: mg.grad(mg.grad(f)),
    "third": lambda f: mg.grad(mg.hessian(f)),
    "jvp": lambda f: lambda x: mg.jvp(f, (x,), (x,))[1],
    "penalty": lambda f: mg.grad(lambda x: x * mg.grad(f)(x)),
}


@pytest.mark.parametrize("elementwise", [False, True])
@pytest.mark.parametrize("derivative", DERIVATIVES.values(), ids=DERIVATIVES)
def test_a_users_rule_is_differentiated_again_inside(derivative, elementwise):
    cube = mg.op(elementwise=elementwise)(lambda x: x**3)
    cube.backward("x")(lambda grad, out, x: 3 * x * x * grad)
    expected = mg.vmap(mg.vmap(derivative(lambda x: x**3)))(X)
    assert_allclose(mg.vmap(derivative(cube))(X[0]), expected[0])
    assert_allclose(mg.vmap(mg.vmap(derivative(cube)))(X), expected)


@pytest.mark.parametrize("saves", [False, True])
def test_a_rule_that_needs_values_is_differentiated_outside_or_refused(saves):
    cube = mg.op(saves=saves)(lambda x: (x**3, 3) if saves else x**3)
    cube.backward("x")(lambda grad, out, x, saved=None: (saved or 3 * bool(x)) * x * x * grad)
    assert_allclose(mg.grad(lambda x: mg.vmap(mg.grad(cube))(x).sum())(X[0]), 6 * X[0])
    with pytest.raises(RuntimeError, match="cannot be differentiated inside vmap"):
        mg.vmap(mg.grad(mg.grad(cube)))(X[0])


@pytest.mark.parametrize("images", [1, 2])
def test_masked_work_goes_to_its_example(images):
    rng = np.random.default_rng(0)
    xs, weight = rng.normal(size=(3, images, 2, 5, 5)), rng.normal(size=(4, 2, 3, 3))
    masks = rng.random((3, images, 3, 3)) < np.array([0.1, 0.5, 0.9]).reshape(3, 1, 1, 1)

    def loss(weight, x, mask):
        return (mg.conv2d(x, weight, output_mask=mask, activation="relu") ** 2).sum()

    for fn in (loss, mg.grad(loss, (0, 1))):
        expected = []
        for x, mask in zip(xs, masks):
            with mg.Tape() as tape:
                fn(weight, x, mask)
            expected.append(tape.cost().macs)
        with mg.Tape() as tape:
            mg.vmap(fn, (None, 0, 0))(weight, xs, masks)
        assert [example.macs for example in tape.cost().per_example()] == expected
        assert not tape.cost().inaccurate


def test_estimates_take_an_open_batch():
    model = nn.Sequential(nn.Conv2d(1, 2, 3), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(8, 3))

    def loss(parameters, x, label):
        logits = mg.functional_call(model, parameters, x[None])
        return nn.functional.cross_entropy(logits, label[None])

    def per_example(x, labels):
        return mg.vmap(mg.grad(loss), (None, 0, 0))(dict(model.named_parameters()), x, labels)

    cost = mg.estimate(per_example, mg.Spec(("B", 1, 6, 6)), mg.Spec(("B",), "int64"))
    with mg.Tape() as tape:
        per_example(mg.ones((5, 1, 6, 6), "float32"), mg.zeros(5, "int64"))
    assert (cost.at(B=5).flops, cost.at(B=5).macs) == (tape.cost().flops, tape.cost().macs)
    assert isinstance(model[0].weight.data, np.ndarray)


def test_a_gradient_cannot_leave_through_an_argument():
    w = variable(2.0)
    with pytest.raises(RuntimeError, match="leave the vmap"):
        mg.vmap(lambda x: mg.autograd.grad(x * w, w))(w * X[0])


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: mg.vmap(X), TypeError, "expected a function"),
        (lambda: mg.vmap(mg.add)(X, X[:2]), ValueError, r"one size, got \[4, 2\]"),
        (lambda: mg.vmap(mg.add)(X, 1.0), ValueError, "Give it None"),
        (lambda: mg.vmap(mg.sin, None)(X), ValueError, "at least one"),
        (lambda: mg.vmap(mg.add, (0,))(X, X), ValueError, "in_axes nested like"),
        (lambda: mg.vmap(mg.sin, 2)(X), ValueError, "in_axes: axis 2 is out of bounds"),
        (lambda: mg.vmap(mg.sin, 0.5)(X), TypeError, "an axis is an int"),
        (lambda: mg.vmap(mg.sin, 0, 2)(X), ValueError, "out_axes: axis 2"),
        (lambda: mg.vmap(mg.sin, 0, None)(X), ValueError, "differs by example"),
        (lambda: mg.vmap(lambda x: x if x.sum() > 0 else -x)(X), TypeError, "mg.where"),
        (lambda: mg.vmap(np.asarray)(X), TypeError, "reads the value"),
        (lambda: mg.vmap(lambda x: x[x > 0.2])(X), ValueError, "differs from example"),
        (lambda: mg.vmap(lambda x: x + W[0])(X), ValueError, r"\(3,\) and \(2,\)"),
        (lambda: mg.vmap(lambda x: x[5])(X), IndexError, "axis of size 3"),
        (lambda: mg.vmap(lambda x: x @ W)(X[0]), ValueError, "vectors or matrices"),
        (lambda: mg.vmap(mg.linalg.inv)(X[:3]), np.linalg.LinAlgError, "square"),
    ],
)
def test_bad_arguments(call, error, words):
    with pytest.raises(error, match=words):
        call()


@pytest.mark.parametrize("wrap", [lambda fn: fn, mg.jit])
@pytest.mark.parametrize(
    "formula", [lambda x: x / x.shape[0], lambda x: x - x.mean(0), lambda x: x / x.max()]
)
def test_a_users_formula_sees_one_example(formula, wrap):
    op, x = mg.op(fused=True)(formula), np.arange(1.0, 25).reshape(4, 3, 2)
    op.shape(lambda x: x)
    assert_allclose(wrap(mg.vmap(op))(x), [formula(each) for each in x])
