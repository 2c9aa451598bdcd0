"""`mg.op`: an Op with guards round its functions, so that a mistake raises and gives no number.

The built-in ops go without: their tests do this job.
"""

import functools
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any, Literal, NoReturn, overload

import numpy as np

from minigrad.autograd.device import on_card, to_host
from minigrad.autograd.interpreter import Evaluator, Interpreter, OnArrays, active
from minigrad.autograd.rules import read_only, rule_name
from minigrad.autograd.signature import Settings, Signature
from minigrad.autograd.spec import Shaped, map_outputs
from minigrad.autograd.tensor import Tensor, array_of, as_tensor, record_of, wrap
from minigrad.engine import AnyOp, Arguments, F, Op, Result, Rule, Spec, context, override, to_array
from minigrad.frontend.grad_mode import Unpriced, check_can_drop_grad
from minigrad.frontend.tree import leaves, map_leaves
from minigrad.ops.arguments import arguments_in, read_int, require
from minigrad.ops.formula_op import FormulaOp


class UserOp(FormulaOp[Arguments, Result]):
    """What `mg.op` makes. Call it like its function, and attach its rules as decorators."""

    is_builtin = False
    dtypes: dict[str, list[Any]]  # of its results, by that of its inputs, as `jit` has seen them

    def __call__(self, /, *args: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        inputs, settings = self.signature.bind(args, keywords)
        settings = {k: _snapshot(v, f"{self.name}: the setting {k}=") for k, v in settings.items()}
        result: Result = context.interpreter.apply(self, inputs, settings)
        return result

    def backward(self, name: str, *more: str) -> Callable[[F], F]:
        """Attach the rule `(grad, out, *inputs, **settings)` for the gradient of an input.

        A rule for several inputs returns a tuple, and runs once.
        """
        names, attach = (name, *more), super().backward(name, *more)
        if len(set(names) & set(self.signature.inputs)) != len(names):
            raise ValueError(
                f"{self.name}.backward: expected the name of an input, one of "
                f"{self.signature.inputs}, and each only once; got {', '.join(map(repr, names))}."
            )

        def guard(rule: F) -> F:
            naming = f"{self.name}: the backward rule for {' and '.join(map(repr, names))}"
            attach(_guard_rule(rule, naming, names, self))
            return rule

        return guard

    def shape(self, rule: F) -> F:
        """Attach the rule `(*specs, **settings)` that gives the output's shape, or its Spec."""
        super().shape(rule if self.outputs == 1 else _guard_shapes(rule, self))
        return rule

    def run(self, values: Sequence[Any], settings: Settings) -> tuple[Any, Any]:
        runner = next(active(RunsForwards), None) if self.has_effects else None
        if runner is None or any(map(on_card, values)):  # Copies on the host will come here too.
            return super().run(values, settings)
        return runner.run_forward(self, values, settings)  # type: ignore[no-any-return]

    def run_backward(
        self, indices: Sequence[int], arguments: Sequence[Any], settings: Settings
    ) -> list[Any]:
        on_arrays = isinstance(context.interpreter, OnArrays)
        for splitter in () if on_arrays else active(SplitsUserRules):
            if (grads := splitter.run_user_rule(self, indices, arguments, settings)) is not None:
                return grads
        try:
            grads = super().run_backward(indices, arguments, settings)
            for index, grad in zip(indices, grads):
                if grad is None or isinstance(grad, (tuple, Shaped)):
                    raise TypeError(f"{rule_name(self, index)} must return one array, got {grad}.")
            # Read-only, since a rule may hand out one array twice, or one that it will use again.
            if on_arrays:
                return [read_only(_array(g)) for g in grads]
            return self._without_shortcut([*map(as_tensor, grads)], indices, arguments, settings)
        except Exception as error:
            if on_arrays:
                raise
            if context.grad_enabled:
                raise RuntimeError(
                    f"{self.name}: its backward rule cannot be differentiated again, "
                    f"as create_graph=True needs: {error}"
                ) from error
            reason = f"{self.name}: its backward rule needs real values: {error}"
        context.interpreter.note(Unpriced(f"the backward rule of {self.name} could not be counted"))
        if context.interpreter.has_values:  # they are on the card, or `jit` has given up
            given, settings = map_leaves(_bare, (tuple(arguments), settings))
            with OnArrays():
                return [wrap(grad) for grad in self.run_backward(indices, given, settings)]
        inputs = (arguments[2 + index] for index in indices)
        return [UNKNOWN(shape=x.shape, dtype=x.dtype, reason=reason) for x in inputs]

    def _without_shortcut(
        self, grads: list[Tensor], indices: Sequence[int], arguments: Any, settings: Settings
    ) -> list[Tensor]:
        """A rule may answer a gradient of zeros with constant zeros, which have no derivative.

        A rule is linear in its gradient, so adding `rule(grad + 1) - rule(1)` gives them one.
        """
        if not context.grad_enabled or all(grad.requires_grad for grad in grads):
            return grads
        moving = [y for y in leaves(arguments[0]) if y.requires_grad]
        if not (moving and context.interpreter.has_values) or any(y.data.any() for y in moving):
            return grads
        with override(phase="uncounted"):
            moved, ones = (map_leaves(f, arguments[0]) for f in (lambda y: y + 1, np.ones_like))
            high = super().run_backward(indices, (moved, *arguments[1:]), settings)
            low = super().run_backward(indices, (ones, *arguments[1:]), settings)
            return [grad + (as_tensor(a) - b) for grad, a, b in zip(grads, high, low)]


AnyUserOp = UserOp[..., Any]


def _refuse_to_run(*, shape: Any, dtype: Any, reason: str) -> NoReturn:
    raise RuntimeError(reason)


# Stands for the result of a rule that failed on stand-ins. Counting goes on, but no Graph can run.
UNKNOWN: AnyOp = Op(_refuse_to_run, "unknown_gradient", counted=False)
UNKNOWN.shape(lambda *, shape, dtype, reason: Spec(shape, dtype))


class SplitsUserRules(Interpreter):
    """One whose stand-ins a user's backward rule is not to meet: `vmap`'s."""

    def run_user_rule(
        self, op: AnyUserOp, indices: Sequence[int], arguments: Sequence[Any], settings: Settings
    ) -> list[Any] | None:
        """What `op.run_backward` would give, or None if it is given none of those stand-ins."""
        raise NotImplementedError


class RunsForwards(Interpreter):
    """One that has a say in how a user's forward is run, even on bare arrays: `jit`'s."""

    def run_forward(self, op: AnyOp, inputs: Sequence[Any], settings: Settings) -> Any:
        return Op.run(op, inputs, settings)


class InUserRule(Interpreter):
    """Marks a user's rule or formula at work on Tensors, which cannot do all that arrays can."""

    def __init__(self) -> None:
        self.unwritten: list[Tensor] = []  # each `slice += y` that has not been written back

    def __exit__(self, *error: object) -> None:
        super().__exit__(*error)
        if self.unwritten and error[0] is None:
            raise TypeError("it writes through a slice, which a Tensor cannot. Write d[i] += v")


class NotKept(Shaped):
    """What a backward rule gets for an array that `keeps` left out."""

    def __init__(self, like: Shaped) -> None:
        self.shape, self.dtype = like.shape, like.dtype

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError("only the shape of this array was kept")

    __array__ = __eq__ = __ne__ = __bool__ = _refuse


def _guard_forward(forward: Rule, saves: bool, outputs: int) -> Rule:
    def checked(out: Any) -> Any:
        if isinstance(out, Tensor):
            mend = "Make it an input of the op."
            check_can_drop_grad(out, "Using a Tensor from outside forward", mend)
        array = _array(out)
        if array.dtype.kind not in "fbiu":
            raise TypeError(f"forward must return bools, ints or floats, got {array.dtype}.")
        return array

    @functools.wraps(forward)
    def guarded(*inputs: Any, **settings: Any) -> Any:
        # Ops inside it are part of it, and are not counted again.
        with nullcontext() if isinstance(context.interpreter, Evaluator) else Evaluator():
            returned = forward(*map(_protect, inputs), **settings)
            has_pair = isinstance(returned, tuple) and len(returned) == 2
            out = returned[0] if saves and has_pair else returned
            count = len(out) if isinstance(out, tuple) else None
            if (saves and not has_pair) or count != (None if outputs == 1 else outputs):
                raise TypeError(
                    "forward must return one array; with outputs=n, a tuple of n; and with "
                    "saves=True, (out, saved)."
                )
            out = tuple(map(checked, out)) if count else checked(out)
        return (out, returned[1]) if saves else out

    return guarded


def _guard_shapes(rule: Rule, op: AnyOp) -> Rule:
    """With several outputs, a pair could be two sizes, two shapes, or (outputs, saved)."""

    def is_one_each(out: Any) -> bool:
        fits = isinstance(out, (tuple, list)) and len(out) == op.outputs
        return fits and all(isinstance(y, (Spec, tuple, list)) for y in out)

    @functools.wraps(rule)
    def guarded(*specs: Any, **settings: Any) -> Any:
        out = rule(*specs, **settings)
        if op.saves and isinstance(out, (tuple, list)) and len(out) == 2 and is_one_each(out[0]):
            return out
        if not is_one_each(out):
            raise TypeError(f"its shape rule must return {op.outputs} shapes or Specs, got {out}.")
        return (out, None) if op.saves else out

    return guarded


def _check_answer(answer: Any, names: Sequence[str], signature: Signature, count: int) -> list[Any]:
    """What a rule for several inputs returned, at a call with `count` inputs."""
    if not (isinstance(answer, (tuple, list)) and len(answer) == len(names)):
        raise TypeError(f"it must return a tuple of {len(names)} gradients")
    entries, rest = list(answer), count - signature.fixed
    for k, name in enumerate(names):
        if name in signature.inputs[signature.fixed :]:
            entries[k] = [None] * rest if entries[k] is None else entries[k]
            if not (isinstance(entries[k], (tuple, list)) and len(entries[k]) == rest):
                raise TypeError(f"its entry for *{name} must be a list of {rest} gradients")
    return entries


def _guard_rule(rule: Rule, naming: str, names: Sequence[str], op: AnyOp) -> Rule:
    @functools.wraps(rule)
    def guarded(*arguments: Any, **settings: Any) -> Any:
        try:
            # On arrays too, `mg.exp(x)` is to give the user a Tensor.
            with Evaluator() if isinstance(context.interpreter, OnArrays) else InUserRule():
                answer = rule(*map_outputs(_protect, arguments), **settings)
            if len(names) > 1:
                answer = _check_answer(answer, names, op.signature, len(arguments) - 2)
        except (TypeError, ValueError, IndexError, AttributeError) as error:
            dropped = any(map(_was_not_kept, leaves(arguments)))
            hint = " Does it read an array that `keeps` leaves out?" if dropped else ""
            kind = ValueError if isinstance(error, ValueError) else TypeError
            raise kind(f"{naming} failed: {str(error).strip().rstrip('.')}.{hint}") from error
        return answer

    return guarded


def _was_not_kept(argument: Any) -> bool:
    if isinstance(argument, Tensor):
        return bool(context.interpreter.has_values) and isinstance(array_of(argument), Shaped)
    return isinstance(argument, Shaped)


def _array(value: Any) -> Any:
    return to_host(value.data if isinstance(value, Tensor) else to_array("op", value, copy=None))


def _bare(value: Any) -> Any:
    return to_host(array_of(value)) if isinstance(value, Tensor) else value


def _protect(argument: Any) -> Any:
    """The argument in a form through which the tape cannot be written."""
    if isinstance(argument, np.ndarray):
        return read_only(argument)
    if isinstance(argument, Tensor):
        return wrap(array_of(argument), record_of(argument), argument.requires_grad)
    return NotKept(argument) if isinstance(argument, Shaped) else argument


def _snapshot(setting: Any, naming: str) -> Any:
    """A copy of a setting's arrays and containers, so that backward sees today's values."""
    if isinstance(setting, Tensor):
        check_can_drop_grad(setting, naming, "Make it a positional input.")
    if isinstance(setting, (Tensor, np.ndarray)):
        return to_array(naming, setting)
    if type(setting) is dict:
        return {key: _snapshot(value, naming) for key, value in setting.items()}
    if type(setting) in (list, tuple):
        return type(setting)(_snapshot(value, naming) for value in setting)
    return setting


@overload
def op(forward: Callable[Arguments, Any], /) -> UserOp[Arguments, Tensor]: ...
@overload
def op(
    *, outputs: Literal[1] = 1, **options: Any
) -> Callable[[Callable[Arguments, Any]], UserOp[Arguments, Tensor]]: ...
@overload
def op(
    *, outputs: int, **options: Any
) -> Callable[[Callable[Arguments, Any]], UserOp[Arguments, tuple[Tensor, ...]]]: ...
def op(  # type: ignore[misc]
    forward: Rule | None = None,
    /,
    *,
    elementwise: bool = False,
    flops: int | None = None,
    saves: bool = False,
    keeps: Sequence[str] | None = None,
    moves: bool = False,
    outputs: int = 1,
    fused: bool = False,
) -> Any:
    """Turn a function on arrays into an op. Arrays are positional, settings keyword-only.

    - `elementwise`: the engine undoes broadcasting, and needs no shape rule.
    - `flops`: the price of each output element, in place of a cost rule.
    - `saves`: forward returns `(out, saved)`, and backward rules receive `saved=`.
    - `keeps`: which of the inputs and "out" backward reads; it gets Specs for the rest.
    - `moves`: it only rearranges values, so it is free and passes on what `where` selected.
    - `outputs`: forward returns a tuple of so many, and rules get `grad` and `out` as tuples.
    - `fused`: forward is a formula of its arguments alone, for `jit` and `export_onnx`.

    >>> @mg.op(elementwise=True, flops=2)
    ... def cube(x):
    ...     return x * x * x
    >>> @cube.backward("x")
    ... def cube_backward(grad, out, x):
    ...     return 3 * x * x * grad
    >>> mg.grad(cube)(2.0)
    Tensor(12.)
    """
    outputs = read_int("op", "outputs", outputs)
    options = arguments_in(locals(), "forward", "fused")
    if keeps is not None:
        options["keeps"] = (keeps,) if isinstance(keeps, str) else tuple(keeps)

    def make(forward: Rule) -> AnyUserOp:
        guarded, name = _guard_forward(forward, saves, outputs), getattr(forward, "__name__", "op")
        made: AnyUserOp = UserOp(guarded, name, has_effects=not fused, **options)
        made.formula, made.dtypes = forward, {}
        each_output = [f"out[{k}]" for k in range(outputs) if outputs > 1]
        names = ("out", *each_output, *made.signature.inputs)
        require(made.name, set(made.keeps or ()) <= set(names), "keeps", f"some of {names}", keeps)
        return made

    return make if forward is None else make(forward)
