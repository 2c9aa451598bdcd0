"""Watching which Python really runs during a call, whoever wrote it, by `sys.settrace`.

Whoever was tracing before, such as a debugger or a coverage tool, is still told of every event.
"""

import dataclasses
import importlib
import logging
import random
import sys
from abc import ABCMeta
from collections import Counter
from collections.abc import Callable
from types import FrameType
from typing import Any

import numpy as np

from minigrad._interrupts import Result, with_cleanup
from minigrad.capture.bytecode import Shadow, TypeTest
from minigrad.capture.native import is_installed, is_output, is_terminal, is_trusted
from minigrad.capture.reach import Reach
from minigrad.frontend.source import Line
from minigrad.optim.optimizer import Optimizer

Tracing = Callable[[FrameType, Any, Any], Any]
# A new random generator makes a lock, and a Tensor that dies is taken out of weak tables.
_HOUSEKEEPING = {("threading", "RLock"), ("weakref", "remove")}
_ABC_TESTS = ABCMeta.__instancecheck__.__code__, ABCMeta.__subclasscheck__.__code__
_IMPORTERS = ("importlib._bootstrap", "_frozen_importlib")


class Watch:
    """It follows frames only while `is_wanted()`."""

    def __init__(self, reach: Reach, is_wanted: Callable[[], bool], on_type_test: TypeTest) -> None:
        self.reach, self.is_wanted, self.on_type_test = reach, is_wanted, on_type_test
        self.turns = Counter[Line]()  # of each loop
        self.frames: dict[FrameType, Shadow | None] = {}  # those running: followed, or else muted
        self._previous: Tracing | None = None

    def run(self, function: Callable[[], Result]) -> Result:
        self._previous = sys.gettrace()
        # Python 3.12 tells of instructions only if some frame has asked before tracing starts.
        sys._getframe().f_trace_opcodes = True
        sys._getframe().f_trace_opcodes = False

        def traced() -> Result:
            sys.settrace(self._on_call)
            result = function()
            if sys.gettrace() != self._on_call:
                self._previous = sys.gettrace()
            if self.frames or sys.gettrace() != self._on_call:
                self.reach.report("unknown", "a debugger, which took over from jit's watch")
            return result

        def stop() -> None:
            sys.settrace(self._previous)
            self.frames.clear()

        # `call_tracing` works at a debugger's prompt too, where tracing is off.
        return with_cleanup(lambda: sys.call_tracing(traced, ()), stop)

    def is_indexing_array(self) -> bool:
        shadow = next(reversed(self.frames.values()), None)
        return shadow is not None and isinstance(shadow.indexed, np.ndarray)

    def skip(self, function: Callable[[], Result]) -> Result:
        """Run what calls no code of the user's. Being traced would double its time."""
        if sys.gettrace() != self._on_call or self._previous is not None:
            return function()
        sys.settrace(None)
        try:
            return function()
        finally:
            sys.settrace(self._on_call)

    def _tell(self, other: Tracing, frame: FrameType, event: str, arg: Any) -> Tracing | None:
        """Pass an event on. The other tracer may put itself, or nothing, in this one's place."""
        local: Tracing | None = other(frame, event, arg)
        if sys.gettrace() != self._on_call:
            self._previous = sys.gettrace()
            sys.settrace(self._on_call)
        return local

    def _on_call(self, frame: FrameType, event: str, arg: Any) -> Tracing | None:
        theirs = self._previous and self._tell(self._previous, frame, event, arg)
        code, module = frame.f_code, frame.f_globals.get("__name__")
        if is_trusted(module) and code not in self.reach.known_code:
            return theirs
        if not self.is_wanted() or (self.frames and next(reversed(self.frames.values())) is None):
            return theirs
        self._check_special_cases(frame)
        if _is_output(frame) or _is_lookup(frame) or _is_signal_handler(frame):
            return self._follow(frame, None, theirs)
        is_called = frame.f_back in self.frames or code in self.reach.known_code
        is_watched = is_called or not is_installed(code.co_filename)
        is_watched &= not is_trusted(module) and (module, code.co_name) not in _HOUSEKEEPING
        self.reach.start(frame, is_watched)
        if not is_watched or code in _ABC_TESTS:
            return theirs
        return self._follow(frame, Shadow(self.reach, code, self.on_type_test), theirs)

    def _check_special_cases(self, frame: FrameType) -> None:
        """The few functions that read more than their instructions, or being trusted, would say."""
        code, caller = frame.f_code, frame.f_back and frame.f_back.f_globals.get("__name__")
        if _is_output(frame) and not is_trusted(caller):
            self.reach.report("output", code.co_name)
        elif code is logging.getLogger.__code__:
            self.reach.follow(logging.getLogger(_argument(frame, 0)), "a logger")
        elif code is dataclasses.fields.__code__:  # as minigrad calls it, to take a result apart
            self.reach.reflect(_argument(frame, 0))
        elif code is random.Random.seed.__code__ and _argument(frame, 1) is None:
            self.reach.report("unknown", "a random generator without a seed")
        elif code is importlib.import_module.__code__:
            self.reach.module(_argument(frame, 0), _argument(frame, 1), 0)
        elif code in (Optimizer.state_dict.__code__, Optimizer.__repr__.__code__):
            self.reach.report("unknown", f"an optimiser's {code.co_name}()")
        elif code in _ABC_TESTS and frame.f_back in self.frames:
            base, x = _argument(frame, 0), _argument(frame, 1)
            kind = type(x) if code.co_name == "__instancecheck__" else x
            if not getattr(base, "_is_protocol", False):  # which looks at attributes instead
                self.reach.check(f"what is registered as a {base.__name__}", issubclass, kind, base)
        elif code.co_name == "get_num_threads":
            self.reach.report("unknown", "the number of threads")

    def _follow(self, frame: FrameType, shadow: Shadow | None, theirs: Tracing | None) -> Tracing:
        """The function that gets the events of one frame, until it returns or yields."""
        self.frames[frame] = shadow
        frame.f_trace_opcodes = shadow is not None

        def on_event(frame: FrameType, event: str, arg: Any) -> Tracing:
            nonlocal theirs
            if event == "opcode":
                if shadow is not None and self.is_wanted():
                    self._step(shadow, frame)
                return frame.f_trace  # type: ignore[return-value]
            own = frame.f_trace
            theirs = theirs and (self._tell(theirs, frame, event, arg) or theirs)
            if event == "return":  # A generator may be resumed when it is no longer watched.
                del self.frames[frame]
                frame.f_trace, frame.f_trace_opcodes, own = theirs, False, theirs
            return own  # type: ignore[return-value]

        frame.f_trace = on_event
        return on_event

    def _step(self, shadow: Shadow, frame: FrameType) -> None:
        if frame.f_lasti < shadow.offset:
            self.turns[Line(frame.f_code.co_filename, frame.f_lineno)] += 1
        try:
            shadow.step(frame)
        except Exception as error:  # An odd object must not bring the user's function down.
            self.reach.report("unknown", f"an object that cannot be examined ({error!r})")


def _argument(frame: FrameType, index: int) -> Any:
    code = frame.f_code
    return frame.f_locals.get(code.co_varnames[index]) if index < code.co_argcount else None


def _is_lookup(frame: FrameType) -> bool:
    """Whether it finds a module or a logger, which it makes only once."""
    is_import = str(frame.f_globals.get("__name__")).startswith(_IMPORTERS)
    return is_import or frame.f_code is logging.getLogger.__code__


def _is_signal_handler(frame: FrameType) -> bool:
    """It is no part of the call. Python hands it the frame that it interrupts."""
    return any(_argument(frame, index) is frame.f_back for index in (1, 2))


def _is_output(frame: FrameType) -> bool:
    name = frame.f_code.co_name
    writes_to_terminal = name in ("write", "flush") and is_terminal(_argument(frame, 0))
    return writes_to_terminal or is_output(frame.f_globals.get("__name__"), name)
