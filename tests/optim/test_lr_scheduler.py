import numpy as np
import pytest

import minigrad as mg
from minigrad.optim import lr_scheduler
from minigrad.optim.lr_scheduler import (
    CosineAnnealingLR,
    LambdaLR,
    LinearLR,
    MultiStepLR,
    OneCycleLR,
    ReduceLROnPlateau,
    SequentialLR,
    StepLR,
)
from tests.optim.schedule_cases import (
    DECAY,
    SCHEDULES,
    STEPS,
    WARM_UP,
    follow,
    sequence,
    two_groups,
)

N = np.arange(13)
FORMULAS = {
    "step": lambda lr: lr * 0.5 ** (N // 2),
    "cosine": lambda lr: 0.1 + (lr - 0.1) * (1 + np.cos(np.pi * N / 4)) / 2,
    "multi-step": lambda lr: lr * 0.5 ** (1 + (N >= 2) + 2 * (N >= 7)),
    "exponential": lambda lr: lr * 0.8**N,
    "warm-up": lambda lr: lr * np.interp(N, [0, 3], [0.1, 1]),
    "lambda": lambda lr: lr / (1 + N),
    "nested": lambda lr: lr * np.r_[0.1, 0.4, 0.8 ** N[:4], 1 / N[1:8]],
    "plateau": lambda lr: lr * 0.1 ** np.digitize(N, [4, 8, 10]),
}


def optimizer():
    return two_groups(mg.optim, mg.ones)


def made(name):
    return SCHEDULES[name](lr_scheduler, optimizer())


def test_the_table_has_every_schedule():
    names = {type(made(name)).__name__ for name in SCHEDULES}
    assert names == {*lr_scheduler.__all__} - {"LRScheduler"}


@pytest.mark.parametrize("name", FORMULAS)
def test_follows_its_formula(name):
    rates = np.array(follow(made(name), range(12)))[..., 0]
    np.testing.assert_allclose(rates.T, [FORMULAS[name](1), FORMULAS[name](3)])


def test_one_cycle_peaks_when_the_momentum_is_lowest():
    rates, momenta = np.array(follow(OneCycleLR(optimizer(), 2.0, 10), range(9)))[:, 0].T
    np.testing.assert_allclose(rates[[0, 2, 9]], [2 / 25, 2, 2 / 25e4])
    np.testing.assert_allclose(momenta[[0, 2, 9]], [0.95, 0.85, 0.95])


@pytest.mark.parametrize("done", [2, 7, 12])
@pytest.mark.parametrize("name", SCHEDULES)
def test_resumes_from_a_file(name, done, tmp_path):
    first, second = made(name), made(name)
    follow(first, range(done))
    mg.save({"schedule": first.state_dict(), "sgd": first.optimizer.state_dict()}, tmp_path / "s")
    saved = mg.load(tmp_path / "s")
    second.optimizer.load_state_dict(saved["sgd"])
    second.load_state_dict(saved["schedule"])
    assert follow(second, range(done, 12)) == follow(first, range(done, 12))


def test_a_sequence_takes_all_of_a_state_or_nothing():
    ours, other = (
        sequence([2], WARM_UP, then)(lr_scheduler, optimizer()) for then in (STEPS, DECAY)
    )
    follow(other, range(3))
    before = ours.state_dict()
    with pytest.raises(ValueError, match="another schedule"):
        ours.load_state_dict(other.state_dict())
    assert ours.state_dict() == before


def test_a_plateau_takes_a_loss_on_the_tape_and_a_later_group():
    schedule = ReduceLROnPlateau(optimizer(), patience=0, min_lr=0.2)
    schedule.optimizer.add_param_group({"params": mg.ones(1)})
    for _ in range(2):
        schedule.step(mg.ones(2, requires_grad=True).sum())
    assert schedule.get_last_lr() == pytest.approx([0.2, 0.3, 0.2])


ERRORS = [
    (TypeError, "expected an optimiser", lambda sgd: StepLR([mg.ones(1)], 1)),
    (ValueError, "step_size", lambda sgd: StepLR(sgd, 0)),
    (ValueError, "initial_lr", lambda sgd: CosineAnnealingLR(sgd, 5, last_epoch=2)),
    (ValueError, "another", lambda sgd: made("cosine").load_state_dict(made("step").state_dict())),
    (ValueError, "7.5", lambda sgd: MultiStepLR(sgd, [5.0, 7.5])),
    (ValueError, "start_factor", lambda sgd: LinearLR(sgd, 0)),
    (ValueError, "a list of 2", lambda sgd: LambdaLR(sgd, [abs])),
    (ValueError, "a function", lambda sgd: LambdaLR(sgd, 0.5)),
    (ValueError, "total_steps", lambda sgd: OneCycleLR(sgd, 1.0)),
    (ValueError, "all 3", lambda sgd: follow(OneCycleLR(sgd, 1.0, 3), range(4))),
    (ValueError, "'min' or 'max'", lambda sgd: ReduceLROnPlateau(sgd, "lowest")),
    (ValueError, "one fewer", lambda sgd: SequentialLR(sgd, [LinearLR(sgd)], [2])),
    (ValueError, "this optimiser", lambda sgd: SequentialLR(sgd, [made("step")], [])),
    (ValueError, "no metric", lambda sgd: SequentialLR(sgd, [ReduceLROnPlateau(sgd)], [])),
]


@pytest.mark.parametrize(("kind", "words", "call"), ERRORS, ids=[row[1] for row in ERRORS])
def test_bad_arguments(kind, words, call):
    with pytest.raises(kind, match=words):
        call(optimizer())
