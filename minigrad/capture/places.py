"""Places: a Check for each one that a call reads or writes, made before the call touches it.

Only *old* objects need checks: those that were there before the call. One is known to be old when
it is found in a place of another.
"""

import gc
import weakref
from collections import Counter, defaultdict
from collections.abc import Callable
from functools import partial
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any

from minigrad.autograd.tensor import REQUIRES_GRAD, Tensor
from minigrad.capture import checks
from minigrad.capture.arguments import is_constant, may_hold_weakly
from minigrad.capture.checks import Check, Read, class_attribute, entry, function_of
from minigrad.capture.native import is_installed, is_trusted
from minigrad.transforms.sandbox import Rollback

UNKNOWN = object()  # a value whose origin has been lost
Place = tuple[Read, int, Any]  # the way to read it, the id of its holder, and its key


def shape_and_dtype(array: Any) -> tuple[Any, Any]:
    return array.shape, array.dtype


def _may_run(function: FunctionType, frame: FrameType) -> bool:
    """Closures share their code, but the frame has the variables of only one."""
    held = zip(function.__code__.co_freevars, checks.cell_values(function))
    return all(x is frame.f_locals.get(name, checks.MISSING) for name, x in held)


class Places:
    """It tells `rollback` how to put back what it checks."""

    def __init__(self, rollback: Rollback) -> None:
        self.rollback = rollback
        self.checks: dict[Place, Check] = {}
        self.lasting = set[Place]()  # checked at each call. The rest only staging must not change.
        self.old: dict[int, tuple[object, str]] = {}  # by id, each with its path
        self.tensors = Counter[Tensor]()  # how many places hold each
        self._proxies: dict[int, object] = {}
        self.known_code = set[CodeType]()  # of the functions that it has reached, or may have made
        self.waiting = defaultdict[CodeType, list[tuple[FunctionType, Callable[[], object]]]](list)

    def is_old(self, x: object) -> bool:
        return id(x) in self.old or issubclass(type(x), (type, ModuleType))

    def path(self, x: Any) -> str:
        """How the user would write an old object."""
        return str(x.__name__) if issubclass(type(x), (type, ModuleType)) else self.old[id(x)][1]

    def meet(self, x: Any, path: str) -> None:
        """Note that `x` is old."""
        kind = type(x)
        if issubclass(kind, Tensor):
            self.tensors[x] += 1
        for index, each in enumerate(tuple.__iter__(x) if issubclass(kind, tuple) else ()):
            self.meet(each, f"{path}[{index}]")
        if id(x) in self.old or x is checks.MISSING or is_constant(x):
            return
        self.old[id(x)] = x, path
        if kind is FunctionType:
            self.when_run(x, partial(self._check_function, x))
        elif issubclass(kind, Tensor):
            self.check(f"{path}.requires_grad", getattr, x, REQUIRES_GRAD)
            self.check(f"the shape or dtype of {path}", checks.summary, x, shape_and_dtype)

    def check(self, path: str, read: Read, holder: Any, key: Any = None, lasts: bool = True) -> Any:
        """Check a place, unless that is done already. Gives what it held before the call."""
        place = read, id(holder), key if is_constant(key) else id(key)
        if lasts:
            self.lasting.add(place)
        if place not in self.checks:
            if read in (getattr, function_of, checks.own_attribute, checks.inherited):
                holder = self._proxies.get(id(holder), holder)
            check = self.checks[place] = Check(path, read, holder, key).as_now()
            self.rollback.on_exit(check, check.restore)
            if read in (*checks.PLACES, function_of, class_attribute, checks.inherited):
                self.meet(check.value, path)
        return self.checks[place].value

    def broken(self) -> dict[Place, Check]:
        places = (x for x in self.checks.items() if x[1].read is not checks.inherited)
        return {place: check for place, check in places if not check.holds()}

    def hold_weakly(self, *objects: object) -> None:
        """Checks on their attributes are not to keep them alive."""
        self._proxies |= {id(x): weakref.proxy(x) for x in objects if may_hold_weakly(x)}

    def when_run(self, function: FunctionType, action: Callable[[], object]) -> None:
        """A function that is reached costs nothing more until its code starts."""
        self.known_code.add(function.__code__)
        self.waiting[function.__code__].append((function, action))

    def start(self, frame: FrameType, is_watched: bool) -> None:
        """This frame is about to run."""
        code = frame.f_code
        if is_watched:
            may_hold_state = code.co_freevars or not is_installed(code.co_filename)
            if may_hold_state and code not in self.known_code:  # A slow search, seldom needed.
                for x in gc.get_referrers(code):
                    if type(x) is FunctionType:
                        self.meet(x, code.co_name)
            self.known_code.update(x for x in (code, *code.co_consts) if type(x) is CodeType)
        while due := [each for each in self.waiting.get(code, ()) if _may_run(each[0], frame)]:
            self.waiting[code].remove(due[0])
            due[0][1]()

    def cells(self, function: FunctionType) -> dict[str, Any]:
        """Check the variables of its closure, and give their values."""
        cells = zip(function.__code__.co_freevars, function.__closure__ or ())
        return {name: self.check(name, getattr, cell, "cell_contents") for name, cell in cells}

    def _check_function(self, function: FunctionType) -> None:
        if is_trusted(function.__globals__.get("__name__")) and function.__name__ != "__new__":
            return  # Only a named tuple's defaults are often replaced.
        self.cells(function)
        for name in ("__code__", "__defaults__", "__kwdefaults__"):
            if getattr(function, name) is not None:
                self.check(f"{function.__name__}.{name}", getattr, function, name)
        for name in function.__kwdefaults__ or ():
            self.check(f"the default of {name}", entry, function.__kwdefaults__, name)
