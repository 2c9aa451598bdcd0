"""The table that the registry's tests walk. A new op needs a row here, or they fail."""

import functools
from typing import Any, NamedTuple

import numpy as np

import minigrad as mg
from minigrad.ops.clamp import clamp_grad
from minigrad.ops.registry import OPS
from minigrad.transforms.tape import Watcher, arrays_of
from tests.ops.fused_samples import SAMPLES as FUSED_SAMPLES
from tests.ops.numerical_samples import SAMPLES as NUMERICAL_SAMPLES
from tests.ops.sample import Sample

POSITIVE, UNIT = (0.3, 2.5), (-0.8, 0.8)
MASK = np.array([[True, False, True], [False, True, True]])
POSITIONS = np.random.default_rng(0).random((2, 4, 3)) < 0.6
SEGMENTS = np.array([2, 0, 2, 1, 0])
WELL_POSED = 3 * np.eye(3)

UNARY = """negative square reciprocal abs exp expm1 sin cos arctan sinh cosh tanh arcsinh sign floor
    ceil round relu leaky_relu elu gelu silu sigmoid softplus softmax log_softmax logsumexp sum mean
    var std prod max min argmax argmin any all cumsum sort argsort ravel transpose flip tril triu
    diag diagonal trace isnan isinf isfinite logical_not"""
BINARY = """add subtract multiply divide remainder floor_divide maximum minimum logaddexp hypot
    arctan2 equal not_equal less less_equal greater greater_equal logical_and logical_or
    logical_xor"""


def written(index):
    def fn(x, value):
        x = x.copy()
        x[index] = value
        return x

    return fn


def with_(fn, *args, **kwargs):
    return lambda *arrays: fn(*arrays, *args, **kwargs)


