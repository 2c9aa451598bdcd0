"""Linear algebra, named as in `np.linalg`."""

from minigrad.frontend.hints import explain_functions as _explain_functions
from minigrad.ops.linalg import cholesky, inv, norm, slogdet, solve

__all__ = ["cholesky", "inv", "norm", "slogdet", "solve"]

_explain_functions(globals())
