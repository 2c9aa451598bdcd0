"""The backward sweep: the chain rule, applied to the tape from its end to its start."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from heapq import heappop, heappush
from typing import Any, NoReturn

import numpy as np
from numpy import ndarray

from minigrad.autograd.modes import modes, switch
from minigrad.autograd.op import Array, Op
from minigrad.autograd.protocols import read_only
from minigrad.autograd.registry import implements
from minigrad.autograd.selection import carries, trace_back
from minigrad.autograd.spec import Shape, Shaped, Spec, same, spec_of
from minigrad.autograd.tape import Record, Tape, history
from minigrad.autograd.tensor import Tensor, as_tensor, wrap

Seeds = Sequence[tuple[Record, Array]]


class Sweep:
    """One pass from the seeds back to `targets`, or to every leaf if there are none.

    Rules get raw arrays, unless their work is to be recorded: then they get Tensors.
    """

    def __init__(
        self, targets: Collection[Record] | None, retain_graph: bool, create_graph: bool
    ) -> None:
        self.targets, self.retain_graph, self.create_graph = targets, retain_graph, create_graph
        self.on_tensors = create_graph or modes.shapes_only
        self.observers = () if modes.shapes_only else modes.observers
        self.queue: list[int] = []  # a heap of minus the order, so that the latest comes first
        self.arrived: dict[
            int, tuple[Record, Array, Any]
        ] = {}  # the gradient so far, its live cells

    def run(self, seeds: Seeds) -> dict[Record, Array]:
        roots, targets, found = [record for record, _ in seeds], self.targets, {}
        wanted = None if targets is None else _leading_to(targets, roots)
        with (
            switch(
                grad_enabled=self.create_graph,
                observers=modes.observers if self.on_tensors else (),
                module=modes.module,
                phase="backward",
            ),
            np.errstate(all="ignore"),
        ):
            for record, grad in seeds:
                self.send(record, grad, None)
            # Latest first: all that used a record came after it, so its gradient is complete.
            while self.queue:
                record, grad, live = self.arrived.pop(heappop(self.queue))
                if record.owner if targets is None else record in targets:
                    found[record] = grad
                if record.value is not None and not modes.shapes_only:
                    record.grad = grad.tolist()
                needs = record.needs if wanted is None else _leading(record, wanted)
                if needs:
                    self.step(record, needs, grad, live)
        for observer in self.observers:
            observer.on_sweep(roots, found)
        return found

    def step(self, record: Record, needs: Sequence[int], grad: Array, live: Any) -> None:
        """Run one record's rules, and send each result to the parent that it belongs to."""
        op: Any = record.op
        if self.on_tensors:
            modes.module = record.module
            out, inputs, saved = self.tensors_for(record)
        else:
            out, inputs, saved = record.kept or _freed(record)
            grad.setflags(False)  # read-only: several rules, and several records, may share it
        args = [grad, record if out is None else out, *inputs]
        settings = {**record.settings, "saved": saved} if op.saves else record.settings
        if op.prepare is not None:
            args[0] = op.prepare(*args, **settings)
            if not self.on_tensors and not isinstance(args[0], tuple):
                args[0] = _as_array(args[0], op, 0)
        for index in needs:
            parent = record.sources[index]
            if self.on_tensors:
                share: Array = self.run_recorded(record, op, index, args, settings)
            else:
                try:
                    share = op.rule_for(index)(*args, **settings)
                except (TypeError, AttributeError) as error:
                    raise _failed(error, op, args) from error
                if type(share) is not ndarray:
                    share = _as_array(share, op, index)
            cells = None
            if live is not None or (op.selects and carries(parent.op)):
                cells = trace_back(record, op, index, live)
                if cells is not None and not op.moves and cells.shape == share.shape:
                    share = np.where(cells, share, 0)
            if share.shape != parent.shape or share.dtype is not parent.dtype:
                share = _fit(share, record, op, index)
            if cells is not None and cells.shape != share.shape:
                cells = sum_to(cells, share.shape) > 0
            for observer in self.observers:
                observer.on_rule(record, index, grad, share)
            self.send(parent, share, cells)
        if not self.retain_graph:
            record.kept = None

    def send(self, record: Record, grad: Array, live: Any) -> None:
        key = -record.order
        if key in self.arrived:
            _, earlier, earlier_live = self.arrived[key]
            grad = earlier + grad if self.on_tensors else np.asarray(earlier + grad)
            live = None if live is None or earlier_live is None else live | earlier_live
        else:
            heappush(self.queue, key)
        self.arrived[key] = record, grad, live

    def tensors_for(self, record: Record) -> tuple[Any, Sequence[Any], Any]:
        """A rule's arguments as Tensors: stand-ins to be counted, or back in their places."""
        if not self.create_graph:
            return _lift(record), list(map(_lift, record.sources)), _lift(record.saved_spec)
        out, values, saved = record.kept or _freed(record)
        inputs = list(map(_lift, values))
        for index in record.needs:
            inputs[index] = wrap(inputs[index]._data, record.sources[index])
        out = wrap(record.spec if out is None else out, record)
        return out, inputs, _lift(saved) if modes.shapes_only else saved

    def run_recorded(self, record: Record, op: Op, index: int, args: Any, settings: Any) -> Tensor:
        try:
            share = op.rule_for(index)(*args, **settings)
            return share if isinstance(share, Tensor) else wrap(_as_array(share, op, index))
        except Exception as error:
            if not self.create_graph:  # only counting: say so, and go on
                for observer in modes.observers:
                    observer.on_unpriced(f"the backward rule of {op.name} could not be counted")
                return wrap(record.sources[index].spec)
            raise RuntimeError(
                f"{op.name}: the backward rule for {op.signature.input_name(index)!r} cannot be "
                f"differentiated again, as create_graph=True needs: {error}"
            ) from error


