"""Remembering what NumPy would have made a view, so that a write to it can be refused."""

from weakref import ref

from minigrad.autograd.tensor import Tensor


def as_view(result: Tensor, base: Tensor) -> Tensor:
    """Note that `result` is taken from `base`, or from what that was taken from."""
    earlier = [each for each in vars(base).get("_view_bases", ()) if each() is not None]
    vars(result)["_view_bases"] = ref(base), *earlier[-1:]
    return result


def is_view(tensor: Tensor) -> bool:
    return any(base() is not None for base in vars(tensor).get("_view_bases", ()))


def forget_bases(tensor: Tensor) -> Tensor:
    """For a result that is a view only of what the library made on the way to it."""
    vars(tensor).pop("_view_bases", None)
    return tensor
