"""The kernels as plain loops that can be checked by eye: the others' oracle."""

# mypy: implicit-reexport
# ruff: noqa: F401

from minigrad.kernels.numpy import add_rows, pools_planes
from minigrad.kernels.reference.products import matmul
from minigrad.kernels.reference.windows import *
