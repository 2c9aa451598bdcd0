"""Changes that a user's forward makes to what the step uses. The program knows nothing of them.

So they are undone, and the call is made again, plain. When that comes to the forward, they are
made once more.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from minigrad.capture.arguments import Arguments, containers, parts
from minigrad.capture.checks import MISSING, Check, entry, items, new_names, own_attribute
from minigrad.capture.contents import Action, do_all, snapshot
from minigrad.engine import ARRAY, RECORD, Evaluator, Field, Tensor, held_array, held_grad
from minigrad.frontend import tensors_in

Change = tuple[str, Action]  # what has changed, and how to change it again


def undo_changes(watched: Iterable[tuple[Check, Action]]) -> list[Change]:
    """Each check comes with the snapshot of what it reads."""
    broken = [(check, undo) for check, undo in watched if not check.holds()]
    added = [new for x, _ in broken if x.read is new_names for new in _new_attributes(x)]
    broken += ((new, new.restore) for new in added)
    changes: list[Change] = [(check.path, snapshot(check)) for check, _ in broken]
    do_all(undo for _, undo in broken)
    return changes


def _new_attributes(check: Check) -> list[Check]:
    read, owner = (entry, check.holder) if check.key[2] is None else (own_attribute, check.key[2])
    return [Check(check.path, read, owner, name) for name in check.now() if name not in check.value]


def places_in(given: Arguments) -> Iterator[Check]:
    """Of the lists, dicts and dataclasses among a call's arguments."""
    for x in containers(given.trees):
        if isinstance(x, (list, dict)):
            yield Check("an argument", items, x, None)
        elif not isinstance(x, tuple):
            yield from (Check(f"an argument's {name}", getattr, x, name) for name in parts(x))


class Lending(Evaluator):
    """Tells `on_lend` of each array that `.data` hands out, before it can be written into."""

    def __init__(self, on_lend: Callable[[Any], object]) -> None:
        self.on_lend = on_lend

    def read(self, tensor: Tensor, field: Field) -> Any:  # type: ignore[override]
        if type(held := getattr(tensor, field)) is np.ndarray:
            self.on_lend(held)
        return held


class TensorState:
    """What a call's Tensors and optimisers hold now: those in its `table`, and in `stores`."""

    def __init__(self, table: list[Tensor], stores: list[Check], optimizers: list[Any]) -> None:
        self.table, self.stores, self.optimizers = table, stores, optimizers
        self.dicts = self._find()
        self.copies, self.lent = [*map(dict.copy, self.dicts)], dict[int, tuple[Any, Any]]()

    def _find(self) -> list[dict[Any, Any]]:
        self.tensors = [*self.table, *(x for each in self.stores for x in tensors_in(each.now()))]
        self.tensors += [grad for grad in map(held_grad, self.table) if grad is not None]
        found = [*map(vars, self.tensors)]
        for x in self.optimizers:
            found += vars(x), *x.param_groups, x.state, *x.state.values()
        return found

    def lend(self, array: Any) -> None:
        may_be_used = array.base is not None or id(array) in map(id, map(held_array, self.tensors))
        if may_be_used and id(array) not in self.lent:
            self.lent[id(array)] = array, array.copy()

    def undo_writes_in_place(self) -> Iterator[Change]:
        for array, copy in reversed(self.lent.values()):
            if array.tobytes() != copy.tobytes():
                held = ((k, was[ARRAY]) for k, was in enumerate(self.copies) if ARRAY in was)
                written = [(k, x.copy()) for k, x in held if np.may_share_memory(x, array)]
                yield from (("a Tensor", partial(self._overwrite, *each)) for each in written)
                array[...] = copy if written else array

    def _overwrite(self, index: int, values: Any) -> None:
        self._find()[index][ARRAY][...] = values

    def undo_assignments(self) -> Iterator[Change]:
        with suppress(Exception):  # It is quick if all are the same objects, and may fail if not.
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
