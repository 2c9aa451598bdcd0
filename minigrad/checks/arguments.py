"""Which of `gradcheck`'s arguments are checked, and what the report calls them."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from minigrad.autograd.tensor import Tensor
from minigrad.checks.trace import Subject
from minigrad.frontend.tree import leaves, map_leaves


def read_arguments(fn: Callable[..., Any], inputs: Any, params: Any) -> Subject:
    """`fn(*inputs)` as a function of all that is to be checked, each Tensor once."""
    is_list = isinstance(inputs, list)
    if isinstance(inputs, float) or (is_list and inputs and np.isscalar(leaves(inputs)[0])):
        inputs = np.array(inputs)
    args = [map_leaves(_as_variable, arg) for arg in _as_arguments(inputs)]
    named = []
    for name, arg in zip(_argument_names(fn, len(args)), args):
        found = [x for x in leaves(arg) if isinstance(x, Tensor) and x.requires_grad]
        named += [(name if x is arg else f"{name}[{k}]", x) for k, x in enumerate(found)]
    named += _parameters(fn) if hasattr(fn, "named_parameters") else []
    named += _parameters(params)
    variables: dict[str, Tensor] = {}
    for name, x in named:
        if not isinstance(x, Tensor) or x.dtype.kind != "f":
            raise TypeError(f"gradcheck: params must be float Tensors, but {name} is {x!r}.")
        if not any(x is other for other in variables.values()):
            variables[name + "'" * (name in variables)] = x
    if not any(x.size for x in variables.values()):
        raise ValueError(
            "gradcheck: there is nothing to check. Pass a float array, a Tensor with "
            "requires_grad=True, or params=."
        )
    # Lists and dicts are built anew for each call, in case `fn` changes them.
    return Subject(lambda: fn(*map_leaves(lambda x: x, args)), variables)


def _as_arguments(inputs: Any) -> Sequence[Any]:
    return inputs if isinstance(inputs, (tuple, list)) else [inputs]


def _as_variable(value: Any) -> Any:
    if isinstance(value, (np.ndarray, np.floating)) and value.dtype.kind == "f":
        return Tensor(value, requires_grad=True)
    return value


def _argument_names(fn: Callable[..., Any], count: int) -> list[str]:
    try:
        parameters = inspect.signature(getattr(fn, "forward", fn)).parameters.values()
        names = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
    except (TypeError, ValueError):  # NumPy's ufuncs have no signature
        names = []
    return [names[k] if k < len(names) else f"input{k}" for k in range(count)]


def _parameters(source: Any) -> list[tuple[str, Any]]:
    if hasattr(source, "named_parameters"):
        return list(source.named_parameters())
    if isinstance(source, Mapping):
        return list(source.items())
    source = [source] if isinstance(source, (Tensor, np.ndarray)) else source
    return [(getattr(x, "name", None) or f"params[{k}]", x) for k, x in enumerate(source)]
