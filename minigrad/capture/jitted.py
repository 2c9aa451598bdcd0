"""`mg.jit`, and what it gives: a function or a Module, with a Cache behind it."""

import functools
import pkgutil
from collections.abc import Callable
from contextlib import suppress
from types import FunctionType, MethodType
from typing import Any, Generic, TypeVar, overload

from minigrad.capture.cache import Cache, may_compile
from minigrad.capture.checks import Unwatched
from minigrad.nn.module import Module

Result = TypeVar("Result", covariant=True)
Model = TypeVar("Model", bound=Module)


class Jitted(Unwatched, Generic[Result]):
    """A compiled function. It is copied and pickled without its programs."""

    def __init__(self, fn: Callable[..., Result]) -> None:
        fn = fn.__wrapped__ if isinstance(fn, Jitted) else fn
        functools.update_wrapper(self, fn, updated=())
        self._cache = Cache(fn)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Result:
        return self._cache.call(args, kwargs)  # type: ignore[no-any-return]

    def explain(self) -> str:
        """How often it was compiled, what ran plain and why, and what was fused."""
        return self._cache.explain()

    def __get__(self, owner: object, kind: type | None = None) -> Any:
        """In a class, it is a method if the plain one would be."""
        is_method = isinstance(self.__wrapped__, FunctionType) and owner is not None
        return MethodType(self, owner) if is_method else self

    def __reduce__(self) -> str | tuple[Any, ...]:
        name = str(vars(self).get("__qualname__"))
        with suppress(ImportError, AttributeError, ValueError):  # As a decorator it took the name.
            if pkgutil.resolve_name(f"{self.__module__}:{name}") is self:
                return name
        return jit, (self.__wrapped__,)

    def __repr__(self) -> str:
        return f"<jitted {self.__wrapped__!r}>"


def _jitted_module(module: Model) -> Model:
    """An object of a subclass, which shares the very dict of the Module's attributes."""
    kind = type(module)
    cache = Cache(module)

    def call(self: Module, /, *args: Any, **kwargs: Any) -> Any:
        return cache.call(args, kwargs) if may_compile() else kind.__call__(self, *args, **kwargs)

    members: dict[str, Any] = {"__call__": call, "explain": lambda self: cache.explain()}
    members |= {"__wrapped__": property(lambda self: module), "__module__": kind.__module__}
    members["__reduce_ex__"] = lambda self, protocol: (jit, (module,))
    jitted: Model = object.__new__(type(kind)(kind.__name__, (kind,), members))  # type: ignore[misc]
    object.__setattr__(jitted, "__dict__", vars(module))
    return jitted


@overload
def jit(fn: Model) -> Model: ...  # type: ignore[overload-overlap]
@overload
def jit(fn: Callable[..., Result]) -> Jitted[Result]: ...
def jit(fn: Any) -> Any:
    """`fn`, compiled: it gives the same results and leaves the same state, or says why it cannot.

    `fn` is any function or method, such as a whole training step; or a Module, which gives a Module
    with the same parameters. The result's `explain()` tells what was compiled and what ran plain.

    >>> w = mg.Tensor([1.0, 2.0], requires_grad=True)
    >>> optimizer = mg.optim.SGD([w], lr=0.25)
    >>> @mg.jit
    ... def step(x):
    ...     optimizer.zero_grad()
    ...     loss = ((w - x) ** 2).sum()
    ...     loss.backward()
    ...     optimizer.step()
    ...     return loss
    >>> [step(mg.zeros(2)).item() for _ in range(3)]
    [5.0, 1.25, 0.3125]
    """
    if not callable(fn):
        raise TypeError(f"jit: expected a function or a Module, got a {type(fn).__name__}.")
    return _jitted_module(fn) if isinstance(fn, Module) else Jitted(fn)
