"""How many threads the compiled kernels use."""

import os

import numpy as np

_chosen: int | None = None


def usable_cpus() -> int:
    """The CPUs that this process may run on, which can be fewer than the machine has."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def get_num_threads() -> int:
    """The number of threads that share a compiled kernel: one per usable CPU, unless set.

    >>> get_num_threads() >= 1
    True
    """
    return _chosen or usable_cpus()


def set_num_threads(n: int | None) -> None:
    """Share each compiled kernel among `n` threads; None restores the default.

    Results do not depend on it. NumPy's matrix products keep their own threads.

    >>> set_num_threads(1)
    >>> get_num_threads()
    1
    >>> set_num_threads(None)
    """
    global _chosen
    if n is not None and (isinstance(n, bool) or not isinstance(n, (int, np.integer))):
        raise TypeError(f"set_num_threads: expected an int or None, got {n!r}.")
    if n is not None and n < 1:
        raise ValueError(f"set_num_threads: expected at least 1 thread, got {n}.")
    _chosen = None if n is None else int(n)
