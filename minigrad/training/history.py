"""History: what `fit` measured, epoch by epoch."""

import math
from dataclasses import dataclass, field
from typing import Any


@dataclass
class History:
    """Lists with one entry per epoch. A list stays empty if its figure was never measured.

    - `loss`, `accuracy`: means over the training batches, each as the model stood when it came.
    - `val_loss`, `val_accuracy`: on the validation data, after the epoch.
    - `metrics`: a dict of such lists, under each name given to `fit` and under "val_" + name.
    - `lr`: the learning rate of the optimiser's first group, as the epoch began.
    - `flops`, `seconds`: spent on the epoch's training steps; validation is in neither.

    `notes` is not per epoch. It gives the reasons, if any, why `flops` may be wrong.
    """

    loss: list[float] = field(default_factory=list)
    accuracy: list[float] = field(default_factory=list)
    val_loss: list[float] = field(default_factory=list)
    val_accuracy: list[float] = field(default_factory=list)
    lr: list[float] = field(default_factory=list)
    flops: list[int] = field(default_factory=list)
    seconds: list[float] = field(default_factory=list, compare=False)
    notes: list[str] = field(default_factory=list)
    metrics: dict[str, list[float]] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.loss)

    def _add_epoch(self, metrics: dict[str, float], **figures: float | None) -> None:
        """A figure that only some epochs have is NaN in the others, so the lists stay in step."""
        done = len(self)
        columns = [(getattr(self, name), figure) for name, figure in figures.items()]
        for name in {**self.metrics, **metrics}:
            columns.append((self.metrics.setdefault(name, []), metrics.get(name)))
        for column, figure in columns:
            if column or figure is not None:
                column += [math.nan] * (done - len(column))
                column.append(math.nan if figure is None else figure)

    def _describe_epoch(self) -> str:
        """The latest epoch's figures, in a line."""
        forms = "loss {:#.4g}", "acc {:.1%}", "val loss {:#.4g}", "val acc {:.1%}"
        columns = self.loss, self.accuracy, self.val_loss, self.val_accuracy
        parts = [form.format(column[-1]) for form, column in zip(forms, columns) if column]
        parts += [f"{name} {column[-1]:#.4g}" for name, column in self.metrics.items()]
        return "  ".join(parts)

    def plot(self) -> Any:
        """The curves of loss and accuracy. Needs matplotlib."""
        from minigrad.viz.plots import plot_history

        return plot_history(self)

    def __repr__(self) -> str:
        if not self.loss:
            return "<History of 0 epochs>"
        return (
            f"<History of {len(self)} epoch{'s' * (len(self) > 1)}: {self._describe_epoch()}  "
            f"{sum(self.flops):.3g} FLOPs in {sum(self.seconds):.1f} s>"
        )
