"""Derivatives of functions, called as in JAX.

Arguments and results may be nested in tuples, lists and dicts. These functions never touch `.grad`,
work under `no_grad`, nest, and stay differentiable in the Tensors that `fn` closes over.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from minigrad.autograd.modes import modes, switch
from minigrad.autograd.spec import Spec, check_dtype, same
from minigrad.autograd.sweep import gradients
from minigrad.autograd.tape import Record, history
from minigrad.autograd.tensor import Tensor, as_tensor, wrap

Function = Callable[..., Any]
Argnums = int | Sequence[int]
Tree = Any  # a Tensor, array or number, or tuples, lists and dicts of trees


def _map(function: Function, tree: Tree) -> Tree:
    if isinstance(tree, dict):
        return {key: _map(function, tree[key]) for key in tree}
    if isinstance(tree, (tuple, list)):
        return getattr(type(tree), "_make", type(tree))(_map(function, item) for item in tree)
    return None if tree is None else function(tree)


def _leaves(tree: Tree, like: Tree = ...) -> list[Any]:
    """The leaves of `tree`, in the order of `like`, which must be nested in the same way."""
    like = tree if like is ... else like
    if not isinstance(like, (dict, tuple, list)):
        return [] if like is None else [tree]
    keys = like.keys() if isinstance(like, dict) else range(len(like))
    if not isinstance(tree, (dict, tuple, list)) or len(tree) != len(keys):
        raise ValueError(f"Expected a {type(like).__name__} of {len(keys)} entries, got {tree!r}.")
    return [leaf for key in keys for leaf in _leaves(tree[key], like[key])]


def _fill(tree: Tree, leaves: Sequence[Any]) -> Tree:
    remaining = iter(leaves)
    return _map(lambda _: next(remaining), tree)


class _Trace:
    """One call of `fn`, with a fresh variable in place of each argument to differentiate by.

    Being fresh, they cannot be confused with the variables of an enclosing derivative.
    """

    def __init__(
        self, name: str, fn: Function, args: Any, kwargs: Any, argnums: Argnums, has_aux: bool
    ) -> None:
        self.name, self.own = name, set[Record]()
        self.start = Record(Spec(())).order
        numbers = [argnums] if isinstance(argnums, int) else list(argnums)
        if not all(-len(args) <= n < len(args) for n in numbers):
            raise ValueError(
                f"{name}: argnums={argnums}, but {len(args)} positional arguments came."
            )
        args = list(args)
        for n in {n % len(args) for n in numbers}:
            args[n] = _map(self.variable, args[n])
        self.inputs = args[argnums] if isinstance(argnums, int) else tuple(args[n] for n in numbers)
        self.variables = _leaves(_map(self.hold, self.inputs))
        with switch(grad_enabled=True):
            out = fn(*args, **kwargs)
        if has_aux and not (isinstance(out, (tuple, list)) and len(out) == 2):
            raise TypeError(f"{name}: with has_aux=True, fn must return (result, aux).")
        self.out = _map(as_tensor, out[0] if has_aux else out)
        self.aux = _map(self.release, out[1]) if has_aux else None

    def variable(self, value: Any) -> Tensor:
        x = as_tensor(value)
        check_dtype(self.name, x.dtype, requires_grad=True)
        if x.requires_grad and modes.grad_enabled:
            return x.copy()
        leaf = wrap(x._data)
        leaf.requires_grad = True
        self.own.add(leaf._place())
        return leaf

    @staticmethod
    def hold(x: Tensor) -> Tensor:
        """A second handle on `x` that keeps its place, should `fn` write to its argument."""
        return wrap(x._data, x._place())

    def reaches_outside(self, values: Sequence[Any]) -> bool:
        """Whether the caller could differentiate any of `values` by something not made here."""
        roots = [x._place() for x in values if isinstance(x, Tensor) and x.requires_grad]
        records = history(roots, lambda r: r.needed_parents() if r.order > self.start else ())
        outside = (r.order < self.start or not (r.op or r in self.own) for r in records)
        return modes.grad_enabled and any(outside)

    def release(self, value: Any) -> Any:
        """`value` for the caller: without its history, if that leads only to our variables."""
        if isinstance(value, Tensor) and value.requires_grad and not self.reaches_outside([value]):
            value = wrap(value._data)
            value._off_tape = True
        return value

    def pull(
        self, outputs: list[Tensor], seeds: list[Any], inputs: list[Tensor], graph: bool = False
    ) -> list[Tensor]:
        """The gradient of each of `inputs`: zero where the outputs do not depend on it."""
        for output, seed in zip(outputs, seeds):
            if seed is not None and np.shape(seed) != output.shape:
                raise ValueError(
                    f"{self.name}: expected shape {output.shape}, got {np.shape(seed)}."
                )
        graph = graph or self.reaches_outside(outputs + seeds)
        pairs = [(output, seed) for output, seed in zip(outputs, seeds) if output.requires_grad]
        targets = {x._place() for x in inputs}
        found = gradients([y for y, _ in pairs], [seed for _, seed in pairs], targets, True, graph)
        return [found[x._place()] if x._place() in found else _zeros(x) for x in inputs]


def _zeros(like: Tensor) -> Tensor:
    return as_tensor(np.zeros_like(like))


def value_and_grad(fn: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """A function that returns both `fn`'s value, a single number, and its gradient.

    >>> mg.value_and_grad(lambda x: x**2)(3.0)
    (Tensor(9.), Tensor(6.))
    """

    @functools.wraps(fn, updated=())
    def evaluate(*args: Any, **kwargs: Any) -> tuple[Any, Tree]:
        trace = _Trace("grad", fn, args, kwargs, argnums, has_aux)
        out = trace.out
        if not isinstance(out, Tensor) or not same(out.size, 1) or out.dtype.kind != "f":
            came = f"{out.dtype} {out.shape}" if isinstance(out, Tensor) else type(out).__name__
            raise TypeError(f"grad: fn must return one float, got {came}. See mg.jacobian.")
        grads = _fill(trace.inputs, trace.pull([out], [None], trace.variables))
        value = trace.release(out)
        return ((value, trace.aux) if has_aux else value), grads

    return evaluate


def grad(fn: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """The gradient of `fn`, which returns a single number, as a function.

    >>> mg.grad(mg.grad(lambda x: x**3))(2.0)
    Tensor(12.)
    """

    @functools.wraps(fn, updated=())
    def evaluate(*args: Any, **kwargs: Any) -> Tree:
        value, grads = value_and_grad(fn, argnums, has_aux)(*args, **kwargs)
        return (grads, value[1]) if has_aux else grads

    return evaluate


def jacobian(fn: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """The Jacobian of `fn` as a function. Its shape is the output's, then the input's.

    >>> mg.jacobian(lambda x: x * x)(np.array([1.0, 2.0]))
    Tensor([[2., 0.],
            [0., 4.]])
    """

    @functools.wraps(fn, updated=())
    def evaluate(*args: Any, **kwargs: Any) -> Tree:
        trace = _Trace("jacobian", fn, args, kwargs, argnums, has_aux)

        def block(out: Tensor) -> Tree:
            with switch(grad_enabled=True):
                entries = list(out.ravel())  # indexing selects: one inf cannot spoil other rows
            rows = [trace.pull([entry], [None], trace.variables) for entry in entries]
            blocks = [
                np.stack([row[k] for row in rows]) if rows else Tensor([], dtype=x.dtype)
                for k, x in enumerate(trace.variables)
            ]
            shapes = [out.shape + x.shape for x in trace.variables]
            return _fill(trace.inputs, [b.reshape(shape) for b, shape in zip(blocks, shapes)])

        result = _map(block, trace.out)
        return (result, trace.aux) if has_aux else result

    return evaluate


def hessian(fn: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """The second derivatives of `fn`, as a function.

    >>> mg.hessian(lambda x: x[0] ** 2 * x[1])(np.array([1.0, 3.0]))
    Tensor([[6., 2.],
            [2., 0.]])
    """
    return jacobian(jacobian(fn, argnums, has_aux), argnums, has_aux)


def vjp(fn: Function, *x: Tree, has_aux: bool = False) -> tuple[Any, ...]:
    """`fn(*x)`, and a function from a gradient of that output to a tuple of those of `x`.

    >>> out, pullback = mg.vjp(mg.sin, 0.0)
    >>> pullback(2.0)
    (Tensor(2.),)
    """
    trace = _Trace("vjp", fn, x, {}, range(len(x)), has_aux)

    def pullback(cotangent: Tree) -> Tree:
        seeds = _leaves(cotangent, trace.out)
        return _fill(trace.inputs, trace.pull(_leaves(trace.out), seeds, trace.variables))

    out = _map(trace.release, trace.out)
    return (out, pullback, trace.aux) if has_aux else (out, pullback)


def jvp(
    fn: Function, primals: Sequence[Tree], tangents: Sequence[Tree], has_aux: bool = False
) -> tuple[Any, ...]:
    """`fn(*primals)`, and how fast it changes as the primals move along `tangents`.

    >>> mg.jvp(lambda x: x**2, (3.0,), (0.5,))
    (Tensor(9.), Tensor(3.))
    """
    if not isinstance(primals, (tuple, list)) or not isinstance(tangents, (tuple, list)):
        raise TypeError("jvp: primals and tangents must be tuples, with one entry per argument.")
    trace = _Trace("jvp", fn, primals, {}, range(len(primals)), has_aux)
    outputs = _leaves(trace.out)
    # The pullback u -> u J is linear in u, so its own pullback is v -> J v.
    u = [trace.variable(_zeros(y).astype(np.result_type(y.dtype, 0.0))) for y in outputs]
    pulled = trace.pull(outputs, u, trace.variables, graph=True)
    pushed = trace.pull(pulled, _leaves(tangents, trace.inputs), u)
    result = _map(trace.release, trace.out), _fill(trace.out, pushed)
    return (*result, trace.aux) if has_aux else result
