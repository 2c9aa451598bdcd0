"""Each schedule beside PyTorch's: arguments, rates, momenta and state."""

import inspect

import numpy as np
import pytest

import minigrad as mg
from tests.optim.schedule_cases import SCHEDULES, follow, two_groups

torch = pytest.importorskip("torch")
FLAGS = {"_is_initial", "_get_lr_called_within_step"}  # false whenever PyTorch is not in a step


def both(name, optimizer="SGD"):
    return [
        SCHEDULES[name](
            library.optim.lr_scheduler, two_groups(library.optim, library.ones, optimizer)
        )
        for library in (mg, torch)
    ]


@pytest.mark.parametrize("optimizer", ["SGD", "Adam"])
@pytest.mark.parametrize("name", [name for name in SCHEDULES if name != "nested"])
def test_rates_momenta_and_keys(name, optimizer):
    """Not of a nested SequentialLR, which in PyTorch reaches its milestones a step early."""
    ours, theirs = both(name, optimizer)
    np.testing.assert_allclose(follow(ours, range(12)), follow(theirs, range(12)), 1e-9, 1e-15)
    assert ours.state_dict().keys() == theirs.state_dict().keys() - FLAGS


@pytest.mark.parametrize("name", SCHEDULES)
def test_goes_on_from_pytorchs_state(name):
    ours, theirs = both(name)
    follow(theirs, range(4))
    ours.optimizer.load_state_dict(theirs.optimizer.state_dict())
    ours.load_state_dict(theirs.state_dict())
    rest = range(4, 12)
    np.testing.assert_allclose(follow(ours, rest), follow(theirs, rest), 1e-9, 1e-15)


@pytest.mark.parametrize(
    ("name", "args"),
    [
        *[("MultiStepLR", ([2, 3, 5],)), ("ExponentialLR", (0.5,)), ("LinearLR", ())],
        *[("LambdaLR", (lambda n: 1 + n,)), ("OneCycleLR", (1.0, 12))],
    ],
)
def test_last_epoch(name, args):
    seen = []
    for library in mg, torch:
        make, sgd = (
            getattr(library.optim.lr_scheduler, name),
            two_groups(library.optim, library.ones),
        )
        follow(make(sgd, *args), range(3))
        seen.append(follow(make(sgd, *args, last_epoch=2), range(4)))
    np.testing.assert_allclose(*seen, 1e-9)


@pytest.mark.parametrize("name", mg.optim.lr_scheduler.__all__)
def test_arguments_have_the_same_order_and_defaults(name):
    ours, theirs = (
        [(p.name, p.default) for p in inspect.signature(getattr(module, name)).parameters.values()]
        for module in (mg.optim.lr_scheduler, torch.optim.lr_scheduler)
    )
    assert ours == theirs
