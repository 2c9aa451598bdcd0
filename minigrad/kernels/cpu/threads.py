"""How many threads the compiled kernels use."""

import math
import os
import time
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path

import numpy as np

_chosen: int | None = None


def usable_cpus() -> int:
    """The CPUs that this process may keep busy, which can be fewer than the machine has."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return math.ceil(min(count or 1, cpu_quota()))


@cache
def cpu_quota(root: str = "/") -> float:
    """How many CPUs' worth of time a container allows: the least of its control groups' quotas."""
    quotas, mounts, lines = [math.inf], Path(root, "sys/fs/cgroup"), list[str]()
    with suppress(OSError):
        lines = Path(root, "proc/self/cgroup").read_text(errors="replace").split()
    for line in lines:  # such as "3:cpu,cpuacct:/docker/id"
        controllers, _, path = line.partition(":")[2].partition(":")
        if controllers and "cpu" not in controllers.split(","):
            continue
        names = ["cpu.cfs_quota_us", "cpu.cfs_period_us"] if controllers else ["cpu.max"]  # v1, v2
        group = Path(path.lstrip("/"))
        for level in (group, *group.parents):  # inside a container, its own group is the top one
            folder = mounts / ("cpu" if controllers else "") / level
            with suppress(OSError, ValueError):  # no such files, or "max"
                quota, period = (int(n) for x in names for n in (folder / x).read_text().split())
                quotas.append(quota / period if quota > 0 else math.inf)
    return min(quotas)


def get_num_threads() -> int:
    """The number of threads that share a compiled kernel.

    Unless set, it is one per usable CPU, within a container's quota and `OMP_NUM_THREADS`.

    >>> get_num_threads() >= 1
    True
    """
    if _chosen:
        return _chosen
    count = usable_cpus()
    for name in ("OMP_NUM_THREADS", "NUMBA_NUM_THREADS"):
        limit = os.environ.get(name, "").partition(",")[0].strip()  # "4,2" is for nested loops
        if limit.isdecimal() and 0 < int(limit) < count:
            count = int(limit)
    return count


def recent_num_threads() -> int:
    """The same, up to a second old: asking the system takes as long as starting a kernel."""
    return _chosen or _default_during(int(time.monotonic()))


@lru_cache(1)
def _default_during(second: int) -> int:
    return get_num_threads()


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
    _default_during.cache_clear()
