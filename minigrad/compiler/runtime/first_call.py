"""A call for which there is no program yet. The function's Python runs once, on stand-ins.

If all that it did can be done again without Python, it is taken back and becomes a Replay.
Otherwise it stands, and the stand-ins are given their values.
"""

from __future__ import annotations

import gc
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from minigrad._interrupts import uninterrupted
from minigrad.autograd.call import OUTPUT
from minigrad.autograd.record import Record, history
from minigrad.autograd.tensor import Tensor, record_of
from minigrad.compiler.program import Block
from minigrad.compiler.runtime.arguments import PLAIN, Arguments, parts
from minigrad.compiler.runtime.guards import BY_IDENTITY, MISSING, Check
from minigrad.compiler.runtime.reach import Reach
from minigrad.compiler.runtime.replay import Compiled, New, Replay
from minigrad.compiler.runtime.tracing import Arrays, Tracer
from minigrad.frontend.recovery import recovering
from minigrad.frontend.tree import Tree, leaves, map_leaves, tensors_in

DIFFERENTIABLE = (
    "a Tensor that it returns or stores still needs a gradient. Call backward() inside, "
    "or run it under mg.no_grad(), or .detach() that Tensor"
)


class Outcome(NamedTuple):
    """With a Replay, the call is yet to be made. Without one, it has given `result`."""

    replay: Replay | None = None
    result: Tree = None
    refusal: str | None = None  # why this call could not be compiled at all
    change: str | None = None  # or else, what it changed that only Python can change again


@recovering
def first_call(
    fn: Callable[..., Any], args: Any, kwargs: Any, given: Arguments, block: Block
) -> Outcome:
    roots = {type(x).__name__.lower() + "'" * k: x for k, x in enumerate(given.objects[::-1])}
    reach, tracer = Reach({getattr(fn, "__name__", "model"): fn} | roots), Tracer()
    given.copy_arrays()
    inner = _with_tensors((args, kwargs), given)
    before = Arguments(inner)
    try:
        tracer.__enter__()
        result = fn(*inner[0], **inner[1])
        tracer.leave()
        after = Arguments(inner)
        is_intact = before.values == after.values and [*map(id, before.tensors)] == [
            *map(id, after.tensors)
        ]
        if not is_intact and given.wrapped:
            raise TypeError(
                "jit: the function changes a list or a dict that it was given along with NumPy "
                "arrays, of which it has only a copy. Pass Tensors, or return a new one."
            )
        outcome = _conclude(tracer, reach, given, result, is_intact, block)
        if outcome.replay is None:
            return outcome
    except BaseException:
        if tracer.before or tracer.refusal is None:  # or else it was a plain call by then
            _take_back(tracer, reach)
        raise
    _take_back(tracer, reach)
    outcome.replay.compile(tracer.graph, block)
    return outcome


def _with_tensors(tree: Tree, given: Arguments) -> Tree:
    """With Tensors for its NumPy arrays. What holds none stays the very object that it is."""
    if id(tree) in given.wrapped:
        return given.wrapped[id(tree)][1]
    if parts(tree) is None or not any(id(leaf) in given.wrapped for leaf in leaves(tree)):
        return tree
    if type(tree) in (tuple, dict):
        own = {key: _with_tensors(part, given) for key, part in parts(tree).items()}
        return own if type(tree) is dict else tuple(own.values())
    return map_leaves(lambda leaf: _with_tensors(leaf, given), tree)


def _conclude(
    tracer: Tracer, reach: Reach, given: Arguments, result: Tree, is_intact: bool, block: Block
) -> Outcome:
    if tracer.refusal is not None:
        return Outcome(None, result, tracer.refusal)
    broken = [check for check in reach.checks if not check.holds()]
    stores = [check for check in broken if _stores_tensors(check)]
    grads = [tensor._grad for tensor, before in tracer.before.items() if "_grad" in before]
    kept = tensors_in((result, [check.now() for check in stores], grads))
    if _strays(tracer, kept):
        gc.collect()  # they may be garbage
    strays = _strays(tracer, kept)
    if _need_gradients((*kept, *strays, *tracer.before), tracer.start):
        tracer.give_up(DIFFERENTIABLE)
        return Outcome(None, result, DIFFERENTIABLE)

    made = [tensor for tensor in kept if id(tensor) in tracer.created]
    objects = [
        x for x in leaves(result) if not isinstance(x, (Tensor, *PLAIN)) and id(x) not in reach.seen
    ]
    changes = [check.path for check in broken if not _stores_tensors(check)] + reach.unseen
    changes += ["an argument"] * (not is_intact) + ["a place where it stores a Tensor"] * bool(
        strays
    )
    changes += [f"the {type(x).__name__} that it returns" for x in objects]
    changes += [
        "a Parameter, or a Tensor with a name or a .grad, that it makes"
        for x in made
        if not _is_bare(x)
    ]
    if not changes:
        return Outcome(Replay(tracer, reach, given.tensors, stores, result))

    def compute(arrays: Arrays) -> Arrays:
        values = [*dict.fromkeys(tensor._array for tensor in tracer.stand_ins())]
        compiled = Compiled(tracer.graph, [*arrays], values, block)
        return compiled([*arrays.values()], lambda outputs: dict(zip(values, outputs)))

    computed = [
        t for t in tracer.stand_ins() if id(t) in tracer.created or "_record" in tracer.before[t]
    ]
    tracer.settle(compute)
    for tensor in computed:
        New.like(tensor).fill(tensor, tensor._array)
    return Outcome(None, result, None, changes[0])


def _stores_tensors(check: Check) -> bool:
    """Whether its place held, and now holds, no more than Tensors and Nones, in tuples or not."""

    def is_simple(x: Any) -> bool:
        return (
            all(map(is_simple, x)) if isinstance(x, tuple) else x is None or isinstance(x, Tensor)
        )

    return check.read in BY_IDENTITY and is_simple(check.value) and is_simple(check.now())


def _strays(tracer: Tracer, kept: list[Tensor]) -> list[Tensor]:
    known = set(kept)
    return [x for x in tracer.stand_ins() if x not in known and id(x) in tracer.created]


def _is_bare(tensor: Tensor) -> bool:
    return type(tensor) is Tensor and tensor.name is None and tensor._grad is None


def _need_gradients(tensors: Iterable[Tensor], start: int) -> bool:
    """Whether a backward pass from any of them, through ops of this call, would succeed."""
    roots = [r for tensor in tensors if (r := record_of(tensor)) and r.needs and r.order > start]
    spent: set[Record] = set()
    for record in history(roots, Record.needed_parents):
        is_freed = record.is_swept and record.op is not OUTPUT
        if is_freed or not spent.isdisjoint(record.needed_parents()):
            spent.add(record)
    return not spent.issuperset(roots)


def _take_back(tracer: Tracer, reach: Reach) -> None:
    with uninterrupted():
        tracer.__exit__()
        broken = [check for check in reach.checks if not check.holds()]
        for check in broken:
            if check.read in BY_IDENTITY and check.now() is not MISSING:
                check.put(check.value)
        for step in reach.undo if any(not check.holds() for check in broken) else ():
            step()
