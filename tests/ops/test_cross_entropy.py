import numpy as np
import pytest

import minigrad as mg
from minigrad.ops.nn.cross_entropy import cross_entropy, nll_loss
from tests.helpers import value_and_gradient, variable

INF = np.inf
OPTIONS = [{}, {"weight": [1.0, 2.0, 3.0]}, {"label_smoothing": 0.1}]


@pytest.mark.parametrize(
    ("logits", "target", "options", "loss", "slope"),
    [
        ([0, 0, -INF], [0.25, 0.75, 0], {}, np.log(2), [0.25, -0.25, 0]),
        ([0, 0, -INF], 1, {}, np.log(2), [0.5, -0.5, 0]),
        ([0, 0, -INF], 1, {"weight": [1.0, 2.0, 3.0]}, np.log(2), [0.5, -0.5, 0]),
        ([0, 0, -INF], 2, {}, INF, [0.5, 0.5, -1]),
        ([0, 0, -INF], 2, {"weight": [1.0, 1, 0], "reduction": "sum"}, 0, [0, 0, 0]),
        ([0, 0, -INF], [0, 0.5, 0.5], {"weight": [1.0, 2, 0]}, np.log(2), [0.5, -0.5, 0]),
        (
            [0, 0, -INF],
            0,
            {"weight": [1.0, 1, 0], "label_smoothing": 0.3},
            0.9 * np.log(2),
            [-0.35, 0.35, 0],
        ),
        ([800, -800, 0], 1, {}, 1600, [1, -1, 0]),
        ([1e30, 1e30, 1e30], 0, {}, np.log(3), [-2 / 3, 1 / 3, 1 / 3]),
    ],
)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_extreme_logits(logits, target, options, loss, slope, dtype):
    value, grad = value_and_gradient(lambda x: cross_entropy(x, target, **options), logits, dtype)
    assert value.dtype == grad.dtype == dtype
    np.testing.assert_allclose(value, loss, rtol=1e-6)
    np.testing.assert_allclose(grad, slope, atol=1e-6)


def test_a_probability_of_zero_still_has_a_gradient():
    _, grad = value_and_gradient(lambda target: cross_entropy([0.0, 0.0], target), [1, 0])
    np.testing.assert_allclose(grad, np.log(2))


@pytest.mark.parametrize("options", OPTIONS)
@pytest.mark.parametrize("junk", [np.nan, -INF])
def test_an_ignored_row_may_hold_anything(options, junk):
    logits, labels = [[1, 2, 0], [junk] * 3], [1, -100]
    value, grad = value_and_gradient(lambda x: cross_entropy(x, labels, **options), logits)
    alone = value_and_gradient(lambda x: cross_entropy(x, [1], **options), logits[:1])
    np.testing.assert_allclose(value, alone[0])
    np.testing.assert_allclose(grad, [alone[1][0], [0, 0, 0]])
    hessian = mg.hessian(lambda x: cross_entropy(x, labels, **options))(np.array(logits))
    assert np.isfinite(hessian).all()


def test_a_row_that_is_not_selected_gets_no_nan():
    def first_loss(x):
        return cross_entropy(x, [0, 0], reduction="none")[0]

    _, grad = value_and_gradient(first_loss, [[0, 0], [np.nan, 0]])
    np.testing.assert_array_equal(grad, [[-0.5, 0.5], [0, 0]])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("loss", "options"),
    [*((cross_entropy, o) for o in OPTIONS), *((nll_loss, o) for o in OPTIONS[:2])],
)
@pytest.mark.parametrize("rows", [0, 2])
@pytest.mark.parametrize(("reduction", "expected"), [("mean", np.nan), ("sum", 0), ("none", 0)])
def test_no_rows_count(loss, options, rows, reduction, expected):
    x = variable(np.ones((rows, 3)))
    out = loss(x, np.full(rows, -100), reduction=reduction, **options)
    out.sum().backward()
    np.testing.assert_array_equal(out.numpy(), expected)
    np.testing.assert_array_equal(x.grad.numpy(), np.zeros((rows, 3)), strict=True)


@pytest.mark.parametrize("options", OPTIONS)
def test_float16_sums_past_its_largest_number(options):
    out = cross_entropy(np.zeros((70_000, 3), np.float16), np.ones(70_000, np.uint8), **options)
    assert out.dtype == np.float16
    np.testing.assert_allclose(out.item(), np.log(3), rtol=2e-3)


