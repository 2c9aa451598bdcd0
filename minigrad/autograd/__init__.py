"""The engine. Read `op`, `record`, `tensor`, `call` and `sweep`, and then `interpreter`."""

from minigrad.autograd.backward import grad

__all__ = ["grad"]
