"""The table from our ops to ONNX's operators.

A rule is `(out, *inputs, **settings)`. An input is a Wire, a number or None. `out` is a Wire that
no node gives yet: it has the writer, and the result's shape and dtype. What the rule returns is
cast to that dtype.

An op that is not here, or whose rule gives None, is written as the ops of its formula. Among them
are `sigmoid` and `elu`: a runtime's own are good only to about 1e-7, so that small results come out
as 0.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from minigrad import ops
from minigrad.compiler.formula import NORMAL_END
from minigrad.engine import AnyOp, Rule, describe
from minigrad.export import arrays, indexing, layers
from minigrad.export.writer import Wire, floor_divide, remainder, widened
from minigrad.ops import arithmetic, assemble, creation, elementary, logic, reduce, shape, softmax
from minigrad.ops.nn import conv_rules, cross_entropy_rules, pool_rules
from minigrad.ops.special import SPECIAL

Formula = str | Callable[..., Any]  # an operator's name, or a function of Wires


def _apply(formula: Formula, x: Wire, *others: Wire, **settings: Any) -> Any:
    if isinstance(formula, str):
        return x.writer.node(formula, x, *others)
    return formula(x, *others, **settings)


def _arithmetic(formula: Formula) -> Rule:
    """ONNX promotes no dtypes, so every input is first brought to that of the result."""

    def rule(out: Wire, *inputs: Any, **settings: Any) -> Any:
        wires = (out.writer.wire(x, widened(out.dtype)).numeric() for x in inputs)
        return _apply(formula, *wires, **settings)

    return rule


def _comparison(formula: Formula, least: Any = False) -> Rule:
    def rule(out: Wire, *inputs: Any) -> Any:
        kinds = (x.dtype if isinstance(x, Wire) else describe(x) for x in inputs)
        dtype = np.result_type(least, *kinds)
        return _apply(formula, *(out.writer.wire(x, dtype).numeric() for x in inputs))

    return rule


def _logic(kind: str) -> Rule:
    """A logical op is the bitwise one whose result is bool."""

    def rule(out: Wire, *inputs: Any) -> Any:
        wires = (out.writer.wire(x, widened(out.dtype)) for x in inputs)
        return _apply(kind if out.dtype == bool else f"Bitwise{kind}", *wires)

    return rule


def _rounding(formula: Callable[[Wire], Wire]) -> Rule:
    return _arithmetic(lambda x: formula(x) if x.dtype.kind == "f" else x)


def _round(x: Wire, *, decimals: int) -> Wire:
    scale, x = 10.0 ** abs(decimals), x if x.dtype.kind == "f" else x.cast(np.float64)
    return (x * scale).Round() / scale if decimals >= 0 else (x / scale).Round() * scale


def _power(x: Wire, y: Wire) -> Wire:
    if x.dtype.kind != "f":
        is_bad = (y.cast("f8") < 0) | (x.cast("f8").Abs().Pow(y.cast("f8")) > arrays.EXACT)
        x.writer.refuse(is_bad, "a power of ints needs to be an int below 2**53")
    return x.Pow(y)


def _log1p(x: Wire) -> Wire:
    """Near 0, `x / (u - 1)` makes up for the rounding of `u`."""
    u = x + 1
    return u.Equal(1).Where(x, (x < 1).Where(u.Log() * (x / (u - 1)), u.Log()))


def _expm1(x: Wire) -> Wire:
    half = (x / 2).Tanh()
    return (x.Abs() < 1).Where(2 * half / (1 - half), x.Exp() - 1)


def _log(base: int, x: Wire) -> Wire:
    """Exact at the powers of `base`."""
    y = (x := x.cast(np.float64)).Log() / math.log(base)
    return x.writer.node("Pow", base, y.Round()).Equal(x).Where(y.Round(), y)


def _single(single: Formula, double: Formula = lambda x, **_: None) -> Formula:
    """For what runtimes have only in float32."""
    return lambda x, **how: _apply(single if x.dtype == np.float32 else double, x, **how)


def _cos(x: Wire) -> Wire:
    return 1 - 2 * (x / 2).Sin().Pow(2)


def _logaddexp(x: Wire, y: Wire) -> Wire:
    gap = x.Equal(y).Where(0, (x - y).Abs())  # inf - inf would be NaN
    return x.Max(y) + _log1p(gap.Neg().Exp())


def _hypot(x: Wire, y: Wire) -> Wire:
    large, small = x.Abs().Max(y.Abs()), x.Abs().Min(y.Abs())
    ratio = large.Equal(small).Where(1, small / large)
    return (x.IsInf() | y.IsInf()).Where(np.inf, large * (1 + ratio * ratio).Sqrt())


def _arctan2(y: Wire, x: Wire) -> Wire:
    slope = x.Abs().Equal(y.Abs()).Where(y.Sign(), y / x).Abs().Atan()  # 0 / 0 would be NaN
    angle = (x + 1 / x < 0).Where(math.pi - slope, slope)  # `1 / x` tells -0 from 0
    return (y + 1 / y < 0).Where(angle.Neg(), angle)


def _gelu(x: Wire) -> Wire:
    return x.Max(-NORMAL_END) * (((x / math.sqrt(2)).Erf() + 1) * 0.5)


def _where(out: Wire, condition: Any, x: Any, y: Any) -> Wire:
    choices = (out.writer.wire(each, widened(out.dtype)).numeric() for each in (x, y))
    return out.writer.wire(condition, bool).Where(*choices)


_sum = partial(arrays.reduced, "ReduceSum")
_ARITHMETIC: dict[AnyOp, Formula] = {
    arithmetic.add: "Add",
    arithmetic.subtract: "Sub",
    arithmetic.multiply: "Mul",
    arithmetic.divide: "Div",
    logic.floor_divide: floor_divide,
    arithmetic.remainder: remainder,
    arithmetic.power: _power,
    arithmetic.negative: "Neg",
    arithmetic.abs: "Abs",
    logic.sign: "Sign",
    arithmetic.square: lambda x: x * x,
    arithmetic.sqrt: "Sqrt",
    arithmetic.reciprocal: lambda x: 1 / x,
    arithmetic.maximum: "Max",
    arithmetic.minimum: "Min",
    arithmetic.clip_op: lambda x, low, high: x.Max(low).Min(high),  # Clip takes no arrays as bounds
    logic.round_op: _round,
    logic.rint: "Round",
    elementary.exp: "Exp",
    elementary.expm1: _expm1,
    elementary.log: "Log",
    elementary.log1p: _log1p,
    elementary.log2: partial(_log, 2),
    elementary.log10: partial(_log, 10),
    elementary.logaddexp: _logaddexp,
    elementary.hypot: _hypot,
    elementary.arctan2: _arctan2,
    elementary.sin: "Sin",
    elementary.cos: _single("Cos", _cos),
    elementary.tan: _single("Tan", lambda x: x.Sin() / _cos(x)),
    elementary.sinh: _single("Sinh", lambda x: (_expm1(x) - _expm1(x.Neg())) / 2),
    elementary.cosh: _single("Cosh", lambda x: (x.Exp() + x.Neg().Exp()) / 2),
    elementary.tanh: lambda x: x.Tanh().Clip(-1, 1),  # a runtime's can pass 1
    elementary.arcsin: "Asin",
    elementary.arccos: "Acos",
    elementary.arctan: "Atan",
    elementary.arcsinh: "Asinh",
    elementary.arccosh: "Acosh",
    elementary.arctanh: _single("Atanh", lambda x: (_log1p(x) - _log1p(x.Neg())) / 2),
    ops.clamp.relu: lambda x: x.Relu() if x.dtype.kind == "f" else x.Max(0),
    ops.clamp.relu6: lambda x: x.Clip(0, 6),
    ops.activation.leaky_relu_op: _single(lambda x, slope: x.LeakyRelu(alpha=slope)),
    SPECIAL["erf"]: lambda x: x.IsNaN().Where(x, x.Erf()),
    ops.activation.gelu_op: _single(_gelu),
    shape.astype_op: lambda x, dtype: x,
    assemble.concatenate_op: lambda *xs, axis, edges: xs[0].Concat(*xs[1:], axis=axis),
    ops.scan.cumsum_op: lambda x, axis, dtype: x.CumSum(x.writer.constant(axis, np.int64)),
    # An idle Max keeps old runtimes from a fusion that does not load in float64.
    ops.matmul.matmul: lambda x, y: (
        x.Max().MatMul(y.Max()).Max() if x.dtype == "f8" else x.MatMul(y)
    ),
    softmax.softmax_op: lambda x, axes: x.Softmax(axis=axes[0]) if len(axes) == 1 else None,
    softmax.log_softmax_op: lambda x, axes: x.LogSoftmax(axis=axes[0]) if len(axes) == 1 else None,
}

RULES: dict[AnyOp, Rule] = {
    **{op: _arithmetic(formula) for op, formula in _ARITHMETIC.items()},
    reduce.sum_op: _sum,
    reduce.prod_op: partial(arrays.reduced, "ReduceProd"),
    # Runtimes disagree on the mean or the largest of no values, but not on their sum.
    reduce.mean_op: lambda out, x, **how: _sum(out, x, **how) / reduce.count(x, how["axes"]),
    reduce.any_op: _sum,
    reduce.all_op: lambda out, x, **how: _sum(out, x.cast(bool).Not(), **how).Equal(0),
    ops.deviation.norm_op: partial(arrays.reduced, "ReduceL2"),
    softmax.logsumexp_op: partial(arrays.reduced, "ReduceLogSumExp"),
    reduce.max_op: partial(arrays.extreme, "ArgMax"),
    reduce.min_op: partial(arrays.extreme, "ArgMin"),
    reduce.argmax_op: partial(arrays.position, "ArgMax"),
    reduce.argmin_op: partial(arrays.position, "ArgMin"),
    ops.scan.argsort_op: arrays.argsort,
    shape.reshape_op: lambda out, x, shape: x.reshape(shape),
    shape.transpose_op: lambda out, x, axes: x.transpose(axes),
    shape.broadcast_to_op: lambda out, x, shape: x.Expand(list(shape)),
    assemble.pad_op: lambda out, x, widths, value: arrays.pad(x, widths, value),
    ops.index.getitem: lambda out, x, *xs, pattern: indexing.read(x, xs, pattern),
    ops.index.setitem: indexing.setitem,
    ops.index.scatter_add: indexing.scatter_add,
    ops.segment.segment_max_op: indexing.segment_max,
    ops.where.argwhere: indexing.argwhere,
    conv_rules.conv: layers.conv,
    conv_rules.conv_grad_input: layers.conv_transpose,
    pool_rules.max_pool: layers.max_pool,
    pool_rules.avg_pool: layers.avg_pool,
    ops.nn.adaptive_pool.adaptive_avg_pool: layers.adaptive_avg_pool,
    ops.nn.batch_norm_rules.batch_norm_eval: layers.batch_norm_eval,
    cross_entropy_rules.cross_entropy_op: partial(layers.loss, "SoftmaxCrossEntropyLoss"),
    cross_entropy_rules.nll_loss_op: partial(layers.loss, "NegativeLogLikelihoodLoss"),
    logic.floor: _rounding(lambda x: x.Floor()),
    logic.ceil: _rounding(lambda x: x.Ceil()),
    logic.trunc: _rounding(lambda x: (x < 0).Where(x.Ceil(), x.Floor())),
    logic.equal: _comparison("Equal"),
    logic.not_equal: _comparison(lambda x, y: x.Equal(y).Not()),
    logic.less: _comparison("Less"),
    logic.less_equal: _comparison("LessOrEqual"),
    logic.greater: _comparison("Greater"),
    logic.greater_equal: _comparison("GreaterOrEqual"),
    logic.isnan: _comparison("IsNaN", 0.0),
    logic.isinf: _comparison("IsInf", 0.0),
    logic.isfinite: _comparison(lambda x: (x.IsNaN() | x.IsInf()).Not(), 0.0),
    **dict.fromkeys([logic.logical_and, logic.bitwise_and], _logic("And")),
    **dict.fromkeys([logic.logical_or, logic.bitwise_or], _logic("Or")),
    **dict.fromkeys([logic.logical_xor, logic.bitwise_xor], _logic("Xor")),
    **dict.fromkeys([logic.logical_not, logic.invert], _logic("Not")),
    ops.where.where_op: _where,
    creation.full_op: arrays.full,
    creation.arange_op: arrays.arange,
    creation.eye_op: partial(arrays.diagonals, "Equal"),
    creation.tri: partial(arrays.diagonals, "LessOrEqual"),
}
