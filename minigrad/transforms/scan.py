"""`mg.scan`: a loop that is staged only once, however long it is."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from minigrad.engine import Size, Tensor, as_tensor, is_open, same, same_shape
from minigrad.frontend import Tree, branches, leaves, map_leaves, recovering, require, with_leaves
from minigrad.transforms.scan_op import run_turns

__all__ = ["scan"]


@recovering
def scan(
    fn: Callable[[Any, Any], tuple[Tree, Tree]],
    init: Tree,
    xs: Tree = None,
    length: Size | None = None,
    reverse: bool = False,
) -> tuple[Any, Any]:
    """Run `carry, y = fn(carry, x)` for each `x` along axis 0 of `xs`: the last carry, and all `y`.

    Carries, `xs` and `y` may be nested, or None. Without `xs` it takes `length` turns.

    >>> mg.scan(lambda total, x: (total + x, total), 0.0, mg.Tensor([1.0, 2.0, 3.0]))
    (Tensor(6.), Tensor([0., 1., 3.]))
    """
    if not callable(fn):
        raise TypeError(f"scan: expected a function or a Module, got a {type(fn).__name__}.")
    xs = map_leaves(as_tensor, xs)
    length = _length(leaves(xs), length)
    floats = [x.dtype for x in leaves((init, xs)) if getattr(x, "dtype", np.dtype(int)).kind == "f"]
    dtype = np.result_type(*floats, 0.0)  # as in NumPy, a Python float takes that of the arrays
    init = map_leaves(lambda x: as_tensor(dtype.type(x) if type(x) is float else x), init)
    first: list[Tree] = []  # the shapes and dtypes of the first y

    def turn(carries: list[Tensor], slices: list[Tensor]) -> list[Tensor]:
        result = fn(with_leaves(init, carries), with_leaves(xs, slices))
        if not isinstance(result, (tuple, list)) or len(result) != 2:
            got = _outline(result)
            raise TypeError(f"scan: fn must return (carry, y), got {got}. y may be None.")
        y = map_leaves(as_tensor, result[1])
        first[:] = first or [map_leaves(lambda x: x, y)]
        return [*_like("carry", init, result[0]), *_like("y", first[0], y)]

    results = run_turns(turn, leaves(init), leaves(xs), length, bool(reverse), source=fn)
    return with_leaves((init, first[0]), results)  # type: ignore[no-any-return]


def _length(xs: list[Tensor], length: Size | None) -> Size:
    if any(x.ndim == 0 for x in xs):
        raise ValueError("scan: xs holds a single number. Pass a list of numbers as an array.")
    given = [] if length is None else [length if is_open(length) else operator.index(length)]
    lengths = [*given, *(x.shape[0] for x in xs)]
    if not lengths or not all(same(n, lengths[0]) for n in lengths):
        raise ValueError(f"scan: expected one length, from xs or from length=, got {lengths}.")
    require("scan", is_open(lengths[0]) or lengths[0] >= 0, "the length", "at least 0", length)
    return min(lengths, key=is_open)


def _like(name: str, old: Tree, new: Tree) -> list[Tensor]:
    """The leaves of `new`, which must have the nesting, shapes and dtypes of `old`."""
    own, given = branches(old), branches(new)
    if own is not None and given is not None and set(own) == set(given):
        return [x for key in own for x in _like(f"{name}[{key!r}]", own[key], given[key])]
    if old is None and new is None:
        return []
    if isinstance(old, Tensor) and given is None and new is not None:
        is_weak = type(new) in (int, float) and np.result_type(old.dtype, new) == old.dtype
        new = as_tensor(old.dtype.type(new) if is_weak else new)
        if new.dtype == old.dtype and same_shape(new.shape, old.shape):
            return [new]
    change = f"{_outline(old)} became {_outline(new)}"
    raise TypeError(f"scan: {name} must be alike at every turn, but {change}.")


def _outline(tree: Tree) -> str:
    def outline(x: Any) -> str:
        return f"{x.dtype} {x.shape}" if isinstance(x, Tensor) else type(x).__name__

    return str(map_leaves(outline, tree))
