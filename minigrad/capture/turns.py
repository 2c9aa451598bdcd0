"""A turn of a `scan` is staged once. That is not enough if its Python changes anything."""

from collections.abc import Callable

from minigrad.capture.native import is_library
from minigrad.capture.reach import Reach
from minigrad.transforms.sandbox import Rollback


def watch_turn(fn: object, reach: Reach | None = None) -> Callable[[], bool]:
    """Before `fn` runs. Gives a function that tells afterwards whether it has changed something."""
    before = {at: x.as_now() for at, x in reach.broken().items()} if reach else {}
    has_changed = watch_objects((fn, *(x.value for x in before.values())), reach)

    def has_written() -> bool:
        broken = reach.broken().keys() if reach else set()
        return broken != before.keys() or not all(x.holds() for x in before.values())

    return lambda: has_changed() or has_written()


def watch_objects(root: object, known: Reach | None) -> Callable[[], bool]:
    """The same for all that `root` holds, but for globals and old objects if those are `known`."""
    findings = set[str]()
    reach = Reach(Rollback(), lambda finding, what: findings.add(finding))
    reach.reflects, reach.escaped = True, {*known.old} if known else set()
    reach.follow(root, "")
    for function in reach.start_all():
        reach.escape(*reach.cells(function).values())
        reach.ask_all(names := () if known or is_library(function) else function.__code__.co_names)
        for name in names:
            reach.escape(reach.global_name(function.__globals__, {}, name))
    return lambda: bool(findings & {"change", "large"} or reach.broken())
