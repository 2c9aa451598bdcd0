"""Writing a file so that a crash at any moment leaves the old contents or the new, never a mix."""

import errno
import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


def write_atomically(path: Path, content: bytes) -> None:
    """Write a sibling file, get it onto the disk, and rename it: a rename is all or nothing."""
    with _sibling(path) as (partial, target):
        with partial.open("xb") as file:
            if target.exists():
                partial.chmod(target.stat().st_mode & 0o777)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        os.replace(partial, target)
        _sync_folder(target.parent)


def prepare_to_write(path: Path) -> None:
    """Raise now if `path` could not be written later, and remove what killed writes have left."""
    with _sibling(path) as (partial, target):
        partial.touch(exist_ok=False)
        for leftover in target.parent.glob(_partial_name(target, "*")):
            leftover.unlink(missing_ok=True)


@contextmanager
def _sibling(path: Path) -> Iterator[tuple[Path, Path]]:
    """An unused name beside the file that `path` leads to, and that file. Errors name `path`."""
    target = Path(os.path.realpath(path))  # so that a symbolic link stays one
    partial = target.with_name(_partial_name(target, os.urandom(6).hex()))
    try:
        _check_replaceable(target)
        yield partial, target
    except OSError as error:
        raise OSError(error.errno, f"Cannot write ({error.strerror})", str(path)) from None
    finally:
        with suppress(OSError):
            partial.unlink()


def _partial_name(target: Path, tag: str) -> str:
    return f".minigrad-{zlib.crc32(os.fsencode(target.name)):08x}-{tag}.partial"


def _check_replaceable(target: Path) -> None:
    if not target.parent.is_dir():
        raise OSError(errno.ENOENT, "its folder does not exist")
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
