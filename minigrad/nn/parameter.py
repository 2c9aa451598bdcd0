"""Parameter: a Tensor that a Module trains."""

from typing import Any

from numpy.typing import DTypeLike

from minigrad.engine import ArrayLike, Tensor, upkeep
from minigrad.ops.shape import astype

__all__ = ["Parameter"]
from minigrad.ops.views import MUST_UPDATE


class Parameter(Tensor):
    """A float32 copy of `data`. Assigned to a Module, it is among that Module's `parameters()`.

    >>> mg.nn.Parameter(mg.zeros(2))
    Parameter([0., 0.], dtype=float32, requires_grad=True)
    """

    def __init__(
        self,
        data: ArrayLike,
        requires_grad: bool = True,
        dtype: DTypeLike | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__([], requires_grad, "float32" if dtype is None else dtype, name)
        with upkeep():
            self.data = astype(data, self.dtype)

    def __reduce__(self) -> tuple[Any, ...]:
        kind, arguments, state = super().__reduce__()
        return kind, (*arguments, self.dtype), state


setattr(Parameter, MUST_UPDATE, True)  # even if it is frozen