@pytest.mark.parametrize("loss", [cross_entropy, nll_loss])
@pytest.mark.parametrize(
    ("target", "options", "error", "message"),
    [
        ([0, 10], {}, ValueError, "label 10 is out of range for 10 classes"),
        ([-1, 0], {}, ValueError, "label -1 is"),
        (np.int8([-1, 0]), {"weight": np.ones(10)}, ValueError, "label -1 is"),
        ([-100, 0], {"ignore_index": 3}, ValueError, "label -100 is"),
        ([0.0, 1.0], {}, TypeError, "labels must be ints, got float64"),
        ([True, False], {}, TypeError, "labels must be ints, got bool"),
        ([[0], [1]], {}, ValueError, r"labels of shape \(2,\), got int64 \(2, 1\)"),
        ([0, 1, 2], {}, ValueError, r"labels of shape \(2,\)"),
        ([[0.0], [1.0]], {}, ValueError, r"\(2, 10\).*\(2, 1\)"),
        (np.eye(2, 10, dtype=int), {}, ValueError, "One-hot targets"),
        ([0, 1], {"weight": np.ones(2)}, ValueError, "one weight per class"),
        ([0, 1], {"reduction": "avg"}, ValueError, "reduction must be one of"),
        ([0, 1], {"ignore_index": None}, TypeError, "ignore_index must be an int"),
    ],
)
def test_bad_arguments(loss, target, options, error, message):
    name = f"({loss.__name__}|nll_loss)" if "weight" in options else loss.__name__  # it is composed
    with pytest.raises(error, match=f"{name}: .*{message}"):
        loss(np.zeros((2, 10)), target, **options)


@pytest.mark.parametrize("wrap", [lambda fn: fn, mg.jit], ids=["plain", "jit"])
@pytest.mark.parametrize("options", [{"weight": np.ones(3)}, {"label_smoothing": 0.1}])
def test_a_bad_label_is_blamed_on_the_loss_that_was_called(options, wrap):
    loss, x = wrap(lambda x, labels: cross_entropy(x, labels, **options)), mg.ones((2, 3))
    loss(x, mg.Tensor([0, 2]))
    with pytest.raises(ValueError, match=r"^cross_entropy: the label 5 is out of range"):
        loss(x, mg.Tensor([0, 5]))


def test_bad_arguments_of_cross_entropy():
    x = np.zeros((2, 3))
    with pytest.raises(TypeError, match="scores come first"):
        cross_entropy([0, 1], x)
    with pytest.raises(ValueError, match="label_smoothing"):
        cross_entropy(x, [0, 1], label_smoothing=1.5)
    with pytest.raises(ValueError, match="left out with probabilities"):
        cross_entropy(x, x, ignore_index=0)


def test_labels_changed_later_do_not_change_the_gradient():
    x, labels = variable(np.zeros((1, 2))), np.array([0])
    loss = nll_loss(x, labels) + cross_entropy(x, labels)
    labels[:] = 1
    loss.backward()
    assert x.grad.tolist() == [[-1.5, 0.5]]


def test_costs_what_the_unfused_ops_do():
    x, labels = mg.ones((6, 5), requires_grad=True), np.zeros(6, int)
    by_hand = -mg.log_softmax(x)[np.arange(6), labels].mean()
    unfused = nll_loss(mg.log_softmax(x), labels)
    assert cross_entropy(x, labels).flops == unfused.flops == by_hand.flops


@pytest.mark.parametrize("options", OPTIONS)
@pytest.mark.parametrize("target", [(("N", "T"), "int64"), (("N", 3, "T"), "float32")])
def test_open_sizes_cost_what_real_ones_do(options, target):
    def loss(x, target):
        return cross_entropy(x, target, **options)

    specs = mg.Spec(("N", 3, "T"), requires_grad=True), mg.Spec(*target)
    shape = [{"N": 4, "T": 2}.get(n, n) for n in target[0]]
    with mg.Tape() as tape:
        loss(variable(np.ones((4, 3, 2)), np.float32), np.ones(shape, target[1])).backward()
    estimate = mg.estimate(loss, *specs, phase="both").at(N=4, T=2)
    assert not estimate.inaccurate
    assert estimate.flops == tape.cost().flops
