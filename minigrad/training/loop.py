"""`fit`: the usual training loop, with its measurements and checkpoints."""

import os
import time
from collections.abc import Callable, Iterable, Iterator, Sized
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal, NoReturn

import numpy as np

from minigrad._interrupts import with_cleanup
from minigrad.engine import Tensor, override
from minigrad.frontend import leaves, no_grad, recovering, require, warn_user
from minigrad.frontend.progress import Progress
from minigrad.nn import Module
from minigrad.optim import Optimizer
from minigrad.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau
from minigrad.training import arguments
from minigrad.training.checkpoint import Checkpoint, describe_data
from minigrad.training.compiling import CompiledWhenItPays
from minigrad.training.history import History
from minigrad.training.metrics import Meter, Metrics
from minigrad.training.passes import run_batches
from minigrad.training.steps import Loss, forward_pass, training_step
from minigrad.training.stopping import EarlyStopping

BATCH_SIZE = 64  # for data that comes without a loader


@recovering
def fit(
    model: Module,
    loader: Any,
    loss_fn: Loss,
    optimizer: Optimizer,
    epochs: int = 10,
    validation: Any = None,
    checkpoint: str | os.PathLike[str] | None = None,
    resume: bool = False,
    *,
    scheduler: LRScheduler | None = None,
    progress: bool = True,
    jit: bool | Literal["auto"] = "auto",
    metrics: Metrics | None = None,
    patience: int | None = None,
    clip_norm: float | None = None,
    on_epoch: Callable[[History], object] | None = None,
    scheduler_interval: Literal["epoch", "batch"] | None = None,
) -> History:
    """Train `model` to lower `loss_fn(model(*inputs), target)` on batches `(*inputs, target)`.

    After each epoch it measures `validation`, steps `scheduler`, calls `on_epoch(history)`, whose
    true result stops the run, and writes `checkpoint`. With `resume` it carries on from that file,
    if there is one, until `epochs` are done in all. With `patience` it stops after that many epochs
    without a better validation loss, and ends with the best weights. A loss or a weight that is not
    finite raises FloatingPointError. A step is compiled once that pays, or with `jit=True` at once.

    >>> from minigrad import data, nn, optim
    >>> train, test = data.load_digits()
    >>> model = nn.Sequential(nn.Flatten(), nn.Linear(64, 10))
    >>> loader = data.DataLoader(train, batch_size=64, shuffle=True)
    >>> optimizer = optim.Adam(model.parameters(), lr=0.03)
    >>> history = mg.fit(model, loader, nn.CrossEntropyLoss(), optimizer, 5, validation=test)
    >>> history.val_accuracy[-1] > 0.9
    True
    """
    arguments.check_model("fit", model)
    arguments.check_scoring("fit", loss_fn, metrics)
    arguments.check_optimizer(model, optimizer, clip_norm)
    arguments.check_scheduler(scheduler, scheduler_interval, optimizer, validation is not None)
    arguments.check_length(epochs, patience, on_epoch, validation is not None)
    require("fit", jit in (True, False, None, "auto"), "jit", '"auto", True or False', jit)
    loader = arguments.as_loader("fit: loader", loader, BATCH_SIZE, epochs, shuffle=True)
    if validation is not None:
        batch_size = getattr(loader, "batch_size", None) or BATCH_SIZE
        validation = arguments.as_loader("fit: validation", validation, batch_size, epochs)
    file = None
    if checkpoint is not None:
        path, data = Path(checkpoint).expanduser(), describe_data(loader, validation)
        file = Checkpoint(path, model, optimizer, scheduler, scheduler_interval, data)
    elif resume:
        raise ValueError("fit: resume=True needs the path of a checkpoint, but none was given.")
    say = Progress(progress).say

    def run() -> History:
        history, stopping = file.begin(resume, epochs) if file else (History(), EarlyStopping())
        if history:
            say(f"resuming {checkpoint}: {len(history)} of {epochs} epochs are done")
            stopping = stopping.resumed(history, model, patience, epochs)
        interval = file.interval if file else scheduler_interval  # a resumed run keeps its own
        interval = interval or arguments.choose_interval(scheduler, epochs, loader)
        updating = optimizer, clip_norm, scheduler, interval
        trainer = _Trainer(model, loss_fn, metrics, *updating, history, checkpoint)
        if jit:
            trainer.compile(file.counts if file else {}, is_asked_for=jit != "auto")
        while len(history) < epochs and not stopping.stopped:
            title = f"epoch {len(history) + 1:{len(str(epochs))}}/{epochs}"
            trainer.run_epoch(loader, validation, title, Progress(progress))
            if patience is not None:
                stopping.observe(history.val_loss[-1], model, patience)
            if on_epoch is not None and on_epoch(history):
                stopping.stopped = True
            if file is not None:
                file.save(history, stopping, interval)
            say(f"{title}  {history._describe_epoch()}  {history.seconds[-1]:.1f} s")
        if stopping.stopped:
            say(f"stopped early, after epoch {len(history)}")
        if stopping.best_weights is not None:
            model.load_state_dict(stopping.best_weights)
            say(f"the model has its best weights, of epoch {len(history) - stopping.waited}")
        for note in history.notes:
            say(f"the FLOP count is inaccurate: {note}")
        return history

    return run() if file is None else with_cleanup(run, file.lock.release)


