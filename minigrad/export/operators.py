"""The table from our ops to ONNX's operators.

A rule is `(writer, out, *inputs, **settings)`: `out` is a Spec, and an input is a Wire, a number
or None. What it returns is cast to the dtype of `out`.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from minigrad.autograd.op import AnyOp, Rule
from minigrad.autograd.spec import Spec, describe
from minigrad.compiler.formula import NORMAL_END, NORMAL_PEAK
from minigrad.export import arrays, indexing, layers
from minigrad.export.writer import Wire, Writer, floor_divide, remainder, widened
from minigrad.ops.registry import OPS

Formula = str | Callable[..., Wire]  # an operator's name, or a function of Wires


def rule_for(op: AnyOp) -> Rule | None:
    """`conv2d` and `conv1d` are one op under two labels. A user's op may have any name."""
    return RULES.get(op.forward.__name__.lstrip("_")) if op in OPS else None


def _apply(writer: Writer, formula: Formula, *inputs: Wire, **settings: Any) -> Wire:
    if isinstance(formula, str):
        return writer.node(formula, *inputs)
    return formula(*inputs, **settings)


def _arithmetic(formula: Formula) -> Rule:
    """ONNX promotes no dtypes, so every input is first brought to that of the result."""

    def rule(writer: Writer, out: Spec, *inputs: Any, **settings: Any) -> Wire:
        wires = (writer.wire(x, widened(out.dtype)).numeric() for x in inputs)
        return _apply(writer, formula, *wires, **settings)

    return rule


def _comparison(formula: Formula, least: Any = False) -> Rule:
    def rule(writer: Writer, out: Spec, *inputs: Any) -> Wire:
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


def _binary_cross_entropy(x: Wire, target: Wire) -> Wire:
    return 0 - target * x.Log().Max(-100) - (1 - target) * _log1p(x.Neg()).Max(-100)


def _normal_cdf(x: Wire) -> Wire:
    return ((x / math.sqrt(2)).Erf() + 1) * 0.5


def _gelu_grad(y: Wire, x: Wire) -> Wire:
    return y * (
        _normal_cdf(x) + x.Clip(-NORMAL_END, NORMAL_END) * (x * x * -0.5).Exp() * NORMAL_PEAK
    )


def _softmax_grad(y: Wire, p: Wire, *, axes: tuple[int, ...]) -> Wire:
    return p * (y - (y * p).ReduceSum(list(axes), noop_with_empty_axes=1))


def _standardised(x: Wire, axes: list[int], eps: float) -> tuple[Wire, Wire]:
    x = x - x.Slice([0] * len(axes), [1] * len(axes), axes)  # so that a large mean does no harm
    centred = x - x.ReduceMean(axes)
    spread = ((centred * centred).ReduceMean(axes) + eps).Sqrt()
    return centred / spread, spread


def _standardise_grad(y: Wire, x: Wire, *, axes: tuple[int, ...], eps: float) -> Wire:
    z, spread = _standardised(x, list(axes), eps)
    return (y - y.ReduceMean(list(axes)) - z * (y * z).ReduceMean(list(axes))) / spread


def _where(writer: Writer, out: Spec, condition: Any, x: Any, y: Any) -> Wire:
    choices = (writer.wire(each, widened(out.dtype)).numeric() for each in (x, y))
    return writer.wire(condition, bool).Where(*choices)


