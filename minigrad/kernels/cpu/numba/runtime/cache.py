"""Compiling a function with Numba, through a disk cache that is never stale and never fatal."""

import hashlib
import pickle
import sys
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import FunctionType
from typing import Any

import numba
from numba.core import caching, runtime, serialize

from minigrad.kernels.cpu import compiling, processor

OPTIONS = {
    "nogil": True,
    "fastmath": {"reassoc", "contract"},  # The other flags let LLVM assume that there is no NaN.
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
    "_nrt": False,  # Kernels allocate nothing, so they need not count references either.
}


@cache
def _print_notice() -> None:
    print("minigrad: compiling kernels. This takes some seconds, and is cached.", file=sys.stderr)


_PATHS = sorted(Path(__file__).parents[1].rglob("*.py"))  # all of `kernels/cpu/numba/`
_SOURCES = hashlib.sha256(b"".join(map(Path.read_bytes, _PATHS))).hexdigest()


def _renamed(function: Callable[..., Any], signature: tuple[Any, ...]) -> FunctionType:
    """A copy of `function` whose name, and so its cache file, tells all that its code depends on.

    Numba itself watches only the function's own file, and ignores NUMBA_BOUNDSCHECK. A file for
    each signature also keeps processes that compile at the same time out of each other's way.
    """
    settings = numba.config.BOUNDSCHECK, int(numba.config.OPT), processor.REGISTER_BYTES
    key = f"{_SOURCES} {signature} {settings}"
    copy = FunctionType(function.__code__, function.__globals__, closure=function.__closure__)
    copy.__qualname__ = f"{function.__name__}_{hashlib.sha256(key.encode()).hexdigest()[:16]}"
    return copy


class _CheckedEntry(caching.CompileResultCacheImpl):  # type: ignore[misc]
    """Machine code with a checksum. Numba keeps none, and would run a damaged entry."""

    def reduce(self, result: Any) -> tuple[int, bytes]:
        content = serialize.dumps(super().reduce(result))
        return zlib.crc32(content), content

    def rebuild(self, target_context: Any, entry: tuple[int, bytes]) -> Any:
        checksum, content = entry
        if zlib.crc32(content) != checksum:
            raise ValueError("damaged entry")
        return super().rebuild(target_context, pickle.loads(content))


class _Cache(caching.FunctionCache):  # type: ignore[misc]
    """Files that are read-only, full or damaged can raise anything, and only cost a compile."""

    _impl_class = _CheckedEntry

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        with suppress(Exception):
            # Numba's own method first imports all that a compile would need, which takes 0.3 s.
            runtime.rtsys.initialize(target_context)
            return self._load_overload(signature, target_context) or _print_notice()
        with suppress(Exception):
            self.flush()
        return _print_notice()

    def save_overload(self, signature: Any, result: Any) -> None:
        with suppress(Exception):
            super().save_overload(signature, result)


def build(function: Callable[..., Any], signature: tuple[Any, ...], **options: bool) -> Any:
    """Compile `function` for these argument types and no others, or load it from the cache."""
    # Numba imports much of itself at its first compile, and keeps locks and tables throughout.
    with compiling():
        compiled = numba.njit(**OPTIONS | options)(_renamed(function, signature))
        try:
            compiled._cache = _Cache(compiled.py_func)
        except Exception:  # There may be no folder to write in.
            _print_notice()
        compiled.compile(signature)
        compiled.disable_compile()
        return compiled
