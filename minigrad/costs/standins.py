"""Running a function on stand-ins: Tensors that have a shape and a dtype, but no values."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from minigrad._interrupts import uninterrupted
from minigrad.costs.memory import peaks_of
from minigrad.costs.recorded import backward_graph, leading_axes
from minigrad.costs.steps import steps_of
from minigrad.costs.totals import Cost
from minigrad.engine import Spec, Tensor, call_of, ensure_record, is_open, override, symbols_in
from minigrad.frontend import expect_type, leaves, map_leaves, tensors_in
from minigrad.ops.random import PrivateDraws
from minigrad.transforms.graph import Graph, values_in
from minigrad.transforms.staging import Stager
from minigrad.transforms.tape import Tape

if TYPE_CHECKING:
    from minigrad.costs.sizes import OpenSizes

RANKS = range(7)  # what an unknown rank may be
ENOUGH = 16  # of the choices of ranks that work, this many of the lowest are compared

# How Python, NumPy and SymPy complain when they are given a symbol for a number.
_NEEDS_A_NUMBER = re.compile(
    r"an open size|truth value of Relational|[Cc]an(not|'t) convert|loop of ufunc|of integers"
)


class Run(NamedTuple):
    """What one call on stand-ins gave."""

    result: object
    cost: Cost
    public: Callable[[Any], Any]  # gives a size as a Spec shows it
    outputs: dict[str, list[Any]]  # by module name: the shapes that each of its calls returned


def as_spec(value: Any) -> Any:
    """The Spec of an array or a Tensor. Anything else stands for itself."""
    if isinstance(value, (Tensor, np.ndarray)):
        return Spec(value.shape, value.dtype, getattr(value, "requires_grad", False))
    return value


def runs(name: str, fn: Callable[..., Any], specs: Sequence[Any], phase: str) -> list[Run]:
    """One run or, if ranks are unknown, those of the lowest that `fn` accepts, cheapest first."""
    specs = read_specs(name, fn, specs)
    unknown = sum(spec.shape is None for spec in specs_in(specs))
    if not unknown:
        return [_run(name, fn, specs, (), phase)]
    accepted: list[Run] = []
    refusals: dict[str, None] = {}
    choices = [(rank,) * unknown for rank in RANKS]  # beyond four inputs, all get the same
    if unknown <= 4:
        choices = sorted(itertools.product(RANKS, repeat=unknown), key=sum)
    for ranks in choices:
        try:
            accepted.append(_run(name, fn, specs, ranks, phase))
        except (ValueError, IndexError, TypeError, AssertionError) as error:
            refusals[f"at rank {', '.join(map(str, ranks))}: {error}"] = None
        if len(accepted) == ENOUGH:
            break
    if not accepted:
        reasons = "\n".join(list(refusals)[: len(RANKS)])
        raise ValueError(f"{name}: no rank up to {RANKS[-1]} suits the function.\n{reasons}")
    return sorted(accepted, key=lambda run: run.cost.flops)


def read_specs(name: str, fn: object, specs: Sequence[Any]) -> Any:
    """The arguments for `fn`, checked, with a Spec for each array and Tensor."""
    mend = "For a result that has been computed use mg.cost."
    expect_type(name, callable(fn), "a function or a Module", fn, mend)
    for shape in _bare_shapes(specs):
        raise TypeError(
            f"{name}: expected a Spec, an array or a Tensor, got {shape!r}. For a shape write "
            f"mg.Spec({shape!r}); a setting such as axes or strides goes inside a lambda."
        )
    return map_leaves(as_spec, specs)


def _bare_shapes(arguments: Iterable[Any]) -> Iterator[Any]:
    """Lists and tuples of nothing but sizes, which an op would take for a short vector."""
    for items in arguments:
        if isinstance(items, (tuple, list)):
            sizes = [n for n in items if n is not None]
            if sizes and all(isinstance(n, (int, np.integer, str)) for n in sizes):
                yield items
            yield from _bare_shapes(items)


def specs_in(nest: Any) -> list[Spec]:
    return [leaf for leaf in leaves(nest) if isinstance(leaf, Spec)]


def _run(name: str, fn: Callable[..., Any], specs: Any, ranks: Sequence[int], phase: str) -> Run:
    specs, sizes = with_symbols(specs, ranks)
    with Stager() as stager:
        with Tape() as tape:
            result = call_staged(name, fn, specs, stager)
        graphs = [forward := stager.graph]
        if phase != "forward":
            graphs.append(backward_graph(_roots(name, result, forward, phase)))
        peaks = peaks_of(tape.timeline, graphs[1:], map(ensure_record, tensors_in(result)), phase)
        batch_sizes = leading_axes(x.shape for x in tensors_in(result))
        result = map_leaves(as_spec, result)  # before what `fn` wrote is taken back

    priced = graphs[1:] if phase == "backward" else graphs
    nodes = [node for graph in priced for node in graph.nodes]
    with Stager() as pricer:  # a cost rule may branch on a size too
        steps = steps_of(nodes, peaks)
    doubts = [branch for graph in (*graphs, pricer.graph) for branch in graph.branches]
    doubts += (reason for graph in priced for reason in graph.unpriced)
    if ranks:
        doubts.append(f"a rank is unknown, and was taken as {', '.join(map(str, ranks))}")
    results = values_in([node.out for graph in graphs for node in graph.nodes])
    counts = symbols_in(*(n for value in results for n in value.shape))
    if sizes or counts:
        from minigrad.costs.sizes import OpenSizes

        assumptions = [each for graph in graphs for each in graph.assumptions]
        sizes = (sizes or OpenSizes({}, {}, ())).completed(name, counts, assumptions)
    cost = Cost(steps, doubts, batch_sizes, sizes)
    return Run(result, cost, sizes.public if sizes else int, forward.module_outputs)


def _roots(name: str, result: object, graph: Graph, phase: str) -> list[Tensor]:
    """The results that a backward pass has yet to start from."""
    roots = [y for y in tensors_in(result) if y.is_leaf or not call_of(ensure_record(y)).is_swept]
    ran_backward = any(node.phase == "backward" for node in graph.nodes)
    mend = "Return a Tensor, or a tuple, list, dict or dataclass of them."
    expect_type(name, roots or ran_backward, "a result to go backward from", result, mend)
    if not roots and phase == "backward":
        raise ValueError(
            f"{name}: the function runs its own backward pass. Count the whole of it with "
            'phase="both", or have it return the loss in place of calling backward().'
        )
    return roots


def with_symbols(specs: Any, ranks: Sequence[int]) -> tuple[Any, OpenSizes | None]:
    """The Specs with a symbol for each open size. SymPy is imported only if there is one."""
    remaining = iter(ranks)
    shapes = [(None,) * next(remaining) if s.shape is None else s.shape for s in specs_in(specs)]
    sizes = None
    if not all(isinstance(n, int) for shape in shapes for n in shape):
        with uninterrupted():
            from minigrad.costs.sizes import name_sizes

        shapes, sizes = name_sizes(shapes)
    in_order = iter(shapes)

    def filled(x: Any) -> Any:
        return Spec(next(in_order), x.dtype, x.requires_grad) if isinstance(x, Spec) else x

    return map_leaves(filled, specs), sizes


def call_staged(name: str, fn: Callable[..., Any], specs: Any, stager: Stager) -> Any:
    """`fn` on stand-ins for `specs`, whatever Module or `no_grad` block the caller is in."""
    has_open = any(is_open(n) for spec in specs_in(specs) for n in spec.shape)
    try:
        with override(module="", phase="forward", grad_enabled=True), PrivateDraws():
            result = fn(*map_leaves(stager.stand_in, specs))
    except TypeError as error:
        if not _NEEDS_A_NUMBER.search(str(error)) or not (has_open or "an open size" in str(error)):
            raise
        other = "" if name == "export_onnx" else ", or run on real data inside `with mg.Tape():`"
        raise TypeError(
            f"{name}: this code loops over an open size, branches on it or needs it as a number "
            f"({error}). Give that size as an int{other}. "
            "To compute with it, use mg.zeros(n), mg.arange(n) and n ** 0.5, not np or math."
        ) from error
    mend = "Have the function return a list."
    expect_type(name, not isinstance(result, Iterator), "a result whose work has run", result, mend)
    return result
