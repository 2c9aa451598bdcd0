"""Gathering Exprs into as few loops as will compute them, and dropping what nothing uses.

It works in two stages. An elementwise Expr with one user is computed inside that user's loop. Any
other gets a buffer and a loop; but that loop joins an earlier one if it can walk in step with it.
"""

import itertools
import math
from bisect import bisect
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from minigrad.compiler import loops
from minigrad.compiler.expr import ELEMENTWISE, Expr, Ints, constant, needed_by
from minigrad.compiler.loops import Buffer, Call, Cursor, Loop, Repeat, Step, Term, View
from minigrad.compiler.repeats import Turn
from minigrad.compiler.target import current_build
from minigrad.compiler.views import base_of, own_memory

MOST_INLINED = 24  # ops in a row. This and the next keep the time to compile linear.
MOST_TERMS = 120
LOOK_BACK = 4  # loops, for one that reads the same memory
Homes = dict[Expr, tuple[Expr, int]]  # for a piece: the array that it lies in, and its offset


def fuse(roots: Sequence[Expr], buffers: dict[Expr, Buffer]) -> list[Step]:
    """The steps that compute `roots`. Those of them in `buffers` are stored there."""
    exprs = _in_order(roots)
    stored = _stored(exprs, roots)
    scheduler = _Scheduler(stored, buffers, _homes(exprs, stored - {*roots}))
    for x in exprs:
        if x in scheduler.stored:
            scheduler.add(x)
    read = Counter(view.buffer for step in scheduler.steps for view in step.reads())
    for step in scheduler.steps:  # what only its own loop reads has stayed in registers
        if isinstance(step, Loop):
            step.stores = [s for s in step.stores if read[s.view.buffer] or s.view.buffer.slot]
    return [step for step in scheduler.steps if not isinstance(step, Loop) or step.stores]


def _in_order(roots: Sequence[Expr]) -> list[Expr]:
    """All that the roots need. Work on single numbers comes as early as it can."""
    places: dict[Expr, int] = {}
    for x in needed_by(roots):
        is_small = x.op in ("input", "constant", "view") or (x.op in ELEMENTWISE and x.size == 1)
        places[x] = max([_last_fence(x), *map(places.__getitem__, x.args)]) if is_small else x.order
    return sorted(places, key=places.__getitem__)


def _last_fence(x: Expr) -> int:
    """The `order` of the last call before it that may write into the inputs. No work passes it."""
    fences = current_build().fences
    return fences[bisect(fences, x.order) - 1]


def _stored(exprs: list[Expr], roots: Sequence[Expr]) -> set[Expr]:
    """The Exprs that get a buffer. The other elementwise ones are computed where they are used."""
    stored, users = {*roots, *_worth_storing(exprs)}, Counter[Expr]()
    for x in exprs:
        users.update(x.args if x.op == "assemble" else set(x.args))
        stored.update(arg for index, arg in enumerate(x.args) if not _can_inline(x, index))
    transposed = {x.args[0] for x in exprs if x.op == "copy" and x.strides != x.args[0].strides}
    last_user = {base_of(arg): x for x in exprs if x.op != "view" for arg in x.args}
    cycles: dict[Expr, int] = {}  # of computing it from buffers
    depth: dict[Expr, int] = {}
    sources: dict[Expr, set[Expr]] = {}  # the full-size ones among those buffers
    for x in filter(lambda x: x.op in ELEMENTWISE, exprs):
        inlined = {arg for arg in x.args if arg in cycles and arg not in stored}
        cycles[x] = ELEMENTWISE[x.op] + sum(cycles[arg] for arg in inlined)
        depth[x] = 1 + sum(depth[arg] for arg in inlined)
        full = {a for a in x.args if a not in inlined and a.size == x.size and any(a.strides)}
        sources[x] = full.union(*(sources[arg] for arg in inlined))
        is_cheap = cycles[x] <= 5 and len(sources[x]) <= 1  # cheaper to redo than to store
        # Such as the signs that relu's gradient reads: noting them frees a larger array early.
        is_last = [last_user[base_of(a)] is x and base_of(a).op != "input" for a in full]
        frees_memory = x.size >= 1 << 14 and is_last == [True] and _is_test_of_one(x)
        is_shared = users[x] > 1 or x in transposed
        if frees_memory or depth[x] > MOST_INLINED or (is_shared and not is_cheap):
            stored.add(x)
    return {x for x in stored if x.op not in ("constant", "view")}


