"""At the edges, where a runtime's own operators go other ways, the file follows the model."""

import numpy as np
import pytest
import scipy.special

import minigrad as mg
from minigrad.compiler.formula import refuse
from minigrad.frontend.tree import leaves
from minigrad.nn import functional as F
from tests.export.runtime import ERRORS, exported, run

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
nan, inf, single = np.nan, np.inf, np.float32
FAR = np.array([-inf, -80, -20, -9, -1e-8, -0.0, 0, 1e-8, 0.5, 9, 20, 80, inf, nan])
LARGE = np.array([2**63 + 5, 3, 2**60 + 1, 2**31 + 5, 2**32 + 1], np.uint64)
IMAGE = -np.ones((1, 1, 4, 4), single)


def opened(folder, fn, inputs):
    return exported(folder, fn, *(mg.Spec((*"ABCD"[: x.ndim],), x.dtype) for x in inputs))


def elementary(x):
    smooth = mg.log(mg.sigmoid(x)), mg.silu(x), mg.elu(x), mg.softplus(x), scipy.special.expit(x)
    others = mg.cos(x), mg.tan(x), mg.sinh(x), mg.cosh(x), mg.arctanh(x), scipy.special.ndtr(x)
    return smooth[1:], others, smooth[0] * (x < 0)


def extremes(x):
    return x.max(-1), x.min(-1), x.argmax(-1), x.argmin(-1), x.max(), x.argsort()


def of_none(x):
    return [
        f(y, -1) for f in (mg.any, mg.all, mg.mean, mg.var, mg.sum) for y in (x[x > 9], x[:, 1:])
    ]


