"""Counting what has run: graphs and tapes."""

import gc
import pickle
import weakref

import numpy as np
import pytest

import minigrad as mg
from minigrad import Spec
from tests.helpers import variable

PHASES = ("forward", "backward", "both")


def figures(cost):
    return cost.flops, cost.macs, cost.bytes


def test_a_multiply_add_is_one_mac_and_two_flops_and_bias_is_no_mac():
    y = mg.ones((2, 3)) @ variable(np.ones((3, 4)))
    assert (mg.cost(y).macs, mg.cost(y).flops, y.flops) == (24, 48, 48)
    biased = mg.cost(y + mg.ones(4))
    assert (biased.macs, biased.flops, biased.inaccurate, biased.notes) == (24, 56, False, [])
    assert all(type(n) is int for n in figures(biased))


def test_each_gradient_of_a_grouped_convolution_has_the_macs_of_its_forward():
    y = mg.depthwise_conv2d(variable(np.ones((1, 8, 6, 6))), variable(np.ones((8, 1, 3, 3))))
    assert [mg.cost(y, phase).macs for phase in PHASES] == [1152, 2304, 3456]


@pytest.mark.parametrize(
    ("fn", "shapes", "flops"),
    [
        (lambda x: x + x, [(2, 3)], 6),  # two gradients meet
        (mg.add, [(2, 3), (3,)], 3),  # broadcasting is undone
        (mg.multiply, [(2, 3), (2, 3)], 12),
        (lambda x, w: x.detach() @ w, [(2, 3), (3, 4)], 48),  # only the rule that is needed
        (lambda x: x.reshape(6).T, [(2, 3)], 0),
    ],
)
def test_backward_is_the_work_of_the_rules(fn, shapes, flops):
    y = fn(*(variable(np.ones(shape)) for shape in shapes))
    assert mg.cost(y, "backward").flops == flops


@pytest.mark.parametrize(
    ("fn", "moved"),
    [
        (lambda x: x.reshape(10, 100).T, 0),
        (lambda x: mg.broadcast_to(x, (7, 100, 10)), 0),
        (lambda x: x[2:5, ::2], 0),
        (lambda x: -x[2:5], 2 * 30 * 8),
        (lambda x: x[np.array([1, 1, 7], np.int64)], 2 * 30 * 8 + 3 * 8),
        (lambda x: x * 2, 2 * 1000 * 8),
        (lambda x: x.astype("float32"), 1000 * (8 + 4)),
        (lambda x: x @ mg.ones((10, 2)), (1000 + 20 + 200) * 8),
    ],
)
def test_bytes(fn, moved):
    assert mg.cost(fn(variable(np.ones((100, 10))))).bytes == moved


def test_counting_backward_changes_nothing_and_works_after_the_sweep():
    w = variable([[1.0, 2.0]])
    y = (w @ w.T).sum()
    with mg.Tape() as tape:
        before = mg.cost(y, "both")
    assert w.grad is None and len(tape) == 0
    y.backward()
    assert w.grad.tolist() == [[2, 4]]
    assert mg.cost(y, "both") == before != mg.cost(y)


def test_a_step_shared_by_several_results_is_counted_once():
    shared = variable(np.ones((2, 3))) @ mg.ones((3, 4))
    results = {"a": shared * 2, "rest": [shared + 1, (shared, None)]}
    assert mg.cost(results).flops == 48 + 8 + 8
    assert mg.cost([shared, shared], "backward") == mg.cost(shared, "backward")


def test_stacked_diamonds_are_counted_once_each():
    x = variable(np.zeros(3))
    for _ in range(1000):  # 2 ** 1000 paths
        x = mg.sin(x) + x
    assert x.flops == mg.cost(x).flops == 1000 * 6
    assert mg.cost(x, "backward").flops == 1000 * 9


def test_a_deep_graph_is_counted_without_recursion():
    x = variable(0.0)
    for _ in range(20_000):
        x = x + 1
    assert mg.cost(x, "both").flops == 20_000


def test_work_off_the_tape_is_flagged():
    features = mg.ones((2, 3)) @ mg.ones((3, 3))
    with pytest.raises(RuntimeError, match=r"mg\.Tape"):
        mg.cost(features)
    head = variable(np.ones((3, 4)))
    cost = mg.cost(features @ head)
    assert cost.flops == 48 and cost.inaccurate and "matmul ran off the tape" in cost.notes[0]
    assert not mg.cost(features.detach() @ head).inaccurate
    assert not mg.cost((mg.ones((2, 3)) / 255) @ head).inaccurate


