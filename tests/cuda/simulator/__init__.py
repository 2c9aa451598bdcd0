"""A strict stand-in for CuPy, for machines with no card. test_simulator.py holds it to probes.json.

It gives a card's answer, or raises a card's error, or else raises NotSimulated: for whatever the
record does not show to work, and for whatever a card does in a way that must not be relied on.
"""

import functools
import json
import operator
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from tests.cuda.simulator import cuda

RECORD = json.loads((Path(__file__).parents[1] / "probes.json").read_text())

# Each of these worked on the card, in a probe or in a run of the registry's samples.
METHODS = {"astype", "copy", "reshape", "transpose", "view", "argsort", "prod"}
METHODS |= {"sum", "mean", "max", "min", "argmax", "argmin", "any", "all"}
FUNCTIONS = {"where", "clip", "round", "concatenate", "roll", "broadcast_to", "count_nonzero"}
FUNCTIONS |= {"zeros_like", "ones_like", "shape", "ndim", "size", "result_type"}
ON_HOST = {"shape", "ndim", "size", "result_type"}


class NotSimulated(BaseException):
    """No Exception, so that no fallback can hide it."""


def _wrap(array, source=None):
    """Where NumPy gives a scalar, CuPy gives a 0-d array. A view keeps its owner alive."""
    array = np.asarray(array)
    if array.dtype.kind not in "biuf" or array.dtype.char == "g":
        raise ValueError(f"Unsupported dtype {array.dtype}")
    made = object.__new__(ndarray)
    if isinstance(source, ndarray) and _root(array) is _root(source._host):
        made._host, made.base = array, source if source.base is None else source.base
    else:
        made._host, made.base, made._is_open = array.copy("K"), None, False
    return made


def _root(array):
    return array if array.base is None else array.base


def _unwrap(x):
    if isinstance(x, (tuple, list)):
        return type(x)(map(_unwrap, x))
    if isinstance(x, np.ndarray):
        raise TypeError("Unsupported type <class 'numpy.ndarray'>")
    if isinstance(x, ndarray):
        cuda.wait()
        return x._host
    return x


def _flushed(x):
    """CuPy's own arithmetic takes a float32 denormal for zero."""
    if getattr(x, "dtype", None) != np.float32:
        return x
    return np.where(abs(x) < np.finfo("f").tiny, x * np.float32(0), x)


def _call(name, function, /, *args, **kwargs):
    if set(kwargs) - set(RECORD["keywords"].get(name, kwargs)) or "casting" in kwargs:
        raise TypeError(f"{name}() got an unexpected keyword argument")
    if "out" in kwargs or (name == "ndarray.argsort" and kwargs.get("kind") != "stable"):
        raise NotSimulated(f"{name} with {kwargs}")
    if name in ON_HOST:
        return function(*(getattr(x, "_host", x) for x in args), **kwargs)
    given = _unwrap([*args])
    if name == "clip" and not all(n is None or (np.isscalar(n) and n == n) for n in given[1:]):
        raise NotSimulated("clip ignores a limit that is NaN")
    if name == "where" and not isinstance(args[0], ndarray):
        raise TypeError("the condition must be an array on the card")
    with np.errstate(all="ignore"):
        if name == "ndarray.astype" and np.dtype(given[1]) != given[0].dtype:
            given[0], kind = _flushed(given[0]), np.dtype(given[1])
            rounds = given[0].dtype.kind == "f" and kind.kind in "iu"
            if rounds and (given[0].astype(kind) != np.trunc(given[0])).any():
                raise NotSimulated("a cast that is out of range saturates")
        return _wrap(function(*given, **kwargs), args[0])


def _ufunc(ufunc, *args):
    if any(isinstance(x, (list, tuple)) for x in args):
        raise TypeError("Unsupported type <class 'list'>")
    given = _unwrap([*args])
    kinds = {np.asarray(x).dtype.kind for x in given}
    differs = (
        (ufunc in (np.floor_divide, np.remainder) and "f" in kinds)
        or (ufunc is np.power and "f" not in kinds and np.min(given[1]) < 0)
        or (ufunc is np.sign and kinds == {"b"})
    )
    if differs or ufunc.signature or ufunc.nout > 1 or getattr(np, ufunc.__name__, 0) is not ufunc:
        raise NotSimulated(f"{ufunc.__name__} of {kinds}")
    with np.errstate(all="ignore"):
        return _wrap(np.asarray(_flushed(ufunc(*map(_flushed, given))), order="C"))


