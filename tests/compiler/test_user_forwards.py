"""The forward of a user's op runs inside the program, and sees what it would in the plain step.

Most of these forwards do something only `late`: in a branch that the first calls do not take.
"""

import contextlib
import contextvars
import copy
import functools
import gc
import io
import itertools
import queue
import signal
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.stats

import minigrad as mg
from minigrad import nn, optim
from minigrad.engine import context
from tests.compiler.test_contract import agrees, stagings
from tests.compiler.test_jit_faults import is_compiled
from tests.helpers import needs_numba, variable

pytestmark = [needs_numba, pytest.mark.filterwarnings("error:jit")]
CHANGED = "changed at each of 5 calls"


def shaped(forward):
    op = mg.op(forward)
    op.shape(lambda x, **settings: x)
    return op


def late(number):
    return shaped(lambda x: x * float(number()) if x[0] > 2 else x + 0)


def calls(wrap, step):
    step = wrap(step)
    return [step(mg.Tensor([float(k)])) for k in range(7)]


def test_it_sees_a_number_that_the_step_sets_back():
    def story(wrap):
        box = {"k": 1.0}
        scale = late(lambda: box["k"])

        def step(x):
            box["k"] = 2.0
            doubled = scale(x)
            box["k"] = 1.0
            return doubled + 100 * scale(x)

        yield calls(wrap, step), box

    assert is_compiled(agrees(story))


def test_it_sees_a_switch_and_the_grad_mode():
    def story(wrap):
        layer = nn.Dropout()
        scale = late(lambda: 2 + layer.training + 10 * context.grad_enabled)

        @wrap
        def step(x):
            layer.train()
            with mg.no_grad():
                return scale(x)

        for k in range(5):
            layer.eval()
            yield step(mg.Tensor([float(k)])), layer.training

    assert is_compiled(agrees(story))


READS = {
    "data": lambda o: o.w.data[0],
    "op": lambda o: mg.exp(o.w.detach()).item(),
    "copy": lambda o: mg.Tensor(o.w.detach()).item(),
    "grad": lambda o: o.w.grad.item(),
    "count": lambda o: o.optimizer.state[o.w]["step"],
    "moment": lambda o: o.optimizer.state_dict()["state"][0]["exp_avg"][0],
    "stored": lambda o: o.h.item(),
    "argument": lambda o: o.given[-1].item(),
}


def in_thread(function, *args):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function, *args).result()


def here(function, *args):
    return function(*args)


def trained():
    o = SimpleNamespace(w=variable([1.0]), h=mg.Tensor([0.0]), given=[], k=1.0)
    o.optimizer = optim.Adam([o.w], lr=0.5)

    def train(x):
        o.optimizer.zero_grad()
        (o.w * o.w * x * o.k).sum().backward()
        o.optimizer.step()
        o.h = x * 2

    return o, train


@pytest.mark.parametrize("run", [here, in_thread])
@pytest.mark.parametrize("read", READS.values(), ids=READS)
def test_it_sees_what_the_step_has_computed(read, run):
    def story(wrap):
        o, train = trained()
        scale = late(lambda: run(read, o))

        @wrap
        def step(x):
            first = scale(x)
            train(x)
            x += 1
            second = scale(x)
            train(x)
            return first, second, scale(x)

        for k in range(5):
            o.given.append(mg.Tensor([float(k)]))
            yield step(o.given[-1]), o.w, o.h

    assert is_compiled(agrees(story))


def test_what_it_keeps_is_never_overwritten():
    def story(wrap):
        (o, train), kept = trained(), []
        keep = late(lambda: kept.append((o.w.data, o.w.grad, o.h)) or 1)
        calls(wrap, lambda x: (keep(x), train(x), keep(x), train(x + 1)))
        yield kept

    assert is_compiled(agrees(story))


def halve(array):
    array *= 0.5


