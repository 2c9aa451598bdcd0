"""Data sets, batches of them, and two sources of images: the embedded digits and IDX files."""

from minigrad.data.datasets import Dataset, Subset, TensorDataset, random_split
from minigrad.data.digits import load_digits
from minigrad.data.idx import load_idx
from minigrad.data.loader import DataLoader

__all__ = [
    "DataLoader",
    "Dataset",
    "Subset",
    "TensorDataset",
    "load_digits",
    "load_idx",
    "random_split",
]
