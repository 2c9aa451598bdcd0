"""What is known of code that is not watched: that in C, and a few libraries that keep no state."""

import functools
import sys
import sysconfig
from collections.abc import Callable
from types import BuiltinFunctionType, MethodDescriptorType, ModuleType, WrapperDescriptorType
from typing import Any

# Their Python reads nothing but what it is handed, so it need not be watched.
_TRUSTED = ("minigrad.", "cupy.", "einops.", "scipy.special.", "namedtuple_")
_UNTRUSTED = ("minigrad.data.", "minigrad.optim.lr_scheduler.", "minigrad.demo.")

# Their C functions give results that depend on the arguments alone, but for those named below.
_PURE_MODULES = frozenset(
    """abc array binascii bisect builtins cmath collections contextvars functools heapq itertools
    json math numpy operator random re scipy sre statistics string struct types typing unicodedata
    warnings weakref zlib""".split()  # noqa: SIM905
)
_IMPURE_NAMES = {"__import__", "breakpoint", "eval", "exec", "globals", "input", "locals"}
_IMPURE_NAMES |= {"datetime64", "fromfile", "_get_extobj_dict"}  # NumPy's clock, files and modes
_IMPURE_NAMES |= {"geterr", "getweakrefcount", "getweakrefs"}
_IMPURE_NAMES |= {"Compress", "Context", "Decompress", "frame", "traceback"}  # with hidden state

# These can read any attribute of what they are given.
REFLECTING = {"__dict__", "__getattribute__", "__getstate__", "__reduce_ex__", "__setattr__"}
REFLECTING |= {"attrgetter", "delattr", "dir", "getattr", "hasattr", "methodcaller", "setattr"}
REFLECTING |= {"__get__", "__reduce__", "format", "format_map", "vars"}

_C_METHODS = (MethodDescriptorType, WrapperDescriptorType)
_INSTALLED = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))


@functools.cache
def is_trusted(module: str | None) -> bool:
    return f"{module}.".startswith(_TRUSTED) and not f"{module}.".startswith(_UNTRUSTED)


def is_installed(filename: str) -> bool:
    """Whether a file belongs to Python or to a package, and not to the user's project."""
    return filename.startswith((*_INSTALLED, "<frozen"))


def is_library(function: Any) -> bool:
    return is_installed(function.__code__.co_filename) or is_trusted(function.__module__)


def _native_base(kind: type) -> type:
    """The first class in its ancestry that is written in C. For most classes it is `object`."""

    def is_native(base: type) -> bool:
        members = vars(base)
        slots = (x for x in members.values() if type(x) in _C_METHODS)
        is_heap_type = base.__flags__ & 1 << 9  # as every class of a `class` statement is
        has_c_constructor = type(members.get("__new__")) is BuiltinFunctionType
        return not is_heap_type or has_c_constructor or any(x.__objclass__ is base for x in slots)

    return next(filter(is_native, kind.__mro__))


native_base: Callable[[Any], Any] = functools.lru_cache(1024)(_native_base)


def name_of(x: Any) -> str:
    """Of a function or class in C, with its module; or of the class of any other object."""
    is_function = type(x) in (BuiltinFunctionType, *_C_METHODS) or "cython" in type(x).__name__
    x = x if is_function or isinstance(x, type) else type(x)
    owner, module = getattr(x, "__self__", None), getattr(x, "__module__", None)
    module = module or (owner.__name__ if type(owner) is ModuleType else type(x).__module__)
    return f"{module}.{x.__name__}"


def is_pure(x: object) -> bool:
    """Whether a function or class in C, or an object of such a class, has no hidden state."""
    module, *_, name = name_of(x).split(".")
    is_impure = name in _IMPURE_NAMES or isinstance(x, BaseException)  # whose `args` can be set
    return module.lstrip("_") in _PURE_MODULES and not is_impure


def is_reflecting(x: object) -> bool:
    is_native = native_base(kind := x if isinstance(x, type) else type(x)) is kind
    return is_native and name_of(x).rpartition(".")[2] in REFLECTING


def is_terminal(x: object) -> bool:
    return x is not None and (x is sys.stdout or x is sys.stderr)


def is_output(module: str | None, name: str) -> bool:
    """Whether a function only shows something to the user."""
    if module == "logging":
        return name in ("debug", "info", "warning", "error", "exception", "critical", "log")
    is_warning = module in ("warnings", "_warnings", "_py_warnings") and "warn" in name
    return (is_warning and name != "catch_warnings") or (module, name) == ("builtins", "print")
