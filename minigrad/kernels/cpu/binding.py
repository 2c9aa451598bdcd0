"""Checking a program's inputs and making its outputs, each in one native call, for `mg.jit`.

Asking Python for their addresses would take longer than a small model's whole step.
"""

import ctypes
import sys
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from minigrad.compiler.expr import Expr
from minigrad.compiler.memory import CACHE_LINE
from minigrad.kernels.cpu.codegen.routines import Routine, Word, native
from minigrad.kernels.cpu.thread_pool import is_only_thread

Makers = list[tuple[Callable[[], NDArray[Any]], int]]
LARGE = 1 << 14  # cells, from which on it pays to start an array on a cache line

# Where things lie in Python's objects and NumPy's arrays and dtypes, in words, by their C APIs.
HEAD = object.__basicsize__ // 8
REFERENCES, TYPE = 0, HEAD - 1
DATA, RANK, SHAPE, _, BASE, DTYPE, FLAGS = range(HEAD, HEAD + 7)
SCALAR_TYPE, LETTERS = HEAD, HEAD + 1
INT, BYTE_ORDER, BIG_ENDIAN = 0xFFFFFFFF, 0xFF << 16, ord(">") << 16  # parts of a word
READY, OWNS_DATA, WRITEABLE = 0x101, 0x4, 0x400  # flags. The first is "C-contiguous" and "aligned".
HAS_PLAIN_COUNTS = HEAD == 2  # or else an object does not start with its count of references

# A Binder's plan: these words; two for each output; and each input's type, size, rank and shape.
INPUTS, OUTPUTS, SLOTS, SPARE, ARRAY_TYPE, MAKERS = range(6)


@cache
def is_layout_known() -> bool:
    """Whether all lies where it is said to, above. No pointer is followed until the rest agrees."""
    array = np.zeros((4, 5), ">f4")[1:]
    words, dtype = ((ctypes.c_int64 * 16).from_address(id(x)) for x in (array, array.dtype))
    addresses = id(np.ndarray), array.ctypes.data, id(array.base), id(array.dtype)
    return (
        (words[TYPE], words[DATA], words[BASE], words[DTYPE]) == addresses
        and (words[RANK] & INT, words[FLAGS] & 0xFFFF) == (2, READY | WRITEABLE)
        and (dtype[SCALAR_TYPE], dtype[LETTERS] & BYTE_ORDER) == (id(np.float32), BIG_ENDIAN)
        and (not HAS_PLAIN_COUNTS or 0 < words[REFERENCES] & INT <= sys.getrefcount(array))
        and (ctypes.c_int64 * 2).from_address(words[SHAPE])[:] == [3, 5]
    )


def _is_private(f: Routine, array: Word) -> Word:
    """Whether nothing sees an array's memory but its one holder, and the list that it came in."""
    base = array[BASE]
    f.return_if((array[REFERENCES] & INT) > 2, 0)
    with f.when(base):  # Views refer to the base, not to one another.
        f.return_if(base[TYPE].differs(array[TYPE]) | ((base[REFERENCES] & INT) > 1), 0)
    is_owned = base.select(base, array)[FLAGS] & OWNS_DATA
    return is_owned.select((array[FLAGS] & WRITEABLE).differs(0), 0)


def _bind(f: Routine, arrays: Word, plan: Word) -> int:
    count, slots, spare, array_type = (plan[k] for k in (INPUTS, SLOTS, SPARE, ARRAY_TYPE))
    expected = f.variable(plan + 8 * (MAKERS + 2 * plan[OUTPUTS]))
    with f.range(0, count) as k:
        array, rank = f.call("PyList_GetItem", arrays, k), expected[2]
        f.return_if(array.equals(0), k)
        f.return_if(array[TYPE].differs(array_type), k)
        dtype = array[DTYPE]  # equal dtypes need not be one object
        is_swapped = (dtype[LETTERS] & BYTE_ORDER).equals(BIG_ENDIAN)
        f.return_if(dtype[SCALAR_TYPE].differs(expected[0]) | is_swapped, k)
        f.return_if((array[RANK] & INT).differs(rank) | (array[FLAGS] & READY).differs(READY), k)
        with f.range(0, rank) as axis:
            f.return_if(array[SHAPE][axis].differs(expected[3 + axis]), k)
        slots[k] = array[DATA]
        if HAS_PLAIN_COUNTS:
            is_aligned = (expected[1] < LARGE) | (array[DATA] % CACHE_LINE).equals(0)
            spare[k] = is_aligned.select(f.call(_is_private, array), 0)
        expected.set(expected + 8 * (3 + rank))
    return -1


def _provide(f: Routine, inputs: Word, outputs: Word, plan: Word, reuses: Word) -> int:
    """See `Binder.provide`. An output that replaces no input names the last entry of `spare`."""
    slots, spare = plan[SLOTS] + 8 * plan[INPUTS], plan[SPARE]
    with f.range(0, plan[OUTPUTS]) as k:
        make, replaced, array = plan[MAKERS + 2 * k], plan[MAKERS + 2 * k + 1], f.variable(0)
        with f.when(spare[replaced] & reuses):
            array.set(f.call("PySequence_GetItem", inputs, replaced))
        with f.when(array.equals(0)):
            array.set(f.call("PyObject_CallNoArgs", make))
        f.return_if(array.equals(0), 0)  # with an exception set
        slots[k] = array[DATA]
        f.call("PyList_Append", outputs, array)
        f.call("Py_DecRef", array)
    return 0


class Binder:
    """Fills `slots` with the addresses of inputs that should be like `specs`, and then of outputs.

    For each output, `makers` has a function that allocates it, and the input that it may replace.
    """

    def __init__(self, specs: Sequence[Expr], makers: Makers, slots: NDArray[np.int64]) -> None:
        self.slots, self.makers = slots, makers
        self.spare = np.zeros(len(specs) + 1, np.int64)  # which may be overwritten; never the last
        words = [len(specs), len(makers), slots.ctypes.data, self.spare.ctypes.data, id(np.ndarray)]
        words += [word for make, replaced in makers for word in (id(make), replaced)]
        for x in specs:
            words += [id(x.dtype.type) * x.dtype.isnative, x.size, x.ndim, *x.shape]
        self.plan = np.array(words, np.int64)
        self.address = self.plan.ctypes.data
        self.native, self.provider = native(_bind) if is_layout_known() else None, native(_provide)

    def bind(self, arrays: list[NDArray[Any]]) -> int:
        """Gives the place of the first array that it does not recognise as expected, or -1."""
        if self.native is None:
            return 0 if arrays else -1
        return self.native(id(arrays), self.address)

    def bind_slowly(self, arrays: list[NDArray[Any]]) -> None:
        """For arrays that are known to be right, but that `bind` cannot recognise."""
        self.slots[: len(arrays)], self.spare[:] = [x.ctypes.data for x in arrays], 0

    def provide(self, inputs: list[NDArray[Any]], outputs: list[NDArray[Any]]) -> None:
        """Fill `outputs` with inputs that are spare, or else with new arrays."""
        # Another thread could take hold of an array while it is half written.
        self.provider(id(inputs), id(outputs), self.address, is_only_thread())
        if self.native is None:
            self.bind_slowly(inputs + outputs)