def _freed(record: Record) -> NoReturn:
    raise RuntimeError(
        f"backward: an earlier sweep freed the saved arrays of {record}. Run the forward pass "
        "again, or pass retain_graph=True to the earlier call."
    )


def _failed(error: Exception, op: Op, args: list[Any]) -> Exception:
    dropped = any(isinstance(arg, Shaped) for arg in args)
    hint = " Does it read an array that `keeps` leaves out?" if dropped else ""
    return TypeError(f"{op.name}: its backward rule failed: {error}.{hint}")


def _lift(value: Any) -> Any:
    """An array as a Tensor; what has only a shape, as a stand-in."""
    if isinstance(value, tuple):
        return tuple(map(_lift, value))
    if isinstance(value, Record):
        return wrap(value.spec)
    return wrap(value) if isinstance(value, (np.ndarray, Spec)) else value


def _as_array(share: Any, op: Op, index: int) -> Any:
    if share is None or isinstance(share, (tuple, Shaped)):
        raise TypeError(
            f"{op.name}: the backward rule for {op.signature.input_name(index)!r} must return "
            f"one array, got {share!r}."
        )
    return share._data if isinstance(share, Tensor) else np.asarray(share)


def _fit(share: Array, record: Record, op: Op, index: int) -> Array:
    """Give a rule's result the shape and dtype of its input."""
    spec = record.sources[index]
    if op.elementwise and _agree(share.shape, record.shape):
        share = sum_to(share, spec.shape)
    elif not _agree(share.shape, spec.shape):
        raise ValueError(
            f"{op.name}: the backward rule for {op.signature.input_name(index)!r} returned shape "
            f"{share.shape}, but that input has shape {spec.shape}."
        )
    return share if share.dtype == spec.dtype else share.astype(spec.dtype)


def _agree(a: Shape, b: Shape) -> bool:
    return a == b or (len(a) == len(b) and all(map(same, a, b)))


def sum_to(grad: Array, shape: Shape) -> Array:
    """Undo broadcasting: a value that was used many times gets the sum of their gradients."""
    extra = grad.ndim - len(shape)
    stretched = (axis for axis, n in enumerate(shape, extra) if n == 1 and grad.shape[axis] != 1)
    axes = (*range(extra), *stretched)
    return grad.sum(axis=axes, keepdims=True).reshape(shape) if axes else grad


def _leading_to(targets: Collection[Record], roots: list[Record]) -> set[Record]:
    """The records that a gradient must pass to get from the roots to a target."""
    first = min((target.order for target in targets), default=0)
    wanted = set(targets)
    for record in history(roots, lambda r: r.needed_parents() if r.order > first else ()):
        if _leading(record, wanted):
            wanted.add(record)
    return wanted


def _leading(record: Record, wanted: set[Record]) -> list[int]:
    return [index for index in record.needs if record.sources[index] in wanted]


def rehearse(roots: Sequence[Record], targets: Collection[Record] | None = None) -> None:
    """Sweep on stand-ins, so that open tapes can count the work. The graph is left as it was."""
    with switch(shapes_only=True):
        Sweep(targets, True, False).run([(root, wrap(root.spec)) for root in roots])


