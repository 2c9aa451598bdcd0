"""Derivatives of functions, called as in JAX.

Arguments and results may be nested in tuples, lists, dicts and dataclasses. These functions never
touch `.grad`, work under `no_grad`, nest, and stay differentiable in what `fn` closes over.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from minigrad.autograd.backward import gradients
from minigrad.autograd.spec import check_dtype, spec_of
from minigrad.autograd.tensor import Tensor, array_of, as_tensor, ensure_record, off_tape, wrap
from minigrad.engine import Interpreter, Record, Spec, context, history, override, same, upkeep
from minigrad.frontend import Tree, UserOp, leaves, map_leaves, recovering, tensors_in
from minigrad.ops.functions import arange

__all__ = ["grad", "jvp", "value_and_grad", "vjp"]

Function = Callable[..., Any]
Argnums = int | Sequence[int]
_NOTHING = Spec(())


class Trace:
    """One call of `fn`, with a fresh variable in place of each argument to differentiate by.

    Being fresh, they cannot be confused with the variables of an enclosing derivative.
    """

    def __init__(
        self, name: str, fn: Function, args: Any, kwargs: Any, argnums: Argnums, has_aux: bool
    ) -> None:
        self.name, self.start = name, Record(_NOTHING).order
        numbers = argnums if isinstance(argnums, Sequence) else [argnums]
        if not all(-len(args) <= n < len(args) for n in numbers):
            raise ValueError(f"{name}: argnums={argnums}, but fn got {len(args)} by position.")
        args = list(args)
        for n in sorted({n % len(args) for n in numbers}):
            args[n] = map_leaves(self.variable, args[n])
        chosen = tuple(args[n] for n in numbers)
        # Second handles, which keep their places should `fn` write to its arguments.
        held = map_leaves(lambda x: wrap(array_of(x), ensure_record(x), True), chosen)
        self.inputs = held if numbers is argnums else held[0]
        with override(grad_enabled=True), Interpreter():  # under any, a jitted function runs plain
            out = fn(*args, **kwargs)
        if has_aux and not (isinstance(out, (tuple, list)) and len(out) == 2):
            raise TypeError(f"{name}: with has_aux=True, fn must return (result, aux).")
        self.out = map_leaves(as_tensor, out[0] if has_aux else out)
        self.aux = [map_leaves(self.release, out[1])] if has_aux else []

    def with_aux(self, result: Tree) -> Tree:
        return (result, *self.aux) if self.aux else result

    def variable(self, value: Any) -> Tensor:
        x = as_tensor(value)
        check_dtype(self.name, x.dtype, requires_grad=True)
        if not (x.requires_grad and context.grad_enabled):
            x = wrap(array_of(x), Record(spec_of(x)), True)  # no owner, so no `.grad` to fill
        with override(grad_enabled=True):
            return x.copy()

    def reaches_outside(self, values: Sequence[Tensor]) -> bool:
        """Whether the caller could differentiate any of `values` by something not made here."""
        records = self.records_behind(values) if context.grad_enabled else []
        return any(r.order < self.start or (r.owner and not r.op) for r in records)

    def records_behind(self, outputs: Sequence[Tensor]) -> list[Record]:
        """Those that a sweep from `outputs` may pass."""
        roots = [ensure_record(y) for y in outputs if y.requires_grad]
        return history(roots, lambda r: r.needed_parents() if r.order > self.start else ())

    def user_ops(self) -> list[str]:
        """The names of the users' ops whose rules a gradient would pass."""
        records = self.records_behind(tensors_in(self.out))
        return sorted({r.op.name for r in records if isinstance(r.op, UserOp)})

    def release(self, value: Any) -> Any:
        """`value` for the caller: without its history, if that leads only to our variables."""
        if isinstance(value, Tensor) and value.requires_grad and not self.reaches_outside([value]):
            return off_tape(array_of(value))
        return value

    def gradient(self) -> Tree:
        """That of the output, which must be a single number."""
        out = self.out
        if not isinstance(out, Tensor) or not same(out.size, 1) or out.dtype.kind != "f":
            came = f"{out.dtype} {out.shape}" if isinstance(out, Tensor) else type(out).__name__
            raise TypeError(f"grad: fn must return one float, got {came}. See mg.jacobian.")
        return self._sweep([out], [None], self.inputs, self.reaches_outside([out]))

    def pull(self, outputs: Tree, seeds: Tree, inputs: Tree) -> Tree:
        """The gradients of `inputs`, given those of `outputs`: zero where nothing connects them."""
        seeds = leaves(map_leaves(lambda y, g: as_tensor(g), outputs, seeds))
        outputs = leaves(outputs)
        for y, seed in zip(outputs, seeds):
            if seed.shape != y.shape:
                raise ValueError(f"{self.name}: expected shape {y.shape}, got {seed.shape}.")
        graph = context.grad_enabled and any(seed.requires_grad for seed in seeds)
        return self._sweep(outputs, seeds, inputs, graph or self.reaches_outside(outputs))

    def _sweep(self, outputs: list[Tensor], seeds: list[Any], inputs: Tree, graph: bool) -> Tree:
        seeds = [seed for y, seed in zip(outputs, seeds) if y.requires_grad]
        outputs = [y for y in outputs if y.requires_grad]
        found = gradients(outputs, seeds, set(map(ensure_record, leaves(inputs))), True, graph)
        return map_leaves(
            lambda x: found[ensure_record(x)] if ensure_record(x) in found else _zeros(x), inputs
        )


