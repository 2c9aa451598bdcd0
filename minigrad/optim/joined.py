"""Updating small parameters as one array, since on each NumPy takes longer to start than to work.

The update is elementwise, so every parameter gets the very bits that it would get alone.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from minigrad.autograd.op import Array
from minigrad.autograd.tensor import Tensor, array_of
from minigrad.optim.update import Rule, State, state_dtype, update

SMALL = 1 << 11  # cells in a parameter, from which on copying it costs more than joining saves
JOINED = 1 << 14  # cells in a batch, from which on it would wait for a compiled kernel

Batch = dict[Tensor, list[Any]]  # for each parameter: its weight, its gradient and its state
Result = tuple[Tensor, Array, State]  # a parameter, with its new weight and its new state


def updated(
    params: Sequence[Tensor],
    rules: Sequence[Rule],
    states: Mapping[Tensor, State],
    numbers: list[float],
) -> list[Result]:
    """What `update` gives for each parameter that has a gradient. Nothing is written."""
    results = []
    for rule, batch in _batches(params, rules, states):
        if len(batch) == 1:
            ((p, inputs),) = batch.items()
            (weight, *held), _ = update.run([np.array(numbers), *inputs], {"rule": rule})
            state = {name: int(y) if name == "step" else y for name, y in zip(rule.state, held)}
            results.append((p, weight, state))
            continue
        columns = zip(*batch.values())
        joined = [xs[0] if type(xs[0]) is int else np.concatenate(xs, None) for xs in columns]
        (weights, *held), stop = rule(numbers, *joined), 0
        for p, (old, *_) in batch.items():
            start, stop, shape, state = stop, stop + old.size, old.shape, {}
            for name, y in zip(rule.state, held):
                state[name] = y if name == "step" else y[start:stop].reshape(shape)
            results.append((p, weights[start:stop].reshape(shape), state))
    return results


def _batches(
    params: Sequence[Tensor], rules: Sequence[Rule], states: Mapping[Tensor, State]
) -> Iterator[tuple[Rule, Batch]]:
    """Small parameters that agree in rule, dtypes and count go together, and others alone."""
    filling: dict[tuple[Any, ...], tuple[Batch, int]] = {}  # by what they share; with the cells
    for p, rule in zip(params, rules):
        if (grad := p.grad) is None:
            continue
        weight, state = array_of(p), states.get(p, {})
        inputs, shape, dtype = [weight, array_of(grad)], weight.shape, state_dtype(weight)
        count, can_join = 0, type(weight) is type(inputs[1]) is np.ndarray and weight.size < SMALL
        for name in rule.state:
            held = state.get(name)
            if name == "step":
                held = count = int(held or 0)
            else:
                held = np.zeros(shape, dtype) if held is None else np.asarray(held, dtype)
                can_join = can_join and held.shape == shape  # if not, `update` will say so
            inputs.append(held)
        if not can_join:
            yield rule, {p: inputs}
            continue
        kind = rule, weight.dtype, inputs[1].dtype, count
        batch, cells = filling.get(kind) or ({}, 0)
        if cells + weight.size >= JOINED:
            yield rule, batch
            batch, cells = {}, 0
        batch[p] = inputs
        filling[kind] = batch, cells + weight.size
    for (rule, *_), (batch, _) in filling.items():
        yield rule, batch
