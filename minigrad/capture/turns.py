"""A turn of a `scan` is staged once. That is not enough if its Python changes anything."""

from collections.abc import Callable
from types import CodeType

from minigrad.capture.native import is_library
from minigrad.capture.reach import Reach
from minigrad.transforms.sandbox import Rollback


def watch_turn(fn: object, reach: Reach | None = None) -> Callable[[], bool]:
    """Before `fn` runs. Gives a function that tells afterwards whether it has changed something."""
    before = {at: x.as_now() for at, x in reach.broken().items()} if reach else {}
    has_changed = Objects((fn, *(x.value for x in before.values())), reach).have_changed

    def has_written() -> bool:
        broken = reach.broken().keys() if reach else set()
        return broken != before.keys() or not all(x.holds() for x in before.values())

    return lambda: has_changed() or has_written()


class Objects(Reach):
    """Checks on all that `root` holds, but for globals and old objects if those are `known`."""

    def __init__(self, root: object, known: Reach | None) -> None:
        self.findings = findings = set[str]()
        super().__init__(Rollback(), lambda finding, what: findings.add(finding))
        self.reflects, self.escaped = True, {*known.old} if known else set()
        self.follow(root, "")
        while self.waiting:  # Each function is taken as about to run.
            for function, action in self.waiting.popitem()[1]:
                action()
                self.follow((function.__defaults__, function.__kwdefaults__), "a default")
                self.escape(*self.cells(function).values())
                names = [] if known or is_library(function) else _names(function.__code__)
                self.ask_all(names)
                self.escape(*(self.global_name(function.__globals__, {}, x) for x in names))

    def have_changed(self) -> bool:
        return bool(self.findings & {"change", "large"} or self.broken())


def _names(code: CodeType) -> list[str]:
    """Also those of its comprehensions and inner functions."""
    inner = (x for x in code.co_consts if type(x) is CodeType)
    return [*code.co_names, *(name for x in inner for name in _names(x))]
