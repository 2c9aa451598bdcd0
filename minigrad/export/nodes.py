"""Writing a Graph's nodes: each by its op's rule or, if it has none, by the ops of its formula."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from minigrad.engine import AnyOp, Rule, Size, Spec, as_tensor, is_open, override, symbols_in, wrap
from minigrad.export.arrays import count_to
from minigrad.export.operators import RULES
from minigrad.export.writer import CannotWrite, Wire, Writer
from minigrad.frontend import UserOp, leaves, with_line
from minigrad.frontend.user_ops import InUserRule
from minigrad.ops.formula_op import FormulaOp, check_results
from minigrad.ops.random import validate
from minigrad.transforms.graph import Graph, Node, Value, values_in
from minigrad.transforms.loop_body import Body
from minigrad.transforms.scan_op import scan_op
from minigrad.transforms.staging import Stager

NO_OPERATOR = "ONNX has no operator that we know for {!r}. Compose it of other ops"


class GraphWriter(Writer):
    """Knows the Wire of each Value that has been written."""

    def __init__(self, labels: Mapping[Value, str | None]) -> None:
        super().__init__()
        self.labels = labels  # the names of parameters and buffers
        self.wires: dict[Value, Wire] = {}
        self.live: set[Value] = set()  # those that a needed node or an output reads

    def needed_nodes(self, graph: Graph) -> list[Node]:
        """The nodes that lead to an output or a check, or tell a size which such a node needs."""
        values = reversed(values_in([graph.inputs, *(node.out for node in graph.nodes)]))
        first_with = {n.expr: value for value in values for n in value.shape if is_open(n)}
        live, needed = self.live, []
        live.update(values_in([graph.outputs, graph.refused]))
        for node in reversed(graph.nodes):
            if node.op is validate or live.intersection(values_in([node.out, node.saved])):
                sizes = [*node.inputs, *(n for y in values_in(node.out) for n in y.shape)]
                live.update(values_in([node.inputs, *map(first_with.get, symbols_in(*sizes))]))
                needed.append(node)
        return needed[::-1]

    def operand(self, x: Any) -> Any:
        """The Wire of a Value. A number, an open size or None stands for itself."""
        if isinstance(x, Value) and x not in self.wires:
            if x.known is None:
                raise CannotWrite("it reads an array that an ONNX operator keeps to itself")
            self.wires[x] = self.constant(x.known, name=self.labels.get(x)).widened()
        return self.wires[x] if isinstance(x, Value) else x

    def write(self, node: Node, expanding: tuple[AnyOp, ...] = ()) -> None:
        """`expanding` holds the ops whose formulas this node is a part of."""
        rule = RULES.get(node.op.original) if isinstance(node.op, FormulaOp) else None
        out = rule and Wire(self, "", node.out.dtype, node.out.shape)
        result = rule and rule(out, *map(self.operand, node.inputs), **node.settings)
        if node.op is scan_op:
            values, results = self._write_scan(node, **node.settings)
        else:
            values = values_in([node.out, node.saved])
            results = [result] if result else self._write_formula(node, expanding)
        for value, wire in zip(values, results):
            self.wires[value] = self.holding(value, wire.cast(value.dtype).widened())

    def _write_scan(self, node: Node, body: Body, length: Size, reverse: bool) -> tuple[Any, Any]:
        """The results that are needed, and their Wires. Some are stacked only for a gradient."""
        n, split = body.carries, body.carries + body.slices
        given, inputs = [*map(self.operand, node.inputs)], body.graph.inputs
        outs = [y for k, y in enumerate(node.out) if k < n or y in self.live]
        ends = [port.value for y, port in zip(node.out, body.outputs) if y in outs]

        def turn() -> Iterable[Wire]:
            own = [self.input("turn", x) for x in (*inputs[:split], Spec((), "int64"))]
            self.wires = self.wires | dict(zip(inputs, own[:split] + given[split:]))
            for part in self.needed_nodes(replace(body.graph, outputs=ends)):
                self.write(part)
            return map(self.operand, ends)

        def turns() -> list[Wire]:  # A count goes along with the xs, as there may be none.
            wires = [x.cast(to.dtype) for x, to in zip(given, inputs[:split])]
            wires.append(count_to(self, length))
            xs, ys = [int(reverse)] * (body.slices + 1), [int(reverse)] * (len(outs) - n)
            ways = {"scan_input_directions": xs, "scan_output_directions": ys or None}
            graph = self.subgraph(turn, ends)
            return self.several("Scan", wires, outs, body=graph, num_scan_inputs=len(xs), **ways)

        def no_turns() -> list[Wire]:  # which a runtime's Scan cannot take
            return given[:n] + [self.constant(0, y.dtype).Expand([*y.shape]) for y in outs[n:]]

        if not is_open(length):
            return outs, turns() if length else no_turns()
        some, none = self.subgraph(turns, outs), self.subgraph(no_turns, outs)
        has_turns = self.wire(length, bool)
        return outs, self.several("If", [has_turns], outs, then_branch=some, else_branch=none)

    def _write_formula(self, node: Node, expanding: tuple[AnyOp, ...]) -> list[Wire]:
        formula = formula_of(node.op)
        if node.op in expanding:  # as when the forward of `det` calls `np.linalg.det`
            raise CannotWrite(NO_OPERATOR.format(node.op.name))
        try:
            graph = _stage_formula(formula, node)
            for part in self.needed_nodes(graph):
                self.write(part, (*expanding, node.op))
        except Exception as error:  # NumPy code can fail on a Tensor in any way
            if isinstance(node.op, UserOp):
                raise CannotWrite(f"in its formula, {with_line(error)}") from error
            raise CannotWrite(NO_OPERATOR.format(node.op.name)) from error
        if graph.branches:
            raise CannotWrite(f"its formula branches on an open size: {graph.branches[0]}")
        self.assumptions += graph.assumptions
        for is_bad in graph.refused:
            self.refuse(self.operand(is_bad), f"{node.op.name} needs values in range")
        return list(map(self.operand, graph.outputs))


def formula_of(op: AnyOp) -> Rule:
    """The op's forward, if it depends on its arguments alone."""
    if isinstance(op, FormulaOp) and not op.has_effects:
        return op.formula
    if isinstance(op, UserOp):
        raise CannotWrite(
            "it is an op of your own. If its forward is a formula of its arguments alone, make it "
            "with mg.op(fused=True); else compose it of other ops"
        )
    draws = "it draws random numbers. For dropout call .eval(); else make them an input"
    raise CannotWrite(draws if isinstance(op, FormulaOp) else NO_OPERATOR.format(op.name))


def _stage_formula(formula: Rule, node: Node) -> Graph:
    """The Graph of `formula`, run on stand-ins for the node's own inputs."""
    inputs = [wrap(x) if isinstance(x, Value) else x for x in node.inputs]
    with override(grad_enabled=False), Stager() as stager:
        with InUserRule():
            results = list(map(as_tensor, leaves(formula(*inputs, **node.settings))))
        promised = values_in([node.out, node.saved])
        if not isinstance(node.op, UserOp):  # a built-in op's dtype is its shape rule's
            results = [y.astype(x.dtype) for x, y in zip(promised, results, strict=True)]
        check_results(node.op, promised, results)
        return stager.finish(results)
