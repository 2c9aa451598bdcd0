"""`mg.vmap`: a function written for one example, run on a whole batch at once.

The function gets stand-ins with one example's shape. Behind each is a Tensor with the batch on
axis 0, and each op on stand-ins becomes a few ops on those (`ops/batching.py`). So there are two
tapes: one of examples, for a `grad` inside, and one of batches, for a `grad` outside.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NoReturn, cast
from weakref import WeakValueDictionary

import numpy as np

from minigrad.autograd.call import record_call
from minigrad.autograd.interpreter import OnArrays
from minigrad.autograd.record import Record, history
from minigrad.autograd.rules import as_tensors, kept_arrays
from minigrad.autograd.signature import Settings
from minigrad.autograd.spec import NUMBERS, Size, Spec, is_open, same, spec_of
from minigrad.autograd.sweep import Passed, Seeds, Targets
from minigrad.autograd.tensor import ARRAY, GRAD, Created, ensure_record, held_array, off_tape
from minigrad.engine import AnyOp, Op, Tensor, array_of, as_tensor, context, record_of, wrap
from minigrad.frontend import expect_type, recovering
from minigrad.frontend.tree import Tree, branches, leaves, map_leaves, tensors_in, with_leaves
from minigrad.frontend.user_ops import AnyUserOp, SplitsUserRules
from minigrad.ops.batching import Call, Saved, batch, stacked
from minigrad.ops.formula_op import FormulaOp
from minigrad.ops.shape import moveaxis, read_axis
from minigrad.ops.views import forget_bases
from minigrad.transforms.staging import sweep_stand_ins

__all__ = ["vmap"]


class Batched(Spec):
    """One example's shape and dtype. `whole` holds all the examples."""

    def __init__(self, whole: Tensor, batcher: Batcher) -> None:
        self.shape, self.dtype, self.device = whole.shape[1:], whole.dtype, whole.device
        self.whole, self.batcher = whole, batcher

    def read(self) -> NoReturn:
        raise TypeError(
            "vmap: this code reads the value of a Tensor that differs from example to example. "
            "Choose with mg.where, use mg.* functions, index Tensors and not NumPy arrays, "
            "or return it and read it outside."
        )


