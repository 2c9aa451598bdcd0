"""Tensor: an array, and its place on the tape.

`frontend/` gives it its attributes, operators and methods. Other packages reach its inside only
through the names below the class, and its state changes only through an interpreter's `write`.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable
from operator import attrgetter, methodcaller
from typing import TYPE_CHECKING, Any, Final, Literal, NamedTuple, cast

import numpy as np
from numpy.typing import DTypeLike

from minigrad.autograd.context import context, upkeep
from minigrad.autograd.convert import join_tensors, to_array
from minigrad.autograd.device import CARD_ARRAYS, CPU, device_of, is_array, on_card, to_device
from minigrad.autograd.record import Record
from minigrad.autograd.spec import Shape, Size, Spec, check_dtype

if TYPE_CHECKING:
    from minigrad.frontend.methods import TensorMethods
else:
    TensorMethods = object

# The parts of a Tensor's state, as an interpreter's `read` and `write` are told of them.
Field = Literal["_array", "_grad", "_record", "_requires_grad", "_unrecorded"]
ARRAY: Final = "_array"
GRAD: Final = "_grad"
RECORD: Final = "_record"
REQUIRES_GRAD: Final = "_requires_grad"
UNRECORDED: Final = "_unrecorded"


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
    _is_constant = False  # made from numbers and NumPy arrays, it goes where other Tensors are

    def __init__(
        self,
        data: Any,
        requires_grad: bool = False,
        dtype: DTypeLike | None = None,
        name: str | None = None,
        *,
        device: str | None = None,
    ) -> None:
        given, data = data, join_tensors(data)
        is_plain = isinstance(data, Tensor) and not data._requires_grad
        if data is not given and not requires_grad:  # gradients flow back to the Tensors in a list
            data = (data if dtype is None else data.astype(dtype)).to(device or data.device)
            self._array, self._record = data._array, data._record
            self._unrecorded, requires_grad = data._unrecorded, data._requires_grad
        elif is_plain and (on_card(data._array) or not context.interpreter.has_values):
            with upkeep():  # while staging, and on the card, a copy is an op
                self._array = array_of(data.astype(data.dtype if dtype is None else dtype))
        else:
            self._array = to_array("Tensor", data, dtype)
        check_dtype("Tensor", self._array.dtype, requires_grad)
        if device is not None or (CARD_ARRAYS and device_of(data) != CPU):
            context.interpreter.note(Created(self))
            self._array = self.to(device_of(data) if device is None else device)._array
        self._requires_grad, self._name = bool(requires_grad), name
        context.interpreter.note(Created(self))

    shape: Shape = cast(Any, property(attrgetter("_array.shape"), doc="The size of each axis."))
    dtype: np.dtype[Any] = cast(Any, property(attrgetter("_array.dtype"), doc="Its NumPy type."))
    ndim: int = cast(Any, property(attrgetter("_array.ndim"), doc="The number of axes."))
    size: Size = cast(Any, property(attrgetter("_array.size"), doc="The number of values."))

    @property
    def device(self) -> str:
        """Where its values are: "cpu" or "cuda"."""
        return device_of(self._array)

    @property
    def name(self) -> str | None:
        """A label for drawings and tables. Assignable."""
        return self._name

    @name.setter
    def name(self, value: str | None) -> None:
        self._name = value
        if self._record is not None:
            self._record.name = value


class Proxy(Tensor):
    """A Tensor whose array lives elsewhere. A subclass has `load()` and, to be written, `store`."""

    _array = property(methodcaller("load"), lambda self, array: self.store(array))


# What a Tensor holds, unknown to interpreters. These cost no Python call.
held_array: Callable[[Tensor], Any] = attrgetter(ARRAY)
held_grad: Callable[[Tensor], Tensor | None] = attrgetter(GRAD)
record_of: Callable[[Tensor], Record | None] = attrgetter(RECORD)
needs_grad: Callable[[Tensor], bool] = attrgetter(REQUIRES_GRAD)


def wrap(array: Any, record: Record | None = None, requires_grad: bool = False) -> Tensor:
    """A Tensor round an array that nobody will write, or a stand-in round a Spec. No copy."""
    tensor = object.__new__(Tensor)
    tensor._array, tensor._record, tensor._requires_grad = array, record, requires_grad
    if isinstance(array, Spec):
        context.interpreter.note(Created(tensor))
    return tensor


def as_tensor(value: object) -> Tensor:
    """`value` itself if it is a Tensor, or else a constant with a copy of it."""
    return value if isinstance(value, Tensor) else as_constant(Tensor(value))


def as_constant(tensor: Tensor) -> Tensor:
    """Let a Tensor on the host meet those on the card, as a NumPy array may."""
    tensor._is_constant = True
    return tensor


def constant_if(like: object, tensor: Tensor) -> Tensor:
    """What is made in the likeness of a constant is one too."""
    return as_constant(tensor) if isinstance(like, Tensor) and like._is_constant else tensor


def array_of(tensor: Tensor) -> Any:
    """What ops compute on: its array or, while staging, a Spec that stands for it."""
    return context.interpreter.read(tensor, ARRAY)


def assign(tensor: Tensor, array: Any) -> None:
    """Give a Tensor new values of the same shape and dtype. Its device and record stay."""
    if CARD_ARRAYS and is_array(array):
        array = to_device(array, tensor.device)
    context.interpreter.write(tensor, _array=array)


def assign_record(tensor: Tensor, record: Record | None, requires_grad: bool) -> None:
    """Give a Tensor another place on the tape. Its values stay."""
    changes = {RECORD: record, REQUIRES_GRAD: requires_grad, UNRECORDED: None}
    context.interpreter.write(tensor, **changes)


def become(tensor: Tensor, other: Tensor) -> None:
    """Give a Tensor the values of another, and its place on the tape."""
    fields = ARRAY, REQUIRES_GRAD, RECORD, UNRECORDED
    context.interpreter.write(tensor, **{field: getattr(other, field) for field in fields})


def make_leaf(tensor: Tensor, array: Any, requires_grad: bool = True) -> None:
    """Start a Tensor afresh, as a leaf with these values and no `.grad`."""
    changes = {ARRAY: array, RECORD: None, REQUIRES_GRAD: requires_grad, GRAD: None}
    context.interpreter.write(tensor, **changes)


def leaf_state(name: str | None, grad: Tensor | None) -> dict[str, object]:
    """What a pickle holds of a Tensor besides its values. Old files hold these very keys."""
    return {"_name": name, GRAD: grad}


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
