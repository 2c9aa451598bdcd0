"""The handwritten digits that come with the package. CREDIT.md says whose they are."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

Split = tuple[NDArray[np.float32], NDArray[np.int64]]  # images and their labels


def load_digits() -> tuple[Split, Split]:
    """`(train, test)`, each `(images, labels)`: 8x8 digits as float32 NCHW in [0, 1].

    The split is fixed: every fifth image of each digit is held out.

    >>> (images, labels), (test_images, test_labels) = mg.data.load_digits()
    >>> images.shape, test_images.shape
    ((1442, 1, 8, 8), (355, 1, 8, 8))
    """
    path = Path(__file__).with_name("digits.csv.gz")
    rows = np.loadtxt(path, dtype=np.int64, delimiter=",")  # 64 pixels, the label
    images = (rows[:, :-1].reshape(-1, 1, 8, 8) / 16).astype(np.float32)
    labels = rows[:, -1]
    held_out = np.zeros(len(labels), bool)
    for digit in range(10):
        held_out[np.flatnonzero(labels == digit)[4::5]] = True
    return (images[~held_out], labels[~held_out]), (images[held_out], labels[held_out])
