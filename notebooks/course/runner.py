"""The process in which mark.py runs one notebook. It saves the marks after every cell."""

import json
import sys
from pathlib import Path

from IPython.core.interactiveshell import InteractiveShell

from .marking import VERDICTS


class Shell(InteractiveShell):
    def enable_gui(self, gui=None):
        """There is no screen, but `%matplotlib inline` must not fail."""


if __name__ == "__main__":
    cells, results = map(Path, sys.argv[1:])
    shell, notes = Shell.instance(), []
    for number, source in enumerate(json.loads(cells.read_text()), 1):
        outcome = shell.run_cell(source)
        if error := outcome.error_before_exec or outcome.error_in_exec:
            notes.append(f"code cell {number}: {type(error).__name__}")
        marks = {name: verdict.mark for name, verdict in VERDICTS.items()}
        draft = results.with_suffix(".draft")  # the time may run out in the middle of a write
        draft.write_text(json.dumps([marks, notes]))
        draft.replace(results)