SAMPLES = {
    "slices and the whole": Sample(lambda x: (x * x).sum() + x[0] * x[1], (2, 3)),
    **{name: Sample(getattr(mg, name), (2, 3)) for name in UNARY.split()},
    **{name: Sample(getattr(mg, name), (2, 1, 3), (2, 3)) for name in BINARY.split()},
    **{
        name: Sample(getattr(mg, name), (2, 3), domain=POSITIVE)
        for name in ("sqrt", "log", "log2", "log10", "log1p")
    },
    **{
        name: Sample(getattr(mg, name), (2, 3), domain=UNIT)
        for name in ("tan", "arcsin", "arccos", "arctanh")
    },
    **{
        f"{name} along an axis": Sample(
            with_(getattr(mg, name), axis=axis, keepdims=keepdims), (2, 3, 2)
        )
        for name, axis, keepdims in [
            ("sum", (0, 2), True),
            ("mean", 1, False),
            ("prod", (2, 1), False),
            ("max", -1, True),
            ("min", (0, 1), False),
            ("var", 0, True),
            ("std", (1, 2), False),
            ("logsumexp", 1, True),
        ]
    },
    "arccosh": Sample(mg.arccosh, (2, 3), domain=(1.3, 3)),
    "relu6": Sample(mg.relu6, np.array([[-1.0, 0.5, 3.0], [5.5, 7.0, 2.0]])),
    "clamp_grad": Sample(with_(clamp_grad, limits=(-1, 1)), (2, 3), (2, 3)),
    "gelu tanh": Sample(with_(mg.gelu, "tanh"), (2, 3)),
    "trunc": Sample(np.trunc, (2, 3)),
    "rint": Sample(np.rint, (2, 3)),
    "bitwise": Sample(lambda x: (~(x > 0) & (x < -1) | (x > 1) ^ (x > 1.5)) * x, (2, 3)),
    "power": Sample(mg.power, (2, 3), (3,), domain=POSITIVE),
    "power of a number": Sample(lambda x: x**3 + 2**x, (2, 3)),
    "clip": Sample(
        mg.clip, (4, 3), np.array([-1.0, -0.5, 0.1]), np.array([[0.6], [0.9], [1.1], [0.5]])
    ),
    "astype": Sample(lambda x: x.astype(np.float64), (2, 3)),
    "reshape": Sample(lambda x: x.reshape(3, -1), (2, 3)),
    "moveaxis": Sample(with_(mg.moveaxis, 0, -1), (2, 3, 2)),
    "swapaxes": Sample(with_(mg.swapaxes, 0, 1), (2, 3, 2)),
    "squeeze": Sample(lambda x: mg.expand_dims(mg.squeeze(x, 1), (0, 3)), (2, 1, 3)),
    "broadcast_to": Sample(lambda x: mg.broadcast_to(x, (2, x.shape[0], 4)), (3, 1)),
    "concatenate": Sample(lambda a, b: mg.concatenate([a, b, a], 1), (2, 3), (2, 2)),
    "stack": Sample(lambda a, b: mg.stack([a, b], -1), (2, 3), (2, 3)),
    "split": Sample(lambda x: mg.multiply(*mg.split(x, 2, axis=1)), (2, 4)),
    "pad": Sample(with_(mg.pad, ((1, 0), (2, 1)), constant_values=3), (2, 3)),
    "pad reflect": Sample(with_(mg.pad, (1, 2), "reflect"), (3, 4)),
    "roll": Sample(with_(mg.roll, (1, -1), (0, 1)), (3, 4)),
    "tile": Sample(with_(mg.tile, (2, 1, 2)), (2, 3)),
    "repeat": Sample(lambda x: mg.repeat(mg.repeat(x, 2, 1), [2, 1], 0), (2, 3)),
    "diag of a vector": Sample(with_(mg.diag, 1), (3,)),
    "slices": Sample(lambda x: x[1:, None, ::-2, 0], (3, 4, 2)),
    "repeated indices": Sample(lambda x: x[[1, 1, 0], :, [0, 0, 1]], (2, 3, 2)),
    "mask": Sample(lambda x: x[MASK], (2, 3, 2)),
    "take_along_axis": Sample(with_(mg.take_along_axis, np.array([[2, 2], [0, 1]]), 1), (2, 3)),
    "write a slice": Sample(written(np.s_[:, 1:]), (2, 3), (2,)),
    "write repeatedly": Sample(written(np.s_[[0, 1, 0]]), (3, 2), (3, 2)),
    "write through a mask": Sample(written(MASK), (2, 3), (4,)),
    "where": Sample(lambda x, y: mg.where(MASK, x, y), (2, 2, 3), (3,)),
    "where alone": Sample(lambda x: mg.where(x > 0), (2, 3)),
    "matmul": Sample(mg.matmul, (2, 3), (3, 4)),
    "matmul of stacks": Sample(mg.matmul, (2, 1, 2, 3), (3, 3, 2)),
    "matmul of a stack and a matrix": Sample(mg.matmul, (2, 2, 3), (3, 2)),
    "matmul of a vector and a stack": Sample(mg.matmul, (3,), (2, 3, 2)),
    "matmul of a stack and a vector": Sample(mg.matmul, (2, 2, 3), (3,)),
    "dot of vectors": Sample(mg.dot, (3,), (3,)),
    "dot": Sample(mg.dot, (2, 3), (2, 3, 2)),
    "outer": Sample(mg.outer, (2,), (3,)),
    "tensordot": Sample(with_(mg.tensordot, ([0, 2], [1, 0])), (2, 3, 4), (4, 2)),
    "einsum": Sample(functools.partial(mg.einsum, "bij,bjk,kk->ib"), (2, 3, 4), (2, 4, 2), (2, 2)),
    "norm": Sample(mg.linalg.norm, (2, 3)),
    "norm of order 3": Sample(with_(mg.linalg.norm, 3, 1), (2, 3)),
    "solve": Sample(
        lambda a, b: mg.linalg.solve(a + WELL_POSED.astype(a.dtype), b),
        (2, 3, 3),
        (3, 2),
        domain=UNIT,
    ),
    "inv": Sample(lambda a: mg.linalg.inv(a + WELL_POSED.astype(a.dtype)), (2, 3, 3), domain=UNIT),
    "slogdet": Sample(
        lambda a: mg.linalg.slogdet(a - WELL_POSED.astype(a.dtype))[1], (2, 3, 3), domain=UNIT
    ),
    "cholesky": Sample(
        lambda a: mg.linalg.cholesky(a + WELL_POSED.astype(a.dtype)), (2, 3, 3), domain=UNIT
    ),
    "conv1d": Sample(with_(mg.conv1d, 2, [(1, 2)], 2), (2, 2, 7), (3, 2, 2), (3,)),
    "conv2d": Sample(with_(mg.conv2d, (2, 1), "SAME", groups=2), (2, 4, 4, 3), (2, 2, 3, 2), (2,)),
    "conv2d masked and clamped": Sample(
        with_(mg.conv2d, padding=1, data_format="NHWC", output_mask=POSITIONS, activation="relu6"),
        (2, 4, 3, 2),
        (3, 3, 2, 2),
        (2,),
    ),
    "conv3d": Sample(with_(mg.conv3d, data_format="NDHWC"), (2, 3, 3, 2, 2), (2, 2, 1, 2, 2), (2,)),
    "depthwise_conv2d": Sample(
        with_(mg.depthwise_conv2d, data_format="NHWC"), (2, 3, 4, 2), (2, 2, 2, 2), (4,)
    ),
    "conv_transpose1d": Sample(
        with_(mg.nn.functional.conv_transpose1d, 2, 1, 1, 2), (2, 2, 3), (2, 2, 3), (4,)
    ),
    "conv_transpose2d": Sample(
        with_(mg.conv_transpose2d, 2, 1, (1, 0), 2), (2, 2, 3, 2), (2, 2, 3, 3), (4,)
    ),
    "max_pool1d": Sample(with_(mg.max_pool1d, 2, 2, 1, ceil_mode=True), (2, 2, 5)),
    "max_pool2d": Sample(with_(mg.max_pool2d, (3, 2), (2, 1), "SAME"), (2, 2, 4, 3)),
    "max_pool2d across channels": Sample(
        with_(mg.max_pool2d, [1, 1, 1, 2], data_format="NHWC"), (2, 2, 2, 4)
    ),
    "max_pool3d": Sample(with_(mg.max_pool3d, 2, 1, dilation=(1, 1, 2)), (2, 2, 2, 2, 4)),
    "avg_pool1d": Sample(with_(mg.avg_pool1d, 3, 2, 1, True), (2, 2, 6)),
    "avg_pool2d": Sample(
        with_(mg.avg_pool2d, (3, 2), (2, 1), "SAME", data_format="NHWC"), (2, 4, 3, 2)
    ),
    "avg_pool3d": Sample(with_(mg.avg_pool3d, 2), (2, 2, 2, 4, 2)),
    "adaptive_avg_pool2d": Sample(
        with_(mg.nn.functional.adaptive_avg_pool2d, (3, 2)), (2, 2, 5, 4)
    ),
    "segment_sum": Sample(lambda x, ids: mg.segment_sum(x, ids, 4), (5, 2), SEGMENTS),
    "segment_max": Sample(lambda x, ids: mg.segment_max(x, ids, 3), (5, 2), SEGMENTS),
    "bincount": Sample(lambda w: mg.bincount(SEGMENTS, w), (5,)),
    **FUSED_SAMPLES,
    **NUMERICAL_SAMPLES,
}