@dataclass
class _Trainer:
    """Runs epochs, and adds their figures to `history`."""

    model: Module
    loss_fn: Loss
    metrics: Metrics | None
    optimizer: Optimizer
    clip_norm: float | None
    scheduler: LRScheduler | None
    scheduler_interval: str
    history: History
    checkpoint: object  # its path, or None

    def __post_init__(self) -> None:
        self.forward = forward_pass(self.model, self.loss_fn)
        self.training_step = training_step(self.forward, self.optimizer, self.clip_norm)
        self.validation_step = no_grad()(self.forward)
        self.finite = _finite_entries(self.model)  # an attention mask may hold -inf by design
        self.is_first_step = True

    def compile(self, counts: dict[str, dict[str, int]], is_asked_for: bool) -> None:
        for name, run in ("training_step", self.forward), ("validation_step", self.validation_step):
            step, waits = getattr(self, name), counts.setdefault(name, {})
            setattr(self, name, CompiledWhenItPays(step, run, waits, is_asked_for))

    def run_epoch(self, loader: Iterable[Any], validation: Any, title: str, bar: Progress) -> None:
        model, lr, self.flops = self.model, float(self.optimizer.param_groups[0]["lr"]), 0
        train, held_out = Meter(self.loss_fn, self.metrics), Meter(self.loss_fn, self.metrics)
        # A transposed array comes back from a checkpoint in C order, and BLAS rounds the two apart.
        for tensor in (*model.parameters(), *model.buffers()):
            if not tensor.data.flags.c_contiguous:
                tensor.data = tensor.data.copy("C")

        def batches() -> Iterator[Any]:
            bar.begin(title, len(loader) if isinstance(loader, Sized) else None)
            for batch in loader:
                yield batch
                bar.advance(1, lambda: f"loss {train.loss:#.4g}")

        with closing(bar), override(grad_enabled=True):
            start, stop = time.perf_counter(), partial(self._diverged, "the")
            run_batches("fit: loader", model, True, self._step, batches(), train, stop)
            seconds = time.perf_counter() - start
        if diverged := self.finite - _finite_entries(model):
            self._diverged(min(diverged), "is no longer finite at the end")
        if validation is not None:
            step, stop = self.validation_step, partial(self._diverged, "the validation")
            run_batches("fit: validation", model, False, step, validation, held_out, stop)
        metrics = train.metrics | {f"val_{name}": x for name, x in held_out.metrics.items()}
        losses = {"loss": train.loss, "val_loss": None if validation is None else held_out.loss}
        scores = losses | {"accuracy": train.accuracy, "val_accuracy": held_out.accuracy}
        self.history._add_epoch(metrics, **scores, lr=lr, flops=self.flops, seconds=seconds)
        if isinstance(self.scheduler, ReduceLROnPlateau):
            self.scheduler.step(held_out.loss)
        elif self.scheduler is not None and self.scheduler_interval == "epoch":
            self.scheduler.step()

    def _step(self, *batch: Any) -> tuple[Tensor, Any]:
        """A training step, and the bookkeeping round it."""
        loss, output, costs = self.training_step(*batch)
        for cost in costs:
            self.flops += sum(map(int, cost.flops))
            self.history.notes += [note for note in cost.notes if note not in self.history.notes]
        if self.scheduler is not None and self.scheduler_interval == "batch":
            self.scheduler.step()
        if self.is_first_step:
            self.is_first_step = False
            _warn_of_float64(self.model, batch[:-1], output)
        return loss, output

    def _diverged(self, subject: str, cause: str) -> NoReturn:
        done = len(self.history)
        left = f" {self.checkpoint} still holds epoch {done}." if self.checkpoint and done else ""
        raise FloatingPointError(
            f"fit: {subject} {cause} of epoch {done + 1}.{left} Lower the learning rate or check "
            "the data; `with mg.detect_anomaly():` finds the op that made a NaN."
        )


def _warn_of_float64(model: Module, inputs: object, output: object) -> None:
    def holds(tree: object, dtype: type) -> bool:
        return any(getattr(leaf, "dtype", None) == np.dtype(dtype) for leaf in leaves(tree))

    weights = list(model.parameters())
    if holds(inputs, np.float64) and holds(output, np.float64) and holds(weights, np.float32):
        warn_user(
            "fit: float64 inputs meet float32 weights, so the model computes in float64, which "
            'takes about twice as long. Convert the inputs with .astype("float32").'
        )


def _finite_entries(model: Module) -> set[str]:
    entries = (*model.named_parameters(), *model.named_buffers())
    return {name for name, tensor in entries if np.isfinite(tensor.data).all()}
