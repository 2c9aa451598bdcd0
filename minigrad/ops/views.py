"""Remembering what NumPy would have made a view, so that a write to it can be refused."""

from weakref import ref

from minigrad.engine import Tensor

VIEW_BASES = "_view_bases"  # an attribute that this file gives to Tensors: weak references


def as_view(result: Tensor, base: Tensor) -> Tensor:
    """Note that `result` is taken from `base`, or from what that was taken from."""
    bases = [ref(base)]
    for earlier in getattr(base, VIEW_BASES, ()):
        if earlier() is not None:
            bases[1:] = [earlier]
    setattr(result, VIEW_BASES, bases)
    return result


def is_view(tensor: Tensor) -> bool:
    return any(base() is not None for base in getattr(tensor, VIEW_BASES, ()))


def forget_bases(tensor: Tensor) -> Tensor:
    """For a result that is a view only of what the library made on the way to it."""
    setattr(tensor, VIEW_BASES, ())
    return tensor
