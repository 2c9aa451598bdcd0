"""Surviving Ctrl-C, which raises between any two steps of Python, even inside a `finally`."""

import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from types import FrameType
from typing import TypeVar

Result = TypeVar("Result")


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Hold Ctrl-C back until the block ends. It is for short work that cannot be begun again.

    An import that is cut short, for one, leaves a package half made until Python is restarted.
    """
    handler, pressed = signal.getsignal(signal.SIGINT), list[FrameType | None]()
    restore = None
    if callable(handler):
        with suppress(ValueError):  # not the main thread, which alone is interrupted
            signal.signal(signal.SIGINT, lambda _, frame: pressed.append(frame))
            restore = handler
    try:
        yield
    finally:
        if restore is not None:
            signal.signal(signal.SIGINT, restore)
            if pressed:
                restore(signal.SIGINT, pressed[0])


def with_cleanup(work: Callable[[], Result], cleanup: Callable[[], object]) -> Result:
    """`work()`, and then `cleanup()` whatever happens. It may run twice, for Ctrl-C can hit it."""
    try:
        result = work()
        cleanup()
    except BaseException:
        cleanup()
        raise
    return result
