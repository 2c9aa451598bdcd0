"""Recognising SciPy's functions, to call them by their names. SciPy itself is never imported."""

import inspect
import sys
import traceback
from itertools import takewhile
from types import FrameType

import numpy as np

from minigrad.frontend.hints import hint_for
from minigrad.frontend.source import is_library

_CHOOSERS = ("array_namespace", "compliance_scipy")  # the second, until SciPy 1.15


def is_special(ufunc: np.ufunc) -> bool:
    """Whether it belongs to `scipy.special`. A ufunc need not know its own module."""
    return getattr(sys.modules.get("scipy.special._ufuncs"), ufunc.__name__, None) is ufunc


def is_scipy_frame(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).startswith("scipy.")


def is_choosing_a_library() -> bool:
    """With SCIPY_ARRAY_API=1, SciPy first converts each argument only to look at its dtype."""
    frame = sys._getframe(2)  # the caller of `__array__`
    return frame.f_code.co_name.endswith(_CHOOSERS) and is_scipy_frame(frame)


def mend_for(name: str) -> str:
    """What to do in place of calling this function of SciPy's."""
    if name.startswith("The sparse matrix"):
        return "Make it dense with .toarray(), or give the product a backward rule with mg.op."
    owner = name.rpartition(".")[0]  # such as `scipy.stats.norm`, of its method
    return hint_for(name, hint_for(owner, "Give it a backward rule with mg.op."))


def running_function() -> str | None:
    """The function of SciPy's that the user's code has called, if that is how we came here."""
    stack = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    in_libraries = list(takewhile(lambda frame: is_library(frame, "scipy"), stack))
    for frame in filter(is_scipy_frame, reversed(in_libraries)):
        module, code, found = frame.f_globals["__name__"], frame.f_code, frame.f_locals
        if module.startswith("scipy.sparse") and hasattr(found.get("self"), "toarray"):
            return f"The sparse matrix {type(found['self']).__name__}"
        if "self" in found:  # a distribution, such as `norm`, is an object with a name
            kind = type(getattr(found["self"], "dist", found["self"]))  # it may be frozen
            owner = _public_name(kind.__module__, kind.__name__.rsplit("_", 1)[0])  # less "_gen"
            if owner is not None:
                return owner if code.co_name[0] == "_" else f"{owner}.{code.co_name}"
        # The frame may be a decorator's, which holds the function that it wraps.
        wrapped = [f for f in map(found.get, code.co_freevars) if inspect.isfunction(f)]
        for place in [(module, code.co_name), *((f.__module__, f.__name__) for f in wrapped)]:
            if name := _public_name(*place):
                return name
    return None


def _public_name(module: str, name: str) -> str | None:
    """`scipy.linalg.solve`, for the function `solve` of `scipy.linalg._basic`."""
    package = ".".join(takewhile(lambda part: part[0] != "_", module.split(".")))
    is_public = name[0] != "_" and name in getattr(sys.modules.get(package), "__all__", ())
    return f"{package}.{name}" if is_public and package.startswith("scipy.") else None
