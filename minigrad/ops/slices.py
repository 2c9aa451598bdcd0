"""The gradient of an array that was cut into many slices, in time linear in their number."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from minigrad.autograd.rules import SparseGradient
from minigrad.compiler import views
from minigrad.engine import Array, Shape, Spec, context, dense
from minigrad.ops.batching import Call
from minigrad.ops.registry import op

Index = tuple[Any, ...]  # of ints, slices, None and ...


Indices = tuple[Index, ...]


class SliceGradient(SparseGradient):
    """Zeros, plus `base` if there is one, plus each piece at its index."""

    def __init__(self, like: Array, index: Index, piece: Array, alone: Callable[[], Array]) -> None:
        self.shape, self.dtype, self.base = like.shape, piece.dtype, None
        self.indices, self.pieces, self.held = [index], [piece], piece.size
        self.alone = alone  # gives the dense gradient of this first piece
        self.module = context.module

    def __add__(self, other: Array) -> Array:
        if not isinstance(other, SliceGradient):
            self.base = dense(other) if self.base is None else self.base + dense(other)
            return self
        self.indices += other.indices
        self.pieces += other.pieces
        self.held += other.held
        is_bulky = context.interpreter.has_values and self.held > 4 * self.size  # they overlap
        return self.dense() if is_bulky else self

    __radd__ = __add__

    def astype(self, dtype: str) -> SliceGradient:
        """Only ever asked of a single piece, which is about to be added to another."""
        self.dtype, self.pieces = np.dtype(dtype), [self.pieces[0].astype(dtype)]
        return self

    def dense(self) -> Array:
        if self.base is None and len(self.pieces) == 1:
            return self.alone()
        return add_slices(self.base, *self.pieces, indices=tuple(self.indices), shape=self.shape)


@op(keeps=())
def add_slices(base: Array, *pieces: Array, indices: Indices, shape: Shape) -> Array:
    # A sum of 0-d gradients is a NumPy scalar, of which `[...]` makes an array.
    out = np.zeros_like(pieces[0], shape=shape) if base is None else base[...].copy("K")
    for index, piece in zip(indices, pieces):
        out[index] += piece
    return out


@add_slices.override("compiler")
def add_slices_in_place(base: Array, *pieces: Array, indices: Indices, shape: Shape) -> Array:
    start = 0 if base is None else base
    return views.assemble(start, list(zip(indices, pieces)), shape, pieces[0].dtype, adds=True)


@add_slices.backward("base", "pieces")
def add_slices_backward(grad: Array, *_: Array, indices: Indices, shape: Shape) -> Any:
    return grad, [grad[index] for index in indices]


def add_slices_mask(selected: Array, *_: Array, index: int, indices: Indices, shape: Shape) -> Any:
    return selected[indices[index - 1]] if index else selected


add_slices.mask_rule = add_slices_mask
add_slices.shape(lambda base, *pieces, shape, **_: Spec(shape, pieces[0].dtype))
add_slices.cost(lambda out, base, *pieces, **_: sum(piece.size for piece in pieces))


@add_slices.batch
def add_slices_batch(call: Call) -> Any:
    indices = tuple((slice(None), *index) for index in call.settings["indices"])
    return call.run(*call.wholes(), indices=indices, shape=(call.size, *call.settings["shape"]))
