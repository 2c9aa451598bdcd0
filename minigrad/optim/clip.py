"""Gradient clipping: call it between `backward` and the optimiser's `step`."""

from collections.abc import Iterable

import numpy as np

from minigrad.autograd.modes import modes
from minigrad.autograd.spec import Spec
from minigrad.autograd.tensor import Tensor, wrap
from minigrad.optim.bucket import Array


def _gradients(name: str, parameters: Tensor | Iterable[Tensor], limit: float) -> list[Tensor]:
    if not limit >= 0:
        raise ValueError(f"{name}: the limit must be at least 0, got {limit}.")
    listed = [parameters] if isinstance(parameters, Tensor) else list(parameters)
    if not listed:
        raise ValueError(f"{name}: got no parameters. Was the iterator used up already?")
    for p in listed:
        if not isinstance(p, Tensor):
            raise TypeError(f"{name}: expected model.parameters(), got a {type(p).__name__}.")
    return [p.grad for p in dict.fromkeys(listed) if p.grad is not None]


def _norm(values: Array, order: float) -> float:
    """In float64 and relative to the largest value, so that huge gradients have a finite norm."""
    sizes = np.abs(values.ravel(), dtype=np.float64)
    peak = float(sizes.max(initial=0))
    if order == np.inf or not 0 < peak < np.inf:
        return peak
    sizes /= peak
    return peak * float((sizes**order).sum() ** (1 / order))


def clip_grad_norm_(
    parameters: Tensor | Iterable[Tensor],
    max_norm: float,
    norm_type: float | str = 2.0,
    error_if_nonfinite: bool = False,
) -> Tensor:
    """Scale all gradients alike, so that their joint norm is at most `max_norm`. Returns the old.

    >>> w = mg.zeros(2, requires_grad=True)
    >>> w.grad = [3.0, 4.0]
    >>> clip_grad_norm_(w, 1.0), w.grad.numpy().round(3)
    (Tensor(5.), array([0.6, 0.8]))
    """
    grads, order = _gradients("clip_grad_norm_", parameters, max_norm), float(norm_type)
    if not order > 0:
        raise ValueError(f"clip_grad_norm_: norm_type must be above 0, got {norm_type}.")
    dtype = np.result_type(np.float32, *{grad.dtype for grad in grads})
    if modes.shapes_only:
        return wrap(Spec((), dtype))
    total = _norm(np.array([_norm(grad.data, order) for grad in grads]), order)
    if error_if_nonfinite and not np.isfinite(total):
        raise RuntimeError(
            f"clip_grad_norm_: the gradients' norm is {total}, so they cannot be clipped. "
            "mg.detect_anomaly() finds where a NaN came from."
        )
    factor = np.float64(max_norm) / (total + 1e-6)
    if not factor >= 1:
        for grad in grads:
            grad._set(_data=np.asarray(grad.data * factor, grad.dtype))
    return wrap(np.array(total, dtype))


def clip_grad_value_(parameters: Tensor | Iterable[Tensor], clip_value: float) -> None:
    """Hold every entry of every gradient between `-clip_value` and `clip_value`.

    >>> w = mg.zeros(2, requires_grad=True)
    >>> w.grad = [-3.0, 0.5]
    >>> clip_grad_value_(w, 1.0); w.grad
    Tensor([-1. ,  0.5])
    """
    grads = _gradients("clip_grad_value_", parameters, clip_value)
    for grad in [] if modes.shapes_only else grads:
        grad._set(_data=np.asarray(np.clip(grad.data, -clip_value, clip_value), grad.dtype))
