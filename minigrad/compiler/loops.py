"""The steps of a program: loops over views of buffers, and calls back into Python."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from minigrad.compiler.expr import DType, Ints

WITH_VIEW = "load", "index"  # the terms whose detail is a View


@dataclass(eq=False)
class Buffer:
    """A run of memory: in the program's own block at `offset`, unless it has another `slot`."""

    size: int
    dtype: DType
    slot: int = 0  # its entry in the table of addresses
    offset: int = 0  # in bytes
    array: Any = None  # if it is a constant


class View(NamedTuple):
    """A walk over a buffer, with a stride for each axis of a loop. It counts in elements."""

    buffer: Buffer
    offset: int
    strides: Ints

    def by(self, strides: Sequence[int]) -> View:
        """Another walk from the same start."""
        return View(self.buffer, self.offset, tuple(strides))


class Term(NamedTuple):
    """One value inside a loop. `args` are the numbers of earlier terms.

    An "index" has a View too, which starts at 0 in an empty buffer. It is how far that has moved.
    """

    op: str  # a primitive; or "load", of the View `detail`, further on by `args[0]` if there is one
    dtype: DType
    args: Ints = ()
    detail: Any = None


class Store(NamedTuple):
    view: Any  # a View; or in a Kernel, the number of an operand
    term: int
    # Or how values combine along the summed axes: "add", "max" or "min". With "cumsum" and
    # "cumprod" there is one such axis, and the total so far is stored at each step along it.
    how: str = "set"
    offsets: int | None = None  # for a scatter: a term that moves the place further on


@dataclass(eq=False)
class Loop:
    """For each cell of `shape`, work out the terms and store some of them.

    With `factors`, their products are first added up along `summed`, to give the term "product".
    A third factor is a gate: where it is false, a product is zero and costs nothing. A third and a
    fourth are lists of where the wanted products lie in the first and the second.
    """

    shape: Ints
    summed: Ints = ()
    factors: Sequence[View] = ()
    vector_axis: int = -1  # of a product
    terms: dict[Term, int] = field(default_factory=dict)
    stores: list[Store] = field(default_factory=list)

    @property
    def kept_shape(self) -> Ints:
        return tuple(1 if axis in self.summed else n for axis, n in enumerate(self.shape))

    @property
    def scatters(self) -> bool:
        """Whether several of its cells may be added to one place."""
        return any(store.offsets is not None for store in self.stores)

    def term(self, term: Term) -> int:
        return self.terms.setdefault(term, len(self.terms))

    def load(self, view: View, offsets: int | None = None) -> int:
        """What this very loop has stored is still in a register."""
        for stored, term, _, _ in reversed(self.stores):
            if stored == view and offsets is None:
                return int(term)
        args = () if offsets is None else (offsets,)
        return self.term(Term("load", view.buffer.dtype, args, view))

    def store(self, view: View, term: int, how: str = "set", offsets: int | None = None) -> None:
        self.stores.append(Store(view, term, how, offsets))

    def reads(self) -> list[View]:
        return [*self.factors, *(term.detail for term in self.terms if term.op in WITH_VIEW)]

    def writes(self) -> list[View]:
        return [store.view for store in self.stores]

    def absorb(self, other: Loop, move: Callable[[View], View]) -> None:
        """Take on the terms and stores of `other`, with each of its views moved."""
        numbers: list[int] = []
        for term in other.terms:
            args = tuple(numbers[k] for k in term.args)
            detail = move(term.detail) if term.op in WITH_VIEW else term.detail
            if term.op == "load":
                numbers.append(self.load(detail, *args))
            else:
                numbers.append(self.term(Term(term.op, term.dtype, args, detail)))
        for view, value, how, offsets in other.stores:
            moves = None if offsets is None else numbers[offsets]
            self.store(move(view), numbers[value], how, moves)

    def reshaped(self, shape: Ints, summed: Ints, move: Callable[[View], View]) -> Loop:
        """The same work, on other axes."""
        factors = [*map(move, self.factors)]
        loop = replace(self, shape=shape, summed=summed, factors=factors, terms={}, stores=[])
        loop.absorb(self, move)
        return loop

    def split(self, axis: int, parts: int) -> Loop:
        """With a new first axis, which counts equal parts of `axis`."""
        n = self.shape[axis] // parts
        shape = (parts, *self.shape[:axis], n, *self.shape[axis + 1 :])
        summed = tuple(i + 1 for i in self.summed)
        return self.reshaped(shape, summed, lambda x: x.by((n * x.strides[axis], *x.strides)))


