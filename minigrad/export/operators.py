"""The table from our ops to ONNX's operators.

A rule is `(writer, out, *inputs, **settings)`: `out` is a Spec, and an input is a Wire, a number
or None. What it returns is cast to the dtype of `out`. An op that is not here, or whose rule gives
None, is written as the ops of its formula.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from minigrad.autograd.spec import describe
from minigrad.compiler.formula import NORMAL_END, NORMAL_PEAK
from minigrad.engine import AnyOp, Rule, Spec
from minigrad.export import arrays, indexing, layers
from minigrad.export.writer import Wire, Writer, floor_divide, remainder, widened
from minigrad.ops import (
    activation,
    arithmetic,
    assemble,
    clamp,
    creation,
    deviation,
    elementary,
    index,
    logic,
    matmul,
    reduce,
    scan,
    segment,
    shape,
    slices,
    softmax,
    where,
)
from minigrad.ops.nn import (
    adaptive_pool,
    batch_norm_rules,
    conv_rules,
    cross_entropy_rules,
    linear,
    pool_rules,
    recurrent_linear,
)
from minigrad.ops.special import SPECIAL

Formula = str | Callable[..., Any]  # an operator's name, or a function of Wires


def _apply(writer: Writer, formula: Formula, *inputs: Wire, **settings: Any) -> Any:
    if isinstance(formula, str):
        return writer.node(formula, *inputs)
    return formula(*inputs, **settings)


def _arithmetic(formula: Formula) -> Rule:
    """ONNX promotes no dtypes, so every input is first brought to that of the result."""

    def rule(writer: Writer, out: Spec, *inputs: Any, **settings: Any) -> Any:
        wires = (writer.wire(x, widened(out.dtype)).numeric() for x in inputs)
        return _apply(writer, formula, *wires, **settings)

    return rule


def _comparison(formula: Formula, least: Any = False) -> Rule:
    def rule(writer: Writer, out: Spec, *inputs: Any) -> Any:
        kinds = (x.dtype if isinstance(x, Wire) else describe(x) for x in inputs)
        dtype = np.result_type(least, *kinds)
        return _apply(writer, formula, *(writer.wire(x, dtype).numeric() for x in inputs))

    return rule


def _logic(kind: str) -> Rule:
    return lambda writer, out, *inputs: writer.node(kind, *(writer.wire(x, bool) for x in inputs))


def _bitwise(kind: str) -> Rule:
    on_bools, on_ints = _logic(kind), _arithmetic(f"Bitwise{kind}")
    return lambda writer, out, *xs: (on_bools if out.dtype == bool else on_ints)(writer, out, *xs)


def _rounding(formula: Callable[[Wire], Wire]) -> Rule:
    return _arithmetic(lambda x: formula(x) if x.dtype.kind == "f" else x)


def _round(x: Wire, *, decimals: int) -> Wire:
    scale, x = 10.0 ** abs(decimals), x if x.dtype.kind == "f" else x.cast(np.float64)
    return (x * scale).Round() / scale if decimals >= 0 else (x / scale).Round() * scale


def _log1p(x: Wire) -> Wire:
    """Near 0, `x / (u - 1)` makes up for the rounding of `u`."""
    u = x + 1
    return u.Equal(1).Where(x, (x < 1).Where(u.Log() * (x / (u - 1)), u.Log()))


def _expm1(x: Wire) -> Wire:
    half = (x / 2).Tanh()
    return (x.Abs() < 1).Where(2 * half / (1 - half), x.Exp() - 1)


def _logaddexp(x: Wire, y: Wire) -> Wire:
    gap = x.Equal(y).Where(0, (x - y).Abs())  # inf - inf would be NaN
    return x.Max(y) + _log1p(gap.Neg().Exp())


def _hypot(x: Wire, y: Wire) -> Wire:
    large, small = x.Abs().Max(y.Abs()), x.Abs().Min(y.Abs())
    ratio = large.Equal(small).Where(1, small / large)
    return large * (1 + ratio * ratio).Sqrt()


def _arctan2(y: Wire, x: Wire) -> Wire:
    angle = y.Equal(0).Where(y, (y / x).Atan())
    return (x < 0).Where((y < 0).Where(angle - math.pi, angle + math.pi), angle)


def _normal_cdf(x: Wire) -> Wire:
    return ((x / math.sqrt(2)).Erf() + 1) * 0.5


def _gelu_grad(y: Wire, x: Wire) -> Wire:
    density = (x * x * -0.5).Exp() * NORMAL_PEAK
    return y * (_normal_cdf(x) + x.Clip(-NORMAL_END, NORMAL_END) * density)


def _where(writer: Writer, out: Spec, condition: Any, x: Any, y: Any) -> Wire:
    choices = (writer.wire(each, widened(out.dtype)).numeric() for each in (x, y))
    return writer.wire(condition, bool).Where(*choices)


_ARITHMETIC: dict[AnyOp, Formula] = {
    arithmetic.add: "Add",
    arithmetic.subtract: "Sub",
    arithmetic.multiply: "Mul",
    arithmetic.divide: "Div",
    logic.floor_divide: floor_divide,
    arithmetic.remainder: remainder,
    arithmetic.power: "Pow",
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
    elementary.log2: lambda x: x.Log() / math.log(2),
    elementary.log10: lambda x: x.Log() / math.log(10),
    elementary.logaddexp: _logaddexp,
    elementary.hypot: _hypot,
    elementary.arctan2: _arctan2,
    elementary.sin: "Sin",
    elementary.cos: "Cos",
    elementary.tan: "Tan",
    elementary.sinh: "Sinh",
    elementary.cosh: "Cosh",
    elementary.tanh: "Tanh",
    elementary.arcsin: "Asin",
    elementary.arccos: "Acos",
    elementary.arctan: "Atan",
    elementary.arcsinh: "Asinh",
    elementary.arccosh: "Acosh",
    elementary.arctanh: "Atanh",
    clamp.relu: lambda x: x.Relu() if x.dtype.kind == "f" else x.Max(0),
    clamp.relu6: lambda x: x.Clip(0, 6),
    activation.leaky_relu_op: lambda x, slope: x.LeakyRelu(alpha=slope),
    activation.elu_op: lambda x, alpha: x.Elu(alpha=alpha),
    activation.sigmoid: "Sigmoid",
    activation.softplus_op: "Softplus",
    SPECIAL["expit"]: "Sigmoid",
    SPECIAL["erf"]: "Erf",
    SPECIAL["ndtr"]: _normal_cdf,
    activation.gelu_op: lambda x: x.Max(-NORMAL_END) * _normal_cdf(x),
    activation.gelu_grad: _gelu_grad,
    shape.astype_op: lambda x, dtype: x,
    shape.stop_gradient: lambda x: x,
    assemble.concatenate_op: lambda *xs, axis, edges: xs[0].Concat(*xs[1:], axis=axis),
    scan.cumsum_op: lambda x, axis, dtype: x.CumSum(x.writer.constant(axis, np.int64)),
    matmul.matmul: "MatMul",
    softmax.softmax_op: lambda x, axes: x.Softmax(axis=axes[0]) if len(axes) == 1 else None,
    softmax.log_softmax_op: lambda x, axes: x.LogSoftmax(axis=axes[0]) if len(axes) == 1 else None,
}

RULES: dict[AnyOp, Rule] = {
    **{op: _arithmetic(formula) for op, formula in _ARITHMETIC.items()},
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
    logic.logical_and: _logic("And"),
    logic.logical_or: _logic("Or"),
    logic.logical_xor: _logic("Xor"),
    logic.logical_not: _logic("Not"),
    logic.bitwise_and: _bitwise("And"),
    logic.bitwise_or: _bitwise("Or"),
    logic.bitwise_xor: _bitwise("Xor"),
    logic.invert: _bitwise("Not"),
    where.where_op: _where,
    reduce.sum_op: arrays.reduction("ReduceSum"),
    reduce.mean_op: arrays.reduction("ReduceMean"),
    reduce.prod_op: arrays.reduction("ReduceProd"),
    reduce.max_op: arrays.reduction("ReduceMax"),
    reduce.min_op: arrays.reduction("ReduceMin"),
    reduce.any_op: arrays.reduction("ReduceMax"),
    reduce.all_op: arrays.reduction("ReduceMin"),
    deviation.norm_op: arrays.reduction("ReduceL2"),
    softmax.logsumexp_op: arrays.reduction("ReduceLogSumExp"),
    reduce.argmax_op: arrays.position("ArgMax"),
    reduce.argmin_op: arrays.position("ArgMin"),
    scan.argsort_op: arrays.argsort,
    shape.reshape_op: lambda writer, out, x, shape: x.reshape(shape),
    shape.transpose_op: lambda writer, out, x, axes: x.transpose(axes),
    shape.broadcast_to_op: lambda writer, out, x, shape: x.Expand(list(shape)),
    assemble.roll_op: arrays.roll,
    assemble.pad_op: lambda writer, out, x, widths, value: arrays.pad(x, widths, value),
    assemble.pad_positions: arrays.pad_positions,
    creation.full_op: lambda writer, out, x, **_: writer.wire(x, widened(out.dtype)).Expand(
        list(out.shape)
    ),
    creation.arange_op: arrays.arange,
    creation.linspace_op: arrays.linspace,
    creation.eye_op: arrays.diagonals("Equal"),
    creation.tri: arrays.diagonals("LessOrEqual"),
    index.getitem: lambda writer, out, x, *xs, pattern: indexing.read(x, xs, pattern),
    index.setitem: indexing.setitem,
    index.scatter_add: indexing.scatter_add,
    slices.add_slices: indexing.add_slices,
    segment.segment_max_op: indexing.segment_max,
    index.in_range: indexing.in_range,
    cross_entropy_rules.in_range: indexing.in_range,
    where.argwhere: indexing.argwhere,
    linear.linear_op: layers.linear,
    recurrent_linear.recurrent_linear: layers.linear,
    conv_rules.conv: layers.conv,
    conv_rules.conv_grad_input: layers.conv_transpose,
    pool_rules.max_pool: layers.max_pool,
    pool_rules.avg_pool: layers.avg_pool,
    adaptive_pool.adaptive_avg_pool: layers.adaptive_avg_pool,
    batch_norm_rules.batch_norm_eval: layers.batch_norm_eval,
    cross_entropy_rules.cross_entropy_op: layers.loss("SoftmaxCrossEntropyLoss"),
    cross_entropy_rules.nll_loss_op: layers.loss("NegativeLogLikelihoodLoss"),
}
