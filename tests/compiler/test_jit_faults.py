"""Ways in which a jitted function has differed from the plain one, given up, or wasted effort."""

import bdb
import collections.abc
import configparser
import contextlib
import copy
import cProfile
import dataclasses
import functools
import gc
import itertools
import logging
import math
import operator
import os
import pickle
import pstats
import queue
import signal
import subprocess
import sys
import threading
import time
import types
import warnings
import weakref
from pathlib import Path

import coverage
import einops
import numpy as np
import pytest
import scipy.special

import minigrad as mg
from minigrad import nn, optim
from tests.compiler.test_contract import agrees, stagings, state, trainer
from tests.helpers import needs_numba, variable

pytestmark = [needs_numba, pytest.mark.filterwarnings("error:jit")]
F = nn.functional
ROOT = Path(__file__).parents[2]
SCALE = 1.0


def checks(fn):
    return len(fn._cache.latest.guards.checks)


def is_compiled(fn):
    return 1 <= stagings(fn) <= 2 and "plain" not in fn.explain() and "Program 1" in fn.explain()


def square(x):
    return x * x


# Values that change. test_reach.py has many more.


def prefetched():
    batches = queue.Queue()
    for k in range(9):
        batches.put(k)
    return batches.get


FRESH = {
    "default_rng": lambda: lambda seed=None: np.random.default_rng(seed).normal(),
    "PCG64": lambda: lambda: np.random.Generator(np.random.PCG64()).normal(),
    "RandomState": lambda: lambda: np.random.RandomState().normal(),
    "urandom": lambda: lambda: int.from_bytes(os.urandom(6), "big"),
    "queue": prefetched,
    "clock": lambda: lambda: time.perf_counter(),
    "count": lambda: itertools.count().__next__,
}


@pytest.mark.parametrize("source", FRESH)
def test_what_is_new_at_each_call_is_not_frozen(source):
    draw = FRESH[source]()
    fn = mg.jit(lambda x: x * draw())
    with pytest.warns(match="runs plain, because") as caught:
        assert len({fn(mg.ones(1, "float64")).item() for _ in range(8)}) == 8
    assert len(caught) == 1


def test_settings_that_a_library_keeps_are_read(monkeypatch):
    def story(wrap):
        parser = configparser.ConfigParser()
        fn = wrap(
            lambda x: x * float(os.environ["BETA"]) + parser.getfloat("a", "k") * globals()["SCALE"]
        )
        for k in (1, 1, 1, 3):
            monkeypatch.setenv("BETA", str(k))
            monkeypatch.setitem(globals(), "SCALE", k)
            parser.read_dict({"a": {"k": k}})
            yield fn(mg.ones(2))

    agrees(story, runs_plain="cannot check.*test_jit_faults")


def test_computed_names_are_checked():
    def story(wrap):
        class Config:
            w_a = w_b = 1.0

            def loss_a(self):
                return self.w_b

        module, config, term = types.ModuleType("settings"), Config(), "a"
        module.w_a = 1.0
        fn = wrap(
            lambda x: [
                x * getattr(Config, f"w_{term}"),
                x * getattr(module, f"w_{term}"),
                x * getattr(config, "loss_" + term)(),
            ]
        )
        for owner, name in ((Config, "w_a"), (module, "w_a"), (config, "w_b")):
            yield fn(mg.ones(2)), fn(mg.ones(2))
            setattr(owner, name, 3.0)
            yield fn(mg.ones(2))

    assert stagings(agrees(story)) == 4


def test_code_is_checked_however_it_is_reached(monkeypatch):
    class Scaler:
        scaled = functools.partialmethod(lambda self, k: k * SCALE, 2)

    def story(wrap):
        package, cfg = types.ModuleType("project"), types.ModuleType("project.cfg")
        package.__package__, cfg.scale = "project", 1.0
        exec("def scale():\n from .cfg import scale\n return scale", vars(package))
        vectorized, line = np.vectorize(lambda k: k * SCALE), np.polynomial.Polynomial([1.0, 1.0])
        reads = (package.scale, lambda: vectorized(1), lambda: Scaler().scaled(), lambda: line(1))
        steps = [wrap(lambda x, read=read: F.relu(x) * float(read())) for read in reads]
        with monkeypatch.context() as patch:
            patch.setitem(sys.modules, "project", package)
            patch.setitem(sys.modules, "project.cfg", cfg)
            yield [step(mg.ones(2)) for step in steps * 3]
            cfg.scale = line.coef[0] = 3.0
            patch.setitem(globals(), "SCALE", 3.0)
            yield [step(mg.ones(2)) for step in steps]
            patch.setattr(F, "relu", lambda x: x * 5)
            yield [step(mg.ones(2)) for step in steps]

    agrees(story)


