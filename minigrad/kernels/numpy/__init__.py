"""The kernels in whole-array NumPy, for every dtype."""

# mypy: implicit-reexport
# ruff: noqa: F401

from minigrad.kernels.numpy.products import matmul
from minigrad.kernels.numpy.scatter import add_rows
from minigrad.kernels.numpy.windows import *
