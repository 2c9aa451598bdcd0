from functools import partial

import numpy as np
import pytest

import minigrad as mg
from minigrad.optim.lr_scheduler import CosineAnnealingLR, StepLR

EPOCHS = np.arange(12)
SCHEDULES = [
    (partial(StepLR, step_size=3, gamma=0.5), lambda lr: lr * 0.5 ** (EPOCHS // 3)),
    (
        partial(CosineAnnealingLR, T_max=8 / 2, eta_min=0.1),
        lambda lr: 0.1 + (lr - 0.1) * (1 + np.cos(np.pi * EPOCHS / 4)) / 2,
    ),
]


def optimizer():
    return mg.optim.SGD([{"params": mg.ones(1)}, {"params": mg.ones(1), "lr": 3.0}], lr=1.0)


def rates(schedule, epochs):
    seen = []
    for _ in range(epochs):
        seen.append([group["lr"] for group in schedule.optimizer.param_groups])
        assert schedule.get_last_lr() == seen[-1]
        schedule.step()
    return seen


@pytest.mark.parametrize(("make", "formula"), SCHEDULES)
def test_follows_its_formula(make, formula):
    np.testing.assert_allclose(np.transpose(rates(make(optimizer()), 12)), [formula(1), formula(3)])


@pytest.mark.parametrize("make", [make for make, _ in SCHEDULES])
def test_resumes(make):
    first, second = make(optimizer()), make(optimizer())
    rates(first, 3)
    snapshot, options = first.state_dict(), first.optimizer.state_dict()
    expected = rates(first, 5)
    second.optimizer.load_state_dict(options)
    second.load_state_dict(snapshot)
    assert rates(second, 5) == expected


def test_bad_arguments():
    with pytest.raises(TypeError, match="expected an optimiser"):
        StepLR([mg.ones(1)], 1)
    with pytest.raises(ValueError, match="step_size"):
        StepLR(optimizer(), 0)
    with pytest.raises(ValueError, match="initial_lr"):
        CosineAnnealingLR(optimizer(), 5, last_epoch=2)
    with pytest.raises(ValueError, match="another schedule"):
        CosineAnnealingLR(optimizer(), 5).load_state_dict(StepLR(optimizer(), 1).state_dict())
