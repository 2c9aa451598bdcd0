"""A function of minigrad's Tensors, whose tape shows every op and all the rounding between them."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.random import Generator

from minigrad import engine
from minigrad.checks.function import EPSILON, Call, Function, Point, Trace, flatten, norm, unflatten
from minigrad.engine import Array, Record, Tensor, context, ensure_record, gradients, to_host, wrap
from minigrad.frontend import Cut, UserOp, leaves, user_line
from minigrad.ops.logic import ROUNDING_OPS
from minigrad.transforms.sandbox import Rollback
from minigrad.transforms.tape import Watcher, arrays_of


class RecordedFunction(Function):
    """Its variables are given their values in place, so `call` may as well close over them."""

    def __init__(self, call: Callable[[], Any], variables: dict[Any, Tensor]) -> None:
        self.call, self.variables, self.names = call, [*variables.values()], [*variables]
        self.point = [to_host(x.data).astype(np.float64) for x in self.variables]

    def assign(self, point: Point) -> None:
        for variable, array in zip(self.variables, point):
            engine.make_leaf(variable, engine.to_device(array.copy("K"), variable.device))

    def run(self) -> list[Tensor]:
        """The float results, as new handles: the Tensors themselves may yet be rolled back."""
        results = [engine.as_tensor(result) for result in leaves(self.call())]
        floats = [y for y in results if y.dtype.kind == "f"]
        return [wrap(y.data, ensure_record(y), y.requires_grad) for y in floats]

    def outputs(self, point: Point) -> list[Array]:
        with Rollback():
            self.assign(point)
            return [to_host(y.data) for y in self.run()]

    def trace(self, point: Point) -> RecordedTrace:
        return RecordedTrace(self, point)

    def backward_pass(self, upstream: Point) -> RecordedFunction:
        seeds = [engine.as_tensor(grad) for grad in upstream]

        def backward() -> list[Tensor]:
            targets = dict.fromkeys(map(ensure_record, self.variables))
            return _pull_back(zip(self.run(), seeds), targets, create_graph=True)

        return RecordedFunction(backward, dict(enumerate([*self.variables, *seeds])))


def _pull_back(
    seeds: Iterable[tuple[Tensor, Any]], targets: Collection[Record], create_graph: bool
) -> list[Tensor]:
    """Each target's gradient, given results with theirs. It is zero where nothing connects them."""
    pairs = [(y, seed) for y, seed in seeds if y.requires_grad]
    found = gradients([y for y, _ in pairs], [u for _, u in pairs], targets, True, create_graph)
    return [found[x] if x in found else wrap(np.zeros(x.shape)) for x in targets]


class HeldStairs(engine.Interpreter):
    """Rounding ops give what they gave before, so that no step leaves its stair, however narrow."""

    def __init__(self, stairs: list[tuple[Array, Array]]) -> None:
        self.stairs = iter(stairs)

    def apply(self, op: Any, inputs: Sequence[Any], settings: dict[str, Any]) -> Any:
        result = self.outer.apply(op, inputs, settings)
        return np.where(*next(self.stairs), result) if op in ROUNDING_OPS else result


def _values(grad: Array) -> Array:
    """On the card, rules get Tensors even if their work is not recorded."""
    return to_host(grad.data) if isinstance(grad, Tensor) and not context.grad_enabled else grad


