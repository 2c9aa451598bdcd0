"""The backward sweep: the chain rule, applied to the tape from its end to its start."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from heapq import heappop, heappush
from typing import Any

import numpy as np

from minigrad.autograd.modes import modes, switch
from minigrad.autograd.op import Array, Op
from minigrad.autograd.protocols import read_only
from minigrad.autograd.registry import implements
from minigrad.autograd.selection import carries, trace_back
from minigrad.autograd.spec import Shape, Spec, same, spec_of
from minigrad.autograd.tape import PREVIEW_SIZE, Record, Tape, history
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
        self.queue: list[tuple[int, Record]] = []
        self.arrived: dict[Record, tuple[Array, Any]] = {}  # the gradient so far, its live cells

    def run(self, seeds: Seeds) -> dict[Record, Array]:
        roots = [record for record, _ in seeds]
        wanted = None if self.targets is None else _leading_to(self.targets, roots)
        found = {}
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
                record = heappop(self.queue)[1]
                grad, live = self.arrived.pop(record)
                if record.owner if self.targets is None else record in self.targets:
                    found[record] = grad
                if not modes.shapes_only and grad.size <= PREVIEW_SIZE:
                    record.grad = grad.tolist()
                needs = record.needs
                if wanted is not None:
                    needs = [index for index in needs if record.parents[index] in wanted]
                if needs and record.op:
                    self.step(record, record.op, needs, grad, live)
        for observer in self.observers:
            observer.on_sweep(roots, found)
        return found

    def step(self, record: Record, op: Op, needs: Sequence[int], grad: Array, live: Any) -> None:
        """Run one record's rules, and send each result to the parent that it belongs to."""
        if self.on_tensors:
            modes.module = record.module
            out, inputs, saved = self.tensors_for(record)
        else:
            out, inputs, saved = _kept(record)
            grad = read_only(grad)  # several rules, and several records, may share it
        settings = op.rule_settings(record, saved)
        prepared = grad
        if op.prepare is not None:
            prepared = op.prepare(grad, out, *inputs, **settings)
            if not self.on_tensors:
                prepared = read_only(_as_array(prepared, op, 0))
        for index in needs:
            parent: Any = record.parents[index]
            if self.on_tensors:
                share = self.run_recorded(record, op, index, (prepared, out, *inputs), settings)
            else:
                share = op.rule_for(index)(prepared, out, *inputs, **settings)
                if type(share) is not np.ndarray:
                    share = _as_array(share, op, index)
            cells = None
            if live is not None or (op.selects and carries(parent.op)):
                cells = trace_back(record, op, index, live)
                if cells is not None and not op.moves and cells.shape == share.shape:
                    share = np.where(cells, share, 0)
            if share.shape != parent.spec.shape or share.dtype != parent.spec.dtype:
                share = _fit(share, record, op, index)
            if cells is not None and cells.shape != share.shape:
                cells = sum_to(cells, share.shape) > 0
            for observer in self.observers:
                observer.on_rule(record, index, grad, share)
            self.send(parent, share, cells)
        if not self.retain_graph:
            record.kept = None

    def send(self, record: Record, grad: Array, live: Any) -> None:
        if record in self.arrived:
            earlier, earlier_live = self.arrived[record]
            grad = earlier + grad if self.on_tensors else np.asarray(earlier + grad)
            live = None if live is None or earlier_live is None else live | earlier_live
        else:
            heappush(self.queue, (-record.order, record))
        self.arrived[record] = grad, live

    def tensors_for(self, record: Record) -> tuple[Any, list[Any], Any]:
        """A rule's arguments as Tensors: stand-ins to be counted, or back in their places."""
        if not self.create_graph:
            return wrap(record.spec), list(map(_lift, record.specs)), _lift(record.saved_spec)
        out, values, saved = _kept(record)
        inputs = list(map(_lift, values))
        for index in record.needs:
            inputs[index] = wrap(values[index], record.parents[index])
        return wrap(out, record), inputs, _lift(saved) if modes.shapes_only else saved

    def run_recorded(self, record: Record, op: Op, index: int, args: Any, settings: Any) -> Tensor:
        try:
            share = op.rule_for(index)(*args, **settings)
            return share if isinstance(share, Tensor) else wrap(_as_array(share, op, index))
        except Exception as error:
            if not self.create_graph:  # only counting: say so, and go on
                for observer in modes.observers:
                    observer.on_unpriced(f"the backward rule of {op.name} could not be counted")
                return wrap(record.specs[index])
            raise RuntimeError(
                f"{op.name}: the backward rule for {op.signature.input_name(index)!r} cannot be "
                f"differentiated again, as create_graph=True needs: {error}"
            ) from error


def _kept(record: Record) -> tuple[Any, list[Any], Any]:
    if record.kept is None:
        raise RuntimeError(
            f"backward: an earlier sweep freed the saved arrays of {record}. Run the forward "
            "pass again, or pass retain_graph=True to the earlier call."
        )
    return record.kept


def _lift(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(_lift, value))
    return wrap(value) if isinstance(value, (np.ndarray, Spec)) else value


def _as_array(share: Any, op: Op, index: int) -> Any:
    if share is None or isinstance(share, (tuple, Spec)):
        raise TypeError(
            f"{op.name}: the backward rule for {op.signature.input_name(index)!r} must return "
            f"one array, got {share!r}."
        )
    return share._data if isinstance(share, Tensor) else np.asarray(share)


def _fit(share: Array, record: Record, op: Op, index: int) -> Array:
    """Give a rule's result the shape and dtype of its input."""
    spec = record.specs[index]
    if op.elementwise and _agree(share.shape, record.spec.shape):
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
        if not wanted.isdisjoint(record.needed_parents()):
            wanted.add(record)
    return wanted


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
    seeds = [_seed(output, grad, create_graph) for output, grad in zip(outputs, grads)]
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
        # An array that a leaf's rule has just made is nobody else's. Any other may be shared.
        fresh = record.op is None and array.base is None and array.flags.writeable
        found[record] = grad = wrap(array if fresh else array.copy())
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
        owner = record.owner and record.owner()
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
