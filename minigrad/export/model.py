"""From a function to an ONNX model: stage it, and write each node that its results need."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NoReturn

import onnx

from minigrad.autograd.context import context, override
from minigrad.autograd.op import AnyOp
from minigrad.autograd.open_size import symbols_in
from minigrad.autograd.signature import Settings
from minigrad.autograd.spec import is_open
from minigrad.costs.standins import as_spec, call_staged, check_call, specs_in, with_symbols
from minigrad.export.operators import rule_for
from minigrad.export.writer import CannotWrite, Wire, Writer
from minigrad.frontend.source import Line, user_line
from minigrad.frontend.tree import Tree, branches, map_leaves
from minigrad.nn import Module
from minigrad.ops.random import PrivateDraws
from minigrad.transforms.graph import Graph, Node, Value, values_in
from minigrad.transforms.staging import Stager

NAME = "export_onnx"


class _Unreadable(Value):
    def read(self) -> Any:
        if self.known is None:
            raise TypeError(
                f"{NAME}: a file cannot hold code that reads or branches on a tensor's value. "
                f"To choose between results use mg.where. At {user_line()}"
            )
        return self.known


class _LineStager(Stager):
    """Notes the user's line for each node."""

    value_type = _Unreadable

    def __init__(self) -> None:
        super().__init__()
        self.lines: list[Line] = []

    def apply(self, op: AnyOp, inputs: Sequence[Any], settings: Settings) -> Any:
        if op.shape_rule is None and not op.elementwise:  # only a user's op has neither
            _refuse(op, context.module, user_line(), _no_operator(op))
        result = super().apply(op, inputs, settings)
        self.lines += [user_line()] * (len(self.graph.nodes) - len(self.lines))
        return result


def serialize(model: Callable[..., Any], specs: Sequence[Any]) -> bytes:
    owner = getattr(model, "__self__", model)  # a method, such as `model.encode`, has its Module
    module = owner if isinstance(owner, Module) else Module()
    with _evaluating(module):
        graph, lines = _stage(model, specs)
    writer = Writer()
    names = [name for name, spec in _named_arguments(model, specs) if specs_in(as_spec(spec))]
    wires = {value: writer.input(name, value) for name, value in zip(names, graph.inputs)}
    outputs = {writer.unique(name): y for name, y in _named_results(graph.outputs)}
    known_as = {x: name for name, x in (*module.named_parameters(), *module.named_buffers())}
    labels = {value: known_as.get(place.tensor) for place, value in graph.reads.items()}

    def wire(x: Any) -> Any:
        if isinstance(x, Value) and x not in wires:
            wires[x] = writer.constant(x.read(), name=labels.get(x)).widened()
        return wires[x] if isinstance(x, Value) else x

    for node, line in _needed(graph, lines):
        try:
            wires.update(_write(writer, node, list(map(wire, node.inputs))))
        except CannotWrite as reason:
            _refuse(node.op, node.module, line, str(reason))
    for name, y in outputs.items():
        writer.output(name, wire(y), y)
    proto = writer.model(getattr(model, "__name__", type(model).__name__))
    contents: bytes = proto.SerializeToString()
    onnx.checker.check_model(contents, full_check=True)
    return contents


@contextmanager
def _evaluating(module: Module) -> Iterator[None]:
    modes = [(each, each.training) for each in module.modules()]
    try:
        module.eval()
        yield
    finally:
        for each, mode in modes:
            each.training = mode


def _stage(model: Callable[..., Any], specs: Sequence[Any]) -> tuple[Graph, list[Line]]:
    check_call(NAME, model, specs)
    specs = map_leaves(as_spec, specs)
    if any(spec.shape is None for spec in specs_in(specs)):
        raise ValueError(f"{NAME}: each input needs a known rank, but a Spec has shape=None.")
    specs, sizes = with_symbols(specs, ())
    fresh = override(module="", phase="forward", grad_enabled=True)
    with fresh, PrivateDraws(), _LineStager() as stager:
        result = call_staged(NAME, model, map_leaves(stager.stand_in, specs), sizes is not None)
        graph = stager.finish(result)
    if graph.branches:
        raise ValueError(
            f"{NAME}: the file would follow one branch at every size. Give that size as an int, "
            f"or do without the test: {graph.branches[0]}"
        )
    if graph.writes:
        raise ValueError(
            f"{NAME}: the function changes a Tensor that outlives the call, and a file keeps no "
            "state. If it calls a Module with batch norm, call .eval() on that first. Otherwise "
            "take the state as an input, and return its new value."
        )
    return graph, stager.lines


def _needed(graph: Graph, lines: list[Line]) -> list[tuple[Node, Line]]:
    """The nodes that lead to an output, or that tell a size which such a node needs. In order."""
    values = values_in([graph.inputs, *(node.out for node in graph.nodes)])
    first_with = {n.expr: value for value in reversed(values) for n in value.shape if is_open(n)}
    live, needed = set(values_in(graph.outputs)), []
    for node, line in reversed(list(zip(graph.nodes, lines))):
        if live.intersection(values_in(node.out)):
            sizes = [*node.inputs, *(n for y in values_in(node.out) for n in y.shape)]
            live.update(values_in([node.inputs, *map(first_with.get, symbols_in(*sizes))]))
            needed.append((node, line))
    return needed[::-1]


def _write(writer: Writer, node: Node, inputs: list[Any]) -> Iterator[tuple[Value, Wire]]:
    if (rule := rule_for(node.op)) is None:
        raise CannotWrite(_no_operator(node.op))
    results = rule(writer, node.out, *inputs, **node.settings)
    for value, result in zip(node.op.each(node.out), node.op.each(results)):
        yield value, writer.holding(value, result.cast(value.dtype).widened())


def _no_operator(op: AnyOp) -> str:
    if op.forward.__module__ == PrivateDraws.__module__:
        return "it draws random numbers. For dropout call .eval(); else make them an input"
    return "ONNX has no operator that we know for it. Compose it of other ops"


def _refuse(op: AnyOp, module: str, line: Line, reason: str) -> NoReturn:
    inside = f" in the module {module!r}" if module else ""
    raise NotImplementedError(
        f"{NAME}: cannot write the op {op.name!r}{inside}: {reason}. At {line}"
    ) from None


def _named_arguments(model: Callable[..., Any], specs: Sequence[Any]) -> Iterator[tuple[str, Any]]:
    """Each leaf of `specs`, named after the parameter that it goes to."""
    try:
        signature = inspect.signature(model.forward if isinstance(model, Module) else model)
        arguments = signature.bind(*specs).arguments
    except (TypeError, ValueError):  # it has no signature, or a hook rewrites its arguments
        arguments = {"input": specs}
    for name, argument in arguments.items():
        yield from _named_leaves(name, argument)


def _named_results(outputs: Tree) -> list[tuple[str, Value]]:
    by_key = isinstance(outputs, dict) and all(isinstance(key, str) and key for key in outputs)
    parts = outputs.items() if by_key else [("output", outputs)]
    results = [pair for name, part in parts for pair in _named_leaves(name, part)]
    others = [type(y).__name__ for _, y in results if not isinstance(y, Value)]
    if others or not results:
        raise TypeError(
            f"{NAME}: the function must return a Tensor, or a tuple, list, dict or dataclass of "
            f"them; got {others[0] if others else 'none'}."
        )
    return results


def _named_leaves(name: str, tree: Tree) -> Iterator[tuple[str, Any]]:
    if (own := branches(tree)) is not None:
        for key, branch in own.items():
            yield from _named_leaves(f"{name}_{key}", branch)
    elif tree is not None:
        yield name, tree
