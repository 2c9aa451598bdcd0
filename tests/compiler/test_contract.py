"""A jitted function gives the results and leaves the state of the plain one, or says why not.

Most tests tell one story twice, plainly and jitted, and compare all that it yields.
"""

import collections
import contextlib
import copy
import dataclasses
import enum
import functools
import pickle
import random
import sys
import types

import numpy as np
import pytest

import minigrad as mg
from minigrad import nn, optim
from minigrad.autograd.tensor import array_of
from minigrad.capture import cache
from minigrad.frontend.tree import map_leaves
from minigrad.ops.formula_op import FormulaOp
from tests.helpers import needs_numba, variable
from tests.transforms.test_graph import OPTIMISERS, Training

pytestmark = [needs_numba, pytest.mark.filterwarnings("error:jit")]
F = nn.functional
SCALE = 2.0


def agrees(story, runs_plain=None):
    """`story(wrap)` yields what it sees. Gives the jitted functions that it made."""
    made, told = [], []

    def jit(fn):
        made.append(mg.jit(fn))
        return made[-1]

    for wrap in (lambda fn: fn, jit):
        mg.manual_seed(0), np.random.seed(0), random.seed(0)
        warns = runs_plain and wrap is jit
        with pytest.warns(match=runs_plain) if warns else contextlib.nullcontext() as caught:
            told.append([map_leaves(snapshot, seen) for seen in story(wrap)])
    assert not runs_plain or len(caught) == 1
    assert told[0]
    map_leaves(lambda a, b: np.testing.assert_allclose(b, a, 1e-5, 1e-6, strict=True), *told)
    return made[0] if len(made) == 1 else made


def snapshot(x):
    return np.array(x.numpy() if isinstance(x, mg.Tensor) else x)


def stagings(fn):
    return fn.explain().count("Staged:")


def trainer(make=lambda params: optim.Adam(params, lr=0.1)):
    model = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Dropout(0.2), nn.Linear(4, 2))
    model[0].bias = None  # batch norm would leave it a gradient of mere rounding
    optimizer = make(model.parameters())

    def step(x, y):
        optimizer.zero_grad()
        loss = F.cross_entropy(model(x), y)
        loss.backward()
        optimizer.step()
        return loss

    return model, optimizer, step, (mg.randn((5, 3)), mg.Tensor([0, 1, 1, 0, 1]))


def state(model, optimizer):
    return model.state_dict(), optimizer.state_dict()["state"], mg.rand(2).numpy()


# Arguments


def test_nested_tensors_and_arrays_are_inputs():
    @dataclasses.dataclass
    class Batch:
        x: object
        weights: dict

    def story(wrap):
        fn = wrap(lambda batch, *, more: {"y": [mg.sin(batch.x) * batch.weights["w"] + more[0]]})
        for _ in range(3):
            yield fn(
                Batch(mg.randn(3), {"w": np.random.rand(3)}), more=(np.random.rand(2, 6)[0, ::2],)
            )

    assert stagings(agrees(story)) == 1


def test_an_array_argument_may_be_made_a_tensor():
    def story(wrap):
        @wrap
        def fn(array):
            x = mg.Tensor(array, requires_grad=True, dtype="float32")
            (x * mg.Tensor(array)).sum().backward()
            return x.grad

        yield fn(np.random.rand(2)), fn(np.random.rand(2))

    assert stagings(agrees(story)) == 1


def test_arrays_may_lie_in_memory_in_any_way():
    def story(wrap):
        fn, x = wrap(lambda a, b: a + 2 * b), np.random.rand(3, 3)
        for a in (x, x.T, x[::-1], pickle.loads(pickle.dumps(x)), x.astype(">f8")):
            yield fn(mg.Tensor(x), a), fn(mg.Tensor(a), a.T)

    agrees(story)


