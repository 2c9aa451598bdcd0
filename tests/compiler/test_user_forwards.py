"""The forward of a user's op sees and does what it would in the plain step.

Most of these forwards do something only `late`: in a branch that the first calls do not take.
"""

import abc
import contextlib
import contextvars
import copy
import dataclasses
import functools
import gc
import io
import itertools
import queue
import signal
import threading
import tracemalloc
import warnings
import weakref
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.stats
from scipy.sparse.linalg import LinearOperator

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


def test_it_sees_a_switch():
    def story(wrap):
        layer = nn.Dropout()
        scale = late(lambda: 2 + layer.training)
        step = wrap(lambda x: (layer.train(), scale(x))[1])
        for k in range(5):
            layer.eval()
            yield step(mg.Tensor([float(k)])), layer.training

    assert is_compiled(agrees(story))


def test_it_sees_the_grad_mode():
    def story(wrap):
        scale = late(lambda: 2 + context.grad_enabled)
        yield calls(wrap, lambda x: (scale(x), mg.no_grad()(scale)(x)))

    assert is_compiled(agrees(story))


def test_it_may_read_the_settings_and_arrays_that_the_step_reads():
    class Rotate(nn.Module):
        def __init__(self):
            super().__init__()
            self.linear, self.matrix, self.bits, self.calls = nn.Linear(1, 1), np.eye(1) * 3, 4, 0
            self.last = None

            @shaped
            def rotate(x):
                self.calls += 1
                return x @ self.matrix * self.bits

            rotate.backward("x")(lambda grad, out, x: grad @ self.matrix.T * self.bits)
            self.rotate = rotate

        def forward(self, x):
            self.last = x.detach()
            return self.rotate(self.linear(x).astype("float64"))

    def story(wrap):
        model = Rotate()
        optimizer = optim.SGD(model.parameters(), lr=0.01)

        def step(x):
            optimizer.zero_grad()
            model(x).sum().backward()
            optimizer.step()

        yield calls(wrap, step), model.state_dict(), model.calls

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


def test_it_sees_through_an_array_that_it_was_given_earlier():
    def story(wrap):
        t = mg.Tensor([1.0])
        double = late(lambda array=t.data: np.multiply(array, 2, out=array)[0])
        yield calls(wrap, lambda x: 3 * t + double(x) * t), t

    assert is_compiled(agrees(story))


def test_it_sees_through_a_queue_and_a_thread_that_was_there_before():
    def story(wrap):
        (o, train), asked, answered = trained(), queue.Queue(), queue.Queue()

        def serve():
            while asked.get():
                answered.put(o.w.item())

        threading.Thread(target=serve, daemon=True).start()
        scale = late(lambda: asked.put(True) or answered.get())
        yield calls(wrap, lambda x: (train(x), scale(x)))
        asked.put(False)

    assert is_compiled(agrees(story))


@pytest.mark.parametrize("kind", ["list", "dict", "attribute", "global"])
def test_a_hook_that_is_added_later_sees_it_too(kind, monkeypatch):
    def story(wrap):
        (o, train), hooks, table, box = trained(), [], {}, SimpleNamespace(hook=None)
        monkeypatch.setitem(globals(), "HOOK", None)
        scale = late(lambda: sum(f() for f in (*hooks, *table.values(), box.hook, HOOK) if f))
        step, hook = wrap(lambda x: (train(x), scale(x))), lambda: o.w.item()
        yield step(mg.Tensor([3.0]))
        if kind == "list":
            hooks.append(hook)
        else:
            {"dict": table, "attribute": vars(box), "global": globals()}[kind][NAMES[kind]] = hook
        yield step(mg.Tensor([3.0]))

    assert is_compiled(agrees(story))


HOOK, NAMES = None, {"dict": "w", "attribute": "hook", "global": "HOOK"}


def test_what_the_step_collects_from_it_is_new_at_each_call():
    def story(wrap):
        box = SimpleNamespace(log=None)
        note = shaped(lambda x: box.log.append(x[0]) or x + 0)

        def step(x):
            box.log = []
            y = note(x)
            log, box.log = box.log, None
            return y, log

        yield calls(wrap, step)

    agrees(story, runs_plain="changes an object that the step makes")


def halve(array):
    array *= 0.5


