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
        shape = layer(x)[:, 0].shape
        masks = [rng.random(shape) < share for share in (0, 0.1, 0.6, 1)]
        expected = [mg.relu(layer(x, output_mask=mask)) for mask in masks]
    fn = mg.jit(mg.no_grad()(lambda mask: mg.relu(layer(x, output_mask=mask))))
    for mask, want in zip(masks, expected):
        np.testing.assert_allclose(fn(mask).numpy(), want.numpy(), 1e-4, 1e-5, strict=True)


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
