"""Running code so that it leaves no trace."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from minigrad.autograd.interpreter import Interpreter
from minigrad.autograd.tensor import Tensor
from minigrad.ops.random import PrivateDraws


class Rollback(Interpreter):
    """When its block ends, every Tensor that was written gets back what it had."""

    has_ended = False

    def __init__(self) -> None:
        self.before: dict[Tensor, dict[str, Any]] = {}
        self.undo: dict[int, Callable[[], object]] = {}  # for other objects, by their id

    def write(self, tensor: Tensor, **fields: Any) -> None:
        before = self.before.setdefault(tensor, {})
        for field, value in fields.items():
            before.setdefault(field, getattr(tensor, field))
            setattr(tensor, field, value)

    def __exit__(self, *error: object) -> None:
        if self.has_ended:  # after Ctrl-C, and the generator that held the block ends only now
            return
        for step in reversed(self.undo.values()):
            step()
        for tensor, before in self.before.items():
            for field, value in before.items():
                setattr(tensor, field, value)
        super().__exit__(*error)  # last, so that an exit that Ctrl-C cuts short can be run again
        self.has_ended = True


@contextmanager
def sandbox() -> Iterator[None]:
    """A block whose writes are taken back, and whose random draws are forgotten."""
    with PrivateDraws(), Rollback():
        yield
