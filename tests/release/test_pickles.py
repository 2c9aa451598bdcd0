"""What a release pickled still opens, and goes on training as it would have there."""

import copy
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pytest

import minigrad as mg
from minigrad import nn, optim
from tests.release import pickled, surface
from tests.release.history import RELEASES

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture(params=RELEASES, ids=lambda commit: commit[:7])
def load(request):
    path = Path(__file__).parent / "fixtures" / f"pickles-{request.param[:7]}.zip"
    with zipfile.ZipFile(path) as archive, mg.use_kernels("numpy"):
        yield lambda name: pickle.loads(archive.read(f"{name}.pickle"))


def assert_same_figures(found, expected):
    assert list(found) == list(expected)
    for name in expected:
        np.testing.assert_allclose(found[name], expected[name], 1e-4, 1e-6, err_msg=name)


@pytest.mark.parametrize("name", pickled.RUNS)
def test_training_goes_on(load, name):
    run, (gradients, figures) = load(name), load(f"{name}.expected")
    np.testing.assert_equal(run.gradients(), gradients)
    twin = copy.deepcopy(run)
    assert_same_figures(run.train(run.step), figures)
    assert_same_figures(twin.train(twin.step), figures)


@pytest.mark.parametrize("name", ["Adam", "SGD-jitted"])
def test_training_goes_on_under_jit(load, name):
    pytest.importorskip("llvmlite")
    run = load(name)
    assert_same_figures(run.train(mg.jit(run.step)), load(f"{name}.expected")[1])


@pytest.mark.parametrize("name", [*pickled.OPTIMIZERS, *pickled.SCHEDULERS])
def test_its_state_dicts_fit_a_run_made_today(load, name):
    old, new = load(name), pickled.RUNS[name]()
    for part in ("model", "optimizer", "scheduler")[: 2 + bool(old.scheduler)]:
        getattr(new, part).load_state_dict(getattr(old, part).state_dict())
    new.loader = old.loader
    assert_same_figures(new.train(new.step), load(f"{name}.expected")[1])


def test_a_model_keeps_its_hooks_ties_and_modes(load):
    run = load("zoo")
    model, batch = run.model, next(iter(run.loader))
    assert repr(model) == repr(pickled.Zoo())
    assert model.head[-1].weight is model.embedding.weight and not model.signals[2].training
    run.step(*batch)
    model.handle.remove()
    run.step(*batch)
    assert len(model.seen) == pickled.STEPS + 1


def test_functions_and_classes_are_found_where_pickles_look(load):
    lost = []
    for name, content in load("names").items():
        try:
            if pickle.loads(content) is not surface.evaluate(name):
                lost.append(f"{name} unpickles as something else")
        except (ImportError, AttributeError) as error:
            lost.append(f"{name}: {error}")
    assert not lost, "\n".join(lost)


def test_every_released_kind_is_pickled(load):
    runs = [load(name) for name in pickled.RUNS]
    held = [part for run in runs for part in (*run.model.modules(), *run.loss_fn.modules())]
    held += [part for run in runs for part in (run.optimizer, run.scheduler)]
    bases = nn.Module, optim.Optimizer, optim.lr_scheduler.LRScheduler
    public = map(surface.evaluate, load("names"))
    kinds = {kind for kind in public if isinstance(kind, type) and issubclass(kind, bases)}
    assert kinds - set(map(type, held)) == set(bases)
