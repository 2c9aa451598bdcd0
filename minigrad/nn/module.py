"""Module: a function with parameters, which may be made of other Modules.

Parameters, buffers and children are ordinary attributes, so reading one costs nothing extra.
They are found by looking through `vars(module)`.
"""

from __future__ import annotations

import textwrap
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeVar

from numpy.typing import NDArray

from minigrad.autograd.device import read_device
from minigrad.autograd.tensor import make_leaf
from minigrad.engine import ArrayLike, Tensor, active, array_of, as_tensor, context, upkeep
from minigrad.frontend import expect, is_intercepted, recovering
from minigrad.frontend.hints import explain_attributes
from minigrad.nn import state, unregistered
from minigrad.nn.hooks import Hook, forward_with_hooks
from minigrad.nn.parameter import Parameter
from minigrad.ops.functions import zeros_like
from minigrad.transforms.sandbox import Rollback
from minigrad.transforms.staging import Returned

__all__ = ["Module"]


Self = TypeVar("Self", bound="Module")
Member = TypeVar("Member")


PATH_CACHE = "_paths"  # the attribute in which a Module keeps the paths of those below it
HOOKS = "_forward_hooks"
_wiring = object()  # replaced whenever any Module gains or loses a child, which dates all paths


class Module:
    """Subclass it, assign layers and Parameters in `__init__`, and write `forward`.

    >>> class Residual(mg.nn.Module):
    ...     def __init__(self):
    ...         super().__init__()
    ...         self.linear = mg.nn.Linear(3, 3)
    ...     def forward(self, x):
    ...         return x + self.linear(x)
    >>> list(Residual().state_dict())
    ['linear.weight', 'linear.bias']
    """

    training = True
    _buffers: Mapping[str, bool] = {}  # name -> whether it is saved; replaced at each change
    _forward_hooks: tuple[Hook, ...] = ()
    _paths: tuple[object, dict[int, list[str]]] = (None, {})  # and the wiring for which they hold

    def __init__(self) -> None:
        """There is nothing to set up: the class holds the defaults."""

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} has no forward method to call.")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Run `forward`, with this Module's path on the record of every op."""
        paths, caller = context.module_paths, context.module
        if paths is None:
            return _call_outermost(self, args, kwargs)
        if is_watched := is_intercepted():
            self._remember()
        own = paths.get(id(self))  # a Module from elsewhere has none, and is part of its caller
        try:
            if own:  # a shared Module works under the name that its caller has for it
                context.module = own[0] if len(own) == 1 else _nearest(caller, own)
            if self._forward_hooks:
                out = forward_with_hooks(self, args, kwargs)
            else:
                out = self.forward(*args, **kwargs)
            if own and is_watched:
                context.interpreter.note(Returned(context.module, out))
        finally:
            context.module = caller
        return out

    def register_forward_pre_hook(
        self, hook: Callable[..., Any], *, prepend: bool = False, with_kwargs: bool = False
    ) -> Hook:
        """Call `hook(module, args)` before `forward`. Any result but None replaces the `args`.

        With `with_kwargs` it is `hook(module, args, kwargs)`, and its result replaces both.
        """
        return Hook(self, hook, True, with_kwargs).attach(prepend)

    def register_forward_hook(
        self,
        hook: Callable[..., Any],
        *,
        prepend: bool = False,
        with_kwargs: bool = False,
        always_call: bool = False,
    ) -> Hook:
        """Call `hook(module, args, output)` after `forward`. Any result but None is the new output.

        With `with_kwargs` it gets `kwargs` after `args`; with `always_call` it runs after an error
        too. Returns a handle: its `remove()`, or the end of its `with` block, takes the hook off.

        >>> layer = mg.nn.ReLU()
        >>> with layer.register_forward_hook(lambda module, args, output: -output):
        ...     layer([2.0])
        Tensor([-2.])
        """
        return Hook(self, hook, False, with_kwargs, always_call).attach(prepend)

    def _current_paths(self) -> dict[int, list[str]]:
        if self._paths[0] is not _wiring:
            paths: dict[int, list[str]] = {}
            for path, module in self.named_modules(remove_duplicate=False):
                paths.setdefault(id(module), []).append(path)
            vars(self)[PATH_CACHE] = _wiring, paths
        return self._paths[1]

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != PATH_CACHE}

    # What a Module holds

    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(value, (Module, Parameter)):
            self._forget_buffer(name)
        elif value is not None and name in self._buffers:
            value = as_tensor(value)
        elif value is not None and isinstance(vars(self).get(name), (Module, Parameter)):
            raise TypeError(
                f"{type(self).__name__}.{name} is trained, so a {type(value).__name__} cannot "
                "take its place. Assign an nn.Parameter, a Module or None, or assign to its .data."
            )
        elif isinstance(value, unregistered.CONTAINERS):
            self._check_container(name, value)
        self._before_change(name, value)
        object.__setattr__(self, name, value)

    def __delattr__(self, name: str) -> None:
        self._before_change(name, None)
        object.__delattr__(self, name)
        self._forget_buffer(name)

    def _forget_buffer(self, name: str) -> None:
        if name in self._buffers:
            self._buffers = {key: kept for key, kept in self._buffers.items() if key != name}

    def _before_change(self, name: str, value: Any) -> None:
        if isinstance(value, Module) or isinstance(vars(self).get(name), Module):
            _rewire()
        self._remember()

    def _remember(self) -> None:
        """Let a Rollback put back the attributes, and what caches and logs among them hold."""
        rollback = next(active(Rollback), None)
        if rollback is not None and rollback.on_exit(self, _rewire):
            for container in vars(self), *unregistered.find(vars(self), (list, dict, set, deque)):
                rollback.save_contents(container)

    def _check_container(self, name: str, container: Any) -> None:
        """A plain container may only repeat what this Module holds in the proper way."""
        found = list(unregistered.find(container, (Module, Parameter)))
        if not found:
            return
        modules = [module for _, module in self._walk("", set())]
        held = {id(value) for module in modules for value in vars(module).values()}
        for member in found:
            if id(getattr(member, "__wrapped__", member)) not in held:  # it may be jitted
                raise TypeError(
                    f"{type(self).__name__}.{name} keeps a {type(member).__name__} in a plain "
                    f"{type(container).__name__}, where it would not be trained or saved. Use "
                    "nn.ModuleList or nn.ModuleDict for layers, nn.ParameterList for parameters."
                )

    def _register(self, name: str, value: Any, kind: type) -> None:
        if not isinstance(name, str) or not name or "." in name:
            raise KeyError(f"Expected a name that is a non-empty string with no '.', got {name!r}.")
        if hasattr(self, name) and not isinstance(vars(self).get(name, ...), (kind, type(None))):
            raise KeyError(f"{type(self).__name__} already has an attribute {name!r}.")
        is_kind = value is None or isinstance(value, kind)
        expect(type(self).__name__, is_kind, f"a {kind.__name__} as {name!r}", value)
        setattr(self, name, value)

    def add_module(self, name: str, module: Module | None) -> None:
        self._register(name, module, Module)

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        self._register(name, param, Parameter)

    def register_buffer(self, name: str, tensor: ArrayLike | None, persistent: bool = True) -> None:
        """Hold a tensor that is not trained, and that is in the state dict if `persistent`."""
        self._register(name, None if tensor is None else as_tensor(tensor), Tensor)
        self._buffers = {**self._buffers, name: persistent}

    # Walking the tree

    def _own(self, kind: type[Member]) -> dict[str, Member]:
        return {name: value for name, value in vars(self).items() if isinstance(value, kind)}

    def _own_parameters(self) -> dict[str, Parameter]:
        return {name: p for name, p in self._own(Parameter).items() if name not in self._buffers}

    def _own_buffers(self) -> dict[str, Tensor]:
        return {name: b for name, b in self._own(Tensor).items() if name in self._buffers}

    def _walk(self, path: str, seen: set[int], once: bool = True) -> Iterator[tuple[str, Module]]:
        if id(self) in seen:
            return
        seen.add(id(self))
        yield path, self
        for name, child in self._own(Module).items():
            yield from child._walk(_join(path, name), seen, once)
        if not once:  # it may come again, though never inside itself
            seen.remove(id(self))

    def named_modules(
        self, *, prefix: str = "", remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Module]]:
        """This Module and all below it, with their dotted paths. A shared one comes once."""
        for path, module in self._walk(prefix, set(), remove_duplicate):
            for name, value in vars(module).items():
                if isinstance(value, unregistered.CONTAINERS):  # it may have grown since
                    module._check_container(name, value)
            yield path, module

    def get_submodule(self, target: str) -> Module:
        """The Module at a dotted path, such as "layers.0.linear". The path "" is this one."""
        module = self
        for name in target.split(".") if target else ():
            if not isinstance(module := getattr(module, name), Module):
                raise AttributeError(f"get_submodule: {name!r} in {target!r} is not a Module.")
        return module

    def named_children(self) -> Iterator[tuple[str, Module]]:
        return _once(self._own(Module).items())

    def named_parameters(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        """Every Parameter with its dotted name. A tied one comes once."""
        return self._named(Module._own_parameters, prefix, recurse, remove_duplicate)

    def named_buffers(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        return self._named(Module._own_buffers, prefix, recurse, remove_duplicate)

    def _named(
        self, own: Callable[[Module], dict[str, Member]], prefix: str, recurse: bool, once: bool
    ) -> Iterator[tuple[str, Member]]:
        below = self.named_modules(prefix=prefix, remove_duplicate=once)
        modules = list(below) if recurse else [(prefix, self)]
        pairs = ((_join(path, name), t) for path, m in modules for name, t in own(m).items())
        return _once(pairs) if once else pairs

    def modules(self) -> Iterator[Module]:
        return (module for _, module in self.named_modules())

    def children(self) -> Iterator[Module]:
        return (child for _, child in self.named_children())

    def parameters(self, recurse: bool = True) -> Iterator[Parameter]:
        return (parameter for _, parameter in self.named_parameters(recurse=recurse))

    def buffers(self, recurse: bool = True) -> Iterator[Tensor]:
        return (buffer for _, buffer in self.named_buffers(recurse=recurse))

    # Acting on the whole tree

    def apply(self: Self, fn: Callable[[Module], object]) -> Self:
        """Call `fn` on every Module below this one, and then on this one."""
        for child in self.children():
            child.apply(fn)
        fn(self)
        return self

    def train(self: Self, mode: bool = True) -> Self:
        """Have dropout and batch norm behave as in training or, with False, as in evaluation."""
        if not isinstance(mode, bool):
            raise ValueError(f"train: expected True or False, got {mode!r}. To train, use mg.fit.")
        self.training = mode
        for child in self.children():
            child.train(mode)
        return self

    def eval(self: Self) -> Self:
        return self.train(False)

    def to(self: Self, device: str) -> Self:
        """Move the parameters, their gradients and the buffers to "cpu" or "cuda", in place."""
        device = read_device("to", device)
        for tensor in (*self.parameters(), *self.buffers()):
            if tensor.device != device:
                with upkeep():
                    grad, moved = tensor.grad, array_of(tensor.to(device))
                    make_leaf(tensor, moved, tensor.requires_grad)
                    tensor.grad = grad
        return self

    def requires_grad_(self: Self, requires_grad: bool = True) -> Self:
        """Thaw or, with False, freeze every parameter."""
        for parameter in self.parameters():
            parameter.requires_grad = requires_grad
        return self

    def zero_grad(self, set_to_none: bool = True) -> None:
        for _, module in self._walk("", set()):  # quicker than `parameters()`, at every step
            for p in module._own(Parameter).values():
                p.grad = None if set_to_none or p.grad is None else zeros_like(p)

    def _state(self) -> dict[str, Tensor]:
        return {
            _join(path, name): tensor
            for path, module in self.named_modules(remove_duplicate=False)
            for name, tensor in {**module._own_parameters(), **module._own_buffers()}.items()
            if module._buffers.get(name, True)
        }

    def state_dict(self) -> dict[str, NDArray[Any]]:
        """Read-only copies of the parameters and buffers, under PyTorch's keys."""
        return state.snapshot(self._state())

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True
    ) -> state.IncompatibleKeys:
        """Take all of `state_dict`, or raise and change nothing.

        Unless `strict`, keys may be missing or unexpected; the result lists them.
        """
        return state.restore(type(self).__name__, self._state(), state_dict, strict)

    def extra_repr(self) -> str:
        """The settings to show in `repr`."""
        return ""

    def __repr__(self) -> str:
        lines = self.extra_repr().splitlines()
        children = [f"({name}): {child!r}" for name, child in self._own(Module).items()]
        if not children and len(lines) <= 1:
            return f"{type(self).__name__}({''.join(lines)})"
        body = textwrap.indent("\n".join(lines + children), "  ")
        return f"{type(self).__name__}(\n{body}\n)"


@recovering
def _call_outermost(module: Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    context.module_paths = module._current_paths()
    out = Module.__call__(module, *args, **kwargs)
    context.module_paths = None
    return out


explain_attributes(Module, "model")


def _rewire() -> None:
    global _wiring
    _wiring = object()


def _nearest(caller: str, paths: list[str]) -> str:
    """The shortest of the paths that lead through `caller`, or else the first of all."""
    inside = (path for path in paths if not caller or path.startswith(f"{caller}."))
    return min(inside, key=lambda path: path.count("."), default=paths[0])


def _join(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name


def _once(pairs: Iterable[tuple[str, Member]]) -> Iterator[tuple[str, Member]]:
    first: dict[int, tuple[str, Member]] = {}
    for name, member in pairs:
        first.setdefault(id(member), (name, member))
    return iter(first.values())
