"""What `fit` shows while it runs."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterable, Iterator, Sized
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any, NoReturn, TextIO

from minigrad._interrupts import uninterrupted
from minigrad.training.history import History
from minigrad.training.metrics import Meter

if TYPE_CHECKING:
    from tqdm import tqdm

REDRAW_INTERVAL = 0.2  # seconds
LOG_INTERVAL = 30.0  # seconds between the lines that a log file gets in a long epoch


class Progress:
    """A line for each finished epoch, and before that a bar which the line replaces.

    A log file cannot take a bar back, so it gets only a line now and then. A notebook gets the
    text bar, which needs no widgets, on stdout, because it paints stderr red.
    """

    def __init__(self, epochs: int, enabled: bool) -> None:
        in_notebook = type(sys.stdout).__module__.startswith("ipykernel.")
        self.stream = sys.stdout if in_notebook else sys.stderr
        self.epochs, self.enabled = epochs, enabled and self.stream is not None
        # A logger that stands in for stderr often has only `write` and `flush`.
        self.in_terminal = hasattr(self.stream, "isatty") and self.stream.isatty()
        self.redraws = in_notebook or self.in_terminal
        self.interval = REDRAW_INTERVAL if self.redraws else LOG_INTERVAL

    def say(self, line: str) -> None:
        if self.enabled:
            print(line, file=self.stream, flush=True)

    def report(self, history: History) -> None:
        figures = f"{history._describe_epoch()}  {history.seconds[-1]:.1f} s"
        self.say(f"{self._title(len(history))}  {figures}")

    @contextmanager
    def bar(self, loader: Iterable[Any], epoch: int, meter: Meter) -> Iterator[Iterable[Any]]:
        """The batches of `loader`, under a bar that shows the loss of `meter`."""
        if not self.enabled:
            yield loader
            return
        with ExitStack() as stack:
            with uninterrupted():  # tqdm would be left half imported, or holding its lock
                from tqdm import tqdm

                bar = tqdm(
                    total=len(loader) if isinstance(loader, Sized) else None,
                    desc=self._title(epoch),
                    unit="batch",
                    file=self.stream if self.redraws else _Lines(self.stream),
                    leave=False,
                    delay=self.interval,  # a quick epoch shows no bar at all
                    mininterval=0,
                    miniters=1,
                    dynamic_ncols=self.in_terminal,
                )
                stack.callback(uninterrupted()(bar.close))
            yield self._advancing(bar, loader, meter)

    def _advancing(self, bar: tqdm[NoReturn], loader: Iterable[Any], meter: Meter) -> Iterator[Any]:
        drawn = time.monotonic()
        for done, batch in enumerate(loader, 1):
            yield batch
            if time.monotonic() - drawn >= self.interval:  # small steps should not pay for the bar
                bar.set_postfix_str(f"loss {meter.loss:#.4g}", refresh=False)
                with uninterrupted():
                    bar.update(done - bar.n)
                drawn = time.monotonic()

    def _title(self, epoch: int) -> str:
        return f"epoch {epoch:{len(str(self.epochs))}}/{self.epochs}"


class _Lines:
    """A stream on which each drawing of a bar is a line of its own, and wiping it is nothing."""

    def __init__(self, stream: TextIO) -> None:
        self.stream = stream

    def write(self, text: str) -> None:
        if line := text.replace("\x1b[A", "").strip():  # the escape moves up, under another bar
            self.stream.write(line + "\n")

    def flush(self) -> None:
        self.stream.flush()
