"""An op's parameters: which are inputs, which are settings, and which backward reads."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any

from minigrad.autograd.guards import snapshot


class Signature:
    def __init__(
        self,
        name: str,
        forward: Callable[..., Any],
        keeps: Sequence[str] | None,
        copies_settings: bool,
    ) -> None:
        self.name, self._copies_settings = name, copies_settings
        self._full = inspect.signature(forward)
        parameters = self._full.parameters.values()
        self.inputs = tuple(p.name for p in parameters if p.kind < p.KEYWORD_ONLY)
        self.fixed = sum(p.kind < p.VAR_POSITIONAL for p in parameters)  # the inputs before `*xs`
        self.named = dict(enumerate(self.inputs[: self.fixed]))
        settings = [p for p in parameters if p.kind == p.KEYWORD_ONLY]
        self._settings = {p.name for p in settings}
        self._defaults = {p.name: p.default for p in settings if p.default is not p.empty}
        # A call with this many arguments and no keywords has nothing to bind.
        self.plain_arity = None if settings or self.fixed < len(self.inputs) else self.fixed

        names = ("out", *self.inputs)
        keeps = names if keeps is None else (keeps,) if isinstance(keeps, str) else keeps
        if not set(keeps) <= set(names):
            raise ValueError(f"{name}: keeps must name some of {names}, got {keeps!r}.")
        self.keeps_out = "out" in keeps
        self._keeps = [name in keeps for name in self.inputs]
        self.keeps_all, self.keeps_none = all(self._keeps), not any(self._keeps)

    def input_name(self, index: int) -> str:
        return self.inputs[min(index, self.fixed)]  # `*xs` takes all that are left

    def keeps(self, index: int) -> bool:
        return self._keeps[min(index, self.fixed)]

    def choose(self, values: Sequence[Any], sources: Sequence[Any]) -> list[Any]:
        """The values that backward reads. For any other, its source still tells the shape."""
        return [values[i] if self.keeps(i) else sources[i] for i in range(len(values))]

    def bind(self, args: tuple[Any, ...], keywords: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        """Sort a call into inputs and settings, with the defaults filled in."""
        settings = {**self._defaults, **keywords} if self._defaults else keywords
        if len(args) != len(self.inputs) or settings.keys() != self._settings:  # else, all is well
            try:
                bound = self._full.bind(*args, **keywords)
            except TypeError as error:
                names = ", ".join(self._full.parameters)
                raise TypeError(f"{self.name}: {error}. It takes ({names}).") from None
            bound.apply_defaults()
            args, settings = bound.args, bound.kwargs
        if self._copies_settings:
            settings = {
                k: snapshot(v, f"{self.name}: the setting {k}=") for k, v in settings.items()
            }
        return args, settings
