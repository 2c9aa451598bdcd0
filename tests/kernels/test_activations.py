"""The smooth activations and the ops of whole rows against the oracle, compiled and not."""

from types import SimpleNamespace

import numpy as np
import pytest

import minigrad as mg
from minigrad.autograd.tensor import wrap
from minigrad.ops.nn import standardise  # noqa: F401  (which adds its ops to OPS)
from minigrad.ops.registry import OPS
from tests.helpers import KERNEL_SETS
from tests.kernels import fuzz
from tests.ops import oracle

EDGES = [0, -0.0, 1e-30, -1e-30, 3e38, -3e38, np.inf, -np.inf, np.nan]
LAYOUTS = {
    "rows": np.asarray,
    "columns": lambda x: x.mT.copy().mT,
    "fortran": np.asfortranarray,
    "heads": lambda x: (
        np.concatenate([x, x], -1).swapaxes(0, -2).copy().swapaxes(0, -2)[..., x.shape[-1] :]
    ),
    "every other": lambda x: x.repeat(2, -1)[..., ::2],
    "reversed": np.flip,
    "broadcast": lambda x: np.broadcast_to(x[:1], x.shape),
    "one column": lambda x: np.broadcast_to(x[..., :1].copy(), x.shape),
    "packed": lambda x: np.rec.fromarrays([x, np.zeros(x.shape, "i1")])["f0"].view(np.ndarray),
}


@pytest.fixture(params=KERNEL_SETS[1:])
def kernels(request):
    """Each fused op by its name, as a function of arrays and then of its settings."""

    def on_arrays(op):
        def run(*arguments):
            inputs, rest = arguments[: op.signature.fixed], arguments[op.signature.fixed :]
            return op(*map(wrap, inputs), **dict(zip(("axes", "eps"), rest))).data

        return run

    with mg.use_kernels(request.param):
        yield SimpleNamespace(**{op.name: on_arrays(op) for op in OPS if op.passes})


@pytest.mark.parametrize(
    "name, reach, rtol",
    [
        ("sigmoid", 110, 5e-7),
        ("softplus", 110, 5e-7),
        ("gelu", 4, 2e-6),
        ("gelu", 12, 2e-5),
    ],
)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_elementwise(kernels, name, reach, rtol, dtype):
    """Far out in the normal distribution's tail, the rounding of `x * x` shows."""
    x = np.array([*np.linspace(-reach, reach, 20_001), *EDGES], dtype).reshape(30, -1).T
    with np.errstate(invalid="ignore"):
        expected = getattr(oracle, name)(x)
    np.testing.assert_allclose(getattr(kernels, name)(x), expected, rtol, 1e-38, strict=True)


@pytest.mark.parametrize("dtype, atol", [(np.float32, 1e-6), (np.float64, 1e-13)])
def test_gelu_grad(kernels, dtype, atol):
    x = np.array([*np.linspace(-16, 16, 20_001), *EDGES], dtype).reshape(30, -1).T
    grad = np.broadcast_to(np.linspace(-2, 2, 30, dtype=dtype), x.shape)
    result = kernels.gelu_grad(grad, x)
    np.testing.assert_allclose(result, oracle.gelu_grad(grad, x), 0, atol, strict=True)
    np.testing.assert_array_equal(result[-3:, -1], [2, 0, np.nan])


@pytest.mark.parametrize(
    "shape, axes",
    [((0, 3), (1,)), ((9, 1), (1,)), ((2, 500, 17), (2,)), ((5, 4, 16), (1, 2)), ((5, 4, 16), (1,))]
    + [((6, n), (1,)) for n in (4095, 4096, 300_000)],
)
@pytest.mark.parametrize("name", ["softmax_grad", "standardise", "standardise_grad"])
def test_rows(kernels, name, shape, axes):
    """A large mean does no harm, and a NaN stays within its row."""
    x, grad = np.random.default_rng(0).standard_normal((2, *shape), np.float32)
    x.ravel()[-1:] = np.nan
    arguments = {
        "softmax_grad": (grad[::-1], oracle.softmax(x, axes), axes),
        "standardise": (x[::-1] + 1e5, axes, 1e-2),
        "standardise_grad": (grad[::-1], x + 1e5, axes, 1e-2),
    }[name]
    result, expected = (getattr(each, name)(*arguments) for each in (kernels, oracle))
    np.testing.assert_allclose(result, expected, 1e-6, 2e-6, strict=True)


@pytest.mark.parametrize("shape", [(0, 3), (3, 0), (9, 1), (2, 500, 17), (7, 4096), (6, 4097)])
@pytest.mark.parametrize("axis", [0, -1])
def test_softmax(kernels, shape, axis):
    x = np.random.default_rng(0).normal(-500, 3, shape).astype(np.float32)
    if x.size:
        rows = x.reshape(-1, shape[-1])
        rows[0], rows[1, ::2], rows[2, -1], rows[3, 0] = -np.inf, -np.inf, np.nan, np.inf
    axes = (axis % x.ndim,)
    with np.errstate(invalid="ignore"):
        result, expected = kernels.softmax(x[::-1], axes), oracle.softmax(x[::-1], axes)
    np.testing.assert_allclose(result, expected, 1e-6, strict=True)


@pytest.mark.parametrize("name", KERNEL_SETS)
@pytest.mark.parametrize(
    "sizes",
    [(2, 3, 9, 25, 19), (1, 2, 140, 300, 8), (5, 7, 8, 1, 150), (300, 250, 70), (2, 3, 20_000, 1)],
)
@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_products(name, sizes, layout):
    *stack, rows, depth, columns = sizes
    rng = np.random.default_rng(0)
    a, b, grad = (
        layout(rng.integers(-4, 5, (*stack, *shape)).astype(np.float32))  # so that sums are exact
        for shape in [(rows, depth), (depth, columns), (rows, columns)]
    )
    left, right = mg.Tensor(a, requires_grad=True), mg.Tensor(b, requires_grad=True)
    with mg.use_kernels(name):
        (out := left @ right).backward(grad)
    np.testing.assert_array_equal(fuzz.kernel_set(name).matmul(a, b), a @ b, strict=True)
    for result, expected in (out, a @ b), (left.grad, grad @ b.mT), (right.grad, a.mT @ grad):
        np.testing.assert_array_equal(result.numpy(), expected, strict=True)