def test_a_new_shape_or_dtype_stages_again_and_the_cache_is_bounded(monkeypatch):
    monkeypatch.setattr(cache, "MOST_PROGRAMS", 3)

    def story(wrap):
        fn = wrap(lambda x: x * x.shape[0])
        for n, dtype in [
            (2, "f4"),
            (3, "f4"),
            (2, "f8"),
            (2, "f4"),
            (4, "i4"),
            (2, "f4"),
        ]:
            yield fn(mg.ones(n, dtype))

    fn = agrees(story)
    assert (stagings(fn), fn.explain().count("Program")) == (4, 3)


def test_other_arguments_are_part_of_the_key():
    def story(wrap):
        fn = wrap(lambda x, by: mg.arctan2(x * by, -1.0) if by is not None else x)
        for by in (1, 1.0, 0.0, 0.0, -0.0, True, True, None, np.float32(3)):
            yield fn(mg.ones(2, "int8"), by)

    agrees(story)


def test_which_arguments_are_one_object_is_part_of_the_key():
    def story(wrap):
        outside = mg.ones(2)

        @wrap
        def fn(a, b):
            a += 1
            return a * b + outside

        x, y = mg.ones(2), mg.ones(2)
        for pair in [(outside, x), (x, y), (x, x), (y, x), (y, outside), (x, y), (outside, y)]:
            yield fn(*pair), x, y, outside

    agrees(story)


def test_grad_mode_is_part_of_the_key():
    def story(wrap):
        fn, x = wrap(lambda x: x.detach() * (x * 2).requires_grad), variable([1.0])
        yield fn(x)
        with mg.no_grad():
            yield fn(x)

    agrees(story)


def test_writes_reach_the_callers_arrays_and_gradients_their_tensors():
    def story(wrap):
        @wrap
        def fn(array, x):
            array[0] += 1
            (x * array).sum().backward()

        array = np.ones(2)
        for x in [variable([1.0, 2.0])] * 3 + [variable([3.0, 4.0])]:
            fn(array, x)
            yield array, x.grad

    agrees(story)


def test_methods_and_modules():
    def story(wrap):
        class Scaler:
            def __init__(self, by):
                self.by = by

            @wrap
            def apply(self, x):
                return x * self.by

        first, second, model = Scaler(2), Scaler(3), wrap(nn.Linear(2, 2).requires_grad_(False))
        for scaler in (first, second, first):
            yield scaler.apply(mg.ones(2)), model(mg.randn((1, 2)))
            first.by += 5

    assert stagings(agrees(story)[1]) == 1


def test_a_new_object_is_not_taken_for_one_that_has_died():
    def story(wrap):
        fn = wrap(lambda x, config: x * config.by)
        for by in range(4):
            yield fn(mg.ones(2), types.SimpleNamespace(by=by))

    agrees(story)


def test_a_function_may_be_named_like_its_argument():
    class Config:
        pass

    def story(wrap):
        by, settings = [1], Config()

        @wrap
        def config(x, settings):
            return x * by[0]

        for by[0] in (1, 2):
            yield config(mg.ones(2), settings)

    agrees(story)


def test_containers_keep_their_class_and_their_other_attributes():
    @dataclasses.dataclass
    class Config:
        width: int

    def story(wrap):
        config, fn = Config(2), wrap(lambda x, config: x * config.derived)
        ordered = wrap(lambda x: collections.OrderedDict(y=x + 1))
        for config.derived in (1, 2):
            yield fn(mg.ones(2), config), ordered(mg.ones(2)).popitem(last=False)[1]

    agrees(story)


def test_an_argument_may_be_made_to_require_a_gradient():
    def story(wrap):
        @wrap
        def fn(x):
            x.requires_grad = True
            mg.sin(x).sum().backward()

        for x in [mg.randn(2), mg.randn(2)]:
            fn(x)
            x.sum().backward()
            yield x.grad

    assert stagings(agrees(story)) == 1


def test_a_deep_copy_runs_its_own_jitted_methods_and_modules():
    def story(wrap):
        model = nn.Sequential(nn.Linear(2, 2)).requires_grad_(False)
        model.fast = [wrap(model.forward), wrap(model[0])]
        twin = copy.deepcopy(model)
        twin[0].weight *= 2
        yield [fn(mg.ones((1, 2))) for fn in (*model.fast, *twin.fast)]

    agrees(story)


