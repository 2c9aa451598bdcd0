"""Linear algebra, named as in `np.linalg`."""

from minigrad.frontend.hints import explain_functions as _explain_functions
from minigrad.ops.determinant import det
from minigrad.ops.least_squares import lstsq, pinv
from minigrad.ops.linalg import cholesky, inv, matrix_power, norm, slogdet, solve
from minigrad.ops.spectral import eigh, eigvalsh, svd, svdvals
from minigrad.ops.triangular import qr, solve_triangular

__all__ = [
    "cholesky",
    "det",
    "eigh",
    "eigvalsh",
    "inv",
    "lstsq",
    "matrix_power",
    "norm",
    "pinv",
    "qr",
    "slogdet",
    "solve",
    "solve_triangular",
    "svd",
    "svdvals",
]

_explain_functions(globals())
