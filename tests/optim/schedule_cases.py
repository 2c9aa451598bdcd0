"""One table of schedules, written so that PyTorch can make each as it stands."""

import numpy as np

LOSSES = [5, 4, 3.9999, 4, 4.2, 3, 3, np.nan, 3, 3, 2.95, 3.5]  # one for each epoch


class Halving:
    """A schedule's function with a state of its own."""

    def __init__(self):
        self.factor = 2.0

    def __call__(self, epoch):
        self.factor /= 2
        return self.factor


def case(name, *args, **options):
    return lambda library, optimizer: getattr(library, name)(optimizer, *args, **options)


def sequence(milestones, *parts):
    def make(library, optimizer):
        return library.SequentialLR(optimizer, [p(library, optimizer) for p in parts], milestones)

    return make


WARM_UP, DECAY = case("LinearLR", 0.1, total_iters=3), case("ExponentialLR", 0.8)
COSINE, STEPS = case("CosineAnnealingLR", 4, 0.1), case("StepLR", 2, 0.5)
INVERSE, CYCLE = case("LambdaLR", lambda n: 1 / (1 + n)), case("OneCycleLR", 2.0, 12)
SCHEDULES = {
    "step": STEPS,
    "cosine": COSINE,
    "multi-step": case("MultiStepLR", [7, 0, 2, 7], 0.5),
    "exponential": DECAY,
    "warm-up": WARM_UP,
    "linear to zero": case("LinearLR", 1.0, 0.0, 8),
    "lambda": INVERSE,
    "lambda object": lambda library, sgd: library.LambdaLR(sgd, [Halving(), lambda n: n]),
    "warm-up, cosine": sequence([3], WARM_UP, COSINE),
    "four in turn": sequence([2, 5, 9], INVERSE, DECAY, WARM_UP, STEPS),
    "no first turn": sequence([0], WARM_UP, DECAY),
    "nested": sequence([6], sequence([2], WARM_UP, DECAY), INVERSE),
    "cycle, decay": sequence([6], CYCLE, DECAY),
    "one cycle": CYCLE,
    "linear cycle": case(
        "OneCycleLR", [1.0, 2.0], None, 3, 4, 0.4, "linear", True, [0.5, 0.6], 0.7
    ),
    "three phases": case(
        "OneCycleLR", 1.0, 12, cycle_momentum=False, div_factor=5, three_phase=True
    ),
    "plateau": case("ReduceLROnPlateau", patience=1),
    "plateau, max": case("ReduceLROnPlateau", "max", 0.5, 0, 0.1, "abs", 2, [0.3, 0.0]),
    "plateau, eps": case("ReduceLROnPlateau", "min", 0.5, 0, 0.3, min_lr=0.01, eps=0.2),
}


def two_groups(optim, ones, name="SGD"):
    return getattr(optim, name)([{"params": ones(1)}, {"params": ones(1), "lr": 3.0}], lr=1.0)


def follow(schedule, epochs):
    """The rate and the momentum of each group, before these epochs and after each."""
    groups, seen = schedule.optimizer.param_groups, []
    for epoch in [None, *epochs]:
        if epoch is not None:
            schedule.optimizer.step()
            schedule.step(*[LOSSES[epoch]] * hasattr(schedule, "patience"))
        assert schedule.get_last_lr() == [group["lr"] for group in groups]
        seen.append([(g["lr"], g["betas"][0] if "betas" in g else g["momentum"]) for g in groups])
    return seen
