"""Forward and backward pairs, right and wrong, written once for NumPy, PyTorch and JAX (`xp`)."""

from typing import Any, NamedTuple

import numpy as np

from tests.checks.wrong_ops import normal

INDEX = [0, 2, 2, 1]
SELECTS = np.eye(3)[INDEX]  # SELECTS @ x is x[INDEX]
KEEPS_LAST = SELECTS * [[1], [0], [1], [1]]  # what `dx[INDEX] = grad` amounts to


class Case(NamedTuple):
    inputs: tuple
    forward: Any  # (xp, *inputs)
    right: Any  # (xp, grad, *inputs) -> a tuple
    wrong: Any
    words: str  # of the report on the wrong one


def row_max(xp, x):
    return xp.amax(x, 1)


def is_max(xp, x):
    return x == xp.amax(x, 1)[:, None]


def shared_evenly(xp, grad, x):
    return (is_max(xp, x) * (grad / is_max(xp, x).sum(1))[:, None],)


def to_the_first(xp, grad, x):
    return (is_max(xp, x) * (is_max(xp, x).cumsum(1) == 1) * grad[:, None],)


def gelu(xp, x):
    return 0.5 * x * (1 + xp.tanh(0.7978845608028654 * (x + 0.044715 * x**3)))


def gelu_slope(xp, x):
    t = xp.tanh(0.7978845608028654 * (x + 0.044715 * x**3))
    return 0.5 * (1 + t) + 0.5 * x * (1 - t * t) * 0.7978845608028654 * (1 + 0.134145 * x * x)


def in_float32(xp, fn, x):
    """`fn` computed in float32, and handed back in the dtype of `x`."""
    return xp.asarray(fn(xp, xp.asarray(x, dtype=xp.float32)), dtype=x.dtype)


TIED = np.array([[3.0, 3.0, 3.0], [1.0, 2.0, 0.5]])
CASES = {
    "a sign at scale 1e-7": Case(
        (normal(3),),
        lambda xp, x: 1e-7 * xp.sin(x),
        lambda xp, g, x: (1e-7 * g * xp.cos(x),),
        lambda xp, g, x: (-1e-7 * g * xp.cos(x),),
        "The sign is wrong",
    ),
    "a sign at scale 1e-7, in float32": Case(
        (normal(3),),
        lambda xp, x: 1e-7 * in_float32(xp, lambda xp, x: xp.sin(x), x),
        lambda xp, g, x: (1e-7 * g * xp.cos(x),),
        lambda xp, g, x: (-1e-7 * g * xp.cos(x),),
        "The sign is wrong",
    ),
    "forgotten broadcasting": Case(
        (normal(2, 3), normal(3, seed=1)),
        lambda xp, x, b: x * b,
        lambda xp, g, x, b: (g * b, (g * x).sum(0)),
        lambda xp, g, x, b: (g * b, (g * x)[0]),
        "drops this entry",
    ),
    "an overwritten scatter": Case(
        (normal(3),),
        lambda xp, x: x[xp.asarray(INDEX)],
        lambda xp, g, x: (g @ xp.asarray(SELECTS, dtype=g.dtype),),
        lambda xp, g, x: (g @ xp.asarray(KEEPS_LAST, dtype=g.dtype),),
        "If an index repeats",
    ),
    "all to each of a tie": Case(
        (TIED,),
        row_max,
        shared_evenly,
        lambda xp, g, x: (is_max(xp, x) * g[:, None],),
        "These entries tie",
    ),
    "nothing to a tie": Case(
        (TIED,),
        row_max,
        to_the_first,
        lambda xp, g, x: (is_max(xp, x) * (g * (is_max(xp, x).sum(1) == 1))[:, None],),
        "These entries tie",
    ),
    "a tie between two inputs": Case(
        (np.array([1.0, 2.0]), np.array([1.0, 3.0])),
        lambda xp, a, b: xp.maximum(a, b),
        lambda xp, g, a, b: (g * (a >= b), g * (a < b)),
        lambda xp, g, a, b: (g * (a >= b), g * (a <= b)),
        "These entries tie",
    ),
    "a transpose": Case(
        (normal(2, 3), normal(3, 3, seed=1)),
        lambda xp, x, w: x @ w,
        lambda xp, g, x, w: (g @ w.T, x.T @ g),
        lambda xp, g, x, w: (g @ w, x.T @ g),
        "transposed",
    ),
    "5% off, in float32": Case(
        (np.linspace(-5, 5, 21),),
        lambda xp, x: in_float32(xp, gelu, x),
        lambda xp, g, x: (g * gelu_slope(xp, x),),
        lambda xp, g, x: (1.05 * g * gelu_slope(xp, x),),
        "gives 1.05 times",
    ),
    "5% off, with backward in float32 too": Case(
        (np.linspace(-5, 5, 21),),
        lambda xp, x: in_float32(xp, gelu, x),
        lambda xp, g, x: (g * in_float32(xp, gelu_slope, x),),
        lambda xp, g, x: (1.05 * g * in_float32(xp, gelu_slope, x),),
        "as with float32",
    ),
}


def assert_judged(case, check):
    """`check(rule)` gives the report on the case's forward with that rule."""
    right, wrong = check(case.right), check(case.wrong)
    assert right and "indirectly" not in str(right), right
    assert not wrong and case.words in str(wrong), wrong
