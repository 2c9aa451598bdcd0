"""Running a user's code where the plain function would not, and undoing all that it changes."""

from collections.abc import Callable
from functools import partial
from typing import Any

from minigrad._interrupts import Result, with_cleanup
from minigrad.capture.changes import Lending
from minigrad.capture.checks import stores_tensors
from minigrad.capture.contents import held_in, rewind
from minigrad.capture.reach import Reach
from minigrad.capture.turns import Objects
from minigrad.capture.watch import Watch
from minigrad.frontend import RunsForwards
from minigrad.transforms.sandbox import sandbox


class Irreversible(BaseException):
    """A user's code is about to do what cannot be undone. No `except` in it is to hide this."""


def dry_run(run: Callable[[Reach], Result], used: Any, may_print: bool = False) -> Result:
    """Call `run`, and put back what it changes. It is stopped before what cannot be put back."""

    def report(finding: str, what: str) -> None:
        if not (finding == "output" and may_print):
            raise Irreversible

    with sandbox() as rollback, RunsForwards(), Lending(lambda x: reach.follow(x, "")):
        reach = Reach(rollback, report)
        reach.follow(used, "")
        watched = partial(Watch(reach, lambda: True, lambda *_: None).run, partial(run, reach))
        return with_cleanup(watched, lambda: rewind([*reach.checks.values()]))


def fill_caches(run: Callable[[], object], reach: Reach) -> None:
    """In a dry run, keep what `run` changes on first use. A second run tells that from its state.

    Writes to Tensors, and the Tensors that it stores each time, are still undone. If it has any
    other state, all is undone.
    """
    run()
    rollback = reach.rollback
    written = rollback.before = {x: was for x, was in rollback.before.items() if reach.is_old(x)}
    filled = {place: check.as_now() for place, check in reach.broken().items()}
    made = Objects((*map(held_in, filled.values()),), reach)
    run()
    moving = {place: x for place, x in (reach.broken() | filled).items() if not x.holds()}
    holds_state = made.have_changed() or made.tensors.keys() & written
    if all(map(stores_tensors, moving.values())) and not holds_state:
        rollback.keep_effects()
        rollback.before, reach.checks = written, {place: reach.checks[place] for place in moving}
