"""A call for which there is no program yet. The function's Python runs once, on stand-ins.

If all that it did can be done again without Python, it is taken back and becomes a Replay.
Otherwise it stands, and the stand-ins are given their values.
"""

from __future__ import annotations

import gc
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from minigrad._interrupts import uninterrupted
from minigrad.autograd.call import OUTPUT
from minigrad.autograd.record import Record, history
from minigrad.autograd.tensor import RECORD, Tensor, held_array, held_grad, record_of
from minigrad.capture.arguments import PLAIN, Arguments, has_extras, parts
from minigrad.capture.commit import finish
from minigrad.capture.guards import BY_IDENTITY, Check
from minigrad.capture.reach import Reach
from minigrad.capture.replay import Compiled, Replay
from minigrad.capture.tracing import Tracer
from minigrad.compiler.target import Target
from minigrad.frontend.recovery import recovering
from minigrad.frontend.tree import Tree, branches, leaves, map_leaves, tensors_in
from minigrad.ops.random import PrivateDraws
from minigrad.optim.update import Numbers
from minigrad.transforms.graph import Value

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
    fn: Callable[..., Any], args: Any, kwargs: Any, given: Arguments, target: Target
) -> Outcome:
    roots = [(type(x).__name__.lower(), x) for x in given.objects]
    tracer = Tracer()
    reach = Reach([(getattr(fn, "__name__", "model"), fn), *roots], tracer)
    given.copy_arrays()
    inner = _with_tensors((args, kwargs), given)
    before = _fingerprint(inner)
    for container in _containers(inner):
        if isinstance(container, (list, dict)):
            tracer.save_contents(container)
    try:
        tracer.__enter__()
        result = fn(*inner[0], **inner[1])
        tracer.leave()
        if tracer.error is not None and tracer.refusal is None:  # the function has caught it
            raise tracer.error
        is_intact = _fingerprint(inner) == before
        if not is_intact and given.wrapped:
            raise TypeError(
                "jit: the function changes a list or a dict that it was given along with NumPy "
                "arrays, of which it has only a copy. Pass Tensors, or return a new one."
            )
        outcome = _conclude(tracer, reach, given, result, is_intact, target)
        if outcome.replay is None:
            return outcome
        _roll_back(tracer)
    except BaseException as error:
        if not tracer.is_settled:  # or else it was as good as a plain call by then
            _roll_back(tracer)
            if isinstance(error, Exception):
                _fill_leftovers(tracer)
        raise
    outcome.replay.compile(tracer.graph, target)
    return outcome


def _fingerprint(tree: Tree) -> Any:
    """What differs after a list, a dict or a dataclass in `tree` has been changed."""
    found = Arguments(tree)
    keys = [list(parts(x)) for x in _containers(tree)]
    return keys, found.values, [*map(id, found.tensors)]


def _containers(tree: Tree, split: Callable[[Tree], Any] = parts) -> Iterator[Tree]:
    if (nested := split(tree)) is not None:
        yield tree
        for each in nested.values():
            yield from _containers(each, split)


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
    tracer: Tracer, reach: Reach, given: Arguments, result: Tree, is_intact: bool, target: Target
) -> Outcome:
    """The function has returned. Decide whether a program can do the same."""
    if tracer.refusal is not None:
        return Outcome(None, result, tracer.refusal)
    broken = [check for check in reach.checks if not check.holds()]
    stores, switches = [*filter(_stores_tensors, broken)], [*filter(_is_switch, broken)]
    grads = tracer.written_grads()
    kept = tensors_in((result, [check.now() for check in stores], grads))
    if _escaped_tensors(tracer, kept):
        gc.collect()  # they may be garbage
    escaped = _escaped_tensors(tracer, kept)
    if _need_gradients((*kept, *escaped, *tracer.before), tracer.start):
        tracer.give_up(DIFFERENTIABLE)
        return Outcome(None, result, DIFFERENTIABLE)

    changes = [c.path for c in broken if not (_stores_tensors(c) or _is_switch(c))] + reach.unseen
    if not is_intact:
        changes.append("an argument")
    if escaped:
        changes.append("a place where it stores a Tensor")
    if _has_borrowed_numbers(tracer):
        changes.append("a number in a parameter group")
    if not all(_is_bare(tensor) for tensor in kept if id(tensor) in tracer.created):
        changes.append("a Parameter, or a Tensor with a name or a .grad, that it makes")
    changes += [f"the {type(x).__name__} that it returns" for x in _new_objects(result, reach)]
    if changes:
        _keep_effects(tracer, target)
        return Outcome(None, result, None, changes[0])
    return Outcome(Replay(tracer, reach, given.tensors, stores, switches, result))