def test_a_users_optimiser_may_unpack_its_group():
    class Descent(optim.Optimizer):
        def step(self):
            for group in self.param_groups:
                self.update(**group)

        def update(self, params, lr):
            with mg.no_grad():
                params[0] -= lr * params[0].grad

    w = variable([0.0])
    optimizer = Descent([w], {"lr": 1.0})
    step = mg.jit(lambda: [optimizer.zero_grad(), w.sum().backward(), optimizer.step()])
    step(), step()
    optimizer.param_groups[0]["lr"] = 0
    step(), step()
    assert w.item() == -2


@pytest.mark.parametrize(
    "read", [lambda p: p.name != "bias", lambda p: isinstance(p, nn.Parameter), lambda p: p.scale]
)
def test_what_an_argument_carries_is_checked(read):
    weight, bias = nn.Parameter([1.0], requires_grad=False), mg.Tensor([1.0])
    weight.name, weight.scale, bias.name, bias.scale = "weight", 1, "bias", 0
    fn = mg.jit(lambda p: p * read(p))
    assert [fn(p).item() for p in (weight, bias, weight)] == [1, 0, 1]
    weight.name, weight.scale = "bias", 0
    assert fn(weight).item() == read(weight)


def test_a_write_to_the_rows_of_a_numpy_argument_is_refused():
    @mg.jit
    def centre(x):
        for row in x:
            row -= row.mean()

    with pytest.raises(RuntimeError, match="a row from iterating"):
        centre(np.ones((2, 3)))


def centre(x):
    row = x[0]
    row -= row.mean()
    return x


def normalise(x):
    return x / 255 if isinstance(x, np.ndarray) else x


@pytest.mark.parametrize("fn, cause", [(centre, "a view"), (normalise, "the type of an array")])
def test_a_numpy_argument_acts_as_one(fn, cause):
    def story(wrap):
        step = wrap(fn)
        for k in range(3):
            x = np.arange(6.0).reshape(2, 3) * k
            yield step(x), x

    agrees(story, runs_plain=cause)


def test_a_stored_numpy_argument_is_the_callers_buffer():
    def story(wrap):
        box, buffer = types.SimpleNamespace(last=None), np.ones(2)
        store = wrap(lambda x: setattr(box, "last", x))
        for k in range(3):
            store(buffer)
            buffer[:] = k
            yield box.last

    agrees(story, runs_plain="stores an array")


def test_a_users_op_sees_the_parameter_that_the_step_has_updated():
    def story(wrap):
        w = variable([1.0])
        optimizer = optim.SGD([w], lr=0.5)
        times_w = mg.op(lambda x: x * w.data[0])
        times_w.shape(lambda x: x)

        def step(x):
            optimizer.zero_grad()
            w.sum().backward()
            optimizer.step()
            return times_w(x)

        step = wrap(step)
        yield [step(mg.ones(1, "float64")) for _ in range(3)]

    assert is_compiled(agrees(story))


@pytest.mark.parametrize("while_staging", [False, True])
def test_another_thread_reads_whole_arrays(while_staging):
    model, seen, done = nn.Linear(300, 300), [], threading.Event()
    model.weight.data[...] = 0
    optimizer = optim.SGD([model.weight], lr=1.0)

    def step():
        optimizer.zero_grad()
        model.weight.sum().backward()
        optimizer.step()

    def read():
        while not done.is_set():
            try:
                seen.append(np.ptp(model.state_dict()["weight"]))
            except Exception as error:
                seen.append(error)

    reader, shared = threading.Thread(target=read), mg.jit(step)
    shared()
    reader.start()
    try:
        while len(seen) < 200:
            (mg.jit(step) if while_staging else shared)()
    finally:
        done.set()
        reader.join()
    assert set(seen) == {0}


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_logarithms_of_powers_are_whole(dtype):
    fn = mg.jit(lambda x, y: (mg.log2(x).astype(int), mg.log10(y).astype(int)))
    twos, tens = fn(mg.Tensor([8, 64, 1024], dtype=dtype), mg.Tensor([10, 1e3, 1e6], dtype=dtype))
    assert (twos.tolist(), tens.tolist()) == ([3, 6, 10], [1, 3, 6])