CHANGES = {
    "number": lambda o: setattr(o, "k", o.k * 2),
    "weight": lambda o: setattr(o.w, "data", o.w.data * 0.5),
    "grad": lambda o: o.w.grad.__imul__(3),
    "no grad": lambda o: setattr(o.w, "grad", None),
    "stored": lambda o: o.h.__imul__(3),
    "store": lambda o: setattr(o, "h", o.h * 3),
    "rate": lambda o: o.optimizer.param_groups[0].update(lr=o.optimizer.param_groups[0]["lr"] / 2),
    "state": lambda o: o.optimizer.state.clear(),
    "step": lambda o: o.optimizer.step(),
    "append": lambda o: o.log.append(5.0),
    "pop": lambda o: o.log.pop(),
    "key": lambda o: o.table.setdefault(len(o.table)),
    "array": lambda o: halve(o.array),
}
IN_PLACE = {"weight's": lambda o: halve(o.w.data), "grad's": lambda o: halve(o.w.grad.data)}


@pytest.mark.parametrize(
    ("change", "run"),
    [pytest.param(f, here, id=name) for name, f in (CHANGES | IN_PLACE).items()]
    + [pytest.param(f, in_thread, id=f"{name} in a thread") for name, f in CHANGES.items()],
)
@pytest.mark.parametrize("is_alone", [True, False])
def test_a_change_to_what_the_step_uses_is_made_once_and_in_its_turn(
    change, run, is_alone, monkeypatch
):
    monkeypatch.setattr("minigrad.capture.shared.is_only_thread", lambda: is_alone)

    def story(wrap):
        (o, train), numbers = trained(), itertools.count()
        o.log, o.table, o.array = [*np.arange(9.0)], {}, np.ones(1)
        count = shaped(lambda x: x + next(numbers) + mg.rand(()).item())
        act = late(lambda: (next(numbers), run(change, o))[0])

        def look(x):
            return x * o.log[-1] + len(o.log) + len(o.table) + o.array + o.h + o.w.detach()

        def step(x):
            train(count(x) + mg.rand(1, "float64"))
            before, y = look(x), act(x)
            return before, y, look(count(x)), o.w.grad, mg.rand(1)

        yield calls(wrap, step), o.w, o.optimizer.state_dict(), o.log, next(numbers)

    agrees(story, runs_plain="shares")


@pytest.mark.parametrize("is_caught", [False, True])
@pytest.mark.parametrize("culprit", ["forward", "index"])
def test_an_error_makes_no_forward_run_twice_or_out_of_turn(culprit, is_caught):
    def story(wrap):
        seen, table = [], mg.Tensor([1.0, 2.0, 3.0])

        @shaped
        def note(x):
            seen.append(x[0])
            if culprit == "forward" and x[0] == 3:
                raise IndexError
            return x + len(seen)

        @wrap
        def step(x):
            y = note(x - 10)
            with contextlib.suppress(IndexError if is_caught else KeyError):
                y = note(x if culprit == "forward" else table[x.astype(int)]) + note(x + 10)
            return note(y + 100)

        for k in (0, 1, 3, 2):
            with contextlib.suppress(IndexError):
                yield step(mg.Tensor([float(k)]))
        yield seen

    agrees(story)


def test_a_forward_that_a_backward_rule_calls_runs_once():
    def story(wrap):
        o, numbers = SimpleNamespace(k=1.0), itertools.count(1)
        count, change = shaped(lambda x: x * next(numbers)), late(lambda: CHANGES["number"](o) or 1)
        same = shaped(lambda x: x + 0)
        same.backward("x")(lambda grad, out, x: count(grad))
        yield calls(wrap, lambda x: change(mg.grad(lambda x: (same(x) * x).sum())(x)) * o.k)

    agrees(story, runs_plain="shares o.k")


def test_ctrl_c_in_a_forward_leaves_the_state_as_it_was():
    (o, train), x = trained(), mg.Tensor([3.0])
    interrupt = late(lambda: signal.raise_signal(signal.SIGINT))
    step = mg.jit(lambda x: (train(x), interrupt(x)))
    step(x - 2)
    before = copy.deepcopy((o.w.data, o.w.grad.data, o.h.data, o.optimizer.state_dict()))
    with pytest.raises(KeyboardInterrupt):
        step(x)
    np.testing.assert_equal((o.w.data, o.w.grad.data, o.h.data, o.optimizer.state_dict()), before)


