"""Op: a function on arrays with its backward, shape and cost rules."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, overload

import numpy as np

from minigrad.autograd.call import call, unpack
from minigrad.autograd.guards import guard_forward, guard_rule
from minigrad.autograd.registry import OPS, F
from minigrad.autograd.shortcut import operate
from minigrad.autograd.signature import Signature
from minigrad.autograd.spec import NUMBERS, Spec, broadcast, describe, spec_of
from minigrad.autograd.tape import Price

Array = Any  # what rules compute on: usually a NumPy array, a Tensor when their work is recorded
Rule = Callable[..., Any]


class Op:
    """A differentiable function. Make one with `mg.op`, then attach its rules."""

    def __init__(
        self,
        forward: Rule,
        elementwise: bool,
        flops: int | None,
        saves: bool,
        keeps: Sequence[str] | None,
        moves: bool,
    ) -> None:
        functools.update_wrapper(self, forward)
        self.name: str = getattr(forward, "__name__", "op")
        self.builtin = str(getattr(forward, "__module__", "")).startswith("minigrad.ops.")
        if self.builtin:  # the op `_sum` stands behind the public function `sum`
            self.name = self.name.lstrip("_")
        self.forward = forward if self.builtin else guard_forward(forward)
        self.signature = Signature(self.name, forward, keeps, copies_settings=not self.builtin)
        self.elementwise, self.saves, self.moves = elementwise, saves, moves
        self.flops = 0 if moves else flops
        self.backward_rules: dict[str, Rule] = {}
        self.shape_rule: Rule | None = None
        self.cost_rule: Rule | None = None
        self.prepare: Rule | None = None  # work on the gradient that all backward rules share
        # For `selection.py`: whether it leaves cells unselected, and which cells feed which.
        self.selects = False
        self.reach: Rule | None = None
        OPS.add(self)

    def backward(self, name: str) -> Callable[[F], F]:
        """Attach the rule `(grad, out, *inputs, **settings)` for the gradient of one input."""
        if name not in self.signature.inputs:
            raise ValueError(
                f"{self.name}.backward: expected the name of an input, "
                f"one of {self.signature.inputs}, got {name!r}."
            )

        def attach(rule: F) -> F:
            naming = f"{self.name}: the backward rule for {name!r}"
            self.backward_rules[name] = rule if self.builtin else guard_rule(rule, naming)
            return rule

        return attach

    def shape(self, rule: F) -> F:
        """Attach the rule `(*specs, **settings)` that gives the output's shape, or its Spec."""
        self.shape_rule = rule
        return rule

    def cost(self, rule: F) -> F:
        """Attach the rule `(out, *specs, **settings)` that gives FLOPs, or (flops, macs)."""
        self.cost_rule = rule
        return rule

    def renamed(self, name: str) -> Op:
        """The same op, with the rules that it has by now, under another label."""
        twin = object.__new__(Op)
        vars(twin).update(vars(self), name=name)
        OPS.add(twin)
        return twin

    def rule_for(self, index: int) -> Rule:
        """The backward rule of the input at `index`."""
        in_rest = index >= self.signature.fixed
        name = self.signature.inputs[-1 if in_rest else index]
        if name not in self.backward_rules:
            raise NotImplementedError(
                f"{self.name} has no backward rule for {name!r}. Attach one with "
                f'@{self.name}.backward("{name}"), or .detach() that input.'
            )
        rule = self.backward_rules[name]
        return functools.partial(rule, index=index - self.signature.fixed) if in_rest else rule

    __call__ = call
    operate = operate

    def infer(self, values: Sequence[Any], settings: dict[str, Any]) -> tuple[Spec, Any]:
        """The Specs of the output and of what is saved, from the inputs' Specs alone."""
        specs = _as_specs(values)
        if self.shape_rule is not None:
            out = self.shape_rule(*specs, **settings)
            if isinstance(out, tuple) and out and isinstance(out[0], Spec):
                return out  # an op that saves may describe both
            if not isinstance(out, Spec):
                kinds = [getattr(value, "dtype", value) for value in values if value is not None]
                out = Spec(out, np.result_type(*kinds))
        elif self.elementwise:  # run on no elements, forward tells the dtype at no cost
            shape = broadcast(*(spec.shape for spec in specs if spec is not None))
            empty = [np.zeros(0, v.dtype) if isinstance(v, Spec) else v for v in values]
            out = Spec(shape, unpack(self, self.forward(*empty, **settings))[0].dtype)
        else:
            raise NotImplementedError(
                f"{self.name} has no shape rule, so it cannot be estimated. Attach one with "
                f"@{self.name}.shape, or run it on real data inside `with mg.Tape():`."
            )
        return out, (out if self.saves and self.elementwise else None)

    def price(self, out: Any, inputs: Sequence[Any], settings: dict[str, Any]) -> Price:
        """What a call costs. Only the shapes and dtypes of `out` and `inputs` are read."""
        if self.cost_rule is not None:
            try:
                price = self.cost_rule(spec_of(out), *_as_specs(inputs), **settings)
            except TypeError as error:
                raise TypeError(f"{self.name}: its cost rule failed: {error}") from error
            return Price(*price) if isinstance(price, (tuple, list)) else Price(price)
        if self.flops is None:
            return Price(0, doubt=f"{self.name} has no cost rule")
        return Price(self.flops * out.size)

    def __reduce__(self) -> str:
        return (
            self.forward.__qualname__
        )  # like a function, an op is copied and pickled by reference

    def __repr__(self) -> str:
        return f"<op {self.name}{inspect.signature(self.forward)}>"


def _as_specs(values: Sequence[Any]) -> list[Any]:
    return [Spec((), type(v)) if type(v) in NUMBERS else describe(v) for v in values]


@overload
def op(forward: Rule, /) -> Op: ...
@overload
def op(
    *,
    elementwise: bool = False,
    flops: int | None = None,
    saves: bool = False,
    keeps: Sequence[str] | None = None,
    moves: bool = False,
) -> Callable[[Rule], Op]: ...
def op(
    forward: Rule | None = None,
    /,
    *,
    elementwise: bool = False,
    flops: int | None = None,
    saves: bool = False,
    keeps: Sequence[str] | None = None,
    moves: bool = False,
) -> Op | Callable[[Rule], Op]:
    """Turn a function on arrays into an op. Arrays are positional, settings keyword-only.

    - `elementwise`: the engine undoes broadcasting, and needs no shape rule.
    - `flops`: the price of each output element, in place of a cost rule.
    - `saves`: forward returns `(out, saved)`, and backward rules receive `saved=`.
    - `keeps`: which of the inputs and "out" backward reads; it gets Specs for the rest.
    - `moves`: it only rearranges values, so it is free and passes on what `where` selected.

    >>> @mg.op(elementwise=True, flops=2)
    ... def cube(x):
    ...     return x * x * x
    >>> @cube.backward("x")
    ... def cube_backward(grad, out, x):
    ...     return 3 * x * x * grad
    >>> mg.grad(cube)(2.0)
    Tensor(12.)
    """

    def make(forward: Rule) -> Op:
        return Op(forward, elementwise, flops, saves, keeps, moves)

    return make if forward is None else make(forward)