class Batcher(SplitsUserRules):
    """Turns an op on examples into ops on their batch, and hands those to the next interpreter."""

    has_values = False

    def __init__(self, size: Size) -> None:
        self.size = size
        self.arguments: dict[Tensor, Tensor] = {}  # each mapped one -> its batch
        # The shared Tensors and arrays that the function has made, and so may write to, by id.
        self.made: WeakValueDictionary[int, Any] = WeakValueDictionary()

    def argument(self, whole: Tensor) -> Tensor:
        """The stand-in for one example of `whole`."""
        x = wrap(Batched(whole, self), requires_grad=whole.requires_grad)
        ensure_record(x)  # now, so that a `grad` inside takes it for something from outside
        self.arguments[x] = whole
        return x

    def is_mapped(self, x: object) -> bool:
        held = held_array(x) if isinstance(x, Tensor) else None
        return type(held) is Batched and held.batcher is self

    def unwrap(self, x: Any) -> Any:
        """The batch behind a stand-in. It requires a gradient if the stand-in does."""
        if not self.is_mapped(x):
            return x
        whole = held_array(x).whole
        if whole.requires_grad == x.requires_grad:
            return whole
        record = Record(spec_of(whole)) if x.requires_grad else record_of(whole)
        return wrap(array_of(whole), record, x.requires_grad)

    def outside(self, function: Callable[..., Any], *args: Any) -> Any:
        """Call `function` as if from outside the `vmap`."""
        inner, context.interpreter = context.interpreter, self.outer
        try:
            return function(*args)
        finally:  # `jit` may have left the stack meanwhile
            self.outer, context.interpreter = context.interpreter, inner

    def apply(self, op: AnyOp, inputs: Sequence[Any], settings: Settings) -> Any:
        mapped = [self.is_mapped(x) for x in inputs]
        is_draw = isinstance(op, FormulaOp) and op.has_effects and op.batch_rule is not None
        if not any(mapped) and not is_draw:
            result = self.outer.apply(op, inputs, settings)
            for y in op.each(result):
                self.made[id(held_array(y))] = held_array(y)
            return result
        assert isinstance(op, FormulaOp)  # as is every op that is called with inputs
        inputs = [x if _is_plain(x) else as_tensor(x) for x in inputs]
        call = Call(op, [self.unwrap(x) for x in inputs], mapped, settings, self.size)
        result = self.outside(batch, call)
        out, saved = result if op.saves else (result, None)
        if isinstance(saved, Saved):
            saved.owner = self
        elif saved is not None:
            saved = map_leaves(lambda y: Batched(y, self), saved)
        each = tuple(Batched(y, self) for y in op.each(out))
        if not context.grad_enabled and not context.interpreter.records_all:
            return off_tape(each[0]) if op.outputs == 1 else tuple(map(off_tape, each))
        out = each[0] if op.outputs == 1 else each
        values = [array_of(x) if isinstance(x, Tensor) else x for x in inputs]
        result = record_call(op, inputs, values, settings, out, saved)
        # If `jit` gives up staging, it fills in the values of Tensors, but not of our records.
        if not self.outer.has_values and (record := record_of(op.each(result)[0])) and record.kept:
            kept_out, _, kept_saved = record.kept
            record.kept = kept_out, as_tensors(record, kept_arrays(record))[1], kept_saved
        return result

    def sweep(self, seeds: Seeds, targets: Targets, retain_graph: bool) -> dict[Record, Tensor]:
        self.check_tape_is_whole([record for record, _ in seeds], targets)
        return sweep_stand_ins(seeds, targets, retain_graph)

    def check_tape_is_whole(self, roots: list[Record], targets: Targets) -> None:
        """The tape of examples begins at the arguments, so no gradient gets behind them."""
        cuts = {record_of(x): y for x, y in self.arguments.items() if y.requires_grad}
        met = history(roots, Record.needed_parents) if cuts else []
        behind = history((ensure_record(cuts[r]) for r in met if r in cuts), Record.needed_parents)
        if any(targets is None or record in targets for record in behind):
            raise RuntimeError(
                "vmap: this gradient would have to leave the vmap through a mapped argument. "
                "Use mg.grad inside, or differentiate the result outside."
            )

    def run_user_rule(
        self, op: AnyUserOp, indices: Sequence[int], arguments: Sequence[Any], settings: Settings
    ) -> list[Any] | None:
        """A user's rule may need real arrays, so it is batched as its op is, and not op by op.

        That goes round the examples' tape, so a rule to be differentiated is first tried op by op.
        """
        flat, saved = leaves(arguments), settings.get("saved", Saved())
        is_ours = isinstance(saved, Saved) and saved.owner is self
        if not any(mapped := [self.is_mapped(x) for x in flat]) and not is_ours:
            return None
        variables = [x for x in tensors_in(flat) if x.requires_grad and context.grad_enabled]
        if variables and not is_ours:
            with suppress(Exception):  # it may read values; any other fault shows again below
                return [*map(as_tensor, Op.run_backward(op, indices, arguments, settings))]
        call = Call(op, [self.unwrap(x) for x in flat], mapped, settings, self.size)

        def run(inputs: list[Any], saved: Any) -> list[Any]:
            own = {**settings, "saved": saved} if op.saves else settings
            return _run_user_rule(op, indices, with_leaves(arguments, inputs), own)

        def on_batch() -> list[Any]:
            if op.elementwise and (is_ours or not op.saves):
                grads = run(inputs := call.broadcast(), saved.each[0] if is_ours else None)
                if all(grad.shape == inputs[0].shape for grad in grads):
                    return grads
                if is_ours:  # no loop can do better, as what was saved is not by example
                    raise ValueError(
                        f"vmap: the backward rules of {op.name}, which is elementwise, must return "
                        "the shape of `grad`. The engine undoes broadcasting."
                    )
            examples = enumerate(call.examples())
            rows = [run(inputs, saved.each[i] if is_ours else saved) for i, inputs in examples]
            return [stacked(op, column) for column in zip(*rows)]

        grads = [Batched(grad, self) for grad in self.outside(on_batch)]
        if not variables:
            return [wrap(grad, None, grad.whole.requires_grad) for grad in grads]
        values, named = [*map(array_of, variables)], {"name": op.name}
        return [record_call(_opaque_rule, variables, values, named, grad, None) for grad in grads]

    def write(self, tensor: Tensor, **fields: Any) -> None:
        is_assignment = fields.keys() == {ARRAY}  # its place on the tape stays
        is_made = id(tensor) in self.made or id(held_array(tensor)) in self.made
        is_local = is_made or self.is_mapped(tensor)
        is_state = not is_local or (is_assignment and tensor in self.arguments)
        if is_state and (ARRAY in fields or fields.get(GRAD) is not None):
            raise RuntimeError(
                "vmap: the function writes to state, a Tensor from outside or its .grad, which "
                "the examples cannot share. Return the new value, use mg.grad in place of "
                "backward(), and put batch norm in eval mode."
            )
        if is_assignment and tensor.requires_grad and isinstance(fields[ARRAY], Batched):
            old, new = self.whole(tensor), self.whole(wrap(fields[ARRAY]))
            fields[ARRAY] = Batched(wrap(array_of(new), ensure_record(old), True), self)
        super().write(tensor, **fields)
        if is_local:
            self.made[id(tensor)] = tensor

    def whole(self, x: Tensor) -> Tensor:
        """`x` for all the examples, even if they share it."""
        if self.is_mapped(x):
            return as_tensor(self.unwrap(x))
        return as_tensor(self.outside(lambda: np.broadcast_to(x, (self.size, *x.shape)).copy()))

    def note(self, event: object) -> None:
        is_new = type(event) is Created and type(held_array(event.tensor)) is not Spec
        if is_new and not self.is_mapped(tensor := cast("Created", event).tensor):
            self.made[id(tensor)] = tensor
        if type(event) is not Passed:  # those further out know nothing of the examples' tape
            self.outer.note(event)