def _keep_effects(tracer: Tracer, target: Target) -> None:
    """Compute the stand-ins by a program, so that they get the bits that a Replay would give."""
    values = [*dict.fromkeys(map(held_array, tracer.stand_ins()))]
    computed = [
        t for t in tracer.stand_ins() if id(t) in tracer.created or RECORD in tracer.before[t]
    ]

    def commit(values: list[Value], outputs: list[Any]) -> None:
        tracer.settle(dict(zip(values, outputs)))
        for tensor in computed:
            finish(tensor, held_array(tensor))

    compiled = Compiled(tracer.graph, [*tracer.arrays], values, target, {})
    compiled.run([*tracer.arrays.values()], commit, values)


def _fill_leftovers(tracer: Tracer) -> None:
    """After an error, stand-ins may live on where no check sees them, as in an `lru_cache`."""
    with suppress(Exception), PrivateDraws():
        arrays = tracer.graph.compute(tracer.arrays)
        for tensor in tracer.stand_ins():
            finish(tensor, arrays[held_array(tensor)])


def _new_objects(result: Tree, reach: Reach) -> list[Any]:
    """The parts of a result that only Python can make again."""
    others = [x for x in leaves(result) if not isinstance(x, (Tensor, *PLAIN))]
    return [x for x in others if id(x) not in reach.seen] + [
        x
        for x in _containers(result, branches)
        if has_extras(x) or (isinstance(x, Mapping) and type(x) is not dict)
    ]


def _has_borrowed_numbers(tracer: Tracer) -> bool:
    """Whether an optimiser stepped with numbers that the function set, and has since set back."""
    return any(
        isinstance(place.owner, Numbers) and place.owner.read() != tracer.arrays[value].tolist()
        for place, value in tracer.graph.reads.items()
    )


def _is_switch(check: Check) -> bool:
    """Whether it has only been turned on or off, as by `model.eval()`."""
    return check.read in BY_IDENTITY and type(check.value) is type(check.now()) is bool


def _stores_tensors(check: Check) -> bool:
    """Whether its place held, and now holds, no more than Tensors and Nones, in tuples or not."""

    def is_simple(x: Any) -> bool:
        return (
            all(map(is_simple, x)) if isinstance(x, tuple) else x is None or isinstance(x, Tensor)
        )

    return check.read in BY_IDENTITY and is_simple(check.value) and is_simple(check.now())


def _escaped_tensors(tracer: Tracer, kept: list[Tensor]) -> list[Tensor]:
    """The new stand-ins that are alive, though no place that we know holds them."""
    known = set(kept)
    return [x for x in tracer.stand_ins() if x not in known and id(x) in tracer.created]


def _is_bare(tensor: Tensor) -> bool:
    return type(tensor) is Tensor and tensor.name is None and held_grad(tensor) is None


def _need_gradients(tensors: Iterable[Tensor], start: int) -> bool:
    """Whether a backward pass from any of them, through ops of this call, would succeed."""
    roots = [r for tensor in tensors if (r := record_of(tensor)) and r.needs and r.order > start]
    spent: set[Record] = set()
    for record in history(roots, Record.needed_parents):
        is_freed = record.is_swept and record.op is not OUTPUT
        if is_freed or not spent.isdisjoint(record.needed_parents()):
            spent.add(record)
    return not spent.issuperset(roots)


def _roll_back(tracer: Tracer) -> None:
    """Leave Tensors, and all that the checks see, as they were before the call."""
    with uninterrupted():
        tracer.leave()
        tracer.__exit__()