def test_an_op_without_a_cost_rule_is_flagged_in_its_own_part_only():
    @mg.op
    def mystery(x):
        return x

    cost = mg.cost(mystery(variable([1.0]) * 2))
    assert cost.notes == ["mystery has no cost rule"]
    assert [part.inaccurate for part in cost.by_op.values()] == [False, True]


def test_a_rule_that_cannot_be_counted_is_flagged():
    @mg.op(elementwise=True, flops=1)
    def opaque(x):
        return 2 * x

    opaque.backward("x")(lambda grad, out, x: 2 * np.asarray(grad))
    with mg.Tape() as tape:
        y = opaque(variable(1.0))
        y.backward()
    assert not mg.cost(y).inaccurate
    for cost in (mg.cost(y, "backward"), tape.cost()):
        assert any("opaque" in note for note in cost.notes)


def test_a_numpy_function_without_a_rule_is_flagged():
    with mg.Tape() as tape:
        np.ptp(mg.ones(5))
    assert tape.cost().notes == ["np.ptp has no cost rule"]


@pytest.mark.parametrize("answer", [np.int32(2**30), 2.0**30])
def test_whatever_number_a_cost_rule_gives_becomes_a_python_int(answer):
    @mg.op
    def heavy(x):
        return x

    heavy.cost(lambda out, x: answer)
    flops = mg.cost(heavy(heavy(heavy(variable(1.0))))).flops
    assert type(flops) is int and flops == 3 * 2**30


def test_a_cost_holds_no_arrays_and_can_be_pickled():
    x = variable(np.ones((4, 4)))
    alive = weakref.ref(x.data)
    with mg.Tape() as tape:
        y = x @ x
    costs = [mg.cost(y, "both"), tape.cost(), mg.estimate(x.__matmul__, Spec((4, "K")))]
    del x, y, tape
    gc.collect()
    assert alive() is None
    assert pickle.loads(pickle.dumps(costs)) == costs


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: mg.cost(np.ones(3)), TypeError, "expected a Tensor"),
        (lambda: mg.cost(mg.relu), TypeError, "mg.estimate"),
        (lambda: mg.cost(variable(1.0), "train"), ValueError, "'train'"),
        (lambda: mg.cost(variable(1.0)).at(N=1), ValueError, "no open sizes"),
    ],
)
def test_bad_calls(call, error, words):
    with pytest.raises(error, match=words):
        call()


STEPS = [
    lambda a, b, w: a + b,
    lambda a, b, w: a * b.mean(0),
    lambda a, b, w: mg.tanh(a @ w) - b,
    lambda a, b, w: mg.softmax(a @ b.T) @ a,
    lambda a, b, w: mg.where(a > 0, a, b.max(1, keepdims=True)),
    lambda a, b, w: mg.concatenate([a[:, :1], b[:, 1:]], 1),
    lambda a, b, w: mg.einsum("ni,ij,nk->nj", a, w, b),
    lambda a, b, w: b + mg.conv1d(a.T[None], mg.stack([w, w, w], -1), padding="SAME")[0].T,
    lambda a, b, w: a - mg.avg_pool1d(b.T[None], 2, padding="SAME").sum(-1),
]


def random_graph(rng):
    """Each step reads the one before it and any earlier one, so none is dead and many shared."""
    plan = [(rng.integers(len(STEPS)), rng.integers(known)) for known in range(2, 10)]

    def fn(x, y, w):
        values = [y, x]
        for step, other in plan:
            values.append(STEPS[step](values[-1], values[other], w))
        return values[-1]

    return fn


@pytest.mark.parametrize("seed", range(24))
def test_estimate_cost_tape_and_formula_agree_on_random_graphs(seed):
    rng = np.random.default_rng(seed)
    fn, needs = random_graph(rng), [bool(seed >> bit & 1) for bit in range(3)]

    def specs(n):
        return [
            Spec(shape, "float64", need) for shape, need in zip([(n, 3), (n, 3), (3, 3)], needs)
        ]

    formulas = {phase: mg.estimate(fn, *specs("N"), phase=phase) for phase in PHASES}
    for n in (2, 5, 8):
        with mg.Tape() as both:
            with mg.Tape() as forward:
                y = fn(*(mg.rand(s.shape, requires_grad=s.requires_grad) for s in specs(n)))
            with mg.Tape() as backward:
                if y.requires_grad:
                    y.backward(np.ones(y.shape))
        for phase, tape in zip(PHASES, (forward, backward, both)):
            cost = tape.cost()
            assert not cost.inaccurate
            assert cost == mg.cost(y, phase) == mg.estimate(fn, *specs(n), phase=phase)
            assert cost == formulas[phase].at(N=n)
            assert formulas[phase].flops <= cost.flops == formulas[phase].formula.subs("N", n)
