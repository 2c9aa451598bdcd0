"""What many test files need."""

import importlib.util

import numpy as np
import pytest

import minigrad as mg

needs_numba = pytest.mark.skipif(not importlib.util.find_spec("numba"), reason="needs Numba")
KERNEL_SETS = ["reference", "numpy", pytest.param("numba", marks=needs_numba)]


def variable(values, dtype=np.float64):
    return mg.Tensor(values, requires_grad=True, dtype=dtype)


def value_and_gradient(fn, values, dtype=np.float64):
    """`fn(values)`, and the gradient of its sum, as arrays."""
    x = variable(values, dtype)
    with np.errstate(all="ignore"):
        out = fn(x)
        out.sum().backward()
    return out.numpy(), x.grad.numpy()
