"""An op's parameters: the positional ones are inputs, and the keyword-only ones are settings."""

import inspect
from collections.abc import Callable
from typing import Any

from minigrad.autograd.convert import join_tensors

Settings = dict[str, Any]


class Signature:
    def __init__(self, name: str, forward: Callable[..., Any]) -> None:
        self.name, self._full = name, inspect.signature(forward)
        parameters = self._full.parameters.values()
        self.inputs = tuple(p.name for p in parameters if p.kind < p.KEYWORD_ONLY)
        self.fixed = sum(p.kind < p.VAR_POSITIONAL for p in parameters)  # the inputs before `*xs`
        self.settings = {p.name for p in parameters if p.kind == p.KEYWORD_ONLY}

    def input_name(self, index: int) -> str:
        return self.inputs[index] if index < self.fixed else self.inputs[-1]

    def bind(self, args: tuple[Any, ...], keywords: Settings) -> tuple[tuple[Any, ...], Settings]:
        """Sort a call into inputs and settings, with the defaults filled in."""
        fits = len(args) == self.fixed or len(args) > self.fixed < len(self.inputs)
        for x in args:
            if type(x) is list or type(x) is tuple:  # it may hold Tensors
                fits = False
        if fits and (keywords.keys() == self.settings if keywords else not self.settings):
            return args, keywords
        try:
            bound = self._full.bind(*args, **keywords)
        except TypeError as error:
            bare = [inspect.Parameter(p.name, p.kind) for p in self._full.parameters.values()]
            raise TypeError(f"{self.name}: {error}. It takes {inspect.Signature(bare)}.") from None
        bound.apply_defaults()
        return tuple(map(join_tensors, bound.args)), bound.kwargs
