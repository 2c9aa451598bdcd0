"""Reading the arguments of `fit` and its kin, so that a mistake shows before training is lost."""

import numbers
from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from typing import Any

from minigrad.data import Dataset
from minigrad.data.datasets import is_array
from minigrad.data.loader import EvenLoader
from minigrad.frontend import check_choice, expect, leaves, read_int, require, warn_user
from minigrad.nn import Module
from minigrad.optim import Optimizer
from minigrad.optim.lr_scheduler import OneCycleLR, ReduceLROnPlateau
from minigrad.optim.lr_scheduler.sequential import turns


def check_model(caller: str, model: object) -> None:
    expect(caller, isinstance(model, Module), "an nn.Module as the model", model)


def check_scoring(caller: str, loss_fn: object, metrics: Any) -> None:
    expect(caller, _is_function(loss_fn), "a loss such as nn.CrossEntropyLoss()", loss_fn)
    if metrics is None:
        return
    wanted = 'metrics such as {"mae": nn.L1Loss()}, each a function of the output and the target'
    expect(caller, isinstance(metrics, Mapping), wanted, metrics)
    for name, fn in metrics.items():
        expect(caller, isinstance(name, str) and _is_function(fn), wanted, metrics)
    if taken := metrics.keys() & {"loss", *(f"val_{name}" for name in metrics)}:
        raise ValueError(f"{caller}: the name {min(taken)!r} is taken. Rename that metric.")


def check_optimizer(model: Module, optimizer: Optimizer, clip_norm: Any) -> None:
    wanted = "an optimiser such as optim.Adam(model.parameters())"
    expect("fit", isinstance(optimizer, Optimizer), wanted, optimizer)
    trained = {id(tensor) for group in optimizer.param_groups for tensor in group["params"]}
    if not any(id(tensor) in trained and tensor.requires_grad for tensor in model.parameters()):
        raise ValueError(
            "fit: the optimiser holds no trainable parameter of this model, so nothing would be "
            "learnt. If the model was made anew, make the optimiser anew too."
        )
    if clip_norm is not None:
        is_number = isinstance(clip_norm, numbers.Real) and not isinstance(clip_norm, bool)
        expect("fit", is_number, "a number as clip_norm", clip_norm)
        require("fit", float(clip_norm) > 0, "clip_norm", "above 0, or None", clip_norm)


def check_scheduler(scheduler: object, interval: object, optimizer: Any, validates: bool) -> None:
    if scheduler is not None and not hasattr(scheduler, "step"):
        raise TypeError(f"fit: expected a scheduler from optim.lr_scheduler, got {scheduler!r}.")
    if getattr(scheduler, "optimizer", optimizer) is not optimizer:
        raise ValueError("fit: the scheduler belongs to another optimiser. Make it from this one.")
    check_choice("fit", "scheduler_interval", interval, ("epoch", "batch", None))
    if interval == "batch" and scheduler is None:
        raise ValueError('fit: scheduler_interval="batch" needs a scheduler, but none was given.')
    has_loss = validates and interval != "batch"
    if isinstance(scheduler, ReduceLROnPlateau) and not (has_loss and scheduler.mode == "min"):
        raise ValueError(
            "fit: ReduceLROnPlateau is given each epoch's validation loss, so it needs "
            'validation=, mode="min" and scheduler_interval="epoch".'
        )


def choose_interval(scheduler: Any, epochs: int, loader: Iterable[Any]) -> str:
    """By "batch" for a schedule with a OneCycleLR that counts batches, else by "epoch"."""
    batches = len(loader) if isinstance(loader, Sized) else 1
    parts = turns(scheduler)
    start, last = parts[-1]
    steps = start + getattr(last, "total_steps", getattr(last, "T_max", 0))
    is_long = steps > epochs + 1  # a spare step is a common habit
    mend = 'Give it the right length, or pass scheduler_interval="batch" or "epoch".'
    sizes = f"the schedule has {steps} steps, and the run {epochs} epochs of {batches} batches"
    cycle = next((part for _, part in parts[::-1] if isinstance(part, OneCycleLR)), None)
    if cycle and (cycle.steps_per_epoch or 1 + is_long) > 1:
        if isinstance(loader, Sized) and (cycle.steps_per_epoch or 0) > batches + 1:
            warn_user(f"fit: {sizes}, not of {cycle.steps_per_epoch}, so it will not end. {mend}")
        if steps >= epochs * batches or cycle is not last:  # only a cycle can run out
            return "batch"
        if cycle.steps_per_epoch or steps >= epochs * (batches - 1):
            raise ValueError(f"fit: {sizes}. {mend}")
    if is_long and (cycle or steps == epochs * batches):
        warn_user(f"fit: {sizes}. It is stepped by epoch, so it will not end. {mend}")
    return "epoch"


