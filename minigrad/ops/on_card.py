"""How an op runs on the card without `mg.jit`. It takes the first of three ways that it can.

1. CuPy runs its formula, for the calls on which this file trusts CuPy. That compiles nothing.
2. Its formula is compiled alone, for the shapes at hand.
3. It runs on the host, on copies. So does a call with a bad value, to raise the usual error.
"""

import functools
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from minigrad.autograd.device import CUDA, array_to_card, cupy, on_card, to_card
from minigrad.compiler.expr import Expr, constant, is_native
from minigrad.compiler.target import BadValue, building
from minigrad.engine import Array, Settings, describe, map_outputs
from minigrad.kernels.cuda import alone, coordinates
from minigrad.kernels.cuda.target import Card
from minigrad.ops import arithmetic, assemble, clamp, elementary, index, logic, reduce, shape
from minigrad.ops.formula_op import FormulaOp
from minigrad.ops.scan import argsort_op
from minigrad.ops.slices import add_slices
from minigrad.ops.where import argwhere, where_op

AnyOp = FormulaOp[..., Any]
MOST_SUMMED = 1 << 12  # values that CuPy may add in float32, in which a longer sum could drift


def run(op: AnyOp, values: Sequence[Any], settings: Settings) -> tuple[Any, Any] | None:
    """`op.run`, for inputs of which some are on the card; or None if it has to run on the host."""
    cupy()  # It refuses a forked child.
    try:
        if "cupy" in op.overrides:  # which takes each input where it is
            return op.overrides["cupy"](*values, **settings), None
        arrays = map_outputs(array_to_card, tuple(values))
        if all(x.size for x in arrays if on_card(x)):
            form = BY_CUPY.get(op.original)
            if form and (out := form(*arrays, **settings)) is not None:
                return out, None
            with suppress(BadValue):
                return _compiled(op, arrays, settings)
    except Exception as error:
        op.explain(error, values, settings)
        raise
    return None


# Compiled alone


class _Call:
    """Equal to any other call for which the same code would be compiled."""

    def __init__(self, op: AnyOp, values: Sequence[Any], settings: Settings) -> None:
        self.op, self.settings, self.specs = op, settings, describe(values)
        self.inputs = [alone.layout_of(x) if on_card(x) else x for x in values]
        inputs = (x if type(x) is alone.Layout else repr(x) for x in self.inputs)
        self.key = (op, *inputs, _key(settings))

    def __hash__(self) -> int:
        return hash(self.key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Call) and self.key == other.key


def _key(setting: Any) -> Hashable:
    if isinstance(setting, (tuple, list, dict)):
        return tuple(map(_key, setting.items() if isinstance(setting, dict) else setting))
    if isinstance(setting, np.ndarray):
        return setting.shape, setting.dtype, setting.tobytes()
    is_plain = isinstance(setting, (int, float, slice)) or not isinstance(setting, Hashable)
    return repr(setting) if is_plain else setting  # `==` would take 1.0 for 1


@functools.lru_cache(2048)
def _compile(call: _Call) -> tuple[alone.Alone, Any] | None:
    """The code, and the op's (out, saved) with the number of a result in place of each array."""
    op, results = call.op, list[Expr]()

    def number(y: Any) -> Any:
        if y is None or isinstance(y, tuple):
            return y and tuple(map(number, y))
        results.append(constant(y))
        return len(results) - 1

    with building(Card()):
        inputs = [x.expr() if type(x) is alone.Layout else x for x in call.inputs]
        try:
            if op.shape_rule is not None:  # Exprs take it for granted that shapes fit
                op.infer(call.specs, call.settings)
            found = op.compiled_form(CUDA)(*inputs, **call.settings)
            numbers = number(found if op.saves else (found, None))
        except Exception:  # if the inputs are at fault, forward will say so
            return None
        arrays = [x for x in inputs if isinstance(x, Expr)]
        if not all(x.size and is_native(x.dtype) for x in arrays + results):
            return None
        return alone.Alone(arrays, results), numbers


