"""The switches that change what an op call does. Each thread has its own."""

from __future__ import annotations

import copy
import threading
from collections.abc import Callable, Iterator
from contextlib import _GeneratorContextManager, contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from minigrad.autograd.tape import Observer


class Modes(threading.local):
    grad_enabled = True
    shapes_only = False  # ops run their shape rules and return stand-ins
    observers: tuple[Observer, ...] = ()  # while there are any, every op is recorded
    module = ""  # the dotted name of the running Module
    phase = "forward"
    assumptions: list[Any] | None = None  # what shape rules took for granted about open sizes
    undo: list[Callable[[], object]] | None = None  # in a sandbox: how to take back each write
    generator: np.random.Generator | None = None  # in a sandbox: its copy of the random state


modes = Modes()
_shared_generator: np.random.Generator | None = None


@contextmanager
def switch(**changes: Any) -> Iterator[None]:
    """Change some modes for the length of a block."""
    before = {name: getattr(modes, name) for name in changes}
    vars(modes).update(changes)
    try:
        yield
    finally:
        vars(modes).update(before)


def no_grad() -> _GeneratorContextManager[None]:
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
