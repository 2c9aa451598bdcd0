"""Replay: doing again, with a program, what one staged call did to Tensors.

It works on a table of Tensors: the arguments; those in the places that the function stores to;
those that it reaches from outside; the gradients that it reads; and last, those that it makes.
"""

import weakref
from collections import Counter
from collections.abc import Sequence
from typing import Any

from minigrad.autograd.tensor import REQUIRES_GRAD, held_grad
from minigrad.capture.arguments import Arguments
from minigrad.capture.checks import MISSING, Check, stores_tensors
from minigrad.capture.commit import Commit
from minigrad.capture.guards import Guards
from minigrad.capture.optimizer_state import PackedState
from minigrad.capture.places import shape_and_dtype
from minigrad.capture.reach import Reach
from minigrad.capture.stage import Tracer
from minigrad.capture.user_forwards import Call
from minigrad.capture.user_ops import UserOps
from minigrad.compiler.target import Mismatch, Target
from minigrad.engine import ARRAY, Tensor, held_array
from minigrad.frontend.tree import Tree
from minigrad.ops import random
from minigrad.optim.state import Entry, by_optimizer
from minigrad.transforms.graph import Graph, Value
from minigrad.transforms.lowering import compile_graph

Sources = dict[Tensor, Value]  # the input of the Graph that each Tensor was read as


