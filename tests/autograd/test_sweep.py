import gc
import multiprocessing
import os
import threading
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import minigrad as mg
from minigrad.autograd import backward
from tests.helpers import variable


@pytest.fixture
def no_collector():
    gc.collect()
    gc.disable()
    yield
    gc.enable()


def test_a_value_used_twice_gets_both_gradients():
    x = variable(3.0)
    (mg.sin(x) * x + x).backward()
    assert x.grad.item() == pytest.approx(3 * np.cos(3) + np.sin(3) + 1)


def test_a_deep_graph_is_swept_counted_and_freed_without_recursion(no_collector):
    y = x = variable(0.0)
    for step in range(1, 100_001):
        y = y + 1
        if step == 5_000:  # five times Python's limit on recursion
            assert y.flops == step
    y.backward()
    assert x.grad.item() == 1
    last = weakref.ref(y._record)
    del y
    assert last() is None


def test_backward_twice():
    x = variable(1.0)
    y = (x * 3) * 2
    y.backward(retain_graph=True)
    y.backward()
    assert x.grad.item() == 12
    with pytest.raises(RuntimeError, match="retain_graph=True"):
        y.backward()
    assert x.grad.item() == 12
    assert (y.flops, y.shape) == (2, ())


def test_a_failed_sweep_changes_no_gradient():
    x, late = variable(1.0), variable(1.0)
    shared = x + 1
    shared.backward()
    with pytest.raises(RuntimeError, match="freed"):
        (shared * late).backward()
    assert (x.grad.item(), late.grad) == (1, None)


def test_only_leaves_and_retained_tensors_keep_gradients():
    x = variable([1.0, 2.0])
    kept, dropped = 2 * x, 3 * x
    kept.retain_grad()
    (kept * dropped).sum().backward()
    assert (kept.grad.tolist(), dropped.grad) == ([3, 6], None)


@pytest.mark.parametrize("create_graph", [False, True])
def test_every_gradient_owns_its_array(create_graph):
    a, b, seed = variable([1.0, 2.0]), variable([3.0, 4.0]), mg.ones(2)
    total = a + b
    total.retain_grad()
    total.backward(seed, create_graph=create_graph)
    a.grad.data *= 5
    total.grad.data *= 7
    assert (a.grad.tolist(), b.grad.tolist(), seed.tolist()) == ([5, 5], [1, 1], [1, 1])


def test_operands_changed_later_do_not_change_the_gradient():
    x = variable([1.0, 1.0])
    c, mask, index, listed = np.array([2.0, 3.0]), np.array([True, False]), np.array([1]), [0]
    y = (x * c).sum() + mg.where(mask, x, 0).sum() + 10 * x[index] + 100 * x[listed] + x[mask]
    c[:], mask[:], index[:], listed[:] = 0, [False, True], 0, [1]
    y.backward()
    assert x.grad.tolist() == [104, 13]


def test_tensors_written_later_do_not_change_the_gradient():
    x, c = variable([1.0, 2.0]), mg.Tensor([3.0, 4.0])
    square = x * x
    y = (square * square * c).sum()
    square += 1
    c[0] = 0
    with mg.no_grad():
        x *= 100
    y.backward()
    assert x.grad.tolist() == [12, 128]


def test_what_backward_does_not_read_is_freed_at_once(no_collector):
    product = variable(np.ones(100)) * 2
    before_relu = weakref.ref(product.data)
    active = mg.relu(product)
    after_relu = weakref.ref(active.data)
    loss = active.sum()
    del product, active
    assert before_relu() is None and after_relu() is not None
    loss.backward()
    assert after_relu() is None


def test_the_graph_holds_its_leaves_weakly(no_collector):
    x = variable(2.0)
    y = x * x
    y.backward(create_graph=True)
    leaf = weakref.ref(x)
    del x
    assert leaf() is None
    y.backward()


def test_training_leaves_no_garbage(no_collector):
    images, labels = np.ones((2, 1, 4, 4), np.float32), np.array([0, 1])
    model = mg.nn.Sequential(
        mg.nn.Conv2d(1, 2, 3), mg.nn.ReLU(), mg.nn.MaxPool2d(2), mg.nn.Flatten(), mg.nn.Linear(2, 2)
    )
    optimiser = mg.optim.Adam(model.parameters())

    def train(steps):
        for _ in range(steps):
            optimiser.zero_grad()
            mg.nn.functional.cross_entropy(model(images), labels).backward()
            optimiser.step()

    train(3)
    gc.collect()
    train(300)  # Python's and NumPy's free lists fill up
    tracemalloc.start()
    try:
        train(200)
        growth, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert gc.collect() == 0
    assert growth < 200_000  # one leaked graph a step would be over a megabyte


