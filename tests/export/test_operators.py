"""Every op and every layer gives our results in ONNX Runtime."""

import numpy as np
import pytest
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument

import minigrad as mg
from minigrad import nn
from minigrad.nn import functional as F
from tests.export.runtime import assert_agrees, assert_exports, exported, run
from tests.nn.layer_cases import CASES, RANDOM_CASES
from tests.ops.numerical_samples import SAMPLES as NUMERICAL_SAMPLES
from tests.ops.samples import SAMPLES, written

NO_OPERATOR = {"solve", "inv", "slogdet", "cholesky", *NUMERICAL_SAMPLES} - {"erf", "expit", "ndtr"}
rng = np.random.default_rng(0)


def floats(*shape):
    return rng.standard_normal(shape).astype(np.float32)


@pytest.mark.parametrize("name", SAMPLES)
def test_op(name, tmp_path):
    sample = SAMPLES[name]
    for dtype in (np.float32, np.float64):
        if name.split()[0] in NO_OPERATOR:
            with pytest.raises(NotImplementedError, match=f"'{name.split()[0]}'"):
                exported(tmp_path, sample.fn, *sample.arrays(dtype))
        else:
            assert_exports(tmp_path, sample.fn, *sample.arrays(dtype))


@pytest.mark.parametrize("case", CASES + RANDOM_CASES, ids=lambda case: case.layer)
def test_layer(case, tmp_path):
    mg.manual_seed(0)
    layer = case.build()
    with mg.use_kernels("numpy"):
        case.call(layer, case.inputs)  # so that running averages are not 0 and 1
    for parameter in layer.parameters():
        nn.init.normal_(parameter, std=0.5)
    layer.eval()
    assert_exports(tmp_path, lambda *inputs: case.call(layer, inputs), *case.inputs)