class Replay:
    """Made while the stand-ins are in place.

    `writes` are the checks that the call has broken, and `kept` the Tensors that outlive it.
    """

    owners: Sequence[weakref.ref[object]] = ()  # the arguments with which it is to be forgotten
    pinned: Sequence[object] = ()  # the other arguments, whose ids no new object may take

    def __init__(self, staged: UserOps, writes: list[Check], kept: list[Tensor], result: Tree):
        tracer, reach = staged.tracer, staged.reach
        self.writes, self.stores = writes, [*filter(stores_tensors, writes)]
        made = [tensor for tensor in dict.fromkeys(kept) if id(tensor) in tracer.created]
        sources = {place.owner: value for place, value in tracer.graph.reads.items()}
        rows = self._lay_out_table(tracer, reach, [*sources, *kept])
        self.forwards = staged.finish(rows)
        rows |= {tensor: row for row, tensor in enumerate(made, self.rows)}
        commit = Commit(rows, self.rows, self.forwards.made if self.forwards.scenes else None)
        self._connect_tensors(tracer, sources, made, commit)
        self._connect_optimizers(tracer, sources, commit)
        for t in reach.arguments:  # as by `x.requires_grad = True`
            if tracer.before.get(t, {}).get(REQUIRES_GRAD, t.requires_grad) != t.requires_grad:
                commit.copy_tape_state(t)
        self.commit = commit.returning(result)
        self._choose_checks(reach, sources)

    def _lay_out_table(self, tracer: Tracer, reach: Reach, used: list[Tensor]) -> dict[Tensor, int]:
        """Gives the first row of each Tensor that was there before the call."""
        given, found = reach.arguments, Arguments(*(check.value for check in self.stores))
        self.layout, reached = found.layout, reach.tensors - Counter(found.tensors)
        grads = {owner: grad for owner, grad in tracer.grads.items() if grad is not None}
        varying = dict.fromkeys((*given, *found.tensors, *grads.values()))
        everyone = dict.fromkeys((*varying, *used, *tracer.before, *tracer.grads))
        old = [x for x in everyone if id(x) not in tracer.created and not isinstance(x, Entry)]
        # A Tensor that is reached in two ways has two rows, which must be aliases at every call.
        self.fixed = [x for x in old if x not in varying or x in reached]
        table = [*given, *found.tensors, *self.fixed, *grads.values()]
        rows = {tensor: row for row, tensor in reversed([*enumerate(table)])}
        self.rows, self.distinct = len(table), len(rows)
        self.strangers = reached.keys() - rows.keys()  # The function can tell them by `is`.
        self.aliases = [(k, rows[tensor]) for k, tensor in enumerate(table) if rows[tensor] != k]
        self.with_grad = [(rows[owner], Arguments(grad).layout) for owner, grad in grads.items()]
        self.without_grad = [rows[owner] for owner in tracer.grads if owner not in grads]
        return rows

    def _connect_tensors(
        self, tracer: Tracer, sources: Sources, made: list[Tensor], commit: Commit
    ) -> None:
        read = [tensor for tensor in sources if not isinstance(tensor, Entry)]
        written = [x.owner for x in tracer.graph.writes if not isinstance(x.owner, Entry)]
        self.read_rows = [commit.rows[tensor] for tensor in read]
        self.inputs = [sources[tensor] for tensor in read]
        self.outputs = commit.repeat_writes(tracer, written, made, self.writes)
        self.replaces = {k: sources[t] for k, t in enumerate(written) if t in sources}

    def _connect_optimizers(self, tracer: Tracer, sources: Sources, commit: Commit) -> None:
        entries = {x: (sources[x], tracer.read(x, ARRAY)) for x in sources if isinstance(x, Entry)}
        self.optimizer_states = [PackedState(each, entries) for each in by_optimizer(entries)]
        for state in self.optimizer_states:
            start = len(self.outputs)
            self.replaces.update(enumerate(state.inputs, start))
            self.inputs += state.inputs
            self.outputs += state.outputs
            commit.pass_outputs(state.entries.write, start, len(self.outputs))

    def _choose_checks(self, reach: Reach, sources: Sources) -> None:
        """Those that later calls need. An argument's checks go to whichever is in its place."""
        positions = {id(tensor): index for index, tensor in enumerate(reach.arguments)}
        unneeded, checked_by_program = {*map(id, self.stores)}, {*map(id, sources)}
        self.checks, self.carried = list[Check](), list[tuple[int, Check]]()
        for place, check in reach.checks.items():
            is_input = check.key is shape_and_dtype and id(check.holder) in checked_by_program
            if id(check.holder) in positions:
                self.carried.append((positions[id(check.holder)], check._replace(holder=None)))
            elif place in reach.lasting and not (is_input or id(check) in unneeded):
                self.checks.append(check)

    def compile(self, graph: Graph, target: Target) -> None:
        """The second half of making one, for when all is as it was before staging."""
        for state in self.optimizer_states:
            graph.nodes = [*state.unpacking, *graph.nodes, *state.packing]
        self.guards = Guards(self.checks)
        if self.forwards:
            self.outputs = self.forwards.connect(self.checks, self.writes, self.outputs)
        if self.forwards.scenes:  # A forward may keep a weight's array.
            self.replaces.clear()
        self.program = compile_graph(graph, self.inputs, self.outputs, target, self.replaces)
        self.ops, self.draws = len(graph.nodes), any(x.op in random.DRAWS for x in graph.nodes)

    def _table(self, given: list[Tensor]) -> list[Any] | None:
        """This call's Tensors, or None if they are not related as the staged ones were."""
        if self.stores:
            found = Arguments(*(check.now() for check in self.stores))
            if found.layout != self.layout or any(x != (type(None), None) for x in found.values):
                return None
            given = given + found.tensors
        if self.strangers and not self.strangers.isdisjoint(given):
            return None
        for index, check in self.carried:
            if not check._replace(holder=given[index]).holds():
                return None
        table: list[Any] = given + self.fixed
        for owner, layout in self.with_grad:
            if (grad := held_grad(table[owner])) is None or Arguments(grad).layout != layout:
                return None
            table.append(grad)
        if self.without_grad and any(held_grad(table[k]) is not None for k in self.without_grad):
            return None
        if self.aliases and any(table[k] is not table[first] for k, first in self.aliases):
            return None
        return table if len(set(table)) == self.distinct else None

    def run(self, given: Arguments) -> Tree:
        """The function's result; or MISSING, with nothing done, if this call is another kind."""
        if (table := self._table(given.tensors)) is None:
            return MISSING
        for converts in (False, True):
            arrays = [*map(held_array, map(table.__getitem__, self.read_rows))]
            for state in self.optimizer_states:
                arrays += state.entries.read(converts)
            try:
                return self._run_program(arrays, table, given)
            except Mismatch:
                pass
        return MISSING

    def _run_program(self, arrays: list[Any], table: list[Any], given: Arguments) -> Tree:
        """After an error or Ctrl-C, all has been committed; or nothing has, nor been drawn."""
        source = random.generator().bit_generator if self.draws else None
        state, has_run = source.state if source else {}, False
        outputs: list[Any] = []
        try:
            if self.forwards:
                Call(self.forwards, table, given, source).run(self.program, arrays, outputs)
            else:
                self.program.run(arrays, outputs)
            has_run = True
            return self.commit(table, outputs)
        except BaseException:
            if has_run or (outputs and self.program.has_overwritten):
                self.commit(table, outputs)
            elif source is not None:
                source.state = state
            raise
        finally:
            self.forwards.made.clear()
