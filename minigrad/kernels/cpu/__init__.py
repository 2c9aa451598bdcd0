"""All that is particular to the CPU: its Target, its threads, and the hand-tuned kernels."""

import importlib
import os
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from minigrad._interrupts import uninterrupted

_lock = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_lock.acquire,
        after_in_parent=_lock.release,
        after_in_child=_lock._at_fork_reinit,  # type: ignore[attr-defined]
    )


@contextmanager
def compiling() -> Iterator[None]:
    """A block that imports or runs a compiler. Other such blocks, a fork and Ctrl-C wait for it.

    Cut short, it would leave modules half made; and a child would find their locks held for ever.
    """
    with uninterrupted(), _lock:
        yield


@cache
def can_compile() -> bool:
    """Whether llvmlite works. If it is installed and does not, the first call warns."""
    try:
        with compiling():
            importlib.import_module("llvmlite.binding").check_jit_execution()
    except (ImportError, OSError) as error:  # OSError: LLVM did not load, or its code may not run.
        return is_usable("llvmlite", error, "running without its compiler, as llvmlite failed")
    return True


def is_usable(package: str, error: Exception | None, news: str) -> bool:
    """Whether it loaded with no error. A package that is installed and failed brings a warning."""
    is_absent = isinstance(error, ModuleNotFoundError) and error.name == package
    if error and not is_absent:
        warnings.warn(f"minigrad is {news}: {error}", RuntimeWarning, stacklevel=3)
    return error is None