def all_examples(x: Tensor) -> Tensor:
    """What `x` stands for, with an axis in front for each `vmap` that it differs in."""
    return all_examples(held.whole) if type(held := held_array(x)) is Batched else x


def _refuse(*_: Any, name: str, **settings: Any) -> NoReturn:
    raise RuntimeError(
        f"vmap: the backward rule of {name} reads values or uses `saved`, so it cannot be "
        "differentiated inside vmap, as jvp and second derivatives need. Compute with its "
        "arguments alone, or take that derivative outside the vmap."
    )


# Stands on the examples' tape for a user's rule that ran outside it, lest it pass for a constant.
_opaque_rule: AnyOp = Op(lambda *inputs, name: _refuse(name=name), "opaque_rule", counted=False)
_opaque_rule.backward("inputs")(_refuse)


def _is_plain(x: object) -> bool:
    return isinstance(x, Tensor) or x is None or type(x) in NUMBERS or is_open(x)


def _run_user_rule(
    op: AnyUserOp, indices: Sequence[int], arguments: Sequence[Any], settings: Settings
) -> list[Any]:
    """On arrays if that will do, since every rule can take those."""
    if context.grad_enabled or not context.interpreter.has_values:
        return op.run_backward(indices, arguments, settings)
    if context.interpreter.records_all:
        with suppress(RuntimeError):  # the watchers are told that it could not be counted
            return op.run_backward(indices, arguments, settings)
    arrays = map_leaves(lambda x: array_of(x) if isinstance(x, Tensor) else x, arguments)
    with OnArrays():
        grads = op.run_backward(indices, arrays, settings)
    return [as_tensor(grad) for grad in grads]


