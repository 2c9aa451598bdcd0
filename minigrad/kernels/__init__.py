"""All that is particular to a device: windows, products, scatters and `argwhere`; and Targets.

Each of these modules has those kernels, and `choose` picks one for a job:

- `reference`: loops that can be checked by eye.
- `numpy`: whole-array NumPy, for every dtype.
- `cpu.numba`: hand-tuned, threaded and vectorised.
- `lowered`: on the compiler's Exprs, for any Target.
"""

# mypy: implicit-reexport
# ruff: noqa: F401

from minigrad.kernels.choice import choose, compiled_available, compiles, use_kernels
from minigrad.kernels.cpu.threads import get_num_threads, set_num_threads
from minigrad.kernels.lent import concatenate, lending
from minigrad.kernels.rows import Formula, by_rows, column_sums, map_columns, sum_columns
from minigrad.kernels.types import Limits
from minigrad.kernels.window import IntOrInts, Ints, Padding, Pairs, Window, smaller
