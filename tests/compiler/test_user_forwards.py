"""The forward of a user's op runs inside the program, and sees what it would in the plain step.

Most of these forwards do something only `late`: in a branch that the first calls do not take.
"""

import contextvars
import copy
import gc
import threading
import weakref
from types import SimpleNamespace

import numpy as np
import pytest

import minigrad as mg
from minigrad import nn, optim
from minigrad.engine import context
from tests.compiler.test_contract import agrees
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
    "data": ("w", lambda w, optimizer, box: w.data[0]),
    "op": ("w", lambda w, optimizer, box: mg.exp(w.detach()).item()),
    "copy": ("w", lambda w, optimizer, box: mg.Tensor(w.detach()).item()),
    "grad": ("w", lambda w, optimizer, box: w.grad.item()),
    "count": ("an optimiser's state", lambda w, optimizer, box: optimizer.state[w]["step"]),
    "stored": ("box.h", lambda w, optimizer, box: box.h.item()),
}


@pytest.mark.parametrize(("path", "read"), READS.values(), ids=READS)
def test_to_read_what_the_step_has_computed_runs_plain(path, read):
    def story(wrap):
        w, box = variable([1.0]), SimpleNamespace(h=mg.Tensor([0.0]))
        optimizer = optim.Adam([w], lr=0.5)
        scale = late(lambda: read(w, optimizer, box))

        def step(x):
            optimizer.zero_grad()
            (w * x).sum().backward()
            optimizer.step()
            box.h = x * 2
            return scale(x)

        yield calls(wrap, step), w, box.h

    agrees(story, runs_plain=f"shares {path} with")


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


WRITES = {
    "box.k": lambda box: setattr(box, "k", box.k * 2),
    "box.t": lambda box: box.t.__imul__(2),
    "box.h": lambda box: setattr(box, "h", box.h * 10),
}


@pytest.mark.parametrize("path", WRITES)
def test_to_change_what_the_step_uses_runs_plain(path):
    def story(wrap):
        box = SimpleNamespace(k=1.0, t=mg.Tensor([1.0]), h=mg.Tensor([0.0]))
        change = late(lambda: (WRITES[path](box), 1)[1])

        def step(x):
            y = change(x)
            box.h = box.h + y * box.k * box.t
            return box.h

        yield calls(wrap, step), vars(box)

    agrees(story, runs_plain=f"shares {path} with")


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


def test_another_thread_loses_no_write_and_sees_the_optimisers_state():
    box, w, counts = SimpleNamespace(k=1.0), variable([1.0]), []
    optimizer = optim.Adam([w])

    def meanwhile():
        box.k = 5.0
        counts.append(copy.deepcopy(optimizer).state_dict()["state"][0]["step"])

    def wait_for_thread():
        if not counts:
            (thread := threading.Thread(target=meanwhile)).start()
            thread.join()
        return 1

    wait = late(wait_for_thread)

    def step(x):
        optimizer.zero_grad()
        w.sum().backward()
        optimizer.step()
        return wait(x) * box.k

    with pytest.warns(match="shares box.k"):
        found = calls(mg.jit, step)
    assert (box.k, counts, found[-1].item()) == (5, [3], 30)
    assert optimizer.state[w]["step"] == 7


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


def test_what_it_appends_to_a_list_that_the_step_measures_counts_once(monkeypatch):
    monkeypatch.setattr("minigrad.capture.user_forwards.is_only_thread", lambda: True)

    def story(wrap):
        log = []
        note = late(lambda: log.append(1) or 1)
        yield calls(wrap, lambda x: note(x) * len(log)), log

    agrees(story, runs_plain=r"shares len\(log\)")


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
