"""Machine code on disk, by a hexadecimal key. Whatever is wrong with a file costs a compile."""

import hashlib
import os
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

from platformdirs import user_cache_dir

# A key's first two digits pick one of 256 folders, so that a write has only a few files to look at.
BYTES_PER_FOLDER = 1 << 20
DISK_BLOCK = 4096  # the least that a file takes
USER = os.getuid() if hasattr(os, "getuid") else 0  # On Windows every file reports this owner.


def _path(key: str) -> Path:
    chosen = os.environ.get("MINIGRAD_CACHE_DIR") or os.environ.get("NUMBA_CACHE_DIR")
    root = chosen or user_cache_dir("minigrad", appauthor=False)
    return Path(os.path.expanduser(root), f"machine-code-{USER}", key[:2], key)


def _checksum(key: str, content: bytes) -> bytes:
    return hashlib.sha256(key.encode() + content).digest()


def read(key: str) -> bytes | None:
    """What was written under this key, if it is whole and no other user can have changed it."""
    with suppress(OSError), open(path := _path(key), "rb") as file:
        status, checksum, content = os.fstat(file.fileno()), file.read(32), file.read()
        is_private = os.name == "nt" or (status.st_uid == USER and not status.st_mode & 0o022)
        if is_private and checksum == _checksum(key, content):
            with suppress(OSError):
                os.utime(path)  # It is now the last to be deleted.
            return content
    return None


def write(key: str, content: bytes) -> None:
    """Keep `content`, and make room by deleting the files that have gone unused for longest."""
    path = _path(key)
    with suppress(OSError), ExitStack() as cleanup:
        path.parent.parent.mkdir(0o700, parents=True, exist_ok=True)
        path.parent.mkdir(0o700, exist_ok=True)
        room = BYTES_PER_FOLDER - len(content) - DISK_BLOCK
        for old in sorted(os.scandir(path.parent), key=lambda file: -file.stat().st_mtime):
            if (room := room - old.stat().st_size - DISK_BLOCK) < 0:
                os.unlink(old)
        with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
            cleanup.callback(Path(file.name).unlink, missing_ok=True)  # if the disk is full
            file.write(_checksum(key, content) + content)
        os.replace(file.name, path)
