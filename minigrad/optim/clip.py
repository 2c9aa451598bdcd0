"""Gradient clipping: call it between `backward` and the optimiser's `step`."""

from collections.abc import Iterable

import numpy as np

from minigrad.compiler.expr import fall_back_unless
from minigrad.compiler.formula import refuse
from minigrad.engine import Array, Spec, Tensor, array_of, assign, upkeep, wrap
from minigrad.frontend import expect_type, recovering, require
from minigrad.ops.deviation import scaled_norm
from minigrad.ops.functions import clip, minimum
from minigrad.ops.registry import op


def _gradients(name: str, parameters: Tensor | Iterable[Tensor], limit: float) -> list[Tensor]:
    require(name, limit >= 0, "the limit", "at least 0", limit)
    listed = [parameters] if isinstance(parameters, Tensor) else list(parameters)
    if not listed:
        raise ValueError(f"{name}: got no parameters. Was the iterator used up already?")
    for p in listed:
        expect_type(name, isinstance(p, Tensor), "model.parameters()", p)
    return [p.grad for p in dict.fromkeys(listed) if p.grad is not None]


def _norm(values: Array, order: float) -> float:
    """In float64 and relative to the largest value, so that huge gradients have a finite norm."""
    sizes = np.abs(values.ravel(), dtype=np.float64)
    peak = float(sizes.max(initial=0))
    if order == np.inf or not 0 < peak < np.inf:
        return peak
    sizes /= peak
    return peak * float((sizes**order).sum() ** (1 / order))


@op(counted=False)
def joint_norm(*grads: Array, order: float, must_be_finite: bool) -> Array:
    total = _norm(np.array([_norm(grad, order) for grad in grads]), order)
    return _checked(np.float64(total), must_be_finite)


@joint_norm.override("compiler")
def compiled_joint_norm(*grads: Array, order: float, must_be_finite: bool) -> Array:
    fall_back_unless(order == 2)
    norms = [scaled_norm(grad, tuple(range(grad.ndim)), False) for grad in grads]
    return _checked(np.sqrt(sum(norm * norm for norm in norms)), must_be_finite)


def _checked(total: Array, must_be_finite: bool) -> Array:
    def error() -> RuntimeError:
        return RuntimeError(
            f"clip_grad_norm_: the gradients' norm is {total}, so they cannot be clipped. "
            "mg.detect_anomaly() finds where a NaN came from."
        )

    if must_be_finite:
        refuse(~np.isfinite(total), error)
    return total


joint_norm.shape(lambda *grads, **settings: Spec((), np.float64))


@recovering
def clip_grad_norm_(
    parameters: Tensor | Iterable[Tensor],
    max_norm: float,
    norm_type: float | str = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:
    """Scale all gradients alike, so that their joint norm is at most `max_norm`. Returns the old.

    >>> w = mg.zeros(2, requires_grad=True)
    >>> w.grad = [3.0, 4.0]
    >>> clip_grad_norm_(w, 1.0), w.grad.numpy().round(3)
    (Tensor(5.), array([0.6, 0.8]))
    """
    grads, order = _gradients("clip_grad_norm_", parameters, max_norm), float(norm_type)
    require("clip_grad_norm_", order > 0, "norm_type", "above 0", norm_type)
    dtype = np.result_type(np.float32, *{grad.dtype for grad in grads})
    with upkeep():
        total = joint_norm(*grads, order=order, must_be_finite=error_if_nonfinite)
        factor = minimum(float(max_norm) / (total + 1e-6), 1)
        for grad in grads:
            assign(grad, array_of((grad * factor).astype(grad.dtype)))
        return wrap(array_of(total.astype(dtype)))


@recovering
def clip_grad_value_(
    parameters: Tensor | Iterable[Tensor], clip_value: float, foreach: bool | None = None
) -> None:
    """Hold every entry of every gradient between `-clip_value` and `clip_value`.

    >>> w = mg.zeros(2, requires_grad=True)
    >>> w.grad = [-3.0, 0.5]
    >>> clip_grad_value_(w, 1.0); w.grad
    Tensor([-1. ,  0.5])
    """
    with upkeep():
        for grad in _gradients("clip_grad_value_", parameters, clip_value):
            assign(grad, array_of(clip(grad, -float(clip_value), float(clip_value))))