def _can_inline(user: Expr, index: int) -> bool:
    """Whether it reads each cell of that operand once, in step with its own loop."""
    if _last_fence(user) > user.args[index].order:
        return False
    if user.op in ELEMENTWISE:
        return user.args[index].shape == user.shape
    return user.op in ("reduce", "assemble") or (user.op, index) == ("scatter", 0)


def _worth_storing(exprs: list[Expr]) -> Iterator[Expr]:
    """Those that are not elementwise, that ask for it, or that a product's loop can end in."""
    waits: dict[Expr, int] = {}  # for the last product, reduction or the like that it needs
    for x in exprs:
        is_direct = x.op in ELEMENTWISE or x.op in ("view", "constant", "array")
        waits[x] = max((waits[arg] for arg in x.args), default=-1) if is_direct else x.order
        products = [a for a in x.args if base_of(a).op == "product" and a.size == x.size]
        ends_product = x.op != "cast" and any(waits[a] == waits[x] for a in products)
        if x.op not in ELEMENTWISE or x.is_kept or ends_product:
            yield x


def _is_test_of_one(x: Expr) -> bool:
    return x.dtype.kind == "b" and x.args[0].dtype.kind == "f" and x.args[-1].op == "constant"


def _homes(exprs: list[Expr], movable: set[Expr]) -> Homes:
    """Pieces that can be computed straight into the array that is assembled from them."""
    homes: Homes = {}
    for x in reversed(exprs):  # so that an array that is itself a piece has its home by then
        if x.op == "assemble" and x in movable and x.detail[1]:
            whole, start = homes.get(x, (x, 0))
            for piece, ((offset, _, strides), _) in zip(x.args, x.detail[0]):
                is_computed = piece.op in ELEMENTWISE or piece.op == "assemble"
                if is_computed and piece in movable and piece.strides == strides:
                    homes[piece] = whole, start + offset
    return homes


