"""Adding rows to those of a matrix, where one may be named many times."""

import numpy as np

from minigrad.kernels.types import Array

BLOCK = 1 << 16  # cells


def add_rows(out: Array, rows: Array, x: Array) -> None:
    """`out[rows[i]] += x[i]` for each `i` in turn. `add.at` is quick only in one axis and dtype."""
    width = x.shape[1]
    step = BLOCK // max(width, 1) + 1
    for start in range(0, len(x), step):
        cells = rows[start : start + step, None] * width + np.arange(width)
        values = x[start : start + step].astype(out.dtype, copy=False)
        np.add.at(out.reshape(-1), cells.reshape(-1), values.reshape(-1))
