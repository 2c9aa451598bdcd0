"""The card that the tests use: a real one if CuPy finds any, and otherwise the simulator.

`python -m tests.cuda.card` says which.
"""

import contextlib
import functools
import sys

import minigrad as mg
from minigrad.frontend import map_leaves
from tests.cuda import simulator
from tests.cuda.simulator import cuda


@functools.cache
def real_name():
    try:
        import cupy

        return cupy.cuda.runtime.getDeviceProperties(0)["name"].decode()
    except (ImportError, RuntimeError):
        sys.modules["cupy"] = simulator
        return None


def description():
    return f"on the card: {real_name()}" if real_name() else "on the simulator: there is no card"


@contextlib.contextmanager
def checked_if(condition):
    """A block whose kernels the simulator builds anew, to check each access."""
    from minigrad.kernels.cuda import coordinates
    from minigrad.ops import on_card

    def switch():
        if condition:
            on_card._compile.cache_clear()
            coordinates._kernels.cache_clear()
            cuda.is_checked = not cuda.is_checked

    switch()
    try:
        yield
    finally:
        switch()


def moved(tree):
    """With a new leaf on the card for each Tensor."""

    def move(x):
        is_tensor = isinstance(x, mg.Tensor)
        return mg.Tensor(x.numpy(), x.requires_grad, device="cuda") if is_tensor else x

    return map_leaves(move, tree)


if __name__ == "__main__":
    print(f"The GPU tests run {description()}.")
