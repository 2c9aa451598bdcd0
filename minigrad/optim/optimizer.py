"""What all optimisers share: groups of parameters, their state, and the loop of a step."""

import copy
import functools
import numbers
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from minigrad.engine import Tensor, array_of, assign, override, to_host, upkeep
from minigrad.frontend import arguments_in, is_intercepted, recovering, require
from minigrad.ops.arguments import check_floats, check_shape, expect, expect_type
from minigrad.ops.functions import zeros_like
from minigrad.optim import joined
from minigrad.optim.state import State, read_state
from minigrad.optim.update import Group, Handles, Numbers, Rule, update

Params = Iterable[Tensor] | Iterable[Group]

_LABELS = {"params", "name", "param_names", "initial_lr"}  # keys of a group that are not options
_LABELS |= {"max_lr", "min_lr", "max_momentum", "base_momentum"}  # OneCycleLR's
_IGNORED = {"foreach", "fused", "capturable", "differentiable"}  # in PyTorch's files; no maths


BOOKKEEPING = "defaults", "_handles", "_name"  # the attributes that bear on no update


class Optimizer:
    """The base of the optimisers. `params` are Tensors, or groups: dicts with their own options.

    >>> w, b = mg.ones(2, requires_grad=True), mg.ones(1, requires_grad=True)
    >>> optimizer = mg.optim.SGD([{"params": [w]}, {"params": [b], "lr": 0.5}], lr=0.25)
    >>> (w.sum() + b.sum()).backward()
    >>> optimizer.step()
    >>> w.tolist(), b.tolist()
    ([0.75, 0.75], [0.5])
    """

    _formula: Callable[..., Any] | None = None  # the update of one parameter, as a Rule takes it
    _state: tuple[str, ...] = ()  # what it remembers of each parameter
    _state_if: tuple[tuple[str, str], ...] = ()  # pairs of a switch, and what it adds to that
    _options: tuple[str, ...] = ()  # the numbers that the update reads
    _switches: tuple[str, ...] = ()  # the options that it branches on, by whether they are true
    _amounts: tuple[str, ...] = ()  # its own options that may be any finite number from 0 up
    _shares: tuple[str, ...] = ()  # and those from 0 to 1

    def __init__(self, params: Params, defaults: Mapping[str, Any]) -> None:
        self._name = type(self).__name__
        is_wrong = isinstance(params, (Tensor, set, Mapping)) or hasattr(params, "parameters")
        wanted, mend = "Tensors or groups in a fixed order", "Pass model.parameters(), or a list."
        expect_type(self._name, not is_wrong, wanted, params, mend)
        self.defaults = dict(defaults)
        self._check(self.defaults)
        self.param_groups: list[Group] = []
        self.state: defaultdict[Tensor, State] = defaultdict(dict)
        self._handles = Handles()
        listed: list[Any] = list(params)
        if not listed:
            raise ValueError(f"{self._name}: got no parameters. Was the iterator used up already?")
        for group in listed if isinstance(listed[0], dict) else [{"params": listed}]:
            self.add_param_group(group)

    def add_param_group(self, param_group: Group) -> None:
        """Take on more parameters. Options that the group leaves out are the optimiser's."""
        if not isinstance(param_group, dict) or "params" not in param_group:
            raise TypeError(f"{self._name}: a group is a dict with 'params', got {param_group!r}.")
        params = param_group["params"]
        expect_type(self._name, not isinstance(params, set), "a list, in a fixed order", params)
        params = [params] if isinstance(params, Tensor) else list(params)
        for p in params:
            mend = "Pass model.parameters()."
            expect_type(self._name, isinstance(p, Tensor), "a Tensor as a parameter", p, mend)
            check_floats(self._name, p)
            if not p.is_leaf:
                raise ValueError(
                    f"{self._name}: a parameter must be a leaf, but one of shape {p.shape} was "
                    "computed from other Tensors. Wrap its values in nn.Parameter."
                )
        everyone = [*self._params(), *params]
        if len(set(everyone)) != len(everyone):
            raise ValueError(f"{self._name}: a parameter is listed twice. Give each one once.")
        group = {**self.defaults, **param_group, "params": params}
        self._check(group)
        self.param_groups.append(group)

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Forget the gradients, which `backward` would otherwise add to."""
        for group in self.param_groups:
            for p in group["params"]:
                p.grad = None if set_to_none or p.grad is None else zeros_like(p)

    @recovering
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Give each parameter that has a gradient a new array. Returns `closure()`, run first."""
        loss = None
        if closure is not None:
            with override(grad_enabled=True):
                loss = closure()
        if is_intercepted():
            self._step_as_ops()
        else:
            self._step_on_arrays()
        return loss

    def _step_as_ops(self) -> None:
        """An op for each parameter, with its state as Tensors, for an interpreter to see."""
        writes: list[tuple[Tensor, Tensor]] = []
        with upkeep():
            for group in self.param_groups:
                numbers = self._handles.announce(Numbers(functools.partial(self._numbers, group)))
                for p, rule in zip(group["params"], self._rules(group)):
                    if (grad := p.grad) is not None:
                        state = self._handles.entries(self, p, rule.state)
                        writes += zip((p, *state), update(numbers, p, grad, *state, rule=rule))
        for place, new in writes:  # only now, so that a failed step changes nothing
            assign(place, array_of(new))

    def _step_on_arrays(self) -> None:
        results = []
        for group in self.param_groups:
            rules, numbers = self._rules(group), [*map(float, self._numbers(group))]
            results += joined.updated(group["params"], rules, self.state, numbers)
        for p, weight, state in results:
            assign(p, weight)
            if state:
                self.state.setdefault(p, {}).update(state)

    def state_dict(self) -> dict[str, Any]:
        """A snapshot of the state and the options. Parameters are known by their position."""
        position = {p: index for index, p in enumerate(self._params())}
        held = {index: self.state[p] for p, index in position.items() if self.state.get(p)}
        state = {k: {name: to_host(x) for name, x in each.items()} for k, each in held.items()}
        groups = [{**g, "params": [position[p] for p in g["params"]]} for g in self.param_groups]
        return copy.deepcopy({"state": state, "param_groups": groups})

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Take on a snapshot of this kind of optimiser: all of it, or nothing."""
        if not isinstance(state_dict, Mapping) or {*state_dict} != {"state", "param_groups"}:
            raise ValueError(f"{self._name}: expected a dict of 'state' and 'param_groups'.")
        saved_groups = state_dict["param_groups"]
        theirs, ours = ([len(g["params"]) for g in gs] for gs in (saved_groups, self.param_groups))
        require(self._name, theirs == ours, "the saved groups", f"of {ours} parameters", theirs)
        options = [self._read_options(saved) for saved in saved_groups]
        keys = (str(key) for saved in saved_groups for key in saved["params"])
        params = dict(zip(keys, self._params()))
        state: defaultdict[Tensor, State] = defaultdict(dict)
        for key, entries in state_dict["state"].items():
            if str(key) not in params:
                raise ValueError(f"{self._name}: there is state for {key!r}, which no group lists.")
            state[params[str(key)]] = self._read_state(key, entries, params[str(key)])
        self.state = state
        for group, saved in zip(self.param_groups, options):
            group.update(saved)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _handles=Handles())  # an older pickle has none

    def __repr__(self) -> str:
        lines = []
        for group in self.param_groups:
            options = ", ".join(f"{k}={v!r}" for k, v in group.items() if k != "params")
            lines.append(f"  {len(group['params'])} parameters: {options}\n")
        return f"{self._name}(\n{''.join(lines)})"

    def _defaults_in(self, scope: dict[str, Any]) -> Group:
        """The options among a constructor's `locals()`."""
        if scope.get("differentiable"):  # `foreach`, `fused` and `capturable` ask for the same step
            name = type(self).__name__
            raise NotImplementedError(f"{name}: differentiable=True is not supported.")
        return arguments_in(scope, "params", *_IGNORED)

    def _rules(self, group: Group) -> list[Rule]:
        """A rule for each parameter, by the switches alone. An override may read the state too."""
        if self._formula is None:
            raise NotImplementedError(f"{self._name} must define step().")
        on, state = frozenset(filter(group.__getitem__, self._switches)), self._state
        for switch, name in self._state_if:
            state += (name,) if switch in on else ()
        return [Rule(self._formula, self._options, on, state)] * len(group["params"])

    def _numbers(self, group: Group) -> list[float]:
        return [*map(group.__getitem__, self._options)]

    def _params(self) -> list[Tensor]:
        return [p for group in self.param_groups for p in group["params"]]

    def _check(self, group: Group) -> None:
        """Raise if the group has an option that is unknown or out of range."""
        if unknown := sorted(group.keys() - self.defaults.keys() - _LABELS):
            mend = f"Expected some of {list(self.defaults)}."
            raise ValueError(f"{self._name}: a group has the unknown options {unknown}. {mend}")
        for name in ("lr", "eps", "momentum", "dampening", "alpha", "weight_decay", *self._amounts):
            value = group.get(name, 0)
            expect(self._name, isinstance(value, numbers.Real), f"a number as {name}", value)
            require(self._name, 0 <= float(value) < np.inf, name, "finite and >= 0", value)
        for name in self._shares:
            require(self._name, 0 <= group[name] <= 1, name, "in [0, 1]", group[name])

    def _read_options(self, saved: Group) -> Group:
        options = {k: copy.deepcopy(v) for k, v in saved.items() if k not in {"params", *_IGNORED}}
        check_saved(self._name, "optimiser", options, self.defaults)
        options |= {k: tuple(options[k]) for k, v in self.defaults.items() if isinstance(v, tuple)}
        # A linear OneCycleLR ends on a rate below zero, which no step uses.
        self._check(options | {"lr": abs(options["lr"])} if "max_lr" in options else options)
        return options

    def _read_state(self, key: object, entries: State, p: Tensor) -> State:
        state = {name: value for name, value in entries.items() if value is not None}
        if self._formula is None:
            return copy.deepcopy(state)
        optional = dict(self._state_if).values()
        fits = not state or state.keys() - optional == set(self._state)
        expected = str(sorted(self._state or optional))
        require(self._name, fits, f"the state of parameter {key}", expected, sorted(state))
        state = dict(zip(state, map(copy.copy, read_state(state, state, p))))
        for name, value in state.items():
            if type(value) is not int:
                check_shape(self._name, f"parameter {key}'s saved {name}", value.shape, p.shape)
        return state


def check_saved(caller: str, kind: str, saved: Mapping[str, Any], names: Iterable[str]) -> None:
    """Raise unless the snapshot of an optimiser's group, or of a schedule, has all these names."""
    if missing := sorted({*names} - saved.keys()):
        raise ValueError(f"{caller}: the saved state lacks {missing}. Is it another {kind}'s?")


class RuleInputs(NamedTuple):
    """What an optimiser's Rules depend on, for whoever would reuse a staged step."""

    switches: tuple[str, ...]  # the options that they branch on
    read_rules: Callable[[], list[list[Rule]]] | None  # by group, if the state chooses them too


def rule_inputs(optimizer: Optimizer) -> RuleInputs:
    def read_rules() -> list[list[Rule]]:
        return [*map(optimizer._rules, optimizer.param_groups)]

    reads_state = type(optimizer)._rules is not Optimizer._rules
    return RuleInputs(optimizer._switches, read_rules if reads_state else None)
