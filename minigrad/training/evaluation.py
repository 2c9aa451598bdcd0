"""`evaluate` and `predict`: running a model over data without training it."""

import inspect
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from minigrad.engine import as_tensor
from minigrad.frontend import leaves, map_leaves, no_grad
from minigrad.nn import Module
from minigrad.training import arguments
from minigrad.training.metrics import Meter, Metrics
from minigrad.training.passes import in_mode, on_device_of, run_batches
from minigrad.training.steps import Loss, forward_pass
from minigrad.transforms.sandbox import sandbox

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

    def call(inputs: Sequence[Any]) -> Any:
        return map_leaves(lambda output: as_tensor(output).numpy(), model(*inputs))

    @no_grad()
    def run() -> Any:
        outputs, sizes = [], set()
        for batch in on_device_of(model, batches):
            outputs.append(call(inputs := _inputs(model, batch)))
            sizes.add(size := _rows(inputs))
        arguments.check_not_empty("predict: data", count := len(outputs))
        shapes = [part.shape for part in leaves(outputs[0])]
        is_clear = all(shape[:1] == (size,) and size not in shape[1:] for shape in shapes)
        if count > 1 and len(sizes) == 1 and size and not is_clear:
            # A batch of another size shows which axis holds the examples.
            rows = np.arange(size - 1 or 2) % size
            with sandbox(), suppress(ValueError):  # a model may take just one size
                outputs.append(call(map_leaves(lambda x: x[rows], inputs)))
                sizes.add(len(rows))
        return map_leaves(lambda *parts: _join(parts, count, len(sizes) > 1), *outputs)

    return in_mode(model, False, run)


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


def _rows(inputs: Sequence[Any]) -> int:
    """The length that all inputs share, or 0."""
    lengths = {len(x) if getattr(x, "ndim", 0) else 0 for x in leaves(inputs)}
    return lengths.pop() if len(lengths) == 1 else 0


def _join(parts: Sequence[Any], count: int, sizes_differ: bool) -> Any:
    """The first `count` of one output's `parts`, joined along the axis that follows the batch."""
    shapes = {part.shape for part in parts}
    if sizes_differ and len(shapes) == 1:
        if all(np.array_equal(part, parts[0], equal_nan=True) for part in parts):
            return parts[0].copy()  # it does not depend on the examples
    else:
        ndim = max(1, *map(len, shapes))
        for axis in range(ndim if sizes_differ else 1):
            # `squeeze()` takes the axis from a batch of one.
            whole = [part if part.ndim == ndim else np.expand_dims(part, axis) for part in parts]
            if len({part.shape[:axis] + part.shape[axis + 1 :] for part in whole}) == 1:
                return np.concatenate(whole[:count], axis)
    raise ValueError(
        f"predict: cannot join an output of shapes {sorted(shapes)}, as not just one of its axes "
        "follows the batch. Return a value for each example, or call the model on all the data."
    )
