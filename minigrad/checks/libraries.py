"""PyTorch's and JAX's own reverse mode. They are found in `sys.modules`, and never imported."""

from __future__ import annotations

import copy
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

from minigrad.checks.external import ExternalFunction
from minigrad.checks.function import Fn, Point, flatten, typical_size
from minigrad.checks.report import Fault
from minigrad.engine import Array
from minigrad.frontend import Tree, leaves, map_leaves
from minigrad.transforms.sandbox import Rollback


def is_instance(value: object, module: str, name: str) -> bool:
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


class TorchFunction(ExternalFunction):
    """Its variables are leaf tensors, given their values in place for the length of one call."""

    def __init__(self, fn: Fn, args: Tree, variables: dict[str, Any], modules: list[Any]) -> None:
        self.torch, self.fn, self.args, self.modules = sys.modules["torch"], fn, args, modules
        self.names, self.variables = list(variables), list(variables.values())
        self.point = [x.detach().cpu().double().numpy().copy() for x in self.variables]
        self.random_state = self.torch.get_rng_state()  # draws go on from here, in private
        self.choose_precision()

    def copy_of(self, x: Any) -> Any:
        if not self.torch.is_tensor(x):
            return x
        return (x.double() if self.widens and x.is_floating_point() else x).clone()

    def run(self) -> list[Any]:
        results = leaves(self.fn(*map_leaves(self.copy_of, self.args)))
        plain = float, complex, np.ndarray, np.inexact  # results too, whose gradient has been cut
        results = [self.torch.tensor(y) if isinstance(y, plain) else y for y in results]
        tensors = filter(self.torch.is_tensor, results)
        return [y for y in tensors if y.is_floating_point() or y.is_complex()]

    @contextmanager
    def assigned(self, point: Point) -> Iterator[None]:
        """A block in which the variables hold `point`, and Modules hold copies of their state."""
        torch, borrowed = self.torch, set()

        def borrow(x: Any) -> None:
            for field in ("grad", "requires_grad", "data"):
                undo.callback(setattr, x, field, getattr(x, field))
            x.grad, x.data = None, self.copy_of(x.data)

        def borrow_state(module: Any, *_: object) -> None:
            for part in (part for part in module.modules() if id(part) not in borrowed):
                borrowed.add(id(part))
                for held in (vars(part), *vars(part).values()):
                    if isinstance(held, (dict, list, set)):
                        rollback.save_contents(held)
                for name, x in [*vars(part).items(), *part.named_buffers(recurse=False)]:
                    if torch.is_tensor(x):
                        setattr(part, name, self.copy_of(x))
                for parameter in part.parameters(recurse=False):
                    borrow(parameter)

        with ExitStack() as undo, torch.inference_mode(False), torch.random.fork_rng(devices=[]):
            rollback = undo.enter_context(Rollback())
            undo.enter_context(torch.enable_grad())
            undo.callback(torch.set_default_dtype, torch.get_default_dtype())
            if self.widens:
                torch.set_default_dtype(torch.float64)
            # The hook finds the Modules that `fn` closes over.
            hook = torch.nn.modules.module.register_module_forward_pre_hook(borrow_state)
            undo.callback(hook.remove)
            for x, array in zip(self.variables, point):
                borrow(x)
                x.requires_grad_().data.copy_(torch.from_numpy(array))
            for module in self.modules:
                borrow_state(module)
            torch.set_rng_state(self.random_state)
            yield
            self.random_state = torch.get_rng_state()

    def to_float64(self, x: Any) -> Array:
        self.note_dtype(x.dtype, self.torch.finfo)
        return x.detach().to_dense().cpu().double().numpy().copy()

    def outputs(self, point: Point) -> list[Array]:
        with self.assigned(point):
            return list(map(self.to_float64, self.run()))

    def backward(self, upstream: list[Any], create_graph: bool) -> list[Any]:
        pairs = [(y, u.to(y).clone()) for y, u in zip(self.run(), upstream) if y.requires_grad]
        if not pairs:
            return list(map(self.torch.zeros_like, self.variables))
        outputs, seeds = zip(*pairs)
        options = {"create_graph": create_graph, "materialize_grads": True}
        return list(self.torch.autograd.grad(outputs, self.variables, seeds, **options))

    def gradients(self, point: Point, upstream: Point) -> list[Array]:
        with self.assigned(point):
            grads = self.backward(list(map(self.torch.from_numpy, upstream)), create_graph=False)
            return list(map(self.to_float64, grads))

    def backward_pass(self, upstream: Point) -> TorchFunction:
        derived, seeds = copy.copy(self), list(map(self.torch.tensor, upstream))
        derived.fn, derived.args = lambda: self.backward(seeds, create_graph=True), ()
        derived.variables = [*self.variables, *seeds]
        return derived