class Cursor(NamedTuple):
    """A buffer with a slot of its own, that lies in another: `step` elements on at each turn."""

    buffer: Buffer
    start: View
    step: int


@dataclass(eq=False)
class Repeat:
    """Run `steps` so many times in order, or until a check fails."""

    turns: int
    cursors: Sequence[Cursor]
    steps: Sequence[Loop | Repeat]

    def reads(self) -> list[View]:
        """All that it touches, whether to read or to write."""
        inner = (view for step in self.steps for view in (*step.reads(), *step.writes()))
        return [*(cursor.start for cursor in self.cursors), *inner]

    writes = reads


@dataclass(eq=False)
class Blocks(Repeat):
    """Its turns are independent. Each has slots of its own: its cursors, and in 0 its `scratch`."""

    scratch: int  # bytes

    def reads(self) -> list[View]:
        return [cursor.start for cursor in self.cursors]

    writes = reads


class Callback(NamedTuple):
    """A function of arrays that has no compiled form."""

    name: str
    run: Callable[[list[Any]], list[Any]]


@dataclass(eq=False)
class Call:
    """A step that runs in Python. Its inputs and results are (view, shape) or constants."""

    function: Callback
    inputs: list[Any]
    results: dict[int, tuple[View, Ints]] = field(default_factory=dict)
    frees: Sequence[int] = ()  # the slots of earlier calls' results that are done with by now

    def reads(self) -> list[View]:
        return [each[0] for each in self.inputs if isinstance(each, tuple)]

    def writes(self) -> list[View]:
        return [view for view, _ in self.results.values()]


Step = Loop | Repeat | Call


def unnested(steps: Sequence[Step]) -> Iterator[Step]:
    """With those in Repeats."""
    for step in steps:
        yield from (step, *unnested(step.steps if isinstance(step, Repeat) else ()))


def collapse(loop: Loop) -> Loop:
    """With its axes in the order of memory, and merged wherever all its views allow.

    The summed axes come last. A product's vector axis is the last of the others.
    """
    views = [*loop.writes(), *loop.reads()]
    leaders = [*loop.factors, *views] if loop.factors else views

    def rank(axis: int) -> Any:
        is_summed, is_vector = axis in loop.summed, bool(loop.factors) and axis == loop.vector_axis
        steps = (abs(view.strides[axis]) for view in (leaders if is_summed else views))
        return is_summed, is_vector, -next(filter(None, steps), 0)

    axes: list[int] = []  # the innermost of each merged run
    sizes: list[int] = []
    for axis in sorted((i for i, n in enumerate(loop.shape) if n > 1), key=rank):
        n = loop.shape[axis]
        is_alike = axes and (axis in loop.summed) == (axes[-1] in loop.summed)
        if is_alike and all(view.strides[axes[-1]] == n * view.strides[axis] for view in views):
            axes[-1], sizes[-1] = axis, sizes[-1] * n
        else:
            axes.append(axis)
            sizes.append(n)
    summed = tuple(k for k, axis in enumerate(axes) if axis in loop.summed)
    result = loop.reshaped(tuple(sizes), summed, lambda x: x.by([x.strides[i] for i in axes]))
    result.vector_axis = len(axes) - len(summed) - 1
    return result


def aligner(shape: Ints, view: View, host_shape: Ints, host: View) -> Callable[[View], View] | None:
    """How to walk `shape` with the axes of `host_shape`, so that `view` becomes `host`.

    Both have as many cells. Each axis may be cut into several.
    None if the two do not visit the same cells once each.
    """
    parts: dict[int, tuple[int, int]] = {}  # for a host axis: the axis that it is in, and its step
    places = {host.strides[i]: i for i, n in enumerate(host_shape) if n > 1}
    for axis, (n, stride) in enumerate(zip(shape, view.strides)):
        step = 1
        while step < n:
            if not stride or (place := places.pop(stride * step, None)) is None:
                return None
            parts[place] = axis, step
            step *= host_shape[place]
        if step != n:
            return None
    steps = [parts.get(i) for i in range(len(host_shape))]
    return lambda x: x.by([x.strides[part[0]] * part[1] if part else 0 for part in steps])
