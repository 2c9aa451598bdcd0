"""Remembering what NumPy would have made a view, so that a write to it can be refused."""

from collections.abc import Callable
from typing import Any
from weakref import ref

from minigrad.engine import Tensor, context

VIEW_BASES = "_view_bases"  # an attribute that this file gives to Tensors: weak references
MUST_UPDATE = "_must_update"  # true of a Parameter and of a row from iterating: see `loses_update`


class Indexed(list[object]):
    """The bases of `x[i]`. It may be the first half of `x[i] += y`, which does reach `x`."""


class Gathered(list[object]):
    """The bases of `x[indices]`, and of its views. That is a copy in NumPy too."""


def as_view(result: Tensor, base: Tensor, kind: type[list[object]] = list) -> Tensor:
    """Note that `result` is taken from `base`, or from what that was taken from."""
    further: Any = getattr(base, VIEW_BASES, ())
    bases = (Gathered if type(further) is Gathered else kind)([ref(base)])
    for earlier in further:
        if earlier() is not None:
            bases[1:] = [earlier]
    setattr(result, VIEW_BASES, bases)
    return result


def viewed(tensor: Tensor) -> list[Tensor]:
    """The Tensors that it is a view of, as far as they are still alive."""
    return [base for each in getattr(tensor, VIEW_BASES, ()) if (base := each()) is not None]


def is_view(tensor: Tensor) -> bool:
    return bool(viewed(tensor))


def as_row(row: Tensor) -> Tensor:
    """Note that it came from iterating. An element of a vector is a number, as in NumPy."""
    if row.ndim:
        vars(row).update({MUST_UPDATE: True, VIEW_BASES: list(getattr(row, VIEW_BASES))})
    return row


def loses_update(view: Tensor, is_stored: Callable[[], bool]) -> bool:
    """Whether an in-place op on it is surely meant for what it was taken from, and misses that."""
    bases, kind = viewed(view), type(getattr(view, VIEW_BASES, None))
    if not bases or kind is Gathered or (view.requires_grad and view.is_leaf):  # its own parameter
        return False
    is_on_tape = view.requires_grad and context.grad_enabled  # where no leaf is ever updated
    is_of_leaf = not is_on_tape and any(base.requires_grad and base.is_leaf for base in bases)
    is_meant = is_of_leaf or any(getattr(each, MUST_UPDATE, False) for each in (view, *bases))
    return is_meant and not (kind is Indexed and is_stored())


def forget_bases(tensor: Tensor) -> Tensor:
    """For a result that is a view only of what the library made on the way to it."""
    setattr(tensor, VIEW_BASES, ())
    return tensor
