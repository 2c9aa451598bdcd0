import copy
import pickle
import weakref
from functools import partial

import numpy as np
import pytest

import minigrad as mg
from minigrad import optim
from minigrad.transforms.sandbox import sandbox
from minigrad.transforms.staging import stage
from tests.helpers import variable

MAKERS = {
    "SGD": partial(optim.SGD, lr=0.1, momentum=0.9, weight_decay=0.1),
    "Adam": partial(optim.Adam, lr=0.1, amsgrad=True),
    "AdamW": partial(optim.AdamW, lr=0.1),
    "RMSprop": partial(optim.RMSprop, momentum=0.5, centered=True),
    "Adagrad": partial(optim.Adagrad, lr_decay=0.1, initial_accumulator_value=0.5),
    "Adadelta": partial(optim.Adadelta, weight_decay=0.1),
}
each_optimizer = pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)


@pytest.fixture(autouse=True)
def no_compiler():
    with mg.use_kernels("numpy"):
        yield


def parameters():
    rng = np.random.default_rng(0)
    shapes = [(2, 3), (), (0,), (20_000 + 1,)]
    odd = [variable(rng.normal(size=(3, 2)).T), variable(rng.normal(size=2))]
    return [variable(rng.normal(size=shape), np.float32) for shape in shapes] + odd


def train(optimizer, steps, skip=()):
    params = [p for group in optimizer.param_groups for p in group["params"]]
    for _ in range(steps):
        optimizer.zero_grad()
        sum(mg.sin(p).sum() for i, p in enumerate(params) if i not in skip).backward()
        optimizer.step()
    return [p.numpy() for p in params]


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (partial(optim.SGD, lr=0.5), [0.5, -0.5]),
        (partial(optim.SGD, lr=0.5, maximize=True), [1.5, 2.5]),
        (partial(optim.SGD, lr=0.5, weight_decay=1), [0, -1]),
        (partial(optim.SGD, lr=1, momentum=0.5), [0, -2.5]),
        (partial(optim.SGD, lr=1, momentum=0.5, dampening=0.75), [0, -1]),
        (partial(optim.SGD, lr=1, momentum=0.5, nesterov=True), [-0.5, -3.75]),
        (partial(optim.Adam, lr=1, betas=(0.5, 0.5), eps=0), [0, -5 / 3 / 3**0.5]),
        (partial(optim.Adam, lr=1, betas=(0, 0), eps=1), [0.5, 0.5 - 2 / 3]),
        (partial(optim.AdamW, lr=0.5, betas=(0, 0), eps=0, weight_decay=0.5), [0.25, -0.3125]),
        (
            partial(optim.Adagrad, lr=1, lr_decay=1, initial_accumulator_value=3),
            [0.5, 0.5 - 8**-0.5],
        ),
        (partial(optim.Adadelta, rho=0, eps=1), [1 - 0.5**0.5, 1 - 0.5**0.5 - 2 * 0.3**0.5]),
        (partial(optim.RMSprop, lr=1, alpha=0.75, eps=0), [-1, -1 - 2 / 1.1875**0.5]),
    ],
)
def test_two_steps_worked_out(make, expected):
    w = variable(1)
    optimizer = make([w])
    for grad, value in zip([1, 2], expected):
        w.grad = grad
        optimizer.step()
        assert w.item() == pytest.approx(value)


@each_optimizer
def test_parameters_move_together_as_they_would_alone(make):
    together, alone = make(parameters()), make([{"params": p} for p in parameters()])
    for skip in (0,), (), (1, 4), (0, 1), ():
        np.testing.assert_equal(train(together, 2, skip), train(alone, 2, skip))


@each_optimizer
def test_a_step_writes_no_old_array_and_keeps_the_dtype(make):
    params = parameters()
    optimizer = make(params, lr=np.float64(0.1))
    train(optimizer, 2)
    held = [array for p in params for array in (p.data, p.grad.data)]
    copies = copy.deepcopy(held)
    optimizer.step()
    np.testing.assert_equal(held, copies)
    assert [(p.shape, p.dtype) for p in params] == [(p.shape, p.dtype) for p in parameters()]
    assert all(p.is_leaf and p.requires_grad for p in params)


@each_optimizer
def test_a_parameter_without_a_gradient_is_left_alone(make):
    params = parameters()
    optimizer, before = make(params), params[0].data
    state = optimizer.state_dict()["state"].get(0)  # only Adagrad starts with any
    train(optimizer, 2, skip=[0])
    assert params[0].data is before
    np.testing.assert_equal(optimizer.state_dict()["state"].get(0), state)