TO_TENSORS = {
    "weight": lambda o: setattr(o.w, "data", o.w.data * 0.5),
    "weight in place": lambda o: halve(o.w.data),
    "grad": lambda o: o.w.grad.__imul__(3),
    "no grad": lambda o: setattr(o.w, "grad", None),
    "stored": lambda o: o.h.__imul__(3),
    "rate": lambda o: o.optimizer.param_groups[0].update(lr=o.optimizer.param_groups[0]["lr"] / 2),
    "moment": lambda o: halve(o.optimizer.state[o.w]["exp_avg"]),
    "step": lambda o: o.optimizer.step(),
}
TO_OBJECTS = {
    "number": lambda o: setattr(o, "k", o.k * 2),
    "append": lambda o: o.log.append(5.0),
    "pop": lambda o: o.log.pop(),
    "key": lambda o: o.table.setdefault(len(o.table)),
    "array": lambda o: halve(o.array),
    "class": lambda o: o.kind.rates.append(1),
}


@pytest.mark.parametrize("name", [*TO_TENSORS, *TO_OBJECTS])
@pytest.mark.parametrize("run", [here, in_thread])
def test_a_change_to_what_the_step_uses_is_made_once_and_in_its_turn(name, run):
    def story(wrap):
        (model, train), numbers = trained(), itertools.count()
        o = SimpleNamespace(k=1.0, log=[*np.arange(9.0)], table={}, array=np.ones(1))
        o.kind = type("Kind", (), {"rates": []})
        change, changed = (TO_TENSORS[name], model) if name in TO_TENSORS else (TO_OBJECTS[name], o)
        count = shaped(lambda x: x + next(numbers) + mg.rand(()).item())
        act = late(lambda: (next(numbers), run(change, changed))[0])

        def look(x):
            sizes = len(o.log) + len(o.table) + len(o.kind.rates)
            return x * o.log[-1] * o.k + sizes + o.array + model.h + model.w.detach()

        def step(x):
            train(count(x) + mg.rand(1, "float64"))
            before, y = look(x), act(x)
            return before, y, look(count(x)), model.w.grad, mg.rand(1)

        yield calls(wrap, step), model.w, model.optimizer.state_dict(), o.log, next(numbers)

    is_read_anew = name == "moment" or (name, run) == ("weight in place", in_thread)
    agrees(story, runs_plain=None if is_read_anew else "forward")


@pytest.mark.parametrize("as_setting", [False, True])
def test_a_change_to_an_argument_is_made_once(as_setting):
    @dataclasses.dataclass
    class Config:
        k: float = 1.0

    def double(x, *, config):
        config.k *= 2
        return x + 0

    def story(wrap):
        config = Config()
        op = shaped(double if as_setting else lambda x: double(x, config=config))
        step = wrap(lambda x, given: (op(x, config=given) if as_setting else op(x)) * given.k)
        yield [step(mg.ones(1), config) for _ in range(3)], config.k

    agrees(story, runs_plain="changes an")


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
        count, change = (
            shaped(lambda x: x * next(numbers)),
            late(lambda: TO_OBJECTS["number"](o) or 1),
        )
        same = shaped(lambda x: x + 0)
        same.backward("x")(lambda grad, out, x: count(grad))
        yield calls(wrap, lambda x: change(mg.grad(lambda x: (same(x) * x).sum())(x)) * o.k)

    agrees(story, runs_plain="changes o.k")


def test_ctrl_c_in_a_forward_leaves_the_state_as_it_was():
    (o, train), x = trained(), mg.Tensor([3.0])
    interrupt = late(lambda: signal.raise_signal(signal.SIGINT))
    step = mg.jit(lambda x: (train(x), interrupt(x)))
    step(x - 2)
    before = copy.deepcopy((o.w.data, o.w.grad.data, o.h.data, o.optimizer.state_dict()))
    with pytest.raises(KeyboardInterrupt):
        step(x)
    np.testing.assert_equal((o.w.data, o.w.grad.data, o.h.data, o.optimizer.state_dict()), before)


def test_a_write_through_data_is_made_once_and_in_its_turn():
    def story(wrap):
        t = mg.Tensor([1.0])
        double = late(lambda: np.multiply(t.data, 2, out=t.data)[0])
        yield calls(wrap, lambda x: 3 * t + t.detach() * 1 * double(x) * t), t

    agrees(story, runs_plain="changes a Tensor")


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
def test_a_passing_change_is_shown_or_else_runs_plain(kind):
    def story(wrap):
        stack, setting = [1.0], contextvars.ContextVar("setting", default=1.0)
        scale = late(lambda: stack[-1] * setting.get())

        def step(x):
            token = stack.append(2.0) if kind == "list" else setting.set(2.0)
            y = scale(x)
            stack.pop() if kind == "list" else setting.reset(token)
            return y

        yield calls(wrap, step)

    agrees(story, runs_plain=None if kind == "list" else "a change to setting")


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


