"""Running a user's forward where the plain function would not, so that it leaves no trace."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NoReturn

from minigrad._interrupts import with_cleanup
from minigrad.capture.contents import rewind
from minigrad.capture.reach import Reach
from minigrad.capture.watch import Watch
from minigrad.engine import Evaluator, Settings
from minigrad.frontend import RunsForwards
from minigrad.transforms.sandbox import sandbox


class Irreversible(BaseException):
    """A forward is about to do what cannot be undone. No `except` in it is to hide this."""


class DryRun(RunsForwards):
    """It watches each forward, and then undoes all that the forward has changed."""

    def run_forward(self, op: Any, inputs: Sequence[Any], settings: Settings) -> Any:
        def stop(finding: str, what: str) -> NoReturn:
            raise Irreversible

        with sandbox() as rollback, Evaluator(), RunsForwards():
            reach = Reach(rollback, stop)
            reach.follow((op.formula, *settings.values()), op.name)
            watch = Watch(reach, lambda: True, lambda x, classes: None)
            run = partial(watch.run, partial(op.run, inputs, settings))
            return with_cleanup(run, lambda: rewind([*reach.checks.values()]))
