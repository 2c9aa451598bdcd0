"""Tensor: an array, and its place on the tape."""

from __future__ import annotations

import warnings
import weakref
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from minigrad.autograd.modes import modes
from minigrad.autograd.protocols import ArrayProtocols
from minigrad.autograd.registry import FUNCTIONS
from minigrad.autograd.spec import Shape, Spec, check_dtype, spec_of
from minigrad.autograd.tape import Record, history

if TYPE_CHECKING:
    from numpy.typing import DTypeLike, NDArray


class Tensor(ArrayProtocols):
    """A copy of `data` that remembers the ops applied to it, so that gradients can flow back.

    >>> x = mg.Tensor([1.0, 2.0], requires_grad=True)
    >>> (x * x).sum().backward()
    >>> x.grad
    Tensor([2., 4.])
    """

    _data: Any  # an array that is replaced but never written; a Spec if this is a stand-in
    _requires_grad = False
    _record: Record | None = None
    _grad: Tensor | None = None
    _name: str | None = None
    _off_tape = False  # whether it was computed without a record...
    _missed: str | None = None  # ...and the name of a contraction that was, on the way here
    _sources: tuple[weakref.ref[Tensor], ...] = ()  # what this would be a view of, in NumPy

    def __init__(
        self,
        data: Any,
        requires_grad: bool = False,
        dtype: DTypeLike | None = None,
        name: str | None = None,
    ) -> None:
        self._data = np.array(data, dtype)
        check_dtype("Tensor", self._data.dtype, requires_grad)
        self._requires_grad, self._name = bool(requires_grad), name

    @property
    def shape(self) -> Shape:
        return self._data.shape  # type: ignore[no-any-return]

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._data.dtype  # type: ignore[no-any-return]

    @property
    def data(self) -> NDArray[Any]:
        """The live array. Writing to it goes round every check."""
        if isinstance(self._data, Spec):
            raise RuntimeError(
                "This code reads or branches on a tensor's value, but an estimate has only shapes. "
                "Run it on real data inside `with mg.Tape() as tape:` and read tape.cost()."
            )
        return self._data  # type: ignore[no-any-return]

    @data.setter
    def data(self, value: Any) -> None:
        array = value._data if isinstance(value, Tensor) else np.asarray(value)
        check_dtype("Tensor.data", array.dtype, self._requires_grad)
        if array.shape == self.shape and array.dtype == self.dtype:
            self._set(_data=array)
        elif not self.is_leaf:
            raise ValueError(
                f"Tensor.data: expected {self.dtype} {self.shape}, got {array.dtype} "
                f"{array.shape}. Only a leaf can change its shape or dtype."
            )
        else:  # the old record and gradient no longer describe it
            self._set(_data=array, _record=None, _grad=None)

    @property
    def grad(self) -> Tensor | None:
        """The gradient that `backward` has accumulated here, or None."""
        return self._grad

    @grad.setter
    def grad(self, value: Any) -> None:
        if value is not None and value is not self._grad:
            value = as_tensor(value).astype(self.dtype)  # a copy, so that it owns its array
            if value.shape != self.shape:
                raise ValueError(f"Tensor.grad: expected shape {self.shape}, got {value.shape}.")
        self._set(_grad=value)

    @property
    def requires_grad(self) -> bool:
        """Whether gradients flow back to this tensor. Assignable on a leaf."""
        return self._requires_grad

    @requires_grad.setter
    def requires_grad(self, value: bool) -> None:
        check_dtype("Tensor.requires_grad", self.dtype, value)
        if bool(value) != self._requires_grad:
            if not self.is_leaf:
                raise RuntimeError("Only a leaf can stop requiring a gradient. Use .detach().")
            given = self._record is None or not (self._record.op or self._record.missed)
            record = self._record if given else None  # a computed tensor starts afresh
            self._set(_requires_grad=bool(value), _record=record, _off_tape=False, _missed=None)

    @property
    def is_leaf(self) -> bool:
        """Whether gradients stop here."""
        return self._record is None or not self._record.needs

    @property
    def name(self) -> str | None:
        """A label for drawings and tables. Assignable."""
        return self._name

    @name.setter
    def name(self, value: str | None) -> None:
        self._name = value
        if self._record is not None:
            self._record.name = value

    @property
    def flops(self) -> int:
        """The recorded work behind this tensor, a shared step counted once."""
        records = self._history("flops")
        for record in records:
            if record.missed:
                raise RuntimeError(
                    _OFF_TAPE.format("flops", f"a {record.missed} behind this tensor")
                )
        prices = [record.price() for record in records]
        for doubt in {price.doubt for price in prices if price.doubt}:
            warnings.warn(f"flops is inaccurate: {doubt}.", stacklevel=2)
        return int(sum(price.flops for price in prices))

    def numpy(self) -> NDArray[Any]:
        """A copy of the values."""
        return self._values().copy()

    def item(self) -> Any:
        """The only value, as a Python number."""
        if self.data.size != 1:
            raise ValueError(f"item: expected one element, got shape {self.shape}.")
        return self._values().item()

    def detach(self) -> Tensor:
        """The same values with no history."""
        stand_in = modes.shapes_only
        return wrap(spec_of(self) if stand_in else self.data.copy("K"))._taken_from(self)

    def retain_grad(self) -> None:
        """Have `backward` fill in `.grad` here too, although this is not a leaf."""
        if not self._requires_grad:
            raise RuntimeError("retain_grad: this tensor does not require a gradient.")
        self._place().owner = weakref.ref(self)

    def backward(
        self, grad: Any = None, retain_graph: bool | None = None, create_graph: bool = False
    ) -> None:
        """Add this tensor's gradient to the `.grad` of every leaf behind it.

        `grad` is the gradient to start from; a single number needs none. Saved arrays are freed
        unless `retain_graph`. With `create_graph` the gradients can be differentiated in turn.
        """
        FUNCTIONS["Tensor.backward"](self, grad, retain_graph, create_graph)

    def __setitem__(self, index: Any, value: Any) -> None:
        if self._is_view():
            raise RuntimeError(
                "This tensor came from indexing, reshaping or detaching another, which the "
                "assignment would not reach. Write x[0, 1] = v, not x[0][1] = v; or .copy() it."
            )
        self._overwrite(FUNCTIONS["Tensor.__setitem__"](self, index, value))

    def __reduce__(self) -> tuple[Any, ...]:
        """Copies and pickles are new leaves."""
        if not self.is_leaf:
            raise RuntimeError("Only a leaf can be copied or pickled. Use .copy() or .detach().")
        grad = None if self._grad is None else wrap(self._grad.numpy())
        return type(self), (self.data, self._requires_grad), {"_name": self._name, "_grad": grad}

    def __repr__(self) -> str:
        prefix = f"{type(self).__name__}("
        if isinstance(self._data, Spec):
            return f"{prefix}{self._data})"
        parts = [np.array2string(self._data, separator=", ", prefix=prefix)]
        if self.size == 0:
            parts.append(f"shape={self.shape}")
        if self.dtype not in (np.float64, np.int64, np.bool_):
            parts.append(f"dtype={self.dtype}")
        if self._requires_grad:
            parts.append("requires_grad=True")
        if self._name is not None:
            parts.append(f"name={self._name!r}")
        return prefix + ", ".join(parts) + ")"

    def _repr_html_(self) -> str:
        return str(FUNCTIONS["Tensor.html"](self))

    def _values(self) -> NDArray[Any]:
        """The array, for a caller who means to leave the gradient behind. A rule may not."""
        if self._requires_grad and modes.slice_writes is not None:
            self._may_leave("Reading values in a backward rule", "Compute with the array itself.")
        return self.data

    def _place(self) -> Record:
        """This tensor's record. A leaf gets one when it is first used on the tape."""
        if self._record is None:
            leaf = Record(self._data)
            leaf.owner, leaf.name, leaf.missed = weakref.ref(self), self._name, self._missed
            self._set(_record=leaf)
            return leaf
        return self._record

    def _history(self, asker: str) -> list[Record]:
        """The records behind this tensor, for counting."""
        if self._off_tape:
            raise RuntimeError(_OFF_TAPE.format(asker, "this tensor"))
        return history([self._place()])

    def _taken_from(self, source: Tensor) -> Tensor:
        """Note that NumPy would have made this a view of `source`, or of what that is a view of."""
        self._sources = (
            weakref.ref(source),
            *[ref for ref in source._sources if ref() is not None][-1:],
        )
        return self

    def _is_view(self) -> bool:
        return any(ref() is not None for ref in self._sources)

    def _overwrite(self, result: Tensor) -> None:
        """Become `result`. The tape keeps the old array, so earlier records stay right."""
        if self._requires_grad and self.is_leaf and modes.grad_enabled:
            raise RuntimeError(
                "This leaf requires a gradient, so it cannot be written in place. Write to a "
                ".copy(), or inside `with mg.no_grad():` to update a parameter."
            )
        if self._requires_grad and not modes.grad_enabled:
            self._set(_data=result._data)
            return
        old, new = self._record, result._record
        if new is not None:
            new.name = self._name
            if old is not None and old.needs:  # `retain_grad` follows the tensor
                old.owner, new.owner = None, old.owner
        state = ("_data", "_requires_grad", "_record", "_off_tape", "_missed")
        self._set(**{name: getattr(result, name) for name in state})

    def _set(self, **state: Any) -> None:
        """Every change to a tensor comes through here, so that a sandbox can take it back."""
        if modes.undo is not None:
            modes.undo.append(
                partial(vars(self).update, {name: getattr(self, name) for name in state})
            )
        vars(self).update(state)


_OFF_TAPE = (
    "{}: {} ran off the tape, where work is not counted. Run it inside `with mg.Tape():`, "
    "or .detach() to count from there on."
)


def wrap(data: Any, record: Record | None = None) -> Tensor:
    """A Tensor around an array that nobody will write, or a stand-in around a Spec. No copy.

    Given a record, the Tensor takes that place on the tape and requires a gradient.
    """
    tensor = object.__new__(Tensor)
    tensor._data = data
    if record is not None:
        tensor._record, tensor._requires_grad = record, True
    return tensor


def as_tensor(value: Any) -> Tensor:
    """`value` itself if it is a Tensor, or else a Tensor with a copy of it."""
    return value if isinstance(value, Tensor) else Tensor(value)