def gradients(
    outputs: Sequence[Tensor],
    grads: Sequence[Any],
    targets: Collection[Record] | None,
    retain_graph: bool | None,
    create_graph: bool,
) -> dict[Record, Tensor]:
    """Sweep from `outputs`, and give each gradient found as a Tensor that owns its array."""
    seeds: Seeds = [_seed(output, grad, create_graph) for output, grad in zip(outputs, grads)]
    sweep = Sweep(targets, create_graph if retain_graph is None else retain_graph, create_graph)
    if not sweep.on_tensors:
        tapes = tuple(observer for observer in modes.observers if isinstance(observer, Tape))
        if tapes:  # raw arrays leave no records, so the tapes are shown a rehearsal
            with switch(observers=tapes):
                rehearse([record for record, _ in seeds], targets)
        seeds = [(record, read_only(grad._data)) for record, grad in seeds]
    found = sweep.run(seeds)
    if sweep.on_tensors:
        with switch(grad_enabled=create_graph, phase="backward"):
            return {record: grad.copy() if create_graph else grad for record, grad in found.items()}
    for record, array in found.items():
        # An array that is still writable has come straight from a rule, and is nobody else's.
        found[record] = grad = wrap(array if array.flags.writeable else array.copy("K"))
        grad._off_tape = True
    return found


def _seed(output: Tensor, grad: Any, create_graph: bool) -> tuple[Record, Tensor]:
    if not isinstance(output, Tensor) or not output.requires_grad:
        raise RuntimeError(
            "backward: this result does not require a gradient. Make an input with "
            "requires_grad=True, and compute outside mg.no_grad()."
        )
    if grad is None:
        if not same(output.size, 1):
            raise ValueError(
                f"backward: expected a single number, got shape {output.shape}. "
                "Call .sum() first, or pass the gradient to start from."
            )
        ones = spec_of(output) if modes.shapes_only else np.ones(output.shape, output.dtype)
        return output._place(), wrap(ones)
    grad = as_tensor(grad)
    if not _agree(grad.shape, output.shape):
        raise ValueError(
            f"backward: expected a gradient of shape {output.shape}, got {grad.shape}."
        )
    with switch(grad_enabled=create_graph):
        return output._place(), grad if grad.dtype == output.dtype else grad.astype(output.dtype)


@implements("Tensor.backward")
def backward(output: Tensor, grad: Any, retain_graph: bool | None, create_graph: bool) -> None:
    # Nothing is added until the sweep is through, so a failed one leaves every `.grad` as it was.
    for record, new in gradients([output], [grad], None, retain_graph, create_graph).items():
        owner = record.owner() if record.owner else None
        if owner is None or not owner._requires_grad:  # gone, or frozen since
            continue
        if owner._record is not record and spec_of(owner) != record.spec:
            continue  # it has been given other data since
        if owner._grad is not None:
            with switch(grad_enabled=create_graph, observers=()):
                new = owner._grad + new
        owner._set(_grad=new)


def grad(
    outputs: Tensor | Sequence[Tensor],
    inputs: Tensor | Sequence[Tensor],
    grad_outputs: Any = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    *,
    allow_unused: bool | None = None,
    materialize_grads: bool = False,
) -> tuple[Any, ...]:
    """The gradients of `outputs` with respect to `inputs`, as in PyTorch. No `.grad` changes.

    >>> x = mg.Tensor(3.0, requires_grad=True)
    >>> (slope,) = mg.autograd.grad(x**3, x, create_graph=True)
    >>> mg.autograd.grad(slope, x)
    (Tensor(18.),)
    """
    outputs, inputs = ([x] if isinstance(x, Tensor) else list(x) for x in (outputs, inputs))
    if not isinstance(grad_outputs, (tuple, list)):
        grad_outputs = [None] * len(outputs) if grad_outputs is None else [grad_outputs]
    if len(grad_outputs) != len(outputs):
        raise ValueError(
            f"grad: {len(outputs)} outputs came with {len(grad_outputs)} grad_outputs."
        )
    for index, x in enumerate(inputs):
        if not isinstance(x, Tensor) or not x.requires_grad:
            raise RuntimeError(f"grad: input {index} is not a Tensor that requires a gradient.")
    targets = [x._place() for x in inputs]
    found = gradients(outputs, grad_outputs, set(targets), retain_graph, create_graph)
    for index, (x, target) in enumerate(zip(inputs, targets)):
        if target not in found and materialize_grads:
            found[target] = as_tensor(np.zeros_like(x))
        elif target not in found and not allow_unused:
            raise RuntimeError(
                f"grad: the outputs do not depend on input {index}. Pass allow_unused=True "
                "to get None for it, or materialize_grads=True to get zeros."
            )
    return tuple(found.get(target) for target in targets)
