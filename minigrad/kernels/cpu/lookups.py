"""Looking up many attributes and items in one native call, for the checks of `mg.jit`.

In Python they would take a fifth of a small model's whole step.
"""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from minigrad.kernels.cpu.codegen.routines import Routine, Word, native

# What is asked of a subject: `getattr(subject, x)`, `subject[x]`, `subject(*x)` or `len(subject)`.
ATTRIBUTE, ITEM, CALL, LENGTH = range(4)
_FUNCTIONS = {ATTRIBUTE: "PyObject_GetAttr", ITEM: "PyObject_GetItem", CALL: "PyObject_CallObject"}
Lookup = tuple[int, Any, Any, Any]  # one of those, the subject, `x`, and the expected answer


def _all_as_expected(f: Routine, start: Word, stop: Word) -> int:
    with f.range(start, stop, 8 * 4) as row:
        kind, subject, x, expected = (row[k] for k in range(4))
        with f.when(kind.equals(LENGTH)):
            f.return_if(f.call("PyObject_Size", subject).differs(expected), 0)
        for each, function in _FUNCTIONS.items():
            with f.when(kind.equals(each)):
                f.call("Py_DecRef", found := f.call(function, subject, x))
                f.return_if(found.differs(expected), 0)
    return 1


class Lookups:
    """`are_unchanged()` tells whether each gives the very object, or the length, expected of it."""

    def __init__(self, lookups: Sequence[Lookup]) -> None:
        self.lookups = lookups  # which keeps their addresses valid
        rows = [(k, id(owner), id(x), y if k == LENGTH else id(y)) for k, owner, x, y in lookups]
        self.table = np.array(rows, np.int64)
        start, size = self.table.ctypes.data, self.table.nbytes
        self.are_unchanged = functools.partial(native(_all_as_expected), start, start + size)