# State


@pytest.mark.parametrize("make_optimiser", OPTIMISERS.values(), ids=OPTIMISERS)
def test_a_step_under_a_schedule_leaves_the_plain_state_and_is_not_staged_again(make_optimiser):
    def story(wrap):
        training = Training(make_optimiser)
        training.features[0].bias.requires_grad = False
        step = wrap(training.step)
        for _ in range(6):
            with np.errstate(invalid="ignore"):
                yield step(mg.randn((6, 2, 5, 5), "float64"), np.arange(6) % 4)
            training.schedule.step()
        yield state(training.model, training.optimiser)
        yield [p.grad for p in training.model.parameters()]

    assert stagings(agrees(story)) <= 2  # SGD's first step is a rule of its own


def test_state_that_is_changed_between_calls_is_read():
    def story(wrap):
        model, optimizer, step, batch = trainer()
        step, saved = wrap(step), model.state_dict()
        yield step(*batch)
        early = optimizer.state_dict()
        model[0].weight.data[0] *= 2
        model[3].weight.data = np.asfortranarray(model[3].weight.data)
        optimizer.param_groups[0].update(lr=0.5, betas=(0.5, 0.6), eps=0.1)
        yield step(*batch), state(model, optimizer)
        model.load_state_dict(saved), optimizer.load_state_dict(early)
        yield step(*batch), state(model, optimizer)
        optimizer.state.clear()
        yield step(*batch), state(model, optimizer)

    assert stagings(agrees(story)) == 1


CHANGES = {
    "eval": lambda model, optimizer: model.eval(),
    "a setting": lambda model, optimizer: setattr(model[2], "p", 0.5),
    "a layer": lambda model, optimizer: model.__setitem__(2, nn.Tanh()),
    "one more layer": lambda model, optimizer: model.append(nn.Tanh()),
    "a hook": lambda model, optimizer: model[3].register_forward_hook(lambda m, x, y: 2 * y),
    "a parameter": lambda model, optimizer: setattr(model[3], "bias", nn.Parameter(mg.ones(2))),
    "a dtype": lambda model, optimizer: setattr(model[3].bias, "data", np.ones(2)),
    "freezing": lambda model, optimizer: model[0].requires_grad_(False),
    "a switch": lambda model, optimizer: optimizer.param_groups[0].update(weight_decay=0.5),
    "a group": lambda model, optimizer: optimizer.param_groups[0]["params"].pop(),
}


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_a_change_to_the_model_or_the_optimiser_stages_again(change):
    def story(wrap):
        model, optimizer, step, batch = trainer(lambda params: optim.SGD(params, lr=0.1))
        step = wrap(step)
        yield step(*batch)
        change(model, optimizer)
        yield step(*batch), step(*batch), state(model, optimizer)

    assert stagings(agrees(story)) > 1


def test_all_that_is_reached_by_name_is_checked(monkeypatch):
    def story(wrap):
        monkeypatch.setitem(globals(), "SCALE", 2.0)

        class Settings:
            __slots__ = ("slot",)
            shared = 1

            @property
            def total(self):
                return self.slot + self.shared

        def helper(x, offset=[0]):  # noqa: B006
            return x * SCALE + offset[0]

        number, array, settings = 1, np.ones(2), Settings()
        settings.slot, nested = 1, types.SimpleNamespace(table={"a": [1]}, unused=0)
        fn = wrap(lambda x: helper(x) + number + array * settings.total + sum(nested.table["a"]))
        yield fn(mg.ones(2))
        number = 2
        yield fn(mg.ones(2))
        for change in [
            lambda: globals().update(SCALE=3.0),
            lambda: array.fill(4),
            lambda: setattr(settings, "slot", 5),
            lambda: setattr(Settings, "shared", 6),
            lambda: nested.table["a"].append(7),
            lambda: helper.__defaults__[0].insert(0, 8),
            lambda: setattr(nested, "unused", 9),
            lambda: globals().update(SCALE=float("3")),
        ]:
            change()
            yield fn(mg.ones(2))

    fn = agrees(story)
    assert stagings(fn) == 8
    assert "len(nested.table['a']) changed" in fn.explain()


