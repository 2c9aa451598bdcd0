"""A ufunc as an op. Its forward is the ufunc itself, so only its backward rules need writing."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from minigrad.engine import Arguments, Array, ArrayLike, Rule, Tensor
from minigrad.kernels import lending
from minigrad.ops.formula_op import FormulaOp
from minigrad.ops.registry import implements, op


def unary(
    ufunc: Callable[..., Array], doc: str | None, **options: Any
) -> FormulaOp[[ArrayLike], Tensor]:
    """The op `ufunc(x)`. Unless `options` say otherwise, it costs one FLOP and keeps `x`.

    It is named as the ufunc is, unless they give a `name`.
    """

    def forward(x: ArrayLike) -> Array:
        return ufunc(x)

    return _register(forward, ufunc, doc, **{"keeps": ("x",), **options})


def binary(
    ufunc: Callable[..., Array], doc: str | None, **options: Any
) -> FormulaOp[[ArrayLike, ArrayLike], Tensor]:
    """The op `ufunc(x, y)`. Unless `options` say otherwise, it costs one FLOP and keeps both."""

    def forward(x: ArrayLike, y: ArrayLike) -> Array:
        return ufunc(x, y)

    made = _register(forward, ufunc, doc, **{"keeps": ("x", "y"), **options})
    if ufunc in (np.add, np.subtract, np.multiply, np.divide):
        made.override("numpy")(lending(ufunc))
    return made


def _register(
    forward: Callable[Arguments, Array], ufunc: Any, doc: str | None, flops: int = 1, **options: Any
) -> FormulaOp[Arguments, Tensor]:
    forward.__name__ = forward.__qualname__ = options.pop("name", ufunc.__name__)
    forward.__doc__ = doc
    forward.__module__ = sys._getframe(2).f_globals["__name__"]  # where pickle will look for it
    register: Rule = op(elementwise=True, flops=flops, **options)
    made: FormulaOp[Arguments, Tensor] = register(forward)
    return implements(ufunc)(made) if isinstance(ufunc, np.ufunc) else made
