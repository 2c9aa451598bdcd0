"""The function under check, and what the engine says of it at one point."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from minigrad.autograd.backward import gradients
from minigrad.autograd.call import call_of
from minigrad.autograd.op import AnyOp, Array
from minigrad.autograd.record import Record, history
from minigrad.autograd.rules import dense
from minigrad.autograd.sweep import Passed
from minigrad.autograd.tensor import Tensor, as_tensor, ensure_record, make_leaf, wrap
from minigrad.frontend.source import Line, user_line
from minigrad.frontend.tree import leaves
from minigrad.frontend.user_ops import UserOp
from minigrad.transforms.sandbox import Rollback
from minigrad.transforms.tape import Watcher, arrays_of

if TYPE_CHECKING:
    from numpy.random import Generator

Point = list[Array]  # one float64 array per variable
EPSILON = float(np.finfo(np.float64).eps)
_STAIRS = ("floor", "ceil", "round", "trunc", "floor_divide")


class Subject:
    """A function of some Tensors, which are given their values in place.

    So it makes no difference whether `call` takes them as arguments or closes over them.
    """

    def __init__(
        self, call: Callable[[], Any], variables: dict[str, Tensor], labels: Sequence[str] = ()
    ) -> None:
        self.labels = labels  # of the outputs, if they have better ones than "out"
        self.call, self.names, self.variables = call, list(variables), list(variables.values())

    def place(self, point: Point) -> None:
        for variable, array in zip(self.variables, point):
            make_leaf(variable, array.copy("K"))

    def outputs(self) -> list[Tensor]:
        """The float results, as new handles: the Tensors themselves may yet be rolled back."""
        results = [as_tensor(result) for result in leaves(self.call())]
        floats = [y for y in results if y.dtype.kind == "f"]
        return [wrap(y.data, ensure_record(y), y.requires_grad) for y in floats]

    def values(self, point: Point) -> Array:
        with Rollback():
            self.place(point)
            return flatten(self.outputs())


def flatten(tensors: Sequence[Tensor]) -> Array:
    return np.concatenate([np.zeros(0), *(y.data.ravel() for y in tensors)], dtype=np.float64)


def signed(rng: Generator, shape: Any) -> Array:
    """Random weights of either sign, none so near zero that it would hide an entry."""
    draws = rng.integers(-(2**20), 2**20, shape) / 2**20  # few enough digits to be exact in float32
    return np.asarray(draws + np.copysign(0.5, draws))


def norm(x: Array) -> float:
    """The length of the finite part of `x`, safe from overflow and underflow."""
    x = np.asarray(x, np.float64)
    square = float(np.vdot(x, x))
    if 1e-280 < square < math.inf or not x.any():
        return math.sqrt(square)
    x = np.abs(x[np.isfinite(x)])
    largest = float(x.max(initial=0))
    return largest and largest * float(np.linalg.norm(x / largest))


class Call(NamedTuple):
    """One op call that the gradient passes through."""

    op: AnyOp
    record: Record
    inputs: list[Any]
    out: Array
    needs: list[int]  # the inputs that depend on a variable
    line: Line


class Trace(Watcher):
    """One recorded run of a subject, which can be swept any number of times."""

    def __init__(self, subject: Subject, point: Point) -> None:
        self.subject, self.point = subject, point
        self.calls: dict[Record, Call] = {}
        self.rounding: list[float] = []  # of the latest sweep, as are...
        self.summed: list[tuple[Record, Array]] = []  # ...the gradients that rules added up
        with Rollback():
            subject.place(point)
            self.places = [ensure_record(variable) for variable in subject.variables]
            self.targets = set(self.places)
            with self:
                self.outputs = subject.outputs()
        self.values = flatten(self.outputs)
        self.ends = np.cumsum([0, *(y.size for y in self.outputs)]).tolist()
        used = history(ensure_record(y) for y in self.outputs if y.requires_grad)
        self.calls = {record: self.calls[record] for record in used if record in self.calls}
        dtypes = {np.dtype(np.float64), *(call.out.dtype for call in self.calls.values())}
        dtypes.update(y.dtype for y in self.outputs)
        self.epsilon = max(float(np.finfo(dtype).eps) for dtype in dtypes if dtype.kind == "f")

    def on_op(self, record: Record, inputs: Sequence[Any], result: Any) -> None:
        parents = map(call_of, record.needed_parents())
        needs = [i for i, p in zip(record.needs, parents) if p in self.calls or p in self.targets]
        if needs and (op := record.op):
            out = op.each(result)[0].data
            self.calls[record] = Call(op, record, arrays_of(op, inputs), out, needs, user_line())

    def note(self, event: object) -> None:
        if not isinstance(event, Passed) or event.record not in self.calls:
            return
        call, input_grad = self.calls[event.record], dense(event.input_grad)
        if isinstance(input_grad, np.ndarray):
            self.note_rounding(input_grad, call.inputs[event.position])
            if not (call.op.elementwise or call.op.moves) and len(self.calls) > 1:
                self.summed.append(
                    (call.record.sources[event.position], call.op.each(event.grad)[0])
                )

    def note_rounding(self, grad: Array, value: Array) -> None:
        """Rounding `value` moves the result by about epsilon * value * its gradient."""
        self.rounding.append(float(np.finfo(value.dtype).eps) * norm(grad * value))

    def pull(self, weights: Array) -> tuple[list[Array], float]:
        """The flat gradients of `weights @ values`, and the rounding noise in that sum."""
        outputs, seeds, self.rounding, self.summed = [], [], [], []
        for y, start, end in zip(self.outputs, self.ends, self.ends[1:]):
            seed = weights[start:end].reshape(y.shape)
            if seed.any():
                self.note_rounding(seed, y.data)
                if y.requires_grad:
                    outputs.append(y)
                    seeds.append(seed)
        with self:
            return self.backward(outputs, seeds), math.hypot(*self.rounding)

    def sweep_noise(self, weights: Array, rng: Generator) -> list[Array]:
        """How much of those gradients may be lost where a rule adds small terms to large ones."""
        self.pull(weights)
        starts = [wrap(np.zeros(place.shape, place.dtype), place, True) for place, _ in self.summed]
        sizes = [np.finfo(grad.dtype).eps * norm(grad) for _, grad in self.summed]
        return self.backward(
            starts, [size * signed(rng, x.shape) for x, size in zip(starts, sizes)]
        )

    def backward(self, outputs: list[Tensor], seeds: list[Array]) -> list[Array]:
        found = gradients(outputs, seeds, self.targets, True, False)
        return [
            found[place].data.ravel() if place in found else np.zeros(x.size)
            for place, x in zip(self.places, self.point)
        ]

    @property
    def rounds_huge_numbers(self) -> bool:
        """Whether it rounds numbers so large that the steps are finer than floats can show."""
        calls = self.calls.values()
        rounded = (
            call.out
            for call in calls
            if not isinstance(call.op, UserOp) and call.op.name in _STAIRS
        )
        return any((self.epsilon * abs(out) > 1e-5).any() for out in rounded)

    def output_name(self, row: int) -> str:
        k = int(np.searchsorted(self.ends, row, "right")) - 1
        name = "out" if len(self.outputs) == 1 else f"out{k}"
        name = self.subject.labels[k] if self.subject.labels else name
        return entry_name(name, self.outputs[k].shape, row - self.ends[k])


def entry_name(name: str, shape: tuple[int, ...], entry: int) -> str:
    return f"{name}{[int(i) for i in np.unravel_index(entry, shape)]}" if shape else name


def differentiated(trace: Trace, rng: Generator) -> Trace:
    """The backward pass as a function in its own right, of the variables and the upstream gradient.

    Checking its first derivative checks the subject's second.
    """
    subject = trace.subject
    upstream = [Tensor(signed(rng, y.shape)) for y in trace.outputs]

    def backward() -> list[Tensor]:
        places = [ensure_record(variable) for variable in subject.variables]
        pairs = [(y, seed) for y, seed in zip(subject.outputs(), upstream) if y.requires_grad]
        found = gradients([y for y, _ in pairs], [u for _, u in pairs], set(places), True, True)
        return [found.get(place, wrap(np.zeros(place.shape))) for place in places]

    variables = dict(zip(subject.names, subject.variables))
    for seed in upstream:
        name = "grad"
        while name in variables:
            name += "'"
        variables[name] = seed
    derived = Subject(backward, variables, [f"{name}.grad" for name in subject.names])
    return Trace(derived, [*trace.point, *(seed.data for seed in upstream)])
