"""ONNX for the ops of layers. Its images are always channels-first."""

from typing import Any

import numpy as np

from minigrad.engine import Size, is_open
from minigrad.export.arrays import count_to, pad
from minigrad.export.writer import CannotWrite, Wire, widened
from minigrad.kernels import Limits, Pairs, Window, smaller
from minigrad.ops.nn import conv_rules, pool_rules


def _moved(x: Wire, ndim: int, source: int, destination: int) -> Wire:
    axes = np.empty(range(ndim))  # Each has its own number as its size.
    return x.transpose(np.moveaxis(axes, source, destination).shape)


def _image(x: Wire, out: Wire, channels_first: bool) -> Wire:
    return _moved(x.cast(widened(out.dtype)), out.ndim, 1 if channels_first else -1, 1)


def _restored(y: Wire, out: Wire, channels_first: bool) -> Wire:
    return _moved(y, out.ndim, 1, 1 if channels_first else -1)


def _filters(weight: Wire, out: Wire, channels_first: bool) -> Wire:
    weight, last = weight.cast(widened(out.dtype)), out.ndim - 1
    return weight if channels_first else weight.transpose((last, last - 1, *range(last - 1)))


def _masked(y: Wire, mask: Wire | None) -> Wire:
    return y if mask is None else mask.cast(bool).Unsqueeze([1]).Where(y, 0)


def _fixed(what: str, *sizes: Size) -> list[int]:
    if any(map(is_open, sizes)):
        raise CannotWrite(f"ONNX fixes its {what}, which here depends on an open size")
    return [int(n) for n in sizes]


def _walk(window: Window) -> dict[str, list[int]]:
    return {"kernel_shape": _fixed("kernel", *window.size), "strides": list(window.stride)}


def _conv_walk(plan: conv_rules.Plan) -> dict[str, Any]:
    walk = _walk(plan.window) | {"dilations": list(plan.window.dilation)}
    return {**walk, "group": _fixed("groups", plan.groups)[0]}


def _padded(x: Wire, pairs: Pairs, value: float) -> Wire:
    return pad(x, ((0, 0), (0, 0), *pairs), value)


def _slack(window: Window) -> list[Size]:
    """On each axis, the cells of the padded input that lie beyond the last window."""
    return [
        n + sum(pair) - (outputs - 1) * stride - (size - 1) * dilation - 1
        for n, outputs, size, stride, dilation, pair in zip(*window)
    ]


def conv(out: Wire, *inputs: Any, plan: conv_rules.Plan, limits: Limits | None) -> Wire:
    (x, weight, bias, mask), window, first = inputs, plan.window, plan.channels_first
    x, pads = _image(x, out, first), [pair[side] for side in (0, 1) for pair in window.padding]
    if any(map(is_open, pads)):  # "SAME" with a stride, on images of any size
        x, pads = _padded(x, window.padding, 0), [0] * len(pads)
    parameters = [_filters(weight, out, first), *([] if bias is None else [bias.cast(x.dtype)])]
    y = x.Conv(*parameters, **_conv_walk(plan), pads=_fixed("padding", *pads))
    if limits is not None:
        y = y.Relu() if limits == (0, np.inf) else y.Clip(*limits)
    return _restored(_masked(y, mask), out, first)


def conv_transpose(
    out: Wire, y: Wire, weight: Wire, mask: Wire | None, *, plan: conv_rules.Plan
) -> Wire:
    window, first = plan.window, plan.channels_first
    y = _masked(_image(y, out, first), mask)
    x = y.ConvTranspose(_filters(weight, out, first), **_conv_walk(plan))
    # Runtimes limit `pads` and `output_padding`, but a Pad can crop and extend by any amount.
    edges = [(-low, extra - high) for (low, high), extra in zip(window.padding, _slack(window))]
    return _restored(_padded(x, tuple(edges), 0), out, first)