_ARITHMETIC: dict[str, Formula] = {
    "add": "Add",
    "subtract": "Sub",
    "multiply": "Mul",
    "divide": "Div",
    "floor_divide": floor_divide,
    "remainder": remainder,
    "power": "Pow",
    "negative": "Neg",
    "abs": "Abs",
    "sign": "Sign",
    "square": lambda x: x * x,
    "sqrt": "Sqrt",
    "reciprocal": lambda x: 1 / x,
    "maximum": "Max",
    "minimum": "Min",
    "clip": lambda x, low, high: x.Max(low).Min(high),  # Clip takes no arrays as bounds
    "round": _round,
    "exp": "Exp",
    "expm1": _expm1,
    "log": "Log",
    "log1p": _log1p,
    "log2": lambda x: x.Log() / math.log(2),
    "log10": lambda x: x.Log() / math.log(10),
    "logaddexp": _logaddexp,
    "hypot": _hypot,
    "arctan2": _arctan2,
    **{name: name.title() for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{f"arc{name}": f"A{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    "relu": lambda x: x.Relu() if x.dtype.kind == "f" else x.Max(0),
    "relu6": lambda x: x.Clip(0, 6),
    "clamp_grad": lambda x, y, limits: ((y > limits[0]) & (y < limits[1])).Where(x, 0),
    "leaky_relu": lambda x, slope: x.LeakyRelu(alpha=slope),
    "elu": lambda x, alpha: x.Elu(alpha=alpha),
    "sigmoid": "Sigmoid",
    "softplus": "Softplus",
    "expit": "Sigmoid",
    "erf": "Erf",
    "ndtr": _normal_cdf,
    "gelu": lambda x: x.Max(-NORMAL_END) * _normal_cdf(x),
    "gelu_grad": _gelu_grad,
    "softmax_grad": _softmax_grad,
    "standardise": lambda x, axes, eps: _standardised(x, list(axes), eps)[0],
    "standardise_grad": _standardise_grad,
    "binary_cross_entropy": _binary_cross_entropy,
    "astype": lambda x, dtype: x,
    "stop_gradient": lambda x: x,
    "concatenate": lambda *xs, axis, edges: xs[0].Concat(*xs[1:], axis=axis),
    "cumsum": lambda x, axis, dtype: x.CumSum(x.writer.constant(axis, np.int64)),
    "matmul": "MatMul",
    "softmax": lambda x, axes: arrays.softmax("Softmax", x, axes),
    "mask_scores": lambda x, bias, spoilt, hidden: (bias.IsInf() & (bias < 0)).Where(
        hidden, x + spoilt
    ),
    "log_softmax": lambda x, axes: arrays.softmax("LogSoftmax", x, axes),
}

RULES: dict[str, Rule] = {
    **{name: _arithmetic(formula) for name, formula in _ARITHMETIC.items()},
    "floor": _rounding(lambda x: x.Floor()),
    "ceil": _rounding(lambda x: x.Ceil()),
    "trunc": _rounding(lambda x: (x < 0).Where(x.Ceil(), x.Floor())),
    "equal": _comparison("Equal"),
    "not_equal": _comparison(lambda x, y: x.Equal(y).Not()),
    "less": _comparison("Less"),
    "less_equal": _comparison("LessOrEqual"),
    "greater": _comparison("Greater"),
    "greater_equal": _comparison("GreaterOrEqual"),
    "isnan": _comparison("IsNaN", 0.0),
    "isinf": _comparison("IsInf", 0.0),
    "isfinite": _comparison(lambda x: (x.IsNaN() | x.IsInf()).Not(), 0.0),
    **{f"logical_{name}": _logic(name.title()) for name in ("and", "or", "xor", "not")},
    **{f"bitwise_{name}": _bitwise(name.title()) for name in ("and", "or", "xor")},
    "invert": _bitwise("Not"),
    "where": _where,
    "sum": arrays.reduction("ReduceSum"),
    "mean": arrays.reduction("ReduceMean"),
    "prod": arrays.reduction("ReduceProd"),
    "max": arrays.reduction("ReduceMax"),
    "min": arrays.reduction("ReduceMin"),
    "any": arrays.reduction("ReduceMax"),
    "all": arrays.reduction("ReduceMin"),
    "norm": arrays.reduction("ReduceL2"),
    "logsumexp": arrays.reduction("ReduceLogSumExp"),
    "argmax": arrays.position("ArgMax"),
    "argmin": arrays.position("ArgMin"),
    "argsort": arrays.argsort,
    "reshape": lambda writer, out, x, shape: x.reshape(shape),
    "transpose": lambda writer, out, x, axes: x.transpose(axes),
    "broadcast_to": lambda writer, out, x, shape: x.Expand(list(shape)),
    "roll": arrays.roll,
    "pad": lambda writer, out, x, widths, value: arrays.pad(x, widths, value),
    "pad_positions": arrays.pad_positions,
    "full": lambda writer, out, x, **_: writer.wire(x, widened(out.dtype)).Expand(list(out.shape)),
    "arange": arrays.arange,
    "linspace": arrays.linspace,
    "eye": arrays.diagonals("Equal"),
    "tri": arrays.diagonals("LessOrEqual"),
    "getitem": lambda writer, out, x, *index, pattern: indexing.read(x, index, pattern),
    "setitem": indexing.setitem,
    "scatter_add": indexing.scatter_add,
    "add_slices": indexing.add_slices,
    "in_range": indexing.in_range,
    "argwhere": indexing.argwhere,
    **dict.fromkeys(["linear", "recurrent_linear"], layers.linear),
    "conv": layers.conv,
    "conv_grad_input": layers.conv_transpose,
    "max_pool": layers.max_pool,
    "avg_pool": layers.avg_pool,
    "adaptive_avg_pool": layers.adaptive_avg_pool,
    "batch_norm": layers.batch_norm,
    "batch_norm_eval": layers.batch_norm_eval,
    "cross_entropy": layers.loss("SoftmaxCrossEntropyLoss"),
    "nll_loss": layers.loss("NegativeLogLikelihoodLoss"),
}
