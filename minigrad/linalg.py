"""Linear algebra, named as in `np.linalg`."""

from minigrad.ops.linalg import cholesky, inv, norm, slogdet, solve

__all__ = ["cholesky", "inv", "norm", "slogdet", "solve"]
