"""The FLOPs of training steps, forward and backward, without pricing the same step twice."""

from collections import deque
from contextlib import suppress
from typing import Any, NamedTuple

from minigrad import engine
from minigrad.capture.closed import is_closed_setting
from minigrad.engine import Array, Op, Record, Spec, Tensor, context
from minigrad.frontend import UserOp
from minigrad.transforms.graph import Node, Value
from minigrad.transforms.staging import trace_backward
from minigrad.transforms.tape import Tape


class StepCost(NamedTuple):
    """The FLOPs of a forward and a backward pass, and the reasons to doubt that count."""

    flops: tuple[int | Tensor, ...]  # to be added up; a Tensor holds work that depends on a mask
    notes: tuple[str, ...]


class StepCounter:
    """Pricing a small step takes longer than running it, but most steps are like the last.

    Cost rules see shapes and settings, and a mask, but nothing else.
    So two steps with the same `_cache_key` cost the same.
    """

    __slots__ = ("recent",)  # jit watches an object's dict, and a cache is no reason to restage

    def __init__(self) -> None:
        self.recent: deque[tuple[list[Any], StepCost]] = deque(maxlen=4)

    def cost(self, forward: Tape, loss: Tensor) -> StepCost:
        """The work on the tape `forward`, and that of the backward pass from `loss`."""
        if not context.interpreter.has_values:  # a staged step is priced only once anyway
            return _step_cost(forward, loss)
        _detach_earlier_steps(forward)
        key = _cache_key(forward, engine.ensure_record(loss))
        for earlier, cost in self.recent:
            with suppress(ValueError):  # a setting is an array, and not the same one
                if key == earlier:
                    return cost
        self.recent.appendleft((key, cost := _step_cost_unnoticed(forward, loss)))
        return cost


def _step_cost_unnoticed(forward: Tape, loss: Tensor) -> StepCost:
    """Counting runs backward rules, and a user's may keep state, such as a stack of masks."""
    calls: list[Any] = [x for x in forward if isinstance(x.op, UserOp)]
    rules = [rule.__wrapped__ for x in calls for rule, _ in x.op.backward_rules.values()]
    settings = [y for x in calls for y in x.settings.values()]
    if is_closed_setting((rules, settings)) and not {dict, list} & {*map(type, settings)}:
        return _step_cost(forward, loss)
    from minigrad.capture.dry_run import Irreversible, dry_run  # which loads slowly

    with suppress(Irreversible):
        return dry_run(lambda _: _step_cost(forward, loss), (*rules, *settings), may_print=True)
    flops, notes = _step_cost(forward, loss.detach())
    return StepCost(flops, (*notes, "the backward pass is left out: a rule uses outside state"))


def _step_cost(forward: Tape, loss: Tensor) -> StepCost:
    """A staged step's masks are unknown, so an op is added that prices each when it runs."""
    backward = trace_backward([engine.ensure_record(loss)])
    flops, masked = 0, []
    doubts: list[str | None] = [*forward.unpriced, *backward.unpriced]
    for call in (*forward, *backward.counted()):
        assert call.op is not None
        inputs, by = call.inputs, call.op.priced_by
        index = call.op.signature.inputs.index(by) if by else 0
        if by and not context.interpreter.has_values and isinstance(inputs[index], Value):
            node = Node(call.op, inputs, call.settings, call.out, None)
            masked.append(_price(engine.wrap(inputs[index]), node=node, index=index))
        else:
            price = call.price()
            flops += int(price.flops)
            doubts.append(price.doubt)
    return StepCost((flops, *masked), tuple(dict.fromkeys(filter(None, doubts))))


def _price_under(mask: Array, *, node: Node, index: int) -> int:
    inputs = [*node.inputs[:index], Value(mask), *node.inputs[index + 1 :]]
    return int(node._replace(inputs=inputs).price().flops)


_price: Op[..., Tensor] = Op(_price_under, "price", counted=False)
_price.shape(lambda mask, **settings: Spec((), int))


def _detach_earlier_steps(tape: Tape) -> None:
    """A tape records even `with no_grad(): self.mean = ...`, so that would keep all steps alive."""
    start = tape[0].order if tape else 0
    for record in tape:
        for index, source in enumerate(record.sources):
            is_past = type(source) is Record and source.op and source.order < start
            if is_past and index not in record.needs:
                record.sources = sources = list(record.sources)
                sources[index] = engine.spec_of(source)


def _cache_key(tape: Tape, root: Record) -> list[Any]:
    """All that the price of a step depends on: its ops, their wiring, shapes and settings.

    What cannot be told from those stands as a new `object()`, which equals no other.
    """
    positions: dict[Record, int] = {}  # by first appearance
    key: list[Any] = [tape.unpriced]
    for record in tape:
        key += (record.op, record.needs, record.shape, record.dtype, _sizes(record.saved_spec))
        is_fixed = not isinstance(record.op, UserOp) or _is_plain(list(record.settings.values()))
        key.append(record.settings if is_fixed else object())
        if record.known is not None and record.known[1] is not None:
            key.append(record.price())
        for source in record.sources:
            if type(source) is not Record:  # the Spec of a plain array, a Python number or None
                key.append(_sizes(source))
            elif source.op is engine.OUTPUT and source.sources[0] in positions:
                key += (positions[source.sources[0]], source.settings)
            elif source.op is None or source in positions:
                key += (positions.setdefault(source, len(positions)), source.shape, source.dtype)
            else:  # computed before this step, and the backward pass may go on through it
                key.append(object())
        positions[record] = len(positions)
    key.append(positions.get(root, object()))
    return key


def _sizes(value: Any) -> Any:
    """`value` with each Spec as its shape and dtype, which are quicker to compare."""
    if type(value) is tuple:
        return tuple(map(_sizes, value))
    return (value.shape, value.dtype) if type(value) is Spec else value


def _is_plain(setting: object) -> bool:
    """Whether the setting of a user's op cannot have changed since it was last seen."""
    if isinstance(setting, (tuple, list)):  # the op has a copy of a list
        return all(map(_is_plain, setting))
    return setting is None or isinstance(setting, (int, float, str))
