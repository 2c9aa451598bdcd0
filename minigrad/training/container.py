"""A safetensors file: named arrays and string metadata. Here are the checks that its library lacks.

The file is the length of its header in 8 bytes, the header in JSON, and then the arrays' bytes.
"""

import json
import re
import zlib
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from minigrad._interrupts import uninterrupted
from minigrad.training.atomic import write_atomically

Arrays = dict[str, NDArray[Any]]

FORMAT_VERSION = 2  # docs/reference/training.md describes every version. All stay readable.
VERSION_KEY = "minigrad.format_version"
LARGEST_HEADER = 100_000_000  # bytes; the library reads no more

# Our headers open with this, and eight hex digits: the CRC-32 of all the bytes after them. The
# library leaves out the spaces, so a file that it has written anew is not held to the old sum.
CHECKSUM_KEY = "minigrad.crc32"
OPENING = f'{{"__metadata__": {{"{CHECKSUM_KEY}": "'.encode()
CHECKSUM = slice(8 + len(OPENING), 8 + len(OPENING) + 8)

_SIZES = {"f": (2, 4, 8), "i": (1, 2, 4, 8), "u": (1, 2, 4, 8)}  # in bytes, for each kind
_NUMBERS = [np.dtype(f"<{kind}{size}") for kind, sizes in _SIZES.items() for size in sizes]
DTYPES = {"BOOL": np.dtype(bool)} | {f"{x.kind.upper()}{8 * x.itemsize}": x for x in _NUMBERS}

_NEVER_OPENED = (
    "which could run code and is never opened. "
    "In PyTorch, save the state dict with safetensors.torch.save_file."
)
_OTHER_FORMATS = {  # by a pattern of their first bytes
    rb"PK.{0,300}\.npy": "a NumPy .npz archive. Convert it with mg.save(dict(np.load(old)), new).",
    rb"PK": f"a zip archive, like the pickle that torch.save writes, {_NEVER_OPENED}",
    rb"\x80|\(dp|}q": f"a pickle, {_NEVER_OPENED}",
    rb"\x93NUMPY": "a NumPy .npy file. Open it with np.load.",
    rb"\x89HDF": "an HDF5 file.",
    rb"\x1f\x8b": "a gzip file. Unpack it first.",
    rb"version https://git-lfs": "a Git LFS pointer. Fetch the real file with `git lfs pull`.",
    rb"<": "a web page. The download may have failed.",
}


def write_container(path: Path, arrays: Arrays, metadata: dict[str, str]) -> None:
    """One array at a time. The library would copy them all, and abort if memory ran out."""
    arrays = dict(sorted(arrays.items(), key=lambda item: -item[1].itemsize))  # keeps them aligned
    header = _header(arrays, {CHECKSUM_KEY: 8 * "0", VERSION_KEY: str(FORMAT_VERSION), **metadata})

    def write(file: BinaryIO) -> None:
        file.write(header)
        checksum = zlib.crc32(header[CHECKSUM.stop :])
        for array in arrays.values():
            plain = np.asarray(array, array.dtype.newbyteorder("<"), "C").reshape(-1).data
            file.write(plain)
            checksum = zlib.crc32(plain, checksum)
        file.seek(CHECKSUM.start)
        file.write(b"%08x" % checksum)

    write_atomically(path, write)


def _header(arrays: Arrays, metadata: dict[str, str]) -> bytes:
    """All that comes before the arrays' bytes."""
    codes = {dtype: code for code, dtype in DTYPES.items()}
    header: dict[str, Any] = {"__metadata__": metadata}
    end = 0
    for name, array in arrays.items():
        start, end, code = end, end + array.nbytes, codes[array.dtype.newbyteorder("<")]
        header[name] = {"dtype": code, "shape": array.shape, "data_offsets": (start, end)}
    text = json.dumps(header, ensure_ascii=False).encode()
    text += b" " * (-len(text) % 8)
    if len(text) > LARGEST_HEADER:
        raise ValueError(
            f"save: all but the arrays may take {LARGEST_HEADER:,} bytes, but this takes "
            f"{len(text):,}. Turn long lists of numbers into arrays."
        )
    return len(text).to_bytes(8, "little") + text


def read_container(path: Path) -> tuple[Arrays, dict[str, str]]:
    """The arrays and the metadata. A fault of the contents is a ValueError that names `path`."""
    with uninterrupted():
        import safetensors

    with path.open("rb") as file:
        _check_start(path, file.peek(4096))
        content = file.read()  # just once, for another process may be about to replace the file
    metadata = _read_metadata(path, content)
    checked = memoryview(content)[CHECKSUM.stop :]
    if content.startswith(OPENING, 8) and content[CHECKSUM] != b"%08x" % zlib.crc32(checked):
        raise ValueError(
            f"{path} is damaged: its checksum shows that it has changed since it was saved. "
            "Copy or download it again."
        )
    np.empty(len(content), np.uint8)  # a MemoryError here, where the library's copy would panic
    try:
        entries = safetensors.deserialize(content)  # type: ignore[no-untyped-call]
    except safetensors.SafetensorError as error:
        raise ValueError(f"{path} is damaged: {error}.") from None
    return {name: _to_array(path, name, entry) for name, entry in sorted(entries)}, metadata


def _check_start(path: Path, start: bytes) -> None:
    if not start:
        raise ValueError(f"{path} is empty.")
    if start[4:9] == b"\0\0\0\0{":  # a header of less than 4 GB, and its opening brace
        return
    for pattern, kind in _OTHER_FORMATS.items():
        if re.match(pattern, start, re.DOTALL) and any(start[2:8]):  # zeros would be a length
            raise ValueError(f"{path} is not safetensors but {kind}")
    if len(start) < 9:
        raise ValueError(f"{path} is truncated: it has only {len(start)} bytes.")
    raise ValueError(f"{path} is not a safetensors file: it starts with {start[:16]!r}.")


def _read_metadata(path: Path, content: bytes) -> dict[str, str]:
    """The header's metadata, if the file has a known version and the length that it promises."""
    header_end = 8 + int.from_bytes(content[:8], "little")
    if len(content) < header_end:
        raise ValueError(f"{path} is truncated: it ends inside its header.")
    try:
        header = json.loads(content[8:header_end])
        metadata: dict[str, str] = header.pop("__metadata__", None) or {}
        version = int(metadata.get(VERSION_KEY, 1))
        end = header_end + max((entry["data_offsets"][1] for entry in header.values()), default=0)
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
        raise ValueError(f"{path} is damaged: its header cannot be read ({error}).") from None
    if version > FORMAT_VERSION:
        raise ValueError(
            f"{path} has format version {version}, but this minigrad reads versions up to "
            f"{FORMAT_VERSION}. Open it with a newer minigrad."
        )
    if len(content) < end:
        raise ValueError(f"{path} is truncated: it has {len(content):,} of {end:,} bytes.")
    return metadata


def _to_array(path: Path, name: str, entry: dict[str, Any]) -> NDArray[Any]:
    if entry["dtype"] == "BF16":  # NumPy has no bfloat16, which is the upper half of a float32
        halves = np.frombuffer(entry["data"], "<u2").astype(np.uint32)
        return (halves << 16).view(np.float32).reshape(entry["shape"])
    if entry["dtype"] not in DTYPES:
        raise ValueError(
            f"{path} holds {name!r} as {entry['dtype']}, which minigrad has no dtype for. "
            "Convert it to float32 before saving."
        )
    return np.frombuffer(entry["data"], DTYPES[entry["dtype"]]).reshape(entry["shape"])
