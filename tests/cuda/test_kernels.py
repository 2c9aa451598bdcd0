"""Windows, products, sums, scatters and `where` on the card, at sizes that reach each form."""

import numpy as np
import pytest

import minigrad as mg
from minigrad.autograd.device import to_card, to_host
from minigrad.compiler.expr import Unsupported, constant
from minigrad.compiler.target import building
from minigrad.frontend import leaves
from minigrad.kernels import lowered
from minigrad.kernels.cuda import alone, codegen, tiles
from minigrad.kernels.cuda.target import Card
from tests.cuda import card
from tests.kernels import fuzz
from tests.ops.test_pool import CASES, EDGES, counting


def on_card(array):
    return mg.Tensor(array, device="cuda")


class CardKernels:
    """A set of kernels for `fuzz`."""

    __name__ = "cuda"

    def __getattr__(self, name):
        return lambda *arguments: self.run(name, arguments)

    def run(self, name, arguments):
        count = len(arguments) - name.startswith("avg_pool")  # its divisor is a constant
        arrays = {k: to_card(x) for k, x in enumerate(arguments[:count]) if type(x) is np.ndarray}
        with building(Card()):
            inputs = {k: alone.layout_of(x).expr() for k, x in arrays.items()}
            try:
                out = getattr(lowered, name)(*(inputs.get(*pair) for pair in enumerate(arguments)))
            except (Unsupported, AttributeError):  # the manual lists these as run on the host
                assert "max_pool" in name
                return getattr(fuzz.kernel_set("numpy"), name)(*arguments)
            compiled = alone.Alone([*inputs.values()], [*map(constant, leaves(out))])
        results = [*map(to_host, compiled.run([*arrays.values()]))]
        return results if isinstance(out, tuple) else results[0]


@pytest.mark.parametrize(
    ("kind", "seed"),
    [(kind, seed) for kind in ("depthwise", "conv", "masked", "pool") for seed in range(6)]
    + [(kind, seed) for kind in ("wide", "many", "planes") for seed in (0, 3)],
)
def test_random_kernel_cases(kind, seed):
    with card.checked_if(seed == 1):
        fuzz.check(kind, seed, [CardKernels()])


@pytest.mark.parametrize("wrap", [lambda fn: fn, mg.jit], ids=["plain", "jit"])
@pytest.mark.parametrize(("data_format", "axes"), [("NHWC", (0, 1, 2, 3)), ("NCHW", (0, 3, 1, 2))])
def test_tensorflows_pooling_cases(wrap, data_format, axes):
    def pooled(case, x):
        size, stride = ([case[key][i] for i in axes] for key in ("kernel_size", "stride"))
        pool = {"max": mg.max_pool2d, "avg": mg.avg_pool2d}[case["op"]]
        out = pool(x, size, stride, case["padding"], data_format=data_format)
        seed = counting(case["output_shape"]).transpose(axes)
        return out.detach(), *mg.autograd.grad(out, x, seed)

    images = (counting(case["input_shape"]).transpose(axes).copy() for case in CASES)
    images = [mg.Tensor(x, True, "float32", device="cuda") for x in images]
    with card.checked_if(wrap is mg.jit):
        found = wrap(lambda images: [*map(pooled, CASES, images)])(images)
    for case, results in zip(CASES, found, strict=True):
        for y, key in zip(results, ("output", "input_grad")):
            assert y.device == "cuda"
            expected = np.reshape(case[key], [y.shape[axes.index(i)] for i in range(4)])
            np.testing.assert_allclose(y, expected.transpose(axes), 1e-6, 1e-5)


@pytest.mark.parametrize("wrap", [lambda fn: fn, mg.jit], ids=["plain", "jit"])
@pytest.mark.parametrize(("pool", "settings", "x", "out", "grad"), EDGES)
def test_pooling_of_ties_nan_and_padding(wrap, pool, settings, x, out, grad):
    def both(x):
        y = pool(x[None, None], **settings)[0, 0]
        return y.detach(), *mg.autograd.grad(y.sum(), x)

    for found, expected in zip(wrap(both)(mg.Tensor(x, True, float, device="cuda")), (out, grad)):
        np.testing.assert_allclose(found, expected)


@pytest.mark.parametrize("seed", range(12))
def test_a_product_in_any_tile(checked, monkeypatch, seed):
    """Odd sizes and each layout, in the tile that a product of other sizes would get."""
    rng = np.random.default_rng(seed)
    (m, n, k), dtype = rng.choice([9, 12, 37, 64, 68, 130], 3), "d" if seed % 4 == 3 else "f"
    sizes = 1, *(4 ** rng.integers(1, 7, 3)).tolist()
    sizes = [(1, 4096, 4096, 512), (1, 1024, 1024, 64)][seed] if seed < 2 else sizes
    monkeypatch.setattr(codegen, "write", codegen.write.__wrapped__)
    monkeypatch.setattr(codegen, "suits_tiles", lambda sizes: True)
    monkeypatch.setattr(codegen, "best_tile", lambda _, *rest: tiles.best_tile(sizes, *rest))
    a, b = rng.standard_normal((2, m, k), dtype), rng.standard_normal((2, k, n), dtype)
    x, y = (on_card(z.mT.copy()).mT if rng.integers(2) else on_card(z) for z in (a, b))
    np.testing.assert_allclose(x @ y, a @ b, atol=1e-4 if dtype == "f" else 1e-12)


