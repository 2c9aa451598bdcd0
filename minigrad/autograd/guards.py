"""Guards round the functions of a user's op, so that a slip raises instead of giving wrong numbers.

The built-in ops go without, for speed: their tests do this job.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from minigrad.autograd.modes import switch
from minigrad.autograd.protocols import read_only
from minigrad.autograd.spec import Shaped
from minigrad.autograd.tensor import Tensor

Function = Callable[..., Any]


class NotKept(Shaped):
    """What a backward rule gets for an array that `keeps` left out."""

    def __init__(self, like: Shaped) -> None:
        self.shape, self.dtype = like.shape, like.dtype

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError("only the shape of this array was kept")

    __array__ = __eq__ = __ne__ = __bool__ = _refuse


def guard_forward(forward: Function) -> Function:
    @functools.wraps(forward)
    def guarded(*inputs: Any, **settings: Any) -> Any:
        with switch(
            observers=(), shapes_only=False
        ):  # ops inside it are part of it, and not counted again
            returned = forward(*map(_protect, inputs), **settings)
        out = returned[0] if isinstance(returned, tuple) and returned else returned
        if isinstance(out, Tensor):
            out._may_leave("Using a Tensor from outside forward", "Make it an input of the op.")
        return returned

    return guarded


def guard_rule(rule: Function, naming: str) -> Function:
    @functools.wraps(rule)
    def guarded(*arguments: Any, **settings: Any) -> Any:
        unsettled: list[Tensor] = []
        try:
            with switch(slice_writes=unsettled):
                share = rule(*map(_protect, arguments), **settings)
            if unsettled:
                raise TypeError("it writes through a slice, which a Tensor cannot. Write d[i] += v")
        except (TypeError, ValueError, IndexError, AttributeError) as error:
            dropped = any(isinstance(argument, Shaped) for argument in arguments)
            hint = " Does it read an array that `keeps` leaves out?" if dropped else ""
            kind = ValueError if isinstance(error, ValueError) else TypeError
            raise kind(f"{naming} failed: {str(error).strip().rstrip('.')}.{hint}") from error
        return share

    return guarded


def _protect(argument: Any) -> Any:
    """The argument in a form through which the tape cannot be written."""
    if isinstance(argument, np.ndarray):
        return read_only(argument)
    if isinstance(argument, Tensor):
        handle = object.__new__(Tensor)
        vars(handle).update(vars(argument))
        return handle
    return NotKept(argument) if isinstance(argument, Shaped) else argument


def snapshot(setting: Any, naming: str) -> Any:
    """A copy of a setting's arrays and containers, so that backward sees today's values."""
    if isinstance(setting, Tensor):
        setting._may_leave(naming, "Make it a positional input.")
    if isinstance(setting, (Tensor, np.ndarray)):
        return np.array(setting)
    if type(setting) is dict:
        return {key: snapshot(value, naming) for key, value in setting.items()}
    if type(setting) in (list, tuple):
        return type(setting)(snapshot(value, naming) for value in setting)
    return setting
