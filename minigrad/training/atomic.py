"""Writing a file so that a crash at any moment leaves the old contents or the new, never a mix."""

import errno
import os
import sys
import time
import zlib
from collections.abc import Callable
from contextlib import suppress
from io import BufferedRandom
from pathlib import Path

from minigrad._interrupts import Result, with_cleanup
from minigrad.training.locks import LockedFile

RETRY_DELAYS = (0.01, 0.05, 0.2, 0.5, 1.0)  # seconds
ABANDONED_AFTER = 3600  # seconds


def write_atomically(path: Path, write: Callable[[BufferedRandom], object]) -> None:
    """Write a sibling file, get it onto the disk, and rename it: a rename is all or nothing."""

    def write_and_rename(partial: LockedFile, target: Path) -> None:
        mode = target.stat().st_mode & 0o777 if target.exists() else None
        file = _with_retries(lambda: partial.acquire(mode or 0o666))
        if mode:
            with suppress(OSError):  # network drives refuse; the umask has only made it stricter
                partial.path.chmod(mode)
        write(file)
        file.flush()
        try:
            os.fsync(file.fileno())
        except OSError as error:
            if error.errno not in (errno.EINVAL, errno.ENOTSUP, errno.ENOSYS):  # it has no fsync
                raise
        if sys.platform == "win32":  # an open file cannot be renamed there
            file.close()
        _with_retries(lambda: os.replace(partial.path, target))
        _sync_folder(target.parent)

    _with_sibling(path, write_and_rename)


def check_writable(path: Path) -> None:
    """Raise now if `path` could not be written later."""
    _with_sibling(path, lambda partial, _: _with_retries(partial.acquire))


def hidden_sibling(path: Path, ending: str) -> Path:
    """A short name beside the file that `path` leads to, and particular to that file."""
    target = Path(os.path.realpath(path))
    return target.parent / f".minigrad-{zlib.crc32(os.fsencode(target.name)):08x}{ending}"


def _with_sibling(path: Path, use: Callable[[LockedFile, Path], object]) -> None:
    """Call `use` with a new file beside the one that `path` leads to. Errors name `path`."""
    target = Path(os.path.realpath(path))  # so that a symbolic link stays one
    partial = LockedFile(hidden_sibling(target, f"-{os.urandom(6).hex()}.partial"))
    try:
        _check_replaceable(target)
        _clear_leftovers(target)
        with_cleanup(lambda: use(partial, target), partial.release)
    except OSError as error:
        raise OSError(error.errno, f"Cannot write ({error.strerror})", str(path)) from None


def _clear_leftovers(target: Path) -> None:
    """Remove what killed writes have left. A write that is under way has its file locked."""
    own = hidden_sibling(target, "-").name
    for path in target.parent.glob(".minigrad-*.partial"):
        with suppress(OSError):
            # Another machine may be writing another file here, under a lock that we cannot see.
            if path.name.startswith(own) or time.time() - path.stat().st_mtime > ABANDONED_AFTER:
                leftover = LockedFile(path)
                with_cleanup(leftover.acquire, leftover.release)


def _with_retries(action: Callable[[], Result]) -> Result:
    """A file may be held for a moment: by a virus scanner, or a save that is clearing leftovers."""
    for delay in RETRY_DELAYS:
        with suppress(PermissionError, BlockingIOError):
            return action()
        time.sleep(delay)
    return action()


def _check_replaceable(target: Path) -> None:
    if not target.parent.is_dir():
        raise OSError(errno.ENOENT, "its folder does not exist")
    if not os.access(target.parent, os.W_OK):
        raise OSError(errno.EACCES, "its folder is read-only")
    if target.is_dir():
        raise OSError(errno.EISDIR, "it is a folder")
    if target.exists() and not target.is_file():
        raise OSError(errno.EINVAL, "it is not a regular file")
    if target.exists() and not os.access(target, os.W_OK):
        raise OSError(errno.EACCES, "it is read-only")


def _sync_folder(folder: Path) -> None:
    """Make a rename survive a power cut, where the system has a way to (Windows has none)."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
