"""How the engine finds code that is defined above it, without importing it."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar
from weakref import WeakSet

if TYPE_CHECKING:
    from minigrad.autograd.op import Op

F = TypeVar("F", bound=Callable[..., Any])

# Every live op. A set, because a name is only a label: no op can replace another.
OPS: WeakSet[Op] = WeakSet()

# A NumPy function, or the name of a method such as "Tensor.astype" -> what it does on Tensors.
FUNCTIONS: dict[Any, Any] = {}


def implements(*keys: Any) -> Callable[[F], F]:
    """Make the decorated function the meaning of each key."""

    def register(function: F) -> F:
        FUNCTIONS.update(dict.fromkeys(keys, function))
        return function

    return register


def builtin_ops() -> list[Op]:
    """The package's own ops, by name."""
    return sorted((op for op in OPS if op.builtin), key=lambda op: op.name)
