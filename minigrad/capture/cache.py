"""Cache: a function's Replays, and the choice to run one, to make one, or to run plain."""

from __future__ import annotations

import os
import threading
import weakref
from collections import OrderedDict
from collections.abc import Callable, Hashable
from contextlib import nullcontext
from functools import partial
from typing import TYPE_CHECKING, Any

from minigrad.autograd.context import Context, context
from minigrad.capture import error_modes
from minigrad.capture.arguments import Arguments, may_hold_weakly
from minigrad.capture.checks import MISSING
from minigrad.capture.explain import Log
from minigrad.capture.policy import Policy
from minigrad.capture.results import Stopped
from minigrad.compiler.target import BadValue, Target
from minigrad.frontend import Tree, recovering
from minigrad.kernels.cpu import can_compile, compiling
from minigrad.ops.random import generator
from minigrad.transforms.sandbox import Rollback

if TYPE_CHECKING:
    from minigrad.capture.first_call import Outcome
    from minigrad.capture.replay import Replay

Key = tuple[Any, ...]  # a call's layout, and then its arguments that are no Tensors
Allows = Callable[[Key], bool]
MOST_PROGRAMS = 32  # for one function. The one that has gone unused for longest makes way.
MOST_IN_A_ROW = {"refusal": 1, "doubt": 2, "change": 5}  # stagings for a cause, before it gives up
_caches: weakref.WeakSet[Cache] = weakref.WeakSet()


