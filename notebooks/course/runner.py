"""The process in which mark.py runs one notebook. It saves its progress as it goes."""

import json
import signal
import sys
from pathlib import Path

from IPython.core.interactiveshell import InteractiveShell

from . import marking


class Shell(InteractiveShell):
    def enable_gui(self, gui=None):
        """There is no screen, but `%matplotlib inline` must not fail."""


class BestVerdicts(dict):
    """A wrong trial does not undo a right answer, nor hold up the exercises that build on it."""

    def __setitem__(self, name, verdict):
        if not self.get(name) and (name not in self or verdict.mark != "unanswered"):
            super().__setitem__(name, verdict)
            progress["marks"][name] = verdict.mark
            save()


def save():
    draft = results.with_suffix(".draft")  # the time may run out in the middle of a write
    draft.write_text(json.dumps(progress))
    draft.replace(results)


def check_what_is_new(shell, checks, before):
    """Stand in for the deleted `checks` whose variables the last cell has set."""
    now = shell.user_ns
    for name, variables in checks.items():
        is_new = any(now.get(x) is not before.get(x) for x in variables)
        if is_new and all(x in now for x in variables):
            marking.check(name, *map(now.get, variables))


if __name__ == "__main__":
    job, results = map(Path, sys.argv[1:])
    cells, checks = json.loads(job.read_text())
    progress = {"cell": 0, "marks": {}, "errors": {}}
    marking.VERDICTS, shell = BestVerdicts(), Shell.instance()
    for number, source in enumerate(cells, 1):
        signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
        progress["cell"], before = number, dict(shell.user_ns)
        save()
        outcome = shell.run_cell(source)
        if error := outcome.error_before_exec or outcome.error_in_exec:
            progress["errors"][number] = type(error).__name__
        if not isinstance(error, KeyboardInterrupt):
            check_what_is_new(shell, checks, before)
    progress["cell"] = len(cells) + 1
    save()
