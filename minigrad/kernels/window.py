"""Where a sliding window stands: the geometry that convolution and pooling share.

Sizes meet only `+`, `-`, `*`, `//` and `abs`, so the same lines serve ints and open sizes.
"""

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from minigrad.engine import F, Size, at_least

Ints = tuple[int, ...]
Pairs = tuple[tuple[int, int], ...]
IntOrInts = int | Sequence[int]
Padding = str | int | Sequence[int | Sequence[int]]
_PLAIN = {int, str, type(None)}


class Window(NamedTuple):
    """A window's walk over an input, with one entry per spatial axis in every field.

    On each axis, tap `k` of output `o` reads cell `o * stride - before + k * dilation`.
    A tap that falls outside `range(in_shape)` is padding.
    """

    in_shape: Ints
    out_shape: Ints
    size: Ints
    stride: Ints
    dilation: Ints
    padding: Pairs  # (before, after)

    @property
    def tap_dtype(self) -> type[np.integer[Any]]:
        """The type in which max pooling remembers which tap won."""
        return np.uint8 if math.prod(self.size) <= 256 else np.int32

    @property
    def overlaps(self) -> bool:
        """Whether neighbouring windows reach into each other."""
        axes = zip(self.out_shape, self.size, self.stride, self.dilation)
        return any(n > 1 and (size - 1) * dilation >= stride for n, size, stride, dilation in axes)

    @property
    def margins(self) -> list[tuple[int, int]]:
        """Just enough padding for every window, those that `ceil_mode` lets hang over included."""
        return [
            (before, max(0, (outputs - 1) * stride + (size - 1) * dilation + 1 - n - before))
            for n, outputs, size, stride, dilation, (before, _) in zip(*self)
        ]

    def taps(self, position: Ints) -> Iterator[tuple[Ints, Ints]]:
        """Yield (tap, input cell) for each tap of one output that is not padding, row by row."""
        for tap in np.ndindex(self.size):
            axes = zip(position, tap, self.stride, self.dilation, self.padding)
            cell = tuple(o * stride - before + k * d for o, k, stride, d, (before, _) in axes)
            if all(0 <= i < n for i, n in zip(cell, self.in_shape)):
                yield tap, cell

    def tap_counts(self, include_padding: bool) -> list[NDArray[np.intp]]:
        """For each axis, how many taps of each output land on the input, or on it or its padding.

        Taps that `ceil_mode` pushes beyond the padding never count.
        """
        counts = []
        for n, outputs, size, stride, dilation, (before, after) in zip(*self):
            cells = np.arange(outputs)[:, None] * stride - before + np.arange(size) * dilation
            low, high = (-before, n + after) if include_padding else (0, n)
            counts.append(((low <= cells) & (cells < high)).sum(axis=1))
        return counts


def remembered(function: F) -> F:
    """Cache a function of a layer's settings, since the layer asks the same at every step."""
    cached = lru_cache(maxsize=256)(function)

    def run(*settings: Any, **flags: bool) -> Any:
        return (cached if _is_plain(settings) else function)(*settings, **flags)

    return cast("F", run)


def _is_plain(values: tuple[Any, ...]) -> bool:
    """Whether they are safe as a cache key: 2.0 and True equal ints, but must still be refused."""
    for value in values:
        if type(value) not in _PLAIN and not (type(value) is tuple and _is_plain(value)):
            return False
    return True


