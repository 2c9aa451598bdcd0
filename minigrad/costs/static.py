"""Costs and shapes without data: the user's own function runs, unchanged, on stand-ins."""

from collections.abc import Callable
from typing import Any

from minigrad.costs.recorded import PHASES
from minigrad.costs.standins import runs
from minigrad.costs.totals import Cost
from minigrad.engine import Spec, is_open
from minigrad.frontend import check_choice, map_leaves, recovering


@recovering
def estimate(fn: Callable[..., Any], *specs: object, phase: str = "forward") -> Cost:
    """The Cost of `fn(*specs)` from shapes alone. The model and the random state do not change.

    "forward" is all that `fn` runs, "backward" a backward pass from its results, "both" the sum.

    >>> x, w = mg.Spec((1_000_000, 3)), mg.Spec((3, 4), requires_grad=True)
    >>> mg.estimate(mg.matmul, x, w, phase="both").flops
    48000000
    """
    check_choice("estimate", "phase", phase, PHASES)
    return runs("estimate", fn, specs, phase)[0].cost


@recovering
def infer(fn: Callable[..., Any], *specs: object) -> Any:
    """The Spec of `fn(*specs)`, or a tuple, list, dict or dataclass of them, from shapes alone.

    A size is an int, a name, a SymPy expression in names, or None if it cannot be known.

    >>> mg.infer(mg.matmul, mg.Spec(("N", 3)), mg.Spec((3, 4)))
    Spec(('N', 4), 'float32')
    >>> mg.infer(mg.where, mg.Spec((5, 6), "bool"))
    Spec((None, 2), 'int64')
    """
    choices = runs("infer", fn, specs, "forward")

    def common(*found: Any) -> Any:
        """What holds of one result at every rank that was tried."""
        if not isinstance(first := found[0], Spec):
            return choices[0].public(first) if is_open(first) else first
        shapes = [map(run.public, spec.shape) for run, spec in zip(choices, found)]
        shape = tuple(sizes[0] if len(set(sizes)) == 1 else None for sizes in zip(*shapes))
        spec = Spec(None, first.dtype, first.requires_grad)
        # The constructor would turn a SymPy expression back into an OpenSize.
        spec.shape = shape if len({each.ndim for each in found}) == 1 else None
        return spec

    return map_leaves(common, *(run.result for run in choices))
