"""Compiled convolutions, pools, norms, products and losses, over random settings.

`python -m tests.compiler.test_windows 500` tries that many of each.
"""

import sys

import numpy as np
import pytest

import minigrad as mg
from tests.compiler.test_agreement import with_gradients
from tests.helpers import needs_numba

pytestmark = [needs_numba, pytest.mark.filterwarnings("error:jit")]
F = mg.nn.functional


class Draw:
    """Random settings and inputs. A few inputs hold NaN, or lie in memory in reverse order."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.dtype, self.rank = self.of("float32", "float64"), self.of(1, 2, 3)

    def of(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def per_axis(self, low, high):
        return tuple(self.rng.integers(low, high + 1, self.rank).tolist())

    def width(self):
        return self.of(1, 2, 3, 5, 8, 17, 32, 67)

    def floats(self, *shape, nan_rate=0.1):
        x = self.rng.normal(size=shape).astype(self.dtype)
        if self.rng.random() < nan_rate:
            x.flat[self.rng.integers(x.size)] = np.nan
        x = np.asfortranarray(x) if self.rng.random() < 0.2 else x
        return mg.Tensor(x, requires_grad=True)

    def image(self, channels):
        """With its `data_format`."""
        batch, axes = self.of(1, 2, 5), "DHW"[-self.rank :]
        sizes = self.per_axis(3, (70, 19, 8)[self.rank - 1])
        if self.of(True, False):
            return self.floats(batch, channels, *sizes), f"NC{axes}"
        return self.floats(batch, *sizes, channels), f"N{axes}C"


def convolution(draw, name="conv"):
    groups, fan_in, fan_out = draw.of(1, 1, 2, 3, 8), draw.of(1, 1, 2, 5), draw.of(1, 2, 7, 19)
    (x, layout), size = draw.image(groups * fan_in), draw.per_axis(1, 4)
    settings = {"stride": draw.per_axis(1, 3), "dilation": draw.per_axis(1, draw.of(1, 3))}
    if name == "conv":
        channels = groups * fan_out, fan_in
        settings["padding"] = draw.of(draw.per_axis(0, 4), draw.per_axis(0, 4), "same", "valid")
        settings["activation"] = draw.of(None, None, "relu", "relu6")
    else:
        channels = groups * fan_in, fan_out
        settings["padding"] = draw.per_axis(0, 2)
        settings["output_padding"] = tuple(draw.of(0, n - 1) for n in settings["stride"])
    shape = (*channels, *size) if layout[1] == "C" else (*size, *channels[::-1])
    weight = draw.floats(*shape, nan_rate=0)  # compiled, a NaN here also meets the zero padding
    inputs = [x, weight, draw.floats(groups * fan_out)][: draw.of(2, 3)]
    fn = getattr(F, f"{name}{draw.rank}d")
    return lambda *xs: fn(*xs, groups=groups, data_format=layout, **settings), inputs


def transposed_convolution(draw):
    draw.rank = min(draw.rank, 2)
    return convolution(draw, "conv_transpose")


def pool(draw):
    (x, layout), size = draw.image(draw.width()), draw.per_axis(1, 3)
    name, settings = draw.of(
        ("max", {"dilation": draw.per_axis(1, 2)}),
        ("avg", {"count_include_pad": draw.of(True, False)}),
    )
    stride, padding = draw.of(None, draw.per_axis(1, 4)), [draw.of(0, n // 2) for n in size]
    settings.update(ceil_mode=draw.of(True, False), data_format=layout)
    fn, floor = getattr(F, f"{name}_pool{draw.rank}d"), draw.of(-9, 0)  # a floor makes ties
    return lambda x: fn(mg.maximum(x, floor), size, stride, padding, **settings), [x]


def batch_norm(draw):
    channels, training = draw.width(), draw.of(True, False)
    x, layout = draw.image(channels)
    inputs = [x, draw.floats(channels), draw.floats(channels)][: draw.of(1, 2, 3)]
    mean, variance = draw.rng.uniform(0.5, 2, (2, channels)).astype(draw.dtype)

    def fn(x, *affine):
        running = mg.Tensor(mean), mg.Tensor(variance)
        y = F.batch_norm(x, *running, *affine, training=training, axis=layout.index("C"))
        return mg.concatenate([y.ravel(), *running])

    return fn, inputs


def product(draw):
    rows, inner, columns = draw.width(), draw.of(draw.width(), 1031), draw.width()
    a = draw.floats(*draw.of((), (rows,), (3, rows), (2, 1, rows)), inner)
    if draw.of(True, False):
        return F.linear, [a, draw.floats(columns, inner), draw.floats(columns)][: draw.of(2, 3)]
    return mg.matmul, [a, draw.floats(*draw.of((inner,), (inner, columns), (3, inner, columns)))]


def embedding(draw):
    rows, padding_idx = draw.width(), draw.of(None, 0, -1)
    indices = draw.rng.integers(rows + draw.of(0, 0, 0, 1), size=draw.per_axis(1, 11))
    indices = mg.Tensor(indices.astype(draw.of("int64", "int32", "uint8")))
    return lambda k, x: F.embedding(k, x, padding_idx), [indices, draw.floats(rows, draw.width())]


def loss(draw):
    classes, (batch, *more) = draw.width(), draw.per_axis(1, 13)
    labels = draw.rng.integers(classes + draw.of(0, 0, 0, 1), size=(batch, *more))
    settings = {"reduction": draw.of("mean", "sum", "none"), "ignore_index": draw.of(-100, 0, 1)}
    settings["weight"] = draw.of(None, None, draw.rng.random(classes).astype(draw.dtype))
    fn, own = draw.of((F.nll_loss, {}), (F.cross_entropy, {"label_smoothing": draw.of(0, 0, 0.1)}))
    inputs = [draw.floats(batch, classes, *more), mg.Tensor(labels)]
    return lambda x, y: fn(x, y, **settings, **own), inputs


FAMILIES = [convolution, transposed_convolution, pool, batch_norm, product, embedding, loss]


def check(family, seed):
    draw = Draw(seed)
    fn, inputs = family(draw)
    fn = with_gradients(fn)
    try:
        with mg.use_kernels("numpy"), np.errstate(all="ignore"):
            expected = fn(*inputs)
    except (ValueError, IndexError) as error:
        with pytest.raises(type(error)) as caught:
            mg.jit(fn)(*inputs)
        assert str(caught.value) == str(error)
        return
    for y, want in zip(mg.jit(fn)(*inputs), expected, strict=True):
        scale = np.abs(np.nan_to_num(want.numpy())).max(initial=1)
        tolerance = scale * (2e-5 if draw.dtype == "float32" else 1e-12)
        np.testing.assert_allclose(y.numpy(), want.numpy(), 0, tolerance, strict=True)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("family", FAMILIES)
def test_random_settings(family, seed):
    check(family, seed)


@pytest.mark.parametrize("training", [False, True])
def test_batch_norm_refuses_to_divide_by_a_variance_of_zero(training):
    fn = mg.jit(lambda x, v: F.batch_norm(x, mg.zeros(2), v, training=training, eps=0))
    assert mg.isfinite(fn(mg.eye(2), mg.ones(2))).all()
    with pytest.raises(ValueError, match="variance of 0"):
        fn(mg.ones((2, 2)), mg.zeros(2))


if __name__ == "__main__":
    for seed in range(int(sys.argv[1])):
        for family in FAMILIES:
            check(family, seed)
