"""From a function to an ONNX model: stage it, and write each node that its results need."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import onnx

from minigrad.capture.turns import watch_turn
from minigrad.costs.standins import as_spec, call_staged, read_specs, specs_in, with_symbols
from minigrad.engine import AnyOp, Settings, context
from minigrad.export.nodes import GraphWriter, formula_of
from minigrad.export.writer import CannotWrite
from minigrad.frontend import Line, Tree, user_line
from minigrad.frontend.tree import named_leaves
from minigrad.nn import Module
from minigrad.training.passes import in_mode
from minigrad.transforms.graph import Graph, Value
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

    value_type, keeps_loops = _Unreadable, True
    watch_turn = staticmethod(watch_turn)

    def __init__(self) -> None:
        super().__init__()
        self.lines: dict[int, Line] = {}  # by the id of the node

    def apply(self, op: AnyOp, inputs: Sequence[Any], settings: Settings) -> Any:
        if op.shape_rule is None and not op.elementwise:  # staging would stop at it, used or not
            with _naming(op, context.module, user_line()):
                formula_of(op)
        result = super().apply(op, inputs, settings)
        self.lines[id(self.graph.nodes[-1])] = user_line()
        return result


def serialize(model: Callable[..., Any], specs: Sequence[Any]) -> bytes:
    owner = getattr(model, "__self__", model)  # a method, such as `model.encode`, has its Module
    module = owner if isinstance(owner, Module) else Module()
    graph, lines = in_mode(module, False, lambda: _stage(model, specs))
    known_as = {x: name for name, x in (*module.named_parameters(), *module.named_buffers())}
    writer = GraphWriter({value: known_as.get(at.tensor) for at, value in graph.reads.items()})
    writer.assumptions += graph.assumptions
    names = [name for name, spec in _named_arguments(model, specs) if specs_in(as_spec(spec))]
    writer.wires |= {value: writer.input(name, value) for name, value in zip(names, graph.inputs)}
    outputs = {writer.unique(name): y for name, y in _named_results(graph.outputs)}
    for node in writer.needed_nodes(graph):
        with _naming(node.op, node.module, lines[id(node)]):
            writer.write(node)
    for name, y in outputs.items():
        writer.output(name, writer.operand(y), y)
    proto = writer.model(getattr(model, "__name__", type(model).__name__))
    contents: bytes = proto.SerializeToString()
    onnx.checker.check_model(contents, full_check=True)
    return contents


def _stage(model: Callable[..., Any], specs: Sequence[Any]) -> tuple[Graph, dict[int, Line]]:
    specs = read_specs(NAME, model, specs)
    if any(spec.shape is None for spec in specs_in(specs)):
        raise ValueError(f"{NAME}: each input needs a known rank, but a Spec has shape=None.")
    with _LineStager() as stager:
        result = call_staged(NAME, model, with_symbols(specs, ())[0], stager)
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


@contextmanager
def _naming(op: AnyOp, module: str, line: Line) -> Iterator[None]:
    """Turns a CannotWrite into the error that the user sees."""
    try:
        yield
    except CannotWrite as reason:
        inside = f" in the module {module!r}" if module else ""
        raise NotImplementedError(
            f"{NAME}: cannot write the op {op.name!r}{inside}: {reason}. At {line}"
        ) from reason.__cause__


def _named_arguments(model: Callable[..., Any], specs: Sequence[Any]) -> Iterator[tuple[str, Any]]:
    """Each leaf of `specs`, named after the parameter that it goes to."""
    try:
        signature = inspect.signature(model.forward if isinstance(model, Module) else model)
        arguments = signature.bind(*specs).arguments
    except (TypeError, ValueError):  # it has no signature, or a hook rewrites its arguments
        arguments = {"input": specs}
    for name, argument in arguments.items():
        yield from named_leaves(name, argument, "{}_{}")


def _named_results(outputs: Tree) -> list[tuple[str, Value]]:
    by_key = isinstance(outputs, dict) and all(isinstance(key, str) and key for key in outputs)
    parts = outputs.items() if by_key else [("output", outputs)]
    results = [pair for name, part in parts for pair in named_leaves(name, part, "{}_{}")]
    others = [type(y).__name__ for _, y in results if not isinstance(y, Value)]
    if others or not results:
        raise TypeError(
            f"{NAME}: the function must return a Tensor, or a tuple, list, dict or dataclass of "
            f"them; got {others[0] if others else 'none'}."
        )
    return results
