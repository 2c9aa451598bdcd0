"""Op: a function on arrays, with its backward, shape and cost rules."""

import functools
import inspect
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Generic, NamedTuple, ParamSpec, TypeVar

import numpy as np

from minigrad.autograd.context import context
from minigrad.autograd.device import CARD_ARRAYS, array_to_card, to_host
from minigrad.autograd.signature import Settings, Signature
from minigrad.autograd.spec import NUMBERS, Size, Spec, broadcast, describe, map_outputs

Array = Any  # what a rule computes on: a NumPy array or, if its work is recorded, a Tensor
Rule = Callable[..., Any]
F = TypeVar("F", bound=Rule)
Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class Price(NamedTuple):
    """What a cost rule says of one op call."""

    flops: Size
    macs: Size = 0
    doubt: str | None = None  # why the figures may be wrong
    shares: tuple[int, ...] | None = None  # under a mask: how the work splits between examples


@dataclass(eq=False, repr=False)
class Op(Generic[Arguments, Result]):
    """A differentiable function. Make one with `mg.op`, then attach its rules."""

    forward: Rule
    name: str
    _: KW_ONLY
    elementwise: bool = False  # each output cell reads the same cell of each input
    flops: int | None = None  # for each output cell
    saves: bool = False  # forward returns (out, saved)
    keeps: Sequence[str] | None = None  # what backward reads: inputs, "out" or "out[1]"; None: all
    moves: bool = False  # it only rearranges values
    outputs: int | None = 1  # any other number of them comes as a tuple; None: it varies
    takes_none: bool = False  # its rules get None, not zeros, for an output that was not used
    selects: bool = False  # it leaves some cells of an input out
    counted: bool = True  # Tapes and Costs show it
    priced_by: str | None = None  # an input whose values the cost rule sees, as `.known`

    def __post_init__(self) -> None:
        functools.update_wrapper(self, self.forward, updated=())
        self.compute = self.forward  # or a faster form of it
        self.signature = Signature(self.name, self.forward)
        self.backward_rules: dict[str, tuple[Rule, tuple[str, ...]]] = {}  # with its inputs
        self.shape_rule: Rule | None = None
        self.cost_rule: Rule | None = None
        self.mask_rule: Rule | None = None  # see `selection.py`
        # Of the `dropped` inputs, backward gets only the shapes. The place of `*xs` is a slice.
        inputs, fixed = self.signature.inputs, self.signature.fixed
        keeps = ("out", *inputs) if self.keeps is None else self.keeps
        places = zip([*range(fixed), slice(fixed, None)], inputs)
        self.keeps_out = "out" in keeps
        self.dropped: list[Any] = [place for place, name in places if name not in keeps]

    def __call__(self, /, *args: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        inputs, settings = self.signature.bind(args, keywords)
        return context.interpreter.apply(self, inputs, settings)  # type: ignore[no-any-return]

    def backward(self, name: str, *more: str) -> Callable[[F], F]:
        """Attach the rule `(grad, out, *inputs, **settings)` for the gradient of an input.

        A rule for several inputs returns a tuple, and runs once.
        """

        def attach(rule: F) -> F:
            self.backward_rules.update(dict.fromkeys((name, *more), (rule, (name, *more))))
            return rule

        return attach

    def shape(self, rule: F) -> F:
        """Attach the rule `(*specs, **settings)` that gives the output's shape, or its Spec."""
        self.shape_rule = rule
        return rule

    def cost(self, rule: F) -> F:
        """Attach the rule `(out, *specs, **settings)` that gives FLOPs, or (flops, macs)."""
        self.cost_rule = rule
        return rule

    def run(self, values: Sequence[Any], settings: Settings) -> tuple[Any, Any]:
        """Run forward on arrays. Gives the output, and what was saved."""
        if CARD_ARRAYS and not CARD_ARRAYS.isdisjoint(map(type, values)):
            return self.run_on_card(values, settings)
        try:
            out = self.compute(*values, **settings)
        except Exception as error:
            self.explain(error, values, settings)
            raise
        out, saved = out if self.saves else (out, None)
        return (np.asarray(out) if self.outputs == 1 else tuple(map(np.asarray, out))), saved

    def run_on_card(self, values: Sequence[Any], settings: Settings) -> tuple[Any, Any]:
        """`run`, if an input is on the card. Here forward gets copies on the host."""
        found = self.run([*map(to_host, values)], settings)
        return map_outputs(array_to_card, found)  # type: ignore[no-any-return]

    def explain(self, error: Exception, values: Sequence[Any], settings: Settings) -> None:
        """Forward has failed. A subclass may raise the error again in better words."""

    def run_backward(
        self, indices: Sequence[int], arguments: Sequence[Any], settings: Settings
    ) -> list[Any]:
        """The gradients of the inputs at `indices`, from `(grad, out, *inputs)`."""
        grads, inputs, fixed = [], self.signature.inputs, self.signature.fixed
        answers: dict[Rule, Any] = {}  # of the rules that serve several inputs
        for index in indices:
            name, rest = inputs[index if index < fixed else -1], index - fixed
            if name not in self.backward_rules:
                raise NotImplementedError(
                    f"{self.name} has no backward rule for {name!r}. Attach one with "
                    f'@{self.name}.backward("{name}"), or .detach() that input.'
                )
            rule, names = self.backward_rules[name]
            if len(names) == 1:  # an input among `*xs` is told which one it is
                given = settings if rest < 0 else {**settings, "index": rest}
                grads.append(rule(*arguments, **given))
                continue
            if rule not in answers:
                needed = {"needed": set(map(self.signature.input_name, indices))}
                given = needed | settings if _asks_for_needed(rule) else settings
                answers[rule] = rule(*arguments, **given)
            answer = answers[rule][names.index(name)]
            grads.append(answer[rest] if rest >= 0 else answer)
        return grads

    def infer(self, values: Sequence[Any], settings: Settings) -> tuple[Any, Any]:
        """What `run` would give, as Specs, from the shapes and dtypes of the inputs alone."""
        values, specs = describe(values), _as_specs(values)
        if self.shape_rule is None and self.elementwise:  # on no elements, forward tells the dtype
            shape = broadcast(*(spec.shape for spec in specs if spec is not None))
            empty = [np.zeros(0, v.dtype) if isinstance(v, Spec) else v for v in values]
            found = describe(self.run(empty, settings))
            found = map_outputs(lambda y: Spec(shape, y.dtype) if isinstance(y, Spec) else y, found)
            return found  # type: ignore[no-any-return]
        if self.shape_rule is None:
            raise NotImplementedError(
                f"{self.name} has no shape rule, so it cannot be estimated. Attach one with "
                f"@{self.name}.shape, or run it on real data inside `with mg.Tape():`."
            )

        def as_spec(out: Any) -> Spec:  # a bare shape takes the dtype of the inputs
            kinds = (getattr(value, "dtype", value) for value in values if value is not None)
            return out if isinstance(out, Spec) else Spec(out, np.result_type(*kinds))

        out, saved = self.shape_rule(*specs, **settings), None
        first = out[0] if isinstance(out, tuple) and out else None
        if self.saves and (isinstance(first, Spec) if self.outputs == 1 else len(out) == 2):
            out, saved = out
        out = as_spec(out) if self.outputs == 1 else tuple(map(as_spec, out))
        return out, (out if self.saves and self.elementwise and saved is None else saved)

    def price(self, out: Any, inputs: Sequence[Any], settings: Settings) -> Price:
        """What a call costs. Only the shapes and dtypes of `out` and `inputs` are read."""
        if self.cost_rule is not None:
            try:
                price = self.cost_rule(describe(out), *_as_specs(inputs), **settings)
            except TypeError as error:
                raise TypeError(f"{self.name}: its cost rule failed: {error}") from error
            return Price(*price) if isinstance(price, (tuple, list)) else Price(price)
        if self.moves or self.flops is None:
            return Price(0, doubt=None if self.moves else f"{self.name} has no cost rule")
        return Price(self.flops * sum(y.size for y in self.each(out)))

    def each(self, out: Any) -> tuple[Any, ...]:
        """The outputs of a call, as a tuple even if there is only one."""
        return (out,) if self.outputs == 1 else tuple(out)

    def __reduce__(self) -> str:
        return self.forward.__qualname__  # like a function, it is copied and pickled by reference

    def __repr__(self) -> str:
        return f"<op {self.name}{inspect.signature(self.forward)}>"


AnyOp = Op[..., Any]


def _as_specs(values: Sequence[Any]) -> list[Any]:
    return [Spec((), type(v)) if type(v) in NUMBERS else v for v in describe(values)]


@functools.lru_cache
def _asks_for_needed(rule: Rule) -> bool:
    return "needed" in inspect.signature(rule).parameters