def test_finding_a_dtype_does_not_use_up_a_cached_function():
    def story(wrap):
        registry = {}
        set_up = functools.lru_cache(lambda: registry.update(k=2.0))
        yield calls(wrap, mg.op(lambda x: set_up() or x * registry["k"], elementwise=True))

    agrees(story)


def test_finding_a_dtype_leaves_a_full_cache_sound():
    def story(wrap):
        gain = functools.lru_cache(2)(lambda n: 1.0 + n)
        scale = wrap(mg.op(lambda x: x * gain(x.size), elementwise=True))
        yield gain(3), gain(5), [scale(mg.ones(n)) for n in (3, 5, 3)], gain(3), gain(5), gain(0)

    agrees(story)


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

    agrees(story, runs_plain="changes box.scale")


def test_a_change_that_a_later_forward_takes_back_is_seen():
    def story(wrap):
        box = SimpleNamespace(k=1.0)
        push, pop = (late(lambda k=k: setattr(box, "k", k) or 1) for k in (5.0, 1.0))
        yield calls(wrap, lambda x: pop(push(x) * box.k))

    agrees(story, runs_plain="changes box.k")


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


def ask_for_ever(o):
    while True:
        yield o.w.item()


ROUTES = {  # what makes a function that reads the weight
    "generator": lambda o: ask_for_ever(o).__next__,
    "cycle": lambda o: map(mg.Tensor.item, itertools.cycle([o.w])).__next__,
    "weak proxy": lambda o: functools.partial(lambda w: w.item(), weakref.proxy(o.w)),
    "vectorize": lambda o: functools.partial(np.vectorize(lambda k: k * o.w.item()), 1),
    "object array": lambda o: functools.partial(lambda cells: cells[0].w.item(), np.array([o])),
    "library's object": lambda o: functools.partial(
        lambda f: f.matvec([1])[0], LinearOperator((1, 1), lambda v: v * o.w.item(), dtype=float)
    ),
    "eval": lambda o: lambda: eval("o.w.item()", {"o": o}),
    "computed name": lambda o: lambda: getattr(o, "W".lower()).item(),
}


@pytest.mark.parametrize("route", ROUTES.values(), ids=ROUTES)
def test_it_may_come_to_a_weight_by_any_way(route):
    def story(wrap):
        o, train = trained()
        scale = late(route(o))
        yield calls(wrap, lambda x: (scale(x), train(x), scale(x)))

    assert is_compiled(agrees(story))


def test_a_method_may_be_the_forward():
    class Quantize(nn.Module):
        def __init__(self):
            super().__init__()
            self.linear, self.norm, self.bits = nn.Linear(1, 3), nn.BatchNorm1d(3), 4
            self.op = shaped(self.quantize)
            self.op.backward("x")(lambda grad, out, x: grad)

        def levels(self):
            return 2**self.bits / np.abs(self.linear.weight.data).max()

        def quantize(self, x):
            return x * self.levels() + self.norm.running_var.data

        def forward(self, x):
            return self.op(self.norm(self.linear(x + mg.randn((8, 1), "float32"))))

    def story(wrap):
        model = Quantize()
        optimizer = optim.SGD(model.parameters(), lr=1e-3)

        def step(x):
            optimizer.zero_grad()
            (model(x.astype("float32")) * mg.rand((8, 3), "float32")).mean().backward()
            optimizer.step()

        yield calls(wrap, step), model.state_dict()

    assert is_compiled(agrees(story))


def test_an_array_that_it_keeps_is_not_overwritten():
    def story(wrap):
        (o, train), kept = trained(), []
        keep = shaped(lambda x: kept.append(o.w.data) or x + 0)
        yield calls(wrap, lambda x: (keep(x), train(x))), kept
        yield calls(wrap, lambda x: (train(x), keep(x))), kept

    agrees(story)


@pytest.mark.parametrize("size", [1, 5, 40_000])
def test_no_work_moves_past_a_write_into_an_array_that_it_holds(size):
    def story(wrap):
        t = mg.rand(size)
        act = late(lambda array=t.data: halve(array) or 1)

        def step(x):
            first, total = t * 3, t.sum()
            y = act(x)
            return first + y, total, t * 3, t.sum(), t.max(), t[0] + 1, t + 5

        yield calls(wrap, step), t

    assert is_compiled(agrees(story))


