"""Cost: steps, added up and taken apart in the ways that people ask for."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, SupportsIndex

from minigrad.costs.hardware import Hardware, seconds_of
from minigrad.costs.memory import enclosing
from minigrad.costs.steps import Step, fill, portion
from minigrad.engine import Expr, Size, is_open
from minigrad.frontend import expect, read_int, require
from minigrad.frontend.table import Table, Tabular

if TYPE_CHECKING:
    from minigrad.costs.sizes import OpenSizes

Steps = Iterable[Step] | Callable[[], Iterable[Step]]
HEADER = ("op", "calls", "MACs", "FLOPs", "share", "bytes moved")
UNITS = "FLOPs: floating-point operations. MACs: multiply-adds, of 2 FLOPs each."


class Cost(Tabular):
    """The work of a computation, from `mg.cost`, `tape.cost()` or `mg.estimate`.

    >>> cost = mg.estimate(lambda x, w: mg.relu(x @ w), mg.Spec((2, 3)), mg.Spec((3, 4)))
    >>> cost.flops, cost.macs, cost.by_op["relu"]
    (56, 24, Cost(flops=8, macs=0, bytes=64))
    >>> print(cost)
    op      calls  MACs  FLOPs  share  bytes moved
    ------  -----  ----  -----  -----  -----------
    matmul      1    24     48  85.7%          104
    relu        1     0      8  14.3%           64
    ------  -----  ----  -----  -----  -----------
    total       2    24     56                 168
    FLOPs: floating-point operations. MACs: multiply-adds, of 2 FLOPs each.
    """

    def __init__(
        self,
        steps: Steps,
        doubts: Sequence[str] = (),
        batch_sizes: Sequence[Size | None] = (),
        sizes: OpenSizes | None = None,
        whole: Cost | None = None,
    ) -> None:
        # There may be millions of examples, so the steps of each are made only when they are read.
        self._all_steps = steps if callable(steps) else tuple(steps).__iter__
        self._doubts = doubts  # those that belong to no single step
        self._batch_sizes = batch_sizes  # the leading axis of each result; None for a number
        self._sizes, self._whole = sizes, whole

    @cached_property
    def flops(self) -> int:
        """Floating-point operations: two for each MAC, and all other arithmetic."""
        return sum(self._figures("flops"))

    @cached_property
    def macs(self) -> int:
        """The multiply-adds of contractions: convolutions, matrix products and einsums."""
        return sum(self._figures("macs"))

    @cached_property
    def bytes(self) -> int:
        """The memory traffic, if each op reads its inputs and writes its output once."""
        return sum(self._figures("bytes"))

    @cached_property
    def peak_bytes(self) -> int:
        """The most memory that results, saved arrays and gradients hold at once.

        Each is freed after its last use. Parameters, inputs and kernels' scratch are left out.

        >>> mg.estimate(lambda x: mg.exp(mg.exp(mg.exp(x))), mg.Spec((1000,))).peak_bytes
        8000
        """
        peaks: list[Size] = [0, *dict.fromkeys(n for step in self._steps() for n in step.peaks)]
        if self._sizes is None:
            return int(max(peaks))
        # The least that any one moment can hold is a lower bound. Take one that is the fullest.
        point = self._sizes.smallest(tuple(step.bytes for step in self._steps()))
        fullest = max(peaks, key=lambda n: fill(n, point))
        return int(fill(fullest, self._sizes.smallest((fullest,))))

    @property
    def notes(self) -> list[str]:
        """The reasons why the figures may be wrong."""
        own = [step.doubt for step in self._steps() if step.doubt]
        open_sizes = self._sizes.notes() if self._sizes else []
        return list(dict.fromkeys([*self._doubts, *open_sizes, *own]))

    @property
    def inaccurate(self) -> bool:
        """Whether there is any reason to doubt the figures."""
        return bool(self.notes)

    @cached_property
    def by_op(self) -> dict[str, Cost]:
        """The cost of each kind of op. These sum to the whole."""
        return self._grouped(lambda step: [step.op])

    @cached_property
    def by_module(self) -> dict[str, Cost]:
        """The cost of each submodule, by its dotted name, with that of the modules inside it.

        Work outside every submodule is under "". The names without a dot sum to the whole.
        """
        return self._grouped(lambda step: enclosing(step.module))

    def per_example(self, batch_size: int | None = None) -> list[Cost]:
        """A Cost for each example. Masked work goes to its example; the rest is shared evenly.

        `batch_size` defaults to the leading axis of the masks or, if there are none, the result.
        """
        steps, n = self._steps(), self._batch_size(batch_size)
        return [self._part(partial(portion, steps, n, index), [1]) for index in range(n)]

    @cached_property
    def formula(self) -> Expr:
        """The FLOPs as a SymPy expression in the open sizes.

        >>> mg.estimate(mg.matmul, mg.Spec(("B", 3)), mg.Spec((3, 4))).formula
        24*B
        """
        import sympy

        terms = [step.flops for step in self._steps()]
        return self._sizes.formula(terms) if self._sizes else sympy.Integer(self.flops)

    def at(self, /, **sizes: int) -> Cost:
        """The Cost with these open sizes filled in. Sizes that the ops would refuse raise.

        >>> mg.estimate(mg.matmul, mg.Spec(("B", 3)), mg.Spec((3, 4))).at(B=10).flops
        240
        """
        if self._sizes is None:
            require("at", not sizes, "sizes", "none, as this Cost has no open sizes", sizes)
            return self
        point = self._sizes.read(sizes)
        steps = [step.at(point) for step in self._all_steps()]
        batch_sizes = [fill(n, point) for n in self._batch_sizes]
        return Cost(steps, self._doubts, batch_sizes, self._sizes.given(point))

    def seconds(self, hardware: Hardware | None = None) -> float:
        """The time by the roofline model, op by op, on `hardware` or else on this machine."""
        hardware = Hardware.measure() if hardware is None else hardware
        expect("seconds", isinstance(hardware, Hardware), "an mg.Hardware or None", hardware)
        # Open sizes are at their smallest for each figure, as they are in `flops` and `bytes`.
        figures = zip(self._steps(), self._figures("flops"), self._figures("bytes"))
        steps = [step._replace(flops=flops, bytes=moved) for step, flops, moved in figures]
        upkeep = [step for step in self._all_steps() if not step.counted]
        point = self._sizes.smallest(tuple(step.bytes for step in upkeep)) if self._sizes else {}
        return seconds_of(steps + [step.at(point) for step in upkeep], hardware)

    def plot(self, hardware: Hardware | None = None) -> Any:
        """Draw each kind of op under the roofline of `hardware`. It needs matplotlib."""
        from minigrad.viz.plots import plot_roofline

        return plot_roofline(self, Hardware.measure() if hardware is None else hardware)

    def __add__(self, other: Cost) -> Cost:
        """This work and then the other: the figures add up, and the peak is the larger one.

        >>> cost = mg.estimate(mg.exp, mg.Spec((10,)))
        >>> (cost + 2 * cost).flops, (cost + 2 * cost).peak_bytes
        (30, 40)
        """
        if not isinstance(other, Cost):
            return NotImplemented
        sizes = self._sizes or other._sizes
        if self._sizes and other._sizes:
            sizes = self._sizes.joined(other._sizes)
        batch_sizes = list(dict.fromkeys([*self._batch_sizes, *other._batch_sizes]))
        doubts = list(dict.fromkeys([*self._doubts, *other._doubts]))
        return Cost([*self._all_steps(), *other._all_steps()], doubts, batch_sizes, sizes)

    def __radd__(self, other: int) -> Cost:
        return self if type(other) is int and other == 0 else NotImplemented  # `sum` starts at 0

    def __mul__(self, times: SupportsIndex) -> Cost:
        """This work, so many times one after another."""
        if (n := read_int("Cost * n", "n", times, least=0)) == 0:
            return Cost(())
        steps = [step.repeated(n) for step in self._all_steps()]
        return Cost(steps, self._doubts, self._batch_sizes, self._sizes)

    __rmul__ = __mul__

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Cost):
            return NotImplemented
        same = operator.attrgetter("flops", "macs", "bytes", "inaccurate")
        return same(self) == same(other) and (not self._sizes or self.formula == other.formula)

    def __hash__(self) -> int:
        return hash(self.flops)

    __str__ = Tabular.__repr__

    def __repr__(self) -> str:
        if self._whole is None:
            return str(self)
        # Parts come in lists and dicts, where a table for each would be unreadable.
        flag = ", inaccurate=True" if self.inaccurate else ""
        return f"Cost(flops={self.flops}, macs={self.macs}, bytes={self.bytes}{flag})"

    def _steps(self) -> list[Step]:
        return [step for step in self._all_steps() if step.counted]

    def _figures(self, figure: str) -> list[int]:
        """One figure of every step, with open sizes at their smallest."""
        values = [getattr(step, figure) for step in self._steps()]
        if self._sizes is None or figure == "calls":
            return values
        # A part takes the sizes of its whole, so that parts add up.
        whole = self._whole or self
        point = self._sizes.smallest(tuple(getattr(step, figure) for step in whole._steps()))
        return [fill(value, point) for value in values]

    def _part(self, steps: Steps, batch_sizes: Sequence[Size]) -> Cost:
        return Cost(steps, self._doubts, batch_sizes, self._sizes, self._whole or self)

    def _grouped(self, names_of: Callable[[Step], list[str]]) -> dict[str, Cost]:
        groups: dict[str, list[Step]] = {}
        for step in self._steps():
            for name in names_of(step):
                groups.setdefault(name, []).append(step)
        batch_sizes = self._mask_sizes() or self._batch_sizes
        return {name: self._part(steps, batch_sizes) for name, steps in groups.items()}

    def _mask_sizes(self) -> list[int]:
        return sorted({len(step.edges) - 1 for step in self._steps() if step.edges})

    def _batch_size(self, given: int | None) -> int:
        masks = self._mask_sizes()
        require("per_example", len(masks) <= 1, "the batch size", "the same in every mask", masks)
        if given is not None:
            n = read_int("per_example", "batch_size", given)
            leading = f"{masks[0] if masks else n}, the leading axis of the masks"
            require("per_example", masks in ([], [n]), "batch_size", leading, n)
            return n
        found = list(dict.fromkeys(masks or self._batch_sizes))
        if len(found) != 1 or not found[0]:
            axes = ", ".join("none" if n is None else str(n) for n in found) or "none"
            raise ValueError(
                "per_example: expected results with one leading axis to take as the batch, "
                f"got {axes}. Pass batch_size."
            )
        if is_open(found[0]):
            raise ValueError(
                f"per_example: the batch size, {found[0]}, is open. Fill it in with .at() first."
            )
        return int(found[0])

    def _remarks(self) -> list[str]:
        """What stands under a table of this Cost."""
        formula = [f"FLOPs = {self.formula}"] if self._sizes else []
        return [UNITS, *formula, *(f"Inaccurate: {note}." for note in self.notes)]

    def _table(self) -> Table:
        def row(name: str, part: Cost) -> list[str]:
            share = f"{part.flops / self.flops:.1%}" if self.flops and part is not self else ""
            counts = (sum(part._figures("calls")), part.macs, part.flops, part.bytes)
            calls, macs, flops, moved = (f"{count:,}" for count in counts)
            return [name, calls, macs, flops, share, moved]

        parts = sorted(self.by_op.items(), key=lambda item: -item[1].flops)
        total = row("at least" if self._sizes else "total", self)
        return Table(HEADER, [row(*item) for item in parts], total=total, notes=self._remarks())
