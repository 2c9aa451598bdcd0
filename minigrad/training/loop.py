"""`fit`: the usual training loop, with its measurements and checkpoints."""

from __future__ import annotations

import math
import os
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from minigrad.autograd.context import override
from minigrad.autograd.tensor import Tensor
from minigrad.frontend.grad_mode import no_grad
from minigrad.nn import Module
from minigrad.optim import Optimizer
from minigrad.training import arguments
from minigrad.training.checkpoint import Checkpoint, Scheduler
from minigrad.training.counting import StepCounter
from minigrad.training.history import History
from minigrad.training.metrics import Tally
from minigrad.training.progress import Progress
from minigrad.transforms.tape import Tape

Loss = Callable[[Any, Any], Tensor]


def fit(
    model: Module,
    loader: Iterable[Any],
    loss_fn: Loss,
    optimizer: Optimizer,
    epochs: int = 10,
    validation: Iterable[Any] | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    resume: bool = False,
    *,
    scheduler: Scheduler | None = None,
    progress: bool = True,
) -> History:
    """Train `model` to lower `loss_fn(model(*inputs), target)` on batches `(*inputs, target)`.

    After each epoch it measures `validation` (a tuple of arrays, or a loader), steps `scheduler`
    and writes `checkpoint`. With `resume` it carries on from that file, if there is one, until
    `epochs` are done in all. A loss or a weight that is not finite raises FloatingPointError.

    >>> from minigrad import data, nn, optim
    >>> train, test = data.load_digits()
    >>> model = nn.Sequential(nn.Flatten(), nn.Linear(64, 10))
    >>> loader = data.DataLoader(train, batch_size=64, shuffle=True)
    >>> optimizer = optim.Adam(model.parameters(), lr=0.03)
    >>> history = mg.fit(model, loader, nn.CrossEntropyLoss(), optimizer, 5, validation=test)
    >>> history.val_accuracy[-1] > 0.9
    True
    """
    arguments.check_run(model, loss_fn, optimizer, scheduler, epochs)
    arguments.check_loader("loader", loader, epochs)
    validation = arguments.as_validation_loader(validation, loader, epochs)
    history, file, display = History(), None, Progress(epochs, progress)
    if checkpoint is not None:
        file = Checkpoint(Path(checkpoint).expanduser(), model, optimizer, scheduler)
        history = file.begin(resume, epochs)
    elif resume:
        raise ValueError("fit: resume=True needs the path of a checkpoint, but none was given.")
    if history:
        display.say(f"resuming {checkpoint}: {len(history)} of {epochs} epochs are done")

    counter = StepCounter(history.notes)
    finite = _finite_entries(model)  # a buffer such as an attention mask may hold -inf by design
    for epoch in range(len(history) + 1, epochs + 1):
        lr, train, held_out = optimizer.param_groups[0]["lr"], Tally(loss_fn), Tally(loss_fn)
        _lay_out_as_saved(model)
        try:
            with _in_mode(model, training=True), display.bar(loader, epoch, train) as batches:
                start = time.perf_counter()
                flops = _train(model, batches, loss_fn, optimizer, train, counter)
                seconds = time.perf_counter() - start
            if spoilt := finite - _finite_entries(model):
                raise _NotFinite(f"{min(spoilt)} is no longer finite at the end")
            if validation is not None:
                _validate(model, validation, loss_fn, held_out)
        except _NotFinite as cause:
            raise FloatingPointError(_why_stopped(cause, epoch, checkpoint)) from None
        history._add_epoch(
            loss=train.loss,
            accuracy=train.accuracy,
            val_loss=None if validation is None else held_out.loss,
            val_accuracy=held_out.accuracy,
            lr=float(lr),
            flops=flops,
            seconds=seconds,
        )
        if scheduler is not None:
            scheduler.step()
        if file is not None:
            file.save(history)
        display.report(history)
    for note in history.notes:
        display.say(f"the FLOP count is inaccurate: {note}")
    return history


def _train(
    model: Module,
    batches: Iterable[Any],
    loss_fn: Loss,
    optimizer: Optimizer,
    tally: Tally,
    counter: StepCounter,
) -> int:
    """One epoch of steps. Returns their FLOPs."""
    flops = 0
    with override(grad_enabled=True):
        for number, batch in enumerate(batches, 1):
            *inputs, target = arguments.as_batch(batch)
            optimizer.zero_grad()
            with Tape() as tape:  # a frozen layer's work would otherwise go unrecorded
                output = model(*inputs)
                loss = loss_fn(output, target)
            tally.add(_finite_value(loss, "loss", number), output, target)
            loss.backward()
            optimizer.step()
            flops += counter.flops(tape, loss)
    arguments.check_not_empty("loader", tally.batches)
    return flops


def _validate(model: Module, batches: Iterable[Any], loss_fn: Loss, tally: Tally) -> None:
    with _in_mode(model, training=False), no_grad():
        for number, batch in enumerate(batches, 1):
            *inputs, target = arguments.as_batch(batch)
            output = model(*inputs)
            loss = loss_fn(output, target)
            tally.add(_finite_value(loss, "validation loss", number), output, target)
    arguments.check_not_empty("validation", tally.batches)


@contextmanager
def _in_mode(model: Module, training: bool) -> Iterator[None]:
    """Switch the model for a block, and then give each layer back the mode that it had."""
    before = [(module, module.training) for module in model.modules()]
    if not (training and model.training):  # else `backbone.eval()` is the user's choice, and holds
        model.train(training)
    try:
        yield
    finally:
        for module, was_training in before:
            module.training = was_training


def _lay_out_as_saved(model: Module) -> None:
    """A transposed array comes back from a checkpoint in C order, and BLAS rounds the two apart."""
    for tensor in (*model.parameters(), *model.buffers()):
        if not tensor.data.flags.c_contiguous:
            tensor.data = tensor.data.copy("C")


class _NotFinite(Exception):
    """Says what stopped being finite. `fit` adds when, and what is left."""


def _finite_value(loss: Tensor, name: str, batch: int) -> float:
    arguments.check_loss(loss)
    value: float = loss.item()
    if not math.isfinite(value):
        raise _NotFinite(f"the {name} is {value}, which is not finite, in batch {batch}")
    return value


def _finite_entries(model: Module) -> set[str]:
    entries = (*model.named_parameters(), *model.named_buffers())
    return {name for name, tensor in entries if np.isfinite(tensor.data).all()}


def _why_stopped(cause: _NotFinite, epoch: int, checkpoint: object) -> str:
    left = f" {checkpoint} still holds epoch {epoch - 1}." if checkpoint and epoch > 1 else ""
    return (
        f"fit: {cause} of epoch {epoch}.{left} Lower the learning rate or check the data; "
        "`with mg.detect_anomaly():` finds the op that made a NaN."
    )
