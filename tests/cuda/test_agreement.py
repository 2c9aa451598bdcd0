"""The card gives what the CPU gives, plain and jitted."""

import re
import warnings
from pathlib import Path

import numpy as np
import pytest

import minigrad as mg
from benchmarks import cases
from benchmarks.with_minigrad import make_step
from minigrad.autograd.op import Op
from minigrad.ops.formula_op import FormulaOp
from tests.compiler import random_graphs
from tests.compiler.test_agreement import with_gradients
from tests.cuda.card import checked_if, moved, real_name
from tests.nn.layer_cases import CASES, RANDOM_CASES, training
from tests.ops.samples import SAMPLES, variables

pytestmark = pytest.mark.filterwarnings("error:jit")
MANUAL = Path(__file__).parents[2] / "docs/reference/gpu.md"


def on_cpu(fn, *inputs):
    mg.manual_seed(0)
    with mg.use_kernels("numpy"):
        return fn(*inputs)


def assert_agree(found, expected, tolerance, name=""):
    for y, want in zip(found, expected, strict=True):
        assert y.device == "cuda", name
        np.testing.assert_allclose(y, want, tolerance, tolerance, err_msg=name, strict=True)


def sample(name, dtype):
    def fn(*inputs):
        return with_gradients(SAMPLES[name].fn)(*inputs)

    return fn, variables(SAMPLES[name].arrays(dtype))


@pytest.mark.parametrize("name", SAMPLES)
def test_every_op_and_its_gradients(name, monkeypatch):
    """What goes to the host on the way has to be in the manual's list."""
    on_host, run = set(), Op.run_on_card

    def noting(op, values, settings):
        if isinstance(op, FormulaOp) and op.is_builtin and all(map(np.size, values)):
            on_host.add(op.name)
        return run(op, values, settings)

    monkeypatch.setattr(Op, "run_on_card", noting)
    fn, inputs = sample(name, "float32")
    expected = on_cpu(fn, *inputs)
    mg.manual_seed(0)
    assert_agree(fn(*moved(inputs)), expected, 2e-5)
    section = MANUAL.read_text().partition("## What runs on the host")[2].partition("\n## ")[0]
    assert on_host <= set(re.findall(r"`(\w+)`", section))


def has_fixed_shapes(name):
    specs = [mg.Spec(x.shape, x.dtype) for x in SAMPLES[name].arrays()]
    try:
        return all(type(n) is int for n in mg.infer(SAMPLES[name].fn, *specs).shape)
    except (RuntimeError, NotImplementedError):
        return True


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 2e-5), ("float64", 1e-12)])
@pytest.mark.parametrize("part", range(10))
def test_every_op_and_its_gradients_under_jit(part, dtype, tolerance):
    """Samples are compiled together, which is quicker."""
    names = [name for name in [*SAMPLES][part::10] if has_fixed_shapes(name)]
    fns, inputs = zip(*(sample(name, dtype) for name in names))

    def together(inputs):
        return [fn(*each) for fn, each in zip(fns, inputs)]

    expected = on_cpu(together, inputs)
    mg.manual_seed(0)
    with checked_if(part == 0):
        found = mg.jit(together)(moved(inputs))
    for name, ys, wanted in zip(names, found, expected):
        assert_agree(ys, wanted, tolerance, name)


@pytest.mark.parametrize("case", [*CASES, *RANDOM_CASES], ids=lambda case: case.layer)
def test_every_layer_trains_alike(case):
    def run(device, wrap):
        layer, step = training(case)
        layer.to(device)
        inputs = [mg.Tensor(x, device=device) for x in case.inputs]
        losses = [step(*inputs)]
        step = wrap(step)
        losses += [step(*inputs) for _ in range(2)]
        return [*(loss.numpy() for loss in losses), *layer.state_dict().values()]

    expected = on_cpu(run, "cpu", lambda step: step)
    for y, want in zip(run("cuda", mg.jit), expected, strict=True):
        np.testing.assert_allclose(y, want, 1e-4, 1e-5, strict=True)


@pytest.mark.parametrize("first", range(0, 300, 20))
def test_random_graphs(first):
    seeds = range(first, first + 20)
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore", RuntimeWarning)
        fns, inputs, tolerances = zip(*on_cpu(lambda: [*map(random_graphs.draw, seeds)]))

        def together(inputs):
            return [fn(*each) for fn, each in zip(fns, inputs)]

        expected, plain = on_cpu(together, inputs), together(moved(inputs))
        with checked_if(first < 40):
            jitted = mg.jit(together)(moved(inputs))
    for found in plain, jitted:
        results = zip(seeds, found, expected, tolerances)
        assert [seed for seed, *case in results if not random_graphs.agree(*case)] == []


# On the simulator, the slowest of the models that `benchmarks.gpu` does not time get less data.
SMALLER = {
    "encoder": cases.encoder(4, 64, 0.0),
    "encoder-dropout": cases.encoder(4, 64, 0.1),
    "cnn-odd": cases.cnn(13, 13, 27, 5),
    "gru": cases.gru(16, 5),
}


@pytest.mark.parametrize("name", cases.MODELS)
def test_steps_of_each_benchmark_model(name):
    """One plain step, and then two jitted ones."""
    work = name if real_name() else SMALLER.get(name, name)
    step, batch = make_step(work)
    expected = on_cpu(lambda: [step(*batch).item() for _ in range(3)])
    step, batch = make_step(work, "cuda")
    mg.manual_seed(0)
    found = [fn(*batch).item() for fn in (step, *[mg.jit(step)] * 2)]
    np.testing.assert_allclose(found, expected, 2e-4)