def _zeros(like: Tensor) -> Tensor:
    return as_tensor(np.zeros_like(like, np.result_type(like.dtype, 0.0)))


def derivative(name: str, get: Function, fn: Function, argnums: Argnums, has_aux: bool) -> Function:
    """A function that traces a call of `fn`, and returns `get(trace)`."""

    @functools.wraps(fn, updated=())
    @recovering
    def evaluate(*args: Any, **kwargs: Any) -> Tree:
        return get(Trace(name, fn, args, kwargs, argnums, has_aux))

    return evaluate


def value_and_grad(fn: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """A function that returns both `fn`'s value, a single number, and its gradient.

    >>> mg.value_and_grad(lambda x: x**2)(3.0)
    (Tensor(9.), Tensor(6.))
    """

    def both(trace: Trace) -> tuple[Tree, Tree]:
        grads, value = trace.gradient(), trace.release(trace.out)
        return trace.with_aux(value), grads

    return derivative("grad", both, fn, argnums, has_aux)


def grad(fn: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """The gradient of `fn`, which returns a single number, as a function.

    >>> mg.grad(mg.grad(lambda x: x**3))(2.0)
    Tensor(12.)
    """
    return derivative("grad", lambda trace: trace.with_aux(trace.gradient()), fn, argnums, has_aux)


@recovering
def vjp(fn: Function, *x: Tree, has_aux: bool = False) -> tuple[Any, ...]:
    """`fn(*x)`, and a function from a gradient of that output to a tuple of those of `x`.

    >>> out, pullback = mg.vjp(mg.sin, 0.0)
    >>> pullback(2.0)
    (Tensor(2.),)
    """
    trace = Trace("vjp", fn, x, {}, range(len(x)), has_aux)
    out = map_leaves(trace.release, trace.out)
    pullback = functools.partial(recovering(trace.pull), trace.out, inputs=trace.inputs)
    return out, pullback, *trace.aux


@recovering
def jvp(
    fn: Function, primals: Sequence[Tree], tangents: Sequence[Tree], has_aux: bool = False
) -> tuple[Any, ...]:
    """`fn(*primals)`, and how fast it changes as the primals move along `tangents`.

    >>> mg.jvp(lambda x: x**2, (3.0,), (0.5,))
    (Tensor(9.), Tensor(3.))
    """
    if not isinstance(primals, (tuple, list)) or not isinstance(tangents, (tuple, list)):
        raise TypeError("jvp: primals and tangents must be tuples, with one entry per argument.")
    trace = Trace("jvp", fn, primals, {}, range(len(primals)), has_aux)

    def push(start: Callable[[Tensor], Tensor]) -> Tree:
        # The pullback u -> u J is linear in u, so at any u its own pullback is v -> J v.
        with override(grad_enabled=True):
            u = map_leaves(lambda y: trace.variable(start(y)), trace.out)
            pulled = trace.pull(trace.out, u, trace.inputs)
        return trace.pull(pulled, tangents, u)

    # A user's rule may take a shortcut at u = 0, or not be linear at all.
    suspects = trace.user_ops()
    change = push(uneven if suspects else _zeros)
    if suspects and context.interpreter.has_values:
        with upkeep():
            again = push(lambda y: uneven(y, -3.0))
        for a, b in zip(leaves(change), leaves(again)):
            if not np.allclose(a, b, rtol=1e-3, atol=0, equal_nan=True):
                raise RuntimeError(
                    f"jvp: a backward rule of {' or '.join(suspects)} is not linear in its "
                    "gradient, as when it clips or compares it. Such an op has no forward mode."
                )
    return map_leaves(trace.release, trace.out), change, *trace.aux


def uneven(like: Tensor, scale: float = 1.0) -> Tensor:
    """Values in no pattern, so that no op is likely to turn them into zeros."""
    with upkeep():
        waves: Any = np.cos(arange(like.size, device=like.device) + 1.0).reshape(like.shape)
        return as_tensor((scale * waves).astype(np.result_type(like.dtype, 0.0)))
