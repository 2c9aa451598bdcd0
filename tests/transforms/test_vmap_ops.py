"""`vmap` of every built-in op is a Python loop over the examples, at the same price."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose

import minigrad as mg
from minigrad.ops.batching import batch_by_loop, rule_of
from minigrad.transforms.staging import stage
from tests.ops.samples import SAMPLES, builtin_ops, calls

each_op = pytest.mark.parametrize("op", builtin_ops(), ids=lambda op: op.name)
UNEVEN = ("argwhere",)  # the shape of their result depends on values


def calls_of(op):
    own = calls().get(op.name)
    return own or [next(c for cs in calls().values() for c in cs if c.op.forward is op.forward)]


def examples_of(array, count):
    """Arrays that differ, but are as valid as this one: rescaled floats, and other ints rolled."""
    if array.dtype.kind == "f":
        return [np.asarray(array * (1 - 0.07 * k), array.dtype) for k in range(count)]
    return [np.roll(array, k, 0) if array.ndim else array for k in range(count)]


def choices(call):
    """Each set of array inputs to map. Of very many inputs: each alone, and all."""
    arrays = [i for i, x in enumerate(call.inputs) if isinstance(x, np.ndarray)]
    counts = range(1, len(arrays) + 1) if len(arrays) <= 4 else (1, len(arrays))
    return [chosen for n in counts for chosen in itertools.combinations(arrays, n)]


def function_of(op, call):
    return lambda *inputs: op.each(op(*inputs, **call.settings))


def batch_of(call, chosen, count=3, place=0):
    """The examples' inputs, the same as one batch, and its `in_axes`."""
    columns = [
        examples_of(x, count) if i in chosen else [x] * count for i, x in enumerate(call.inputs)
    ]
    axes = [(place + i) % (x.ndim + 1) if i in chosen else None for i, x in enumerate(call.inputs)]
    whole = [xs[0] if axis is None else np.stack(xs, axis) for xs, axis in zip(columns, axes)]
    return list(zip(*columns)), whole, axes


def assert_stacks(results, examples, axis=0):
    for result, each in zip(results, zip(*examples), strict=True):
        expected = np.stack([y.numpy() for y in each], axis)
        assert (result.shape, result.dtype) == (expected.shape, expected.dtype)
        assert_allclose(result.numpy(), expected, rtol=1e-6, atol=1e-9)


@each_op
def test_each_choice_of_inputs_and_axes(op):
    for call in calls_of(op):
        fn = function_of(op, call)
        for chosen in choices(call):
            expected = [fn(*inputs) for inputs in batch_of(call, chosen)[0]]
            for place in range(1 + max(call.inputs[i].ndim for i in chosen)):
                _, whole, axes = batch_of(call, chosen, place=place)
                out_axis = -(place % 2)
                assert_stacks(mg.vmap(fn, axes, out_axis)(*whole), expected, out_axis)


@each_op
def test_it_costs_what_the_examples_do(op):
    for call in calls_of(op):
        fn = function_of(op, call)
        examples, whole, axes = batch_of(call, choices(call)[-1])
        with mg.Tape() as looped:
            for inputs in examples:
                fn(*inputs)
        with mg.Tape() as batched:
            mg.vmap(fn, axes)(*whole)
        ours, theirs = batched.cost(), looped.cost()
        assert (ours.flops, ours.macs, ours.inaccurate) == (theirs.flops, theirs.macs, False)


def gradient_of(op, call):
    def total(*inputs):
        outputs = [y for y in function_of(op, call)(*inputs) if y.dtype.kind == "f"]
        return sum((y * np.cos(np.arange(y.size)).reshape(y.shape)).sum() for y in outputs)

    return total, mg.grad(total, call.needs)


@each_op
def test_it_composes_with_grad_either_way_round(op):
    for call in (call for call in calls_of(op) if call.needs):
        total, gradient = gradient_of(op, call)
        for chosen in choices(call):
            examples, whole, axes = batch_of(call, chosen, place=1)
            expected = [gradient(*inputs) for inputs in examples]
            assert_stacks(mg.vmap(gradient, axes)(*whole), expected)
            outside = mg.grad(lambda *xs: mg.vmap(total, axes)(*xs).sum(), call.needs)(*whole)  # noqa: B023
            for i, grad, each in zip(call.needs, outside, zip(*expected)):
                joined = sum(each) if axes[i] is None else mg.stack(each, axes[i])
                assert_allclose(grad, joined, rtol=1e-6, atol=1e-9)


@each_op
def test_it_nests_and_stages(op):
    for call in calls_of(op)[:1]:
        fn = gradient_of(op, call)[1] if call.needs else function_of(op, call)
        _, inner, inner_axes = batch_of(call, choices(call)[0], count=2)
        rows, whole, axes = batch_of(call._replace(inputs=inner), choices(call)[-1], place=1)
        mapped = mg.vmap(fn, inner_axes)
        expected = [mapped(*inputs) for inputs in rows]
        assert_stacks(mg.vmap(mapped, axes)(*whole), expected)
        if op.name not in UNEVEN:
            assert_stacks(stage(lambda: mg.vmap(mapped, axes)(*whole)).run(), expected)  # noqa: B023


@pytest.mark.parametrize("sample", SAMPLES.values(), ids=SAMPLES)
def test_each_public_function_and_its_jacobian(sample):
    arrays = sample.arrays()
    examples = list(zip(*(examples_of(x, 2) for x in arrays)))
    expected = [(sample.fn(*map(mg.Tensor, inputs)),) for inputs in examples]
    assert_stacks([mg.vmap(sample.fn)(*map(np.stack, zip(*examples)))], expected)
    if expected[0][0].dtype.kind != "f":
        return
    x, others = arrays[0], list(map(mg.Tensor, arrays[1:]))

    def flat(x):
        return sample.fn(x, *others).ravel()

    def tall(x):  # it has more outputs than inputs, and so goes forward
        return mg.concatenate([flat(x), x.ravel()])

    out, pullback = mg.vjp(flat, x)
    rows = np.stack([pullback(seed)[0] for seed in np.eye(out.size)])
    assert_allclose(mg.jacobian(tall)(x)[: out.size], rows, rtol=1e-6, atol=1e-9)
    assert_allclose(mg.jacobian(lambda x: flat(x)[: x.size])(x), rows[: x.size], 1e-6, 1e-9)


def test_only_what_cannot_be_batched_is_looped():
    """Another op would still work, but deserves `along=` or a batching rule."""
    assert {op.name for op in builtin_ops() if rule_of(op) is batch_by_loop} == set(UNEVEN)
