"""Walking a Graph: each op is folded into a constant, rewritten in Exprs, or left to Python."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from minigrad.autograd.context import override
from minigrad.autograd.op import AnyOp, F
from minigrad.compiler.expr import Expr, Unsupported, constant, dense_strides, is_native
from minigrad.compiler.loops import Callback
from minigrad.compiler.schedule import Schedule
from minigrad.compiler.target import Program, Target, building, current_build
from minigrad.compiler.views import broadcast
from minigrad.frontend.tree import leaves
from minigrad.frontend.user_ops import UserOp
from minigrad.ops.creation import _full
from minigrad.ops.random import DRAWS
from minigrad.transforms.graph import Graph, Node, Value, values_in

RULES: dict[Callable[..., Any], Callable[..., Any]] = {}  # by the op's forward, which twins share


class Checked(NamedTuple):
    """What a rule returns if its op raises where `is_bad` holds."""

    result: Any
    is_bad: Expr


def lowers(*ops: AnyOp) -> Callable[[F], F]:
    """Attach the rule `(*inputs, **settings)` that does on Exprs what forward does on arrays."""

    def attach(rule: F) -> F:
        RULES.update(dict.fromkeys((op.forward for op in ops), rule))
        return rule

    return attach


def compile_graph(
    graph: Graph,
    inputs: Sequence[Value],
    outputs: Sequence[Value],
    target: Target,
    replaces: Mapping[int, Value],
) -> Program:
    """`replaces` gives, for some outputs, the input that the caller will drop in their favour."""
    place = {value: index for index, value in enumerate(inputs)}
    with building(target):
        lowered = _lower(graph, inputs, outputs)
        schedule = Schedule(*lowered, {k: place[value] for k, value in replaces.items()})
    return target.program(schedule)


def _lower(
    graph: Graph, inputs: Sequence[Value], outputs: Sequence[Value]
) -> tuple[list[Expr], list[Expr], list[Expr]]:
    exprs = {v: Expr("input", (), v.shape, v.dtype) for v in inputs}
    arrays = {value: value.known for value in graph.constants}  # what is known already
    calls = []

    def expr(value: Any) -> Any:
        if isinstance(value, Value) and value not in exprs:
            exprs[value] = constant(arrays[value])
        return exprs[value] if isinstance(value, Value) else value

    for node in graph.nodes:
        results = values_in((node.out, node.saved))
        has_effects = isinstance(node.op, UserOp) or node.op in DRAWS
        if not has_effects and (folded := _folded(node, arrays)) is not None:
            arrays.update(zip(results, folded))
            continue
        given = list(map(expr, node.inputs))
        new = None if has_effects else _rewritten(node, given, results)
        if isinstance(new, Checked):
            current_build().failures.append(new.is_bad)
            new = new.result
        if new is None:
            call = Expr(
                "call",
                [x for x in given if isinstance(x, Expr)],
                (),
                np.dtype(bool),
                None,
                _callback(node),
            )
            if has_effects or not node.op.counted:  # an uncounted one may be a check
                calls.append(call)
            new = [_result(call, node, index, value) for index, value in enumerate(results)]
        exprs.update(zip(results, new))
    return list(map(expr, inputs)), list(map(expr, outputs)), calls


def _folded(node: Node, arrays: dict[Value, Any]) -> list[Any] | None:
    """The op's results, if its inputs are all known."""
    if any(isinstance(x, Value) and x not in arrays for x in node.inputs):
        return None
    given = [arrays[x] if isinstance(x, Value) else x for x in node.inputs]
    with suppress(Exception), np.errstate(all="ignore"), override(kernels="numpy"):
        if node.op is _full:
            return [np.broadcast_to(np.asarray(given[0]).astype(node.out.dtype), node.out.shape)]
        return leaves(node.op.run(given, node.settings))
    return None  # it will raise again when the program runs


def _rewritten(node: Node, given: list[Any], results: list[Value]) -> Any:
    """The op's results as Exprs, or None. An elementwise op's own forward often does the job."""
    rule = RULES.get(node.op.forward, node.op.forward if node.op.elementwise else None)
    arrays = [x for x in (*given, *results) if isinstance(x, (Expr, Value))]
    if rule is None or not all(x.size and is_native(x.dtype) for x in arrays):
        return None
    try:
        with override(kernels="reference"):  # whose formulas are plain NumPy
            new = rule(*given, **node.settings)
        each = leaves(new.result if isinstance(new, Checked) else new)
        fitted = [broadcast(x.astype(y.dtype), y.shape) for x, y in zip(each, results, strict=True)]
    except Unsupported:
        return None
    return Checked(fitted, new.is_bad) if isinstance(new, Checked) else fitted


def _callback(node: Node) -> Callback:
    is_users, expected = isinstance(node.op, UserOp), values_in((node.out, node.saved))

    def run(arrays: list[Any]) -> list[Any]:
        given = (x.copy() if is_users else x for x in arrays)  # a user's op may keep them
        inputs = [next(given) if isinstance(x, Value) else x for x in node.inputs]
        with np.errstate(all="ignore"):
            results = leaves(node.op.run(inputs, node.settings))
        found = [(np.shape(y), np.result_type(y)) for y in results]
        if found != [(y.shape, y.dtype) for y in expected]:
            raise TypeError(
                f"{node.op.name}: its shape rule says {expected}, but forward gave {found}. "
                "To give a dtype, have the rule return an mg.Spec."
            )
        return [np.array(y) for y in results] if is_users else results

    return Callback(node.op.name, run)


def _result(call: Expr, node: Node, index: int, value: Value) -> Expr:
    """One of the arrays that a call gives. The kernels make images channels-last."""
    plan, order = node.settings.get("plan"), None
    if getattr(plan, "channels_first", False) and value.ndim > 2 and is_native(value.dtype):
        order = [0, *range(2, value.ndim), 1]
    return Expr(
        "result", (call,), value.shape, value.dtype, dense_strides(value.shape, order), index
    )
