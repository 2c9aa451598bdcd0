"""Nested arguments and results: tuples, lists, dicts and dataclasses."""

import copy
import dataclasses
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from numpy import ndarray

from minigrad.engine import Spec, Tensor

Tree = Any


def branches(tree: Tree) -> Mapping[Any, Tree] | None:
    """What a container holds, by key, position or field. A leaf gives None."""
    if tree is None or isinstance(tree, (Tensor, Spec, ndarray)):  # The checks below are slow.
        return None
    if isinstance(tree, (tuple, list)):
        return dict(enumerate(tree))
    if dataclasses.is_dataclass(tree) and not isinstance(tree, type):
        return {field.name: getattr(tree, field.name, None) for field in dataclasses.fields(tree)}
    return tree if isinstance(tree, Mapping) else None


def map_leaves(function: Callable[..., Any], tree: Tree, *others: Tree) -> Tree:
    """`tree` with `function` applied to each leaf and its matches in `others`. None stays None.

    >>> map_leaves(max, {"a": (1, 5), "b": None}, {"a": [2, 3], "b": None})
    {'a': (2, 5), 'b': None}
    """
    own = branches(tree)
    if own is None:
        return None if tree is None else function(tree, *others)
    matches = []
    for other in others:
        if (match := branches(other)) is None or set(match) != set(own):
            raise ValueError(f"Expected a {type(tree).__name__} like {tree!r}, got {other!r}.")
        matches.append(match)
    items = {key: map_leaves(function, own[key], *(m[key] for m in matches)) for key in own}
    if isinstance(tree, (tuple, list)):
        return getattr(type(tree), "_make", type(tree))(items.values())  # a named tuple has `_make`
    if own is tree:
        return items
    changed = copy.copy(tree)
    for name, value in items.items():
        object.__setattr__(changed, name, value)  # it may be frozen
    return changed


def leaves(tree: Tree) -> list[Any]:
    own = branches(tree)
    if own is None:
        return [] if tree is None else [tree]
    return [leaf for branch in own.values() for leaf in leaves(branch)]


def with_leaves(tree: Tree, values: Iterable[Any]) -> Tree:
    """`tree` with these in place of its leaves."""
    remaining = iter(values)
    return map_leaves(lambda _: next(remaining), tree)


def tensors_in(tree: Tree) -> list[Tensor]:
    return [leaf for leaf in leaves(tree) if isinstance(leaf, Tensor)]


def named_leaves(name: str, tree: Tree, form: str) -> list[tuple[str, Any]]:
    """Each leaf with a name. `form`, such as "{}[{!r}]", joins a name and the key of a branch."""
    if (own := branches(tree)) is None:
        return [] if tree is None else [(name, tree)]
    return [leaf for key in own for leaf in named_leaves(form.format(name, key), own[key], form)]
