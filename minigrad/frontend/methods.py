"""What makes a Tensor pass for an array: operators, methods and conversions.

They are written here, above the ops that they call, and then copied onto the engine's class.
"""

import functools
import operator
import sys
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from minigrad.autograd.backward import backward
from minigrad.autograd.tensor import ensure_record, held_array, leaf_state
from minigrad.engine import CPU, Record, Spec, Tensor, active, read_only, to_host, wrap
from minigrad.frontend import hints, idioms, numpy_hooks, scipy_calls, writing
from minigrad.frontend.attributes import TensorAttributes
from minigrad.frontend.grad_mode import check_can_drop_grad
from minigrad.frontend.recovery import recovering
from minigrad.frontend.user_ops import InUserRule
from minigrad.ops import creation, index, shape
from minigrad.ops.registry import FUNCTIONS
from minigrad.ops.views import VIEW_BASES, as_row

Method = Callable[..., Tensor]
Operator = Callable[[Any, Any], Tensor]
_OURS = {Tensor, np.ndarray, float, int}


def _method(function: Any) -> Method:
    def method(self: Tensor, *args: Any, **kwargs: Any) -> Any:
        if kwargs or function not in FUNCTIONS:
            return numpy_hooks.call_function(function, (self, *args), kwargs)
        return FUNCTIONS[function](self, *args)

    method.__doc__ = f"`np.{function.__name__}` of this tensor."
    return method