def _compiled(op: AnyOp, values: Sequence[Any], settings: Settings) -> tuple[Any, Any] | None:
    if op.has_effects or (found := _compile(_Call(op, values, settings))) is None:
        return None
    results = found[0].run([*filter(on_card, values)])

    out, saved = map_outputs(results.__getitem__, found[1])
    return out, saved


# By CuPy. A form gives None for a call on which CuPy would differ from NumPy, in silence or not.


def _formula_if(op: Any, is_trusted: Callable[..., object]) -> None:
    BY_CUPY[op] = lambda *xs, **named: (
        op.formula(*xs, **named) if is_trusted(*xs, **named) else None
    )


def _are_ints(*values: Array) -> bool:
    return np.result_type(*(getattr(x, "dtype", x) for x in values)).kind != "f"


def _is_short(x: Array, *, axes: tuple[int, ...], **settings: Any) -> bool:
    return x.dtype.char not in "ef" or reduce.count(x, axes) <= MOST_SUMMED


def _is_simple(x_shape: Any, arrays: Sequence[Array], pattern: Any) -> bool:
    """Whether an index has no array, or is one mask. Ints need the compiler's check of range."""
    is_mask = len(pattern) == len(arrays) == 1 and arrays[0].dtype == bool and arrays[0].ndim
    return not arrays or (bool(is_mask) and arrays[0].shape == x_shape[: arrays[0].ndim])


def _getitem(x: Array, *arrays: Array, pattern: Any) -> Array:
    return x[arrays[0] if arrays else pattern] if _is_simple(x.shape, arrays, pattern) else None


def _setitem(x: Array, value: Array, *arrays: Array, pattern: Any) -> Array:
    if not _is_simple(x.shape, arrays, pattern):
        return None
    value = value.astype(x.dtype) if on_card(value) else to_card(np.asarray(value, x.dtype))
    if value.ndim > (x.ndim - arrays[0].ndim + 1 if arrays else x[pattern].ndim):
        return None
    out = x.copy()
    out[arrays[0] if arrays else pattern] = value
    return out


def _scatter_add(x: Array, *arrays: Array, pattern: Any, shape: Any) -> Array:
    if not _is_simple(shape, arrays, pattern):
        return None
    return _setitem(cupy().zeros(shape, x.dtype), x, *arrays, pattern=pattern)


BY_CUPY: dict[Any, Callable[..., Array]] = {
    op: op.formula
    for module in (arithmetic, elementary, logic, clamp, shape)
    for op in vars(module).values()
    if isinstance(op, FormulaOp) and (op.elementwise or op.moves)
}
_TRUSTED = [reduce.max_op, reduce.min_op, reduce.argmax_op, reduce.argmin_op, reduce.any_op]
_TRUSTED += [reduce.all_op, reduce.prod_op, assemble.concatenate_op, argsort_op, add_slices]
BY_CUPY |= {op: op.formula for op in _TRUSTED}
BY_CUPY |= {index.getitem: _getitem, index.setitem: _setitem, index.scatter_add: _scatter_add}
BY_CUPY[argwhere] = lambda x: coordinates.argwhere(x.astype(bool, copy=False)) if x.ndim else None
_formula_if(reduce.sum_op, _is_short)
_formula_if(reduce.mean_op, _is_short)
_formula_if(where_op, lambda condition, x, y: on_card(condition))
_formula_if(arithmetic.remainder, _are_ints)  # CuPy's 1 % 0.1 is below 0, and its 1 // 0.1 is 10
_formula_if(logic.floor_divide, _are_ints)
_formula_if(arithmetic.power, lambda x, y: not _are_ints(x, y) or (type(y) is int and y >= 0))
_formula_if(arithmetic.clip_op, lambda x, *ends: all(not on_card(n) and n == n for n in ends))
