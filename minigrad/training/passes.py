"""One pass over batches, in training or in eval mode."""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import chain
from typing import Any

from minigrad._interrupts import Result, with_cleanup
from minigrad.autograd.device import CARD_ARRAYS
from minigrad.engine import AnyOp, Interpreter, Settings, Tensor, as_tensor
from minigrad.frontend import map_leaves, no_grad, recovering
from minigrad.nn import Module
from minigrad.ops.finite import NotFinite
from minigrad.ops.nn.cross_entropy import LABEL_LOSSES
from minigrad.training import arguments
from minigrad.training.metrics import Meter
from minigrad.training.steps import Step, forward_pass
from minigrad.transforms.sandbox import sandbox


def in_mode(model: Module, training: bool, work: Callable[[], Result]) -> Result:
    """Switch the model for `work()`, and then give each layer back the mode that it had."""
    before = [(module, module.training) for module in model.modules()]

    def switched() -> Result:
        if not (training and model.training):  # else `backbone.eval()` is the user's, and holds
            model.train(training)
        return work()

    def restore() -> None:
        for module, was_training in before:
            module.training = was_training

    return with_cleanup(recovering(switched), restore)


def on_device_of(model: Module, batches: Iterable[Any]) -> Iterable[Any]:
    """The batches, with their Tensors moved to where the model's first parameter or buffer is."""
    first = next(chain(model.parameters(), model.buffers()), None) if CARD_ARRAYS else None
    if first is None:
        return batches
    move = partial(map_leaves, lambda x: x.to(first.device) if isinstance(x, Tensor) else x)
    return (move(batch) for batch in batches)


def run_batches(
    name: str,
    model: Module,
    training: bool,
    step: Step,
    batches: Iterable[Any],
    meter: Meter,
    on_not_finite: Callable[[str], object] | None = None,
) -> None:
    """Run `step` on each batch that has something to score, and add its results to `meter`.

    `on_not_finite` is told of such a loss in words, and is there to raise.
    """

    def run() -> int:
        number = 0
        for number, batch in enumerate(on_device_of(model, batches), 1):
            batch = arguments.as_batch(name, batch)
            if not (weight := meter.weight(batch)):
                continue
            try:
                loss, output = step(*batch)
                value = loss.item()
            except NotFinite as error:
                (value,), output = error.args, None
            if not math.isfinite(value):
                if _ignores_every_label(forward_pass(model, meter.loss_fn), batch):
                    continue
                if on_not_finite is not None:
                    on_not_finite(f"loss is {value}, which is not finite, in batch {number}")
            meter.add(batch, weight, value, output)
        return number

    arguments.check_not_empty(name, in_mode(model, training, run))
    if not meter.total_weight:
        raise ValueError(f"{name} has nothing to score: every label is ignored, or has no weight.")


class _LabelsLeft(Interpreter):
    """Notes for each op of a classification loss whether any of its labels counts."""

    def __init__(self) -> None:
        self.found: list[bool] = []

    def apply(self, op: AnyOp, inputs: Sequence[Any], settings: Settings) -> Any:
        if op in LABEL_LOSSES:
            self.found.append((as_tensor(inputs[-1]).data != settings["ignore_index"]).any())
        return super().apply(op, inputs, settings)


def _ignores_every_label(forward: Step, batch: Sequence[Any]) -> bool:
    """A Meter cannot see into a loss of the user's own, so a NaN from it is looked into."""
    with sandbox(), no_grad(), _LabelsLeft() as labels:
        forward(*batch)
    return bool(labels.found) and not any(labels.found)