def test_unusual_ways_to_a_value_are_checked(monkeypatch):
    def story(wrap):
        table, box, w = {"a": 1}, [1], mg.ones(2)
        w.factor, cells, keyed = 1, np.array([{"a": 1}]), {nn.LeakyReLU(1.0): None}
        wave = types.ModuleType("wave")  # the user's own, with a name from the standard library
        wave.__file__, wave.speed = "wave.py", 1
        monkeypatch.setitem(sys.modules, "wave", wave)

        class Limit(enum.Enum):
            LOW = 0

            def __mod__(self, other):
                return box[0]

        view, proxy = table.values(), types.MappingProxyType(table)
        chain = collections.ChainMap(table)
        for fn in [
            lambda x, limit: x * chain["a"],
            lambda x, limit: x * sum(view),
            lambda x, limit: x * proxy["a"],
            lambda x, limit: x * (limit % 2),
            lambda x, limit: x * w.factor,
            lambda x, limit: x * cells[0]["a"],
            lambda x, limit: x * wave.speed,
            lambda x, limit: sum(layer(x) for layer in keyed),
        ]:
            fn = wrap(fn)
            for n in (2, 3):
                table["a"] = box[0] = w.factor = cells[0]["a"] = wave.speed = n
                next(iter(keyed)).negative_slope = n
                yield fn(-mg.ones(2), Limit.LOW)

    agrees(story)


def test_steps_that_switch_modes_take_turns_without_staging_again():
    def story(wrap):
        model, optimizer, step, batch = trainer()
        train = wrap(lambda *batch: model.train().requires_grad_(True) and step(*batch))
        predict = wrap(lambda x: model.eval().requires_grad_(False)(x))
        for _ in range(6):
            yield train(*batch), model.training, predict(batch[0]), model[2].training
            yield model[0].weight.requires_grad, state(model, optimizer)

    assert [*map(stagings, agrees(story))] == [2, 1]


def with_another_rate(optimizer, step):
    optimizer.param_groups[0]["lr"] = 0.5
    step()
    optimizer.param_groups[0]["lr"] = 0.1


MEDDLING = {
    "another rate": with_another_rate,
    "forgetting": lambda optimizer, step: (optimizer.state.clear(), step()),
    "replacing": lambda optimizer, step: (setattr(optimizer, "state", {}), step()),
}


@pytest.mark.parametrize("meddle", MEDDLING.values(), ids=MEDDLING)
def test_a_step_may_change_its_optimiser(meddle):
    def story(wrap):
        model, optimizer, step, batch = trainer()
        fn = wrap(lambda: meddle(optimizer, lambda: step(*batch)))
        for _ in range(3):
            fn()
            yield state(model, optimizer)

    agrees(story)


def test_state_that_does_not_start_at_zero_may_be_cleared():
    def story(wrap):
        model, optimizer, step, batch = trainer(OPTIMISERS["Adagrad"])
        step = wrap(step)
        step(*batch), step(*batch), optimizer.state.clear(), step(*batch)
        yield state(model, optimizer)

    agrees(story)


class Labelled:
    """It lends NumPy the very array that it holds, as the arrays of xarray do."""

    def __init__(self, array):
        self.array, self.shape, self.dtype, self.ndim = array, array.shape, array.dtype, array.ndim

    def __array__(self, dtype=None, copy=None):
        return self.array.copy() if copy else self.array


