"""What makes a Tensor pass for an array: operators, methods, conversions and NumPy's hooks.

Nothing is computed here. Each call is handed to the function that the registry holds for it.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from minigrad.autograd.modes import modes
from minigrad.autograd.registry import FUNCTIONS
from minigrad.autograd.spec import Size

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from minigrad.autograd.tensor import Tensor


def _method(key: Any) -> Callable[..., Tensor]:
    def method(self: Tensor, *args: Any, **kwargs: Any) -> Any:
        if isinstance(key, str) or not kwargs:
            return FUNCTIONS[key](self, *args, **kwargs)
        return FUNCTIONS["NumPy function"](key, (self, *args), kwargs)

    return method


def _operators(ufunc: np.ufunc) -> tuple[Callable[[Any, Any], Tensor], ...]:
    """The three forms of one operator: `x + y`, `y + x` and `x += y`."""

    def plain(self: Tensor, other: Any) -> Any:
        return FUNCTIONS[ufunc].operate(self, other)

    def reflected(self: Tensor, other: Any) -> Any:
        return FUNCTIONS[ufunc].operate(other, self)

    def in_place(self: Tensor, other: Any) -> Tensor:
        self._overwrite(FUNCTIONS["Tensor.in_place"](self, plain(self, other), ufunc.__name__))
        return self

    return plain, reflected, in_place


def _equality(ufunc: np.ufunc) -> Callable[[Any, Any], Any]:
    def compare(self: Tensor, other: Any) -> Any:
        if not isinstance(other, (ArrayProtocols, np.ndarray, np.generic, float, int, list, tuple)):
            return NotImplemented
        return FUNCTIONS[ufunc](self, other)

    return compare


class ArrayProtocols:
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
    __lt__, __le__, __gt__, __ge__ = map(
        _method, (np.less, np.less_equal, np.greater, np.greater_equal)
    )
    __neg__, __pos__, __abs__, __invert__ = map(
        _method, (np.negative, np.positive, np.abs, np.invert)
    )
    __eq__, __ne__ = _equality(np.equal), _equality(np.not_equal)
    __hash__ = object.__hash__  # by identity, although == compares values
    __getitem__ = _method("Tensor.__getitem__")

    sum, mean, var, std, prod = map(_method, (np.sum, np.mean, np.var, np.std, np.prod))
    max, min, argmax, argmin = map(_method, (np.max, np.min, np.argmax, np.argmin))
    any, all, cumsum, argsort = map(_method, (np.any, np.all, np.cumsum, np.argsort))
    ravel, squeeze, swapaxes, repeat = map(_method, (np.ravel, np.squeeze, np.swapaxes, np.repeat))
    dot, trace, diagonal, take = map(_method, (np.dot, np.trace, np.diagonal, np.take))
    copy, astype, clip, round = map(_method, (np.copy, np.astype, np.clip, np.round))
    reshape, transpose = _method("Tensor.reshape"), _method("Tensor.transpose")
    flatten, sort = _method("Tensor.flatten"), _method("Tensor.sort")
    T, mT = property(_method(np.transpose)), property(_method(np.matrix_transpose))

    @property
    def ndim(self: Any) -> int:
        return len(self._data.shape)

    @property
    def size(self: Any) -> Size:
        return math.prod(self._data.shape)

    def __len__(self: Any) -> int:
        if not self.shape:
            raise TypeError("A 0-d tensor has no length and cannot be iterated. Use .item().")
        return operator.index(self.shape[0])

    def __iter__(self) -> Iterator[Tensor]:
        return (self[i] for i in range(len(self)))

    def __contains__(self: Any, value: Any) -> bool:
        return bool((self == value).any())

    def tolist(self: Any) -> Any:
        return self._values().tolist()

    def __bool__(self: Any) -> bool:
        return bool(self.data)

    def __int__(self: Any) -> int:
        return int(self.item())

    def __index__(self: Any) -> int:
        return operator.index(self.data)

    def __format__(self: Any, spec: str) -> str:
        return format(self.item(), spec) if spec else str(self)

    def __float__(self: Any) -> float:
        self._may_leave("Converting to float", "Use .item() for the number, or mg.* functions.")
        return float(self.item())

    def __array__(self: Any, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        self._may_leave(
            "Converting to a NumPy array",
            "Use .detach() or .numpy() for the values, or mg.stack to join tensors.",
        )
        return np.array(read_only(self.data), dtype, copy=copy is not False)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        if method == "__call__" and not kwargs and ufunc in FUNCTIONS:
            return FUNCTIONS[ufunc](*inputs)
        return FUNCTIONS["NumPy ufunc"](ufunc, method, inputs, kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return FUNCTIONS["NumPy function"](function, args, kwargs)

    def _may_leave(self: Any, action: str, mend: str) -> None:
        """Raise if the values are about to go where a needed gradient cannot follow."""
        if self._requires_grad and modes.grad_enabled:
            raise TypeError(f"{action} would drop the gradient of this tensor. {mend}")
        if modes.phase == "backward" and not modes.shapes_only:  # out of sight of a counting tape
            for observer in modes.observers:
                observer.on_unpriced("a backward rule computes outside the registered functions")


def read_only(array: NDArray[Any]) -> NDArray[Any]:
    view = array.view()
    view.setflags(write=False)
    return view
