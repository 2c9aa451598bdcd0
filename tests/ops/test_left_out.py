"""What a result does not depend on cannot spoil it, and a singular point does not pass for flat."""

import numpy as np
import pytest

import minigrad as mg
from minigrad import nn
from minigrad.nn import functional as F
from minigrad.transforms.staging import stage
from tests.helpers import KERNEL_SETS

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

CHOICES = {
    "clip": lambda y: mg.clip(y, -100, None),
    "clip from above": lambda y: -mg.clip(-y, None, 100),
    "a bound of clip": lambda y: mg.clip(mg.Tensor(-100.0), y, 100),
    "maximum": lambda y: mg.maximum(y, -100),
    "maximum, second": lambda y: mg.maximum([[-100.0]], y),
    "minimum": lambda y: -mg.minimum(-y, 100),
    "minimum, second": lambda y: -mg.minimum(100, -y),
    "max": lambda y: y.max(),
    "min": lambda y: -(-y)[None].min(1, keepdims=True),
    "relu": lambda y: mg.relu(y + 1),
    "relu6": lambda y: -mg.relu6(3 - y),
    "max pooling": lambda y: mg.max_pool1d(y[None, None], 2),
    "max pooling, padded": lambda y: mg.max_pool2d(y[None, None, None], 3, 1, 1)[..., 0],
    "nll_loss": lambda y: -F.nll_loss(y[None], [1]),
    "nll_loss, an ignored row": lambda y: -F.nll_loss(y[:, None], [-100, 0]),
    "nll_loss, a row not chosen": lambda y: -F.nll_loss(y[:, None], [0, 0], reduction="none")[1],
    "nll_loss, weighted": lambda y: -F.nll_loss(y, 1, [1.0, 2.0]),
    "far behind": lambda y: mg.relu(sum([1.0] * 50, y)),
}


@pytest.mark.parametrize("choose", CHOICES.values(), ids=CHOICES)
def test_what_was_not_chosen_gets_zero(choose):
    slope, x = mg.grad(lambda x: choose(mg.log(x)).sum()), np.array([0.0, 2.0])
    assert slope(x).tolist() == [0, 0.5]
    assert stage(slope, mg.Spec((2,), "float64")).run(x).tolist() == [0, 0.5]
    assert mg.jit(slope)(x).tolist() == mg.vmap(slope)(x[None])[0].tolist() == [0, 0.5]
    assert mg.grad(lambda x: slope(x).sum())(x).tolist() == [0, -0.25]


def test_what_was_chosen_still_shows_its_fault():
    assert np.isnan(mg.grad(lambda x: mg.maximum(mg.sqrt(x) ** 2, -1))(0.0).item())


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("fn", [mg.silu, F.hardswish, mg.gelu, lambda x: mg.gelu(x, "tanh")])
def test_gates_are_shut_at_minus_infinity(fn, dtype):
    x = mg.Tensor(np.array([-np.inf, 1], dtype), requires_grad=True)
    y = fn(x)
    (3 * y).sum().backward()
    assert (y[0].item(), x.grad[0].item(), y.dtype) == (0, 0, dtype)
    assert mg.jit(fn)(x.detach())[0].item() == 0
    assert x[0].item() == -np.inf and np.isnan(fn(np.nan).item()) and fn(np.inf).item() == np.inf


@pytest.mark.parametrize(
    "length",
    [
        mg.linalg.norm,
        mg.std,
        lambda x: mg.hypot(x[0], x[1]),
        lambda x: mg.hypot(x, 0)[0],
    ],
)
def test_the_hessian_of_a_squared_length_at_zero_is_not_zero(length):
    assert mg.grad(length)(np.zeros(2)).tolist() == [0, 0]
    assert mg.jvp(length, (np.zeros(2),), (np.ones(2),))[1].item() == 0
    assert np.isnan(mg.hessian(lambda x: length(x) ** 2)(np.zeros(2))[0, 0].item())


def test_a_singular_row_spoils_no_other():
    x = np.array([[0.0, 0.0], [3.0, 4.0]])
    hessian = mg.hessian(lambda x: (mg.linalg.norm(x, axis=1) ** 2).sum())(x)
    np.testing.assert_allclose(hessian[1, :, 1], 2 * np.eye(2), atol=1e-12)
    hessian = mg.hessian(lambda x: mg.linalg.norm(x, axis=1)[1] ** 2)(x)
    np.testing.assert_allclose(hessian.reshape(4, 4), np.diag([0, 0, 2, 2]), atol=1e-12)