class ndarray:
    __array_priority__, __hash__, device = 100, None, SimpleNamespace(id=0)
    shape, dtype, ndim, size, strides, itemsize, nbytes = (
        property(operator.attrgetter(f"_host.{name}"))
        for name in ("shape", "dtype", "ndim", "size", "strides", "itemsize", "nbytes")
    )
    T = property(lambda self: self.transpose())

    @property
    def data(self):
        owner = self if self.base is None else self.base
        if not owner._is_open:
            owner._is_open = True
            cuda.allocated(owner, owner._host)
        return SimpleNamespace(ptr=self._host.ctypes.data if self.size else 0)

    @property
    def flags(self):
        return SimpleNamespace(c_contiguous=self._host.flags.c_contiguous)

    def __array__(self, *args, **kwargs):
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Please use `.get()`.")

    def __array_ufunc__(self, ufunc, method, *args, **kwargs):
        if any(map(_is_foreign, args)):
            return NotImplemented
        if method != "__call__" or kwargs:
            raise NotSimulated(f"{ufunc.__name__}.{method} with {kwargs}")
        if ufunc is np.power and self.dtype.kind == "f" and np.isscalar(args[1]):
            raise NotSimulated("only ** takes a square or a root exactly")
        return _ufunc(ufunc, *args)

    def __array_function__(self, function, types, args, kwargs):
        name = f"{function.__module__}.{function.__name__}".removeprefix("numpy.")
        if name in RECORD["missing"] or not set(types) <= {ndarray, np.ndarray}:
            return NotImplemented
        if name not in FUNCTIONS:
            raise NotSimulated(f"np.{name}")
        return _call(name, function, *args, **kwargs)

    def __getattr__(self, name):
        if name not in RECORD["attributes"]:
            raise AttributeError(f"'ndarray' object has no attribute {name!r}")
        if name in ("item", "tolist"):
            return getattr(_unwrap(self), name)
        if name not in METHODS:
            raise NotSimulated(f"ndarray.{name}")
        return functools.partial(_call, f"ndarray.{name}", getattr(np.ndarray, name), self)

    def _index(self, index):
        if isinstance(index, ndarray) and index.dtype == bool:
            return _unwrap(index)
        index = index if isinstance(index, tuple) else (index,)
        if not all(x is None or x is ... or type(x) in (int, slice) for x in index):
            raise NotSimulated("arrays of indices wrap round, and any of repeated writes may win")
        return index if ... in index else (*index, ...)

    def __getitem__(self, index):
        return _wrap(_unwrap(self)[self._index(index)], self)

    def __setitem__(self, index, value):
        if not (isinstance(value, ndarray) or np.isscalar(value)) or not self._host.flags.writeable:
            raise NotSimulated("a write of an array on the host, or to a broadcast view")
        _unwrap(self)[self._index(index)] = _unwrap(value)

    def get(self):
        return _unwrap(self).copy()

    def set(self, array):
        if type(array) is not np.ndarray or (array.dtype, array.shape) != (self.dtype, self.shape):
            raise TypeError("Only a numpy.ndarray of the same shape and dtype can be set")
        if not (array.flags.c_contiguous and self.flags.c_contiguous):
            raise NotSimulated("setting from or to an array that is not contiguous")
        _unwrap(self)[...] = array

    def __dlpack__(self, **options):
        raise NotSimulated("DLPack")

    def __reduce__(self):
        return asarray, (self.get(),)

    def __iter__(self):
        return (self[i] for i in range(len(self)))

    def __format__(self, spec):
        return format(_unwrap(self), spec)


def _is_foreign(x):
    return hasattr(x, "__array_ufunc__") and not isinstance(x, (ndarray, np.ndarray))


def _operator(ufunc, is_reflected=False):
    def method(*args):
        if _is_foreign(args[-1]):
            return NotImplemented
        return _ufunc(ufunc, *args[:: -1 if is_reflected else 1])

    return method


def _in_place(ufunc):
    def method(array, other):
        array[...] = _wrap(
            _ufunc(ufunc, array, other)._host.astype(array.dtype, casting="same_kind")
        )
        return array

    return method


_BINARY = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "truediv": np.divide}
_BINARY |= {"floordiv": np.floor_divide, "mod": np.remainder, "pow": np.power, "matmul": np.matmul}
_BINARY |= {"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor}
_OTHERS = {"lt": np.less, "le": np.less_equal, "gt": np.greater, "ge": np.greater_equal}
_OTHERS |= {
    "eq": np.equal,
    "ne": np.not_equal,
    "neg": np.negative,
    "abs": np.abs,
    "invert": np.invert,
}
for _name, _function in (_BINARY | _OTHERS).items():
    setattr(ndarray, f"__{_name}__", _operator(_function))
for _name, _function in _BINARY.items():
    setattr(ndarray, f"__i{_name}__", _in_place(_function))
    setattr(ndarray, f"__r{_name}__", _operator(_function, is_reflected=True))
for _function in len, bool, int, float, repr:
    setattr(ndarray, f"__{_function.__name__}__", lambda self, f=_function: f(_unwrap(self)))


def empty(shape, dtype=float):
    """Full of NaN, so that a cell that nothing writes is noticed."""
    array = np.empty(shape, dtype)
    array.reshape(-1).view(np.uint8)[...] = 1 if array.dtype == bool else 255
    return _wrap(array)


def zeros(shape, dtype=float):
    return _wrap(np.zeros(shape, dtype))


def asarray(x):
    if isinstance(x, (list, tuple)) and any(isinstance(each, ndarray) for each in x):
        raise NotSimulated("a list of arrays")
    if isinstance(x, ndarray):
        return x
    array = np.asarray(x)
    return _wrap(
        array.astype(array.dtype.newbyteorder("="), "A")
    )  # it keeps no other order of axes


def asnumpy(x):
    return x.get() if isinstance(x, ndarray) else np.asarray(x)


def __getattr__(name):
    if name in RECORD["names"]:
        raise NotSimulated(f"cupy.{name}")
    raise AttributeError(f"module 'cupy' has no attribute {name!r}")


__name__, cuda.__name__ = "cupy", "cupy.cuda"  # by which `mg.jit` knows whose code is running
