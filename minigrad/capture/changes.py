"""Changes that a user's forward makes to what the step uses. The program knows nothing of them.

So they are taken back, and the call is made again, plain. When that comes to the forward, they are
made once more.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

from minigrad.capture.checks import MISSING, Check, entry
from minigrad.capture.contents import snapshot
from minigrad.engine import RECORD

Action = Callable[[], object]
Change = tuple[str, Action]  # what has changed, and how to change it again


def take_back(watched: Iterable[tuple[Check, Action]]) -> list[Change]:
    """Each check comes with the snapshot of what it reads."""
    broken = [(check, undo) for check, undo in watched if not check.holds()]
    changes: list[Change] = [(check.path, snapshot(check)) for check, _ in broken]
    for _, undo in broken:
        undo()
    return changes


class Namespaces:
    """What Tensors and optimisers hold now. `find()` gives their dicts.

    Those of the plain call are found anew, since it makes its own gradients.
    """

    def __init__(self, find: Callable[[], list[dict[Any, Any]]]) -> None:
        self.find, self.found = find, find()
        self.copies = [*map(dict.copy, self.found)]

    def take_back(self) -> Iterator[Change]:
        with suppress(Exception):  # `==` asks for identity first, and may fail on other arrays.
            if self.found == self.copies:
                return
        for index, (namespace, copy) in enumerate(zip(self.found, self.copies)):
            for key in {*namespace, *copy} - {RECORD}:  # which a leaf gets when it is first used
                check = Check("", entry, namespace, key, copy.get(key, MISSING))
                if not check.holds():
                    yield "a Tensor or an optimiser", partial(self._redo, index, check.as_now())
                    check.restore()

    def _redo(self, index: int, check: Check) -> None:
        check._replace(holder=self.find()[index]).restore()
