"""What holds for every layer."""

import copy
import pickle

import numpy as np
import pytest

import minigrad as mg
from minigrad import nn
from minigrad.transforms.staging import stage
from tests.nn.layer_cases import CASES, RANDOM_CASES, training

every_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case.layer)


def variables(case):
    return [mg.Tensor(x, requires_grad=x.dtype.kind == "f") for x in case.inputs]


def total(case, layer, inputs):
    return sum(out.sum() for out in case.call(layer, inputs))


def test_the_table_has_every_layer():
    holders = {"Module", "ModuleDict", "ModuleList", "Parameter", "ParameterList", "Sequential"}
    layers = {name for name in nn.__all__ if name[0].isupper()} - holders
    assert {case.layer for case in CASES} - {*nn.functional.__all__} == layers


@every_case
@pytest.mark.parametrize("mode", [True, False])
def test_float32_stays_float32(case, mode):
    layer, inputs = case.build().train(mode), variables(case)
    loss = total(case, layer, inputs)
    loss.backward()
    grads = [x.grad for x in [*inputs, *layer.parameters()] if x.requires_grad]
    state = [a for key, a in layer.state_dict().items() if key != "num_batches_tracked"]
    assert {x.dtype for x in [loss, *grads, *state]} == {np.dtype("float32")}


@every_case
def test_first_and_second_derivatives(case):
    """Along one random direction, which takes three passes where `gradcheck` takes hundreds."""
    layer, inputs, step = case.build(), variables(case), 1e-6
    leaves = [x for x in [*inputs, *layer.parameters()] if x.requires_grad]
    directions = [mg.randn(x.shape).numpy() for x in leaves]

    def slope_of(y):
        grads = mg.autograd.grad(y, leaves, create_graph=True)
        return sum((grad * direction).sum() for grad, direction in zip(grads, directions))

    def move(distance):
        for x, direction in zip(leaves, directions):
            x.data = x.data + distance * direction  # float64 from here on
        value = sum(mg.sin(out).sum() for out in case.call(layer, inputs))
        return value, slope_of(value)

    slope = move(0)[1]
    found = slope.item(), slope_of(slope).item()
    ahead, behind = (np.array([y.item() for y in move(d)]) for d in (step, -2 * step))
    np.testing.assert_allclose(found, (ahead - behind) / (2 * step), rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize("case", RANDOM_CASES, ids=lambda case: case.layer)
def test_gradients_pass_through_the_same_draws(case):
    layer = case.build()

    def seeded(*inputs):
        mg.manual_seed(0)
        return case.call(layer, inputs)[0]

    assert mg.gradcheck(seeded, variables(case))


def open_sizes(case):
    """Specs of the inputs in which the batch and spatial sizes are names; and their values."""
    fixed = {1, 2, 4}  # 1 may broadcast; the others count channels or features, as does this 6
    if case.layer in ("Linear", "LayerNorm"):
        fixed.add(6)
    if case.call_options or "weight" in case.options:
        fixed = range(10)
    specs = [
        mg.Spec([n if n in fixed else f"n{n}" for n in x.shape], x.dtype, x.dtype.kind == "f")
        for x in case.inputs
    ]
    names = {n for spec in specs for n in spec.shape if isinstance(n, str)}
    return specs, {name: int(name[1:]) for name in names}


@every_case
def test_an_estimate_with_open_sizes_agrees_with_a_real_run(case):
    layer, (specs, sizes) = case.build(), open_sizes(case)
    before = layer.state_dict()
    estimate = mg.estimate(lambda *xs: total(case, layer, xs), *specs, phase="both").at(**sizes)
    np.testing.assert_equal(layer.state_dict(), before)
    with mg.Tape() as tape:
        total(case, layer, variables(case)).backward()
    real = tape.cost()
    assert (estimate.flops, estimate.macs) == (real.flops, real.macs)
    assert not real.inaccurate


@pytest.mark.parametrize("case", CASES + RANDOM_CASES, ids=lambda case: case.layer)
def test_a_staged_training_step_does_what_the_plain_one_does(case):
    results = []
    for is_staged in (False, True):
        layer, step = training(case)
        step(*case.inputs)  # the optimiser's first step is unlike the others
        if is_staged:
            step = stage(step, *(mg.Spec(x.shape, x.dtype) for x in case.inputs)).run
        results.append([[step(*case.inputs).item() for _ in range(2)], layer.state_dict()])
    np.testing.assert_equal(*results)


@every_case
def test_copies_compute_the_same(case):
    layer = case.build()
    expected = total(case, layer, variables(case)).item()
    for twin in (copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))):
        assert total(case, twin, variables(case)).item() == expected
        assert repr(twin) == repr(layer)


def has_images(case):
    is_spatial = case.layer[-2:] in ("1d", "2d", "3d") and case.layer != "Dropout2d"
    return is_spatial and case.inputs[0].ndim > 2


@pytest.mark.parametrize("case", list(filter(has_images, CASES)), ids=lambda case: case.layer)
def test_channels_last_has_the_same_weights_and_values(case):
    rank = int(case.layer[-2])
    first, last = case.build(), case.build(data_format=f"N{'DHW'[-rank:]}C")
    last.load_state_dict(first.state_dict())
    (expected,) = case.call(first, case.inputs)
    (out,) = case.call(last, [np.moveaxis(case.inputs[0], -rank - 1, -1)])
    np.testing.assert_allclose(np.moveaxis(out.numpy(), -1, -rank - 1), expected.numpy(), atol=1e-5)
    for key, array in first.state_dict().items():
        np.testing.assert_allclose(last.state_dict()[key], array, atol=1e-6)