CASES = {
    "tails": (elementary, single(FAR)),
    "tails in float64": (elementary, FAR),
    "angles": (lambda x: (mg.arctan2(x[:, None], x), mg.hypot(x[:, None], x)), single(FAR)),
    "tanh": (lambda x: mg.isnan(mg.sqrt(1 - mg.tanh(x) ** 2)), np.linspace(8, 10, 99, dtype="f")),
    "log10": (lambda x: mg.floor(mg.log10(x)), single(10.0 ** np.arange(-9, 11))),
    "log10 in float64": (lambda x: mg.floor(mg.log10(x)), np.array([10, 100, 1000, 1e15])),
    "log2": (lambda x: mg.floor(mg.log2(x)), 2.0 ** np.arange(-100, 100)),
    "huge rows": (
        lambda x: (F.layer_norm(x.reshape(-1, 2), 2), F.rms_norm(x.reshape(-1, 2), 2)),
        single([[1e20, -1e20], [3e38, -3e38], [1e30, 1e30], [1, 2]]),
    ),
    "lengths": (lambda x: mg.linalg.norm(x, axis=1), single([[1e20, 1e20], [1e-30, 0]])),
    "long sums": (lambda x: (x.sum(0), x.mean(0), x.cumsum(0)), np.full((99_999, 2), 0.1, "f")),
    "no values": (of_none, single([[1], [2]])),
    "NaN": (extremes, single([[nan, 1, 2], [1, nan, 2], [inf, -inf, nan], [2, 1, 3]])),
    "large ints": (extremes, LARGE.astype(np.int64)[1:]),
    "uint64": (lambda x: (extremes(x), -x, mg.where(x > 4, x, 1), x[x % 2], (x % 9) ** 2), LARGE),
    "products in float64": (
        lambda x: (x @ x.mT / 3, x[0].T @ x[1], x.mT @ x[0]),
        np.ones((2, 3, 3)),
    ),
    "division by 0": (lambda x: (7 // x, 7 % x), np.array([0, -2])),
    "reversed": (lambda x: (x[-2::-1], x[-1::-1], x[-3:-9:-2], x[5::-1], x[:-3:-1]), single([1])),
    "NaN in a segment": (lambda x: mg.segment_max(x, [0, 0, 2], 3), single([nan, 1, 2])),
    "division by infinity": (lambda x: (x // inf, x // -inf), single([-1, 0, 2])),
    "too few for ddof": (lambda x: (x.var(ddof=3), x.std(ddof=3)), single([1, 2])),
    "an empty range": (lambda x: x + mg.arange(3, x.shape[0]).size, single([1, 2])),
    "no rows to sort": (lambda x: [mg.sort(x[1:], axis) for axis in (0, 1)], single([[2, 1]])),
    "an empty roll": (lambda x: mg.roll(x[1:], 1, 0), single([1])),
    "a factor that keeps the size": (
        lambda x: F.interpolate(x, scale_factor=(1.1, 1.4), mode="bilinear"),
        np.arange(25, dtype=single).reshape(1, 1, 5, 5),
    ),
    "a factor that doubles it": (
        lambda x: F.interpolate(x, scale_factor=2.15),
        np.arange(42, dtype=single).reshape(1, 1, 6, 7),
    ),
    "pooled NaN": (lambda x: F.max_pool2d(x, 2), single([[[[nan, 1, 1, 2], [1, 2, nan, 0]]]])),
    "padded": (lambda x: F.max_pool2d(F.pad(x, (1, 1, 1, 1)), 2), IMAGE),
    "padded ints": (lambda x: F.max_pool2d(F.pad(x, (1, 1, 1, 1)), 2), IMAGE.astype("int8")),
}


@pytest.mark.parametrize(("fn", "x"), CASES.values(), ids=CASES)
def test_the_file_gives_the_models_result(fn, x, tmp_path):
    rtol = 1e-12 if x.dtype == np.float64 else 1e-5
    for session in opened(tmp_path, fn, [x]), exported(tmp_path, fn, x):
        for theirs, ours in zip(run(session, x), leaves(fn(mg.Tensor(x))), strict=True):
            if ours.dtype.kind == "f":
                np.testing.assert_allclose(theirs, ours.numpy(), rtol, strict=True)
            else:
                np.testing.assert_array_equal(theirs, ours.numpy(), strict=True)


@mg.op(fused=True, elementwise=True)
def checked_root(x):
    refuse(x < 0, lambda: ValueError("negative"))
    return np.sqrt(x)


LOGITS = np.ones((2, 3), single)
REFUSED = {  # a function, good inputs, and a bad value for the last
    "label": (F.cross_entropy, [LOGITS, np.array([0, -100])], -1),
    "high label": (F.cross_entropy, [LOGITS, np.array([0, 2])], 3),
    "nll": (F.nll_loss, [LOGITS, np.array([0, 2])], -1),
    "smoothed": (lambda x, y: F.cross_entropy(x, y, label_smoothing=0.1), [LOGITS, [0, 2]], -1),
    "one hot": (lambda y: F.one_hot(y, 3), [np.uint64([0, 2])], 3),
    "probability": (F.binary_cross_entropy, [single([0.5, 0.5]), single([1, 0])], 2),
    "power": (lambda x: x**x, [[1, 2]], -1),
    "formula": (checked_root, [single([1, 4])], -1),
    "largest of none": (lambda x: x[x > 0].max(), [single([0, 1])], 0),
}


@pytest.mark.parametrize(("fn", "inputs", "bad"), REFUSED.values(), ids=REFUSED)
def test_the_file_raises_where_the_model_does(fn, inputs, bad, tmp_path):
    inputs = [np.array(x) for x in inputs]
    session = opened(tmp_path, fn, inputs)
    np.testing.assert_allclose(run(session, *inputs)[0], fn(*map(mg.Tensor, inputs)), 1e-6)
    inputs[-1][-1] = bad
    with pytest.raises((ValueError, IndexError)):
        fn(*map(mg.Tensor, inputs))
    with pytest.raises(ERRORS):
        run(session, *inputs)


@pytest.mark.parametrize(
    "fn",
    [
        lambda x: mg.pad(x, (0, x.shape[0] - 2)),
        lambda x: F.interpolate(x[None, None], scale_factor=0.7),
    ],
)
def test_the_file_raises_for_a_size_that_the_model_refuses(fn, tmp_path):
    session, x = exported(tmp_path, fn, mg.Spec(("N",))), single([1, 2, 3])
    np.testing.assert_array_equal(run(session, x)[0], fn(mg.Tensor(x)).numpy())
    with pytest.raises(ValueError, match="cannot go below"):
        fn(mg.Tensor(x[:1]))
    with pytest.raises(ERRORS):
        run(session, x[:1])


@pytest.mark.parametrize("fn", [mg.sum, mg.prod, lambda x: x**1])
def test_ints_that_a_runtime_would_round_are_refused(fn, tmp_path):
    session, x = exported(tmp_path, fn, mg.Spec((2,), "int64")), np.array([2**51 + 1, -3])
    np.testing.assert_array_equal(run(session, x)[0], fn(x))
    with pytest.raises(ERRORS, match=r"2\*\*53"):
        run(session, np.array([2**60 + 1, 1]))
