"""Replay: doing again, with a program, what one staged call did to Tensors.

It works on a table of Tensors: the arguments; those in the places that the function stores to;
those that it reaches from outside; the gradients that it reads; and last, those that it makes.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from minigrad.autograd.tensor import (
    ARRAY,
    GRAD,
    RECORD,
    REQUIRES_GRAD,
    Tensor,
    held_grad,
)
from minigrad.capture.arguments import Arguments
from minigrad.capture.commit import Commit
from minigrad.capture.guards import MISSING, Check, Guards
from minigrad.capture.optimizer_state import PackedState
from minigrad.capture.reach import Reach
from minigrad.capture.script import Script
from minigrad.capture.tracing import Tracer
from minigrad.compiler.target import BadValue, Mismatch, Target
from minigrad.frontend.tree import Tree, tensors_in
from minigrad.ops import random
from minigrad.optim.state import Entry, by_optimizer
from minigrad.transforms.graph import Graph, Value
from minigrad.transforms.lowering import compile_graph

Result = TypeVar("Result")


class Compiled:
    """A program that fails as the plain function would, and then has drawn no random number."""

    def __init__(
        self,
        graph: Graph,
        inputs: Sequence[Value],
        outputs: Sequence[Value],
        target: Target,
        replaces: Mapping[int, Value],
    ) -> None:
        self.graph = Graph(constants=graph.constants, nodes=graph.nodes)
        self.inputs, self.program = inputs, compile_graph(graph, inputs, outputs, target, replaces)
        self.draws = any(node.op in random.DRAWS for node in graph.nodes)

    def run(self, arrays: list[Any], commit: Callable[[Any, list[Any]], Result], to: Any) -> Result:
        """`commit(to, outputs)`. After Ctrl-C it has been done in full, or nothing has."""
        source = random.generator().bit_generator if self.draws else None
        state, has_run = source and source.state, False
        outputs: list[Any] = []
        try:
            try:
                self.program.run(arrays, outputs)
                has_run = True
                return commit(to, outputs)
            except BadValue:
                _rewind(source, state)
            self.graph.compute(dict(zip(self.inputs, arrays)))
            raise RuntimeError("jit: the program met a bad value that the plain ops let pass.")
        except BaseException:
            if has_run or (outputs and self.program.has_overwritten):
                commit(to, outputs)
            else:
                _rewind(source, state)
            raise


def _rewind(source: Any, state: Any) -> None:
    if source is not None:
        source.state = state


class Replay:
    """Made while the stand-ins are in place. `stores` and `switches` are failed checks."""

    def __init__(
        self,
        tracer: Tracer,
        reach: Reach,
        given: Sequence[Tensor],
        stores: Sequence[Check],
        switches: Sequence[Check],
        result: Tree,
    ) -> None:
        graph, stored = tracer.graph, [check.now() for check in stores]
        self.stores, found = stores, Arguments(*(check.value for check in stores))
        self.layout = found.layout
        reach.tensors.subtract(found.tensors)
        grads = {owner: grad for owner, grad in tracer.grads.items() if grad is not None}
        new_grads = tracer.written_grads()
        kept = dict.fromkeys(tensors_in((result, stored, [*new_grads.values()])))
        made = [tensor for tensor in kept if id(tensor) in tracer.created]

        # A Tensor that is reached in two ways has two rows, which must be aliases at every call.
        varying = dict.fromkeys((*given, *found.tensors, *grads.values()))
        sources = {place.owner: value for place, value in graph.reads.items()}
        entries = {
            x: (value, tracer.read(x, ARRAY))
            for x, value in sources.items()
            if isinstance(x, Entry)
        }
        used = dict.fromkeys((*varying, *sources, *tracer.before, *tracer.grads, *kept))
        old = [x for x in used if id(x) not in tracer.created and x not in entries]
        self.fixed = [x for x in old if x not in varying or reach.tensors[x] > 0]
        table = [*given, *found.tensors, *self.fixed, *grads.values()]
        row: dict[Any, int] = {}
        for index, tensor in enumerate((*table, *made)):
            row.setdefault(tensor, index)
        self.distinct = len(row) - len(made)
        self.aliases = [(k, row[tensor]) for k, tensor in enumerate(table) if row[tensor] != k]
        self.with_grad = [(row[owner], Arguments(grad).layout) for owner, grad in grads.items()]
        self.without_grad = [row[owner] for owner in tracer.grads if owner not in grads]

        read = [tensor for tensor in sources if tensor not in entries]
        written = [place.owner for place in graph.writes if place.owner not in entries]
        arrays = ", ".join(f"table[{row[tensor]}].{ARRAY}" for tensor in read)
        self.read_arrays = Script().function("table", [f"return [{arrays}]"])
        self.inputs = [sources[tensor] for tensor in read]
        self.outputs = [tracer.read(tensor, ARRAY) for tensor in (*written, *made)]
        self.replaces = {k: sources[t] for k, t in enumerate(written) if t in sources}
        self.optimizer_states = [PackedState(each, entries) for each in by_optimizer(entries)]

        commit = Commit(row)
        for k, tensor in enumerate(made, len(written)):
            commit.make(tensor, k)
        for state in self.optimizer_states:
            start = len(self.outputs)
            self.replaces.update(enumerate(state.inputs, start))
            self.inputs += state.inputs
            self.outputs += state.outputs
            commit.pass_outputs(state.entries.write, start, len(self.outputs))
        for k, tensor in enumerate(written):
            commit.write(tensor, k)
            if RECORD in tracer.before[tensor]:
                commit.copy_tape_state(tensor)
        for t in given:  # as by `x.requires_grad = True`
            if tracer.before.get(t, {}).get(REQUIRES_GRAD, t.requires_grad) != t.requires_grad:
                commit.copy_tape_state(t)
        for owner, grad in new_grads.items():
            commit.set(owner, GRAD, commit.source(grad))
        for check in (*switches, *stores):
            commit.pass_tree(check.put, check.now())
        self.commit = commit.returning(result)

        replayed = set(map(id, stores))
        checks = reach.lasting(set(sources))
        self.checks = [check for check in checks if id(check) not in replayed]

    def compile(self, graph: Graph, target: Target) -> None:
        """The second half of making one, for when all is as it was before staging."""
        for state in self.optimizer_states:
            graph.nodes = [*state.unpacking, *graph.nodes, *state.packing]
        self.guards = Guards(self.checks)
        self.compiled = Compiled(graph, self.inputs, self.outputs, target, self.replaces)

    def _table(self, given: list[Tensor]) -> list[Any] | None:
        """This call's Tensors, or None if they are not related as the staged ones were."""
        if self.stores:
            found = Arguments(*(check.now() for check in self.stores))
            if found.layout != self.layout or any(x != (type(None), None) for x in found.values):
                return None
            given = given + found.tensors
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

    def run(self, given: list[Tensor]) -> Tree:
        """The function's result; or MISSING, with nothing done, if this call is another kind."""
        if (table := self._table(given)) is None:
            return MISSING
        for converts in (False, True):
            arrays = self.read_arrays(table)
            for state in self.optimizer_states:
                arrays += state.entries.read(converts)
            try:
                return self.compiled.run(arrays, self.commit, table)
            except Mismatch:
                pass
        return MISSING