@pytest.mark.parametrize(
    ("key", "make"),
    [
        ("exp_avg", lambda: None),
        ("step", lambda: None),
        ("exp_avg", lambda: [1.0, 2.0]),
        ("exp_avg", lambda: mg.Tensor([1.0, 2.0])),
        ("exp_avg", lambda: Labelled(np.array([1.0, 2.0]))),
    ],
)
def test_state_may_be_set_to_what_is_no_array_and_that_is_not_overwritten(key, make):
    def story(wrap):
        w = mg.Tensor([1.0, -1.0], requires_grad=True)
        optimizer = optim.Adam([w], lr=0.1)
        step = wrap(lambda: (optimizer.zero_grad(), (w * w).sum().backward(), optimizer.step()))
        step(), step()
        optimizer.state[w][key] = given = make()
        step()
        np.testing.assert_equal(np.asarray(given), np.asarray(make()))
        yield w, optimizer.state[w][key]

    assert stagings(agrees(story)) == 1


def test_the_switches_of_a_subclassed_optimiser_are_checked():
    class Twice(optim.SGD):
        def step(self):
            super().step(), super().step()

    def story(wrap):
        model, optimizer, step, batch = trainer(lambda params: Twice(params, lr=0.1))
        step = wrap(step)
        for decay in (0, 0.5, 0.25):
            optimizer.param_groups[0]["weight_decay"] = decay
            yield step(*batch), state(model, optimizer)

    assert stagings(agrees(story)) == 2


def test_whether_a_gradient_is_none_is_checked():
    def story(wrap):
        w = variable([1.0, 2.0])
        accumulate = wrap(lambda x: (w * x).sum().backward())
        for k in range(5):
            accumulate(mg.randn(2))
            yield w.grad
            w.grad = None if k == 2 else w.grad

    assert stagings(agrees(story)) == 2


RESTLESS = {
    "random.rand": lambda box: np.random.rand(),
    "random": lambda box: random.random(),
    "rng": lambda box: box.rng.normal(),
    "count": lambda box: vars(box).update(count=box.count + 1) or box.count,
    "numbers": lambda box: next(box.numbers),
}


@pytest.mark.parametrize("cause", RESTLESS)
def test_what_changes_at_every_call_runs_plain_with_one_warning(cause):
    def story(wrap):
        calls, draw = [], RESTLESS[cause]
        box = {"rng": np.random.default_rng(0), "count": 0, "numbers": iter(range(99))}
        box = types.SimpleNamespace(**{k: v for k, v in box.items() if k == cause})
        note = mg.op(elementwise=True)(lambda x: calls.extend(x[:1]) or x)
        fn = wrap(lambda x: note(x * draw(box)))
        yield [fn(mg.ones(2)) for _ in range(12)], len(calls)

    fn = agrees(story, runs_plain=f"{cause}.* changed at each of 5 calls.*Pass what changes")
    assert "runs plain" in fn.explain()


def test_an_annealed_number_runs_plain_and_an_unseeded_generator_is_not_frozen():
    def story(wrap):
        fn = wrap(lambda x, beta: x * beta)
        yield [fn(mg.ones(2), k / 10) for k in range(9)]

    agrees(story, runs_plain="an argument that is no Tensor")
    fn = mg.jit(lambda x: x * np.random.default_rng().random())
    with pytest.warns(match="cannot check"):
        assert len({fn(mg.ones(1, "float64")).item() for _ in range(3)}) == 3


def test_a_stored_tensor_is_replayed():
    def story(wrap):
        class Memory(nn.Module):
            def __init__(self):
                super().__init__()
                self.cell, self.state = nn.LSTMCell(2, 3), None

            def forward(self, x):
                self.state = self.cell(x, self.state)
                return self.state[0]

        model, total, last = Memory(), mg.zeros(()), {"y": None}

        @wrap
        @mg.no_grad()
        def fn(x):
            nonlocal total
            last["y"] = model(x)
            total = total + last["y"].sum()

        for k in range(7):
            fn(mg.randn((1, 2)))
            yield model.state, total, last["y"], last["y"] is model.state[0]
            model.state = None if k == 3 else model.state

    assert stagings(agrees(story)) <= 3


