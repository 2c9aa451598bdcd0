"""Whole models, the file's interface, and what is refused."""

import sys

import numpy as np
import onnx
import pytest
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument

import minigrad as mg
from examples.mobilenet import mobilenet
from examples.resnet18 import ResNet18
from examples.transformer import Transformer
from minigrad import demo, nn
from tests.export.runtime import assert_agrees, exported, run

rng = np.random.default_rng(0)
ROWS = mg.Spec(("N", 3))


def floats(*shape):
    return rng.standard_normal(shape).astype(np.float32)


def codes(*shape):
    return rng.integers(20, size=shape)


MODELS = {  # how to build it, its inputs, and their shapes: in the file, and in two runs
    "demo": (lambda: demo.build_model(8, 8, 10), floats, [(n, 1, 8, 8) for n in ("N", 1, 5)]),
    "MobileNet": (mobilenet, floats, [("N", 1, "H", "W"), (1, 1, 8, 8), (5, 1, 13, 10)]),
    "ResNet-18": (ResNet18, floats, [(n, 3, 64, 64) for n in ("N", 1, 3)]),
    "transformer": (lambda: Transformer(20), codes, [("N", "T"), (1, 48), (3, 7)]),
    "LSTM": (
        lambda: nn.LSTM(3, 8, 2, bidirectional=True),
        floats,
        [("T", "N", 3), (6, 1, 3), (9, 4, 3)],
    ),
}


@pytest.mark.parametrize(("build", "draw", "shapes"), MODELS.values(), ids=MODELS)
def test_one_file_gives_our_outputs_at_two_batch_sizes(build, draw, shapes, tmp_path):
    mg.manual_seed(0)
    model, inputs = build(), [draw(*shape) for shape in shapes[1:]]
    with mg.no_grad(), mg.use_kernels("numpy"):
        model(inputs[-1])  # so that running averages are not 0 and 1
    session = exported(tmp_path, model, mg.Spec(shapes[0], inputs[0].dtype))
    for x in inputs:
        assert_agrees(session, model.eval(), x)


def test_a_module_is_written_in_eval_mode_and_left_as_it_was(tmp_path):
    model = nn.Sequential(nn.BatchNorm1d(3), nn.Dropout(), nn.Dropout().eval())
    before = model.state_dict()
    sessions = [exported(tmp_path, each, ROWS) for each in (model, model.forward)]
    assert [each.training for each in model.modules()] == [True, True, True, False]
    np.testing.assert_equal(model.state_dict(), before)
    for session in sessions:
        assert_agrees(session, model.eval(), floats(2, 3))


def test_inputs_outputs_and_weights_have_the_users_names(tmp_path):
    state = mg.Spec(("N", 2)), mg.Spec(("N", 2))
    session = exported(tmp_path, cell := nn.LSTMCell(3, 2), ROWS, state)
    assert [x.name for x in session.get_inputs()] == ["input", "hx_0", "hx_1"]
    assert [(y.name, y.shape) for y in session.get_outputs()] == [
        ("output_0", ["N", 2]),
        ("output_1", ["N", 2]),
    ]
    weights = {each.name for each in onnx.load(tmp_path / "model.onnx").graph.initializer}
    assert set(cell.state_dict()) <= weights


def test_numbers_are_fixed_and_any_tensor_may_be_a_result(tmp_path):
    def fn(x, unused, scale=2.0):
        return {"same": x, "again": x, "scaled": x * scale, "constant": mg.Tensor([1.0])}

    session = exported(tmp_path, fn, ROWS, mg.Spec((), "int32"), 3.0)
    assert [x.name for x in session.get_inputs()] == ["x", "unused"]
    assert [y.name for y in session.get_outputs()] == ["same", "again", "scaled", "constant"]
    assert_agrees(session, lambda *xs: fn(*xs, 3.0), floats(2, 3), np.array(1, np.int32))


@mg.op(elementwise=True)
def relu(x):  # it only has the name of a built-in op
    return x + 1


@mg.op
def shapeless(x):
    return x[::-1]


@mg.op(fused=True)
def soft_max(x, *, axis, temperature):
    peak = x.max(axis, keepdims=True)
    return peak + temperature * np.log(np.exp((x - peak) / temperature).mean(axis, keepdims=True))


soft_max.shape(lambda x, axis, temperature: (*x.shape[:axis], 1))


def fused(formula):
    return mg.op(elementwise=True, fused=True)(formula)


@fused
def itself(x):
    return x if isinstance(x, np.ndarray) else itself(x)


@fused
def through_a_slice(x):
    y = x.copy()
    part = y[:1]
    part *= 2
    return y


class Inverse(nn.Module):
    def forward(self, x):
        return mg.linalg.inv(x.T @ x)