class Cache:
    """If it `is_strict`, it runs plain in silence where `jit` would warn, raise or drop output.

    `allows` tells whether to stage a call that has no program. Without it, a Policy does.
    """

    def __init__(
        self, fn: Callable[..., Any], is_strict: bool = False, allows: Allows | None = None
    ) -> None:
        self.fn, self.is_strict, self.undoes_errors = fn, is_strict, True
        self.log = Log(fn, is_silent=is_strict)
        self.lock = threading.RLock()  # its programs share one block of memory
        self.replays = OrderedDict[Key, list["Replay"]]()
        self.latest: Replay | None = None  # the one that was last run
        self.refusals = OrderedDict[Hashable, str]()  # by layout
        self.policy, self.allows = Policy(), allows
        self.streak: tuple[Hashable, int] = None, 0  # the last stagings' cause, and their number
        self.target: Target | None = None
        _caches.add(self)

    def call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if not may_compile():
            return self.fn(*args, **kwargs)
        given = Arguments(*args, kwargs) if kwargs else Arguments(*args)
        key = ((context.grad_enabled, len(args), *given.layout), *given.values)
        with self.lock:
            self.log.calls += 1
            try:
                must_raise = error_modes.raise_errors()
                result = MISSING if must_raise else self._compiled(args, kwargs, given, key)
            except BadValue as error:
                result = error.with_traceback(None) if type(error) is Stopped else Stopped()
        if type(result) is Stopped:
            return self._again(result, key, partial(given.call, self.fn, args, kwargs))
        if result is MISSING:
            return self._plain(args, kwargs, given, key)
        if given.wrapped:
            given.write_back()
        return result

    def _compiled(self, args: Any, kwargs: Any, given: Arguments, key: Key) -> Tree:
        """The result, or MISSING if nothing has been done."""
        for replay in self.replays.get(key, ()):
            if replay.guards.hold():
                previous, self.latest = self.latest, replay
                if (result := replay.run(given)) is not MISSING:
                    if replay is not previous or self.streak[1]:
                        self._promote(key, replay)
                    return result
        allows = self.allows or partial(self.policy.allows, key[0], calls=self.log.calls)
        if key[0] in self.refusals or not allows(key):
            return MISSING
        return self._stage(args, kwargs, given, key)

    def _promote(self, key: Key, replay: Replay) -> None:
        """It is the first to be tried, and the last to be forgotten."""
        self.replays[key] = sorted(self.replays[key], key=lambda each: each is not replay)
        self.replays.move_to_end(key)
        self.streak = None, 0

    def _plain(self, args: Any, kwargs: Any, given: Arguments, key: Key) -> Tree:
        if (refusal := self.refusals.get(key[0])) is not None:
            self.log.plain[refusal] += 1
            return self.fn(*args, **kwargs)
        if error_modes.raise_errors():
            self.log.plain["np.errstate asks for errors, which compiled loops do not raise"] += 1
        else:
            self.log.wait(args, kwargs, key)
        return given.call(self.fn, args, kwargs)  # on Tensors, like the calls before and after it

    @recovering
    def _again(self, stop: Stopped, key: Key, plain: Callable[[], Tree]) -> Tree:
        """The program has stopped. If an op raises, and that is not caught, nothing changes."""
        if stop.refusal:
            self._refuse(key, stop.refusal)
        cause = "the program met a bad value, such as a NaN or an index out of range"
        self.log.plain[stop.refusal or cause] += 1
        source, rollback = generator().bit_generator, Rollback()
        with stop, rollback if self.undoes_errors else nullcontext():
            rollback.on_exit(source, partial(setattr, source, "state", source.state))
            for check in self.latest.writes if self.latest else ():
                rollback.on_exit(check, check.as_now().restore)
            result = plain()
            rollback.keep_effects()
        return result

    def _stage(self, args: Any, kwargs: Any, given: Arguments, key: Key) -> Tree:
        with compiling():
            from minigrad.capture.first_call import FirstCall
            from minigrad.capture.other_threads import private_stand_ins
            from minigrad.kernels.cpu.target import CPU  # Importing LLVM takes a while.

        cause, self.target, self.latest = self._cause(key), self.target or CPU(), None
        call = FirstCall(self.fn, given, self.is_strict)
        with private_stand_ins(), self.log.compiling(args, kwargs, call.tracer.watch.turns):
            outcome = call.run(args, kwargs, self.target)
        self.policy.observe(call.tracer.graph)
        del call  # It may hold arrays that the program could otherwise update in place.
        if outcome.replay is not None:
            self._add(key, outcome.replay, given)
        self._count(key, cause, outcome, given)
        return outcome.replay.run(given) if outcome.replay else outcome.result

    def _cause(self, key: Key) -> str:
        if replays := self.replays.get(key):
            check = next(replays[0].guards.broken(), None)
            vague = "a shape, a dtype, a .grad being None, or what an argument is or carries"
            return f"{check.path if check else vague} changed"
        if key[0] in self.policy.layouts:
            return "an argument that is no Tensor or array changed"
        return "new shapes, dtypes or grad mode" if self.policy.layouts else "the first call"

    def _add(self, key: Key, replay: Replay, given: Arguments) -> None:
        forget = partial(_forget, weakref.ref(self), key)
        replay.owners = [weakref.ref(x, forget) for x in given.weakly_held()]
        replay.pinned = [x for x in given.identified() if not may_hold_weakly(x)]
        self.replays.setdefault(key, []).insert(0, replay)
        self.latest = replay
        if sum(map(len, [*self.replays.values()])) > MOST_PROGRAMS:
            oldest = next(iter(self.replays))
            self.replays[oldest].pop()
            if not self.replays[oldest]:
                del self.replays[oldest]

    def _count(self, key: Key, cause: str, outcome: Outcome, given: Arguments) -> None:
        """Give up on a layout that is staged again and again for one cause."""
        layout, kind = key[0], "change" if outcome.replay else outcome.kind
        cause = outcome.reason or cause
        self.log.causes.append(cause)
        self.policy.layouts.add(layout)
        # Several models may take turns, but not a new object that lives for one call.
        others = [x for each in [*self.replays.values()] for replay in each for x in replay.owners]
        is_another_model = len({id(x()) for x in others}) > len(given.weakly_held()) > 0
        takes_turns = outcome.replay and is_another_model
        is_repeated = self.streak[0] == (layout, cause) and not takes_turns
        self.streak = (layout, cause), self.streak[1] + 1 if is_repeated else 1
        if self.streak[1] < (1 if self.is_strict and not outcome.replay else MOST_IN_A_ROW[kind]):
            return
        if kind == "change":
            cause += f" at each of {self.streak[1]} calls in a row. Pass what changes as a Tensor, "
            cause += "draw with mg.rand or mg.randn, and return what you would count or append"
        self._refuse(key, cause)

    def _refuse(self, key: Key, cause: str) -> None:
        self.replays.pop(key, None)
        self.refusals[key[0]] = cause
        if len(self.refusals) > MOST_PROGRAMS:
            self.refusals.popitem(last=False)
        self.log.warn(f"runs plain, because {cause}")

    def explain(self) -> str:
        with self.lock:
            replays = [replay for each in [*self.replays.values()] for replay in each]
            return self.log.explain({*self.refusals.values()}, replays)


def may_compile() -> bool:
    """Not inside a Tape, a transform or their like, which have to see each op."""
    is_alone = context.interpreter is Context.interpreter
    return is_alone and context.kernels in ("auto", "numba") and can_compile()


def _forget(cache_ref: weakref.ref[Cache], key: Key, _: object) -> None:
    """An argument has died. Its programs go, and with them all that it held."""
    if (cache := cache_ref()) is not None:
        cache.replays.pop(key, None)
        cache.latest = None


def _after_fork() -> None:
    for cache in _caches:  # a thread that held the lock does not exist in the child
        cache.lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
