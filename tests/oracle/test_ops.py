"""Values and gradients of the ops, beside PyTorch's."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import minigrad as mg
from tests.helpers import KERNEL_SETS
from tests.ops.samples import BINARY, SAMPLES

torch = pytest.importorskip("torch")
F = torch.nn.functional


def compare(ours, theirs, arrays, tolerance=1e-10):
    xs = [mg.Tensor(a, requires_grad=True) for a in arrays]
    ts = [torch.tensor(a, requires_grad=True) for a in arrays]
    got, want = ours(*xs), theirs(*ts)
    assert_allclose(got.numpy(), want.detach().numpy(), tolerance, tolerance, strict=True)
    if want.requires_grad and want.grad_fn.name() != "torch::autograd::NotImplemented":
        seed = np.random.default_rng(1).normal(size=got.shape).astype(got.dtype)
        got.backward(seed)
        want.backward(torch.tensor(seed))
        for x, t in zip(xs, ts):
            assert_allclose(x.grad.numpy(), t.grad.numpy(), tolerance, tolerance, strict=True)


SAME_NAME = """negative square reciprocal abs exp expm1 sin cos tan arcsin arccos arctan sinh cosh
    tanh arcsinh arccosh arctanh sqrt log log2 log10 log1p sign floor ceil round
    trunc sigmoid sum mean prod max min argmax argmin ravel tril triu diag diagonal
    trace power outer matmul"""
TWINS = {
    **{
        name: getattr(torch, name.replace("power", "pow"))
        for name in f"{SAME_NAME} {BINARY}".split()
    },
    **{
        name: getattr(F, name)
        for name in ["relu", "relu6", "leaky_relu", "elu", "gelu", "silu", "softplus"]
    },
    **{name: torch.matmul for name in SAMPLES if name.startswith("matmul of")},
    **{
        name: SAMPLES[name].fn
        for name in ("reshape", "repeated indices", "mask", "power of a number")
    },
    "equal": torch.eq,
    "floor_divide": lambda x, y: torch.floor(x / y),
    "gelu tanh": lambda x: F.gelu(x, approximate="tanh"),
    "softmax": lambda x: x.softmax(-1),
    "log_softmax": lambda x: x.log_softmax(-1),
    "logsumexp along an axis": lambda x: x.logsumexp(1, True),
    "var along an axis": lambda x: x.var(0, correction=0, keepdim=True),
    "std along an axis": lambda x: x.std((1, 2), correction=0),
    "min along an axis": lambda x: x.amin((0, 1)),
    "cumsum": lambda x: x.ravel().cumsum(0),
    "sort": lambda x: x.sort().values,
    "clip": torch.clip,
    "concatenate": lambda a, b: torch.cat([a, b, a], 1),
    "stack": lambda a, b: torch.stack([a, b], -1),
    "pad": lambda x: F.pad(x, (2, 1, 1, 0), value=3),
    "pad reflect": lambda x: F.pad(x[None], (1, 2, 1, 2), "reflect")[0],
    "roll": lambda x: x.roll((1, -1), (0, 1)),
    "flip": lambda x: x.flip(0, 1),
    "tile": lambda x: x.tile(2, 1, 2),
    "take_along_axis": lambda x: x.gather(1, torch.tensor([[2, 2], [0, 1]])),
    "where": lambda x, y: torch.where(torch.tensor([[1, 0, 1], [0, 1, 1]]).bool(), x, y),
    "where alone": lambda x: torch.nonzero(x > 0),
    "tensordot": lambda a, b: torch.tensordot(a, b, ([0, 2], [1, 0])),
    "einsum": lambda *xs: torch.einsum("bij,bjk,kk->ib", *xs),
    "norm": torch.linalg.norm,
    "norm of order 3": lambda x: torch.linalg.norm(x, 3, 1),
    "solve": lambda a, b: torch.linalg.solve(a + 3 * torch.eye(3), b),
    "inv": lambda a: torch.linalg.inv(a + 3 * torch.eye(3)),
    "slogdet": lambda a: torch.linalg.slogdet(a - 3 * torch.eye(3))[1],
    "cholesky": lambda a: torch.linalg.cholesky(a.tril() + a.tril(-1).mT + 3 * torch.eye(3)),
}
PRECISIONS = pytest.mark.parametrize(
    ("dtype", "tolerance"), [("float64", 1e-10), ("float32", 2e-5)]
)


@PRECISIONS
@pytest.mark.parametrize("name", TWINS)
def test_array_function(name, dtype, tolerance):
    compare(SAMPLES[name].fn, TWINS[name], SAMPLES[name].arrays(dtype), tolerance)


def geometries(count):
    """A seeded generator, a rank, and per axis: size, kernel, stride, padding, dilation."""
    for seed in range(count):
        rng = np.random.default_rng(seed)
        rank = 1 + seed % 3
        kernel, stride, dilation = rng.integers(1, [[4], [4], [3]], (3, rank))
        size = (kernel - 1) * dilation + rng.integers(1, 5, rank)
        axes = size, kernel, stride, rng.integers(kernel // 2 + 1), dilation
        yield rng, rank, *(axis.tolist() for axis in axes)


def in_layout(fn, rank, channels_first):
    """`fn` as a function of PyTorch's layout."""
    if channels_first:
        return fn

    def call(x, *rest):
        rest = [mg.moveaxis(r, (0, 1), (-1, -2)) if r.ndim > 1 else r for r in rest]
        out = fn(mg.moveaxis(x, 1, -1), *rest, data_format="N" + "DHW"[-rank:] + "C")
        return mg.moveaxis(out, -1, 1)

    return call


@PRECISIONS
@pytest.mark.parametrize("kernels", KERNEL_SETS)
@pytest.mark.parametrize("channels_first", [True, False])
def test_conv_and_pool(kernels, channels_first, dtype, tolerance):
    def check(name, rank, arrays, **settings):
        def ours(*xs, **layout):
            return getattr(mg, name)(*xs, **settings, **layout)

        def theirs(*ts):
            return getattr(F, name)(*ts, **settings)

        arrays = [a.astype(dtype) for a in arrays]
        with mg.use_kernels(kernels):
            compare(in_layout(ours, rank, channels_first), theirs, arrays, tolerance)

    for rng, rank, size, kernel, stride, padding, dilation in geometries(24):
        groups, fan_in, fan_out = rng.integers(1, 4, 3).tolist()
        x = rng.normal(size=(2, groups * fan_in, *size))
        w, b = (
            rng.normal(size=(groups * fan_out, fan_in, *kernel)),
            rng.normal(size=groups * fan_out),
        )
        walk = {"stride": stride, "padding": padding}
        check(f"conv{rank}d", rank, [x, w, b], **walk, dilation=dilation, groups=groups)
        if rank == 2:
            w = rng.normal(size=(groups * fan_in, fan_out, *kernel))
            extra = rng.integers(np.maximum(stride, dilation)).tolist()
            check(
                "conv_transpose2d",
                2,
                [x, w, b],
                **walk,
                dilation=dilation,
                groups=groups,
                output_padding=extra,
            )
        walk |= {"kernel_size": kernel, "ceil_mode": bool(rng.integers(2))}
        check(f"max_pool{rank}d", rank, [x.round()], **walk, dilation=dilation)  # with ties
        check(f"avg_pool{rank}d", rank, [x], **walk, count_include_pad=bool(rng.integers(2)))