class JaxFunction(ExternalFunction):
    """Its variables are the float arrays among the leaves of `args`, which may be any pytree."""

    def __init__(self, fn: Fn, args: Tree, arg_names: list[str]) -> None:
        self.jax = jax = sys.modules["jax"]
        paths, tree = jax.tree_util.tree_flatten_with_path(args)
        floats = {k: (path, x) for k, (path, x) in enumerate(paths) if self.is_float(x)}
        self.names = [arg_names[p[0].idx] + jax.tree_util.keystr(p[1:]) for p, _ in floats.values()]
        self.point = [np.array(x).astype(float, casting="safe") for _, x in floats.values()]
        self.dtypes = [x.dtype for _, x in floats.values()]

        def run(*variables: Any) -> list[Any]:
            moved = dict(zip(floats, variables))
            out = fn(*tree.unflatten([moved.get(k, x) for k, (_, x) in enumerate(paths)]))
            return [y for y in jax.tree_util.tree_leaves(out) if self.is_float(y)]

        self.run: Fn = run
        self.choose_precision()

    def is_float(self, x: Any) -> bool:
        return hasattr(x, "shape") and bool(self.jax.dtypes.issubdtype(x.dtype, np.inexact))

    def call(self, run: Fn, arrays: Point, dtypes: list[Any]) -> list[Array]:
        jax = self.jax
        home = jax if hasattr(jax, "enable_x64") else jax.experimental  # older JAX has it there
        with home.enable_x64(self.widens or jax.config.jax_enable_x64):
            dtypes = [np.float64] * len(arrays) if self.widens else dtypes
            results = run(*map(jax.numpy.asarray, arrays, dtypes))
        for y in results:
            self.note_dtype(y.dtype, jax.numpy.finfo)
        return [np.array(y, np.float64) for y in results]

    def outputs(self, point: Point) -> list[Array]:
        return self.call(self.run, point, self.dtypes)

    def check_forward_rules(self) -> None:
        """Under autodiff, a custom rule computes the values as well."""
        ruled = self.call(lambda *xs: self.jax.vjp(self.run, *xs)[0], self.point, self.dtypes)
        for y, plain in zip(ruled, self.outputs(self.point)):
            size = max(typical_size(plain), 1e-3 * typical_size(flatten(self.point)))
            if not np.allclose(y, plain, rtol := max(1e-5, 100 * self.epsilon), rtol * size):
                raise Fault("a custom forward rule returns other values than its function does")

    def backward(self, *arrays: Any) -> Any:
        """The gradients, from the variables and then the upstream gradients."""
        variables, upstream = arrays[: len(self.dtypes)], arrays[len(self.dtypes) :]
        outputs, pullback = self.jax.vjp(self.run, *variables)
        return list(pullback([u.astype(y.dtype) for u, y in zip(upstream, outputs)]))

    def gradients(self, point: Point, upstream: Point) -> list[Array]:
        return self.call(self.backward, point + upstream, self.dtypes + [None] * len(upstream))

    def backward_pass(self, upstream: Point) -> JaxFunction:
        derived = copy.copy(self)
        derived.run, derived.dtypes = self.backward, self.dtypes + [None] * len(upstream)
        return derived