def test_errstate_may_ask_for_errors():
    fn, x = mg.jit(lambda x: mg.log(x)), mg.Tensor([-1.0])
    assert math.isnan(fn(x).item())
    with np.errstate(invalid="raise"), pytest.raises(FloatingPointError):
        fn(x)
    with pytest.raises(FloatingPointError), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        mg.jit(np.errstate(invalid="raise")(lambda x: mg.log(x)))(x)


# Crashes, and giving up for no good reason


@pytest.mark.parametrize("order", [(1, 0, 1), (0, 1, 1)])
def test_a_step_may_catch_the_error_of_an_op(order):
    def factor(k):
        try:
            return mg.linalg.cholesky(k)
        except np.linalg.LinAlgError:
            return mg.linalg.cholesky(k + mg.eye(2))

    def story(wrap):
        fn = wrap(factor)
        yield [fn(mg.eye(2) * k) for k in order]

    assert "Program 1" in agrees(story).explain()


def test_a_step_may_set_an_attribute_of_a_class():
    class Config:
        train = False

    fn = mg.jit(lambda x: setattr(Config, "train", True) or x * 2)
    for _ in range(3):
        Config.train = False
        assert fn(mg.ones(2)).tolist() == [2, 2] and Config.train
    assert is_compiled(fn)


def test_libraries_that_are_only_named_cost_no_checks():
    pd, plt = pytest.importorskip("pandas"), pytest.importorskip("matplotlib.pyplot")

    def make(pd, plt, scipy):
        def step(x, is_shown=False):
            if isinstance(x, pd.DataFrame) or is_shown:
                plt.plot(scipy.special.softmax(pd.Series(x)))
            return x * 2

        return mg.jit(step)

    naming, bare = make(pd, plt, scipy), make(types.SimpleNamespace(DataFrame=dict), None, None)
    for fn in (naming, bare) * 3:
        fn(mg.ones(2))
    assert is_compiled(naming) and checks(naming) <= checks(bare)


def test_what_an_abstract_class_has_been_asked_about_costs_no_checks():
    class Scaler(collections.abc.Callable):
        def __call__(self, x):
            return x * 2

    first, second = mg.jit(Scaler()), mg.jit(Scaler())
    first(mg.ones(2))
    others = [type("Other", (), {}) for _ in range(50)]
    assert not any(issubclass(other, Scaler) for other in others)
    second(mg.ones(2))
    assert is_compiled(second) and checks(second) == checks(first)


def test_what_a_trainer_does_outside_its_step_does_not_matter():
    class Trainer:
        losses: list

        def __init__(self):
            self.model, self.optimizer, _, self.batch = trainer()
            self.step, self.losses = 0, []

        def update(self, x, y):
            self.optimizer.zero_grad()
            loss = F.cross_entropy(self.model(x), y)
            loss.backward()
            self.optimizer.step()
            return loss

        def fit(self, update):
            for _ in range(8):
                self.losses.append(update(*self.batch))
                self.step += 1

    def story(wrap):
        run = Trainer()
        run.fit(wrap(run.update))
        yield run.losses, state(run.model, run.optimizer)

    assert is_compiled(agrees(story))


def test_models_may_take_turns_and_are_not_kept_alive():
    fn = mg.jit(mg.no_grad()(lambda model, x: model(x)))
    models, x = [nn.Linear(2, 2) for _ in range(6)], mg.ones((1, 2))
    for k in [*range(6)] * 2:
        np.testing.assert_allclose(fn(models[k], x).numpy(), models[k](x).detach().numpy(), 1e-5)
    assert stagings(fn) == 6 and "plain" not in fn.explain()
    weights = [weakref.ref(model.weight) for model in models]
    del models
    gc.collect()
    assert not any(weight() is not None for weight in weights)


def test_in_a_class_only_a_function_becomes_a_method():
    class Holder:
        layer, op = mg.jit(nn.ReLU()), mg.jit(functools.partial(mg.maximum, 0).__call__)
        method = mg.jit(lambda self, x: x * 2)

    holder, x = Holder(), mg.Tensor([-1.0, 1.0])
    assert holder.layer(x).tolist() == holder.op(x).tolist() == [0, 1]
    assert holder.method(x).tolist() == [-2, 2]


