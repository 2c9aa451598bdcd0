"""Which set of kernels runs."""

import importlib
import sys
from contextlib import AbstractContextManager
from functools import cache
from types import ModuleType

import numpy as np

from minigrad.compiler.expr import DType, Expr
from minigrad.engine import context, override
from minigrad.kernels import lowered, reference
from minigrad.kernels import numpy as numpy_kernels
from minigrad.kernels.cpu import can_compile, compiling, is_usable
from minigrad.kernels.types import Array

NAMES = ("auto", "numba", "numpy", "reference")

# The dtypes that have compiled kernels, with the least work for which "auto" uses them. Gradient
# checks run in float64, and should not wait for a compiler, so its bar is higher.
MIN_WORK = {np.dtype(np.float32): 1 << 16, np.dtype(np.float64): 1 << 22}
LEAST_WORK = min(MIN_WORK.values())


def use_kernels(name: str) -> AbstractContextManager[None]:
    """Run this thread's block on the "auto", "numba", "numpy" or "reference" kernels.

    >>> with mg.use_kernels("reference"):
    ...     mg.max_pool1d(mg.Tensor([[[1.0, 3.0, 2.0, 0.0]]]), 2).numpy()
    array([[[3., 2.]]])
    """
    if name not in NAMES:
        raise ValueError(f"use_kernels: expected one of {NAMES}, got {name!r}.")
    if name == "numba" and (error := _numba_error()):
        raise ImportError(
            f"use_kernels('numba') needs Numba, which could not be imported: {error}. "
            "Run `pip install --upgrade numba`, or choose 'numpy'."
        ) from error
    return override(kernels=name)


def compiles(work: int, like: Array) -> bool:
    """Whether a formula is compiled for a job of about `work` cell visits on this array."""
    return _is_worth_compiling(work, like.dtype) and can_compile()


def choose(work: int, like: Array | Expr, any_dtype: bool = False) -> ModuleType:
    """The kernels for a job of about `work` multiply-adds or cell visits on this array.

    With `any_dtype`, as for `argwhere`, the compiled kernel does not mind the array's dtype.
    """
    if type(like) is Expr:
        return lowered
    name = context.kernels
    if work < LEAST_WORK and name == "auto":
        return numpy_kernels
    if name == "reference":
        return reference
    is_worth = _is_worth_compiling(work, np.dtype(np.float32) if any_dtype else like.dtype)
    return _compiled() if is_worth and compiled_available() else numpy_kernels


def _is_worth_compiling(work: int, dtype: DType) -> bool:
    """An empty job, or a dtype such as an int, stays with NumPy whatever was asked for."""
    if (least := MIN_WORK.get(dtype)) is None or not work:
        return False
    return context.kernels == "numba" or (context.kernels == "auto" and work >= least)


@cache
def compiled_available() -> bool:
    """Whether Numba imports. If it is installed and does not, the first call warns.

    >>> compiled_available() in (True, False)
    True
    """
    news = "using its slower NumPy kernels, as Numba failed to import"
    return is_usable("numba", _numba_error(), news)


@cache
def _numba_error() -> Exception | None:
    if "numba" not in sys.modules and any(name.startswith("numba.") for name in [*sys.modules]):
        return ImportError("an earlier `import numba` failed half way, so Python needs a restart")
    try:
        with compiling():
            if importlib.import_module("numba").config.DISABLE_JIT:
                return ImportError("NUMBA_DISABLE_JIT is set")
            _compiled()
    # LLVM's shared library may not load, and a new Numba may lack a name that the kernels use.
    except (ImportError, OSError, AttributeError) as error:
        return error
    return None


@cache
def _compiled() -> ModuleType:
    return importlib.import_module("minigrad.kernels.cpu.numba")  # Importing Numba takes a while.
