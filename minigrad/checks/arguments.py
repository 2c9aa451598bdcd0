"""Whose code `gradcheck` was given, which arguments are checked, and what the report calls them."""

import gc
import inspect
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from minigrad.checks.external import NumpyPair
from minigrad.checks.function import Fn, Function, unique_name
from minigrad.checks.libraries import JaxFunction, TorchFunction, is_instance
from minigrad.checks.recorded import RecordedFunction
from minigrad.engine import Tensor, as_constant
from minigrad.frontend import Tree, leaves, map_leaves
from minigrad.frontend.tree import named_leaves

Named = list[tuple[str, Any]]


def read_arguments(fn: Fn, inputs: Any, backward: Fn | None, params: Any) -> Function:
    """`fn(*inputs)` as a function of all that is to be checked."""
    is_list = isinstance(inputs, list)
    if isinstance(inputs, float) or (is_list and all(map(np.isscalar, leaves(inputs)[:1] or [()]))):
        inputs = np.array(inputs)
    args = list(inputs) if isinstance(inputs, (tuple, list)) else [inputs]
    named, closed_over = _named_leaves(fn, args), _parameters(params)
    function: Function | None = None
    given, jax = [fn, *(x for _, x in named + closed_over)], sys.modules.get("jax")
    hint = "Pass a float array, a Tensor with requires_grad=True, or params=."
    own = _parameters(fn) if hasattr(fn, "named_parameters") else []
    for name, x in named + own:
        if "complex" in str(getattr(x, "dtype", "")):
            raise TypeError(f"gradcheck: {name} is complex. Pass its real and imaginary parts.")
    if backward is not None:
        function = NumpyPair(fn, backward, args, [name for name, _ in named])
        hint = "Pass a float array, and have backward return its gradient, not None."
    elif any(is_instance(x, "torch", "Tensor") or _is_torch_module(x) for x in given):
        function = _torch_function(fn, args, own, closed_over, params)
    elif jax and any(isinstance(x, jax.Array) for x in jax.tree_util.tree_leaves(given[1:])):
        function = JaxFunction(fn, args, _argument_names(fn, len(args)))
    if closed_over and isinstance(function, (NumpyPair, JaxFunction)):
        raise ValueError("gradcheck: with backward= or JAX, pass the params among the inputs.")
    function = function or _recorded_function(fn, args, own + closed_over)
    if not any(x.size for x in function.point):
        for name, x in zip(function.names, function.point):
            hint = f"The input {name} is empty, of shape {x.shape}."
        hint = hint if args or function.point else f"The inputs are empty. {hint}"
        raise ValueError(f"gradcheck: there is nothing to check. {hint}")
    return function


def _recorded_function(fn: Fn, args: Tree, params: Named) -> Function:
    args = map_leaves(lambda x: as_constant(Tensor(x, True)) if _is_float_array(x) else x, args)
    named = [(n, x) for n, x in _named_leaves(fn, args) if getattr(x, "requires_grad", False)]
    variables = _each_once(named + params, lambda x: isinstance(x, Tensor) and x.dtype.kind == "f")
    # Lists and dicts are built anew for each call, in case `fn` changes them.
    return RecordedFunction(lambda: fn(*map_leaves(lambda x: x, args)), variables)


def _torch_function(fn: Fn, args: Tree, own: Named, params: Named, owner: Any) -> Function:
    torch = sys.modules["torch"]
    # As in PyTorch, `requires_grad` chooses among the inputs. If none has it, all are meant.
    chooses = any(torch.is_tensor(x) and x.requires_grad for x in leaves(args))

    def is_float(x: Any) -> bool:
        return bool(torch.is_tensor(x) and x.is_floating_point())

    def as_leaf(x: Any) -> Any:
        if isinstance(x, np.ndarray):
            return torch.tensor(x.copy(), requires_grad=_is_float_array(x))
        if is_float(x) and not (x.is_leaf and x.requires_grad):
            return x.detach().clone().requires_grad_(x.requires_grad or not chooses)
        return x

    with torch.inference_mode(False):
        args = map_leaves(as_leaf, args)
    named = [(n, x) for n, x in _named_leaves(fn, args) + own if is_float(x) and x.requires_grad]
    variables = _each_once(named + params, lambda x: is_float(x) and x.is_leaf)
    return TorchFunction(fn, args, variables, _torch_modules([fn, owner, *args], depth=6))


def _torch_modules(x: Any, depth: int) -> list[Any]:
    """The Modules within reach of a function. A direct call of `forward` runs no hook."""
    if _is_torch_module(x) or not depth or inspect.ismodule(x) or inspect.isclass(x):
        return [x] if _is_torch_module(x) else []
    held = gc.get_referents(x)
    if inspect.isfunction(x):  # of its globals, only those that it names
        held = [*(x.__closure__ or ()), *map(x.__globals__.get, x.__code__.co_names)]
    return [module for y in held for module in _torch_modules(y, depth - 1)]


def _each_once(named: Named, is_valid: Callable[[Any], bool]) -> dict[str, Any]:
    variables: dict[str, Any] = {}
    for name, x in named:
        if not is_valid(x):
            raise TypeError(f"gradcheck: params must be float Tensors, but {name} is {x!r}.")
        if not any(x is other for other in variables.values()):
            variables[unique_name(name, variables)] = x
    return variables


def _is_float_array(x: object) -> bool:
    return isinstance(x, (np.ndarray, np.floating)) and x.dtype.kind == "f"


def _is_torch_module(x: object) -> bool:
    return is_instance(x, "torch.nn", "Module")


def _named_leaves(fn: Fn, args: Tree) -> Named:
    pairs = zip(_argument_names(fn, len(args)), args)
    return [leaf for name, arg in pairs for leaf in named_leaves(name, arg, "{}[{!r}]")]


def _argument_names(fn: Fn, count: int) -> list[str]:
    owner = getattr(fn, "__self__", None)  # `Cube.apply` takes what `Cube.forward(ctx, ...)` does
    source = owner if isinstance(owner, type) and fn.__name__ == "apply" else fn
    try:
        parameters = inspect.signature(getattr(source, "forward", fn)).parameters.values()
        names = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
    except (TypeError, ValueError):  # NumPy's ufuncs have no signature
        names = []
    names = names[1:] if names[:1] == ["ctx"] and source is owner else names
    return [names[k] if k < len(names) else f"input{k}" for k in range(count)]


def function_name(fn: Fn) -> str:
    owner = getattr(fn, "__self__", None)
    name = getattr(owner if isinstance(owner, type) else fn, "__name__", type(fn).__name__)
    return "fn" if name == "<lambda>" else name


def _parameters(source: Any) -> Named:
    if hasattr(source, "named_parameters"):
        return list(source.named_parameters())
    source = [source] if hasattr(source, "shape") else source
    return [(getattr(x, "name", None) or f"params[{k}]", x) for k, x in enumerate(source)]
