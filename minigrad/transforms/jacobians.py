"""Jacobians and Hessians: one call of the function, and sweeps batched by `vmap`."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from minigrad import engine
from minigrad.engine import Size, Tensor, context
from minigrad.frontend import Tree, leaves, with_leaves
from minigrad.ops.batching import reshaped
from minigrad.ops.creation import check_fits
from minigrad.ops.finite import stop_at_nan
from minigrad.ops.functions import arange, concatenate, eye, stack, where, zeros
from minigrad.ops.views import forget_bases
from minigrad.transforms.batching import all_examples, vmap
from minigrad.transforms.derivatives import Argnums, Function, Trace, derivative, uneven
from minigrad.transforms.tape import Tape, Watcher

__all__ = ["hessian", "jacobian"]

CHUNK_SIZE = 2**20  # the most elements in any one gradient of a chunk, unless a single row has more

Blocks = list[list[Tensor]]  # for each output, the derivatives by each input, in any shape


def _is_finite(tensors: Sequence[Tensor]) -> bool:
    return all(np.isfinite(engine.array_of(x)).all() for x in tensors)


def _rows(trace: Trace, y: Tensor, inputs: list[Tensor], rows: Any = None) -> list[Tensor]:
    """For each input, the gradients of these entries of `y`, or of all, one after another."""
    count = y.size if rows is None else len(rows)
    if count == 0 or not y.requires_grad:
        return [zeros((count, x.size), x.dtype, device=x.device) for x in inputs]
    if y.size == 1:
        return list(trace.pull(y, np.ones_like(y), inputs))

    def by_seed(is_entry: Tensor) -> Any:
        return trace.pull(y, is_entry, inputs)

    def by_selection(is_entry: Tensor) -> Any:
        """Slower, but 0 * inf in one entry's gradient cannot spoil another's."""
        with engine.override(grad_enabled=True):
            entry = where(is_entry, y, 0)
        return trace.pull(entry, np.ones_like(y), inputs)

    # Neither a staged result nor its higher derivatives can be looked at.
    can_check = context.interpreter.has_values and not trace.reaches_outside([y])

    def chunk(start: int, n: Size) -> Any:
        with engine.upkeep():
            if rows is None:
                basis = eye(n, y.size, start, y.dtype if can_check else bool, device=y.device)
            else:
                basis = rows[start : start + n, None] == engine.as_constant(arange(y.size))
            basis = reshaped(basis, n, *y.shape)
        if can_check and _is_finite(grads := vmap(by_seed)(basis)):
            return grads
        return vmap(by_selection)(basis)

    sizes = [record.size for record in trace.records_behind([y])]
    if any(map(engine.is_open, sizes)) or count <= (step := max(CHUNK_SIZE // max(sizes), 1)):
        return list(chunk(0, count))
    chunks = [chunk(start, min(step, count - start)) for start in range(0, count, step)]
    return [concatenate(column) for column in zip(*chunks)]


def _is_watched(trace: Trace, outputs: list[Tensor]) -> bool:
    """Whether each sweep must be seen alone: by a check, or by a Tape that splits masked work."""
    watchers = list(engine.active(Watcher)) if context.interpreter.has_values else []
    if not all(isinstance(watcher, Tape) for watcher in watchers):
        return True
    return bool(watchers) and any(record.price().shares for record in trace.records_behind(outputs))


def _rows_in_turn(trace: Trace, y: Tensor, inputs: list[Tensor]) -> list[Tensor]:
    with engine.override(grad_enabled=True):
        entries = list(y.ravel())  # indexing selects
    rows = [trace.pull(entry, 1.0, inputs) for entry in entries]
    return [stack(column) for column in zip(*rows)] if rows else _rows(trace, y, inputs)


def _goes_forward(trace: Trace, outputs: list[Tensor], inputs: list[Tensor]) -> bool:
    """Forward mode differentiates the backward rules, which a user's need not allow."""
    saving = sum(y.size for y in outputs if y.requires_grad) - sum(x.size for x in inputs)
    return not engine.is_open(saving) and saving > 0 and not trace.user_ops()


def _forward(trace: Trace, outputs: list[Tensor], inputs: list[Tensor]) -> Blocks:
    """Column by column. The pullback u -> u J is linear in u, so its own Jacobian is J.T."""
    with engine.override(grad_enabled=True):
        seeds = [trace.variable(uneven(y)) for y in outputs]
        pulled = trace.pull(outputs, seeds, inputs)
    pieces = ((grad.size, zip(_rows(trace, grad, seeds), seeds)) for grad in pulled)
    columns = [[reshaped(b, size, u.size).T for b, u in pairs] for size, pairs in pieces]
    blocks = map(list, zip(*columns))
    return [_without_stray_nan(trace, y, inputs, row) for y, row in zip(outputs, blocks)]


def _without_stray_nan(
    trace: Trace, y: Tensor, inputs: list[Tensor], blocks: list[Tensor]
) -> list[Tensor]:
    """Past a matrix product, forward mode cannot tell which entries an infinity has no part in."""
    arrays = [engine.array_of(all_examples(block)) for block in blocks]
    if any(isinstance(array, engine.Spec) for array in arrays):
        stop_at_nan(blocks)
        return blocks
    # A row is done again if it holds NaN in any example, on the axes that `vmap` puts in front.
    has_nan = [np.isnan(engine.to_host(x)).any((*range(x.ndim - 2), -1)) for x in arrays]
    if not (rows := np.flatnonzero(np.any(has_nan, 0))).size:
        return blocks
    blocks = [block.copy() for block in blocks]
    for block, again in zip(blocks, _rows(trace, y, inputs, engine.as_constant(Tensor(rows)))):
        block[rows] = where(np.isnan(block[rows]), again.reshape(block[rows].shape), block[rows])
    return blocks


def _jacobian(trace: Trace) -> Tree:
    """Nested like the outputs, and within each output like the inputs."""
    outputs, inputs = leaves(trace.out), leaves(trace.inputs)
    for y, x in itertools.product(outputs, inputs):
        check_fits("jacobian", y.shape + x.shape, x.dtype)
    if _is_watched(trace, outputs):
        blocks = [_rows_in_turn(trace, y, inputs) for y in outputs]
    elif inputs and _goes_forward(trace, outputs, inputs):
        blocks = _forward(trace, outputs, inputs)
    else:
        blocks = [_rows(trace, y, inputs) for y in outputs]

    def nested(y: Tensor, row: list[Tensor]) -> Tree:
        own = []
        for block, x in zip(row, inputs):
            if y.size != 1 or block.dtype != x.dtype:  # a batched sweep may give a view
                block = block.astype(x.dtype)
            own.append(forget_bases(reshaped(block, *y.shape, *x.shape)))
        return with_leaves(trace.inputs, own)

    return trace.with_aux(with_leaves(trace.out, map(nested, outputs, blocks)))


def jacobian(fn: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """The Jacobian of `fn` as a function. Its shape is the output's, then the input's.

    >>> mg.jacobian(lambda x: x * x)(np.array([1.0, 2.0]))
    Tensor([[2., 0.],
            [0., 4.]])
    """
    return derivative("jacobian", _jacobian, fn, argnums, has_aux)


def hessian(fn: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """The second derivatives of `fn`, as a function.

    >>> mg.hessian(lambda x: x[0] ** 2 * x[1])(np.array([1.0, 3.0]))
    Tensor([[6., 2.],
            [2., 0.]])
    """
    return jacobian(jacobian(fn, argnums, has_aux), argnums, has_aux)
