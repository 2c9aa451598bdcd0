"""Tensor: an array, and its place on the tape.

`frontend/` gives it its attributes, operators and methods. Other packages reach its inside only
through the functions at the end of this file.
"""

from __future__ import annotations

import weakref
from operator import attrgetter
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np
from numpy.typing import DTypeLike

from minigrad.autograd.context import context, upkeep
from minigrad.autograd.convert import to_array
from minigrad.autograd.record import Record
from minigrad.autograd.spec import Shape, Spec, check_dtype

if TYPE_CHECKING:
    from minigrad.frontend.methods import TensorMethods
else:
    TensorMethods = object


class Created(NamedTuple):
    """Tells interpreters of a new stand-in, or of a Tensor that `Tensor(...)` has just made."""

    tensor: Tensor


class Tensor(TensorMethods):
    """A copy of `data` that remembers the ops applied to it, so that gradients can flow back.

    >>> x = mg.Tensor([1.0, 2.0], requires_grad=True)
    >>> (x * x).sum().backward()
    >>> x.grad
    Tensor([2., 4.])
    """

    _array: Any  # it is replaced, but never written; a Spec if this Tensor is a stand-in
    _requires_grad = False
    _record: Record | None = None
    _grad: Tensor | None = None
    _name: str | None = None
    _unrecorded: str | None = None  # if computed off the tape: a contraction on the way, or ""

    def __init__(
        self,
        data: Any,
        requires_grad: bool = False,
        dtype: DTypeLike | None = None,
        name: str | None = None,
    ) -> None:
        is_constant = isinstance(data, Tensor) and not data._requires_grad
        if is_constant and not context.interpreter.has_values:  # while staging, a copy is an op
            with upkeep():
                self._array = array_of(data.astype(data.dtype if dtype is None else dtype))
        else:
            self._array = to_array("Tensor", data, dtype)
        check_dtype("Tensor", self._array.dtype, requires_grad)
        self._requires_grad, self._name = bool(requires_grad), name
        context.interpreter.note(Created(self))

    shape: Shape = cast(Any, property(attrgetter("_array.shape"), doc="The size of each axis."))
    dtype: np.dtype[Any] = cast(Any, property(attrgetter("_array.dtype"), doc="Its NumPy type."))


def wrap(array: Any, record: Record | None = None, requires_grad: bool = False) -> Tensor:
    """A Tensor round an array that nobody will write, or a stand-in round a Spec. No copy."""
    tensor = object.__new__(Tensor)
    tensor._array, tensor._record, tensor._requires_grad = array, record, requires_grad
    if isinstance(array, Spec):
        context.interpreter.note(Created(tensor))
    return tensor


def as_tensor(value: object) -> Tensor:
    """`value` itself if it is a Tensor, or else a Tensor with a copy of it."""
    return value if isinstance(value, Tensor) else Tensor(value)


def array_of(tensor: Tensor) -> Any:
    """What ops compute on: its array or, while staging, a Spec that stands for it."""
    return context.interpreter.read(tensor, "_array")


def assign(tensor: Tensor, array: Any) -> None:
    """Give a Tensor new values of the same shape and dtype. Its place on the tape stays."""
    context.interpreter.write(tensor, _array=array)


def make_leaf(tensor: Tensor, array: Any) -> None:
    """Start a Tensor afresh, as a leaf with these values that requires a gradient."""
    context.interpreter.write(tensor, _array=array, _record=None, _requires_grad=True, _grad=None)


def record_of(tensor: Tensor) -> Record | None:
    return tensor._record


def ensure_record(tensor: Tensor) -> Record:
    """Its record. A leaf gets one when it is first used on the tape."""
    if tensor._record is None:
        leaf = tensor._record = Record(tensor._array)
        leaf.owner, leaf.name = weakref.ref(tensor), tensor._name
        leaf.unrecorded_contraction = tensor._unrecorded
    return tensor._record


def is_off_tape(tensor: Tensor) -> bool:
    """Whether it was computed by an op that left no record."""
    return tensor._unrecorded is not None


def off_tape(array: Any, contraction: str = "") -> Tensor:
    """A Tensor round a result that has no record."""
    tensor = wrap(array)
    tensor._unrecorded = contraction
    return tensor
