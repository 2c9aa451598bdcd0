"""Remembering what NumPy would have made a view, so that a write to it can be refused."""

from weakref import ref

from minigrad.autograd.tensor import Tensor


def as_view(result: Tensor, base: Tensor) -> Tensor:
    """Note that `result` is taken from `base`, or from what that was taken from."""
    bases = [ref(base)]
    for earlier in base._view_bases:
        if earlier() is not None:
            bases[1:] = [earlier]
    result._view_bases = bases
    return result


def is_view(tensor: Tensor) -> bool:
    return any(base() is not None for base in tensor._view_bases)


def forget_bases(tensor: Tensor) -> Tensor:
    """For a result that is a view only of what the library made on the way to it."""
    tensor._view_bases = ()
    return tensor
