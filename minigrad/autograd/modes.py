"""The switches that change what an op call does. Each thread has its own."""

from __future__ import annotations

import copy
import functools
import inspect
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from minigrad.autograd.registry import F

if TYPE_CHECKING:
    from minigrad.autograd.tape import Observer


class Modes(threading.local):
    grad_enabled = True
    shapes_only = False  # ops run their shape rules and return stand-ins
    observers: tuple[Observer, ...] = ()  # while there are any, every op is recorded
    module = ""  # the dotted name of the running Module
    phase = "forward"
    assumptions: list[Any] | None = None  # what shape rules took for granted about open sizes
    slice_writes: list[Any] | None = (
        None  # in a user's rule: each `slice += y` not yet written back
    )
    undo: list[Callable[[], object]] | None = None  # in a sandbox: how to take back each write
    generator: np.random.Generator | None = None  # in a sandbox: its copy of the random state


modes = Modes()
_shared_generator: np.random.Generator | None = None


class switch:
    """Change some modes for the length of a block, or of each call of a decorated function."""

    def __init__(self, **changes: Any) -> None:
        self._changes = changes
        self._before: list[dict[str, Any]] = []

    def __enter__(self) -> None:
        self._before.append({name: getattr(modes, name) for name in self._changes})
        vars(modes).update(self._changes)

    def __exit__(self, *error: object) -> None:
        vars(modes).update(self._before.pop())

    def __call__(self, function: F) -> F:
        def run(*args: Any, **kwargs: Any) -> Any:
            with switch(**self._changes):
                return function(*args, **kwargs)

        def generate(*args: Any, **kwargs: Any) -> Iterator[Any]:
            steps, end = function(*args, **kwargs), object()
            while (item := self(next)(steps, end)) is not end:
                yield item  # the caller's own code runs in the caller's mode

        wrapper = generate if inspect.isgeneratorfunction(function) else run
        return cast("F", functools.wraps(function)(wrapper))


def no_grad() -> switch:
    """A block, or a decorator, in which results require no gradient.

    >>> x = mg.Tensor(1.0, requires_grad=True)
    >>> with mg.no_grad():
    ...     (2 * x).requires_grad
    False
    """
    return switch(grad_enabled=False)


@contextmanager
def sandbox() -> Iterator[None]:
    """A block that leaves no trace: writes to Tensors are taken back, random draws forgotten."""
    undo: list[Callable[[], object]] = []
    try:
        with switch(undo=undo, generator=copy.deepcopy(generator())):
            yield
    finally:
        for step in reversed(undo):
            step()


def generator() -> np.random.Generator:
    """The source of every random draw. Threads share it."""
    global _shared_generator
    if _shared_generator is None:  # made late, because importing `numpy.random` is slow
        _shared_generator = np.random.default_rng()
    return modes.generator or _shared_generator


def manual_seed(n: int) -> None:
    """Fix the random draws to come: initialisation, dropout and shuffling.

    >>> mg.manual_seed(0); first = mg.rand(()).item()
    >>> mg.manual_seed(0); first == mg.rand(()).item()
    True
    """
    if not isinstance(n, (int, np.integer)):
        raise TypeError(f"manual_seed: expected an int, got {n!r}.")
    generator().bit_generator.state = np.random.PCG64(int(n) % 2**64).state