@mg.jit
def cube(x):
    return x * x * x


def test_a_jitted_function_can_be_pickled():
    assert pickle.loads(pickle.dumps(cube)) is cube
    assert pickle.loads(pickle.dumps(mg.jit(square)))(mg.ones(2) * 3).tolist() == [9, 9]


def test_indexing_an_array_by_a_tensor_says_to_make_it_a_tensor():
    weights = np.ones(3)
    with pytest.raises(TypeError, match="Make that array a Tensor"):
        mg.jit(lambda y: weights[y])(mg.Tensor([0, 1]))


# Wasted effort


def test_a_little_of_something_large_takes_few_checks():
    loader = mg.data.DataLoader(mg.data.TensorDataset(np.zeros((60_000, 784), "u1")), batch_size=50)
    vocab, samples = {f"w{k}": k for k in range(50_000)}, [(k, k) for k in range(50_000)]
    for read in (lambda: len(loader), lambda: vocab["w1"], lambda: len(samples)):
        fn = mg.jit(lambda x, read=read: x / read())
        for _ in range(3):
            np.testing.assert_allclose(fn(mg.ones(2)).numpy(), 1 / read(), 1e-6)
        assert is_compiled(fn) and checks(fn) < 200


def test_many_shapes_in_turn_are_not_all_compiled():
    fn = mg.jit(lambda batch: batch * 2)
    with pytest.warns(match="axis 0 of batch keeps changing. Pad") as caught:
        for length in [*range(1, 41)] * 3:
            assert fn(mg.ones(length)).tolist() == [2] * length
    assert len(caught) == 1 and stagings(fn) == 4


