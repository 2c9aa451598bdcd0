"""The engine. Its core is `tape`, `tensor`, `op`, `call` and `sweep`, best read in that order."""

from minigrad.autograd.backward import grad

__all__ = ["grad"]
