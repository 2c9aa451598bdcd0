"""A masked convolution under `jit`."""

import numpy as np
import pytest

import minigrad as mg
from tests.helpers import needs_numba

pytestmark = [needs_numba, pytest.mark.filterwarnings("error:jit")]


@pytest.mark.parametrize("seed", range(24))
def test_it_agrees_with_the_kernels_whatever_the_mask(seed):
    rng = np.random.default_rng(seed)
    rank, groups, dtype = rng.integers(1, 4), rng.choice([1, 1, 3]), rng.choice(["f4", "f4", "f8"])
    channels, filters = (int(groups * n) for n in rng.choice([1, 2, 7, 16, 48], 2))
    layer = getattr(mg.nn, f"Conv{rank}d")(
        channels,
        filters,
        int(rng.integers(1, 4)),
        int(rng.integers(1, 3)),
        1,
        groups=int(groups),
        dtype=dtype,
    )
    x = mg.randn(
        (rng.integers(1, 4), channels, *rng.integers(1, [0, 400, 20, 7][rank], rank)), dtype
    )
    with mg.no_grad(), mg.use_kernels("numpy"):
        seed = mg.randn_like(layer(x))
    masks = [rng.random(seed[:, 0].shape) < share for share in (0, 0.1, 0.6, 1)]
    agrees(layer, x, seed, masks)


def agrees(layer, x, seed, masks):
    x.requires_grad = True

    def both(mask):
        out = mg.tanh(layer(x, output_mask=mask))
        return out.detach(), *mg.autograd.grad(out, [x, *layer.parameters()], seed)

    with mg.use_kernels("numpy"):
        expected = [both(mask) for mask in masks]
    fn = mg.jit(both)
    for mask, results in zip(masks, expected):
        for y, want in zip(fn(mask), results, strict=True):
            scale = np.abs(want.numpy()).max()
            np.testing.assert_allclose(
                y.numpy(), want.numpy(), 1e-4, 1e-5 * scale, equal_nan=False, strict=True
            )
    assert "In Python: nothing" in fn.explain()


@pytest.mark.parametrize("groups", [1, 24])
@pytest.mark.parametrize("shape", [(5, 24, 30, 30), (1, 24, 67, 67)])
def test_gradients_leave_out_nan_that_the_mask_hides(shape, groups):
    rng = np.random.default_rng(0)
    x, seed = rng.standard_normal((2, *shape), "f4")
    mask = rng.random(x[:, 0].shape) < 0.3
    mask[0, :9], x[0, :, :8] = False, np.nan
    layer = mg.nn.Conv2d(24, 24, 3, padding=1, groups=groups)
    agrees(layer, mg.Tensor(x), mg.Tensor(np.where(mask[:, None], seed, np.nan)), [mask])


def test_a_mask_may_be_a_constant_or_shared_by_the_batch():
    layer, x, seed = mg.nn.Conv1d(16, 16, 3, padding=1), *mg.randn((2, 3, 16, 9), "f4").numpy()

    class Spread(mg.nn.Sequential):
        def forward(self, x, output_mask):
            shared = mg.broadcast_to(output_mask, (3, 9))
            return layer(layer(x, output_mask=shared), output_mask=mg.ones((3, 9), bool))

    agrees(Spread(layer), mg.Tensor(x), mg.Tensor(seed), [np.arange(9) % 3 == 0])


def test_it_is_compiled_leaves_out_nan_and_checks_its_mask():
    fn, weight = mg.jit(lambda x, mask: mg.conv1d(x, weight, output_mask=mask)), mg.ones((8, 8, 1))
    x = np.broadcast_to([1, np.nan], (1, 8, 2))
    assert fn(x, np.array([[1, 0]])).tolist() == [[[8, 0]] * 8]
    assert "In Python: nothing" in fn.explain()
    with pytest.raises(ValueError, match="only 0 and 1"):
        fn(x, np.array([[1, 2]]))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_its_input_may_be_a_constant(dtype):
    fn = mg.jit(lambda w, mask: mg.conv1d(3 * mg.ones((1, 8, 5), dtype), w, output_mask=mask))
    assert fn(mg.ones((8, 8, 3), dtype), np.array([[1, 0, 1]])).tolist() == [[[72, 0, 72]] * 8]
