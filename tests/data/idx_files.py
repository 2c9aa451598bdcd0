"""Small IDX data sets, for tests."""

import struct

import numpy as np

from minigrad.data import load_digits


def idx_bytes(array, shape=None):
    """`array` as an IDX file, whose header claims `shape` if that is given."""
    shape = shape or array.shape
    return struct.pack(f">4B{len(shape)}I", 0, 0, 8, len(shape), *shape) + array.tobytes()


def write_digits(folder, count, size=28):
    """Write `count` of the embedded digits per split, stretched to `size` pixels."""
    pixels = np.arange(size) * 8 // size
    for split, (images, labels) in zip(("train", "t10k"), load_digits()):
        stretched = (255 * images[:count, 0][:, pixels][:, :, pixels]).astype(np.uint8)
        (folder / f"{split}-images-idx3-ubyte").write_bytes(idx_bytes(stretched))
        labels = labels[:count].astype(np.uint8)
        (folder / f"{split}-labels-idx1-ubyte").write_bytes(idx_bytes(labels))
