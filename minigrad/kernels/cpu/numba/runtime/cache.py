"""Compiling a function with Numba, through the disk cache that generated loops use too.

Numba's own cache watches only the function's file, ignores NUMBA_BOUNDSCHECK, has no bound on its
size, and would run a damaged entry.
"""

import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any

import numba
from numba.core import caching, compiler, runtime, serialize

from minigrad.kernels.cpu import compiling, disk_cache
from minigrad.kernels.cpu.codegen.machine import key_of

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


class _Cache(caching.NullCache):  # type: ignore[misc]
    """Of one function and signature. If Numba changes its private calls, that costs a compile."""

    def __init__(self, key: str) -> None:
        self.key = key

    def load_overload(self, signature: Any, context: Any) -> Any:
        with suppress(Exception):
            if entry := disk_cache.read(self.key):
                # Numba itself would import all that a compile needs, which takes 0.3 s.
                runtime.rtsys.initialize(context)
                return compiler.CompileResult._rebuild(context, *pickle.loads(entry))
        return _print_notice()

    def save_overload(self, signature: Any, result: Any) -> None:
        with suppress(Exception):
            if not result.library.has_dynamic_globals:  # addresses, which hold for one process
                disk_cache.write(self.key, serialize.dumps(result._reduce()))


def build(function: Callable[..., Any], signature: tuple[Any, ...], **options: bool) -> Any:
    """Compile `function` for these argument types and no others, or load it from the cache."""
    name = function.__module__, function.__qualname__, function.__code__.co_code
    settings = numba.__version__, numba.config.BOUNDSCHECK, int(numba.config.OPT)
    # Numba imports much of itself at its first compile, and keeps locks and tables throughout.
    with compiling():
        compiled = numba.njit(**OPTIONS | options)(function)
        compiled._cache = _Cache(key_of((name, str(signature), settings)))
        compiled.compile(signature)
        compiled.disable_compile()
        return compiled
