"""Every faster form of an op is held to the op's formula, and every formula to the compiler."""

import numpy as np
import pytest

import minigrad as mg
from minigrad.frontend.tree import leaves
from minigrad.kernels import by_rows
from minigrad.ops.registry import OPS
from minigrad.ops.softmax import mask_scores
from minigrad.transforms.tape import arrays_of
from tests.helpers import needs_numba
from tests.ops.samples import calls

# The compiler's overrides are held to the plain ops in tests/compiler/test_agreement.py.
FASTER = [op for op in OPS if op.compute is not op.forward and op.original is op and op.counted]
FUSED = [op for op in OPS if (op.passes or op.overrides) and op.counted]


def samples_of(op):
    return [call for found in calls().values() for call in found if call.op.forward is op.forward]


@pytest.mark.parametrize("kernels", ["numpy", pytest.param("numba", marks=needs_numba)])
@pytest.mark.parametrize("op", FASTER, ids=lambda op: op.name)
def test_a_faster_form_gives_what_the_formula_gives(op, kernels):
    assert samples_of(op)
    for call in samples_of(op)[:4]:
        inputs = arrays_of(op, call.inputs)
        with mg.use_kernels("numpy"):
            expected = op.forward(*inputs, **call.settings)
        with mg.use_kernels(kernels):
            found = op.compute(*inputs, **call.settings)
        for y, want in zip(leaves(found), leaves(expected), strict=True):
            np.testing.assert_allclose(np.asarray(y), np.asarray(want), 1e-12, 1e-14, strict=True)


@needs_numba
@pytest.mark.parametrize("op", FUSED, ids=lambda op: op.name)
def test_a_fused_op_is_compiled_under_jit(op):
    call = samples_of(op)[0]

    @mg.jit
    def run(*inputs):
        with mg.no_grad():
            return op(*inputs, **call.settings)

    run(*(x.astype("float32") if getattr(x, "dtype", 0) == "f8" else x for x in call.inputs))
    assert "In Python: nothing" in run.explain()


@pytest.mark.parametrize("score", [1.0, np.nan])
@pytest.mark.parametrize("mark", [0.0, np.nan])
@pytest.mark.parametrize("masked", [0.0, -np.inf])
def test_masking_scores_is_skipped_only_when_it_changes_nothing(score, mark, masked):
    bias = np.array([0, -np.inf])
    inputs = bias + score, bias, np.array([mark, 0]), np.array([masked])
    np.testing.assert_array_equal(mask_scores.compute(*inputs), mask_scores.forward(*inputs))


def tempered_op():
    @mg.op(fused=True)
    def tempered(x, *, axis=-1, temperature=1.0):
        runs.append(type(x))
        peak = x.max(axis, keepdims=True)
        total = np.exp((x - peak) / temperature).sum(axis)
        return peak.squeeze(axis) + temperature * np.log(total)

    runs = []
    tempered.shape(lambda x, axis, temperature: tuple(np.delete(x.shape, axis)))
    return tempered, runs


@needs_numba
def test_new_rows_and_new_floats_compile_nothing():
    tempered, runs = tempered_op()
    for rows, temperature in (500, 0.5), (731, 2.0), (1000, 3.0):
        x = np.random.default_rng(rows).normal(size=(2, rows, 50)).astype(np.float32)
        expected = temperature * np.logaddexp.reduce(x / temperature, -1, np.float64)
        found = by_rows(tempered.formula, [x], {"axis": -1, "temperature": temperature}, "axis")
        np.testing.assert_allclose(found, expected, 1e-6)
    assert len(runs) == 1 and runs[0] is not np.ndarray


@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize("wrap", [lambda fn: fn, mg.jit])
def test_a_users_formula_works_along_any_axis(axis, wrap):
    tempered, _ = tempered_op()
    x = np.random.default_rng(0).normal(size=(30, 40, 50)).astype(np.float32)
    found = wrap(lambda x: tempered(x, axis=axis))(x)
    np.testing.assert_allclose(found, np.logaddexp.reduce(x, axis, np.float64), 1e-6)


