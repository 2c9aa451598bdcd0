"""The function under check: arrays in, arrays out, and a backward pass. Anyone's code fits that."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

from minigrad.engine import AnyOp, Array, Record, Shape
from minigrad.frontend import Line

Fn = Callable[..., Any]
Point = list[Array]  # one float64 array per variable
EPSILON = float(np.finfo(np.float64).eps)
FLOAT32_EPSILON = float(np.finfo(np.float32).eps)


class Function(ABC):
    """A function of the variables that are checked, with every other argument held fixed."""

    names: list[str]  # of the variables
    point: Point  # their values, as the caller gave them
    output_names: Sequence[str] = ()  # if there are better ones than "out"
    epsilon = EPSILON  # of the narrowest dtype that it has returned

    # Unless it has a Trace of its own: from a point and each output's gradient, each variable's.
    gradients: Callable[[Point, Point], list[Array]]
    # For order > 1: the backward pass as a function of the variables and the upstream gradients.
    backward_pass: Callable[[Point], Function]

    @abstractmethod
    def outputs(self, point: Point) -> list[Array]:
        """The results that are floats."""

    def trace(self, point: Point) -> Trace:
        """Run it, so that the backward pass can follow."""
        return Trace(self, point, self.outputs(point))


class Call(NamedTuple):
    """One op call, with the arrays that it took and gave."""

    op: AnyOp
    record: Record
    inputs: list[Any]
    outputs: list[Array]
    needs: list[int]  # the inputs that depend on a variable
    line: Line


class Trace:
    """One run of a function. Its entries are numbered through all variables, and all outputs.

    This class sees the function from outside. RecordedTrace also sees the ops that it calls.
    """

    calls: Mapping[Record, Call] = {}  # the ops that the gradient passes through, if any are seen
    user_calls: Sequence[Call] = ()  # of ops made by `mg.op`, with a gradient or without
    has_hidden_rounding = True  # it runs code whose arithmetic cannot be watched
    cut = ""  # why part of the gradient is missing, if a layer means it to be

    def __init__(self, function: Function, point: Point, outputs: list[Array]) -> None:
        self.function, self.point, self.outputs = function, point, outputs
        self.x, self.values = flatten(point), flatten(outputs)
        self.epsilon = function.epsilon  # of the narrowest dtype that was seen
        # Calls that must agree to rule out random draws, which for few entries may agree by luck.
        self.repeats = 1 + 32 // max(self.x.size, 1)

    def vjp(self, weights: Array) -> tuple[Array, float]:
        """The gradient of `weights @ values`, and the rounding noise that was seen in that sum."""
        return flatten(self.function.gradients(self.point, unflatten(weights, self.outputs))), 0.0

    def backward_noise(self, weights: Array, rng: Generator) -> Array:
        """How much of that gradient may be lost where small terms are added to large ones."""
        return np.zeros(self.x.size)

    def gain(self, weights: Array) -> float:
        """How much an error of 1, made on the way, could move that sum."""
        return norm(weights)

    def values_at(self, x: Array) -> Array:
        """The function's values at other entries: NaN outside its domain."""
        try:
            values = flatten(self.function.outputs(unflatten(x, self.point)))
        except Exception:  # such as a matrix that is no longer positive definite
            values = np.zeros(0)
        return values if values.size == self.values.size else np.full(self.values.size, np.nan)

    def moved_to(self, x: Array) -> Trace:
        return self.function.trace(unflatten(x, self.point))

    def differentiated(self, rng: Generator) -> Trace:
        """A run of the backward pass. Checking its first derivative checks this one's second."""
        upstream = [random_weights(rng, y.shape) for y in self.outputs]
        derived, names = self.function.backward_pass(upstream), self.function.names
        derived.names, derived.output_names = [*names], [f"{name}.grad" for name in names]
        for _ in upstream:
            derived.names.append(unique_name("grad", derived.names))
        return derived.trace([*self.point, *upstream])

    def input_name(self, entry: int) -> str:
        return _entry_name(self.function.names, self.point, entry)

    def output_name(self, entry: int) -> str:
        numbered = [f"out{k}" for k in range(len(self.outputs))]
        names = self.function.output_names or (numbered if len(numbered) > 1 else ["out"])
        return _entry_name(names, self.outputs, entry)


def _entry_name(names: Sequence[str], arrays: list[Array], entry: int) -> str:
    for name, x in zip(names, arrays):
        if entry < x.size:
            return f"{name}{[int(i) for i in np.unravel_index(entry, x.shape)]}" if x.ndim else name
        entry -= x.size
    raise IndexError(entry)


def unique_name(name: str, taken: Any) -> str:
    return unique_name(name + "'", taken) if name in taken else name


def flatten(arrays: Sequence[Array]) -> Array:
    return np.concatenate([np.zeros(0), *(x.ravel() for x in arrays)], dtype=np.float64)


def unflatten(flat: Array, like: Sequence[Array]) -> list[Array]:
    """New float64 arrays, with the shapes and the memory layouts of `like`."""
    arrays, start = [np.empty_like(x, np.float64) for x in like], 0
    for array in arrays:
        array[...] = flat[start : start + array.size].reshape(array.shape)
        start += array.size
    return arrays


def random_weights(rng: Generator, shape: int | Shape) -> Array:
    """Weights of either sign, none so near zero that it would hide an entry."""
    draws = rng.integers(-(2**20), 2**20, shape) / 2**20  # few enough digits to be exact in float32
    return np.asarray(draws + np.copysign(0.5, draws))


def typical_size(x: Array) -> float:
    """The median size of the entries that have one, or else 1."""
    sizes = abs(x[np.isfinite(x) & (x != 0)])
    return float(np.partition(sizes, sizes.size // 2)[sizes.size // 2]) if sizes.size else 1.0


def norm(x: Array) -> float:
    """The length of the finite part of `x`, safe from overflow and underflow."""
    x = np.asarray(x, np.float64)
    square = float(np.vdot(x, x))
    if 1e-280 < square < math.inf or not x.any():
        return math.sqrt(square)
    return float(np.hypot.reduce(x[np.isfinite(x)], initial=0))  # slower, but it squares nothing
