"""A safetensors file: named arrays and string metadata. Here are the checks that its library lacks.

The file is the length of its header in 8 bytes, the header in JSON, and then the arrays' bytes.
"""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from minigrad.training.atomic import write_atomically

if TYPE_CHECKING:
    from numpy.typing import NDArray

    Arrays = dict[str, NDArray[Any]]

FORMAT_VERSION = 1  # docs/training.md describes every version. All of them stay readable.
VERSION_KEY = "minigrad.format_version"

DTYPES = {
    "BOOL": np.dtype(bool),
    **{f"F{8 * size}": np.dtype(f"<f{size}") for size in (2, 4, 8)},
    **{f"I{8 * size}": np.dtype(f"<i{size}") for size in (1, 2, 4, 8)},
    **{f"U{8 * size}": np.dtype(f"<u{size}") for size in (1, 2, 4, 8)},
}

_FROM_TORCH = "In PyTorch, save the state dict with safetensors.torch.save_file."
_FROM_NUMPY = "Convert it with mg.save(dict(np.load(old)), new)."
_LOOKALIKES: dict[bytes | tuple[bytes, ...], str] = {  # by their first bytes
    b"\x93NUMPY": "a NumPy .npy file. Open it with np.load.",
    b"\x89HDF": "an HDF5 file.",
    b"\x1f\x8b": "a gzip file. Unpack it first.",
    b"version https://git-lfs": "a Git LFS pointer. Fetch the real file with `git lfs pull`.",
    b"<": "a web page. The download may have failed.",
    (b"\x80", b"(dp", b"}q"): f"a pickle, which could run code and is never opened. {_FROM_TORCH}",
}


def write_container(path: Path, arrays: Arrays, metadata: dict[str, str]) -> None:
    import safetensors.numpy

    # The library ignores strides, and `ascontiguousarray` would give a 0-d array an axis.
    plain = {name: np.asarray(a, a.dtype.newbyteorder("<"), "C") for name, a in arrays.items()}
    content = safetensors.numpy.save(plain, {VERSION_KEY: str(FORMAT_VERSION), **metadata})
    write_atomically(path, content)


def read_container(path: Path) -> tuple[Arrays, dict[str, str]]:
    """The arrays and the metadata. A fault of the contents is a ValueError that names `path`."""
    import safetensors

    with path.open("rb") as file:
        _check_start(path, file.peek(4096))
        content = file.read()  # just once, for another process may be about to replace the file
    metadata = _read_metadata(path, content)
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
    if start.startswith(b"PK") and b".npy" in start[:300]:
        raise ValueError(f"{path} is not safetensors but a NumPy .npz archive. {_FROM_NUMPY}")
    if start.startswith(b"PK"):
        raise ValueError(
            f"{path} is not safetensors but a zip archive, like the pickle that torch.save "
            f"writes, which could run code and is never opened. {_FROM_TORCH}"
        )
    for magic, kind in _LOOKALIKES.items():
        if start.startswith(magic) and any(start[2:8]):  # zeros would be a header's length
            raise ValueError(f"{path} is not safetensors but {kind}")
    if len(start) < 9:
        raise ValueError(f"{path} is truncated: it has only {len(start)} bytes.")
    raise ValueError(f"{path} is not a safetensors file: it starts with {start[:16]!r}.")


def _read_metadata(path: Path, content: bytes) -> dict[str, str]:
    """The header's metadata, if the file has a known version and the length that it promises."""
    import json

    header_end = 8 + int.from_bytes(content[:8], "little")
    if len(content) < header_end:
        raise ValueError(f"{path} is truncated: it ends inside its header.")
    try:
        header = json.loads(content[8:header_end])
        metadata: dict[str, str] = header.pop("__metadata__", None) or {}
        version = int(metadata.get(VERSION_KEY, FORMAT_VERSION))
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