W, B = floats(3, 3, 2, 4), floats(4)
FIRST = W.transpose(3, 2, 0, 1)
LAST = {"data_format": "NHWC"}
ON_IMAGES = {  # each takes (N, H, W, 2)
    "conv SAME": lambda x: mg.conv2d(x, W, B, 2, "SAME", **LAST, activation="relu"),
    "conv dilated": lambda x: mg.conv2d(x, W, None, (3, 1), "SAME", 2, **LAST, activation="relu1"),
    "conv first": lambda x: mg.conv2d(x.transpose(0, 3, 1, 2), FIRST, B, 2, "SAME"),
    "conv masked": lambda x: mg.conv2d(x, W, B, 1, "SAME", **LAST, output_mask=x[..., 0] > 0),
    "depthwise": lambda x: mg.depthwise_conv2d(x, W, None, 2, "SAME", **LAST),
    "transposed SAME": lambda x: mg.conv_transpose2d(x, W.mT, B, (2, 4), "SAME", **LAST),
    "transposed": lambda x: mg.conv_transpose2d(x, W.mT, B, 1, 1, 1, 1, 2, **LAST),
    "max SAME": lambda x: mg.max_pool2d(x - 9, 3, 2, "SAME", **LAST),
    "max dilated": lambda x: mg.max_pool2d(x - 9, 2, 1, "SAME", 3, **LAST),
    "max ceil": lambda x: mg.max_pool2d(x - 9, 3, 2, 1, ceil_mode=True, **LAST),
    "max of ints": lambda x: mg.max_pool2d((9 * x).astype("int8"), 2, **LAST),
    "average SAME": lambda x: mg.avg_pool2d(x, 3, 2, "SAME", **LAST),
    "average ceil": lambda x: mg.avg_pool2d(x, 3, 2, 1, True, **LAST),
    "average ceil, inside": lambda x: mg.avg_pool2d(x, 3, 2, 1, True, False, **LAST),
    "padded by hand": lambda x: mg.max_pool2d(mg.pad(x - 9, [(0, 0), (0, 0), (1, 1), (1, 1)]), 2),
    "padded, then averaged": lambda x: mg.avg_pool2d(
        mg.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)]), 3, 1, 1, count_include_pad=False
    ),
    "padded, then halved": lambda x: mg.avg_pool2d(mg.pad(x, [(0, 0), (0, 0), (2, 2), (1, 1)]), 2),
    "adaptive": lambda x: [
        pool(x, (3, 4), **LAST) for pool in (F.adaptive_avg_pool2d, F.adaptive_max_pool2d)
    ],
    "batch norm": lambda x: F.batch_norm(x, B[:2], B[2:] ** 2, B[1:3], axis=-1),
    "resize": lambda x: [
        F.interpolate(x.transpose(0, 3, 1, 2), scale_factor=1.5, mode=mode)
        for mode in ("nearest", "bilinear")
    ],
    "resize to one row": lambda x: F.interpolate(
        x, (x.shape[1] // 6, 3), mode="bilinear", align_corners=True
    ),
    "pads": lambda x: [mg.pad(x[0, :, 0], 9, m) for m in ("edge", "wrap", "reflect", "symmetric")],
    "sizes as numbers": lambda x: x / x.shape[1] ** 0.5 + x.shape[2] % 4 - x.shape[1] // 3,
    "positions": lambda x: [x.shape[1] + mg.arange(x.shape[2]), mg.ones(2 * (x.shape[1] % 3) % 5)],
    "made to size": lambda x: [
        mg.eye(x.shape[1], x.shape[2], 1),
        mg.triu(x[0, ..., 0], -1),
        mg.linspace(-1, 2, x.shape[1]),
        mg.arange(2, x.shape[1], 2),
        mg.arange(0.5, 5, 1.5, dtype=int),
        mg.full(x.shape[1:], 0.5),
    ],
    "moved": lambda x: [x.reshape(x.shape[0], -1), mg.roll(x, 3), mg.roll(x, -2, (1, 2))],
    "sliced": lambda x: [x[:, 1:-1, ::-2], x[:, : x.shape[1] // 2, -1], x[-1, x.shape[1] - 2]],
    "selected": lambda x: [x[x > 0].reshape(-1, 1), mg.ones(x[x > 1].shape).sum() + x[x > 1]],
    "where": lambda x: [mg.where(x > 0, mg.sqrt(x), 0), mg.where(x[0] > 0)],
    "sorted": lambda x: [*mg.top_k(mg.round(x), 3, 1), mg.softmax(x, (0, 2)), x.argmax()],
    "gradients of fused ops": mg.grad(
        lambda x: mg.sin(F.layer_norm(mg.softmax(x, 1) + mg.gelu(x), 2, eps=0.1)).sum()
    ),
    "batch's own moments": lambda x: F.batch_norm(x, None, None, training=True, axis=-1),
    "gradient": mg.grad(lambda x: (mg.relu(x[:, 1:]) * mg.tanh(x[:, :-1]))[:, [0, 0]].sum()),
}


@pytest.mark.parametrize("fn", ON_IMAGES.values(), ids=ON_IMAGES)
def test_one_file_serves_images_of_any_size(fn, tmp_path):
    session = exported(tmp_path, fn, mg.Spec(("N", "H", "W", 2)))
    for shape in (1, 6, 7, 2), (3, 9, 8, 2):
        assert_agrees(session, fn, floats(*shape))
    assert_exports(tmp_path, fn, floats(*shape))


ROWS, MASK = np.array([[0], [-1]]), np.arange(12).reshape(3, 4) % 3 == 0
INDICES = [
    np.s_[1, ..., -1],
    np.s_[None, :, ROWS, None],
    np.s_[:, ROWS, [1, 2, 3]],
    np.s_[ROWS, :, [1, 2, 3]],
    np.s_[0, :, [1, 2]],
    np.s_[:, :, 0, ..., [1, 0]],
    np.s_[:, [0, 1], None, [1, 2]],
    np.s_[:, MASK],
    np.s_[1, MASK, 1:],
    np.s_[..., MASK[0], ::-1],
    np.s_[:, -9::-1],
    np.s_[:, 9:-9:-2, 3:1],
    np.s_[[]],
    (),
]


@pytest.mark.parametrize("index", INDICES, ids=range(len(INDICES)))
def test_indexing(index, tmp_path):
    def fn(x):
        return x[index], written(index)(x, 2 * x[index]), written(index)(x, 7)

    assert_exports(tmp_path, fn, floats(2, 3, 4, 2))


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int8", "int32", "int64", "float16"])
def test_dtypes_promote_and_wrap_as_ours_do(dtype, tmp_path):
    def fn(x):
        arithmetic = x + x, x * x, x / 256, x // 7, x % -7.0, x**2, x @ x.T, mg.maximum(x, x[0])
        reduced = x.max(0), x.any(), x.all(1), x.argmin(1), x.argsort(), x[:, :2].cumsum(1)
        others = x > 0.5, x == 100, mg.isnan(x), mg.where(x > 2, x, x[0]), mg.pad(x, 1), x[::-1]
        return arithmetic, reduced, others, x.astype("int8"), mg.concatenate([x, x > 3])

    x = np.array([[0, 3, 100], [-5, 64, -16]]).astype(dtype)
    assert_exports(tmp_path, fn, x, tolerance=0)


def test_extremes(tmp_path):
    def fn(x):
        y = x[:, None]
        small = mg.log1p(x * 1e-10) * 1e10, mg.expm1(x * 1e-10) * 1e10
        binary = mg.logaddexp(x, y), mg.arctan2(x[1:], y), mg.hypot(x * 1e25, y * 1e25) / 1e27
        smooth = mg.softplus(x), mg.sigmoid(x), mg.gelu(x[1:]), mg.elu(x), mg.softmax(x)
        return (
            small[1][1:] / 99,
            small[0] / 99,
            binary,
            smooth,
            mg.logsumexp(y + x, 1),
            x[1:] // 0.1,
        )

    assert_exports(tmp_path, fn, np.float32([-np.inf, -100, -1, 0, 1, 100]))


@pytest.mark.parametrize("code", [-1, 5])
def test_an_index_out_of_range_is_an_error_there_too(code, tmp_path):
    session = exported(tmp_path, nn.Embedding(5, 2), mg.Spec(("N",), "int64"))
    with pytest.raises(InvalidArgument, match="out of data bounds"):
        run(session, np.array([0, code]))
