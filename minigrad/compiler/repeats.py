"""Loops that carry arrays from turn to turn. What no turn changes is computed once, beforehand."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from minigrad.compiler.expr import Expr, Unsupported, constant, dense_strides, input_like, needed_by
from minigrad.compiler.target import current_build
from minigrad.compiler.views import broadcast, laid_out

Body = Callable[[list[Expr]], list[Expr]]


class Turn(NamedTuple):
    """The detail of a "repeat", whose args are the first carries, the xs and what is shared."""

    inputs: list[Expr]  # one for each of those
    outputs: dict[int, Expr]  # by their place among its results: the carries, and then ys
    carries: int
    slices: int
    length: int
    reverse: bool


def repeat(
    turn: Body, carries: Sequence[Expr], xs: Sequence[Expr], length: int, reverse: bool
) -> list[Expr]:
    """The last carries and the stacked ys. `turn` gives both, from carries and slices of `xs`."""
    build, n = current_build(), len(carries)
    moving = {k: _with_dense_slices(x) for k, x in enumerate(xs) if x.strides[0]}
    states = [*map(input_like, carries)]
    slices = {k: input_like(x[0]) for k, x in moving.items()}
    outer_failures, build.failures = build.failures, []
    try:
        results = turn([*states, *(slices[k] if k in slices else x[0] for k, x in enumerate(xs))])
    finally:
        failures, build.failures = build.failures, outer_failures
    outputs, firsts = dict(enumerate(results)), [*carries]
    if failures:  # One more carry, at place -1, remembers whether a check has failed.
        firsts.insert(0, constant(False))
        states.insert(0, has_failed := input_like(firsts[0]))
        for is_bad in failures:
            has_failed = has_failed | is_bad.max()
        outputs = {-1: has_failed, **outputs}

    varying = _varying([*outputs.values()], {*states, *slices.values()})
    outputs = {k: y for k, y in outputs.items() if k < n or y in varying}
    used = {*outputs.values(), *(arg for x in varying for arg in x.args)}
    slices = {k: x for k, x in slices.items() if x in varying}
    inner, shared = _detached([*states, *slices.values()], varying, used)
    inputs = [inner[x] for x in (*states, *slices.values(), *shared)]
    own_outputs = {k: inner[y] for k, y in outputs.items()}
    detail = Turn(inputs, own_outputs, len(states), len(slices), length, reverse)
    args = [*firsts, *map(moving.__getitem__, slices), *shared]
    loop = Expr("repeat", args, (), np.dtype(bool), None, detail)

    def result(k: int, y: Expr) -> Expr:
        shape = y.shape if k < n else (length, *y.shape)
        if k not in outputs:
            return broadcast(y, shape)
        return Expr("repeated", (loop,), shape, y.dtype, None, k)

    build.failures += [result(-1, firsts[0])] if failures else []
    return [result(k, y) for k, y in enumerate(results)]


def _with_dense_slices(x: Expr) -> Expr:
    return x if x.strides[1:] == dense_strides(x.shape[1:]) else laid_out(x)


def _varying(outputs: list[Expr], inputs: set[Expr]) -> set[Expr]:
    """Of all that the outputs need, what depends on those inputs."""
    varying: set[Expr] = set()
    for x in needed_by(outputs, since=min((x.order for x in inputs), default=np.inf)):
        if x in inputs or not varying.isdisjoint(x.args):
            varying.add(x)
    if any(x.op == "call" for x in varying):
        raise Unsupported("an op in its body runs in Python")
    return varying


def _detached(
    inputs: list[Expr], varying: set[Expr], used: set[Expr]
) -> tuple[dict[Expr, Expr], list[Expr]]:
    """Copies that refer to nothing outside the turn, and the Exprs outside that they stand on."""
    bases = {x.args[0] for x in used - varying if x.op == "view"}
    inner, shared = {x: x for x in inputs}, list[Expr]()
    for x in sorted((varying | used | bases) - {*inputs}, key=lambda x: x.order):
        if x in varying or x.op in ("view", "constant", "index"):
            inner[x] = Expr(x.op, [inner[a] for a in x.args], x.shape, x.dtype, x.strides, x.detail)
            inner[x].is_kept = x.is_kept
        else:
            inner[x] = input_like(x, x.strides)
            shared.append(x)
    return inner, shared
