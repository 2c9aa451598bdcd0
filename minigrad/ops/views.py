"""Remembering what NumPy would have made a view, so that a write to it can be refused."""

from weakref import ref

from minigrad.engine import Tensor, context

VIEW_BASES = "_view_bases"  # an attribute that this file gives to Tensors: weak references
MUST_UPDATE = "_must_update"  # true of a Parameter and of a row from iterating: see `loses_update`


def as_view(result: Tensor, base: Tensor) -> Tensor:
    """Note that `result` is taken from `base`, or from what that was taken from."""
    bases = [ref(base)]
    for earlier in getattr(base, VIEW_BASES, ()):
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
    setattr(row, MUST_UPDATE, row.ndim > 0)
    return row


def loses_update(view: Tensor) -> bool:
    """Whether an in-place op on it is surely meant for what it was taken from."""
    if not (bases := viewed(view)) or (view.requires_grad and view.is_leaf):  # its own parameter
        return False
    is_on_tape = view.requires_grad and context.grad_enabled  # where no leaf is ever updated
    is_of_leaf = not is_on_tape and any(base.requires_grad and base.is_leaf for base in bases)
    return is_of_leaf or any(getattr(each, MUST_UPDATE, False) for each in (view, *bases))


def forget_bases(tensor: Tensor) -> Tensor:
    """For a result that is a view only of what the library made on the way to it."""
    setattr(tensor, VIEW_BASES, ())
    return tensor
