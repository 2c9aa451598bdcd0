"""What the rules of linear algebra share. Matrices may come in stacks."""

import math

import numpy as np

from minigrad.engine import Array, Shape, Size, Spec, broadcast, same
from minigrad.kernels import smaller
from minigrad.ops.creation import eye_op


def side(a: Spec) -> Size:
    """The number of rows of a square matrix."""
    if a.ndim < 2 or not same(a.shape[-2], a.shape[-1]):
        raise np.linalg.LinAlgError("expected a square matrix, or a stack of them.")
    return a.shape[-1]


def sides(a: Array) -> tuple[Size, Size]:
    """The shorter side of a matrix, and the longer."""
    if a.ndim < 2:
        raise np.linalg.LinAlgError("expected a matrix, or a stack of them.")
    short = smaller(*a.shape[-2:])
    return short, sum(a.shape[-2:]) - short


def matrices(a: Spec) -> Size:
    """How many the stack holds."""
    return math.prod(a.shape[:-2])


def floating(shape: Shape, *inputs: Array) -> Spec:
    """A result, in the dtype that `np.linalg` gives for these inputs."""
    single = all(x.dtype == np.float32 for x in inputs)
    return Spec(shape, np.float32 if single else np.float64)


def per_matrix(a: Spec, *sizes: Size) -> Spec:
    """A result of these sizes for each matrix of the stack. The matrices must be square."""
    side(a)
    return floating((*a.shape[:-2], *sizes), a)


def square_shape(a: Spec) -> Spec:
    return per_matrix(a, *a.shape[-2:])


def solution_shape(a: Spec, b: Spec, **settings: object) -> Spec:
    n = side(a)
    if b.ndim < 2 or not same(n, b.shape[-2]):
        raise ValueError(f"expected a right-hand side with {n} rows.")
    return floating((*broadcast(a.shape[:-2], b.shape[:-2]), *b.shape[-2:]), a, b)


def lu_flops(a: Spec) -> Size:
    return matrices(a) * (2 * a.shape[-1] ** 3 // 3)


def identity_mask(n: Size) -> Array:
    """True on the diagonal. Unlike `eye` it is a bare op call, which a backward rule may make."""
    return eye_op(k=0, shape=(n, n), dtype=np.dtype(bool))
