"""Walk the registry: every op passes, and a corruption of any of its rules is caught."""

import functools

import numpy as np
import pytest

import minigrad as mg
from minigrad.autograd.rules import dense
from minigrad.frontend.tree import map_leaves
from tests.ops.samples import builtin_ops, calls

pytestmark = pytest.mark.filterwarnings("error")


def calls_of(op):
    """The sampled calls of `op` with a gradient. Twins, such as conv1d and conv2d, share theirs."""
    found = [call for met in calls().values() for call in met if call.op.forward is op.forward]
    assert found, f"tests/ops/samples.py has no sample that runs {op.name}"
    return [call._replace(op=op) for call in found if call.needs]


OPS = [op for op in builtin_ops() if calls_of(op)]  # the rest return bools or ints
# Twins share their rules too, so one of each is corrupted.
RULES = [(op, name) for op in {op.forward: op for op in OPS}.values() for name in op.backward_rules]


def smallest_call(op, name=None):
    """A call of `op`, cut down to the one input `name` if that is given."""
    found = calls_of(op)
    if name is not None:
        found = [
            call._replace(needs=(index,))
            for call in found
            for index in call.needs
            if op.signature.input_name(index) == name
        ]
    return min(found, key=lambda call: (-len(call.needs), sum(x.size for x in call.arrays())))


@pytest.mark.parametrize("op", OPS, ids=lambda op: op.name)
def test_every_op_passes_at_order_1_and_2(op):
    call = smallest_call(op)
    assert mg.gradcheck(call.fn, tuple(call.arrays()), order=2).max_error < 1e-6


def without_entry(share, entry):
    share = np.array(share)
    share.flat[entry] = 0
    return share


def without_largest(share):
    return without_entry(share, np.abs(share).argmax())


CORRUPTIONS = [lambda share: -1.0 * share, lambda share: 1.01 * share, without_largest]


def in_a_chain(call):
    """The call between other ops. Those in front undo each other, to stay in its domain."""
    if call.op in (mg.sinh, mg.arcsinh, mg.arctan):
        return lambda x: mg.sin(call.fn(mg.negative(mg.negative(x))))
    return lambda x: mg.arctan(call.fn(mg.sinh(mg.arcsinh(x))))


@pytest.mark.parametrize(("op", "name"), RULES, ids=[f"{op.name}-{name}" for op, name in RULES])
def test_a_corrupted_rule_is_named(op, name, monkeypatch):
    call, (rule, names) = smallest_call(op, name), op.backward_rules[name]
    fn, (x,) = in_a_chain(call), call.arrays()
    out, pullback = mg.vjp(fn, x)
    is_zero = not pullback(np.random.default_rng(0).random(out.shape))[0].any()
    # A rule that gives zero is the same negated or scaled, so it gets a small offset.
    in_turn = CORRUPTIONS[RULES.index((op, name)) % len(CORRUPTIONS)]
    corrupt = (lambda share: share + 1e-3) if is_zero else in_turn

    @functools.wraps(rule)
    def corrupted(*args, **settings):
        answer = rule(*args, **settings)
        if len(names) == 1:
            return corrupt(np.asarray(dense(answer)))
        return [map_leaves(corrupt, g) if n == name else g for n, g in zip(names, answer)]

    monkeypatch.setitem(op.backward_rules, name, (corrupted, names))
    report = mg.gradcheck(fn, x, raise_exception=False)
    assert (report.ok, report.culprit) == (False, op.name)
    assert f"for its input '{name}" in str(report)