def check_length(epochs: object, patience: object, on_epoch: object, validates: bool) -> None:
    """The arguments that say when a run ends."""
    read_int("fit", "epochs", epochs, 0)
    if patience is not None:
        read_int("fit", "patience", patience, 1)
        if not validates:
            raise ValueError("fit: patience follows the validation loss, so it needs validation=.")
    if on_epoch is not None and not _is_function(on_epoch):
        raise TypeError(f"fit: expected a function of the history as on_epoch, got {on_epoch!r}.")


def _is_function(value: object) -> bool:
    return callable(value) and not isinstance(value, type)


def as_loader(
    name: str, data: Any, batch_size: int, epochs: int = 1, shuffle: bool = False
) -> Iterable[Any]:
    """Batches of `(*inputs, target)`: `data` itself, or a DataLoader over arrays or a data set."""
    if _are_columns(data):
        data = EvenLoader(as_batch(name, tuple(data)), batch_size, shuffle)
    elif _is_dataset(data):
        data = EvenLoader(data, batch_size, shuffle)
    if is_array(data) or isinstance(data, (Mapping, str)) or not isinstance(data, Iterable):
        raise TypeError(
            f"{name} is of type {type(data).__name__}. Expected a tuple (inputs, targets), a data "
            "set, or batches such as those of a data.DataLoader."
        )
    if isinstance(data, Iterator) and epochs > 1:
        mend = "Pass a DataLoader, a list, or an object with an __iter__ method."
        raise TypeError(f"{name} is an iterator, which would be used up after one epoch. {mend}")
    if isinstance(data, Sized):
        check_not_empty(name, len(data))
    return data


def as_inputs(name: str, data: Any, batch_size: int) -> Iterable[Any]:
    """Batches of inputs. A list holds batches, unless it is a nested list of numbers."""
    if isinstance(data, list) and all(isinstance(x, numbers.Real) for x in leaves(data)):
        data = (data,)
    is_tuple = isinstance(data, tuple) and not all(isinstance(item, tuple) for item in data)
    if is_tuple or is_array(data) or isinstance(data, Mapping) or _is_dataset(data):
        return EvenLoader(data, batch_size)
    if isinstance(data, str) or not isinstance(data, Iterable):
        raise TypeError(f"{name} is of type {type(data).__name__}. Expected an array or a loader.")
    return data


def check_not_empty(name: str, count: int) -> None:
    if count == 0:
        raise ValueError(
            f"{name} gives no batches. Is the data empty, or less than a batch with drop_last?"
        )


def as_batch(name: str, batch: object) -> Sequence[Any]:
    if not isinstance(batch, (tuple, list)) or len(batch) < 2:
        came = f"{len(batch)} items" if isinstance(batch, (tuple, list)) else type(batch).__name__
        mend = "To train on reconstruction, pass (inputs, inputs)."
        if isinstance(batch, Mapping):
            mend = "Each of the two may be a dict; a collate_fn can split the batch."
        raise TypeError(f"{name}: expected data as (inputs, targets), got {came}. {mend}")
    return batch


def _are_columns(data: object) -> bool:
    """Whether this is `(inputs, targets)` and not a sequence of such batches."""
    has_dict = isinstance(data, tuple) and any(isinstance(item, Mapping) for item in data)
    return has_dict or (isinstance(data, (tuple, list)) and any(map(is_array, data)))


def _is_dataset(data: object) -> bool:
    """Whether it gives examples by their index. What has `__iter__` is taken to give batches."""
    is_indexed = isinstance(data, Sized) and hasattr(data, "__getitem__")
    return is_indexed and (isinstance(data, Dataset) or not isinstance(data, Iterable))
