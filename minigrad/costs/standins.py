"""Running a function on stand-ins: Tensors that have a shape and a dtype, but no values."""

from __future__ import annotations

import copy
import dataclasses
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from minigrad.autograd.modes import sandbox, switch
from minigrad.autograd.spec import Size, Spec, is_open
from minigrad.autograd.tape import Record, Tape
from minigrad.autograd.tensor import Tensor, wrap
from minigrad.costs.recorded import backward_tape, leading_axes, tensors_in
from minigrad.costs.steps import steps_of
from minigrad.costs.totals import Cost

if TYPE_CHECKING:
    from minigrad.costs.sizes import OpenSizes

RANKS = range(7)  # what an unknown rank may be
ENOUGH = 16  # of the choices of ranks that work, this many of the lowest are compared

# How Python, NumPy and SymPy complain when they are given a symbol for a number.
_NEEDS_A_NUMBER = re.compile(
    r"cannot be interpreted as an integer|truth value of Relational|[Cc]an(not|'t) convert"
    r"|loop of ufunc|indices must be integers|can't multiply sequence|sequence of integers"
)


class Run(NamedTuple):
    """What one call on stand-ins gave."""

    result: object
    cost: Cost
    sizes: OpenSizes | None
    outputs: dict[str, list[Any]]  # by module name: the shapes that each of its calls returned


class _ModuleTape(Tape):
    def __init__(self) -> None:
        super().__init__()
        self.outputs: dict[str, list[Any]] = {}

    def on_module(self, name: str, module: Any, out: Any) -> None:
        self.outputs.setdefault(name, []).append([x.shape for x in tensors_in(out)])


def map_nest(change: Callable[..., Any], first: Any, *others: Any) -> Any:
    """Apply `change` to the matching leaves of nests of tuples, lists, dicts and dataclasses."""
    if dataclasses.is_dataclass(first) and not isinstance(first, type):
        changed = copy.copy(first)
        for name in (field.name for field in dataclasses.fields(first)):
            values = [getattr(each, name, None) for each in (first, *others)]
            object.__setattr__(changed, name, map_nest(change, *values))  # it may be frozen
        return changed
    if isinstance(first, Mapping):
        return {key: map_nest(change, first[key], *(o[key] for o in others)) for key in first}
    if isinstance(first, (tuple, list)):
        items = [map_nest(change, *leaves) for leaves in zip(first, *others)]
        return first._make(items) if hasattr(first, "_make") else type(first)(items)
    return change(first, *others)


def as_spec(value: Any) -> Any:
    """The Spec of an array or a Tensor. Anything else stands for itself."""
    if isinstance(value, (Tensor, np.ndarray)):
        return Spec(value.shape, value.dtype, getattr(value, "requires_grad", False))
    return value


def runs(name: str, fn: Callable[..., Any], specs: Sequence[Any], phase: str) -> list[Run]:
    """One run or, if ranks are unknown, one for each of the lowest choices that `fn` accepts."""
    _check_call(name, fn, specs)
    specs = map_nest(as_spec, specs)
    unknown = sum(spec.shape is None for spec in _specs_in(specs))
    if not unknown:
        return [_run(name, fn, specs, (), phase)]
    accepted: list[Run] = []
    refusals: dict[str, None] = {}
    for ranks in _choices(unknown):
        try:
            accepted.append(_run(name, fn, specs, ranks, phase))
        except (ValueError, IndexError, TypeError, AssertionError) as error:
            refusals[f"at rank {', '.join(map(str, ranks))}: {error}"] = None
        if len(accepted) == ENOUGH:
            break
    if not accepted:
        reasons = "\n".join(list(refusals)[: len(RANKS)])
        raise ValueError(f"{name}: no rank up to {RANKS[-1]} suits the function.\n{reasons}")
    return accepted


def _choices(unknown: int) -> Iterator[tuple[int, ...]]:
    """Ranks for so many inputs, the lowest first. Beyond four inputs, all get the same."""
    if unknown > 4:
        return ((rank,) * unknown for rank in RANKS)
    return iter(sorted(itertools.product(RANKS, repeat=unknown), key=sum))


def _check_call(name: str, fn: object, specs: Sequence[Any]) -> None:
    if not callable(fn):
        raise TypeError(
            f"{name}: expected a function or a Module, got {type(fn).__name__}. "
            "For a result that has been computed use mg.cost."
        )
    for shape in _bare_shapes(specs):
        raise TypeError(
            f"{name}: expected a Spec, an array or a Tensor, got {shape!r}. For a shape write "
            f"mg.Spec({shape!r}); a setting such as axes or strides goes inside a lambda."
        )


