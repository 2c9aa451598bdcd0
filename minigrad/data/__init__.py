"""Data sets, batches of them, and two sources of images: the embedded digits and IDX files."""

# ruff: noqa: F401
# mypy: implicit-reexport

import typing as _typing

from minigrad import _lazy
from minigrad.data.datasets import Dataset, Subset, TensorDataset, random_split
from minigrad.data.digits import load_digits
from minigrad.data.idx import load_idx
from minigrad.data.loader import DataLoader

if not _typing.TYPE_CHECKING:
    __all__ = _lazy.callables(globals())
