"""Every built-in op has a right gradient, a shape rule that matches its forward, and a price."""

import numpy as np
import pytest

import minigrad as mg
from minigrad.autograd.spec import is_open
from minigrad.transforms.tape import Watcher
from tests.ops.samples import SAMPLES, builtin_ops, calls, variables

each_sample = pytest.mark.parametrize("sample", SAMPLES.values(), ids=SAMPLES)


def assert_matches_finite_differences(fn, arrays):
    """Plain central differences, so that this does not lean on `mg.gradcheck`."""
    inputs = variables(arrays)
    out = fn(*inputs)
    if not out.requires_grad:
        assert out.dtype.kind != "f" or not arrays
        return
    weights = np.random.default_rng(1).normal(size=out.shape)
    out.backward(weights)
    for x in inputs:
        if not x.requires_grad:
            continue
        slopes = np.zeros(x.shape)
        for cell in np.ndindex(x.shape):
            for sign in (1, -1):
                moved = x.numpy()
                moved[cell] += sign * 1e-6
                others = [mg.Tensor(moved) if y is x else y.detach() for y in inputs]
                slopes[cell] += sign * (fn(*others).numpy() * weights).sum() / 2e-6
        np.testing.assert_allclose(x.grad.numpy(), slopes, rtol=1e-6, atol=1e-7)


def assert_shape_rule_agrees(record, out):
    specs, saved = record.op.infer(record.inputs, record.settings)
    assert saved == record.saved_spec, record
    for spec, y in zip(record.op.each(specs), record.op.each(out), strict=True):
        assert (spec.ndim, spec.dtype) == (y.ndim, y.dtype), record
        assert all(is_open(n) or n == m for n, m in zip(spec.shape, y.shape)), record


@pytest.mark.parametrize("op", builtin_ops(), ids=lambda op: op.name)
def test_op(op):
    met = [call for found in calls().values() for call in found if call.op.forward is op.forward]
    assert met, f"tests/ops/samples.py has no sample that runs {op.name}"
    for call in calls().get(op.name, met[:1]):
        assert_matches_finite_differences(call.fn, call.arrays())
        with mg.Tape() as tape:
            out = op(*call.inputs, **call.settings)
        (record,) = tape
        assert_shape_rule_agrees(record, out)
        price = record.price()
        assert price.doubt is None
        assert type(price.flops) is int and price.flops >= 2 * price.macs >= 0


@each_sample
def test_gradient(sample):
    assert_matches_finite_differences(sample.fn, sample.arrays())


class Dtypes(Watcher):
    def __init__(self):
        self.seen = set()

    def on_op(self, record, inputs, out):
        self.seen.add(record.dtype.name)
        assert_shape_rule_agrees(record, out)


@each_sample
def test_float32_stays_float32_and_every_shape_rule_agrees(sample):
    inputs = variables(sample.arrays(np.float32))
    with Dtypes() as forward:
        out = sample.fn(*inputs)
    assert ("float64" in forward.seen) == (sample is SAMPLES["astype"])
    if out.requires_grad:
        with Dtypes():
            out.sum().backward(create_graph=True)
        assert all(x.grad.dtype == np.float32 for x in inputs if x.requires_grad)


@each_sample
def test_backward_can_be_counted(sample):
    with mg.Tape() as tape:
        out = sample.fn(*variables(sample.arrays()))
        if out.requires_grad:
            out.sum().backward()
    assert tape.unpriced == []
    assert not any(record.price().doubt for record in tape)