class Call(NamedTuple):
    """One call of one op, on arrays."""

    op: Any
    inputs: tuple
    settings: dict
    needs: tuple  # the inputs that it can be differentiated by

    def fn(self, *varied):
        """The op as a function of those inputs alone."""
        inputs = list(self.inputs)
        for index, value in zip(self.needs, varied):
            inputs[index] = value
        out = self.op(*inputs, **self.settings)
        return out if self.op.outputs == 1 else mg.concatenate(out, axis=None)

    def arrays(self):
        return [self.inputs[index] for index in self.needs]


class Harvest(Watcher):
    def __init__(self):
        self.calls = {"forward": [], "backward": []}

    def on_op(self, record, inputs, out):
        arrays = tuple(arrays_of(record.op, inputs))
        call = Call(record.op, arrays, record.settings, tuple(record.needs))
        self.calls.get(record.phase, []).append(call)


def builtin_ops():
    """The ops that Tapes and Costs show. tests/transforms/test_graph.py covers the others."""
    return sorted((op for op in OPS if op.counted), key=lambda op: op.name)


def variables(arrays):
    return [mg.Tensor(a, requires_grad=a.dtype.kind == "f") for a in arrays]


@functools.cache
def calls():
    """Up to three calls of each op, by name. Ops that only rules use are met by differentiating."""
    rng = np.random.default_rng(0)
    with Harvest() as harvest:
        for sample in SAMPLES.values():
            inputs = variables(sample.arrays())
            outputs = [sample.fn(*inputs)]
            inputs = [x for x in inputs if x.requires_grad]
            for _ in range(2):
                outputs = [y for y in outputs if y is not None and y.requires_grad]
                seeds = variables([rng.uniform(0.5, 1.5, y.shape) for y in outputs])
                inputs += seeds
                outputs = mg.autograd.grad(
                    outputs, inputs, seeds, create_graph=True, allow_unused=True
                )
    found = {}
    for phase in ("forward", "backward"):
        by_name = {}
        for call in harvest.calls[phase]:
            by_name.setdefault(call.op.name, []).append(call)
        for name, met in by_name.items():
            found.setdefault(name, sorted(met, key=lambda call: -len(call.needs))[:3])
    return found