def test_modes_belong_to_their_thread():
    x, seen = variable(1.0), []
    with mg.no_grad(), mg.Tape() as tape:
        thread = threading.Thread(target=lambda: seen.append((x * 2).requires_grad))
        thread.start()
        thread.join()
    assert (seen, len(tape)) == ([True], 0)


def test_no_grad_decorates_and_survives_errors():
    @mg.no_grad()
    def double(x):
        return 2 * x

    x = variable(1.0)
    assert not double(x).requires_grad and not double(x).requires_grad
    with pytest.raises(TypeError):
        double(None)
    assert (2 * x).requires_grad


def test_forward_warns_and_backward_is_quiet(recwarn):
    with pytest.warns(RuntimeWarning, match="divide by zero"):
        y = mg.log(variable(0.0))
    y.backward()
    assert not recwarn


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: mg.ones(()).backward(), RuntimeError, "does not require a gradient"),
        (lambda: variable([1, 2]).backward(), ValueError, r"single number, got shape \(2,\)"),
        (lambda: variable([1, 2]).backward([1.0]), ValueError, r"shape \(2,\), got \(1,\)"),
        (lambda: mg.autograd.grad(variable(1), variable(1)), RuntimeError, "allow_unused"),
        (lambda: mg.autograd.grad(variable(1), mg.ones(())), RuntimeError, "input 0"),
    ],
)
def test_bad_calls(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_grad_stops_where_it_is_asked_to_and_touches_no_leaf():
    x, unused = variable(2.0), variable([1.0])
    middle = x * x
    found = mg.autograd.grad([middle * 3, x], [middle, x, unused], materialize_grads=True)
    assert [g.tolist() for g in found] == [3, 13, [0]]
    assert x.grad is None


def test_a_tape_changes_no_result_and_sees_the_backward_pass():
    x = variable([0.0, 4.0])
    with mg.Tape() as tape:
        constant = mg.ones(2) * 2
        mg.where(x > 0, mg.sqrt(x) * constant, 0).sum().backward()
    assert x.grad.tolist() == [0, 0.5]
    assert [r.op.name for r in tape if r.phase == "forward"] == [
        "multiply", "greater", "sqrt", "multiply", "where", "sum",
    ]  # fmt: skip
    assert "divide" in [r.op.name for r in tape if r.phase == "backward"]


def test_flops_refuses_to_leave_out_a_contraction():
    data, frozen, head = mg.ones((2, 3)), mg.ones((3, 4)), variable(np.ones(4))
    features = mg.relu(data @ frozen)
    for y in (features, features @ head):
        with pytest.raises(RuntimeError, match=r"mg\.Tape"):
            _ = y.flops
    assert (features.detach() @ head).flops == 16
    assert ((data / 255) @ variable(np.ones(3))).flops == 12
    with mg.Tape():
        assert (mg.relu(data @ frozen) @ head).flops == 48 + 8 + 16


def test_flops_counts_a_shared_step_once():
    square = variable(np.ones(5)) ** 2
    assert (square + square).flops == 10


def test_threads_that_share_a_leaf_lose_no_gradient():
    w = variable(np.ones(100_000))
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: w.sum().backward(), range(200)))
    assert (w.grad == 200).all()


def test_freezing_and_thawing_a_leaf_keeps_its_place():
    x = variable(3.0)
    y = x * x
    x.requires_grad = False
    x.requires_grad = True
    assert mg.autograd.grad(y + x, x)[0].item() == 7


def test_no_grad_covers_a_generator_but_not_its_caller():
    x = variable(1.0)

    @mg.no_grad()
    def doubles():
        yield 2 * x
        yield 2 * x

    assert [(y.requires_grad, (2 * x).requires_grad) for y in doubles()] == [(False, True)] * 2


def test_accumulating_is_quiet():
    x = variable(1.0)
    with np.errstate(all="raise"):
        (x * np.inf).backward()
        (x * -np.inf).backward()
    assert np.isnan(x.grad.item())


def test_an_estimate_leaves_real_graphs_alone_and_its_stand_ins_say_what_they_are():
    w, kept = variable(3.0), []
    square = w * w

    def step(x):
        kept.append(x)
        (square * x).backward()

    mg.estimate(step, mg.Spec(()))
    square.backward()
    assert w.grad.item() == 6
    with pytest.raises(TypeError, match="kept from an estimate"):
        w * kept[0]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_child_forked_while_gradients_accumulate_does_not_hang():
    child = multiprocessing.get_context("fork").Process(target=variable(1.0).backward)
    with backward._accumulating:
        child.start()
    child.join(30)
    exit_code = child.exitcode
    child.kill()
    assert exit_code == 0