def slide(
    name: str,
    in_shape: Sequence[Size],
    size: Sequence[Size],
    stride: IntOrInts,
    padding: Padding,
    dilation: IntOrInts = 1,
    ceil_mode: bool = False,
) -> Window:
    """Check the arguments of the op `name` and work out its window.

    >>> slide("conv1d", (4,), (3,), stride=2, padding="SAME")
    Window(in_shape=(4,), out_shape=(2,), size=(3,), stride=(2,), dilation=(1,), padding=((0, 1),))
    """
    strides = per_axis(name, "stride", stride, len(in_shape))
    dilations = per_axis(name, "dilation", dilation, len(in_shape))
    spans = [(k - 1) * d + 1 for k, d in zip(size, dilations)]
    if is_same(padding):
        out_shape = tuple(ceil_divide(n, s) for n, s in zip(in_shape, strides))
        extents = [(o - 1) * s + span for o, s, span in zip(out_shape, strides, spans)]
        totals = [cells - smaller(cells, n) for cells, n in zip(extents, in_shape)]
        pairs = tuple((total // 2, total - total // 2) for total in totals)
    else:
        pairs = padding_pairs(name, padding, len(in_shape))
        axes = zip(in_shape, spans, strides, pairs)
        out_shape = tuple(_count_outputs(*axis, ceil_mode) for axis in axes)
    if not _filled(*in_shape, *size):
        raise ValueError(
            f"{name}: the input's size {tuple(in_shape)} and the kernel's {tuple(size)} "
            "must be at least 1 on every spatial axis."
        )
    if not _filled(*out_shape):
        raise ValueError(
            f"{name}: the kernel spans {tuple(spans)} cells, more than the input of size "
            f"{tuple(in_shape)} with padding {pairs}. Use a smaller kernel, or padding='SAME'."
        )
    return Window(tuple(in_shape), out_shape, tuple(size), strides, dilations, pairs)


def slide_transposed(
    name: str,
    out_shape: Sequence[Size],
    size: Sequence[Size],
    stride: IntOrInts,
    padding: Padding,
    output_padding: IntOrInts,
    dilation: IntOrInts,
) -> Window:
    """The window of the convolution that gives `out_shape`: a transposed one runs it backwards."""
    rank = len(out_shape)
    strides = per_axis(name, "stride", stride, rank)
    dilations = per_axis(name, "dilation", dilation, rank)
    extras = per_axis(name, "output_padding", output_padding, rank, least=0)
    if is_same(padding):
        if any(extras):
            raise ValueError(f"{name}: padding='SAME' fixes the size, so output_padding must be 0.")
        enlarged = [n * s for n, s in zip(out_shape, strides)]
        return slide(name, enlarged, size, stride, "SAME", dilation)
    if any(extra >= max(s, d) for extra, s, d in zip(extras, strides, dilations)):
        raise ValueError(
            f"{name}: output_padding {extras} must be smaller than the stride {strides} "
            f"or the dilation {dilations}."
        )
    pairs = padding_pairs(name, padding, rank)
    in_shape = tuple(
        (n - 1) * s + (k - 1) * d + 1 - sum(pair) + extra
        for n, k, s, d, pair, extra in zip(out_shape, size, strides, dilations, pairs, extras)
    )
    if not _filled(*in_shape, *out_shape, *size):
        raise ValueError(
            f"{name}: an input of size {tuple(out_shape)}, a kernel of {tuple(size)} and padding "
            f"{pairs} give an output of size {in_shape}; all must be at least 1 on every axis."
        )
    return Window(in_shape, tuple(out_shape), tuple(size), strides, dilations, pairs)


def per_axis(name: str, argument: str, value: Any, rank: int, least: int = 1) -> Ints:
    """Turn one int, or one per axis, into a tuple of `rank` ints that are at least `least`."""
    values = tuple(value) if isinstance(value, (tuple, list, np.ndarray)) else (value,) * rank
    if any(isinstance(v, bool) or not isinstance(v, (int, np.integer)) for v in values):
        raise TypeError(f"{name}: {argument} must be an int or {rank} ints, got {value!r}.")
    if len(values) != rank:
        raise ValueError(f"{name}: {argument} must be an int or {rank} ints, got {value!r}.")
    if min(values) < least:
        raise ValueError(f"{name}: {argument} must be at least {least}, got {value!r}.")
    return tuple(map(int, values))


def is_same(padding: Padding) -> bool:
    return isinstance(padding, str) and padding.upper() == "SAME"


def padding_pairs(name: str, padding: Padding, rank: int) -> Pairs:
    if isinstance(padding, str) and padding.upper() == "VALID":
        return ((0, 0),) * rank
    axes = padding if isinstance(padding, (tuple, list, np.ndarray)) else (padding,) * rank
    if isinstance(padding, str) or len(axes) != rank:
        raise ValueError(
            f"{name}: padding must be 'SAME', 'VALID', an int, or an int or a (before, after) "
            f"pair for each of the {rank} spatial axes; got {padding!r}."
        )
    pairs = [per_axis(name, "padding", axis, 2, least=0) for axis in axes]
    return tuple((before, after) for before, after in pairs)


def _count_outputs(n: Size, span: Size, stride: int, pair: Ints, ceil_mode: bool) -> Size:
    slack = n + sum(pair) - span
    if not ceil_mode:
        return slack // stride + 1
    # The last window may hang over the end, but it has to start before the input does end.
    return smaller(ceil_divide(slack, stride) + 1, ceil_divide(n + pair[0], stride))


def _filled(*sizes: Size) -> bool:
    return all(at_least(n, 1) for n in sizes)


def ceil_divide(a: Size, b: int) -> Size:
    return (a + b - 1) // b


def smaller(a: Size, b: Size) -> Size:
    """`min` of ints that may be open. SymPy's own takes many seconds once a few are nested."""
    return (a + b - abs(a - b)) // 2
