"""Running a user's code where the plain function would not, and undoing all that it changes."""

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from minigrad._interrupts import Result, with_cleanup
from minigrad.capture.changes import Lending
from minigrad.capture.contents import rewind
from minigrad.capture.reach import Finding, Reach
from minigrad.capture.watch import Watch
from minigrad.engine import Settings
from minigrad.frontend import RunsForwards
from minigrad.transforms.sandbox import sandbox


class Irreversible(BaseException):
    """A forward is about to do what cannot be undone. No `except` in it is to hide this."""


class DryRun(RunsForwards):
    """In its `with` block, a forward leaves no trace, or else raises Irreversible."""

    def run_forward(self, op: Any, inputs: Sequence[Any], settings: Settings) -> Any:
        def stop(finding: str, what: str) -> NoReturn:
            raise Irreversible

        return undoing(lambda: op.run(inputs, settings), (op.formula, *settings.values()), stop)


def undoing(run: Callable[[], Result], used: Any, report: Callable[[Finding, str], None]) -> Result:
    """Call `run`, and put back what it changes. `report` hears first of what cannot be put back."""
    with sandbox() as rollback, RunsForwards(), Lending(lambda x: reach.follow(x, "")):
        reach = Reach(rollback, report)
        reach.follow(used, "")
        watch = Watch(reach, lambda: True, lambda x, classes: None)
        return with_cleanup(lambda: watch.run(run), lambda: rewind([*reach.checks.values()]))
