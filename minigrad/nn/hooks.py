"""Hooks: functions that see, and may replace, what goes into and comes out of a Module."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

from minigrad.ops.arguments import expect

Keywords = dict[str, Any]


@dataclass(eq=False, repr=False)
class Hook(AbstractContextManager["Hook"]):
    """A registered hook. `remove()` takes it off, and so does the end of its `with` block."""

    module: Any
    function: Callable[..., Any]
    is_pre_hook: bool
    with_kwargs: bool
    always_call: bool = False

    def attach(self, prepend: bool) -> Hook:
        expect("A hook", callable(self.function), "a function", self.function)
        others = self.module._forward_hooks
        self.module._forward_hooks = (self, *others) if prepend else (*others, self)
        return self

    def remove(self) -> None:
        hooks = self.module._forward_hooks
        self.module._forward_hooks = tuple(hook for hook in hooks if hook is not self)

    def __exit__(self, *error: object) -> None:
        self.remove()

    def before(self, module: Any, args: Any, kwargs: Keywords) -> tuple[Any, Keywords]:
        result = self.function(module, args, *[kwargs] * self.with_kwargs)
        if result is None:
            return args, kwargs
        if not self.with_kwargs:
            return result if isinstance(result, tuple) else (result,), kwargs
        is_pair = isinstance(result, tuple) and len(result) == 2
        expect("A pre-hook with_kwargs", is_pair, "None or (args, kwargs) as its result", result)
        return result[0], result[1]

    def after(self, module: Any, args: Any, kwargs: Keywords, out: Any) -> Any:
        result = self.function(module, args, *[kwargs] * self.with_kwargs, out)
        return out if result is None else result


def forward_with_hooks(module: Any, args: Any, kwargs: Keywords) -> Any:
    out, waiting = None, [hook for hook in module._forward_hooks if not hook.is_pre_hook]
    try:
        for hook in module._forward_hooks:
            if hook.is_pre_hook:
                args, kwargs = hook.before(module, args, kwargs)
        out = module.forward(*args, **kwargs)
        while waiting:
            out = waiting.pop(0).after(module, args, kwargs, out)
        return out
    finally:
        for hook in waiting:  # there are some left only after an error
            if hook.always_call:
                hook.after(module, args, kwargs, out)