@pytest.mark.parametrize("is_hidden", [False, True])
def test_appended_tensors_are_real(is_hidden):
    def story(wrap):
        _, _, step, batch = trainer()
        losses = []
        keep = (lambda box: lambda x: box.__reduce__()[1][0].append(x))(iter(losses))
        keep = keep if is_hidden else losses.append
        fn = wrap(lambda *batch: keep(step(*batch)))
        for _ in range(8):
            fn(*batch)
        yield losses

    agrees(story, runs_plain="return what you would count or append")


def test_random_draws_are_fresh_and_the_plain_functions():
    def story(wrap):
        fn = wrap(
            lambda x: (mg.rand(3), F.dropout(x, 0.5) + mg.randn(9), mg.randint(9, shape=2))[1:]
        )
        yield [fn(mg.ones(9)) for _ in range(3)], mg.rand(2)

    assert stagings(agrees(story)) == 1


# Errors


@pytest.mark.parametrize(
    ("look", "mend"),
    [
        (lambda x: x.sum().item(), "read it outside"),
        (lambda x: 1 if x.sum() > 0 else 0, "mg.where"),
        (lambda x: np.asarray(x.detach()), "read it outside"),
        (lambda x: x[x > 0], "Keep the shape"),
        (lambda x: mg.where(x > 0), "Keep the shape"),
    ],
)
def test_reading_a_value_is_refused_before_anything_has_changed(look, mend):
    model, optimizer, step, batch = trainer()
    expected, losses = state(model, optimizer)[:2], []

    @mg.jit
    def fn(*batch):
        model.last = step(*batch)
        losses.append(model.last)
        return look(model[0].weight)

    with pytest.raises(TypeError, match=f"(?s)test_contract.py:\\d+: .*lambda x.*{mend}"):
        fn(*batch)
    np.testing.assert_equal(state(model, optimizer)[:2], expected)
    assert (losses, hasattr(model, "last"), model[0].weight.grad) == ([], False, None)


def test_an_error_leaves_no_stand_in_behind():
    box, given, mask = types.SimpleNamespace(), [], functools.cache(lambda: mg.rand(2) < 2)

    @mg.jit
    def fn(x, out):
        box.last = x * mask()
        out.append(box.last)
        raise KeyError

    with pytest.raises(KeyError):
        fn(mg.ones(2), given)
    assert (vars(box), given, mask().tolist()) == ({}, [], [True, True])


def test_catching_the_refusal_does_not_hide_it():
    def fn(x):
        with contextlib.suppress(Exception):
            return x / x.sum().item()
        return x

    with pytest.raises(TypeError, match="reads the value"):
        mg.jit(fn)(mg.ones(2))


def test_state_and_arguments_cannot_be_read_but_constants_can():
    outside = mg.ones(())
    for fn in (lambda x: x * outside.item(), lambda x: x * x.item()):
        with pytest.raises(TypeError, match="reads the value"):
            mg.jit(fn)(mg.ones(()))
    assert mg.jit(lambda x: x * mg.arange(4).sum().item())(outside).item() == 6


@pytest.mark.parametrize("calls_before", [0, 2])
def test_a_bad_value_raises_the_plain_error_and_changes_nothing(calls_before):
    model, optimizer, step, (x, y) = trainer()
    with pytest.raises((IndexError, ValueError)) as plain:
        step(x, y + 1)
    step = mg.jit(step)
    for _ in range(calls_before):
        step(x, y)
    mg.manual_seed(1)
    expected = copy.deepcopy(state(model, optimizer))
    mg.manual_seed(1)
    with pytest.raises(plain.type) as found:
        step(x, y + 1)
    assert str(found.value) == str(plain.value)
    np.testing.assert_equal(state(model, optimizer), expected)


def test_an_index_out_of_range_raises():
    for fn in (lambda x, k: x[k], lambda x, k: F.embedding(k, x)):
        fn = mg.jit(fn)
        assert fn(mg.eye(2), np.array([1])).tolist() == [[0, 1]]
        with pytest.raises(IndexError):
            fn(mg.eye(2), np.array([10**12]))


# Results


