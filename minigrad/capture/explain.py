"""What a jitted function tells its user: warnings, news of a long compile, and `explain()`."""

from __future__ import annotations

import inspect
import sys
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

from minigrad.capture.arguments import Arguments
from minigrad.compiler.kernel import Kernel, without_addresses
from minigrad.compiler.loops import Call, Loop, collapse, unnested
from minigrad.frontend.source import Line, warn_user
from minigrad.kernels.cpu import can_compile

if TYPE_CHECKING:
    from minigrad.capture.replay import Replay

LONG_COMPILE = 2.0  # seconds
MANY_TURNS = 30  # of a Python loop
MOST_WAITING = 3  # kinds of call that run plain, before it warns


class Log:
    def __init__(self, fn: Callable[..., Any], is_silent: bool) -> None:
        self.fn, self.name = fn, getattr(fn, "__name__", type(fn).__name__)
        self.is_silent, self.warned = is_silent, set[str]()
        self.calls, self.compiles, self.seconds = 0, 0, 0.0
        self.plain = Counter[str]()  # calls, by the reason
        self.causes: deque[str] = deque(maxlen=10)  # of the latest stagings
        self._waiting: set[Hashable] = set()
        self._last_staged: Shapes = {}

    def warn(self, message: str) -> None:
        if not self.is_silent and message not in self.warned:
            self.warned.add(message)
            warn_user(f"jit: {self.name} {message}.")

    def wait(self, args: Any, kwargs: Any, key: tuple[Any, ...]) -> None:
        """A call runs plain until its kind has come often enough to repay a compile."""
        self.plain["its shapes or settings had not come often enough to repay a compile"] += 1
        if len(self._waiting) < MOST_WAITING:
            self._waiting.add(key)
            if len(self._waiting) == MOST_WAITING:
                change = _what_changes(self._last_staged, _by_name(self.fn, args, kwargs))
                self.warn(f"runs a new kind of call plain until it has come often, as {change}")

    @contextmanager
    def compiling(self, args: Any, kwargs: Any, turns: Counter[Line]) -> Iterator[None]:
        """`turns` counts, as staging goes on, how often each Python loop has come round."""

        def say() -> None:
            news = f"minigrad: compiling {self.name} is taking more than {LONG_COMPILE:g} seconds."
            line, count = max([*turns.items()], key=lambda each: each[1], default=(None, 0))
            if count >= MANY_TURNS:
                news += f" It unrolls the loop at {line}\n"
                news += "With mg.scan a loop is compiled only once."
            if not self.is_silent:
                print(news, file=sys.stderr, flush=True)

        self._last_staged, start = _by_name(self.fn, args, kwargs), time.perf_counter()
        timer = threading.Timer(LONG_COMPILE, say)
        timer.daemon = True
        try:
            with suppress(RuntimeError):  # no thread can be started, as at the end of a program
                timer.start()
            yield
        finally:
            timer.cancel()
            with suppress(RuntimeError):
                timer.join()
            self.compiles += 1
            self.seconds += time.perf_counter() - start

    def explain(self, refusals: Iterable[str], replays: Iterable[Replay]) -> str:
        if not can_compile():
            return f"{self.name} runs plain, as llvmlite is missing. Install the [fast] extra."
        if not self.calls:
            places = 'a Tape, a transform, a check or use_kernels("numpy" or "reference")'
            return f"{self.name} has not been staged. Inside {places}, it runs plain."
        compiles = f"{self.compiles} compiles in {self.seconds:.2f} s"
        lines = [f"{self.name}: {self.calls} calls, {compiles}."]
        lines += [f"{count} calls ran plain, because {why}." for why, count in self.plain.items()]
        lines += [f"{self.name} runs plain, because {why}." for why in refusals]
        lines += [f"Staged: {cause}." for cause in self.causes]
        for number, replay in enumerate(replays, 1):
            lines += _program(number, replay)
        return "\n".join(lines)


Shapes = dict[str, tuple[list[Any], list[Any]]]  # by argument: its Tensors' shapes, and the rest


def _by_name(fn: Callable[..., Any], args: Any, kwargs: Any) -> Shapes:
    named = {f"argument {k + 1}": x for k, x in enumerate(args)} | kwargs
    with suppress(TypeError, ValueError):
        named = inspect.signature(getattr(fn, "forward", fn)).bind(*args, **kwargs).arguments
    found = {name: Arguments(value) for name, value in named.items()}
    return {name: ([t.shape for t in x.tensors], x.values) for name, x in found.items()}


def _what_changes(earlier: Shapes, later: Shapes) -> str:
    for name in [name for name in later if name in earlier]:
        for old, new in zip(earlier[name][0], later[name][0]):
            if axes := [axis for axis, (a, b) in enumerate(zip(old, new)) if a != b]:
                return f"axis {axes[0]} of {name} keeps changing. Pad it to a few sizes"
        if earlier[name] != later[name]:
            mend = "Pass a number as a Tensor, and pad a list to a few lengths"
            return f"{name} keeps changing. {mend}"
    return "what it reads keeps changing. explain() tells what"


def _program(number: int, replay: Replay) -> list[str]:
    schedule = replay.program.schedule
    calls = Counter(step.function.name for step in schedule.steps if isinstance(step, Call))
    steps = unnested(schedule.steps)
    loops = [without_addresses(collapse(x))[0] for x in steps if isinstance(x, Loop)]
    return [
        f"Program {number}: {replay.ops} ops, fused into {len(loops)} "
        f"loops that work in {schedule.block_size:,} bytes.",
        f"  In Python: {', '.join(_counted(calls)) or 'nothing'}.",
        *(f"  {line}" for line in _counted(Counter(map(_loop, loops)))),
    ]


def _loop(kernel: Kernel) -> str:
    steps = [term.op for term in kernel.terms if term.op not in ("load", "constant", "cast")]
    steps += [{"add": "sum"}.get(s.how, s.how) for s in kernel.stores if s.how != "set"]
    return f"{kernel.shape}: {', '.join(_counted(Counter(steps))) or 'copy'}"


def _counted(counts: Counter[str]) -> list[str]:
    return [name if n == 1 else f"{name} ({n} times)" for name, n in counts.items()]
