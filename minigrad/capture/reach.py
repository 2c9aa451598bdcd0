"""Reach: which places matter, given what a call does to the old objects that it meets.

While it only takes attributes and items from one, just those places are checked. Once an object is
handed to code that cannot be followed it has *escaped*. Then all its contents are checked, and so
are the attributes that are asked of objects whose origin is unknown, as in `make_config().rate`.
"""

import importlib.util
import operator
import re
import sys
from collections import defaultdict, deque
from collections.abc import Callable, Iterable
from functools import partial
from types import BuiltinMethodType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any, Literal

import numpy as np

from minigrad.autograd.tensor import Tensor
from minigrad.capture import attributes, checks
from minigrad.capture.arguments import Arguments, is_constant
from minigrad.capture.attributes import NAMESPACES, is_public, own_attributes
from minigrad.capture.checks import MISSING, class_attribute, entry, function_of
from minigrad.capture.contents import check_contents
from minigrad.capture.native import REFLECTING, is_trusted, native_base
from minigrad.capture.places import UNKNOWN, Places, shape_and_dtype
from minigrad.transforms.sandbox import Rollback

# Something is shown; changes when it is used; is too large to check; or may have hidden state.
Finding = Literal["output", "change", "large", "unknown"]
_VOLATILE = ("__subclasses__", "cache_info")  # They tell of state that no check reads.


