"""The cost of work that has run: the graph behind a tensor, or all that a tape saw."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from minigrad.autograd.backward import rehearse
from minigrad.autograd.modes import switch
from minigrad.autograd.registry import implements
from minigrad.autograd.spec import Shape, Size
from minigrad.autograd.tape import Record, Tape
from minigrad.autograd.tensor import Tensor
from minigrad.costs.steps import steps_of
from minigrad.costs.totals import Cost


def cost(y: object, phase: str = "forward") -> Cost:
    """The Cost of the graph behind `y`: "forward", "backward" or "both". No gradient is computed.

    `y` is a Tensor, or a tuple, list or dict of them. A shared step is counted once.

    >>> w = mg.ones((3, 4), requires_grad=True)
    >>> y = mg.ones((2, 3)) @ w
    >>> mg.cost(y).flops, mg.cost(y, phase="both").flops
    (48, 96)
    """
    check_phase("cost", phase)
    results = tensors_in(y)
    if not results:
        raise TypeError(
            f"cost: expected a Tensor, got {type(y).__name__}. For a function or a model use "
            "mg.estimate, and for a tape, tape.cost()."
        )
    behind = dict.fromkeys(record for result in results for record in result._history("cost"))
    records = [] if phase == "backward" else list(behind)
    doubts = [
        f"a {record.missed} ran off the tape and is not counted; run it inside `with mg.Tape():`"
        for record in behind
        if record.missed
    ]
    if phase != "forward":
        backward = backward_tape(results)
        records += backward
        doubts += backward.unpriced
    return Cost(steps_of(records), doubts, leading_axes(result.shape for result in results))


@implements("Tape.cost")
def tape_cost(tape: Tape) -> Cost:
    forward = [record for record in tape if record.phase == "forward"]
    used = {parent for record in forward for parent in record.parents}
    results = [record.shape for record in forward if record not in used]
    return Cost(steps_of(tape), list(tape.unpriced), leading_axes(results))


def backward_tape(results: list[Tensor]) -> Tape:
    """The ops that a backward pass from `results` would run."""
    roots: list[Record] = [result._place() for result in results if result.requires_grad]
    with switch(observers=()), Tape() as tape:
        rehearse(list(dict.fromkeys(roots)))
    return tape


def check_phase(name: str, phase: str) -> None:
    if phase not in ("forward", "backward", "both"):
        raise ValueError(f'{name}: phase must be "forward", "backward" or "both", got {phase!r}.')


def tensors_in(value: object) -> list[Tensor]:
    """The Tensors in any nest of tuples, lists, dicts and dataclasses."""
    if hasattr(value, "__dataclass_fields__"):
        value = [getattr(value, name, None) for name in value.__dataclass_fields__]
    if isinstance(value, Mapping):
        value = list(value.values())
    if isinstance(value, (tuple, list)):
        return [tensor for item in value for tensor in tensors_in(item)]
    return [value] if isinstance(value, Tensor) else []


def leading_axes(shapes: Iterable[Shape]) -> list[Size | None]:
    return list(dict.fromkeys(shape[0] if shape else None for shape in shapes))