def test_a_later_call_overwrites_nothing():
    def story(wrap):
        model, optimizer, step, batch = trainer()
        step, w = wrap(step), model[0].weight
        loss, graph = step(*batch), (w * w).sum()
        kept = loss, w.data, w.grad, dict(optimizer.state[w]), model.state_dict()
        step(*batch), step(*batch)
        yield kept, mg.autograd.grad(graph, w)

    agrees(story)
    x = mg.ones(2)
    first, second = mg.jit(lambda x: (x.copy(), x.copy()))(x)
    first.data[0] = 5
    assert (x.tolist(), second.tolist()) == ([1, 1], [1, 1])


HOLDS = {
    "the array": lambda x: x,
    "a view": lambda x: x[1:].T,
    "a view of a view": lambda x: x.reshape(-1)[::2][1:],
    "a memoryview": memoryview,
    "its base": lambda x: x if x.base is None else x.base,
}


@pytest.mark.parametrize("width", [3, 200])  # a large array is itself a view, to align it
@pytest.mark.parametrize("hold", HOLDS.values(), ids=HOLDS)
def test_state_is_updated_in_place_only_while_nobody_else_holds_it(width, hold, monkeypatch):
    # Any other thread counts as a holder, such as the one that tqdm leaves after an earlier test.
    monkeypatch.setattr("minigrad.kernels.cpu.binding.is_only_thread", lambda: True)
    layer = nn.Linear(width, width)
    optimizer = optim.Adam(layer.parameters())

    @mg.jit
    def step(x):
        optimizer.zero_grad()
        (layer(x) ** 2).sum().backward()
        optimizer.step()

    def arrays():
        return array_of(layer.weight), optimizer.state[layer.weight]["exp_avg"]

    def addresses():
        step(mg.ones((2, width), "float32"))
        return [array.ctypes.data for array in arrays()]

    addresses()
    assert addresses() == addresses()
    held = [*map(hold, arrays())]
    before = [*map(np.array, held)]
    addresses()
    np.testing.assert_equal([*map(np.array, held)], before)


@pytest.mark.parametrize(
    "new",
    [
        lambda w: w.T + 1,
        lambda w: w[::-1] * 2,
        lambda w: w @ w,
        lambda w: w + w[0],
        lambda w: w[[1] * 20],
    ],
)
def test_a_tensor_may_be_overwritten_from_its_own_other_cells(new):
    def story(wrap):
        w = mg.rand((20, 20)) / 10

        @wrap
        def overwrite():
            old = w.copy()
            w[...] = new(w)
            return old

        for _ in range(3):
            yield overwrite(), w

    agrees(story)


def test_an_op_in_python_may_give_back_the_array_that_is_then_updated():
    same = FormulaOp(lambda x: np.asarray(x), "same", elementwise=True)

    def story(wrap):
        w = mg.Tensor([[1.0, 2.0], [3.0, 4.0]])

        @wrap
        def double():
            old = same(w)
            w[...] = w * 2
            return old

        for _ in range(3):
            yield double().numpy(), w.numpy()

    agrees(story)


def test_a_bad_value_after_the_update_changes_nothing():
    model, optimizer, train, batch = trainer()
    step = mg.jit(lambda k: (train(*batch), model[0].weight.detach()[k]))
    step(np.array([0])), step(np.array([0]))
    expected = repr(state(model, optimizer)[:2])  # a state dict would hold on to the arrays
    with pytest.raises(IndexError):
        step(np.array([9]))
    assert repr(state(model, optimizer)[:2]) == expected


def test_a_result_that_needs_a_gradient_stays_differentiable():
    def story(wrap):
        model = nn.Linear(2, 2)
        fn = wrap(model)
        for _ in range(3):
            array = np.random.rand(3, 2)
            out = fn(array)
            array[:] = 0
            (out**2).sum().backward()
            yield model.weight.grad, mg.cost(fn(array)).flops

    agrees(story, runs_plain="still needs a gradient")


