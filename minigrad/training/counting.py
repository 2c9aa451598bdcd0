"""The FLOPs of training steps, forward and backward, without pricing the same step twice."""

from __future__ import annotations

from collections import deque
from typing import Any

from minigrad.autograd.backward import rehearse
from minigrad.autograd.tape import Record, Tape
from minigrad.autograd.tensor import Tensor


class StepCounter:
    """Pricing a small step takes longer than running it, but most steps are like the last.

    Cost rules see shapes and settings, and nothing else: even a mask comes to them as a setting.
    So two steps with the same `_outline` cost the same.
    """

    def __init__(self, notes: list[str]) -> None:
        self.notes = notes  # reasons to doubt the count are added here
        self.recent: deque[tuple[list[Any], int]] = deque(maxlen=4)

    def flops(self, forward: Tape, loss: Tensor) -> int:
        """The work on the tape `forward`, and that of the backward pass from `loss`."""
        outline = _outline(forward, loss._place())
        for earlier, flops in self.recent:
            if _alike(outline, earlier):
                return flops
        with Tape() as backward:
            rehearse([loss._place()])
        prices = [record.price() for record in (*forward, *backward)]
        for note in (*forward.unpriced, *backward.unpriced, *(price.doubt for price in prices)):
            if note and note not in self.notes:
                self.notes.append(note)
        flops = int(sum(price.flops for price in prices))
        self.recent.appendleft((outline, flops))
        return flops


def _outline(tape: Tape, root: Record) -> list[Any]:
    """All that the price of a step depends on: its ops, their wiring, shapes and settings."""
    places: dict[Record, int] = {}  # by first appearance
    outline: list[Any] = [tape.unpriced]
    for record in tape:
        outline += (record.op, record.settings, record.needs, record.shape, record.dtype)
        for source in record.sources:
            if type(source) is Record:
                outline += (places.setdefault(source, len(places)), source.shape)
            else:  # the Spec of a plain array, a Python number or None
                outline.append(getattr(source, "shape", source))
        places[record] = len(places)
    outline.append(places.get(root))
    return outline


def _alike(outline: list[Any], other: list[Any]) -> bool:
    try:
        return outline == other
    except ValueError:  # a user's op has an array as a setting, and it is not the same one
        return False
