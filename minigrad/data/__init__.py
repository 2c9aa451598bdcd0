"""Batches over arrays, and two sources of images: the embedded digits and IDX files."""

from minigrad.data.digits import load_digits
from minigrad.data.idx import load_idx
from minigrad.data.loader import DataLoader

__all__ = ["DataLoader", "load_digits", "load_idx"]
