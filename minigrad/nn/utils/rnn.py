"""Batches of sequences that differ in length."""

from collections.abc import Iterable

from minigrad.engine import ArrayLike, Tensor
from minigrad.frontend import check_choice, hints
from minigrad.ops.assemble import pad, stack, tensors

__all__ = ["pad_sequence"]


def pad_sequence(
    sequences: Iterable[ArrayLike],
    batch_first: bool = False,
    padding_value: float = 0.0,
    padding_side: str = "right",
) -> Tensor:
    """Pad sequences of shape (length, ...) to the longest, and stack them as (longest, batch, ...).

    >>> mg.nn.utils.rnn.pad_sequence([[1, 2], [3]], batch_first=True)
    Tensor([[1, 2],
            [3, 0]])
    """
    check_choice("pad_sequence", "padding_side", padding_side, ("right", "left"))
    xs = tensors("pad_sequence", sequences)
    longest, order = max(map(len, xs)), 1 if padding_side == "right" else -1
    widths = [[(0, longest - len(x))[::order], *[(0, 0)] * (x.ndim - 1)] for x in xs]
    padded = [pad(x, width, constant_values=padding_value) for x, width in zip(xs, widths)]
    return stack(padded, 0 if batch_first else 1)


__getattr__ = hints.lacking(__name__, "nn.utils.rnn")
