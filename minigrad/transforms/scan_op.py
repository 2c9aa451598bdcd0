"""A staged `scan`: one op that holds a Body. Its gradient and its batch are scans again."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from minigrad.autograd.device import CUDA
from minigrad.autograd.interpreter import Evaluator, Interpreter, OnArrays, active
from minigrad.autograd.rules import as_tensors, kept_arrays
from minigrad.autograd.sweep import sweep
from minigrad.autograd.tensor import Tensor, array_of, held_array, off_tape, wrap
from minigrad.engine import Price, Record, Settings, Size, Spec, context, is_open, override
from minigrad.frontend import map_leaves
from minigrad.ops import random
from minigrad.ops.batching import Call
from minigrad.ops.formula_op import FormulaOp
from minigrad.ops.functions import concatenate, stack, zeros_like
from minigrad.ops.nn.recurrent_linear import weight_gradient
from minigrad.ops.registry import with_same_rules
from minigrad.ops.views import forget_bases
from minigrad.transforms import loop_body
from minigrad.transforms.batching import vmap
from minigrad.transforms.graph import Value
from minigrad.transforms.loop_body import Body, Port, Tensors, Turn, handle, port_of
from minigrad.transforms.staging import Stager

MOST_UNROLLED_ON_CARD = 64  # turns. Fusing across them saves launches, which are dear there.


def run_turns(
    turn: Turn,
    carries: list[Tensor],
    xs: list[Tensor],
    length: Size,
    reverse: bool,
    price: Callable[[], Price] | None = None,
    source: object = None,
) -> list[Tensor]:
    """The last carries, and then the stacked ys. `source` is the user's function behind `turn`."""
    outer = next(x for x in active(Interpreter) if isinstance(x, (Stager, Evaluator)))
    must_stage, first_turn = is_open(length) or length == 0, turn
    may_stage = isinstance(outer, Stager) and (outer.keeps_loops or price)
    is_on_card = any(x.device == CUDA for x in (*carries, *xs))
    if must_stage or (may_stage and not (is_on_card and length <= MOST_UNROLLED_ON_CARD)):
        try:
            stager = loop_body.BodyStager().stage(turn, carries, xs, source)
        except Exception:  # It is unrolled. If it is at fault, it will say so again.
            if must_stage:
                raise
        else:
            if is_open(length) and stager.has_effects:
                raise loop_body.WritesState
            if must_stage or stager.is_repeatable:
                settings = {"length": length, "reverse": reverse}
                body, draws = stager.bodies(len(carries), len(xs), price)
                drawn = draws_op(body=draws, **settings) if draws.steps else ()
                return _apply(body, [*carries, *xs, *drawn, *stager.outside], settings)
            first_turn = stager.make_real  # since its Python has run already
    slices, ys = [[*x] for x in xs], [list[Tensor]()] * length
    for t in range(length)[:: -1 if reverse else 1]:
        results, first_turn = first_turn([*map(handle, carries)], [x[t] for x in slices]), turn
        carries, ys[t] = results[: len(carries)], [*map(handle, results[len(carries) :])]
    return [*carries, *map(_stacked, zip(*ys))]


def _stacked(ys: Sequence[Tensor]) -> Tensor:
    """`stack` takes an op for each piece."""
    return forget_bases(concatenate(ys).reshape(len(ys), *ys[0].shape) if ys[0].ndim else stack(ys))


def _apply(body: Body, inputs: list[Tensor], settings: Settings) -> list[Tensor]:
    """Only what would be on the tape of the loop goes on the tape."""
    if not (sources := body.sources()):
        return []
    needs = {k for k, x in enumerate(inputs) if x.requires_grad} & set[int]().union(*sources)
    if not needs:
        del body.outputs[body.returned :]
    # A gradient that has no record says so at once, which spares finding its price.
    detach = functools.partial(off_tape, contraction="scan") if body.price else wrap
    inputs = [x if k in needs else detach(array_of(x)) for k, x in enumerate(inputs)]
    results, needs = scan_op(*inputs, body=body, **settings)[: body.returned], body.spread(needs)
    return [y if reached & needs else wrap(array_of(y)) for y, reached in zip(results, sources)]


