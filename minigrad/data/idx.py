"""MNIST's file format, IDX: a magic number, a size for each axis, and then one byte a value."""

import math
import os
import re
import struct
import zlib
from io import BufferedIOBase
from itertools import product
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from minigrad.data.digits import Split

MAGIC = {"images": b"\0\0\x08\x03", "labels": b"\0\0\x08\x01"}  # 8: bytes; then the rank
NAME = re.compile(r"(?:emnist-(\w+)-)?(train|t10k|test)-(images|labels)[-.]idx\d[-.]ubyte(?:\.gz)?")
GZIP_MAGIC = b"\x1f\x8b"
LARGEST = 1 << 30  # values in a file; as float32 they take 4 GiB. MNIST has 47 million.


Files = dict[tuple[str, str], list[Path]]  # the copies of each, by (split, kind)


def load_idx(folder: str | os.PathLike[str], *, subset: str | None = None) -> tuple[Split, Split]:
    """`(train, test)` as `load_digits` gives them, from the four files of MNIST or its kin.

    The files may be packed or not, and may lie below `folder` as torchvision or Kaggle put them.
    `subset`, such as "digits", picks one of EMNIST's sets, if there are several.
    """
    files, is_emnist = _locate(Path(folder).expanduser(), subset)
    train, test = (_read_split(files, split, is_emnist) for split in ("train", "test"))
    if train[0].shape[2:] != test[0].shape[2:]:
        raise ValueError(
            f"load_idx: {files['train', 'images'][0]} and {files['test', 'images'][0]} come from "
            f"different data sets: their images are {train[0].shape[2:]} and {test[0].shape[2:]}."
        )
    return train, test


def _locate(folder: Path, subset: str | None) -> tuple[Files, bool]:
    """The files of the one data set in `folder`, or else below it, and whether it is EMNIST."""
    if not folder.exists():
        raise FileNotFoundError(f"load_idx: the folder {folder} does not exist.")
    if not folder.is_dir():
        raise NotADirectoryError(f"load_idx: {folder} is a file. Pass the folder with all four.")
    found = _find([folder], subset) or _find([*folder.glob("*"), *folder.glob("*/raw")], subset)
    sets = [place for place in found if not place[1]] or list(found)  # MNIST before EMNIST
    if len(sets) > 1:
        homes, names = (sorted({*map(str, column)}) for column in zip(*sets))
        choice = f"of {', '.join(homes)}" if len(homes) > 1 else f"of {names} as subset="
        raise ValueError(f"load_idx: {folder} holds several data sets. Pass one {choice}.")
    home, name = sets[0] if sets else (folder, subset or "")
    files = found.get((home, name), {})
    for split, kind in product(("train", "test"), ("labels", "images")):
        if (split, kind) not in files:
            start = f"emnist-{name}-{split}" if name else split.replace("test", "t10k")
            raise FileNotFoundError(
                f"load_idx: {home} has no {start}-{kind}-idx{MAGIC[kind][3]}-ubyte, packed or not."
            )
    return files, bool(name)


def _find(folders: list[Path], subset: str | None) -> dict[tuple[Path, str], Files]:
    """The data sets by folder and EMNIST subset. A file may be in a folder of its own name."""
    found: dict[tuple[Path, str], Files] = {}
    for folder in folders:
        entries = [entry for entry in folder.glob("*") if NAME.fullmatch(entry.name.lower())]
        for path in sorted([*entries, *(path for entry in entries for path in entry.glob("*"))]):
            if (match := NAME.fullmatch(path.name.lower())) and path.is_file():
                name, split, kind = match.groups("")
                if subset in (None, name):
                    files = found.setdefault((folder, name), {})
                    files.setdefault((split.replace("t10k", "test"), kind), []).append(path)
    return found


def _read_split(files: Files, split: str, is_emnist: bool) -> Split:
    labels, pixels = (_read_copies(files[split, kind], kind) for kind in ("labels", "images"))
    if len(pixels) != len(labels):
        raise ValueError(
            f"load_idx: {files[split, 'images'][0]} holds {len(pixels):,} images, but "
            f"{files[split, 'labels'][0]} holds {len(labels):,} labels. Are the files mixed up?"
        )
    if is_emnist:  # it stores its images column by column
        pixels = pixels.swapaxes(1, 2)
    images = np.divide(pixels[:, None], 255, dtype=np.float32, order="C")  # (N, 1, H, W)
    return images, labels.astype(np.int64)


def _read_copies(paths: list[Path], kind: str) -> NDArray[np.uint8]:
    """Downloads often hold a file twice, which is fine if the copies agree."""
    values = _read_file(paths[0], kind)
    for other in paths[1:]:
        if not np.array_equal(values, _read_file(other, kind)):
            raise ValueError(f"load_idx: {paths[0]} and {other} differ. Remove one of them.")
    return values


def _read_file(path: Path, kind: str) -> NDArray[np.uint8]:
    import gzip

    with path.open("rb") as file:
        is_packed = file.peek(2).startswith(GZIP_MAGIC)  # browsers unpack files and keep the name
        stream = gzip.GzipFile(fileobj=file) if is_packed else file
        try:
            return _read_values(stream, _read_header(stream, kind))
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
