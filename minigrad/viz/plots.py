"""The curves of a training run, and a Cost under the roofline. These need matplotlib."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from minigrad._interrupts import uninterrupted
from minigrad.viz import labels

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from minigrad.costs import Cost, Hardware
    from minigrad.training.history import History

MARKERS = "os^Dv<>p"  # one for each kind of op that the roofline names


def plot_history(history: History) -> Figure:
    """Loss and, if it was measured, accuracy against the epoch."""
    if not len(history):
        raise ValueError("plot: this History has no epochs yet.")
    panels = {"loss": (history.loss, history.val_loss)}
    if history.accuracy or history.val_accuracy:
        panels["accuracy"] = (history.accuracy, history.val_accuracy)
    figure, axes = _subplots(len(panels), (4.2 * len(panels), 3))
    for ax, (title, curves) in zip(axes, panels.items()):
        for label, colour, values in zip(("training", "validation"), ("C0", "C1"), curves):
            if values:
                ax.plot(range(1, len(values) + 1), values, ".-", color=colour, label=label)
        ax.set(xlabel="epoch", ylabel=title)
        ax.locator_params("x", integer=True, min_n_ticks=1)
        ax.legend(frameon=False)
    losses = [loss for loss in history.loss + history.val_loss if math.isfinite(loss)]
    if losses and 0 < 20 * min(losses) < max(losses):
        axes[0].set_yscale("log")
    if "accuracy" in panels:
        axes[1].yaxis.set_major_formatter(lambda share, _: f"{100 * share:g}%")
    return figure


def plot_roofline(cost: Cost, hardware: Hardware) -> Figure:
    """Each kind of op at its FLOPs per byte, and at the speed that the model predicts for it.

    An op lies below the roof by the time that it takes to start. Ops without arithmetic have no
    place on these axes; of the rest, the slowest are shown.
    """
    total = cost.seconds(hardware)
    peak, bandwidth = hardware.flops_per_second / 1e9, hardware.bytes_per_second / 1e9
    if math.inf in (peak, bandwidth):
        raise ValueError(f"plot: a roofline needs finite rates, got {hardware}.")
    parts = [(part.seconds(hardware), name, part) for name, part in cost.by_op.items()]
    parts = sorted((p for p in parts if p[2].flops and p[2].bytes), key=lambda p: -p[0])
    if not parts:
        raise ValueError("plot: this Cost has no arithmetic to place under the roofline.")

    figure, (ax,) = _subplots(1, (8, 3.6))
    ridge = peak / bandwidth
    intensities = [ridge]
    for marker, (seconds, name, part) in zip(MARKERS, parts):
        intensities.append(part.flops / part.bytes)
        label = f" {labels.printable(name)}: {seconds / total:.0%}"  # a leading _ would hide it
        ax.plot(intensities[-1], part.flops / seconds / 1e9, marker, ms=8, alpha=0.85, label=label)
    roof = np.array([min(intensities) / 3, ridge, max(intensities) * 4])
    ax.loglog(roof, np.minimum(peak, bandwidth * roof), color="0.5", zorder=1)
    ax.axvline(ridge, color="0.5", linestyle=":", linewidth=1)
    for text, shift, side in (("memory-bound", -6, "right"), ("compute-bound", 6, "left")):
        place = {"xycoords": ax.get_xaxis_transform(), "textcoords": "offset points"}
        ax.annotate(text, (ridge, 0), (shift, 5), ha=side, color="0.5", size=9, **place)
    doubt = " (the Cost is inaccurate)" if cost.inaccurate else ""
    ax.set(xlabel="FLOPs per byte moved", ylabel="predicted GFLOP/s", xlim=roof[::2])
    ax.set_title(f"{peak:,.4g} GFLOP/s, {bandwidth:,.4g} GB/s{doubt}", size=10)
    legend = figure.legend(loc="outside right upper", title="share of the time", frameon=False)
    for entry in legend.get_texts():
        entry.set_parse_math(False)
    return figure


def _subplots(n: int, size: tuple[float, float]) -> tuple[Figure, list[Any]]:
    try:
        with uninterrupted():
            import matplotlib.pyplot as plt
    except ImportError as error:
        raise ImportError("Plots need matplotlib: pip install matplotlib.") from error
    figure, axes = plt.subplots(1, n, figsize=size, layout="constrained", squeeze=False)
    if "inline" in plt.get_backend():  # a notebook shows what is returned, and would show it twice
        plt.close(figure)
    for ax in axes[0]:
        ax.spines[["top", "right"]].set_visible(False)
        ax.grid(alpha=0.2)
    return figure, list(axes[0])