@pytest.mark.parametrize("wrap", [lambda fn: fn, mg.jit])
def test_a_formula_beyond_the_compiler_runs_on_arrays(wrap):
    op = mg.op(fused=True)(lambda x: np.sort(x) if x.max() > 0 else x)
    op.shape(lambda x: x)
    x = np.random.default_rng(0).normal(size=(300, 100)).astype(np.float32)
    np.testing.assert_array_equal(wrap(op)(x), np.sort(x))


@pytest.mark.parametrize("wrap", [lambda fn: fn, mg.jit])
@pytest.mark.parametrize(
    "scale",
    [
        lambda x, t: t if isinstance(t, float) else 1,
        lambda x, t: t if np.isscalar(t) else t[:, None],
        lambda x, t: x.ndim,
        lambda x, t: x.shape[0],
    ],
)
def test_a_users_formula_sees_the_true_shapes_and_settings(scale, wrap):
    op = mg.op(fused=True)(lambda x, *, t: np.exp(x).sum(-1) / scale(x, t))
    op.shape(lambda x, t: x.shape[:-1])
    x = np.random.default_rng(0).normal(size=(4, 128, 512)).astype(np.float32)
    found = wrap(lambda x: op(x, t=2.0))(x)
    np.testing.assert_allclose(found, np.exp(x).sum(-1) / scale(x, 2.0), 1e-5)


def jitted(formula, x):
    """The formula as a compiled op, which has given NumPy's result."""
    op, expected = mg.op(fused=True)(formula), formula(x)
    op.shape(lambda x: mg.Spec(expected.shape, expected.dtype))
    compiled = mg.jit(op)
    np.testing.assert_array_equal(np.asarray(compiled(x)), expected, strict=True)
    return compiled


MATRIX = np.arange(-5, 7, dtype=np.float32).reshape(3, 4) / 2


@needs_numba
@pytest.mark.parametrize(
    "formula",
    [
        lambda x: +x.clip(0) + x.clip(max=1) + np.clip(x, a_min=None, a_max=2),
        lambda x: np.reshape(np.transpose(x, axes=(-1, 0)), (2, 6)),
        lambda x: np.astype(x > 0, np.int32) & 3,
        lambda x: np.concatenate([x[:, [0, -1]], x[[2, 0], [1, 1]]], axis=None),
    ],
)
def test_numpys_spellings_are_compiled(formula):
    assert "In Python: nothing" in jitted(formula, MATRIX).explain()


@needs_numba
@pytest.mark.parametrize(
    ("formula", "words"),
    [
        (lambda x: np.sort(x), "np.sort, at "),
        (lambda x: x.astype(int), "floats to ints, at "),
        (lambda x: x.sum(-1, where=x > 0), "'where', at "),
        (lambda x: x.max(-1, initial=0), "x.max(-1, initial=0)"),
    ],
)
def test_explain_says_why_a_formula_is_not_compiled(formula, words):
    assert words in jitted(formula, MATRIX).explain()


def test_errors_speak_of_the_users_call():
    gap = mg.op(fused=True)(lambda a, b, *, axis=-1: np.square(a - b).sum(axis))
    x = np.ones((256, 512), np.float32)
    with pytest.raises(ValueError, match=r"shapes \(256,512\) \(256,7\)"):
        gap(x, x[:, :7])
    with pytest.raises(TypeError, match=r"It takes \(a, b, \*, axis\)"):
        gap(x, x, 0)


@needs_numba
def test_only_a_wrong_dtype_is_blamed_on_the_dtype():
    op = mg.op(fused=True)(lambda x: x / 2)
    op.shape(lambda x: (3,))
    with pytest.raises(TypeError, match=r"forward gave \[Spec\(\(2,\), 'float64'\)\]\.$"):
        mg.jit(op)(np.ones(2))
    with pytest.raises(TypeError, match="To give a dtype"):
        mg.jit(op)(np.ones(3, int))