class Reach(Places):
    """It tells `report` of what no check can cover."""

    def __init__(self, rollback: Rollback, report: Callable[[Finding, str], None]) -> None:
        super().__init__(rollback)
        self.report = report
        self.seconds = defaultdict[str, float](float)  # to check each large object, roughly
        self.names = {"__array_interface__"}  # the attributes that are asked of unknown objects
        self.reflects = False  # whether those may be asked for any attribute at all
        self.arguments: list[Tensor] = []
        self.read_directly: set[str] = set()  # attributes, perhaps of old Tensors or optimisers
        self.escaped, self._reflected = set[int](), set[int]()
        self._with_attributes: list[object] = []  # of those that have escaped
        self._queue: deque[object] = deque()

    def start_from(self, fn: Callable[..., Any], given: Arguments) -> None:
        """Before a call. Its Tensors differ from call to call, but what they carry is checked."""
        self.arguments = given.tensors
        self.old.update({id(x): (x, "an argument") for x in given.tensors})
        self.hold_weakly(*given.identified())
        for x in given.objects:
            self.follow(x, type(x).__name__.lower())
        self.follow(fn, getattr(fn, "__name__", "model"))
        self.escape(Tensor, *given.tensors)

    # Each of these checks one place. A load gives what it holds now, or else UNKNOWN.

    def global_name(self, namespace: dict[str, Any], builtins: dict[str, Any], name: str) -> Any:
        self.check(name, entry, namespace, name)
        if name in namespace:
            return namespace[name]
        self.check(name, entry, builtins, name)
        return builtins.get(name, UNKNOWN)

    def item(self, container: Any, key: Any) -> Any:
        kind, is_old = type(container), self.is_old(container)
        if kind is dict and is_constant(key) and type(key) is not slice:
            if is_old:
                self.check(f"{self.path(container)}[{key!r}]", entry, container, key)
            return container.get(key, UNKNOWN)
        if kind in (list, tuple) and type(key) is int and -len(container) <= key < len(container):
            if kind is list and is_old:
                self.length(container)
                index = key % len(container)
                self.check(f"{self.path(container)}[{index}]", operator.getitem, container, index)
            return container[key]
        return self.escape(container, key)

    def length(self, x: Any) -> None:
        if type(x) not in (tuple, list, dict, set, deque, np.ndarray):
            self.escape(x)
        elif self.is_old(x) and type(x) is np.ndarray:
            self.attribute(x, "shape")
        elif self.is_old(x):
            self.check(f"len({self.path(x)})", checks.length, x)

    def attribute(self, owner: Any, name: str) -> Any:
        kind, is_old = type(owner), self.is_old(owner)
        if kind is dict and name == "get":  # as good as an item, if it is called
            return owner.get
        if kind is np.ndarray and name in ("shape", "ndim", "size", "dtype"):
            if is_old:
                self.check(f"{self.path(owner)}.{name}", checks.summary, owner, shape_and_dtype)
            return getattr(owner, name)
        self._check_reflection(owner, name)
        is_staged = issubclass(kind, Tensor) and name != "name" and hasattr(Tensor, name)
        if is_old and native_base(kind) in NAMESPACES and not is_staged and name != "__dict__":
            return self._check_attribute(owner, name)
        return self._escape_with_attribute(owner, name, is_staged)

    def module(self, name: str, package: str | None, level: int) -> None:
        """An `import` statement. One that has to load the module has done more than read."""
        name = importlib.util.resolve_name("." * level + name, package).rstrip(".")
        for each in (name, name.partition(".")[0]):
            if each in sys.modules:
                self.escape(self.check(each, entry, sys.modules, each))
            else:
                self.report("change", f"the import of {each}")

    def class_of(self, x: Any) -> None:
        """A class may be assigned, like any attribute."""
        if self.is_old(x) and native_base(type(x)) is object and not issubclass(type(x), Tensor):
            self.check(f"the class of {self.path(x)}", getattr, x, "__class__")

    def _check_reflection(self, owner: Any, name: str) -> None:
        """Some attributes lead to others, which no instruction names."""
        if name in _VOLATILE or (type(owner) is np.ndarray and name in ("base", "flags")):
            self.report("unknown", f"the attribute {name}")
        elif name == "__get__" or (name in ("format", "format_map") and _may_name_fields(owner)):
            self.reflect(UNKNOWN)  # It is their arguments that they read.
        elif name in REFLECTING and name.startswith("__"):
            self.reflect(owner)

    def _check_attribute(self, owner: Any, name: str) -> Any:
        path = f"{self.path(owner)}.{name}"
        if type(owner) is ModuleType and is_trusted(owner.__name__):
            getattr(owner, name, None)  # It may load on first use, which is no change.
        if attributes.runs_code(owner, name):  # which is watched, and has to stay the same
            for kind in (type(owner), owner) if isinstance(owner, type) else (type(owner),):
                self.escape(self.check(path, class_attribute, kind, name))
            if type(own := own_attributes(owner)) is dict:
                self.escape(self.check(path, entry, own, name))
            return self.escape(owner)
        value = getattr(owner, name, MISSING)
        if classes := attributes.possible_holders(owner, name, value):
            self.class_of(owner)
            for each in (owner, *classes):
                self.check(path, checks.own_attribute, each, name)
            self.check(path, checks.inherited, owner, name)
        elif value is getattr(owner, name, MISSING) or is_constant(value):
            self.check(path, getattr, owner, name)
        elif type(value) is MethodType:
            self.check(path, function_of, owner, name)
        else:  # a method in C, or something else that is made anew at each look
            return self.escape(owner)
        return UNKNOWN if value is MISSING else value

    # Escapes

    def escape(self, *objects: object) -> Any:
        """Code that cannot be followed gets these. What it makes of them is UNKNOWN."""
        is_at_work = bool(self._queue)
        self._queue += objects
        while self._queue and not is_at_work:  # Recursion might go too deep.
            self._escape(self._queue[0])
            self._queue.popleft()
        return UNKNOWN

    def follow(self, x: object, path: str) -> None:
        """`x` is old, and escapes."""
        self.meet(x, path)
        self.escape(x)

    def _escape_with_attribute(self, owner: Any, name: str, is_staged: bool) -> Any:
        """No one place gives the attribute, so it is checked on each object that `owner` may be."""
        if owner is UNKNOWN and name not in self.read_directly:
            self.names.discard(name)  # so that it is asked anew below, of optimisers too
        if is_staged or owner is UNKNOWN:
            self.read_directly.add(name)
        if not (is_staged or type(owner) in (Tensor, np.ndarray, list, dict) or is_constant(owner)):
            self.ask_all([name])
        return self.escape(owner)

    def _escape(self, x: Any) -> None:
        if self.is_old(x):
            if id(x) not in self.escaped:
                self.escaped.add(id(x))
                self.old.setdefault(id(x), (x, self.path(x)))
                if check_contents(self, x):
                    self._check_attributes(x)
        elif type(x) is tuple:  # Other new containers hold only what has escaped already.
            self.escape(*x)
        elif type(x) is BuiltinMethodType and type(x.__self__) is not ModuleType:
            self.escape(x.__self__)
        elif type(x) is MethodType:  # If it is watched, it will tell what it does with its object.
            is_watched = type(x.__func__) is FunctionType and not is_trusted(x.__func__.__module__)
            self.escape(x.__func__, None if is_watched else x.__self__)

    def _check_attributes(self, x: Any) -> None:
        own, is_read, names = own_attributes(x), attributes.read_unwatched(x), self.names
        if not isinstance(x, Tensor) and (own or type(x) is not FunctionType):
            self._check_names(x, lambda name: name in names or is_read(name) or callable(own[name]))
        if isinstance(x, type):
            self._check_methods(x)
            if is_trusted(x.__module__):
                return
        self._with_attributes.append(x)
        self.class_of(x)
        self.escape(type(x), own.get("__getattr__"))
        self._ask(x, lambda name: name in names or is_read(name))
        if self.reflects or isinstance(x, SimpleNamespace):  # whose `==` and `repr` read them all
            self.reflect(x)

    def _check_names(self, x: Any, matters: Callable[[str], bool]) -> None:
        own, kind = own_attributes(x), x if isinstance(x, type) else None
        key = {*own, *attributes.hidden_names(x)}, matters, kind
        self.check(f"the attributes of {self.path(x)}", checks.new_names, own, key)

    def _check_methods(self, kind: type) -> None:
        """A method can be called without being named, as by `+`, so each is checked if it runs."""
        self.escape(self.check(f"the bases of {kind.__name__}", getattr, kind, "__bases__"))
        for name, member in [*vars(kind).items()]:
            if is_trusted(kind.__module__) and name[0] == "_" != name[1]:
                continue  # Nobody else is to replace it.
            function = member.__func__ if type(member) in (staticmethod, classmethod) else member
            if type(function) is FunctionType:
                self.when_run(function, partial(self._check_attribute, kind, name))
            elif callable(member) and (name[:2] == "__" or name == "forward"):
                self.escape(self._check_attribute(kind, name))

    def _ask(self, x: Any, is_wanted: Callable[[str], bool]) -> None:
        for name in filter(is_wanted, attributes.attribute_names(x, self.read_directly)):
            self.escape(self._check_attribute(x, name))

    def ask_all(self, names: Iterable[str]) -> None:
        """These attributes are asked of an object that may be any of those that have escaped."""
        if new := set(names) - self.names:
            self.names |= new
            for x in [*self._with_attributes]:
                self._ask(x, new.__contains__)

    def reflect(self, x: Any) -> Any:
        """Any attribute of `x` may be read or written, as by `getattr` with a computed name."""
        if x is UNKNOWN and not self.reflects:
            self.reflects = True
            for each in [*self._with_attributes]:
                self.reflect(each)
        elif self.reflects and type(x) is ModuleType:  # From one, every other could be reached.
            self.report("unknown", f"a computed attribute of {x.__name__}")
        elif self.is_old(x) and id(x) not in self._reflected:
            self._reflected.add(id(x))
            self.read_directly |= attributes.hidden_names(x)
            self.escape(x)
            for each in (x, *(x if isinstance(x, type) else type(x)).__mro__):
                is_class = isinstance(each, type)
                if not is_class or not (is_trusted(each.__module__) or each is native_base(each)):
                    self._check_names(each, is_public)
                    self._ask(each, is_public)
        return UNKNOWN


def _may_name_fields(template: object) -> bool:
    """As "{0.rate}" does."""
    has_field = type(template) is str and re.search(r"{[^:}]*\.", template)
    return template is UNKNOWN or bool(has_field)