def kinds():
    base = type("Base", (), {"k": 1.0, "get": lambda self: 1.0})
    kind = type("Kind", (base,), {})
    return SimpleNamespace(base=base, kind=kind, x=kind())


@pytest.mark.parametrize("name", ["k", "get", "missing"])
@pytest.mark.parametrize("holder", ["base", "kind", "x"])
def test_its_write_to_an_inherited_attribute_stays_where_it_was_made(holder, name):
    def story(wrap):
        o, numbers = kinds(), itertools.count(2.0)

        def change():
            k = next(numbers)
            setattr(getattr(o, holder), name, (lambda *self: k) if name == "get" else k)
            return 1

        def look():
            return o.x.k + o.x.get() + getattr(o.x, "missing", 0)

        act = late(change)
        yield calls(wrap, lambda x: (x * look(), act(x) * look()))
        yield [name in vars(each) for each in vars(o).values()]

    agrees(story, runs_plain=f"changes .*{name}")


@pytest.mark.parametrize("holder", ["base", "kind"])
def test_the_steps_write_to_an_inherited_attribute_stays_where_it_was_made(holder):
    def story(wrap):
        o = kinds()
        owner, scale = getattr(o, holder), late(lambda: o.x.k)

        @wrap
        def step(x):
            before = o.x.k
            owner.k = True
            return x * before + scale(x)

        for k in range(5):
            owner.k = False
            yield step(mg.Tensor([float(k)])), o.x.k, "k" in vars(o.x)

    assert is_compiled(agrees(story))


@pytest.mark.parametrize("block", [lambda: np.errstate(over="ignore"), warnings.catch_warnings])
def test_it_may_run_in_a_block(block):
    def story(wrap):
        scale = late(lambda: 2)

        def step(x):
            with block():
                return scale(x)

        yield calls(wrap, step)

    assert is_compiled(agrees(story))


@pytest.mark.parametrize("how", ["closure", "list"])
def test_a_tensor_that_the_step_hands_it_on_the_side_is_this_calls(how):
    def story(wrap):
        stack = []
        scale = late(lambda: stack[-1].item())

        def step(x):
            if how == "closure":
                return late(lambda: x.item())(x)
            stack.append(x)
            y = scale(x)
            stack.pop()
            return y

        yield calls(wrap, step)

    agrees(story, runs_plain="a Tensor in a closure or a list")


def test_it_sees_the_steps_write_to_a_numpy_argument():
    def story(wrap):
        array = np.ones(1)
        add = shaped(lambda x: x + array)

        @wrap
        def step(given, x):
            given += 1
            return add(x)

        yield [step(array, mg.ones(1, "float64")) for _ in range(3)], array

    agrees(story, runs_plain="a NumPy argument")


SCALE, WEIGHT = 1.0, mg.ones(1)


def test_it_sees_a_global_that_the_step_sets_back():
    scale = late(lambda: SCALE * WEIGHT.item())

    def step(x):
        global SCALE
        SCALE = 2.0
        y = scale(x)
        SCALE = 1.0
        return y + 10 * scale(x)

    assert is_compiled(agrees(lambda wrap: [calls(wrap, step)]))


def observed(forward):
    """An op that changes nothing, so that it may follow any backward pass."""
    op = shaped(forward)
    op.backward("x")(lambda grad, out, x: grad)
    return op


def opened():
    log = []
    return observed(lambda x: log.append(0) or x + 0)


KINDS = {"closed": lambda: observed(lambda x: np.abs(x) * np.sign(x)), "open": opened}


@pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)
def test_gradients_of_wide_layers_add_up_round_it(kind):
    def story(wrap):
        op, first, second = kind(), nn.Linear(128, 256), nn.LSTM(256, 4)
        parameters = [*first.parameters(), *second.parameters()]

        @wrap
        def step(*batches):
            for p in parameters:
                p.grad = None
            for x in batches:
                second(op(first(x)))[0].mean().backward()

        for _ in range(2):
            step(*mg.randn((2, 3, 8, 128), "float32"))
            for p in parameters:
                p.grad.data[...] *= 0.5  # No two share an array.
            yield [p.grad for p in parameters]

    assert is_compiled(agrees(story))


def test_it_sees_a_stored_transpose_and_twins():
    def story(wrap):
        o = SimpleNamespace(a=None, b=None)
        add = shaped(lambda x: x + o.a.numpy()[1, 2] + o.b.numpy()[2, 1])

        @wrap
        def step(x):
            o.a = (x * 2).T + 1
            o.b = o.a.detach()
            return add(x), o.a * 2

        yield [step(mg.rand((3, 4))) for _ in range(3)], o.a, o.b

    assert is_compiled(agrees(story))


@pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)
def test_it_may_be_in_a_model_that_is_frozen_or_given_other_weights(kind):
    def story(wrap):
        op, layer = kind(), nn.Linear(1, 1)
        layer.register_forward_hook(lambda module, inputs, y: op(y))

        def step(x):
            x = x.astype("float32")
            layer.requires_grad_(False)
            frozen = layer(x)
            other = mg.functional_call(layer, {"weight": layer.weight * 2}, (x,))
            layer.requires_grad_(True)
            return frozen, other

        yield calls(wrap, step)

    fn = agrees(story)
    assert is_compiled(fn)
    assert "plain" not in fn.explain()


def test_a_closed_one_compiles_whatever_the_step_has_changed():
    def story(wrap):
        op, losses, setting = KINDS["closed"](), [], contextvars.ContextVar("setting")

        def step(x):
            losses.append(x * 2)
            token = setting.set(1)
            y = op(x)
            setting.reset(token)
            return y + losses.pop()

        yield calls(wrap, step)

    assert is_compiled(agrees(story))


def test_a_closed_one_may_come_to_be_open():
    def story(wrap):
        (o, train), k = trained(), 2.0
        scale = shaped(lambda x: x * (k if np.isscalar(k) else k.item()))
        step = wrap(lambda x: (train(x), scale(x)))
        for k in (2.0, 3.0, o.w, o.w, 4.0):  # noqa: B007
            yield step(mg.Tensor([1.0]))

    assert stagings(agrees(story)) == 2


def test_a_gradient_that_it_keeps_gets_the_steps_later_writes():
    def story(wrap):
        w, kept = variable([1.0]), []
        keep = shaped(lambda x: kept.append(w.grad) or x + 0)

        def step(x):
            (w * x).sum().backward()
            keep(x)
            nn.utils.clip_grad_value_([w], 2.5)
            w.grad = None

        yield calls(wrap, step), kept

    assert is_compiled(agrees(story))


@pytest.mark.parametrize("is_used", [False, True])
def test_an_observer_may_write_through_data(is_used):
    def story(wrap):
        largest = mg.Tensor([0.0])

        @mg.op(elementwise=True)
        def observe(x):
            largest.data[...] = 0.5 * largest.data + x.max(initial=1)
            return x + 0

        step = lambda x: (largest.detach() if is_used else x, observe(x))  # noqa: E731
        yield calls(wrap, step), largest

    agrees(story, runs_plain="changes a Tensor" if is_used else None)


def test_a_write_into_a_gradient_is_kept_when_the_call_is_made_again():
    def story(wrap):
        o, train = trained()
        act = late(lambda: halve(o.w.grad.data) or TO_OBJECTS["number"](o) or 1)
        yield calls(wrap, lambda x: (train(x), act(x), o.w.grad * o.k)), o.w

    agrees(story, runs_plain="forward")


def test_a_setting_may_have_a_method_that_reads_a_weight():
    def story(wrap):
        o, train = trained()

        @dataclasses.dataclass
        class Config:
            bits: int = 4

            def scale(self):
                return self.bits * o.w.item()

        op, config = shaped(lambda x, *, config: x * config.scale()), Config()
        yield calls(wrap, lambda x: (train(x), op(x, config=config)))

    assert is_compiled(agrees(story))


@pytest.mark.parametrize("mode", ["warn", "ignore", None])
def test_it_has_numpys_error_modes(mode):
    def story(wrap):
        log = shaped(lambda x: np.log(x * 0))

        def step(x):
            with np.errstate(divide=mode) if mode else contextlib.nullcontext():
                return log(x)

        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            results = calls(wrap, step)
        yield results, len(caught)

    assert is_compiled(agrees(story))


