"""Stop an answer that never finishes."""

import contextlib
import ctypes
import threading
import time

SECONDS = 5  # of processor time, so that a busy computer does not fail a right answer


class OutOfTime(BaseException):
    """Not an Exception, so that an answer's own `except Exception` lets it through."""


@contextlib.contextmanager
def time_limit():
    """Raise OutOfTime in the block when it is late. A thread does it, as Windows has no SIGALRM."""
    thread, deadline = threading.get_ident(), time.process_time() + SECONDS
    finished = threading.Event()

    def watch():
        while not finished.wait(0.05):
            if time.process_time() > deadline:
                raise_in = ctypes.pythonapi.PyThreadState_SetAsyncExc
                raise_in(ctypes.c_ulong(thread), ctypes.py_object(OutOfTime))
                return

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        finished.set()
        watcher.join()