def test_a_rule_that_skips_a_gradient_of_zeros_has_its_second_derivative():
    square = mg.op(lambda x: x * x)
    square.backward("x")(lambda grad, out, x: 2 * x * grad if grad.any() else np.zeros_like(x))
    assert mg.hessian(lambda x: (square(x) - 1) ** 2)(1.0).item() == 8


def results(fn, *arrays, parameters=()):
    inputs = [mg.Tensor(array, requires_grad=True) for array in arrays]
    out = fn(*inputs)
    return [out.numpy(), *mg.autograd.grad((out**2).sum(), [*inputs, *parameters])]


def spoilt(array, bad):
    """With `bad` at the last of three steps."""
    return np.where(np.arange(3)[:, None] == 2, array.dtype.type(bad), array)


ALLOWED = np.array([[True, True, False], [False, False, False]])
MASKS = {
    "bools": {"attn_mask": ALLOWED},
    "floats": {"attn_mask": np.where(ALLOWED, 0.5, -np.inf)},
    "one row": {"attn_mask": ALLOWED[0]},
    "causal": {"is_causal": True},
}


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf, 1e308])
@pytest.mark.parametrize("mask", MASKS.values(), ids=MASKS)
def test_attention_ignores_what_is_hidden(mask, bad):
    def attend(q, k, v):
        return F.scaled_dot_product_attention(q, k, v, **mask)

    q, k, v = (np.random.default_rng(n).normal(size=(2, n, 4)) for n in (2, 3, 3))
    found = results(attend, 9 * q, spoilt(k, bad), spoilt(v, bad))
    for got, expected in zip(found, results(attend, 9 * q, k, v)):
        np.testing.assert_array_equal(got, expected)


@pytest.mark.parametrize("mask", MASKS.values(), ids=MASKS)
def test_jitted_attention_ignores_it_too(mask):
    def loss(*inputs):
        return (F.scaled_dot_product_attention(*inputs, **mask) ** 2).sum()

    q, k, v = (np.random.default_rng(n).normal(size=(2, n, 4)) for n in (2, 3, 3))
    slopes = mg.grad(loss, (0, 1, 2))
    found = mg.jit(slopes)(q, spoilt(k, np.nan), spoilt(v, np.inf))
    for got, expected in zip(found, slopes(q, k, v)):
        np.testing.assert_allclose(got, expected, atol=1e-12)


def test_a_nan_key_reaches_only_the_queries_that_see_it():
    x = np.random.default_rng(0).normal(size=(3, 4))
    out = F.scaled_dot_product_attention(x, spoilt(x, np.nan), x, is_causal=True)
    expected = F.scaled_dot_product_attention(x, x, x, is_causal=True)
    assert out[:2].tolist() == expected[:2].tolist() and mg.isnan(out[2]).all()


def test_a_hidden_score_may_overflow():
    q, k = np.float32([[[1e30], [0]], [[0], [1e30]]])
    with np.errstate(over="ignore", invalid="ignore"):
        out = F.scaled_dot_product_attention(q, k, np.float32([[2], [4]]), is_causal=True)
    assert out.tolist() == [[2], [3]]


@pytest.mark.parametrize("layout", ["batch first", "steps first", "one sequence"])
def test_padding_does_not_reach_the_projections(layout):
    mg.manual_seed(0)
    layer = nn.MultiheadAttention(4, 2, batch_first=layout == "batch first")
    padding = np.array([[False, False, True]] * 2)

    def attend(q, memory):
        if layout == "one sequence":
            return layer(q[0], memory[0], memory[0], padding[0])[0]
        q, memory = (x if layer.batch_first else x.swapaxes(0, 1) for x in (q, memory))
        return layer(q, memory, memory, padding)[0]

    q, memory = (mg.randn((2, n, 4), "float32").numpy() for n in (5, 3))
    parameters = list(layer.parameters())
    found = results(attend, q, spoilt(memory, np.nan), parameters=parameters)
    for got, expected in zip(found, results(attend, q, memory, parameters=parameters)):
        np.testing.assert_array_equal(got, expected)


@pytest.mark.parametrize("kernels", KERNEL_SETS)
@pytest.mark.parametrize("fn", [mg.gelu, mg.softmax, lambda x: F.layer_norm(x, 3)])
def test_a_nan_row_that_is_dropped_after_a_fused_op_gets_no_gradient(fn, kernels):
    x = mg.Tensor(np.float32([[1, 2, 4], [0, np.nan, 1]]), requires_grad=True)
    alone, grad = mg.Tensor(x.numpy()[:1], requires_grad=True), np.float32([1, 0, -2])
    with mg.use_kernels(kernels), np.errstate(invalid="ignore"):
        fn(x)[0].backward(grad)
        fn(alone)[0].backward(grad)
    assert x.grad.tolist() == [*alone.grad.tolist(), [0, 0, 0]]