def test_it_may_read_what_the_step_writes_only_later():
    def story(wrap):
        w = variable([1.0])
        optimizer, scale = optim.SGD([w], lr=0.5), late(lambda: w.item())

        def step(x):
            optimizer.zero_grad()
            (scale(x) * w).sum().backward()
            optimizer.step()
            return w.grad

        yield calls(wrap, step), w

    assert is_compiled(agrees(story))


def test_a_write_through_data_is_made_once_and_in_its_turn():
    def story(wrap):
        t = mg.Tensor([1.0])
        double = late(lambda: np.multiply(t.data, 2, out=t.data)[0])
        yield calls(wrap, lambda x: 3 * t + double(x) * t), t

    agrees(story, runs_plain="shares t with")


SHARED = {  # how the forward reads it, and how the step then changes it
    "number": (lambda o: o.k, lambda o: setattr(o, "k", o.k + 1)),
    "list": (lambda o: len(o.log), lambda o: o.log.append(1)),
    "array": (lambda o: o.array[0], lambda o: o.array.__iadd__(1)),
    "generator": (lambda o: o.rng.normal(), lambda o: o.rng.normal()),
    "np.random": (lambda o: np.random.rand(), lambda o: np.random.rand()),
    "iterator": (lambda o: next(o.numbers), lambda o: next(o.numbers)),
}


@pytest.mark.parametrize(("read", "change"), SHARED.values(), ids=SHARED)
def test_it_does_not_see_what_the_step_changes_afterwards(read, change):
    def story(wrap):
        o = SimpleNamespace(k=1, log=[], array=np.ones(1), rng=np.random.default_rng(0))
        o.numbers, seen = iter(range(99)), []
        add = shaped(lambda x: seen.append(x) or x + float(read(o)))

        def step(x):
            y = add(x)
            change(o)
            return y

        yield calls(wrap, step), seen

    agrees(story, runs_plain=CHANGED)


@pytest.mark.parametrize("kind", ["list", "ContextVar"])
def test_a_passing_change_that_cannot_be_made_again_runs_plain(kind):
    def story(wrap):
        stack, setting = [1.0], contextvars.ContextVar("setting", default=1.0)
        scale = late(lambda: stack[-1] * setting.get())

        def step(x):
            token = stack.append(2.0) if kind == "list" else setting.set(2.0)
            y = scale(x)
            stack.pop() if kind == "list" else setting.reset(token)
            return y

        yield calls(wrap, step)

    agrees(story, runs_plain=CHANGED)


def with_closure(x):
    k = 1
    scale = shaped(lambda x: x * k)
    y = scale(x)
    k = 2
    return y + 10 * scale(x)


def with_setting(x, scale=shaped(lambda x, *, box: x * box.k)):  # noqa: B008
    y = scale(x, box=(box := SimpleNamespace(k=1)))
    box.k = 2
    return y + 10 * scale(x, box=box)


def with_list(x):
    seen = []
    return shaped(lambda x: seen.append(1) or x + 0)(x) * len(seen)


@pytest.mark.parametrize("step", [with_closure, with_setting, with_list])
def test_an_object_that_the_step_makes_for_it_may_change(step):
    agrees(lambda wrap: [calls(wrap, step)], runs_plain="an object that")


def test_finding_an_elementwise_ops_dtype_leaves_no_trace():
    def story(wrap):
        seen, count, rng = [], mg.Tensor([0.0]), np.random.default_rng(0)

        @mg.op(elementwise=True)
        def noisy(x):
            seen.append(x)
            count[...] += 1
            return x + rng.normal() + mg.rand(()).item()

        yield calls(wrap, lambda x: noisy(mg.sin(x) * mg.rand(1)) + mg.rand(1)), seen, count

    assert is_compiled(agrees(story))


LASTING = {  # what makes the object, and what uses it and gives a number
    "iterator": (itertools.count, next),
    "generator": (lambda: (k for k in range(99)), next),
    "queue": (queue.Queue, lambda q: q.put(1) or q.qsize()),
    "file": (io.StringIO, lambda file: print(file=file) or file.tell()),
    "SciPy's draws": (lambda: scipy.stats.norm(), lambda normal: normal.rvs()),
}


