"""Target: what the compiler has to know of a device, and the Build for which it is working."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from minigrad.compiler.expr import Expr, Ints
    from minigrad.compiler.loops import Step
    from minigrad.compiler.schedule import Schedule
    from minigrad.compiler.waves import Wave


class Mismatch(Exception):
    """An input has another shape or dtype than the program was made for."""


class BadValue(Exception):
    """A check has failed, or a call has raised. Running the ops one by one tells which, and why."""


class Program(Protocol):
    """A Schedule in a device's own code."""

    schedule: Schedule

    def run(self, inputs: list[NDArray[Any]], outputs: list[NDArray[Any]]) -> None:
        """Fill `outputs`. Each is new, or is an input that it replaces and nobody else holds."""

    @property
    def has_overwritten(self) -> bool:
        """Whether the latest run got as far as to replace inputs, even if Ctrl-C ended it."""


class Target(ABC):
    """One is made for each family of programs that never run together, and so may share memory."""

    name: str  # of its device
    avoids_delays = False  # whether a wave costs more than reading memory twice
    adds_by_gate = False  # whether a product adds a part to its result for each gate along its sum

    @abstractmethod
    def chunks(self, x: Expr, axes: list[int]) -> int:
        """Into how many parts a reduction of `x` cuts the first of its `axes`; or 0."""

    def operand(self, x: Expr, shape: Ints, strides: Ints) -> Expr:
        """`x`, or a copy that is quicker to read in a loop that walks `shape` with `strides`."""
        return x

    @abstractmethod
    def product(self, a: Expr, b: Expr, summed: list[int], gate: Expr | None) -> Expr | None:
        """`(a * b).sum(summed, keepdims=True)` in tiles, or None if a plain reduction is as good.

        All have one shape. Rows of `a` where `gate` is false need not be computed. It
        may vary along the summed axes too, and must then turn its products into zeros.
        """

    @abstractmethod
    def scatter_add(self, x: Expr, offsets: Expr, strides: Ints, shape: Ints) -> Expr:
        """`views.scatter`, in a way that does not drift and gives the same bits at every run."""

    @abstractmethod
    def waves(self, steps: Sequence[Step]) -> list[Wave]:
        """The groups of steps that may run at once, as `waves.gather` finds them."""

    @abstractmethod
    def program(self, schedule: Schedule) -> Program:
        """Compile the loops, and set aside their memory."""


@dataclass
class Build:
    """The Exprs of one program."""

    target: Target
    exprs: dict[Hashable, Expr] = field(default_factory=dict)  # by their parts
    # Single bools: if any is true, the program stops. Inputs are overwritten only after the last.
    failures: list[Expr] = field(default_factory=list)
    # The `order` of each call that may write into the inputs. No work moves past one.
    fences: list[int] = field(default_factory=lambda: [-1])


_build = ContextVar[Build]("build")
current_build = _build.get


@contextmanager
def building(target: Target) -> Iterator[Build]:
    """A block in which Exprs can be made."""
    token = _build.set(Build(target))
    try:
        yield _build.get()
    finally:
        _build.reset(token)
