"""The checks on what an escaped object holds besides its attributes, for each kind of object."""

from __future__ import annotations

import array
import gc
import operator
import pickle
import random
import weakref
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextvars import ContextVar
from functools import partial
from types import CellType, FunctionType, ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

from minigrad.capture import checks, native
from minigrad.capture.arguments import is_constant
from minigrad.capture.attributes import NAMESPACES, is_public, own_attributes
from minigrad.capture.checks import MISSING, PLACES, Check, Unwatched, summary
from minigrad.capture.closed import is_closed
from minigrad.capture.native import is_library, name_of, native_base
from minigrad.capture.places import UNKNOWN
from minigrad.engine import Op, Tensor
from minigrad.frontend import UserOp
from minigrad.nn.module import HOOKS, Module
from minigrad.optim.optimizer import Optimizer, rule_inputs
from minigrad.transforms.graph import Value
from minigrad.transforms.sandbox import items_in, saved_contents

if TYPE_CHECKING:
    from minigrad.capture.reach import Reach

Action = Callable[[], object]
SECONDS_PER_CHECK, SECONDS_PER_BYTE = 25e-9, 0.1e-9
MOST_SECONDS = 0.01  # for the checks on one object. Beyond that they are not even made.
_GENERATORS = (np.random.Generator, np.random.RandomState, np.random.BitGenerator, random.Random)
_OF_CONTENTS = (checks.length, checks.keys, checks.items)
_WITH_STATE = (*_GENERATORS, np.random.SeedSequence, np.dtype)  # A dtype's fields can be renamed.


def check_contents(reach: Reach, x: Any) -> bool:
    """Tells whether its attributes need checks too."""
    kind, path = type(x), reach.path(x)
    base = native_base(kind)
    if native.is_reflecting(x):
        reach.reflect(UNKNOWN)
    if native.is_terminal(x):
        reach.report("output", path)
    elif issubclass(kind, type):
        if not native.is_pure(native_base(x)) and not issubclass(x, BaseException):
            reach.report("unknown", name_of(native_base(x)))
        return x is not native_base(x)
    elif issubclass(kind, Value):  # a stand-in outside a Tensor, as in an optimiser's state
        reach.report("unknown", f"{path}, which the step has changed")
    elif issubclass(kind, Unwatched):
        reach.follow(x.__wrapped__, path)
    elif base in NAMESPACES:
        return _check_ours(reach, x, path)
    else:
        _check_native(reach, x, path)
        return kind is not base or any(map(is_public, own_attributes(x)))
    return False


def _check_ours(reach: Reach, x: Any, path: str) -> bool:
    """What minigrad's own code will read of an object."""
    if type(x) is FunctionType and native.is_trusted(x.__globals__.get("__name__")):
        for name, held in zip(x.__code__.co_freevars, checks.cell_values(x)):  # as of `mg.grad(f)`
            reach.follow(held, name)
        reach.follow(x.__defaults__, path)
        return any(map(is_public, vars(x)))
    if issubclass(type(x), Module):  # Its class gives these until they are first set.
        reach.escape(reach.attribute(x, "training"), reach.attribute(x, HOOKS))
    elif issubclass(type(x), Optimizer):
        _check_optimizer(reach, x, path)
    return not issubclass(type(x), Op) or issubclass(type(x), UserOp)


def _check_optimizer(reach: Reach, optimizer: Optimizer, path: str) -> None:
    """Its numbers and state are inputs of the program, unless watched code reads them too."""
    inputs, groups = rule_inputs(optimizer), reach.attribute(optimizer, "param_groups")
    if (read_rules := inputs.read_rules) is not None:
        reach.check(f"the switches of {path}", summary, read_rules, lambda read: read())
    reach.check(f"{path}.state", getattr, optimizer, "state", lasts=False)
    for index in range(len(groups)):
        group = reach.item(groups, index)
        reach.escape(reach.item(group, "params"))
        for key in group:
            place = f"{reach.path(group)}[{key!r}]"
            reach.check(place, checks.entry, group, key, lasts=False)
            if key in inputs.switches:
                reach.check(place, checks.is_on, group, key)


def _check_native(reach: Reach, x: Any, path: str) -> None:
    kind, base = type(x), native_base(type(x))
    if issubclass(kind, (dict, list, deque, set)):
        _check_container(reach, x, path)
    elif issubclass(kind, tuple):
        reach.escape(*tuple.__iter__(x))
    elif issubclass(kind, (np.ndarray, np.void, bytearray, array.array, memoryview)):
        _check_array(reach, x, path)
    elif issubclass(kind, _WITH_STATE) and not issubclass(kind, random.SystemRandom):
        reach.check(f"the state of {path}", summary, x, pickle.dumps)
    elif kind is CellType:
        reach.escape(reach.check(path, getattr, x, "cell_contents"))
    elif kind is ContextVar:  # One of its parts is its default.
        reach.follow((reach.check(path, ContextVar.get, x, MISSING), *_parts(x)), path)
    elif base is weakref.ref:
        reach.check(path, summary, x, lambda reference: id(reference()))
        reach.hold_weakly(x())
        reach.follow(x(), path)
    elif issubclass(base, Iterator):
        reach.report("change", path)
    elif callable(x) and native.is_output(*name_of(x).rsplit(".", 1)):
        reach.report("output", path)
    elif not native.is_pure(x) or kind in weakref.ProxyTypes:
        reach.report("unknown", name_of(x) if callable(x) else f"{path}, a {name_of(x)}")
    elif hasattr(kind, "cache_info") and x.cache_info().maxsize:
        _check_lru_cache(reach, x, path)
    else:  # It only refers to other things, as a method, a partial or a property does.
        for part in _parts(x):
            reach.follow(part, path)


