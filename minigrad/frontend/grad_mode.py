"""`no_grad`, and the check that keeps values from slipping away from a needed gradient."""

import functools
import inspect
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple, cast

from minigrad.engine import F, Tensor, context, override
from minigrad.frontend import idioms, scipy_calls


class Unpriced(NamedTuple):
    """Tells interpreters of work that no op accounts for."""

    reason: str


class Cut(NamedTuple):
    """Tells interpreters that a layer holds back part of a gradient, by design."""

    reason: str


class _NoGrad(override):
    def __call__(self, function: F) -> F:
        def run(*args: Any, **kwargs: Any) -> Any:
            with no_grad():
                return function(*args, **kwargs)

        def generate(*args: Any, **kwargs: Any) -> Iterator[Any]:
            steps, end = function(*args, **kwargs), object()
            while (item := self(next)(steps, end)) is not end:
                yield item  # the caller's own code runs in the caller's mode

        wrapper = generate if inspect.isgeneratorfunction(function) else run
        return cast("F", functools.wraps(function)(wrapper))


def no_grad() -> _NoGrad:
    """A block, or a decorator, in which results require no gradient.

    >>> x = mg.Tensor(1.0, requires_grad=True)
    >>> with mg.no_grad():
    ...     (2 * x).requires_grad
    False
    """
    return _NoGrad(grad_enabled=False)


def is_intercepted() -> bool:
    """Whether any interpreter has been entered, such as a Tape or a Stager."""
    return context.interpreter.outer is not None


def check_can_drop_grad(tensor: Tensor, action: str, mend: str = "") -> None:
    """Raise if the values are about to go where a needed gradient cannot follow.

    A conversion gives no `mend`, as that depends on the code that asked for it.
    """
    if tensor.requires_grad and context.grad_enabled:
        if (name := scipy_calls.running_function()) is not None:
            action, mend = f"{name} has no backward rule: it", scipy_calls.mend_for(name)
        mend = mend or idioms.conversion_mend(action.split()[-1], sys._getframe(2))
        raise TypeError(f"{action} would drop the gradient of this tensor. {mend}")
    if context.phase == "backward" and context.interpreter.has_values:
        reason = "a backward rule computes outside the registered functions"
        context.interpreter.note(Unpriced(reason))