def test_a_number_that_keeps_changing_is_not_always_compiled():
    fn = mg.jit(lambda x, beta: x * beta)
    with pytest.warns(match="beta keeps changing"):
        for call in range(200):
            assert fn(mg.ones(2), call // 2).tolist() == [call // 2] * 2
    assert fn._cache.log.compiles < 15


# What must go on compiling


@dataclasses.dataclass
class Settings:
    rate: float = 0.5
    widths: tuple = (2, 3)


def rearranged(x):
    return einops.reduce(einops.rearrange(x, "(a b) -> a b", a=1), "a b -> b", "sum")


SETTINGS = Settings()
ORDINARY = {
    "dataclass": lambda x: x * SETTINGS.rate * dataclasses.replace(SETTINGS, rate=2).widths[0],
    "math": lambda x: x * math.sqrt(math.pi) * math.prod(SETTINGS.widths),
    "functools": lambda x: functools.reduce(functools.partial(mg.maximum), [x, x * 2]),
    "itertools": lambda x: sum(a * b for a, b in itertools.product([x], itertools.repeat(2, 2))),
    "scipy.special": lambda x: scipy.special.erf(x) * scipy.special.comb(4, 2),
    "einops": rearranged,
    "default_rng": lambda x: x * np.random.default_rng(0).normal(),
    "logging": lambda x: logging.getLogger("step").warning("shape %s", x.shape) or x * 2,
    "print": lambda x: print(f"shape {x.shape}") or x * 2,
}


@pytest.mark.parametrize("name", ORDINARY)
def test_ordinary_python_compiles(name):
    def story(wrap):
        fn = wrap(ORDINARY[name])
        yield [fn(mg.ones(2) * k) for k in range(7)]

    assert is_compiled(agrees(story))


# Other tools that watch


def scaled(x):
    y = x * SCALE
    return y + 1


def follows_scale(monkeypatch):
    fn, seen = mg.jit(scaled), []
    for scale in (1.0, 1.0, 3.0, 3.0):
        monkeypatch.setitem(globals(), "SCALE", scale)
        seen.append(fn(mg.ones(1)).item())
    assert seen == [2, 2, 4, 4] and is_compiled(fn)


LINES = {scaled.__code__.co_firstlineno + k for k in (1, 2)}


def test_under_a_profiler(monkeypatch):
    profile = cProfile.Profile()
    profile.runcall(follows_scale, monkeypatch)
    assert pstats.Stats(profile).get_stats_profile().func_profiles["scaled"].ncalls == "2"


def test_under_a_debugger(monkeypatch):
    class Debugger(bdb.Bdb):
        def user_line(self, frame):
            if frame.f_code is scaled.__code__:
                stops.append(frame.f_lineno)
                self.set_next(frame)
            else:
                self.set_continue()

    debugger, stops = Debugger(), []
    debugger.set_break(__file__, min(LINES))
    try:
        debugger.runcall(follows_scale, monkeypatch)
    finally:
        debugger.clear_all_breaks()
    assert stops == sorted(LINES) * 2


@pytest.mark.parametrize("timid", [False, True], ids=["default", "in Python"])
def test_under_coverage(timid, monkeypatch):
    measure = coverage.Coverage(data_file=None, config_file=False, include=__file__, timid=timid)
    measure.start()
    try:
        follows_scale(monkeypatch)
    finally:
        measure.stop()
    assert set(measure.get_data().lines(__file__)) >= LINES


# A jitted Module


class Net(nn.Module):
    def __init__(self, wrap=lambda module: module):
        super().__init__()
        self.encoder = wrap(nn.Sequential(nn.Linear(2, 9), nn.Dropout()))
        self.scale = 1.0

    def forward(self, x):
        return self.encoder(x)[:, :2] * self.scale


def test_a_jitted_module_is_a_module():
    def story(wrap):
        inner, other, x = Net(), Net(), mg.ones((3, 2))
        model = wrap(inner)
        assert isinstance(model, Net) and [*model.parameters()] == [*inner.parameters()]
        changes = [
            lambda: None,
            lambda: setattr(model, "scale", 2.0),
            lambda: setattr(inner, "scale", 3.0),
            lambda: model.load_state_dict(other.state_dict()),
            model.eval,
            lambda: model.register_forward_hook(lambda module, args, y: y + module.scale),
            lambda: model.encoder.register_forward_pre_hook(lambda module, args: args[0] * 2),
            lambda: setattr(model, "encoder", other.encoder),
            model.train,
        ]
        for change in changes:
            change()
            with mg.no_grad():
                yield model(x), model(x), inner.training, model.state_dict()

    assert "plain" not in agrees(story).explain()


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_of_a_jitted_module_is_jitted_and_has_its_own_weights(clone):
    model, x = mg.jit(Net(mg.jit)).eval(), mg.ones((3, 2))
    with mg.no_grad():
        before, twin = model(x).numpy(), clone(model)
        twin.scale, twin.encoder[0].bias[...] = 2.0, 7.0
        np.testing.assert_array_equal(model(x).numpy(), before)
        np.testing.assert_allclose(twin(x).numpy(), twin.forward(x).numpy(), 1e-5)
        assert (twin(x).numpy() > 5).all() and is_compiled(twin)


@pytest.mark.filterwarnings("ignore:jit.*still needs a gradient")
@pytest.mark.parametrize("jit", [False, True])
def test_a_jitted_module_is_trained_and_saved_alone_or_as_a_part(jit):
    def story(wrap):
        model, x, y = wrap(Net(wrap)), mg.randn((8, 2), "float32").numpy(), np.arange(8) % 2
        loader = mg.data.DataLoader(mg.data.TensorDataset(x, y), batch_size=4)
        optimizer = optim.SGD(model.parameters(), lr=0.1)
        mg.fit(model, loader, F.cross_entropy, optimizer, epochs=2, jit=jit)
        yield model.state_dict(), mg.predict(model, x), mg.predict(model, x)

    agrees(story)


def test_a_jitted_module_that_an_earlier_release_pickled_opens():
    code = (
        "import pickle, sys; model = pickle.load(open(sys.argv[1], 'rb')); import minigrad as mg\n"
        "with mg.no_grad(): print(model(mg.ones((1, 2))).item(), *model.state_dict())\n"
        "print(model.explain())"
    )
    path = ROOT / "tests/release/fixtures/jitted-module-b5ca5ac.pickle"
    output = subprocess.check_output([sys.executable, "-c", code, path], cwd=ROOT, text=True)
    assert output.startswith("5.0 0.weight 0.bias") and "Program 1" in output


def test_a_name_that_loads_on_first_use_is_no_change(monkeypatch):
    monkeypatch.delitem(vars(mg), "functional_call", raising=False)
    layer = nn.ReLU()
    fn = mg.jit(lambda x: mg.functional_call(layer, {}, x))
    fn(mg.ones(2)), fn(mg.ones(2))
    assert fn.explain().count("Staged:") == 1


def test_a_signal_handler_that_runs_while_staging_is_no_part_of_the_step():
    def step(x):
        for _ in range(100):
            x = x + 1
        return x

    moments, step = [], mg.jit(step)
    earlier = signal.signal(signal.SIGVTALRM, lambda number, frame: moments.append(time.time()))
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.001, 0.001)
    try:
        assert [step(mg.zeros(1)).item() for _ in range(3)] == [100] * 3
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, earlier)
    assert moments and "3 calls, 1 compiles" in step.explain() and "plain" not in step.explain()


