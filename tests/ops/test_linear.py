import numpy as np
import pytest

import minigrad as mg
from minigrad.ops.nn.linear import linear
from tests.helpers import KERNEL_SETS, variable


@pytest.mark.parametrize("kernels", KERNEL_SETS)
@pytest.mark.parametrize("lead", [(), (1,), (7,), (2, 5), (0,), (3, 0)])
@pytest.mark.parametrize(("inputs", "outputs"), [(19, 37), (1, 1), (0, 3), (3, 0)])
def test_is_a_product_and_a_sum(kernels, lead, inputs, outputs):
    rng = np.random.default_rng(0)
    arrays = [rng.normal(size=s) for s in [(*lead, inputs), (outputs, inputs), (outputs,)]]
    grad = rng.normal(size=(*lead, outputs))
    ours, theirs = ([variable(a, dtype) for a in arrays] for dtype in (np.float32, np.float64))
    with mg.use_kernels(kernels):
        out = linear(*ours)
    expected = theirs[0] @ theirs[1].T + theirs[2]
    out.backward(grad)
    expected.backward(grad)
    for a, b in [(out, expected), *((a.grad, b.grad) for a, b in zip(ours, theirs))]:
        assert (a.dtype, a.shape) == (np.float32, b.shape)
        np.testing.assert_allclose(a.numpy(), b.numpy(), atol=1e-5)


@pytest.mark.parametrize(
    "dtypes", [("f8", "f4", "f4"), ("f4", "f4", "f8"), ("i8", "i8", "i8"), ("f2", "f2", "f2")]
)
def test_promotes_as_numpy_does(dtypes):
    x, weight, bias = (np.ones(s, d) for s, d in zip([(300, 40), (30, 40), (30,)], dtypes))
    out = linear(x, weight, bias)
    assert out.dtype == (x @ weight.T + bias).dtype
    assert (out.numpy() == 41).all()


def test_costs_what_the_unfused_ops_do():
    x, weight, bias = (mg.ones(s, requires_grad=True) for s in [(2, 3), (4, 3), (4,)])
    assert (linear(x, weight).flops, linear(x, weight, bias).flops) == (48, 56)
    fused, plain = linear(x, weight, bias), x @ weight.T + bias
    fused, plain = (mg.cost(out, phase="backward") for out in (fused, plain))
    assert (fused.macs, fused.flops) == (48, plain.flops)


def test_open_sizes():
    specs = [mg.Spec(s, requires_grad=True) for s in [("B", "T", 3), (4, 3), (4,)]]
    assert mg.infer(linear, *specs).shape == ("B", "T", 4)
    assert mg.estimate(linear, *specs, phase="both").at(B=2, T=5).macs == 3 * 120


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ([(2, 5), (4, 3)], r"expects 3 features.*\(2, 5\)"),
        ([(), (4, 1)], "expects 1 features"),
        ([(2, 3), (3,)], r"weight of shape \(out, in\)"),
        ([(2, 3), (4, 3), (1,)], r"bias of shape \(4,\), got \(1,\)"),
    ],
)
def test_wrong_shapes(shapes, message):
    with pytest.raises(ValueError, match=message):
        linear(*map(np.ones, shapes))
    with pytest.raises(ValueError, match=message):
        mg.estimate(linear, *map(mg.Spec, shapes))