@pytest.mark.parametrize("in_scan", [False, True])
@pytest.mark.parametrize(("make", "use"), LASTING.values(), ids=LASTING)
def test_a_dtype_is_guessed_if_finding_it_would_leave_a_trace(make, use, in_scan):
    def story(wrap):
        thing = make()
        add = mg.op(lambda x: x + use(thing), elementwise=True)
        loop = functools.partial(mg.scan, lambda x, _: (add(x), None), length=3)
        yield calls(wrap, loop if in_scan else add), use(thing)

    assert is_compiled(agrees(story))


def test_a_wrong_guess_costs_one_plain_call():
    def story(wrap):
        numbers = itertools.count()
        is_large = mg.op(lambda x: x > next(numbers) / 2, elementwise=True)
        yield calls(wrap, lambda x: is_large(x) * 2), next(numbers)

    fn = agrees(story)
    assert stagings(fn) == 2
    assert "1 call" in fn.explain()


def test_a_fused_op_that_calls_another_runs_plain():
    def story(wrap):
        seen = []
        note = shaped(lambda x: seen.append(x[0]) or x + 0)
        outer = mg.op(lambda x: note(x) + 1, fused=True)
        outer.shape(lambda x: x)
        yield calls(wrap, lambda x: note(outer(x))), seen

    agrees(story, runs_plain="is fused, but")


def test_another_thread_loses_no_write():
    box, log = SimpleNamespace(k=1.0), []
    started, done = threading.Event(), threading.Event()

    def meanwhile():
        started.wait()
        box.k = 5.0
        log.append(1)
        done.set()
        finished.wait()

    finished, wait = threading.Event(), late(lambda: started.set() or done.wait())
    (thread := threading.Thread(target=meanwhile)).start()
    with pytest.warns(match="shares"):
        found = calls(mg.jit, lambda x: wait(x) * box.k + len(log))
    finished.set(), thread.join()
    assert (box.k, log, [y.item() for y in found]) == (5, [1], [0, 1, 2, 16, 21, 26, 31])


def test_it_keeps_no_argument_alive():
    scale = late(lambda: 2)

    @mg.jit
    def step(x):
        x += 1
        return scale(x)

    step(x := mg.Tensor([1.0]))
    reference, x = weakref.ref(x), None
    gc.collect()
    assert reference() is None


def test_the_step_may_read_what_a_forward_has_yet_to_make():
    def story(wrap):
        box = SimpleNamespace(scale=None)
        measure = shaped(lambda x: setattr(box, "scale", float(x[0])) or x + 0)
        yield calls(wrap, lambda x: measure(x) * (box.scale + 1)), box.scale

    agrees(story, runs_plain="shares box.scale")


def test_a_change_that_a_later_forward_takes_back_is_seen():
    def story(wrap):
        box = SimpleNamespace(k=1.0)
        push, pop = (late(lambda k=k: setattr(box, "k", k) or 1) for k in (5.0, 1.0))
        yield calls(wrap, lambda x: pop(push(x) * box.k))

    agrees(story, runs_plain="shares box.k")


@pytest.mark.parametrize("kind", ["dict", "view", "read-only view"])
def test_a_call_is_made_again_though_an_object_was_met_after_its_change(kind):
    def story(wrap):
        table, array, double = {}, np.ones(1), shaped(lambda x: 2 * x)
        view = array[:] if kind == "view" else np.broadcast_to(array, (1,))

        def step(x):
            if kind == "dict":
                table[len(table)] = 1.0
                return double(x) * sum(table.values())
            array[0] += 1
            return double(x) * view

        yield calls(wrap, step), array, len(table)

    agrees(story, runs_plain=CHANGED)


def test_a_draw_before_an_error_is_not_taken_back():
    def story(wrap):
        rng = np.random.default_rng(0)

        @wrap
        def step(x):
            if rng.random() > 0.5:
                raise LookupError
            return 2 * x

        for _ in range(4):
            try:
                yield step(mg.ones(1))
            except LookupError:
                yield -1

    agrees(story)