class RecordedTrace(Trace, Watcher):
    """A run on the tape, which can be swept any number of times."""

    def __init__(self, function: RecordedFunction, point: Point) -> None:
        self.calls: dict[Record, Call] = {}
        self.user_calls: list[Call] = []
        self.stairs: list[tuple[Array, Array]] = []  # per rounding op: where to hold, and what
        self.rounding: list[float] = []  # of the latest sweep, as are...
        self.summed: list[tuple[Record, Array]] = []  # ...the gradients that rules added up
        with Rollback():
            function.assign(point)
            self.targets = dict.fromkeys(map(ensure_record, function.variables))
            with self:
                self.results = function.run()
        super().__init__(function, point, [to_host(y.data) for y in self.results])
        used = engine.history(ensure_record(y) for y in self.results if y.requires_grad)
        self.calls = {record: self.calls[record] for record in used if record in self.calls}
        calls = self.calls.values()
        arrays = [*self.outputs, *(y for call in calls for y in call.outputs)]
        dtypes = {y.dtype for y in arrays if y.dtype.kind == "f"}
        self.epsilon = max([EPSILON, *(float(np.finfo(dtype).eps) for dtype in dtypes)])
        self.has_hidden_rounding = any(isinstance(call.op, UserOp) for call in calls)

    def values_at(self, x: Array) -> Array:
        with HeldStairs(self.stairs):
            return super().values_at(x)

    def on_op(self, record: Record, inputs: Sequence[Any], result: Any) -> None:
        if record.op in ROUNDING_OPS:  # a jump at the point itself is left to show as a kink
            x = np.asarray(arrays_of(record.op, inputs)[0])
            self.stairs.append(((2 * x % 1 != 0) | (np.spacing(abs(x)) > 1e-5), result.data))
        parents = map(engine.call_of, record.needed_parents())
        needs = [i for i, p in zip(record.needs, parents) if p in self.calls or p in self.targets]
        if (op := record.op) and (needs or isinstance(op, UserOp)):
            outputs = [to_host(y.data) for y in op.each(result)]
            call = Call(op, record, arrays_of(op, inputs), outputs, needs, user_line())
            if needs:
                self.calls[record] = call
            if isinstance(op, UserOp):
                self.user_calls.append(call)

    def note(self, event: object) -> None:
        self.cut = event.reason if isinstance(event, Cut) else self.cut
        if not isinstance(event, engine.Passed) or event.record not in self.calls:
            return
        call, input_grad = self.calls[event.record], _values(engine.dense(event.input_grad))
        if isinstance(input_grad, np.ndarray):
            self.note_rounding(input_grad, call.inputs[event.position])
            if not (call.op.elementwise or call.op.moves) and len(self.calls) > 1:
                source, grads = call.record.sources[event.position], call.op.each(event.grad)
                self.summed += [(source, _values(grad)) for grad in grads if grad.dtype.kind == "f"]

    def note_rounding(self, grad: Array, value: Array) -> None:
        """Rounding `value` moves the result by about epsilon * value * its gradient."""
        self.rounding.append(float(np.finfo(value.dtype).eps) * norm(grad * value))

    def vjp(self, weights: Array) -> tuple[Array, float]:
        self.rounding, self.summed = [], []
        seeds = [(y, u) for y, u in zip(self.results, unflatten(weights, self.outputs)) if u.any()]
        for y, seed in seeds:
            self.note_rounding(seed, to_host(y.data))
        with self:
            return self.backward(seeds), math.hypot(*self.rounding)

    def backward_noise(self, weights: Array, rng: Generator) -> Array:
        if any((np.spacing(abs(y)) > 0.01).any() for _, y in self.stairs):
            return np.full(self.x.size, np.inf)  # floats hardly tell one stair from the next
        self.vjp(weights)
        starts = [wrap(np.zeros(at.shape, at.dtype), at, True) for at, _ in self.summed]
        sizes = [np.finfo(grad.dtype).eps * norm(grad) for _, grad in self.summed]
        errors = [size * rng.normal(size=x.shape) for x, size in zip(starts, sizes)]
        return self.backward(zip(starts, errors))

    def gain(self, weights: Array) -> float:
        self.vjp(weights)
        return max([norm(weights), *(norm(grad) for _, grad in self.summed)])

    def backward(self, seeds: Iterable[tuple[Tensor, Array]]) -> Array:
        return flatten([to_host(grad.data) for grad in _pull_back(seeds, self.targets, False)])
