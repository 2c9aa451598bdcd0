"""`mg.jit`: a cache of Replays in front of a function."""

from __future__ import annotations

import functools
import os
import threading
import weakref
from collections import OrderedDict, deque
from collections.abc import Callable, Hashable
from types import FunctionType
from typing import Any, Protocol, TypeVar, cast

from minigrad.autograd.context import Context, context
from minigrad.capture.arguments import Arguments
from minigrad.capture.explain import explain
from minigrad.capture.guards import MISSING, Unwatched
from minigrad.frontend.source import warn_user
from minigrad.kernels.cpu import can_compile, compiling

Result = TypeVar("Result", covariant=True)

MOST_PROGRAMS = 32  # for one function. The one that has gone unused for longest makes way.
MOST_STAGINGS = 5  # in a row for one cause, before it gives up
_caches: weakref.WeakSet[Cache] = weakref.WeakSet()


class Jitted(Protocol[Result]):
    def __call__(self, *args: Any, **kwargs: Any) -> Result: ...
    def explain(self) -> str: ...


class Cache(Unwatched):
    def __init__(self, fn: Callable[..., Any]) -> None:
        self.fn, self.name = fn, getattr(fn, "__name__", type(fn).__name__)
        self.lock = threading.RLock()  # its programs share one block of memory
        self.replays = OrderedDict[Hashable, list[Any]]()  # by key
        self.latest: Any = None  # the Replay that served the last call
        self.plain: OrderedDict[Hashable, str] = OrderedDict()  # by layout: why it has given up
        self.streak: tuple[Hashable, int] = None, 0  # the last stagings' cause, and their number
        self.log: deque[str] = deque(maxlen=10)
        self.warned: set[str] = set()
        self.target: Any = None
        _caches.add(self)

    def call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """The result, or MISSING if the function has to be called as it is."""
        given = Arguments(*args, kwargs) if kwargs else Arguments(*args)
        layout = (context.grad_enabled, len(args), *given.layout)
        key = (layout, *given.values)
        for replay in self.replays.get(key, ()):
            if replay.guards.hold() and (result := replay.run(given.tensors)) is not MISSING:
                if replay is not self.latest:
                    self.promote(key, replay)
                if given.wrapped:
                    given.write_back()
                return result
        return MISSING if layout in self.plain else self.stage(args, kwargs, given, key)

    def promote(self, key: Hashable, replay: Any) -> None:
        """It has served a call: it is the first to be tried, and the last to be forgotten."""
        self.replays.move_to_end(key)
        self.replays[key].sort(key=lambda each: each is not replay)
        self.latest, self.streak = replay, (None, 0)

    def stage(self, args: Any, kwargs: Any, given: Arguments, key: tuple[Any, ...]) -> Any:
        with compiling():
            from minigrad.capture.first_call import first_call
            from minigrad.kernels.cpu.target import CPU  # Importing LLVM takes a while.

        cause, self.target, self.latest = self.cause(key), self.target or CPU(), None
        replay, result, refusal, change = first_call(self.fn, args, kwargs, given, self.target)
        if replay is not None:
            self.replays.setdefault(key, []).insert(0, replay)
            if sum(map(len, self.replays.values())) > MOST_PROGRAMS:
                self.forget()
            result = replay.run(given.tensors)
        given.write_back()
        cause = cause if change is None else f"{change} changed"
        self.log.append(cause)
        count = self.streak[1] + 1 if self.streak[0] == (key[0], cause) else 1
        self.streak = (key[0], cause), count
        if refusal is None and count >= MOST_STAGINGS:
            self.replays.pop(key, None)
            refusal = (
                f"{cause} at each of {count} calls in a row. Pass what changes as a Tensor, draw "
                "with mg.rand or mg.randn, and return what you would count or append"
            )
        if refusal is not None:
            self.refuse(key[0], refusal)
        return result

    def cause(self, key: tuple[Any, ...]) -> str:
        if self.replays.get(key):
            check = self.replays[key][0].guards.broken()
            vague = "a shape, a dtype, a .grad being None, or which Tensors are the same one"
            return f"{check.path if check else vague} changed"
        if any(other[0] == key[0] for other in self.replays):  # type: ignore[index]
            return "an argument that is no Tensor or array changed"
        return "new shapes, dtypes or grad mode" if self.log else "the first call"

    def explain(self) -> str:
        with self.lock:
            programs = [replay.compiled for each in self.replays.values() for replay in each]
            return explain(self.name, {*self.plain.values()}, self.log, programs)

    def forget(self) -> None:
        oldest = next(iter(self.replays))
        del self.replays[oldest][-1:]
        if not self.replays[oldest]:
            del self.replays[oldest]

    def refuse(self, layout: Hashable, reason: str) -> None:
        self.plain[layout] = reason
        if len(self.plain) > MOST_PROGRAMS:
            self.plain.popitem(last=False)
        if reason not in self.warned:
            self.warned.add(reason)
            warn_user(f"jit: {self.name} runs plain, because {reason}.")


def jit(fn: Callable[..., Result]) -> Jitted[Result]:
    """`fn`, compiled: it gives the same results and leaves the same state, or says why it cannot.

    `fn` is any function, method or Module, such as a whole training step. The result's `explain()`
    tells what was fused, what runs in Python, and why it was staged again or runs plain.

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
    cache = Cache(fn)

    @functools.wraps(fn, updated=())
    def jitted(*args: Any, **kwargs: Any) -> Any:
        is_alone = context.interpreter is Context.interpreter
        if is_alone and context.kernels in ("auto", "numba") and can_compile():
            with cache.lock:
                result = cache.call(args, kwargs)
            if result is not MISSING:
                return result
        return fn(*args, **kwargs)

    vars(jitted)["explain"] = cache.explain
    if not isinstance(fn, FunctionType):
        return cast("Jitted[Result]", functools.update_wrapper(_Copyable(jitted), jitted))
    return cast("Jitted[Result]", jitted)


class _Copyable(functools.partial[Any]):
    """A jitted method or Module. A deep copy of it runs the copy, as the plain one's would."""

    def __reduce__(self) -> tuple[Any, ...]:
        return jit, (vars(self.func)["__wrapped__"],)


def _after_fork() -> None:
    for cache in _caches:  # a thread that held the lock does not exist in the child
        cache.lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
