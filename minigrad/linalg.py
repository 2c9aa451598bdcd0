"""Linear algebra, named as in `np.linalg`."""

import typing as _typing

from minigrad import _lazy
from minigrad.frontend import hints as _hints
from minigrad.ops.determinant import *
from minigrad.ops.least_squares import *
from minigrad.ops.linalg import *
from minigrad.ops.spectral import *
from minigrad.ops.triangular import *

if not _typing.TYPE_CHECKING:
    __all__ = _lazy.callables(globals())
    _hints.explain_functions(globals())
