"""From a Graph to a program. Each op is folded into a constant, run on Exprs, or left to Python."""

from collections.abc import Container, Mapping, Sequence
from contextlib import suppress
from functools import reduce
from operator import or_
from typing import Any

import numpy as np

from minigrad.autograd.device import CPU, CUDA, to_host
from minigrad.compiler import draws, expr, repeats, views
from minigrad.compiler.expr import Expr, Ints, Unsupported, constant, dense_strides, is_native
from minigrad.compiler.loops import Callback
from minigrad.compiler.schedule import Schedule
from minigrad.compiler.target import BadValue, Program, Target, building, current_build
from minigrad.compiler.views import channels_last
from minigrad.engine import held_array, override
from minigrad.frontend import UserOp, leaves, with_line
from minigrad.ops import random
from minigrad.ops.creation import full_op, to_op
from minigrad.ops.formula_op import FormulaOp, check_results
from minigrad.transforms.graph import Graph, Node, Value, values_in
from minigrad.transforms.loop_body import Body
from minigrad.transforms.scan_op import scan_op

Values = Sequence[Value]
LEAST_DRAWS = 4096  # Fewer take NumPy less time than their loops take to launch.


def compile_graph(
    graph: Graph, inputs: Values, outputs: Values, target: Target, replaces: Mapping[int, Value]
) -> Program:
    """`replaces` gives, for some outputs, the input that the caller will drop in their favour.

    The first `outputs` are those that are `shown` to nodes, in their order.
    If anything lies on the card, the card takes the place of `target`, and does all the work.
    """
    devices = [value.device for value in (*inputs, *outputs)]
    if CUDA in devices or any(node.op is to_op for node in graph.nodes):
        from minigrad.kernels.cuda.target import Card

        target = Card(devices)
    place = {value: index for index, value in enumerate(inputs)}
    replaced = {k: place[value] for k, value in replaces.items()}
    with building(target):
        given = {place[x]: held_array(at.owner) for at, x in graph.reads.items() if x in place}
        ins = _images(target, given, replaced.values())
        sources = {x: _source(x, ins.get(k)) for k, x in enumerate(inputs)}
        lowering = Lowering(graph, sources)
        rest = map(lowering.expr, outputs[len(lowering.shown) :])
        results = dict(enumerate((*lowering.shown, *rest)))
        outs = _images(target, results, replaced)
        results |= {k: results[k].transpose(order) for k, order in outs.items()}
        bases = [*map(views.base_of, sources.values())]
        schedule = Schedule(bases, [*results.values()], lowering.effects, replaced)
    schedule.image_inputs, schedule.image_outputs = ins, outs
    return target.program(schedule)


def _images(target: Target, arrays: Mapping[int, Any], state: Container[int]) -> dict[int, Ints]:
    """Those that can stay channels-last. State is in C's order, as a checkpoint would load it."""
    free = (k for k, x in arrays.items() if k not in state and isinstance(x, (Expr, np.ndarray)))
    return {k: order for k in free if target.name == CPU and (order := channels_last(arrays[k]))}


def _source(x: Value, order: Ints | None) -> Expr:
    """A view of a new input, whose axes are those of `x` in this order."""
    shape = tuple(x.shape[axis] for axis in order or range(x.ndim))
    return views.view(Expr("input", (), shape, x.dtype), x.shape, dense_strides(x.shape, order))


