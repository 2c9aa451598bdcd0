"""The cost of work that has run: the graph behind a tensor, or all that a tape saw."""

import warnings
from collections.abc import Iterable, Sequence

from minigrad.costs.memory import peaks_of
from minigrad.costs.steps import steps_of
from minigrad.costs.totals import Cost
from minigrad.engine import Record, Shape, Size, Tensor, ensure_record, history, is_off_tape
from minigrad.frontend import check_choice, expect_type, recovering, tensors_in
from minigrad.transforms.graph import Graph, Node
from minigrad.transforms.staging import trace_backward
from minigrad.transforms.tape import Tape

PHASES = "forward", "backward", "both"
_OFF_TAPE = (
    "{}: {} ran off the tape, so it has no record. Run it inside `with mg.Tape():`, give an input "
    "requires_grad=True outside mg.no_grad(), or .detach() to start from there."
)


@recovering
def cost(y: object, phase: str = "forward") -> Cost:
    """The Cost of the graph behind `y`: "forward", "backward" or "both". No gradient is computed.

    `y` is a Tensor, or a tuple, list or dict of them. A shared step is counted once.

    >>> w = mg.ones((3, 4), requires_grad=True)
    >>> y = mg.ones((2, 3)) @ w
    >>> mg.cost(y).flops, mg.cost(y, phase="both").flops
    (48, 96)
    """
    check_choice("cost", "phase", phase, PHASES)
    results = tensors_in(y)
    mend = "For a function or a model use mg.estimate, and for a tape, tape.cost()."
    expect_type("cost", results, "a Tensor", y, mend)
    records = history(roots := records_of("cost", results))
    calls: list[Record | Node] = [] if phase == "backward" else [*records]
    missed = filter(None, (record.unrecorded_contraction for record in records))
    advice = "run it inside `with mg.Tape():`"
    doubts = [f"a {name} ran off the tape and is not counted; {advice}" for name in missed]
    backward = [] if phase == "forward" else [backward_graph(results)]
    for graph in backward:
        calls += graph.nodes
        doubts += graph.unpriced
    peaks = peaks_of(records, backward, roots, phase)
    batch_sizes = leading_axes(result.shape for result in results)
    return Cost(steps_of(calls, peaks), doubts, batch_sizes)


def flops_behind(y: Tensor) -> int:
    """`y.flops`. A bare int cannot carry a doubt, so it raises or warns instead."""
    records = history(records_of("flops", [y]))
    for record in records:
        if name := record.unrecorded_contraction:
            raise RuntimeError(_OFF_TAPE.format("flops", f"a {name} behind this tensor"))
    prices = [record.price() for record in records]
    for doubt in {price.doubt for price in prices if price.doubt}:
        warnings.warn(f"flops is inaccurate: {doubt}.", stacklevel=3)
    return int(sum(price.flops for price in prices))


def records_of(asker: str, results: Sequence[Tensor]) -> list[Record]:
    if any(map(is_off_tape, results)):
        raise RuntimeError(_OFF_TAPE.format(asker, "this tensor"))
    return list(map(ensure_record, results))


def tape_cost(tape: Tape) -> Cost:
    forward = [record for record in tape if record.phase == "forward"]
    used = {parent for record in forward for parent in record.parents}
    results = [record.shape for record in forward if record not in used]
    # A Tape is not told what its results are: they are what no op read, and someone still holds.
    alive = [ensure_record(y) for reference in tape.results if (y := reference()) is not None]
    read = {parent for each in tape.timeline if type(each) is Record for parent in each.parents}
    peaks = peaks_of(tape.timeline, [], (record for record in alive if record not in read), "both")
    return Cost(steps_of([*tape, *tape.upkeep], peaks), list(tape.unpriced), leading_axes(results))


def backward_graph(results: list[Tensor]) -> Graph:
    return trace_backward([ensure_record(y) for y in results if y.requires_grad])


def leading_axes(shapes: Iterable[Shape]) -> list[Size | None]:
    return list(dict.fromkeys(shape[0] if shape else None for shape in shapes))