def test_a_swept_result_cannot_be_swept_again_or_counted():
    _, _, step, batch = trainer()
    loss = mg.jit(step)(*batch)
    with pytest.raises(RuntimeError, match="freed"):
        loss.backward()
    with pytest.raises(RuntimeError, match="Tape"):
        mg.cost(loss)


def test_a_backward_pass_may_go_on_outside():
    def story(wrap):
        w, fn = variable([1.0, 2.0]), wrap(lambda h: (h * h).sum().backward())
        for _ in range(2):
            fn(mg.exp(w))
            yield w.grad

    agrees(story, runs_plain="ops that ran before the call")


def test_derivatives_inside():
    def story(wrap):
        fn = wrap(lambda x: (mg.hessian(lambda x: mg.sin(x).prod())(x), mg.jvp(mg.exp, [x], [x])))
        yield fn(mg.randn(3)), fn(mg.randn(3))

    assert stagings(agrees(story)) == 1


# Users' ops


def cumulative(shape_rule=lambda x: x.shape, rule=lambda grad, out, x: grad[::-1].cumsum()[::-1]):
    op = mg.op(lambda x: np.cumsum(x))
    op.backward("x")(rule)
    if shape_rule:
        op.shape(shape_rule)
    return op


def through(op):
    def story(wrap):
        w = variable([1.0, 2.0, 3.0])

        @wrap
        def fn(x):
            w.grad = None
            (op(mg.sin(w * x) + mg.rand(3)) ** 2).sum().backward()
            return w.grad * mg.rand(3)

        yield [fn(mg.randn(3)) for _ in range(3)]

    return story


def test_a_users_op_is_one_step_of_the_program():
    assert "In Python: uniform (2 times), <lambda>" in agrees(through(cumulative())).explain()


def test_a_users_op_is_held_to_its_shape_rule():
    for rule in (lambda x: (1, *x.shape), lambda x: mg.Spec(x.shape, "float16")):
        with pytest.raises(TypeError, match="its shape rule says"):
            mg.jit(cumulative(rule))(mg.ones(3))


def test_a_users_op_that_cannot_be_staged_runs_plain():
    agrees(through(cumulative(shape_rule=None)), runs_plain="needs a shape rule")
    on_arrays = cumulative(rule=lambda grad, out, x: np.array(grad.tolist()[::-1]).cumsum()[::-1])
    agrees(through(on_arrays), runs_plain="backward rule")
    saving = mg.op(elementwise=True, saves=True)(lambda x: (x * len(x), len(x)))
    saving.backward("x")(lambda grad, out, x, saved: grad * saved)
    agrees(through(saving), runs_plain="saved")


# Running plain


def test_it_runs_plain_wherever_someone_is_watching(monkeypatch):
    fn, x = mg.jit(lambda x: mg.sin(x).sum()), variable([1.0, 2.0])
    with mg.Tape() as tape:
        fn(x)
    assert [record.op.name for record in tape] == ["sin", "sum"]
    assert mg.estimate(fn, mg.Spec(2)).flops == tape.cost().flops
    np.testing.assert_allclose(mg.grad(fn)(x.detach()), np.cos([1, 2]))
    assert mg.gradcheck(fn, [x])
    for name in ("numpy", "reference"):
        with mg.use_kernels(name):
            fn(x).backward()
    assert "has not been staged" in fn.explain()
    monkeypatch.setattr(cache, "can_compile", lambda: False)
    fn(x).backward()
    assert stagings(fn) == 0


def test_one_jitted_function_may_call_another():
    def story(wrap):
        by = 2
        inner = wrap(lambda x: x * by)
        outer = wrap(lambda x: inner(x) + 1)
        yield outer(mg.ones(2)), inner(mg.ones(3)), outer(mg.ones(2))
        by = 3
        yield outer(mg.ones(2))

    assert stagings(agrees(story)[1]) == 2


def test_python_effects_happen_only_while_staging(capsys):
    fn = mg.jit(lambda x: print("staged", x.shape) or x + 1)
    assert [fn(mg.ones(1)).item() for _ in range(3)] == [2, 2, 2]
    assert capsys.readouterr().out == "staged (1,)\n"
