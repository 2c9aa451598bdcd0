"""Running code so that it leaves no trace."""

from collections import deque
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from functools import partial
from operator import is_
from typing import Any

from minigrad.engine import Interpreter, Tensor
from minigrad.ops.random import PrivateDraws

Container = list[Any] | dict[Any, Any] | set[Any] | deque[Any]


class Rollback(Interpreter):
    """The undo log. When its block ends, every Tensor that was written gets back what it had.

    So does whatever else it has been told of, by `save_contents` or `on_exit`.
    """

    has_ended = False

    def __init__(self) -> None:
        self.before: dict[Tensor, dict[str, Any]] = {}  # each Field that was written, as it was
        self._steps: dict[int, tuple[object, Callable[[], object]]] = {}  # by their owners' ids

    def on_exit(self, owner: object, undo: Callable[[], object]) -> bool:
        """Have `undo` called at the end. Only an owner's first counts: tells whether this is it."""
        return self._steps.setdefault(id(owner), step := (owner, undo)) is step

    def save_contents(self, container: Container) -> None:
        self.on_exit(container, saved_contents(container))

    def keep_effects(self) -> None:
        """Undo nothing of what has happened so far."""
        self.before, self._steps = {}, {}

    def write(self, tensor: Tensor, **fields: Any) -> None:
        before = self.before.setdefault(tensor, {})
        for field, value in fields.items():
            before.setdefault(field, getattr(tensor, field))
            setattr(tensor, field, value)

    def __exit__(self, *error: object) -> None:
        if self.has_ended:  # after Ctrl-C, and the generator that held the block ends only now
            return
        for tensor, before in self.before.items():
            for field, value in before.items():
                setattr(tensor, field, value)
        # These come second, as a Proxy may keep its array in a container that they refill.
        for _, undo in reversed([*self._steps.values()]):
            undo()
        super().__exit__(*error)  # last, so that an exit that Ctrl-C cuts short can be run again
        self.has_ended = True


def saved_contents(container: Container) -> Callable[[], None]:
    """What puts back the items that it has now."""
    contents = dict(container) if isinstance(container, dict) else [*container]
    return partial(_refill, container, contents)


def _refill(container: Container, contents: Any) -> None:
    now, then = items_in(container), items_in(contents)
    if len(now) != len(then) or not all(map(is_, now, then)):
        container.clear()
        (container.extend if isinstance(container, (list, deque)) else container.update)(contents)


def items_in(container: Collection[Any]) -> Collection[Any]:
    """Of a dict, both its keys and its values."""
    return [*container, *container.values()] if isinstance(container, dict) else container


@contextmanager
def sandbox() -> Iterator[Rollback]:
    """A block whose writes are taken back, and whose random draws are forgotten."""
    with PrivateDraws(), Rollback() as rollback:
        yield rollback
