"""Closed forwards: those that name nothing but constants, NumPy and its like, and closed functions.

Such a forward can neither see nor change the step's state. So it needs no Scene, and it may be run
twice. Whatever is not known to be closed is taken as open.
"""

import builtins
import dis
import functools
import sys
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from minigrad.capture.arguments import is_constant
from minigrad.capture.checks import Check, cell_values
from minigrad.capture.native import is_pure, is_reflecting

_LIBRARIES = ("builtins", "math", "numpy", "numpy.linalg", "scipy.linalg", "scipy.special")
_OPENING = ("STORE_GLOBAL", "STORE_ATTR", "STORE_DEREF", "DELETE_", "IMPORT_")


def is_closed(x: Any, callers: tuple[Any, ...] = ()) -> bool:
    """It is asked again before each call, since a variable may have come to hold something else."""
    if type(x) is ModuleType:
        return x.__name__ in _LIBRARIES
    if is_constant(x) or _is_of_library(x) or any(x is each for each in callers):
        return True
    if type(x) is not FunctionType or vars(x) or (names := _globals_in(x.__code__)) is None:
        return False
    held = [x.__globals__.get(name, vars(builtins).get(name)) for name in names]
    held += *cell_values(x), x.__defaults__, *(x.__kwdefaults__ or {}).values()
    return all(is_closed(each, (*callers, x)) for each in held)


def is_closed_setting(x: Any) -> bool:
    """An op gets copies of the arrays, lists and dicts among its settings."""
    if type(x) in (dict, list, tuple):
        return all(map(is_closed_setting, x.values() if type(x) is dict else x))
    return type(x) is np.ndarray or is_closed(x)


def is_variable(check: Check) -> bool:
    """Whether a closed forward could read it: a global, or a variable of a closure."""
    kind = type(check.holder)
    return kind in (CellType, ModuleType) or (kind is dict and "__builtins__" in check.holder)


def _is_of_library(x: Any) -> bool:
    """As after `from numpy import tanh`."""
    name = getattr(x, "__name__", "") if callable(x) else ""
    is_member = any(vars(sys.modules.get(each, builtins)).get(name) is x for each in _LIBRARIES)
    return is_member and is_pure(x) and not is_reflecting(x)


@functools.lru_cache(1024)
def _globals_in(code: CodeType) -> set[str] | None:
    """Or None if it may write outside itself, import, print, or use NumPy's global generator."""
    steps = [*dis.get_instructions(code)]
    inner: list[Any] = [_globals_in(x) for x in code.co_consts if type(x) is CodeType]
    is_open = any(x.opname.startswith(_OPENING) for x in steps)
    if is_open or {"print", "random"} & {*code.co_names} or None in inner:
        return None
    return {x.argval for x in steps if x.opname in ("LOAD_GLOBAL", "LOAD_NAME")}.union(*inner)