class _Scheduler:
    def __init__(self, stored: set[Expr], buffers: dict[Expr, Buffer], homes: Homes) -> None:
        self.stored, self.buffers, self.homes = stored, buffers, homes
        self.steps: list[Step] = []
        self.writers: dict[Buffer, list[int]] = {}  # by their place among the steps
        self.depths: list[int] = []  # how many steps in a row each one has to wait for
        self.nowhere = Buffer(0, np.dtype(np.uint8))
        self.fence = -1  # the place among the steps of the last such call, see `_last_fence`

    def view(self, x: Expr, shape: Ints | None = None) -> View:
        """Where a stored Expr, or a view of one, lies; broadcast to `shape`."""
        offset, lead = x.detail if x.op == "view" else 0, len(shape or x.shape) - x.ndim
        whole, start = self.homes.get(base_of(x), (base_of(x), 0))
        return View(self.buffers[whole], start + offset, (0,) * lead + x.strides)

    def add(self, x: Expr) -> None:
        """Give `x` its buffer, and the steps that fill it."""
        if x.op == "call":
            inputs = [a if a.op == "constant" else (self.view(a), a.shape) for a in x.args]
            self.buffers[x] = Buffer(0, x.dtype)
            self.fence = len(self.steps) if _last_fence(x) == x.order else self.fence
            return self.append(Call(x.detail, inputs), [self.buffers[x]])
        if x.op == "repeat":
            return self.repeat(x, x.detail)
        whole, start = self.homes.get(x, (x, 0))
        buffer = self.buffers.setdefault(whole, Buffer(whole.size, whole.dtype))
        if x.op == "array":
            buffer.array = x.detail
        elif x.op == "result":
            self.writers[buffer] = self.writers[self.buffers[x.args[0]]]
            call = self.steps[self.writers[buffer][0]]
            assert isinstance(call, Call)
            call.results[x.detail] = self.view(x), x.shape
        elif x.op == "assemble":
            pieces, is_disjoint = x.detail
            for piece, ((offset, shape, strides), adds) in zip(x.args, pieces):
                loop, target = Loop(shape), View(buffer, start + offset, strides)
                if piece in self.homes and self.view(piece) == target:
                    continue
                value = self.compute(loop, piece, is_root=False)
                if adds:
                    value = loop.term(Term("add", x.dtype, (loop.load(target), value)))
                loop.store(target, value)
                self.place(loop, after=() if is_disjoint else self.writers.get(buffer, ()))
        elif x.op == "reduce":
            self.place(self.reduction(x))
        elif x.op == "product":
            (summed, axis), factors = x.detail, [*map(self.view, x.args)]
            loop = Loop(x.args[0].shape, summed, factors, vector_axis=axis)
            value = loop.term(Term("product", x.dtype))
            gates_sum = len(factors) == 3 and any(factors[2].strides[i] for i in summed)
            if gates_sum and current_build().target.adds_by_gate:
                self.add_up(x, loop, value, constant(0), x.strides, "scatter")
            else:
                loop.store(self.view(x), value)
                self.append(loop, [buffer])
        elif x.op == "scatter":
            loop = Loop(x.args[0].shape)
            self.add_up(x, loop, self.compute(loop, x.args[0], is_root=False), x.args[1], *x.detail)
        elif x.op not in ("input", "repeated"):
            loop = Loop(x.shape)
            loop.store(self.view(x), self.compute(loop, x))
            self.place(loop)

    def repeat(self, x: Expr, turn: Turn) -> None:
        """A turn reaches what lies outside it by cursors. At its end it copies its carries."""
        results = {y.detail: y for y in self.stored if y.op == "repeated" and y.args[0] is x}
        outputs = [*turn.outputs.items()]
        stacked, stacks = dict(outputs[turn.carries :]), dict[Expr, Buffer]()  # equal ys share one
        for k, y in results.items():
            buffer = stacks.setdefault(stacked.get(k, y), Buffer(y.size, y.dtype))
            self.buffers.setdefault(y, buffer)
        homes = {k: self.buffers[y] for k, y in results.items()}
        inner, cursors, copies = dict[Expr, Buffer](), list[Cursor](), list[Loop]()

        def point(y: Expr, start: View, step: int = 0) -> View:
            inner[y] = Buffer(y.size, y.dtype, slot=-1)  # the Schedule will give it one
            start = start._replace(offset=start.offset + step * (turn.length - 1) * turn.reverse)
            cursors.append(Cursor(inner[y], start, -step if turn.reverse else step))
            return View(inner[y], 0, y.strides)

        for index, (own, given) in enumerate([*zip(turn.inputs, x.args)][turn.carries :]):
            point(own, self.view(given), given.strides[0] if index < turn.slices else 0)
        for own, first, (k, _) in zip(turn.inputs, x.args, outputs[: turn.carries]):
            state = View(homes.setdefault(k, Buffer(own.size, own.dtype)), 0, own.strides)
            loop = Loop(own.shape)
            loop.store(state, self.compute(loop, first, is_root=False))
            self.append(loop, [state.buffer])
            point(own, state)
        for own, (_, y) in zip(turn.inputs, outputs[: turn.carries]):
            copies.append(loop := Loop(y.shape))
            new = point(own_memory(y, inner), View(Buffer(y.size, y.dtype), 0, ()))
            value = loop.load(new._replace(strides=own.strides))
            loop.store(View(inner[own], 0, own.strides), value)
        for home, y in {homes[k]: y for k, y in stacked.items() if k in homes}.items():
            point(own_memory(y, inner), View(home, 0, ()), y.size)
        steps = [step for step in fuse([*inner], inner) if not isinstance(step, Call)]
        self.append(Repeat(turn.length, cursors, [*steps, *copies]), [*homes.values()])

    def add_up(
        self, x: Expr, loop: Loop, value: int, offsets: Expr, strides: Ints, how: str
    ) -> None:
        """Clear `x`, and then have `loop` add a value to it at each of its cells."""
        zeros, buffer = Loop(x.shape), self.buffers[x]
        zeros.store(self.view(x), self.compute(zeros, constant(np.zeros((), x.dtype))))
        moves = self.compute(loop, offsets, is_root=False)
        loop.store(View(buffer, 0, strides), value, how, moves)
        self.append(zeros, [buffer])
        self.append(loop, [buffer])

    def compute(self, loop: Loop, x: Expr, is_root: bool = True) -> int:
        """Add to `loop` the terms that give `x`, loading what is stored."""
        if x.op == "constant":
            return loop.term(Term("constant", x.dtype, (), x.detail))
        if x.op == "view" or (x in self.stored and not is_root):
            return loop.load(self.view(x, loop.shape))
        if x.op == "index":
            return loop.term(Term("index", x.dtype, (), View(self.nowhere, 0, x.detail)))
        if x.op == "gather":
            offsets = self.compute(loop, x.args[1], is_root=False)
            return loop.load(self.view(x.args[0]), offsets)
        args = tuple(self.compute(loop, arg, is_root=False) for arg in x.args)
        return args[0] if x.op == "copy" else loop.term(Term(x.op, x.dtype, args))

    def reduction(self, x: Expr) -> Loop:
        (source,), (how, axes, chunks) = x.args, x.detail
        loop = Loop(source.shape, axes)
        value = self.compute(loop, source, is_root=False)
        if chunks:
            loop = loop.split(axes[0], chunks)
        loop.store(self.view(x), value, how)
        return loop

    def place(self, loop: Loop, after: Sequence[int] = ()) -> None:
        """Join `loop` to the last step that it waits for or to a later one; or else append it."""
        written, reads = [store.view.buffer for store in loop.stores], loop.reads()
        waits = [*after, *(k for view in reads for k in self.writers.get(view.buffer, ()))]
        first, count = max([self.fence, *waits]), len(self.steps)
        for index in (first, *range(count - 1, max(first, count - 1 - LOOK_BACK), -1)):
            host = self.steps[index] if index >= 0 and index not in after else None
            if isinstance(host, Loop) and self.is_in_time(index, waits) and _join(host, loop):
                for buffer in written:
                    self.writers.setdefault(buffer, []).append(index)
                return
        self.append(loop, written)

    def depth_after(self, waits: Iterable[int]) -> int:
        return 1 + max((self.depths[k] for k in waits), default=-1)

    def is_in_time(self, host: int, waits: Sequence[int]) -> bool:
        """Whether a loop that `waits` for some steps may join `host`, as neither starts later."""
        ready, depth = self.depth_after(k for k in waits if k != host), self.depths[host]
        is_free = ready <= depth if host in waits else ready == depth
        return is_free or not current_build().target.avoids_delays

    def append(self, step: Step, written: Sequence[Buffer]) -> None:
        waits = (k for view in step.reads() for k in self.writers.get(view.buffer, ()))
        self.depths.append(self.depth_after(waits))
        for buffer in written:
            self.writers.setdefault(buffer, []).append(len(self.steps))
        self.steps.append(step)