@each_optimizer
def test_a_snapshot_resumes_bit_for_bit(make, tmp_path):
    first = make(parameters())
    values = train(first, 3, skip=[1])
    snapshot = first.state_dict()
    expected = train(first, 3)
    mg.save(snapshot, tmp_path / "state.safetensors")
    for saved in snapshot, snapshot, mg.load(tmp_path / "state.safetensors"):
        second = make([mg.Tensor(a, requires_grad=True) for a in values], lr=5.0)
        second.load_state_dict(saved)
        np.testing.assert_equal(train(second, 3), expected)


@each_optimizer
@pytest.mark.parametrize("clone", [copy.deepcopy, lambda o: pickle.loads(pickle.dumps(o))])
def test_a_copy_goes_its_own_equal_way(make, clone):
    first = make(parameters())
    train(first, 2)
    second = clone(first)
    np.testing.assert_equal(train(first, 2), train(second, 2))
    np.testing.assert_equal(first.state_dict(), second.state_dict())


@each_optimizer
def test_a_sandbox_takes_steps_back(make):
    first, second = make(parameters()), make(parameters())
    train(first, 1)
    with sandbox():
        train(first, 2)
    np.testing.assert_equal(train(first, 2), train(second, 3))


@pytest.mark.parametrize(
    "edit",
    [
        lambda state, w: state.clear(),
        lambda state, w: state[w].clear(),
        lambda state, w: state[w].update(momentum_buffer=np.zeros(1)),
        lambda state, w: state[w]["momentum_buffer"].fill(0),
    ],
)
def test_edits_to_the_state_take_effect(edit):
    w, other = variable([0]), variable([0])
    optimizer = optim.SGD([w, other], lr=1, momentum=0.5)
    w.grad = other.grad = [1]
    optimizer.step()
    edit(optimizer.state, w)
    optimizer.step()
    assert w.item() == -2


def test_closure_and_zero_grad():
    w = variable(3)
    optimizer = optim.SGD([w], lr=0.5)
    with mg.no_grad():
        assert optimizer.step(lambda: (w * w).backward() or "loss") == "loss"
    assert w.item() == 0
    optimizer.zero_grad(set_to_none=False)
    assert w.grad.item() == 0
    optimizer.zero_grad()
    assert w.grad is None


W = variable([1, 2])


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: optim.SGD([]), ValueError, "no parameters"),
        (lambda: optim.SGD(W), TypeError, "got Tensor"),
        (lambda: optim.SGD({W}), TypeError, "got set"),
        (lambda: optim.SGD(mg.nn.Linear(1, 1)), TypeError, r"model.parameters\(\)"),
        (lambda: optim.SGD([np.ones(2)]), TypeError, "got ndarray"),
        (lambda: optim.SGD([mg.Tensor([1])]), TypeError, "got int64"),
        (lambda: optim.SGD([2 * W]), ValueError, "must be a leaf"),
        (lambda: optim.SGD([{"params": W}, {"params": W}]), ValueError, "twice"),
        (lambda: optim.SGD([{"params": W, "rate": 1}]), ValueError, r"unknown options \['rate'\]"),
        (lambda: optim.SGD([{"params": W, "lr": -1}]), ValueError, "lr must be"),
        (lambda: optim.SGD([W], lr=np.nan), ValueError, "lr must be"),
        (lambda: optim.SGD([W], lr="1e-3"), TypeError, "a number as lr, got '1e-3'"),
        (lambda: optim.SGD([W], nesterov=True), ValueError, "needs a momentum"),
        (lambda: optim.Adam([W], betas=(0.9, 1)), ValueError, "betas"),
        (lambda: optim.Adagrad([W], differentiable=True), NotImplementedError, "differentiable"),
        (lambda: optim.Adadelta([W], differentiable=True), NotImplementedError, "differentiable"),
        (
            lambda: optim.AdamW([W]).load_state_dict(optim.Adam([W]).state_dict()),
            ValueError,
            "Adam's",
        ),
        (lambda: optim.Adagrad([W], lr_decay=-1), ValueError, "lr_decay"),
        (lambda: optim.Adadelta([W], rho=2), ValueError, "rho"),
        (lambda: optim.RMSprop([W], alpha=2), ValueError, "alpha"),
    ],
)
def test_bad_arguments(make, error, message):
    with pytest.raises(error, match=message):
        make()


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda saved: saved.pop("state"), "'state' and 'param_groups'"),
        (lambda saved: saved["param_groups"][0]["params"].pop(), r"\[6\] parameters, got \[5\]"),
        (lambda saved: saved["param_groups"][0].pop("betas"), "another optimiser"),
        (lambda saved: saved["state"][5].pop("exp_avg"), "state of parameter 5 must be"),
        (lambda saved: saved["state"][5].update(exp_avg=np.ones(9)), r"exp_avg .* got \(9,\)"),
        (lambda saved: saved["state"].update({9: {}}), "no group lists"),
    ],
)
def test_a_wrong_snapshot_changes_nothing(spoil, message):
    optimizer = optim.Adam(parameters())
    train(optimizer, 1)
    saved = optimizer.state_dict()
    optimizer.param_groups[0]["lr"] = 0.5
    train(optimizer, 1)
    before = optimizer.state_dict()
    spoil(saved)
    with pytest.raises(ValueError, match=message):
        optimizer.load_state_dict(saved)
    np.testing.assert_equal(optimizer.state_dict(), before)