def _scan(*inputs: Any, body: Body, length: int, reverse: bool) -> tuple[Any, ...]:
    n, split = body.carries, body.carries + body.slices
    carries, results = inputs[:n], [y.value for y in body.outputs]
    ys = [np.empty((length, *y.shape), y.dtype) for y in results[n:]]
    for t in range(length)[:: -1 if reverse else 1]:
        given = (*carries, *(x[t, ...] for x in inputs[n:split]), *inputs[split:])
        arrays = body.graph.compute(dict(zip(body.graph.inputs, given)))
        carries = tuple(arrays[y] for y in results[:n])
        for y, value in zip(ys, results[n:]):
            y[t] = arrays[value]
    return *carries, *ys


class ScanOp(FormulaOp[..., tuple[Tensor, ...]]):
    def run_backward(
        self, indices: Sequence[int], arguments: Sequence[Any], settings: Settings
    ) -> list[Any]:
        if isinstance(context.interpreter, OnArrays):  # `jit` has given up since
            with Evaluator():
                grads = self.run_backward(indices, map_leaves(wrap, tuple(arguments)), settings)
            return [*map(held_array, grads)]
        grads, outputs, *inputs = arguments
        given = {k: grad for k, grad in enumerate(grads) if grad is not None}
        gradient = Gradient(settings["body"], {*indices}, {*given})
        found = gradient.run(given, inputs, outputs, settings)
        return [found[k] if k in found else zeros_like(inputs[k]) for k in indices]


scan_op = ScanOp(_scan, "scan", outputs=None, takes_none=True)


@scan_op.shape
def _scan_shape(*specs: Spec, body: Body, length: Size, reverse: bool) -> tuple[Spec, ...]:
    leading = [()] * body.carries + [(length,)] * (len(body.outputs) - body.carries)
    return tuple(Spec((*n, *y.shape), y.dtype) for n, (y, _) in zip(leading, body.outputs))


@scan_op.cost
def _scan_cost(out: Any, *specs: Spec, body: Body, length: Size, reverse: bool) -> Price:
    prices = ((length, node.price()) for node in body.graph.counted())
    return body.price() if body.price else _total([*prices])


def _total(prices: list[tuple[Size, Price]]) -> Price:
    """Of so many times each."""
    doubt = next((price.doubt for _, price in prices if price.doubt), None)
    return Price(sum(n * x.flops for n, x in prices), sum(n * x.macs for n, x in prices), doubt)


@scan_op.batch
def _scan_batch(call: Call) -> tuple[Tensor, ...]:
    body, length, reverse = call.settings["body"], call.settings["length"], call.settings["reverse"]
    n, split = body.carries, body.carries + body.slices
    xs = [x.swapaxes(0, 1) if m else x for x, m in [*zip(call.inputs, call.mapped)][n:split]]
    axes = [0] * n + [0 if mapped else None for mapped in call.mapped[n:]]
    run = vmap(lambda _, inputs: body.replay(inputs), (0, axes))
    examples = np.broadcast_to(wrap(np.array(0)), (call.size,))  # in case no input is mapped

    def turn(carries: list[Tensor], slices: list[Tensor]) -> list[Tensor]:
        return [*run(examples, [*carries, *slices, *call.inputs[split:]])]

    size, one = call.size, body.price
    price = one and (lambda: _total([(size, one())]))
    results = run_turns(turn, [*map(call.whole, range(n))], xs, length, reverse, price)
    return *results[:n], *(y.swapaxes(0, 1) for y in results[n:])


draws_op: ScanOp = with_same_rules(scan_op)
draws_op.name, draws_op.has_effects, draws_op.batch_rule = "draws", True, _scan_batch
random.DRAWS.append(draws_op)


class Recalling(Interpreter):
    """Has a sweep over the tape of a Body read the Tensors of one real turn."""

    def __init__(self, tensors: Tensors) -> None:
        self.tensors = tensors

    def recall(self, record: Record) -> Any:
        def real(x: Any) -> Any:
            if not isinstance(x, Tensor):
                return x
            is_kept = isinstance(held_array(x), Value)  # or else only its shape is
            return self.tensors.at(port_of(x)) if is_kept else wrap(held_array(x))

        return map_leaves(real, as_tensors(record, kept_arrays(record)))


