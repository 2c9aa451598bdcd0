"""The list of built-in ops, and the table through which `np.sin(t)` and `x * y` find theirs."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, SupportsIndex, overload

from minigrad.autograd.convert import SupportsArray
from minigrad.engine import Arguments, Array, F, Result, Rule, Shape, Spec, Tensor
from minigrad.ops.formula_op import FormulaOp

Sizes = SupportsIndex | Sequence[SupportsIndex] | SupportsArray  # one size, or several

OPS: list[FormulaOp[..., Any]] = []
FUNCTIONS: dict[Callable[..., Any], Callable[..., Any]] = {}  # NumPy's function -> ours


@overload
def op(
    *, outputs: int | None, **options: Any
) -> Callable[[Callable[Arguments, Any]], FormulaOp[Arguments, tuple[Tensor, ...]]]: ...
@overload
def op(**options: Any) -> Callable[[Callable[Arguments, Any]], FormulaOp[Arguments, Tensor]]: ...
def op(**options: Any) -> Callable[[Callable[Arguments, Any]], FormulaOp[Arguments, Any]]:
    """`mg.op` without its guards. The op `sum_op` stands behind the public function `sum`."""

    def register(forward: Callable[Arguments, Any]) -> FormulaOp[Arguments, Any]:
        name = forward.__name__.lstrip("_").removesuffix("_op")
        made: FormulaOp[Arguments, Any] = FormulaOp(forward, name, **options)
        OPS.append(made)
        return made

    return register


def renamed(original: FormulaOp[Arguments, Result], name: str) -> FormulaOp[Arguments, Result]:
    """The same op, with the rules that it has by now, under another label."""
    twin: FormulaOp[Arguments, Result] = with_same_rules(original)
    twin.name = name
    OPS.append(twin)
    return twin


def with_same_rules(original: Any) -> Any:
    """A copy. It is not made through `vars`, after which Python reads attributes more slowly."""
    twin = dataclasses.replace(original)
    twin.backward_rules, twin.mask_rule = {**original.backward_rules}, original.mask_rule
    twin.shape_rule, twin.cost_rule = original.shape_rule, original.cost_rule
    twin.original, twin.overrides = original.original, original.overrides
    twin.compute = original.compute
    return twin


def by_transpose(transpose: Rule) -> Rule:
    """The backward rule of an op that is linear in its first input: its transpose, on `grad`."""
    return lambda grad, out, x, *others, **settings: transpose(grad, *others, **settings)


def unchanged(grad: Array, *_: Array, **settings: Any) -> Array:
    """The backward rule of an input whose slope is 1. The engine fits its shape and dtype."""
    return grad


def per_input_cell(flops: int) -> Rule:
    """The cost rule of an op that spends so many FLOPs on each cell of its first input."""
    return lambda out, x, *others, **settings: flops * x.size


def told_shape(x: Spec, *others: Spec, shape: Shape, **settings: Any) -> Spec:
    """The shape rule of an op that has the `shape` of its result among its settings."""
    return Spec(shape, x.dtype)


def positions_of(x: Spec, *others: Spec, **settings: Any) -> Spec:
    """The shape rule of an op that gives an index for each cell of its first input."""
    return Spec(x.shape, "intp")


def like_input(x: Spec, *others: Spec, **settings: Any) -> Spec:
    """The shape rule of an op whose result has the shape and dtype of its first input."""
    return x


def implemented(namespace: dict[str, Any], *private: object) -> list[str]:
    """The names of a module's own functions that implement NumPy's, for its `__all__`."""
    own = [f for f in FUNCTIONS.values() if f.__module__ == namespace["__name__"]]
    return [function.__name__ for function in dict.fromkeys(own) if function not in private]


def implements(*functions: Callable[..., Any]) -> Callable[[F], F]:
    """Make the decorated function the meaning, on Tensors, of these functions of NumPy's."""

    def register(ours: F) -> F:
        FUNCTIONS.update(dict.fromkeys(functions, ours))
        return ours

    return register
