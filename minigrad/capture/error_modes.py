"""Whether `np.errstate` asks for errors, which compiled loops cannot give."""

import contextvars
import functools

import numpy as np


def _find_variable() -> contextvars.ContextVar[object]:
    np.seterr()
    (variable,) = contextvars.copy_context()
    return variable


# NumPy keeps its modes in a context variable, which is far quicker to read than `np.geterr()`.
MODES = contextvars.Context().run(_find_variable)


def raise_errors() -> bool:
    return _raise_errors(MODES.get(None))


@functools.lru_cache(1)
def _raise_errors(modes: object) -> bool:
    return not {"raise", "call"}.isdisjoint(np.geterr().values())
