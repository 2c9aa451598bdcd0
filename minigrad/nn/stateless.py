"""Calling a Module with other parameters than its own, so that it can be transformed by them."""

from collections.abc import Mapping, Sequence
from typing import Any

from minigrad._interrupts import with_cleanup
from minigrad.engine import ArrayLike, Tensor, array_of, as_tensor, ensure_record, record_of, wrap
from minigrad.frontend import expect, expect_type
from minigrad.nn.module import Module
from minigrad.nn.parameter import Parameter

__all__ = ["functional_call"]

Named = Mapping[str, ArrayLike]


def functional_call(
    module: Module,
    parameters: Named | Sequence[Named],
    args: Any,
    kwargs: Mapping[str, Any] | None = None,
) -> Any:
    """`module(*args, **kwargs)`, with these parameters and buffers in place of its own.

    `parameters` is a dict by dotted name, or several; what it leaves out stays. `args` is a tuple,
    or the only argument. Tied parameters stay tied. The Module is changed during the call.

    >>> layer = mg.nn.Linear(2, 1, bias=False)
    >>> mg.functional_call(layer, {"weight": mg.ones((1, 2))}, mg.Tensor([3.0, 4.0]))
    Tensor([7.])
    """
    expect_type("functional_call", isinstance(module, Module), "a Module", module)
    places = {
        f"{path}.{name}" if path else name: (owner, name, held)
        for path, owner in module.named_modules(remove_duplicate=False)
        for name, held in vars(owner).items()
        if isinstance(held, Tensor)
    }
    given: dict[Tensor, Any] = {}  # by the Tensor that each replaces
    for key, value in _entries(parameters):
        if key not in places:
            raise KeyError(
                f"functional_call: {type(module).__name__} has no parameter or buffer {key!r}. "
                f"It has {', '.join(places) or 'none'}."
            )
        expect("functional_call", value is not None, f"an array as {key!r}", value)
        if given.setdefault(places[key][2], value) is not value:
            raise ValueError(
                f"functional_call: {key!r}, or a name that is tied to it, was already given "
                "another value. Give each tensor once, as named_parameters() does."
            )
    new = {held: _as_replacement(held, as_tensor(value)) for held, value in given.items()}
    swaps = [place for place in places.values() if place[2] in new]

    def run() -> Any:
        for owner, name, held in swaps:
            owner._remember()  # or an estimate would put the replacement back when it ends
            vars(owner)[name] = new[held]
        return module(*args if isinstance(args, tuple) else (args,), **kwargs or {})

    def put_back() -> None:
        for owner, name, held in swaps:
            vars(owner)[name] = held

    return with_cleanup(run, put_back)


def _entries(parameters: Named | Sequence[Named]) -> list[tuple[str, ArrayLike]]:
    parts: Any = parameters if isinstance(parameters, (tuple, list)) else [parameters]
    wanted = "a dict from names to tensors, or several, such as dict(module.named_parameters())"
    expect_type("functional_call", all(isinstance(p, Mapping) for p in parts), wanted, parameters)
    return [entry for part in parts for entry in part.items()]


def _as_replacement(held: Tensor, new: Tensor) -> Tensor:
    """A Parameter for a Parameter, so that `self.parameters()` still finds it in `forward`."""
    if not isinstance(held, Parameter) or isinstance(new, Parameter):
        return new
    record = ensure_record(new) if new.requires_grad else record_of(new)
    parameter = wrap(array_of(new), record, new.requires_grad)
    parameter.__class__ = Parameter
    return parameter
