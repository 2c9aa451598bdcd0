"""A small run that has every kind of state: weights, buffers, moments, a schedule, randomness.

`python -m tests.training.runs MAKER PATH MOMENT COUNT` runs the function MAKER's, and sends itself
SIGKILL the COUNTth time that it comes to MOMENT.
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


class Augmented(data.TensorDataset):
    def __getitem__(self, index):
        image, label = super().__getitem__(index)
        return mg.roll(image, mg.randint(2).item(), -1) + mg.randn((6, 6), "float32") / 10, label


def make_full_run(seed=0, **changes):
    """A run with every option. It is best after epoch 4, and stops after epoch 6 of 8."""
    run = make_run(seed, epochs=8, scheduler=None)
    images, labels = run["validation"]
    run["loader"] = data.DataLoader(Augmented(images, labels), batch_size=8, shuffle=True)
    run["scheduler"] = optim.lr_scheduler.OneCycleLR(run["optimizer"], 0.3, 8 * BATCHES)
    metrics = {"top": lambda output, target: output.max(axis=1).mean()}
    options = {"metrics": metrics, "patience": 2, "clip_norm": 1.0, "scheduler_interval": "batch"}
    return {**run, **options, **changes}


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
    die_at(sys.argv[3], int(sys.argv[4]))
    mg.fit(**globals()[sys.argv[1]](), checkpoint=sys.argv[2], resume=True)
