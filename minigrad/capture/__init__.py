"""`mg.jit`: when a program may stand in for a Python function, and how it leaves the same state."""

from minigrad.capture.jitted import jit

__all__ = ["jit"]
