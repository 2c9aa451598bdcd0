"""The contestants. Each has a module that turns a piece of work into a `Job`."""

import importlib
import importlib.util
import sys
from collections.abc import Callable
from typing import NamedTuple


class Job(NamedTuple):
    run: Callable  # does the work once, and waits for it
    read: Callable  # turns what `run` returned into a list of NumPy arrays, images as NCHW


class Library(NamedTuple):
    module: str
    needs: str
    channels_last: bool = False
    without_numba: bool = False

    def is_installed(self):
        return importlib.util.find_spec(self.needs) is not None

    def job(self, work):
        """None if this contestant has no such work."""
        if self.without_numba:
            sys.modules["numba"] = None  # Importing it now fails, as if it were not installed.
        module = importlib.import_module(f"benchmarks.{self.module}")
        make = getattr(module, type(work).__name__.lower(), None)
        return make and make(work, self.channels_last)


LIBRARIES = {
    "minigrad": Library("with_minigrad", "minigrad"),
    "minigrad-nhwc": Library("with_minigrad", "minigrad", channels_last=True),
    "minigrad-numpy": Library("with_minigrad", "minigrad", without_numba=True),
    "torch": Library("with_torch", "torch"),
    "torch-nhwc": Library("with_torch", "torch", channels_last=True),
    "jax": Library("with_jax", "jax", channels_last=True),
    "autograd": Library("with_autograd", "autograd"),
}
