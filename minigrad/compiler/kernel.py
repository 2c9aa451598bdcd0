"""Kernel: a loop without its addresses, so that equal loops can share their code."""

import math
from typing import NamedTuple

import numpy as np

from minigrad.compiler.expr import ELEMENTWISE, DType, Ints
from minigrad.compiler.loops import WITH_VIEW, Loop, Repeat, Step, Store, Term, View

RUNNING = {"cumsum": -0.0, "cumprod": 1}  # with the total that each starts from


class Operand(NamedTuple):
    dtype: DType
    strides: Ints


class Kernel(NamedTuple):
    """As a Loop, with the number of an operand in place of each view. Factors come first."""

    shape: Ints
    kept: int  # how many axes, from the first, are not summed
    operands: tuple[Operand, ...]
    terms: tuple[Term, ...]
    stores: tuple[Store, ...]
    factors: int  # none; or two, of a product; or those and its gate, or its lists
    scatters: bool
    cycles: float


def cycles(step: Step) -> float:
    """On one thread, roughly. Python's are not counted."""
    if isinstance(step, Repeat):
        return step.turns * sum(map(cycles, step.steps))
    if not isinstance(step, Loop):
        return 0
    each = sum(ELEMENTWISE.get(term.op, 1) for term in step.terms) + 2 * len(step.stores)
    cells, results = math.prod(step.shape), math.prod(step.kept_shape)
    return cells / 16 + results * each / 8 if step.factors else cells * each / 8


def identity(how: str, dtype: DType) -> float:
    """The value that changes no sum, product, maximum or minimum."""
    if how in RUNNING:
        return RUNNING[how]
    if how == "add" or dtype.kind == "b":
        return how == "min"
    if dtype.kind == "f":
        return -np.inf if how == "max" else np.inf
    return np.iinfo(dtype).min if how == "max" else np.iinfo(dtype).max


def without_addresses(loop: Loop) -> tuple[Kernel, list[View]]:
    """For a loop that has been collapsed. Also gives the view that each operand stands for."""
    others = list(dict.fromkeys([*loop.reads()[len(loop.factors) :], *loop.writes()]))
    number = {view: k for k, view in enumerate(others, len(loop.factors))}
    terms = (t._replace(detail=number[t.detail]) if t.op in WITH_VIEW else t for t in loop.terms)
    stores = (store._replace(view=number[store.view]) for store in loop.stores)
    views = [*loop.factors, *others]
    operands = tuple(Operand(view.buffer.dtype, view.strides) for view in views)
    kept = len(loop.shape) - len(loop.summed)
    parts = operands, tuple(terms), tuple(stores), len(loop.factors), loop.scatters
    return Kernel(loop.shape, kept, *parts, cycles(loop)), views