def _extreme(function: Any) -> Method:
    @functools.wraps(plain := _method(function))
    def method(self: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        if args and type(args[0]) is int and not kwargs:
            idioms.warn_if_indexed(function.__name__, sys._getframe(1))
        return plain(self, *args, **kwargs)

    return method


def _operator(ufunc: np.ufunc, reflected: bool = False) -> Operator:
    def operate(self: Tensor, other: Any) -> Any:
        function = FUNCTIONS[ufunc]
        if type(other) not in _OURS and numpy_hooks.has_own_hook(other):
            if other.__array_ufunc__ is None:  # NumPy's sign for "leave it to my operators"
                return NotImplemented
            function = ufunc
        return function(other, self) if reflected else function(self, other)

    return operate


def _operators(ufunc: np.ufunc) -> tuple[Operator, Operator, Operator]:
    """The three forms of one operator: `x + y`, `y + x` and `x += y`."""

    def in_place(self: Tensor, other: Any) -> Tensor:
        if numpy_hooks.has_own_hook(other):
            raise TypeError(
                f"{ufunc.__name__} in place: a {type(other).__name__} makes its own kind of "
                "result, which a Tensor cannot become. Write x = x + y, not x += y."
            )
        return writing.update(self, FUNCTIONS[ufunc](self, other), ufunc.__name__)

    return _operator(ufunc), _operator(ufunc, reflected=True), in_place


def _equality(ufunc: np.ufunc) -> Callable[[Any, Any], Any]:
    plain = _operator(ufunc)

    def compare(self: Tensor, other: Any) -> Any:
        if isinstance(other, (np.generic, float, int, list, tuple)):
            return plain(self, other)
        return plain(self, other) if hasattr(other, "__array_ufunc__") else NotImplemented

    return compare


def _values(tensor: Tensor) -> NDArray[Any]:
    """The array, for a caller who means to leave the gradient behind. A backward rule may not."""
    if tensor.requires_grad and any(active(InUserRule)):
        mend = "Compute with the array itself."
        check_can_drop_grad(tensor, "Reading values in a backward rule", mend)
    return to_host(tensor.data)  # type: ignore[no-any-return]


class TensorMethods(TensorAttributes):
    __add__, __radd__, __iadd__ = _operators(np.add)
    __sub__, __rsub__, __isub__ = _operators(np.subtract)
    __mul__, __rmul__, __imul__ = _operators(np.multiply)
    __truediv__, __rtruediv__, __itruediv__ = _operators(np.divide)
    __floordiv__, __rfloordiv__, __ifloordiv__ = _operators(np.floor_divide)
    __mod__, __rmod__, __imod__ = _operators(np.remainder)
    __pow__, __rpow__, __ipow__ = _operators(np.power)
    __matmul__, __rmatmul__, __imatmul__ = _operators(np.matmul)
    __and__, __rand__, __iand__ = _operators(np.bitwise_and)
    __or__, __ror__, __ior__ = _operators(np.bitwise_or)
    __xor__, __rxor__, __ixor__ = _operators(np.bitwise_xor)
    __lt__, __le__ = _operator(np.less), _operator(np.less_equal)
    __gt__, __ge__ = _operator(np.greater), _operator(np.greater_equal)
    __neg__, __pos__ = _method(np.negative), _method(np.positive)
    __abs__, __invert__ = _method(np.abs), _method(np.invert)
    __eq__, __ne__ = _equality(np.equal), _equality(np.not_equal)
    __pandas_priority__ = 10_000  # so that pandas leaves `series - tensor` to us
    __hash__ = object.__hash__  # by identity, although == compares values
    __getitem__, __setitem__ = index.read, writing.setitem
    __array_ufunc__, __array_function__ = numpy_hooks.array_ufunc, numpy_hooks.array_function

    sum, mean, var, std, prod = map(_method, (np.sum, np.mean, np.var, np.std, np.prod))
    max, min = map(_extreme, (np.max, np.min))
    argmax, argmin, argpartition = map(_method, (np.argmax, np.argmin, np.argpartition))
    cumprod, nonzero, searchsorted = map(_method, (np.cumprod, np.nonzero, np.searchsorted))
    conj = conjugate = _method(np.conjugate)
    real, imag = property(_method(np.real)), property(_method(np.imag))
    itemsize = property(lambda self: self.dtype.itemsize, doc="The bytes of one value.")
    nbytes = property(lambda self: self.size * self.itemsize, doc="The bytes of all values.")
    any, all, cumsum, argsort = map(_method, (np.any, np.all, np.cumsum, np.argsort))
    ravel, squeeze, swapaxes, repeat = map(_method, (np.ravel, np.squeeze, np.swapaxes, np.repeat))
    dot, trace, diagonal, take = map(_method, (np.dot, np.trace, np.diagonal, np.take))
    copy, astype, clip, round = map(_method, (np.copy, np.astype, np.clip, np.round))
    T, mT = property(_method(np.transpose)), property(_method(np.matrix_transpose))
    backward = recovering(backward)
    detach, flatten, to = shape.detach, shape.flatten, creation.to
    sort = hints.explained(writing.sort)

    def reshape(self: Any, *sizes: Any, order: str = "C") -> Tensor:
        """The same values in another shape, given as a tuple or size by size."""
        return shape.reshape(self, sizes[0] if len(sizes) == 1 else sizes, order)

    @hints.explained
    def transpose(self: Any, *axes: Any) -> Tensor:
        """The axes in the given order, or reversed."""
        if self.ndim == 2 and len(axes) == 2 and axes in ((0, 1), (-2, -1), (0, -1), (-2, 1)):
            raise ValueError(
                f"transpose{axes} of a matrix does nothing in NumPy and swaps the axes in PyTorch. "
                "Write .T to swap them."
            )
        return shape.transpose(self, axes[0] if len(axes) == 1 else axes or None)

    @property
    def flops(self: Any) -> int:
        """The recorded work behind this tensor, a shared step counted once."""
        from minigrad.costs.recorded import flops_behind

        return flops_behind(self)

    def fill(self: Any, value: Any) -> None:
        """Write `value` everywhere, as `x[...] = value` does."""
        self[...] = value

    def retain_grad(self: Any) -> None:
        """Have `backward` fill in `.grad` here too, although this is not a leaf."""
        if not self.requires_grad:
            raise RuntimeError("retain_grad: this tensor does not require a gradient.")
        ensure_record(self).owner = weakref.ref(self)

    def numpy(self: Any) -> NDArray[Any]:
        """A copy of the values, on the host."""
        return _values(self).copy()

    def tolist(self: Any) -> Any:
        """The values as nested lists of Python numbers."""
        return _values(self).tolist()

    def item(self: Any) -> Any:
        """The only value, as a Python number."""
        if self.data.size != 1:
            raise ValueError(f"item: expected one element, got shape {self.shape}.")
        return _values(self).item()

    def __len__(self: Any) -> int:
        if not self.shape:
            raise TypeError("A 0-d tensor has no length and cannot be iterated. Use .item().")
        return operator.index(self.shape[0])

    def __iter__(self: Any) -> Iterator[Tensor]:
        return (as_row(self[i]) for i in range(len(self)))

    def __reversed__(self: Any) -> Iterator[Tensor]:
        return (as_row(self[i]) for i in reversed(range(len(self))))

    def __contains__(self: Any, value: Any) -> bool:
        return bool((self == value).any())

    def __bool__(self: Any) -> bool:
        return bool(to_host(self.data))

    def __int__(self: Any) -> int:
        return int(self.item())

    def __index__(self: Any) -> int:
        return operator.index(to_host(self.data))

    def __format__(self: Any, spec: str) -> str:
        return format(self.item(), spec) if spec else str(self)

    def __float__(self: Any) -> float:
        check_can_drop_grad(self, "Converting to float")
        return float(self.item())

    def __array__(self: Any, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        if scipy_calls.is_choosing_a_library():
            return np.empty(0, self.dtype)
        check_can_drop_grad(self, "Converting to a NumPy array")
        return np.array(read_only(to_host(self.data)), dtype, copy=copy is not False)

    def __dlpack__(self: Any, **options: Any) -> Any:
        """For `np.from_dlpack` and `torch.from_dlpack`. They get a copy, which they may write."""
        check_can_drop_grad(self, "Exporting by DLPack", "For the values alone, use .detach().")
        values = to_host(self.data)
        array = read_only(values) if options.get("copy") is False else values.copy()
        return array.__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return 1, 0  # the CPU

    def __reduce__(self: Any) -> tuple[Any, ...]:
        """Copies and pickles are new leaves."""
        if not self.is_leaf:
            raise RuntimeError("Only a leaf can be copied or pickled. Use .copy() or .detach().")
        grad = None if self.grad is None else wrap(self.grad.data.copy())
        return type(self), (self.data, self.requires_grad), leaf_state(self.name, grad)

    def __repr__(self: Any) -> str:
        prefix = f"{type(self).__name__}("
        if isinstance(array := held_array(self), Spec):
            return f"{prefix}{array})"
        parts = [np.array2string(to_host(array), separator=", ", prefix=prefix)]
        if self.size == 0:
            parts.append(f"shape={self.shape}")
        if self.dtype not in (np.float64, np.int64, np.bool_):
            parts.append(f"dtype={self.dtype}")
        if self.device != CPU:
            parts.append(f"device={self.device!r}")
        if self.requires_grad:
            parts.append("requires_grad=True")
        if self.name is not None:
            parts.append(f"name={self.name!r}")
        return prefix + ", ".join(parts) + ")"

    def _repr_html_(self: Any) -> str:
        from minigrad.viz.grid import tensor_html

        return tensor_html(self)


for _name, _member in (vars(TensorAttributes) | vars(TensorMethods)).items():
    if callable(_member) or isinstance(_member, property) or _name == "__pandas_priority__":
        setattr(Tensor, _name, _member)
hints.explain_attributes(Tensor, "x")

# CPython keeps an object's attributes in a quick, compact form only if the first objects of its
# class had them all. Most of these are set late or seldom, so a throwaway object shows them.
for _kind, _more in (Tensor, [VIEW_BASES]), (Record, []):
    _first = object.__new__(_kind)
    for _name in sorted({*_kind.__annotations__, *_more} - {"shape", "dtype", "ndim", "size"}):
        setattr(_first, _name, None)
