"""What long work, such as `fit` or `gradcheck`, shows while it runs."""

import sys
import time
from collections.abc import Callable
from typing import Any

from minigrad._interrupts import uninterrupted

REDRAW_INTERVAL = 0.2  # seconds
LOG_INTERVAL = 30.0  # seconds


class Progress:
    """A bar for the stage that is under way, wiped when it ends. Quick work shows none.

    A log file cannot take a bar back, so it gets only a line now and then. A notebook gets the
    text bar, which needs no widgets, on stdout, because it paints stderr red.
    """

    def __init__(self, enabled: bool = True, delay: float | None = None) -> None:
        in_notebook = type(sys.stdout).__module__.startswith("ipykernel.")
        self.stream = sys.stdout if in_notebook else sys.stderr
        self.enabled = enabled and self.stream is not None
        # A logger that stands in for stderr often has only `write` and `flush`.
        self.in_terminal = hasattr(self.stream, "isatty") and self.stream.isatty()
        self.redraws = in_notebook or self.in_terminal
        self.interval = REDRAW_INTERVAL if self.redraws else LOG_INTERVAL
        self.due = time.monotonic() + (self.interval if delay is None else delay)
        self.bar: Any = None
        self.begin("", 0)

    def say(self, line: str) -> None:
        """Show a line that stays."""
        if self.enabled:
            print(line, file=self.stream, flush=True)

    def begin(self, title: str, total: int | None) -> None:
        self.close()
        self.title, self.done, self.total, self.started = title, 0, total, time.monotonic()

    def advance(self, count: int = 0, note: Callable[[], str] = str) -> None:
        """Count work as done. Small steps do not pay for the bar, or for its `note`."""
        self.done += count
        if self.enabled and self.total != 0 and time.monotonic() >= self.due:
            self._draw(note())
            self.due = time.monotonic() + self.interval

    @uninterrupted()  # tqdm would be left half imported, or holding its lock
    def _draw(self, note: str) -> None:
        from tqdm import tqdm

        if not self.redraws:
            counts = self.done, self.total or 0, time.monotonic() - self.started
            return self.say(tqdm.format_meter(*counts, 0, self.title, postfix=note))
        if self.bar is None:
            # Its monitor thread would outlive the bar, and stop jitted steps updating in place.
            kind = type("Bar", (tqdm,), {"monitor_interval": 0})
            display = {"file": self.stream, "leave": False, "dynamic_ncols": self.in_terminal}
            self.bar = kind(desc=self.title, total=self.total, initial=self.done, **display)
        self.bar.n = self.done
        self.bar.set_postfix_str(note)

    def close(self) -> None:
        if self.bar is not None:
            uninterrupted()(self.bar.close)()
        self.bar = None
