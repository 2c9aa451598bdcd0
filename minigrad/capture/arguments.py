"""A call's arguments, as the Tensors that are inputs and a key for all the rest."""

import dataclasses
import enum
from collections import defaultdict
from collections.abc import Callable, Iterator
from types import FunctionType, MethodType
from typing import Any

import numpy as np

from minigrad.capture.native import native_base
from minigrad.engine import Tensor, as_constant, held_array, make_leaf, needs_grad, to_host, wrap
from minigrad.frontend.tree import Tree, branches, leaves, map_leaves

# Values that cannot change, and so are compared by content.
PLAIN = (type(None), int, float, complex, str, bytes, range, slice, type(...), frozenset)
PLAIN += (np.generic, np.dtype, enum.Enum)  # type: ignore[assignment]


def content(value: Any) -> Any:
    """Of a plain value. Unlike `==`, it tells 1 from 1.0 and 0.0 from -0.0, and NaN is itself."""
    is_inexact = isinstance(value, (float, complex, slice, np.generic))
    return type(value), repr(value) if is_inexact else value


def is_constant(x: Any) -> bool:
    """Whether nothing about it can change."""
    kind = type(x)
    if kind in (tuple, frozenset, slice):
        return all(map(is_constant, (x.start, x.stop, x.step) if kind is slice else x))
    has_fields = kind is np.void or (issubclass(kind, np.dtype) and x.names)
    return issubclass(kind, PLAIN) and native_base(kind) is kind and not has_fields


def may_hold_weakly(x: object) -> bool:
    is_instance = native_base(type(x)) is object and hasattr(type(x), "__weakref__")
    return type(x) is FunctionType or (is_instance and not isinstance(x, Tensor))


def is_input(value: Any) -> bool:
    is_array = type(value) in (np.ndarray, np.memmap)
    return value.dtype.kind in "biuf" if is_array else isinstance(value, Tensor)


def has_extras(container: Any) -> bool:
    """Whether it has attributes besides its items or fields."""
    attributes = getattr(container, "__dict__", ())
    return any((own := branches(container)) is None or name not in own for name in attributes)


def parts(value: Any) -> Any:
    """What an argument nests. A container that holds more than data counts as one object."""
    if type(value) in (tuple, list, dict):
        return branches(value)
    if dataclasses.is_dataclass(value) and not callable(value):
        is_data = all(is_input(x) or isinstance(x, PLAIN) for x in leaves(value))
    else:
        is_data = isinstance(value, (tuple, list, dict))
    return branches(value) if is_data and not has_extras(value) else None


class Arguments:
    def __init__(self, *trees: Tree) -> None:
        self.tensors: list[Tensor] = []
        self.layout: list[Any] = []  # the nesting, and what is known of each Tensor
        self.values: list[Any] = []  # the other leaves
        self.objects: list[Any] = []  # those of them that are known by identity; classes and keys
        self.wrapped: dict[int, tuple[Any, Tensor]] = {}  # each NumPy array, by its id
        self.copies: dict[int, Any] = {}
        self.trees = trees
        for tree in trees:
            self.add(tree)

    def add(self, x: Tree) -> None:
        if isinstance(x, Tensor):
            array, is_variable = held_array(x), needs_grad(x)
            self.tensors.append(x)
            is_leaf, kind = is_variable and x.is_leaf, type(x)
            self.layout.append((kind, type(array), array.shape, array.dtype, is_variable, is_leaf))
        elif isinstance(x, PLAIN) and is_constant(x):
            self.layout.append(None)
            self.values.append(content(x))
        elif is_input(x):
            self.layout.append(np.ndarray)
            self.add(self.wrapped.setdefault(id(x), (x, as_constant(wrap(x))))[1])
        elif (nested := parts(x)) is not None:
            self.layout.append((type(x), *map(content, nested)))
            self.objects += (type(x), *nested)
            for each in nested.values():
                self.add(each)
            if isinstance(x, defaultdict):
                self.add(x.default_factory)
        else:
            self.layout.append(None)
            self.values.append((id(x.__self__), x.__func__) if type(x) is MethodType else id(x))
            self.objects.append(x)

    def identified(self) -> list[Any]:
        """The objects whose ids are part of the key."""
        return [x.__self__ if type(x) is MethodType else x for x in self.objects]

    def weakly_held(self) -> list[Any]:
        """Those objects, such as models, that a program is not to keep alive."""
        return [*{id(x): x for x in self.identified() if may_hold_weakly(x)}.values()]

    def as_tensors(self, tree: Tree) -> Tree:
        """With Tensors for its NumPy arrays. They hold copies, as records may outlive the call."""
        for key, (array, tensor) in self.wrapped.items():
            self.copies[key] = np.array(array)
            make_leaf(tensor, self.copies[key], requires_grad=False)
        return self._replaced(tree)

    def _replaced(self, tree: Tree) -> Tree:
        """What holds no array stays the very object that it is."""
        if id(tree) in self.wrapped:
            return self.wrapped[id(tree)][1]
        if parts(tree) is None or not any(id(leaf) in self.wrapped for leaf in leaves(tree)):
            return tree
        if type(tree) in (tuple, dict):
            own = {key: self._replaced(part) for key, part in parts(tree).items()}
            return own if type(tree) is dict else tuple(own.values())
        return map_leaves(self._replaced, tree)

    def call(self, fn: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        """A plain call, on the Tensors that a staged one would get."""
        args, kwargs = self.as_tensors((args, kwargs)) if self.wrapped else (args, kwargs)
        result = fn(*args, **kwargs)
        self.write_back()
        return result

    def write_back(self) -> None:
        """Pass on to the caller's NumPy arrays what the function wrote to their Tensors."""
        for key, (array, tensor) in self.wrapped.items():
            if held_array(tensor) is not self.copies.get(key, array):
                array[...] = to_host(held_array(tensor))


def containers(tree: Tree, split: Callable[[Tree], Any] = parts) -> Iterator[Tree]:
    if (nested := split(tree)) is not None:
        yield tree
        for each in nested.values():
            yield from containers(each, split)


def fingerprint(tree: Tree) -> Any:
    """What differs after a list, a dict or a dataclass in `tree` has been changed."""
    found = Arguments(tree)
    return [list(parts(x)) for x in containers(tree)], found.values, [*map(id, found.tensors)]