def _bare_shapes(arguments: Iterable[Any]) -> Iterator[Any]:
    """Lists and tuples of nothing but sizes, which an op would take for a short vector."""
    for items in arguments:
        if isinstance(items, (tuple, list)):
            sizes = [n for n in items if n is not None]
            if sizes and all(isinstance(n, (int, np.integer, str)) for n in sizes):
                yield items
            yield from _bare_shapes(items)


def _specs_in(nest: Any) -> list[Spec]:
    leaves: list[Any] = []
    map_nest(leaves.append, nest)
    return [leaf for leaf in leaves if isinstance(leaf, Spec)]


def _run(name: str, fn: Callable[..., Any], specs: Any, ranks: Sequence[int], phase: str) -> Run:
    arguments, sizes = _stand_ins(specs, ranks)
    assumptions: list[Any] = []
    fresh = {"observers": (), "module": "", "phase": "forward", "grad_enabled": True}
    with sandbox(), switch(shapes_only=True, assumptions=assumptions, **fresh):
        with _ModuleTape() as tape:
            result = _call(name, fn, arguments, sizes is not None)
        results = tensors_in(result)
        priced: list[Tape] = [] if phase == "backward" else [tape]
        if phase != "forward":
            priced.append(backward_tape(_roots(name, result, tape, phase)))
        steps = steps_of(itertools.chain(*priced))
        batch_sizes = leading_axes(x.shape for x in results)
        result = map_nest(as_spec, result)  # before the sandbox takes back what `fn` wrote

    doubts = [reason for each in priced for reason in each.unpriced]
    if ranks:
        doubts.append(f"a rank is unknown, and was taken as {', '.join(map(str, ranks))}")
    counts = _open_sizes_in(itertools.chain(tape, *priced))
    if sizes or counts:
        from minigrad.costs.sizes import OpenSizes

        sizes = (sizes or OpenSizes()).completed(name, counts, assumptions)
    return Run(result, Cost(steps, doubts, batch_sizes, sizes), sizes, tape.outputs)


def _roots(name: str, result: object, tape: Tape, phase: str) -> list[Tensor]:
    """The results that a backward pass has yet to start from."""
    roots = [y for y in tensors_in(result) if y.is_leaf or y._place().kept is not None]
    ran_backward = any(record.phase == "backward" for record in tape)
    if not roots and not ran_backward:
        raise TypeError(
            f"{name}: phase={phase!r} needs a result to go back from: a Tensor, or a tuple, list, "
            f"dict or dataclass of them. The function returned {type(result).__name__}."
        )
    if not roots and phase == "backward":
        raise ValueError(
            f"{name}: the function runs its own backward pass. Count the whole of it with "
            'phase="both", or have it return the loss in place of calling backward().'
        )
    return roots


def _stand_ins(specs: Any, ranks: Sequence[int]) -> tuple[Any, OpenSizes | None]:
    """The arguments to call with. SymPy is imported only if a size is open."""
    remaining = iter(ranks)
    shapes = [(None,) * next(remaining) if s.shape is None else s.shape for s in _specs_in(specs)]
    sizes = None
    if not all(isinstance(n, int) for shape in shapes for n in shape):
        from minigrad.costs.sizes import name_sizes

        shapes, sizes = name_sizes(shapes)
    in_order = iter(shapes)

    def stand_in(spec: Any) -> Any:
        if not isinstance(spec, Spec):
            return spec
        tensor = wrap(Spec(next(in_order), spec.dtype))
        tensor.requires_grad = spec.requires_grad
        return tensor

    return map_nest(stand_in, specs), sizes


def _call(name: str, fn: Callable[..., Any], arguments: Sequence[Any], has_open: bool) -> Any:
    try:
        result = fn(*arguments)
    except TypeError as error:
        if not _NEEDS_A_NUMBER.search(str(error)) or not (has_open or "Dummy" in str(error)):
            raise
        raise TypeError(
            f"{name}: this code loops over an open size, branches on it or needs it as a number "
            f"({error}). Give that size as an int, or run on real data inside `with mg.Tape():`. "
            "To compute with it, use mg.zeros(n), mg.arange(n) and n ** 0.5, not np or math."
        ) from error
    if isinstance(result, Iterator):
        raise TypeError(
            f"{name}: the function returned a {type(result).__name__}, whose work has not run. "
            "Have it return a list."
        )
    return result


def _open_sizes_in(records: Iterable[Record]) -> list[Size]:
    open_sizes = dict.fromkeys(n for record in records for n in record.shape if is_open(n))
    return list(dict.fromkeys(s for n in open_sizes for s in sorted(n.free_symbols, key=str)))
