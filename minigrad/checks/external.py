"""Code that is not minigrad's. Only its results and its gradients can be seen."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from minigrad.checks.function import EPSILON, Fn, Function, Point
from minigrad.engine import Array, to_array
from minigrad.frontend import Tree, branches, leaves, map_leaves, with_leaves


class ExternalFunction(Function):
    widens = True  # its variables come in float64, whatever the caller's dtypes were

    def choose_precision(self) -> None:
        """Float64, unless it runs only in the caller's dtypes, as with float32 constants it may."""
        for self.widens in (True, False):
            with suppress(Exception):
                self.gradients(self.point, [np.ones(y.shape) for y in self.outputs(self.point)])
                return
        self.widens, self.epsilon = True, EPSILON  # the check will meet the error, and report it

    def note_dtype(self, dtype: Any, finfo: Callable[[Any], Any]) -> None:
        if "complex" in str(dtype):
            raise TypeError("gradcheck: a result is complex. Return its real and imaginary parts.")
        self.epsilon = max(self.epsilon, float(finfo(dtype).eps))


class NumpyPair(ExternalFunction):
    """`fn(*args)` and `backward(grad, *args)`. Each call gets copies, which it may write to."""

    def __init__(self, fn: Fn, backward: Fn, args: Tree, names: list[str]) -> None:
        self.fn, self.backward, self.args = fn, backward, map_leaves(_as_array, args)
        self.leaves, self.leaf_names = leaves(self.args), names
        floats = [k for k, x in enumerate(self.leaves) if _is_float(x)]
        self.select([k for k in floats if isinstance(self.leaves[k], np.ndarray)] or floats)
        self.choose_precision()
        with suppress(Exception):  # the check will meet the error, and report it
            grads = self.run_backward(self.point, list(map(np.ones_like, self.outputs(self.point))))
            self.select([k for k in floats if grads[k] is not None])

    def select(self, positions: list[int]) -> None:
        self.positions, self.names = positions, [self.leaf_names[k] for k in positions]
        self.point = [np.array(self.leaves[k], np.float64) for k in positions]

    def arguments(self, point: Point) -> Tree:
        values, moved = [], dict(zip(self.positions, point))
        for k, x in enumerate(self.leaves):
            if isinstance(x, np.ndarray):
                x = moved.get(k, x).astype(np.float64 if self.widens and _is_float(x) else x.dtype)
            elif k in moved:
                x = float(moved[k])
            values.append(x)
        return with_leaves(self.args, values)

    def to_float64(self, value: Any) -> Array:
        array = np.asarray(_as_array(value))
        if array.dtype.kind in "fc":
            self.note_dtype(array.dtype, np.finfo)
        return array.astype(np.float64, casting="same_kind")

    def outputs(self, point: Point) -> list[Array]:
        results = map(_as_array, leaves(self.fn(*self.arguments(point))))
        return [self.to_float64(y) for y in results if _is_float(y)]

    def run_backward(self, point: Point, upstream: Point) -> list[Any]:
        """What `backward` gives for each leaf of the arguments."""
        # Forward runs first, as it may leave a cache for backward.
        out, seeds = map_leaves(_as_array, self.fn(*self.arguments(point))), iter(upstream)
        dtype = np.float64 if self.widens else None
        floats = map_leaves(lambda y: y if _is_float(y) else None, out)
        grad = map_leaves(lambda y: next(seeds).astype(dtype or np.result_type(y)), floats)
        grads = self.backward(grad, *self.arguments(point))
        is_tuple = isinstance(grads, (tuple, list))
        if len(self.args) == 1 and not (is_tuple and _is_wrapped(grads, self.args[0])):
            grads = (grads,)
        elif not is_tuple and len(self.positions) == 1:  # the other inputs are labels, or the like
            return [grads if k in self.positions else None for k in range(len(self.leaves))]
        return list(_match(self.args, grads))

    def gradients(self, point: Point, upstream: Point) -> list[Array]:
        grads, found = self.run_backward(point, upstream), []
        for name, x, grad in zip(self.leaf_names, self.leaves, grads):
            if not _is_float(x) and grad is not None and np.any(grad):
                raise TypeError(
                    f"it returned a gradient for {name!r}, which does not hold floats. "
                    "Pass that input as floats, or return None for it."
                )
        for name, x, k in zip(self.names, point, self.positions):
            found.append(np.zeros(x.shape) if grads[k] is None else self.to_float64(grads[k]))
            if (shape := found[-1].shape) != x.shape:
                hint = " If forward broadcasts it, sum the gradient over the broadcast axes."
                raise ValueError(
                    f"it returned shape {shape} for {name!r}, but that input has shape {x.shape}."
                    + (hint if found[-1].size > x.size else "")
                )
        return found


def _is_wrapped(grads: Sequence[Any], only_input: Tree) -> bool:
    """Whether `grads` is `(gradient,)`, and not the bare gradient of a list of one array."""
    return branches(only_input) is None or (len(grads) == 1 and branches(grads[0]) is not None)


def _match(args: Tree, grads: Tree) -> Iterator[Any]:
    """The gradient of each leaf of `args`. None may stand for a whole branch."""
    if (own := branches(args)) is None:
        yield from [] if args is None else [grads]
        return
    given = dict.fromkeys(own) if grads is None else branches(grads)
    if given is None or set(given) != set(own):
        count = "a single one" if given is None else len(given)
        wanted = f"each of {list(own)}" if own is args else f"each of {len(own)} inputs"
        raise TypeError(f"it must return a gradient or None for {wanted}, but returned {count}.")
    for key in own:
        yield from _match(own[key], given[key])


def _as_array(value: Any) -> Any:
    """A plain array in place of any library's tensor. Other things are left as they are."""
    if not hasattr(value, "__array__") or isinstance(value, (type, np.integer, np.bool_)):
        return value
    return to_array("gradcheck", value.detach() if hasattr(value, "detach") else value, copy=None)


def _is_float(value: Any) -> bool:
    """Complex numbers count, so that they are refused and not passed over."""
    return isinstance(value, (float, complex, np.ndarray)) and np.result_type(value).kind in "fc"