NORM, DROPOUT = nn.BatchNorm1d(3), nn.Dropout()
REFUSED = [
    (through_a_slice, NotImplementedError, "it writes through a slice"),
    (nn.Sequential(Inverse()), NotImplementedError, r"'inv' in the module '0'.*inv\(x.T @ x\)"),
    (
        lambda x: relu(x) * 2,
        NotImplementedError,
        r"'relu'.*fused=True.*test_model.py:\d+.*relu\(x\) \* 2",
    ),
    (lambda x: shapeless(x), NotImplementedError, r"'shapeless'.*fused=True.*test_model.py:\d+"),
    (itself, NotImplementedError, "ONNX has no operator that we know for 'itself'"),
    (fused(lambda x: np.asarray(x) + 1), NotImplementedError, r"in its formula.*np\.asarray\(x\)"),
    (fused(lambda x: x << 1 if x.size else x), NotImplementedError, "in its formula.*<<.* at "),
    (fused(lambda x: np.cumprod(x, 0)), NotImplementedError, "in its formula.* for 'cumprod'"),
    (fused(lambda x: x.sum(-1, keepdims=True)), NotImplementedError, "its shape rule says"),
    (fused(lambda x: x if x.shape[0] == 2 else -x), NotImplementedError, "branches.*N == 2"),
    (lambda x: DROPOUT(x), NotImplementedError, r"random.*\.eval\(\).*DROPOUT\(x\)"),
    (lambda x: NORM(x), ValueError, "keeps no state"),
    (lambda x: x if x.sum() > 0 else -x, TypeError, r"mg.where.*test_model.py:\d+"),
    (lambda x: x if x.shape[0] == 1 else -x, ValueError, r"N == 1.*test_model.py:\d+"),
    (lambda x: x if x[x > 0].size == 0 else -x, ValueError, "count == 0"),
    (lambda x: mg.pad(x, 1) if x.shape[0] % 4 else x, ValueError, r"== 0.*test_model.py:\d+"),
    (lambda x: x if x.shape[0] in {4, 8} else -x, ValueError, "N .* in a set or dict"),
    (lambda x: x.squeeze(), ValueError, r"N == 1.*x\.squeeze\(\)"),
    (lambda x: x[: len(x)], TypeError, "open size"),
    (lambda x: (x, 3), TypeError, "got int"),
    (lambda x: None, TypeError, "must return a Tensor"),
    ("model", TypeError, "expected a function or a Module"),
]


@pytest.mark.parametrize(("fn", "error", "words"), REFUSED)
def test_what_cannot_be_written_is_named_and_leaves_no_file(fn, error, words, tmp_path):
    with pytest.raises(error, match=words):
        mg.export_onnx(fn, tmp_path / "model.onnx", ROWS)
    assert list(tmp_path.iterdir()) == []


ASSUMING = [  # a function, and its inputs' shapes: in the file, in a good run, and in a bad one
    (lambda q, k: (q + k).var(0), [("N", 3), ("M", 3)], [(5, 3), (5, 3)], [(1, 3), (5, 3)]),
    (lambda x: x.squeeze(0), [("N", "M")], [(1, 3)], [(2, 3)]),
    (lambda x: mg.top_k(x, 5), [("N",)], [(5,)], [(3,)]),
    (lambda x: x[: x.size - 5].var(), [("N",)], [(8,)], [(4,)]),
]


@pytest.mark.parametrize(("fn", "shapes", "good", "bad"), ASSUMING)
def test_the_file_checks_what_staging_assumed(fn, shapes, good, bad, tmp_path):
    session = exported(tmp_path, fn, *map(mg.Spec, shapes))
    assert_agrees(session, fn, *(floats(*shape) for shape in good))
    with pytest.raises(InvalidArgument, match="the model needs"):
        run(session, *(floats(*shape) for shape in bad))


def test_a_fused_op_is_written_as_its_formula(tmp_path):
    scale = mg.Tensor(np.float32(3))
    outer = fused(lambda x: x * scale - soft_max(x, axis=-1, temperature=2.0) if x.size else x)

    def fn(x):
        return soft_max(x, axis=-1, temperature=0.5), outer(x)

    session = exported(tmp_path, fn, mg.Spec(("N", "M")))
    for shape in (1, 4), (3, 2):
        assert_agrees(session, fn, floats(*shape))


def test_a_fused_op_is_never_cast_to_the_dtype_of_its_shape_rule(tmp_path):
    op = mg.op(fused=True)(lambda x: np.log(np.exp(x).sum(-1)))
    spec, x = mg.Spec(("N", 4), "int32"), np.arange(8, dtype=np.int32).reshape(2, 4)
    op.shape(lambda x: x.shape[:-1])
    with pytest.raises(NotImplementedError, match=r"int32.*float64.*return an mg\.Spec"):
        exported(tmp_path, op, spec)
    op.shape(lambda x: mg.Spec(x.shape[:-1], "float64"))
    np.testing.assert_allclose(run(exported(tmp_path, op, spec), x)[0], [3.44019, 7.44019], 1e-5)


def test_an_op_that_no_result_needs_does_not_matter(tmp_path):
    assert_agrees(exported(tmp_path, lambda x: (relu(x), -x)[1], ROWS), mg.negative, floats(2, 3))


def test_bad_arguments_leave_an_older_file_as_it_was(tmp_path, monkeypatch):
    (path := tmp_path / "model.onnx").write_text("older")
    with pytest.raises(TypeError, match="expected a path"):
        mg.export_onnx(mg.exp, ROWS, path)
    with pytest.raises(TypeError, match=r"mg.Spec\(\(2, 3\)\)"):
        mg.export_onnx(mg.exp, path, (2, 3))
    with pytest.raises(ValueError, match="known rank"):
        mg.export_onnx(mg.exp, path, mg.Spec(None))
    with pytest.raises(FileNotFoundError, match="folder does not exist"):
        mg.export_onnx(mg.exp, tmp_path / "missing" / "model.onnx", ROWS)
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(ImportError, match="pip install onnx"):
        mg.export_onnx(mg.exp, path, ROWS)
    assert path.read_text() == "older"


def test_jitted_and_batched_functions_export_as_plain_ones(tmp_path):
    layer = nn.Linear(3, 2)
    for fn in mg.jit(layer), mg.vmap(layer):
        assert_agrees(exported(tmp_path, fn, ROWS), layer, floats(4, 3))
