"""A file that one holder has at a time. The system frees it if that process is killed."""

import os
import sys
from contextlib import suppress
from io import BufferedRandom
from pathlib import Path
from weakref import WeakSet


class LockedFile:
    """It exists from `acquire` to `release`, unless its holder was killed."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.file: BufferedRandom | None = None
        _instances.add(self)

    def acquire(self, mode: int = 0o666) -> BufferedRandom:
        """Open the file, or make it. If another holder has it, raise BlockingIOError."""

        def create(path: str, flags: int) -> int:
            return os.open(path, flags | os.O_CREAT, mode)

        while True:
            file = open(self.path, "r+b", opener=create)  # noqa: SIM115
            try:
                _lock(file.fileno())
                with suppress(FileNotFoundError):  # its last holder may just have removed it
                    if os.path.samestat(os.fstat(file.fileno()), self.path.stat()):
                        self.file = file
                        return file
            finally:
                if self.file is not file:
                    file.close()

    def release(self) -> None:
        """Remove the file, if it is ours."""
        if self.file is None:
            return
        steps = [self.path.unlink, self.file.close]
        if sys.platform == "win32":  # an open file cannot be removed there
            steps.reverse()
        for step in steps:
            with suppress(OSError):  # on a full disk, what is still buffered fails again
                step()
        self.file = None


def _lock(descriptor: int) -> None:
    try:
        if sys.platform == "win32":
            import msvcrt

            msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
        else:
            import fcntl

            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError) as error:
        raise BlockingIOError(*error.args) from None
    except (OSError, ImportError):
        pass  # a file system without locks should still take files


def _close_in_child() -> None:
    """A forked child, such as a loader's worker, may outlive the holder, and must not hold on."""
    for locked in _instances:
        if locked.file is not None:
            locked.file.raw.close()  # without flushing what the parent has buffered
            locked.file = None


_instances: WeakSet[LockedFile] = WeakSet()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_close_in_child)