def _check_lru_cache(reach: Reach, x: Any, path: str) -> None:
    """The entries of its table are linked in C, so a new one is undone by emptying it."""
    *_, table, _ = (part for part in gc.get_referents(x) if type(part) is dict)
    before = Check(path, checks.cached, x, table, reach.check(path, checks.cached, x, table))
    reach.rollback.on_exit(x, lambda: before.holds() or x.cache_clear())
    reach.follow(tuple(part for part in _parts(x) if part is not table), path)


def _parts(x: Any) -> list[Any]:
    if hasattr(x, "__code__") or type(x) is np.ufunc:  # compiled by Cython, or a ufunc
        is_global_draw = name_of(x).startswith("numpy.random") and x.__name__ != "default_rng"
        owner = np.random.random.__self__ if is_global_draw else None  # type: ignore[attr-defined]
        return [getattr(x, "__self__", owner), *filter(callable, gc.get_referents(x))]
    parts = [*gc.get_referents(x), getattr(x, "__wrapped__", None)]
    return [part for part in parts if type(part) is not ModuleType or not callable(x)]


def _check_container(reach: Reach, x: Any, path: str) -> None:
    contents = items_in(x)
    if not _can_afford(reach, path, len(contents) * SECONDS_PER_CHECK):
        return
    reach.rollback.save_contents(x)
    if isinstance(x, (defaultdict, deque)):
        name = "maxlen" if isinstance(x, deque) else "default_factory"
        reach.escape(reach.check(f"{path}.{name}", getattr, x, name))
    if isinstance(x, (set, deque)) or (len(x) > 64 and all(map(is_constant, contents))):
        reach.check(path, checks.items, x)
        reach.follow(tuple(contents), path)
    elif isinstance(x, list):
        reach.check(f"len({path})", checks.length, x)
        reach.escape(*(reach.check(f"{path}[{k}]", operator.getitem, x, k) for k in range(len(x))))
    else:
        read = checks.keys if contents else checks.length
        reach.follow(reach.check(path, read, x), f"a key of {path}")
        for key in [*dict.keys(x)]:
            label = "..." if isinstance(key, Tensor) else repr(key)
            reach.escape(reach.check(f"{path}[{label}]", checks.entry, x, key))


def _check_array(reach: Reach, x: Any, path: str) -> None:
    values = np.asarray(x)
    if values.dtype.hasobject and values.dtype != object:  # Its bytes only point to its contents.
        reach.report("unknown", f"{path}, an array of {values.dtype}")
    elif _can_afford(reach, path, values.nbytes * SECONDS_PER_BYTE):
        reach.check(path, summary, x, _bits)
        reach.follow(tuple(values.flat) if values.dtype == object else None, path)


def _can_afford(reach: Reach, path: str, seconds: float) -> bool:
    reach.seconds[path] += seconds
    if seconds > MOST_SECONDS:
        reach.report("large", path)
    return seconds <= MOST_SECONDS


def _bits(x: Any) -> Any:
    values = np.asarray(x)
    return values.shape, values.dtype, values.tobytes()


def can_be_undone(check: Check) -> bool:
    """Whether `rewind` puts back what it reads, or a Rollback, which also refills containers."""
    if check.read is not summary:
        return check.read in (*PLACES, *_OF_CONTENTS, checks.new_names, checks.cached)
    is_array = check.key is _bits and isinstance(check.holder, np.ndarray)
    is_numbers = is_array and not check.value[1].hasobject
    return is_numbers or isinstance(check.holder, _GENERATORS)


def reads_opaque_state(check: Check) -> bool:
    """Whether it reads state in C that can be compared but not put back, such as a bytearray's.

    This is not the opposite of `can_be_undone`. A check of a shape or of a method is neither, as
    it only reads what follows from other state.
    """
    if check.read is checks.cached:  # A cleared one fills again, but perhaps with other results.
        function = check.holder.__wrapped__
        return not (is_closed(function) or (hasattr(function, "__code__") and is_library(function)))
    is_state = check.read is ContextVar.get or check.key is _bits or check.key is pickle.dumps
    return is_state and not can_be_undone(check)


def rewind(made: Sequence[Check]) -> None:
    """Take back draws from generators, and writes into arrays and places."""
    for _, _, x, key, old in (c for c in reversed(made) if can_be_undone(c) and not c.holds()):
        if key is pickle.dumps:
            now, then = (getattr(each, "bit_generator", each) for each in (x, pickle.loads(old)))
            now.__setstate__(then.__getstate__())
        elif key is _bits and (values := np.asarray(x)).flags.writeable:  # or else it is a view
            values[...] = np.frombuffer(old[2], old[1]).reshape(old[0])
    do_all(check.restore for check in made)


def held_in(check: Check) -> Any:
    """The objects that `snapshot` would put back."""
    return (*items_in(check.holder),) if check.read in _OF_CONTENTS else check.now()


def snapshot(check: Check) -> Action:
    """What puts back all that it reads, as that is now."""
    if check.read in _OF_CONTENTS:
        return saved_contents(check.holder)
    return partial(rewind, [check.as_now()])


def do_all(actions: Iterable[Action]) -> None:
    for action in actions:
        action()
