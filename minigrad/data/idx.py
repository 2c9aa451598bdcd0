"""MNIST's file format, IDX: a magic number, a size for each axis, and then one byte a value."""

import math
import os
import re
import struct
import zlib
from io import BufferedIOBase
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from minigrad.data.digits import Split

MAGIC = {"images": b"\0\0\x08\x03", "labels": b"\0\0\x08\x01"}  # 8: bytes; then the rank
NAME = re.compile(r"(?:emnist-(\w+)-)?(train|t10k|test)-(images|labels)[-.]idx\d[-.]ubyte(?:\.gz)?")
GZIP_MAGIC = b"\x1f\x8b"
LARGEST = 1 << 30  # values in a file; as float32 they take 4 GiB. MNIST has 47 million.


class Source(NamedTuple):
    """Where a data set's four files are, and which of EMNIST's sets it is, if any."""

    folder: Path
    subset: str = ""


def load_idx(folder: str | os.PathLike[str], *, subset: str | None = None) -> tuple[Split, Split]:
    """`(train, test)` as `load_digits` gives them, from the four files of MNIST or its kin.

    The files may be packed or not, and may lie below `folder` as torchvision or Kaggle put them.
    `subset`, such as "digits", picks one of EMNIST's sets, if there are several.
    """
    source = _locate(Path(folder).expanduser(), subset)
    train, train_path = _read_split(source, "train")
    test, test_path = _read_split(source, "test")
    if train[0].shape[2:] != test[0].shape[2:]:
        raise ValueError(
            f"load_idx: the images in {train_path} have shape {train[0].shape[2:]}, but those in "
            f"{test_path} have shape {test[0].shape[2:]}. They come from different data sets."
        )
    return train, test


def _locate(folder: Path, subset: str | None) -> Source:
    """The one data set in `folder`, or else below it."""
    if not folder.exists():
        raise FileNotFoundError(f"load_idx: the folder {folder} does not exist.")
    if not folder.is_dir():
        raise NotADirectoryError(f"load_idx: {folder} is a file. Pass the folder with all four.")
    below = [*folder.glob("*"), *folder.glob("*/raw")]
    found = _sources([folder], subset) or _sources(below, subset)
    found = [source for source in found if not source.subset] or found  # MNIST before EMNIST
    if len(homes := sorted({str(source.folder) for source in found})) > 1:
        raise ValueError(
            f"load_idx: {folder} holds several data sets. Pass one of {', '.join(homes)}."
        )
    if len(found) > 1:
        raise ValueError(
            f"load_idx: {homes[0]} holds several data sets: {[source.subset for source in found]}. "
            "Pass one as subset=, or give its four files a folder of their own."
        )
    return found[0] if found else Source(folder, subset or "")


def _sources(folders: list[Path], subset: str | None) -> list[Source]:
    found = {Source(folder, part[0]) for folder in folders for part in _files(folder)}
    return sorted(source for source in found if subset in (None, source.subset))


def _files(folder: Path) -> dict[tuple[str, str, str], list[Path]]:
    """The files by (subset, split, kind), also those inside a folder that has such a name."""
    entries = [entry for entry in folder.glob("*") if NAME.fullmatch(entry.name.lower())]
    files: dict[tuple[str, str, str], list[Path]] = {}
    for path in sorted([*entries, *(path for entry in entries for path in entry.glob("*"))]):
        if (name := NAME.fullmatch(path.name.lower())) and path.is_file():
            subset, split, kind = name.groups("")
            files.setdefault((subset, split.replace("t10k", "test"), kind), []).append(path)
    return files


def _read_split(source: Source, split: str) -> tuple[Split, Path]:
    labels, labels_path = _read_part(source, split, "labels")
    pixels, images_path = _read_part(source, split, "images")
    if len(pixels) != len(labels):
        raise ValueError(
            f"load_idx: {images_path} holds {len(pixels):,} images, but {labels_path} holds "
            f"{len(labels):,} labels. Are the training and test files mixed up?"
        )
    if source.subset:  # EMNIST stores its images column by column
        pixels = pixels.swapaxes(1, 2)
    images = np.divide(pixels[:, None], 255, dtype=np.float32, order="C")  # (N, 1, H, W)
    return (images, labels.astype(np.int64)), images_path


def _read_part(source: Source, split: str, kind: str) -> tuple[NDArray[np.uint8], Path]:
    """One of the four arrays. Downloads often hold it twice, which is fine if the copies agree."""
    folder, subset = source
    paths = _files(folder).get((subset, split, kind))
    if not paths:
        start = f"emnist-{subset}-{split}" if subset else split.replace("test", "t10k")
        raise FileNotFoundError(
            f"load_idx: {folder} has no {start}-{kind}-idx{MAGIC[kind][3]}-ubyte, packed or not."
        )
    values = _read_file(paths[0], kind)
    for other in paths[1:]:
        if not np.array_equal(values, _read_file(other, kind)):
            raise ValueError(f"load_idx: {paths[0]} and {other} differ. Remove one of them.")
    return values, paths[0]


def _read_file(path: Path, kind: str) -> NDArray[np.uint8]:
    import gzip

    with path.open("rb") as file:
        is_packed = file.peek(2).startswith(GZIP_MAGIC)  # browsers unpack files and keep the name
        stream = gzip.GzipFile(fileobj=file) if is_packed else file
        try:
            shape = _read_header(stream, kind)
            return _read_values(stream, shape)
        except ValueError as error:
            raise ValueError(f"load_idx: {path} {error}") from None
        except EOFError:
            raise ValueError(f"load_idx: {path} is a truncated gzip file.") from None
        except (gzip.BadGzipFile, zlib.error) as error:
            raise ValueError(f"load_idx: {path} is a damaged gzip file: {error}.") from None


def _read_header(stream: BufferedIOBase, kind: str) -> tuple[int, ...]:
    magic, rank = stream.read(4), MAGIC[kind][3]
    if not magic:
        raise ValueError("is empty.")
    if magic != MAGIC[kind]:
        held = next((other for other in MAGIC if MAGIC[other] == magic), None)
        cause = f"holds {held}, not {kind}" if held else f"is not an IDX file of {kind}"
        raise ValueError(
            f"{cause}: its magic number is 0x{magic.hex()}, expected 0x{MAGIC[kind].hex()}."
        )
    sizes = stream.read(4 * rank)
    if len(sizes) < 4 * rank:
        raise ValueError("is truncated: it ends inside its header.")
    shape = struct.unpack(f">{rank}I", sizes)
    if not 0 < math.prod(shape) <= LARGEST:
        raise ValueError(
            f"has a header that promises shape {shape}, which is {math.prod(shape):,} bytes; "
            f"expected 1 to {LARGEST:,}."
        )
    return shape


def _read_values(stream: BufferedIOBase, shape: tuple[int, ...]) -> NDArray[np.uint8]:
    # The bytes are counted before any are kept, so a header that lies costs no memory. Counting
    # stops soon after the promised end, however much a gzip file would go on to unpack.
    start, promised, found = stream.tell(), math.prod(shape), 0
    while found <= promised and (chunk := stream.read(1 << 20)):
        found += len(chunk)
    promise = f"its header promises shape {shape}, which is {promised:,} bytes"
    if found < promised:
        raise ValueError(f"is truncated: {promise}, but only {found:,} follow.")
    if found > promised:
        raise ValueError(f"is too long: {promise}, but more follow.")
    stream.seek(start)
    return np.frombuffer(stream.read(promised), np.uint8).reshape(shape)
