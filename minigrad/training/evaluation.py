"""`evaluate` and `predict`: running a model over data without training it."""

import inspect
from collections.abc import Sequence
from typing import Any

import numpy as np

from minigrad.engine import as_tensor
from minigrad.frontend import map_leaves, no_grad
from minigrad.nn import Module
from minigrad.training import arguments
from minigrad.training.metrics import Meter, Metrics
from minigrad.training.passes import in_mode, run_batches
from minigrad.training.steps import Loss, forward_pass

BATCH_SIZE = 256


def evaluate(
    model: Module, data: Any, loss_fn: Loss, *, metrics: Metrics | None = None
) -> dict[str, float]:
    """The "loss" over `data` in eval mode, a classifier's "accuracy", and each of `metrics`.

    `data` is a tuple of arrays, a data set or a loader. The figures are worked out as in `fit`.

    >>> metrics = {"mae": mg.nn.L1Loss()}
    >>> mg.evaluate(mg.nn.ReLU(), (np.ones(4), np.full(4, 3.0)), mg.nn.MSELoss(), metrics=metrics)
    {'loss': 4.0, 'mae': 2.0}
    """
    arguments.check_model("evaluate", model)
    arguments.check_scoring("evaluate", loss_fn, metrics)
    batches = arguments.as_loader("evaluate: data", data, BATCH_SIZE)
    step, meter = no_grad()(forward_pass(model, loss_fn)), Meter(loss_fn, metrics)
    run_batches("evaluate: data", model, False, step, batches, meter)
    accuracy = {} if meter.accuracy is None else {"accuracy": meter.accuracy}
    return {"loss": meter.loss, **accuracy, **meter.metrics}


def predict(model: Module, data: Any, batch_size: int = BATCH_SIZE) -> Any:
    """The model's outputs in eval mode, as a NumPy array; a tuple or dict of them stays one.

    `data` holds inputs only: an array, a tuple with one for each argument, a data set or a loader.

    >>> mg.predict(mg.nn.ReLU(), np.array([-1.0, 2.0, 3.0]), batch_size=2)
    array([0., 2., 3.])
    """
    arguments.check_model("predict", model)
    batches = arguments.as_inputs("predict: data", data, batch_size)

    @no_grad()
    def run() -> list[Any]:
        return [map_leaves(_rows, model(*_inputs(model, batch))) for batch in batches]

    outputs = in_mode(model, False, run)
    arguments.check_not_empty("predict: data", len(outputs))
    return map_leaves(lambda *parts: np.concatenate(parts), *outputs)


def _inputs(model: Module, batch: Any) -> Sequence[Any]:
    inputs = batch if isinstance(batch, (tuple, list)) else [batch]
    try:
        inspect.signature(model.forward).bind(*inputs)
    except TypeError as error:
        raise TypeError(
            f"predict: {type(model).__name__} cannot take a batch of {len(inputs)} inputs "
            f"({error}). Pass the inputs without their targets."
        ) from None
    return inputs


def _rows(output: Any) -> Any:
    return np.atleast_1d(as_tensor(output).data)  # `squeeze()` leaves a batch of one no axis