def _overhang(window: Window) -> Pairs:
    """How far `ceil_mode` pushes the last window beyond the padding."""
    if len(window.size) > 3:
        raise CannotWrite("runtimes pool over at most three axes, channels and batch included")
    pairs = []
    for slack, (n, outputs, size, stride, dilation, pair) in zip(_slack(window), zip(*window)):
        fits = outputs == (n + sum(pair) - (size - 1) * dilation - 1) // stride + 1
        pairs.append((0, 0 if fits else -smaller(slack, 0)))
    return tuple(pairs)


def max_pool(out: Wire, x: Wire, *, plan: pool_rules.Plan) -> Wire:
    window, x = plan.window, _image(x, out, plan.channels_first)
    x = _padded(x if x.dtype.kind == "f" else x.cast("f8"), window.padding, -np.inf)
    x = _padded(x, _overhang(window), -np.inf)
    walk = {**_walk(window), "dilations": list(window.dilation)}
    # A runtime may skip NaN. Reading `x` twice also keeps one from merging a Pad of zeros before it
    # into the pool's own padding, which never wins.
    has_nan = x.IsNaN().cast(x.dtype).MaxPool(**walk) > 0
    return _restored(has_nan.Where(np.nan, x.MaxPool(**walk)), out, plan.channels_first)


def avg_pool(out: Wire, x: Wire, *, plan: pool_rules.Plan, include_padding: bool) -> Wire:
    window, x = plan.window, _image(x, out, plan.channels_first)
    overhang, walk = _overhang(window), _walk(window)
    # Count every cell, and then divide by the share of them that should have counted.
    ones = x.writer.constant(1, x.dtype).Expand([1, 1, *window.in_shape])
    counted = _padded(_padded(ones, window.padding, int(include_padding)), overhang, 0)
    # The idle Sum keeps a runtime from merging an earlier Pad into the pool, which may not load.
    means = _padded(_padded(x.Sum(), window.padding, 0), overhang, 0).AveragePool(**walk)
    return _restored(means / counted.AveragePool(**walk), out, plan.channels_first)


def adaptive_avg_pool(out: Wire, x: Wire, *, axis: int, cells: Size, count: int) -> Wire:
    """Gathers each window, filled up to the length of the longest, and averages what counts.

    The op's formula would give some twenty nodes for each window.
    """
    edges = count_to(x.writer, count).Unsqueeze([1]) * cells
    starts, stops = edges / count, (edges + (cells + count - 1)) / count
    windows = starts + count_to(x.writer, (cells + 2 * count - 2) // count)  # (count, longest)
    after = list(range(2, out.ndim + 1 - axis))
    parts = windows < stops, stops - starts
    inside, lengths = (each.Unsqueeze(after) if after else each for each in parts)
    taken = x.cast(widened(out.dtype)).Gather(windows.Min(stops - 1), axis=axis)
    shares: Wire = inside.Where(taken, 0) / lengths.cast(taken.dtype)
    return shares.ReduceSum([axis + 1], keepdims=0)


def batch_norm_eval(out: Wire, x: Wire, *inputs: Any, axis: int, eps: float) -> Wire:
    def filled(y: Wire | None, default: int) -> Wire:
        return (y or x.writer.constant(default, x.dtype).Expand([out.shape[axis]])).cast(x.dtype)

    per_channel = map(filled, inputs, (1, 0, 0, 1))  # weight, bias, mean, variance
    y = _moved(x, out.ndim, axis, 1).BatchNormalization(*per_channel, epsilon=eps)
    return _moved(y, out.ndim, 1, axis)


def loss(kind: str, out: Wire, x: Wire, labels: Wire, **settings: Any) -> Wire:
    labels = labels.cast(np.int64)  # a runtime checks only the upper end
    x.writer.refuse((labels < 0) & labels.Equal(settings["ignore_index"]).Not(), "bad label")
    return x.writer.node(kind, x, labels, **settings)