@pytest.mark.parametrize("data_format", ["NCHW", "NHWC"])
def test_a_masked_convolution_in_tiles(checked, data_format):
    rng = np.random.default_rng(0)
    x, mask = rng.standard_normal((3, 12, 12, 12), "f"), rng.random((3, 12, 12)) < 0.3
    layer = mg.nn.Conv2d(12, 20, 3, padding=1, data_format=data_format)
    mask[2], x[2] = False, np.nan  # what is masked must not reach the weight's gradient

    def results(device):
        image = mg.Tensor(x, True, device=device)
        out = layer.to(device)(image, output_mask=mask)
        return out.detach(), *mg.autograd.grad(mg.sin(out).sum(), [image, *layer.parameters()])

    for expected, found in zip(results("cpu"), results("cuda")):
        np.testing.assert_allclose(found, expected, 1e-5, 1e-4, equal_nan=False)


@pytest.mark.parametrize("groups", [1, 16])
def test_a_masked_convolution_skips_its_work(checked, counts, groups):
    layer = mg.nn.Conv2d(16, 16, 3, padding=1, groups=groups, device="cuda")
    x, reads = mg.ones((2, 16, 16, 16), "f", device="cuda"), []
    for share in 1.0, 0.1:
        before = counts["reads"]
        with mg.no_grad():
            layer(x, output_mask=np.random.default_rng(0).random((2, 16, 16)) < share).numpy()
        reads.append(counts["reads"] - before)
    assert reads[1] < 0.4 * reads[0]


@pytest.mark.parametrize("shape", [(), (0, 3), (5,), (10, 1000), (3, 4097), (2, 3, 5, 7, 11)])
def test_where(checked, shape):
    for share in 0, 0.01, 0.5, 1:
        mask = np.random.default_rng(0).random(shape) < share
        for view in (lambda x: x), (lambda x: x.T), (lambda x: x.ravel()[1:]), (lambda x: x * 0.5):
            found = mg.where(view(on_card(mask)))
            assert found.device == "cuda"
            np.testing.assert_array_equal(found.numpy(), np.argwhere(view(mask)), strict=True)


@pytest.mark.parametrize("wrap", [lambda fn: fn, mg.jit])
@pytest.mark.parametrize(("shape", "axis"), [((1 << 20,), 0), ((300_007,), 0), ((200_000, 3), 0)])
def test_a_long_float32_sum_does_not_drift(wrap, shape, axis):
    x = np.full(shape, 0.1, "f")
    found = wrap(lambda x: x.sum(axis))(on_card(x))
    np.testing.assert_allclose(found, x.sum(axis, "d"), 2e-7)
    found = wrap(lambda x: x.cumsum(axis))(on_card(x))
    np.testing.assert_allclose(found, x.cumsum(axis, "d"), 2e-7)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_scatter_is_accurate_in_each_cell_and_in_any_order(checked, dtype):
    rng, tiny = np.random.default_rng(0), np.finfo(dtype).smallest_subnormal
    columns = rng.integers(20, size=3000)
    values = (rng.standard_normal(3000) * 10.0 ** (3 * columns - 30)).astype(dtype)
    specials = {20: [np.inf, 1], 21: [-np.inf, -np.inf], 22: [np.inf, -np.inf], 23: [np.nan, 1]}
    specials |= {24: [tiny, 2 * tiny], 25: [1, 3]}
    columns = np.concatenate([columns, np.repeat([*specials], 2)])
    values = np.concatenate([values, np.array([*specials.values()], dtype).ravel()])

    @mg.jit
    def scattered(values, columns):
        x = mg.zeros((1, 27), dtype, True, device="cuda")
        return mg.autograd.grad(x[0, columns], x, values)[0][0]

    expected = np.zeros(27, np.longdouble)
    with np.errstate(invalid="ignore"):
        np.add.at(expected, columns, values)
    found, order = scattered(values, columns).numpy(), rng.permutation(len(values))
    np.testing.assert_allclose(found, expected.astype(dtype), 4 * np.finfo(dtype).eps)
    assert scattered(values[order], columns[order]).numpy().tobytes() == found.tobytes()


def test_batch_norm_keeps_its_digits_beside_a_large_mean_and_an_outlier():
    x = np.full((64, 2, 16, 16), 1000.1, "f")
    x[:, 1] += np.random.default_rng(0).standard_normal((64, 16, 16), "f")
    x[0, :, 0, 0] = 1500
    found = mg.nn.functional.batch_norm(on_card(x), None, None, training=True)
    expected = mg.nn.functional.batch_norm(x.astype("d"), None, None, training=True)
    np.testing.assert_allclose(found, expected, 2e-6, 1e-6)
