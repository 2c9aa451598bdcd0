"""Updating small parameters as one array, since on each NumPy takes longer to start than to work.

The update is elementwise, so every parameter gets the very bits that it would get alone.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from minigrad.engine import Array, Tensor, held_array, held_grad
from minigrad.optim.state import State, read_state
from minigrad.optim.update import Rule, apply_rule, update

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
    """What `update` gives for each parameter that has a gradient. No interpreter is told."""
    results: list[Result] = []
    batches: list[tuple[Rule, Batch]] = []
    kind, cells = None, 0  # of the batch that is being filled: what its members share, and its size
    for p, rule in zip(params, rules):
        if (grad := held_grad(p)) is None:
            continue
        weight, count = held_array(p), 0
        inputs = [weight, held_array(grad), *read_state(states.get(p) or {}, rule.state, weight)]
        for x in inputs:
            if type(x) is int:
                count = x
            elif type(x) is not type(weight) or x.shape != weight.shape:
                update.run([np.array(numbers), *inputs], {"rule": rule})  # it says what is wrong
        if weight.size >= SMALL:
            weight, *new = apply_rule(rule, numbers, *inputs)
            results.append((p, weight, dict(zip(rule.state, new))))
            continue
        own, cells = (rule, type(weight), weight.dtype, grad.dtype, count), cells + weight.size
        if own != kind or cells >= JOINED:
            batches.append((rule, {}))
            kind, cells = own, weight.size
        batches[-1][1][p] = inputs
    for rule, batch in batches:
        results += _together(batch, rule, numbers)
    return results


def _together(batch: Batch, rule: Rule, numbers: list[float]) -> list[Result]:
    columns = zip(*batch.values())
    joined = [xs[0] if type(xs[0]) is int else np.concatenate(xs, None) for xs in columns]
    weights, *held = apply_rule(rule, numbers, *joined)
    results, named, start = [], [*zip(rule.state, held)], 0
    for p, inputs in batch.items():
        shape, state = inputs[0].shape, {}
        part = slice(start, start := start + inputs[0].size)
        for name, y in named:
            state[name] = y if type(y) is int else y[part].reshape(shape)
        results.append((p, weights[part].reshape(shape), state))
    return results