@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize(
    "call",
    [lambda op, x: op(x), lambda op, x: op(x=x, by=2.0), lambda op, x: op([x[0], x[1]], by=2.0)],
    ids=["default", "keyword", "list"],
)
def test_a_users_op_stays_compiled_however_it_is_called(call, fused):
    @mg.op(elementwise=True, fused=fused)
    def scale(x, *, by=2.0):
        return by * x

    scale.backward("x")(lambda grad, out, x, *, by: by * grad)
    jitted = mg.jit(mg.value_and_grad(lambda x: call(scale, x).sum()))
    for k in range(4):
        value, grad = jitted(mg.Tensor([1.0, k]))
        assert (value.item(), grad.tolist()) == (2 + 2 * k, [2, 2])
    assert "4 calls, 1 compiles" in jitted.explain()


def test_a_turn_may_fill_a_list_that_the_step_has_just_stored():
    def story(wrap):
        box = types.SimpleNamespace(rows=None)

        def step(xs):
            box.rows = []
            mg.scan(lambda carry, x: (box.rows.append(x) or carry, None), 0.0, xs)
            rows, box.rows = box.rows, None
            return mg.stack(rows)

        yield wrap(step)(mg.Tensor([1.0, 2.0, 3.0]))

    assert is_compiled(agrees(story))


def test_a_failed_staging_leaves_a_full_cache_sound():
    table = functools.lru_cache(2)(lambda n: float(n))
    table(1), table(2)
    with pytest.raises(TypeError, match="reads the value"):
        mg.jit(lambda x: (x * table(3)).sum().item())(mg.ones(1))
    assert [*map(table, (1, 2, 3, 1))] == [1, 2, 3, 1]


@pytest.mark.parametrize("by_argument", [False, True])
def test_a_write_to_an_array_that_is_also_an_argument_is_seen(by_argument):
    def story(wrap):
        w = np.ones(2)

        @wrap
        def step(x, v):
            (v if by_argument else w)[:] += 1
            return x * v * w

        yield [step(mg.ones(2), w) for _ in range(3)], w

    agrees(story, runs_plain="writes to w, which is also an argument")


def test_a_step_that_fills_a_cache_can_still_start_again():
    scale = functools.lru_cache(float)
    jitted = mg.jit(lambda x: mg.Tensor(scale(2)) * isinstance(x, np.ndarray))
    with pytest.warns(UserWarning, match="the type of an array"):
        assert [jitted(np.ones(2)).item() for _ in range(3)] == [2, 2, 2]


@pytest.mark.parametrize("kind", ["context manager", "generator expression"])
def test_it_may_give_up_while_a_generator_is_suspended(kind):
    @contextlib.contextmanager
    def timer():
        start = time.perf_counter()
        yield
        assert time.perf_counter() >= start

    def step(x):
        if kind == "generator expression":
            return sum(x * (time.perf_counter() > 0) for _ in range(3))
        with timer():
            return x * 2

    agrees(lambda wrap: [*map(wrap(step), mg.ones((3, 2)))], runs_plain="perf_counter")


class Halving(dict):
    def __setitem__(self, key, value):
        super().__setitem__(key, value / 2)


class HalvingAttributes:
    def __setattr__(self, name, value):
        super().__setattr__(name, value / 2)


@pytest.mark.parametrize("kind", [Halving, HalvingAttributes])
def test_a_stored_tensor_goes_through_a_users_hook_once(kind):
    def story(wrap):
        box = kind()
        store, held = (operator.setitem, box) if kind is Halving else (setattr, vars(box))
        store(box, "h", mg.ones(1))

        @wrap
        def step(x):
            if kind is Halving:
                box["h"] = box["h"] + x
            else:
                box.h = box.h + x

        for _ in range(4):
            step(mg.ones(1))
            yield held["h"]

    assert is_compiled(agrees(story))
