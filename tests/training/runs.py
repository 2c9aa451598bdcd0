"""A small run that has every kind of state: weights, buffers, moments, a schedule, randomness.

`python -m tests.training.runs PATH MOMENT COUNT` runs it, and sends itself SIGKILL the COUNTth
time that it comes to MOMENT.
"""

import itertools
import os
import signal
import sys

import numpy as np

import minigrad as mg
from minigrad import data, nn, optim
from minigrad.ops.random import generator

EPOCHS, BATCHES = 4, 3


def make_model(width=4):
    return nn.Sequential(
        nn.Conv2d(1, width, 3, bias=False),
        nn.BatchNorm2d(width),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Dropout(0.3),
        nn.Linear(4 * width, 3),
    )


def make_run(seed=0, optimizer=optim.Adam, width=4, **changes):
    """The arguments of `fit`."""
    rng = np.random.default_rng(0)
    examples = rng.random((20, 1, 6, 6), np.float32), rng.integers(3, size=20)
    mg.manual_seed(seed)
    model = make_model(width)
    optimizer = optimizer(model.parameters(), lr=0.01)
    return {
        "model": model,
        "loader": data.DataLoader(examples, batch_size=8, shuffle=True),
        "loss_fn": nn.CrossEntropyLoss(),
        "optimizer": optimizer,
        "epochs": EPOCHS,
        "validation": examples,
        "scheduler": optim.lr_scheduler.CosineAnnealingLR(optimizer, EPOCHS),
        **changes,
    }


def everything(run):
    """All that a run's future depends on."""
    parts = {
        name: run[name].state_dict() for name in ("model", "optimizer", "scheduler") if run[name]
    }
    return {**parts, "random": generator().bit_generator.state}


def die_at(moment, count):
    owner, name = {
        "step": (optim.Adam, "step"),
        "writing": (os, "fsync"),
        "before rename": (os, "replace"),
        "after rename": (mg.training.atomic, "_sync_folder"),
    }[moment]
    original, calls = getattr(owner, name), itertools.count(1)

    def fatal(*args):
        if next(calls) == count:
            if moment == "writing":
                os.ftruncate(args[0], 1000)  # as if no more had been written yet
            os.kill(os.getpid(), signal.SIGKILL)
        return original(*args)

    setattr(owner, name, fatal)


if __name__ == "__main__":
    die_at(sys.argv[2], int(sys.argv[3]))
    mg.fit(**make_run(), checkpoint=sys.argv[1], resume=True)
