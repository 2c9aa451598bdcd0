"""The engine. Read it in this order: modes, spec, tape, tensor, op, sweep, functional."""

from minigrad.autograd.sweep import grad

__all__ = ["grad"]
