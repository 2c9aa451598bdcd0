"""Changes that a user's forward makes to what the step uses. The program knows nothing of them.

So they are taken back, and the call is made again, plain. When that comes to the forward, they are
made once more.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

from minigrad.capture.arguments import Arguments, containers, parts
from minigrad.capture.checks import MISSING, Check, entry, items
from minigrad.capture.contents import snapshot
from minigrad.engine import RECORD, Tensor, held_grad
from minigrad.frontend import tensors_in

Action = Callable[[], object]
Change = tuple[str, Action]  # what has changed, and how to change it again


def do_all(actions: Iterable[Action]) -> None:
    for action in actions:
        action()


def take_back(watched: Iterable[tuple[Check, Action]]) -> list[Change]:
    """Each check comes with the snapshot of what it reads."""
    broken = [(check, undo) for check, undo in watched if not check.holds()]
    changes: list[Change] = [(check.path, snapshot(check)) for check, _ in broken]
    do_all(undo for _, undo in broken)
    return changes


def places_in(given: Arguments) -> Iterator[Check]:
    """Of the lists, dicts and dataclasses among a call's arguments."""
    for x in containers(given.trees):
        if isinstance(x, (list, dict)):
            yield Check("an argument", items, x, None)
        elif not isinstance(x, tuple):
            yield from (Check(f"an argument's {name}", getattr, x, name) for name in parts(x))


class TensorState:
    """What a call's Tensors and optimisers hold now: those in its `table`, and in `stores`."""

    def __init__(self, table: list[Tensor], stores: list[Check], optimizers: list[Any]) -> None:
        self.table, self.stores, self.optimizers = table, stores, optimizers
        self.dicts = self._find()
        self.copies = [*map(dict.copy, self.dicts)]

    def _find(self) -> list[dict[Any, Any]]:
        tensors = [*self.table, *(x for check in self.stores for x in tensors_in(check.now()))]
        tensors += [grad for grad in map(held_grad, self.table) if grad is not None]
        found = [*map(vars, tensors)]
        for x in self.optimizers:
            found += vars(x), *x.param_groups, x.state, *x.state.values()
        return found

    def take_back(self) -> Iterator[Change]:
        with suppress(Exception):  # `==` asks for identity first, and may fail on other arrays.
            if self.dicts == self.copies:
                return
        for index, (now, copy) in enumerate(zip(self.dicts, self.copies)):
            for key in {*now, *copy} - {RECORD}:  # which a leaf gets when it is first used
                if not (check := Check("", entry, now, key, copy.get(key, MISSING))).holds():
                    yield "a Tensor or an optimiser", partial(self._redo, index, check.as_now())
                    check.restore()

    def _redo(self, index: int, check: Check) -> None:
        """The dict is found anew, since the plain call makes its own gradients."""
        check._replace(holder=self._find()[index]).restore()
