"""What is known of an array without its values, and how shape rules reason about open sizes."""

import math
import operator
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, TypeGuard

import numpy as np
from numpy.typing import DTypeLike, NDArray

from minigrad.autograd.context import context
from minigrad.autograd.device import CARD_ARRAYS, CPU, device_of, on_card
from minigrad.autograd.open_size import OpenSize, as_size

# An int or, while staging, an OpenSize. As a union it would need a cast in every forward, which
# shares its settings with the shape rule but only ever gets ints.
Size = Any
Shape = tuple[Size, ...]
DType = DTypeLike | None  # whatever `np.dtype` reads, or None for the default
NUMBERS = {float, int, bool}  # these reach NumPy as they are, so that they never widen float32


class Shaped:
    """Has a shape and a dtype, but no values."""

    __slots__ = ("dtype", "shape")
    dtype: np.dtype[Any]
    shape: Any
    device = CPU  # of the array that it stands for

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Size:
        return math.prod(self.shape)


class Spec(Shaped):
    """A shape and a dtype. A size is an int, a name, or unknown (None or -1).

    `shape=None` is an unknown rank.

    >>> mg.Spec(("N", 3, -1))
    Spec(('N', 3, None), 'float32')
    """

    requires_grad = False
    known: NDArray[Any] | None = None  # the values, where a cost rule may see them

    def __init__(
        self,
        shape: Iterable[Size] | None,
        dtype: DTypeLike = "float32",
        requires_grad: bool = False,
    ) -> None:
        if shape is not None:
            is_sequence = isinstance(shape, Iterable) and not isinstance(shape, str)
            shape = tuple(map(_read_size, shape if is_sequence else (shape,)))
        self.shape, self.dtype, self.requires_grad = shape, np.dtype(dtype), requires_grad
        check_dtype("Spec", self.dtype, requires_grad)

    @property
    def size(self) -> Size:
        """The number of elements, or None if a size is a name or unknown."""
        if self.shape is None or any(n is None or isinstance(n, str) for n in self.shape):
            return None
        return math.prod(self.shape)

    def read(self) -> NDArray[Any]:
        raise RuntimeError(
            "This code reads or branches on a tensor's value, but an estimate has only shapes. "
            "Run it on real data inside `with mg.Tape() as tape:` and read tape.cost()."
        )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Spec) and repr(self) == repr(other)

    def __hash__(self) -> int:
        return hash(repr(self))

    def __repr__(self) -> str:
        flag = ", requires_grad=True" if self.requires_grad else ""
        return f"Spec({self.shape}, '{self.dtype}'{flag})"


def _read_size(n: Size) -> Size:
    if type(n) is int and n >= 0:
        return n
    if n is None or isinstance(n, str) or is_open(n := as_size(n)):
        return n
    if not hasattr(n, "__index__"):
        raise TypeError(f"Spec: a size is an int, a name or None, got {n!r}.")
    if n < -1:
        raise ValueError(f"Spec: a size is at least 0, or -1 for unknown, got {n}.")
    return None if n == -1 else operator.index(n)


def spec_of(array: Any) -> Spec:
    """The Spec of anything with a shape and a dtype, which need no checks."""
    spec = object.__new__(Spec)
    spec.shape, spec.dtype = array.shape, array.dtype
    if CARD_ARRAYS:
        spec.device = device_of(array)
    return spec


def describe(value: Any) -> Any:
    """`value` with each array replaced by its Spec."""
    if value is None or type(value) in NUMBERS:
        return value
    if isinstance(value, (np.ndarray, np.generic, Shaped)) or on_card(value):
        return value if isinstance(value, Spec) else spec_of(value)
    if isinstance(value, (tuple, list)):
        return tuple([describe(each) for each in value])
    if is_open(value):  # used as a number: only its kind matters
        return 1 if value.expr.is_integer else 1.0
    return None


def map_outputs(function: Callable[[Any], Any], result: Any) -> Any:
    """`function` of each output of an op, and of each array that it saved."""
    if type(result) is tuple:
        return tuple(map_outputs(function, each) for each in result)
    return None if result is None else function(result)


def check_dtype(name: str, dtype: np.dtype[Any], requires_grad: bool = False) -> None:
    if dtype.kind not in "biuf":
        raise TypeError(f"{name}: expected bools, ints or floats, got dtype {dtype}.")
    if requires_grad not in (False, True):
        raise TypeError(
            f"{name}: requires_grad is a bool, got {requires_grad!r}. Did you mean dtype=?"
        )
    if requires_grad and dtype.kind != "f":
        raise TypeError(
            f"{name}: only floats can require a gradient, got {dtype}. Write 1.0 for 1, "
            "or pass a float dtype."
        )


def is_open(n: object) -> TypeGuard[OpenSize]:
    """Whether `n` is a size that has no value yet."""
    return type(n) is OpenSize


class Assumption(NamedTuple):
    """What a shape rule took for granted about open sizes."""

    left: Size
    relation: str  # "==" or ">="
    right: Size


def same(a: Size, b: Size) -> bool:
    """Whether two sizes agree. An open size is taken to, and the estimate is told."""
    return bool(a == b) or _assume(a, "==", b)


def same_shape(a: Shape, b: Shape) -> bool:
    return a == b or (len(a) == len(b) and all(map(same, a, b)))


def at_least(a: Size, b: Size) -> bool:
    """Whether `a >= b`. An open size is taken to be, and the estimate is told."""
    return _assume(a, ">=", b) or bool(a >= b)


def _assume(a: Size, relation: str, b: Size) -> bool:
    if not is_open(a - b):
        return False
    context.interpreter.note(Assumption(a, relation, b))
    return True


def broadcast(*shapes: Shape) -> Shape:
    """`np.broadcast_shapes`, for open sizes too."""
    result = [1] * max(map(len, shapes), default=0)
    for shape in shapes:
        for axis, n in enumerate(shape, len(result) - len(shape)):
            if n != 1 and result[axis] != 1 and not same(n, result[axis]):
                raise ValueError(
                    f"shapes {' and '.join(map(str, shapes))} do not broadcast: "
                    "counting from the right, sizes must be equal or 1."
                )
            if result[axis] == 1 or (n != 1 and not is_open(n)):
                result[axis] = n
    return tuple(result)
