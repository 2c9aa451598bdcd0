"""Noticing `n == 3` on an open size. SymPy answers False, though it is true at one size."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import sympy

from minigrad.frontend.source import user_line

# A size may be any expression, such as `H - 2`, and SymPy has no hook for `==`. So its methods are
# wrapped for as long as some thread is listening. Their answers do not change.
_ORIGINALS = {name: getattr(sympy.Expr, name) for name in ("__eq__", "__ne__")}
_LIBRARIES = ("minigrad", "numpy", "sympy")
_listeners: dict[int, list[list[str]]] = {}  # by thread, the innermost last
_lock = threading.Lock()


@contextmanager
def noting_comparisons() -> Iterator[list[str]]:
    """Gives a list, which gets a line for each undecided `==` or `!=` in the user's code."""
    notes: list[str] = []
    thread = threading.get_ident()
    with _lock:
        _listeners.setdefault(thread, []).append(notes)
        for name, original in _ORIGINALS.items():
            setattr(sympy.Expr, name, _noting(original))
    try:
        yield notes
    finally:
        with _lock:
            _listeners[thread].pop()
            if not any(_listeners.values()):
                _listeners.clear()
                for name, original in _ORIGINALS.items():
                    setattr(sympy.Expr, name, original)


def _noting(original: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    def compare(size: Any, other: Any) -> Any:
        caller = str(sys._getframe(1).f_globals.get("__name__")).partition(".")[0]
        listeners = caller not in _LIBRARIES and _listeners.get(threading.get_ident())
        if listeners and _is_undecided(size, other):
            listeners[-1].append(f"{size} == {other} was taken as False, at {user_line()}")
        return original(size, other)

    return compare


def _is_undecided(size: Any, other: Any) -> bool:
    is_number = isinstance(other, (float, sympy.Expr)) or hasattr(other, "__index__")
    return is_number and not getattr(other, "shape", ()) and (size - other).is_zero is None
