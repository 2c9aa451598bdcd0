"""Which set of kernels runs."""

from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any

import numpy as np

from minigrad.kernels import reference


@contextmanager
def use_kernels(name: str) -> Iterator[None]:
    """Run the block on the kernel set `name`."""
    yield


def choose(work: int, dtype: np.dtype[Any]) -> ModuleType:
    """The kernel set for a job of about `work` multiply-adds or cell visits."""
    return reference