class Gradient:
    """The backward pass through a scan: a scan in the other direction, over what was stacked.

    The inputs at `needs` require a gradient, and the outputs at `seeded` are given one.
    """

    def __init__(self, body: Body, needs: set[int], seeded: set[int]) -> None:
        self.body, self.needs, self.seeded = body, needs, seeded
        n, split, sources = body.carries, body.carries + body.slices, body.sources()
        wanted, reached = body.spread(needs), set[int]()
        for _ in range(n + 1):
            self.carried = sorted(k for k in seeded | reached if k < n)
            reached = wanted & reached.union(*(sources[k] for k in {*seeded, *self.carried}))
        self.stacked = [k for k in seeded if k >= n]
        self.sliced = sorted(k for k in reached if n <= k < split)
        self.weights = {k: use for k in reached if k >= split and (use := body.recurrent_use(k))}
        self.summed = sorted(k for k in reached if k >= split and k not in self.weights)

    def run(
        self, grads: dict[int, Tensor], inputs: list[Tensor], outputs: Any, settings: Settings
    ) -> dict[int, Tensor]:
        body, n, split = self.body, self.body.carries, self.body.carries + self.body.slices
        ports, kept = [*body.inputs[n:split], *body.outputs[n:]], [*inputs[n:split], *outputs[n:]]
        carried, summed, stacked = self.carried, self.summed, [*self.sliced, *self.weights]
        # Of a recurrent weight, a turn finds only the gradient of its product.
        ends = {k: body.inputs[k] for k in (*carried, *summed, *stacked)}
        ends |= {k: step.outputs[0] for k, step in self.weights.items()}

        def turn(carries: list[Tensor], slices: list[Tensor]) -> list[Tensor]:
            tensors = Tensors().bind(body.inputs[split:], inputs[split:]).bind(ports, slices)
            seeds = dict(zip(carried, carries)) | dict(zip(self.stacked, slices[len(ports) :]))
            with Recalling(tensors):
                found = _sweep([(body.outputs[k], grad) for k, grad in seeds.items()], ends)
            earlier = [found[k] if k in found else zeros_like(seeds[k]) for k in carried]
            totals = [total + found[k] for k, total in zip(summed, carries[len(carried) :])]
            return [*earlier, *totals, *(found[k] for k in stacked)]

        start = [grads[k] if k in grads else zeros_like(inputs[k]) for k in carried]
        start += [zeros_like(inputs[k]) for k in summed]
        xs, length = [*kept, *(grads[k] for k in self.stacked)], settings["length"]
        price = functools.cache(functools.partial(self.price, length))
        found = dict(zip(ends, run_turns(turn, start, xs, length, not settings["reverse"], price)))
        with override(phase="uncounted"):  # `price` has counted it
            for k, step in self.weights.items():
                states = Tensors().bind(ports, kept).at(step.inputs[0])
                found[k] = weight_gradient(found[k], None, states, inputs[k], None).dense()
        return found

    def price(self, length: Size) -> Price:
        """That of the loop. Its first and last few turns have fewer gradients to find."""
        few = 2 * self.body.carries + 2
        if not is_open(length) and length <= few:
            return self._unrolled_price(length)
        short, long = self._unrolled_price(few), self._unrolled_price(few + 1)
        return _total([(1 + few - length, short), (length - few, long)])

    def _unrolled_price(self, turns: int) -> Price:
        body, n, split = self.body, self.body.carries, self.body.carries + self.body.slices

        def new(port: Port, requires_grad: bool = False, *leading: int) -> Tensor:
            spec = Spec((*leading, *port.value.shape), port.value.dtype)
            return wrap(Value(spec), None, requires_grad)

        with override(grad_enabled=True), Stager() as stager:
            leading = [[turns] * (n <= k < split) for k in range(len(body.inputs))]
            inputs = [new(x, k in self.needs, *leading[k]) for k, x in enumerate(body.inputs)]
            ends, seeds = dict(enumerate(map(port_of, inputs))), list[Port]()
            slices = [[*x] for x in inputs[n:split]]
            for t in range(turns):
                inputs[n:split] = (x[t] for x in slices)
                outputs = body.replay(inputs)
                inputs[:n] = outputs[:n]
                seeds += (port_of(outputs[k]) for k in self.stacked)
            seeds += (port_of(inputs[k]) for k in self.seeded if k < n)
            stager.graph.nodes.clear()
            with override(grad_enabled=False, phase="backward"):
                _sweep([(y, new(y)) for y in seeds], ends)
        return _total([(1, node.price()) for node in stager.graph.counted()])


def _sweep(seeds: list[tuple[Port, Tensor]], ends: dict[int, Port]) -> dict[int, Tensor]:
    targets = {port.record for port in ends.values() if port.record}
    with override(module=context.module, kernels=context.kernels):
        found = sweep([(y.record, grad) for y, grad in seeds if y.record], targets, True)
    return {k: found[port.record] for k, port in ends.items() if port.record in found}