def _axis_of_each_leaf(name: str, axes: Tree, tree: Tree) -> list[int | None]:
    """`axes` is nested like `tree`, but an int or None may stand for a whole branch."""
    given, own = branches(axes), branches(tree)
    if given is None:
        return [axes] * len(leaves(tree))
    if own is None or set(own) != set(given):
        outline = map_leaves(lambda _: 0, tree)
        raise ValueError(f"vmap: expected {name} nested like {outline!r}, got {axes!r}.")
    return [axis for key in own for axis in _axis_of_each_leaf(name, given[key], own[key])]


def _batch_first(leaf: Any, axis: int) -> Tensor:
    x = as_tensor(leaf)
    if x.ndim == 0:
        raise ValueError(
            f"vmap: cannot map over the single number {leaf!r}. Give it None in in_axes, or, as a "
            "keyword, inside a lambda. If it stands in a list, pass that list as an array."
        )
    axis = read_axis("vmap: in_axes", axis, x.ndim)
    return moveaxis(x, axis, 0) if axis else x


def _batch_size(sizes: list[Size]) -> Size:
    if not sizes:
        raise ValueError("vmap: expected at least one argument to map over, got none.")
    if not all(same(n, sizes[0]) for n in sizes):
        mend = "Give None in in_axes for an argument that the examples share."
        raise ValueError(f"vmap: the mapped axes must have one size, got {sizes}. {mend}")
    return min(sizes, key=is_open)


def vmap(fn: Callable[..., Any], in_axes: Tree = 0, out_axes: Tree = 0) -> Callable[..., Any]:
    """`fn`, mapped over an axis of its arguments: a loop and a stack, at the speed of array code.

    `in_axes` gives that axis for all arguments or for each, with None for one that the examples
    share. `out_axes` says where it goes in the results. Both may be nested like what they describe.
    Arguments given by keyword are mapped over axis 0.

    >>> mg.vmap(mg.dot, in_axes=(0, None))(np.eye(2), np.array([3.0, 4.0]))
    Tensor([3., 4.])
    >>> mg.vmap(mg.grad(lambda x: x**2))(np.array([1.0, 2.0]))
    Tensor([2., 4.])
    """
    expect_type("vmap", callable(fn), "a function or a Module", fn)

    @functools.wraps(fn, updated=())
    @recovering
    def mapped(*args: Any, **kwargs: Any) -> Tree:
        axes = [*_axis_of_each_leaf("in_axes", in_axes, args), *[0] * len(leaves(kwargs))]
        pairs = enumerate(zip(leaves((args, kwargs)), axes))
        wholes = {i: _batch_first(x, axis) for i, (x, axis) in pairs if axis is not None}
        with Batcher(_batch_size([x.shape[0] for x in wholes.values()])) as batcher:
            examples = {i: batcher.argument(whole) for i, whole in wholes.items()}
            given = (examples.get(i, x) for i, x in enumerate(leaves((args, kwargs))))
            args, kwargs = with_leaves((args, kwargs), given)
            out = fn(*args, **kwargs)
        taken = {id(held_array(x)) for x in tensors_in(wholes)}

        def result(y: Any, axis: int | None) -> Any:
            if axis is None and batcher.is_mapped(y):
                raise ValueError("vmap: out_axes is None for a result that differs by example.")
            if axis is None:
                return y
            whole = batcher.whole(as_tensor(y))
            whole = whole.copy() if id(held_array(whole)) in taken else whole  # each owns its array
            taken.add(id(held_array(whole)))
            axis = read_axis("vmap: out_axes", axis, whole.ndim)
            return forget_bases(moveaxis(whole, 0, axis) if axis else whole)

        axes_out = _axis_of_each_leaf("out_axes", out_axes, out)
        return with_leaves(out, list(map(result, leaves(out), axes_out)))

    return mapped
