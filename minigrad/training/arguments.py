"""What `fit` checks of its arguments, so that a mistake shows before any training is lost to it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence, Sized
from typing import Any

import numpy as np

from minigrad.autograd.tensor import Tensor
from minigrad.data import DataLoader
from minigrad.nn import Module
from minigrad.optim import Optimizer


def check_run(
    model: object, loss_fn: object, optimizer: object, scheduler: object, epochs: object
) -> None:
    if not isinstance(model, Module):
        raise TypeError(f"fit: expected an nn.Module as the model, got {type(model).__name__}.")
    if isinstance(loss_fn, type) or not callable(loss_fn):
        raise TypeError(f"fit: expected a loss such as nn.CrossEntropyLoss(), got {loss_fn!r}.")
    if not isinstance(optimizer, Optimizer):
        raise TypeError(
            f"fit: expected an optimiser such as optim.Adam(model.parameters()), got {optimizer!r}."
        )
    trained = {id(tensor) for group in optimizer.param_groups for tensor in group["params"]}
    if not any(id(tensor) in trained and tensor.requires_grad for tensor in model.parameters()):
        raise ValueError(
            "fit: the optimiser holds no trainable parameter of this model, so nothing would be "
            "learnt. If the model was made anew, make the optimiser anew too."
        )
    if scheduler is not None and not hasattr(scheduler, "step"):
        raise TypeError(f"fit: expected a scheduler from optim.lr_scheduler, got {scheduler!r}.")
    if getattr(scheduler, "optimizer", optimizer) is not optimizer:
        raise ValueError("fit: the scheduler belongs to another optimiser. Make it from this one.")
    if isinstance(epochs, bool) or not isinstance(epochs, (int, np.integer)):
        raise TypeError(f"fit: expected an int as epochs, got {epochs!r}.")
    if epochs < 0:
        raise ValueError(f"fit: expected 0 or more epochs, got {epochs}.")


def check_loader(name: str, loader: object, epochs: int) -> None:
    if _is_array(loader) or _are_arrays(loader) or not isinstance(loader, Iterable):
        raise TypeError(
            f"fit: expected batches as {name}, got {type(loader).__name__}. "
            "Pass data.DataLoader((inputs, targets), batch_size=64)."
        )
    if isinstance(loader, Iterator) and epochs > 1:
        raise TypeError(
            f"fit: {name} is an iterator, which would be used up after one epoch. "
            "Pass a DataLoader, a list, or an object with an __iter__ method."
        )
    if isinstance(loader, Sized):
        check_not_empty(name, len(loader))


def as_validation_loader(
    validation: Iterable[Any] | None, loader: object, epochs: int
) -> Iterable[Any] | None:
    if validation is None:
        return None
    if _are_arrays(validation):
        arrays = as_batch(tuple(validation))
        validation = DataLoader(arrays, getattr(loader, "batch_size", None) or 64)
    check_loader("validation", validation, epochs)
    return validation


def check_not_empty(name: str, count: int) -> None:
    if count == 0:
        raise ValueError(
            f"fit: {name} gives no batches. Is the data empty, or less than a batch with drop_last?"
        )


def as_batch(batch: object) -> Sequence[Any]:
    if not isinstance(batch, (tuple, list)) or len(batch) < 2:
        came = f"{len(batch)} items" if isinstance(batch, (tuple, list)) else type(batch).__name__
        raise TypeError(
            f"fit: expected data as (inputs, targets), got {came}. "
            "To train on reconstruction, pass (inputs, inputs)."
        )
    return batch


def check_loss(loss: object) -> None:
    if not isinstance(loss, Tensor):
        raise TypeError(f"fit: the loss function must return a Tensor, got {type(loss).__name__}.")
    if loss.size != 1:
        raise ValueError(
            f"fit: the loss function must return one number, got shape {loss.shape}. "
            'Take its .mean(), or leave out reduction="none".'
        )


def _is_array(value: object) -> bool:
    return isinstance(value, (np.ndarray, Tensor))


def _are_arrays(data: object) -> bool:
    """Whether this is `(inputs, targets)` and not a sequence of such batches."""
    return isinstance(data, (tuple, list)) and any(map(_is_array, data))