def _join(host: Loop, guest: Loop) -> bool:
    """Have `host` do the work of `guest` too, if they meet the cells of some buffer in step."""
    if host.scatters or len(host.terms) + len(guest.terms) > MOST_TERMS:
        return False
    made = {store.view.buffer: store for store in host.stores}
    if host.summed and not host.factors:  # two reductions of one array
        is_alike = (host.shape, host.summed) == (guest.shape, guest.summed)
        shared = set(host.reads()) & set(guest.reads())
        if not (is_alike and shared) or any(view.buffer in made for view in guest.reads()):
            return False
        host.absorb(guest, lambda view: view)
        return True
    met = {*made, *(view.buffer for view in host.reads() if not host.factors)}
    if guest.summed or math.prod(guest.shape) != math.prod(host.kept_shape):
        return False
    if met.isdisjoint(x.buffer for x in guest.reads()) or (host.factors and _streams_state(guest)):
        return False

    guest, stored = loops.collapse(guest), {store.view for store in host.stores}
    needed = [view for view in guest.reads() if view.buffer in made]
    pairs = [(mine, theirs) for mine in needed[:1] for theirs in stored if theirs[:2] == mine[:2]]
    if not needed and not host.factors:
        both = itertools.product(guest.reads(), host.reads())
        pairs = [(v, w) for v, w in both if v[:2] == w[:2] and all(v.strides)]
    for mine, theirs in pairs:
        if (move := loops.aligner(guest.shape, mine, host.kept_shape, theirs)) is None:
            continue
        is_in_step = all(move(view) in stored for view in needed)
        has_lookup = any(x.op == "load" and x.args and x.detail.buffer in made for x in guest.terms)
        if not is_in_step or has_lookup:
            continue
        axis, used = host.vector_axis, [*guest.reads(), *(store.view for store in guest.stores)]
        if host.factors and any(move(view).strides[axis] not in (0, 1) for view in used):
            continue
        host.absorb(guest, move)
        return True
    return False


def _streams_state(loop: Loop) -> bool:
    """Whether it reads large inputs, as an optimiser does. Those are best read from end to end."""
    views = loops.collapse(loop).reads() if math.prod(loop.shape) >= 1 << 15 else ()
    return any(view.buffer.slot and all(view.strides) for view in views)