class Lowering:
    """The Expr of each Value of a Graph, given those of its inputs."""

    def __init__(self, graph: Graph, sources: Mapping[Value, Expr]) -> None:
        self.exprs = dict(sources)
        self.arrays = {value: value.known for value in graph.constants}  # what is known already
        self.effects: list[Expr] = []  # calls that must run even if nothing uses them
        self.reserved: tuple[Expr, list[Value]] | None = None  # see `uniform`
        self.shown: list[Expr] = []
        self.exposed = {*map(views.base_of, sources.values())}  # the memory that Tensors hold
        for node in graph.nodes:
            for value in node.shown or ():
                self.expose(value)
            self.add(node)

    def expr(self, value: Value) -> Expr:
        if value not in self.exprs:
            self.exprs[value] = constant(self.arrays[value])
        return self.exprs[value]

    def add(self, node: Node) -> None:
        op, results = node.op, values_in((node.out, node.saved))
        is_pure = isinstance(op, FormulaOp) and not op.has_effects
        if is_pure and op is not scan_op and (folded := self.folded(node)) is not None:
            self.arrays.update(zip(results, folded))
            return
        if op is random.uniform and node.out.size >= LEAST_DRAWS and is_native(node.out.dtype):
            self.exprs[node.out] = self.uniform(node.out)
            return
        given = [self.expr(x) if isinstance(x, Value) else x for x in node.inputs]
        new = _on_exprs(node, given, results) if is_pure else ""
        if isinstance(new, str):
            arrays = [x for x in given if isinstance(x, Expr)]
            if isinstance(op, UserOp) and (failures := current_build().failures):
                arrays.append(reduce(or_, failures))  # The plain call would not get this far.
            call = Expr("call", arrays, (), np.dtype(bool), None, _callback(node, new))
            if not is_pure or node.phase != "backward":  # it may be there to raise an error
                self.effects.append(call)
            if node.shown is not None:
                self.fence(call)
            new = [_result(call, index, value) for index, value in enumerate(results)]
        self.exprs.update(zip(results, new))

    def expose(self, value: Value) -> None:
        """Compute it straight into an output, so that this is ready for a user's forward."""
        self.exposed.add(own := views.own_memory(self.expr(value), self.exposed))
        self.exprs[value] = views.view(own, value.shape, dense_strides(value.shape))
        self.shown.append(self.exprs[value])
        self.arrays.pop(value, None)

    def fence(self, call: Expr) -> None:
        """A user's forward may write into a Tensor's `.data`, which is therefore read anew."""
        build = current_build()
        build.fences.append(call.order)
        for key, x in [*build.exprs.items()]:
            if not self.exposed.isdisjoint(map(views.base_of, x.args)):
                del build.exprs[key]

    def uniform(self, out: Value) -> Any:
        """Python only moves the generator on, in one call for draws with no other between them."""
        if self.reserved is None or self.reserved[0] is not self.effects[-1]:
            wanted: list[Value] = []

            def reserve(_: object) -> list[Any]:
                source = random.generator().bit_generator
                return [draws.reserve(source, x.size, x.dtype) for x in wanted]

            call = Expr("call", (), (), np.dtype(bool), None, Callback("reserve_draws", reserve))
            self.effects.append(call)
            self.reserved = call, wanted
        call, outs = self.reserved
        start = Expr("result", (call,), draws.START, draws.WORD, None, len(outs))
        outs.append(out)
        return draws.uniform(start, out.shape, out.dtype)

    def folded(self, node: Node) -> list[Any] | None:
        """The op's results, if its inputs are all known."""
        if any(isinstance(x, Value) and x not in self.arrays for x in node.inputs):
            return None
        given = [self.arrays[x] if isinstance(x, Value) else x for x in node.inputs]
        with suppress(Exception), np.errstate(all="ignore"), override(kernels="numpy"):
            if node.op is to_op:
                return given
            if node.op is full_op:  # which then takes no memory
                value = np.asarray(given[0]).astype(node.out.dtype)
                return [np.broadcast_to(value, node.out.shape)]
            return leaves(node.op.run(given, node.settings))
        return None  # it will raise again when the program runs


@scan_op.override("compiler")
def _repeat(*inputs: Expr, body: Body, length: int, reverse: bool) -> list[Expr]:
    n, split = body.carries, body.carries + body.slices
    for shared in inputs[split:]:  # A weight is worth laying out, as every turn multiplies by it.
        views.base_of(shared).products += length

    def turn(given: list[Expr]) -> list[Expr]:
        lowering = Lowering(body.graph, dict(zip(body.graph.inputs, (*given, *inputs[split:]))))
        if lowering.effects:
            raise Unsupported(f"{lowering.effects[0].detail.name} in its body runs in Python")
        return [lowering.expr(y.value) for y in body.outputs]

    return repeats.repeat(turn, inputs[:n], inputs[n:split], length, reverse)


def _on_exprs(node: Node, given: list[Any], results: list[Value]) -> list[Expr] | str:
    """The op's results by its formula, or else why that goes beyond what Exprs can do."""
    assert isinstance(node.op, FormulaOp)
    arrays = [x for x in (*given, *results) if isinstance(x, (Expr, Value))]
    if not all(x.size and is_native(x.dtype) for x in arrays):
        return "an array is empty, or its dtype is not compiled"
    rule = node.op.compiled_form(current_build().target.name)
    try:
        new = [constant(y) for y in leaves(rule(*given, **node.settings))]
    except Exception as error:  # if the inputs are at fault, forward will say so
        return f"not compiled: {with_line(error)}"
    fits = [(y.shape, y.dtype) for y in new] == [(y.shape, y.dtype) for y in results]
    return new if fits else "it departs from its shape rule"


def _callback(node: Node, reason: str) -> Callback:
    is_users, expected = isinstance(node.op, UserOp), values_in((node.out, node.saved))

    def run(arrays: list[Any]) -> list[Any]:
        given = (x.copy("K") if is_users else x for x in arrays)  # a user's op may keep them
        inputs = [next(given) if isinstance(x, Value) else x for x in node.inputs]
        if any(given):  # a check before it has failed
            raise BadValue
        try:
            with np.errstate(all=None if is_users and node.phase == "forward" else "ignore"):
                results = [*map(to_host, leaves(node.op.run(inputs, node.settings)))]
        except Exception as error:
            raise BadValue from error
        check_results(node.op, expected, results)
        return [np.array(y) for y in results] if is_users else results

    tells = is_users or node.op is scan_op
    return Callback(f"{node.op.name} ({reason})" if tells and reason else node.op.name, run)


def _result(call: Expr, index: int, value: Value) -> Expr:
    """One of the arrays that a call gives. It is likely to lie as the first input does."""
    first, order = next(iter(call.args), None), None
    if first is not None and first.ndim == value.ndim and is_native(value.dtype):
        order = None if expr.is_broadcast(first) else expr.memory_order(first.strides)
    strides = dense_strides(value.shape, order)
    return Expr("result", (call,), value.shape, value.dtype, strides, index)