def test_a_closed_ones_arrays_are_not_kept_until_the_call_ends():
    double, x = shaped(lambda x: x + x), mg.ones(100_000, "float64")
    step = mg.jit(lambda x: functools.reduce(lambda y, _: double(y), range(30), x))
    step(x)
    tracemalloc.start()
    step(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10 * x.data.nbytes


def test_an_attribute_that_it_adds_is_added_in_its_turn():
    def story(wrap):
        o = SimpleNamespace()
        add = late(lambda: vars(o).setdefault("bias", 2.0))
        yield calls(wrap, lambda x: (x * len(vars(o)), add(x), x * len(vars(o))))

    agrees(story, runs_plain="changes the attributes")


def test_it_may_set_a_variable_that_a_closed_one_reads():
    def story(wrap):
        last = 1.0

        def keep():
            nonlocal last
            last = np.array([5.0])
            return 1

        first, second = late(keep), shaped(lambda x: x * last)
        yield calls(wrap, lambda x: second(first(x)))

    agrees(story, runs_plain="forward")


def test_it_may_add_to_a_cache_that_the_step_uses():
    def story(wrap):
        square = functools.lru_cache(lambda n: n * n)
        scale = late(lambda: square(3))
        yield square(2), calls(wrap, lambda x: scale(x * square(2)))

    agrees(story, runs_plain="forward")


@pytest.mark.parametrize("kind", ["ContextVar", "bytearray", "objects", "cache"])
def test_state_that_could_not_be_put_back_runs_plain(kind):
    def story(wrap):
        setting, data, boxed = contextvars.ContextVar("k", default=1), bytearray(1), np.ones(1, "O")
        cached = functools.lru_cache(lambda: boxed[0])
        read, change = {
            "ContextVar": (setting.get, lambda: setting.set(2)),
            "bytearray": (lambda: data[0], lambda: data.__setitem__(0, 2)),
            "objects": (lambda: boxed[0], lambda: boxed.fill(2)),
            "cache": (cached, lambda: (boxed.fill(2), cached.cache_clear())),
        }[kind]
        act = late(lambda: (change(), 1)[1])
        yield read(), calls(wrap, lambda x: (x * read(), act(x), x * read()))

    agrees(story, runs_plain="could not be undone")


def test_it_may_resize_a_tensor_of_which_the_step_reads_only_the_shape():
    def story(wrap):
        bank = mg.zeros(1)
        grow = late(lambda: setattr(bank, "data", np.append(bank.data, 1)) or 1)
        yield calls(wrap, lambda x: (x * len(bank), grow(x), x * len(bank))), bank

    agrees(story, runs_plain="changes the shape")


def test_one_that_prints_does_not_run_twice(capsys):
    loud, table = shaped(lambda x: print("ran") or x + 0), mg.ones(2)
    step = mg.jit(lambda x: table[loud(x)])
    with pytest.raises(IndexError):
        step(mg.Tensor([5]))
    assert capsys.readouterr().out == "ran\n"


def test_a_backward_rule_that_asks_for_an_array_runs_plain():
    def story(wrap):
        op = shaped(lambda x: x + 0)
        op.backward("x")(lambda grad, out, x: grad * (2 if isinstance(grad, np.ndarray) else 3))
        w = variable([1.0])
        yield calls(wrap, lambda x: op(w * x).sum().backward()), w.grad

    agrees(story, runs_plain="type of an array")


def test_an_attribute_that_it_adds_to_a_class_is_added_in_its_turn():
    def story(wrap):
        kind = type("Kind", (), {})
        add = late(lambda: setattr(kind, "bias", 2.0) or 1)
        yield calls(wrap, lambda x: (x * len(vars(kind)), add(x), x * len(vars(kind))))

    agrees(story, runs_plain="changes the attributes")


@pytest.mark.parametrize("kind", ["property", "register", "weakref", "resize", "freeze"])
def test_a_change_that_cannot_be_undone_is_an_error_and_no_wrong_result(kind):
    box, base = type("Box", (), {"k": property(lambda self: 1)})(), abc.ABCMeta("Base", (), {})
    owner, array = [type("Owner", (), {})()], np.ones(1)
    reference = weakref.ref(owner[0])
    read, change = {
        "property": (lambda: box.k, lambda: setattr(type(box), "k", property(lambda self: 2))),
        "register": (lambda: 1 + isinstance(box, base), lambda: base.register(type(box))),
        "weakref": (lambda: 1 + (reference() is None), owner.clear),
        "resize": (lambda: array.sum() * len(array), lambda: array.resize(2, refcheck=False)),
        "freeze": (array.sum, lambda: (array.fill(2), array.setflags(write=False))),
    }[kind]
    act, total = late(lambda: (change(), 1)[1]), mg.zeros(1)
    step = mg.jit(lambda x: act(total.__iadd__(x * read())))
    assert [step(mg.ones(1)).item() for _ in range(2)] == [1, 2]
    gc.collect()
    with pytest.raises(RuntimeError, match="cannot undo an op's change"):
        step(mg.ones(1))
    assert total.item() == 2