@each_optimizer
def test_an_optimiser_and_its_state_are_freed_without_a_collection(make):
    p = variable([1.0, 2.0])
    optimizer = make([p])
    train(optimizer, 2)
    arrays = [x for x in optimizer.state[p].values() if isinstance(x, np.ndarray)]
    held = [weakref.ref(x) for x in (optimizer, *arrays)]
    del optimizer, arrays
    assert [ref() is None for ref in held] == [True] * len(held)


@each_optimizer
def test_an_option_that_is_no_number_raises_and_changes_nothing(make):
    optimizer = make([p := variable([1.0])])
    optimizer.param_groups[0]["lr"] = None
    before = copy.deepcopy(optimizer.state.get(p))
    with pytest.raises(TypeError):
        train(optimizer, 1)
    assert p.tolist() == [1.0] and optimizer.state.get(p) == before


@each_optimizer
def test_state_of_another_shape_is_never_broadcast(make):
    optimizer = make([p := variable([1.0, 2.0])])
    train(optimizer, 1)
    optimizer.state[p].update({name: np.ones(1) for name in optimizer.state[p].keys() - {"step"}})
    with pytest.raises(ValueError, match="changed its shape"):
        train(optimizer, 1)


class PicklesItself(optim.Adam):
    def __getstate__(self):
        return dict(vars(self))

    def __setstate__(self, state):
        vars(self).update(state)


@pytest.mark.parametrize("kind", [optim.Adam, PicklesItself])
@pytest.mark.parametrize("clone", [copy.copy, copy.deepcopy])
def test_a_copy_outlives_its_original(kind, clone):
    optimizer, reference = (kind([variable([1.0, 2.0])], lr=0.1) for _ in range(2))
    train(optimizer, 2)
    optimizer = clone(optimizer)
    train(optimizer, 2)
    train(reference, 4)
    np.testing.assert_equal(optimizer.state_dict(), reference.state_dict())


@each_optimizer
def test_an_optimiser_made_inside_a_staged_function_starts_afresh_at_each_run(make):
    def descend(p):
        optimizer = make([p])
        train(optimizer, 2)
        optimizer.param_groups[0]["lr"] /= 2
        train(optimizer, 1)

    staged, plain = variable([1.0, 2.0]), variable([1.0, 2.0])
    graph = stage(lambda: descend(staged))
    for _ in range(3):
        graph.run()
        descend(plain)
    assert staged.tolist() == plain.tolist()


def test_only_a_momentum_buffer_tells_that_the_first_step_is_over():
    optimizer = optim.SGD([p := variable([0.0])], lr=1, momentum=0.5, dampening=0.5)
    optimizer.state[p]["label"] = "bias"
    train(optimizer, 1)
    assert p.tolist() == [-1.0]


@each_optimizer
def test_parameters_move_together_exactly_as_they_do_alone(make):
    def many():  # more than fit in one batch
        return parameters() + [variable(np.linspace(0, k, 5000), np.float32) for k in range(5)]

    together, alone = make(many()), make([{"params": [p]} for p in many()])
    for skip in (), (1, 7), ():  # so that the counts of steps come to differ
        for ours, expected in zip(train(together, 2, skip), train(alone, 2, skip), strict=True):
            np.testing.assert_array_equal(ours, expected, strict=True)
    np.testing.assert_equal(together.state_dict()["state"], alone.state_dict()["state"])
