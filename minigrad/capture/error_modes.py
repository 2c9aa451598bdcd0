"""Whether `np.errstate` asks for errors, which compiled loops cannot give."""

import contextvars

import numpy as np


def _find_variable() -> contextvars.ContextVar[object]:
    np.seterr()
    (variable,) = contextvars.copy_context()
    return variable


# NumPy keeps its modes in a context variable, which is far quicker to read than `np.geterr()`.
_modes = contextvars.Context().run(_find_variable)
_latest: tuple[object, bool] = None, False


def raise_errors() -> bool:
    global _latest
    modes, (seen, answer) = _modes.get(None), _latest
    if modes is not seen:
        answer = not {"raise", "call"}.isdisjoint(np.geterr().values())
        _latest = modes, answer
    return answer
