"""Every faster form of an op is held to the op's formula, and every formula to the compiler."""

import numpy as np
import pytest

import minigrad as mg
from minigrad.frontend.tree import leaves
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
    @mg.op(fused=True, along="axis")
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
        np.testing.assert_allclose(tempered(x, temperature=temperature), expected, 1e-6)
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
    op = mg.op(fused=True, along=-1)(lambda x: np.sort(x) if x.max() > 0 else x)
    op.shape(lambda x: x)
    x = np.random.default_rng(0).normal(size=(300, 100)).astype(np.float32)
    np.testing.assert_array_equal(wrap(op)(x), np.sort(x))


def test_along_names_a_setting():
    with pytest.raises(ValueError, match=r"keyword-only setting, one of \['axis'\].*got 'dim'"):
        mg.op(along="dim")(lambda x, *, axis: x)
