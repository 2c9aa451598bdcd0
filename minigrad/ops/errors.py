"""An op's errors, in words that name the op and what it was given."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from minigrad.autograd.op import Arguments, Result
from minigrad.autograd.spec import broadcast, describe
from minigrad.engine import Op, Settings, Spec

_ERRORS = (np.linalg.LinAlgError, np.exceptions.AxisError, IndexError, TypeError, ValueError)


class ExplainedOp(Op[Arguments, Result]):
    def explain(self, error: Exception, values: Sequence[Any], settings: Settings) -> None:
        if isinstance(error, _ERRORS):
            raise self.reworded(error, values, settings) from error

    def infer(self, values: Sequence[Any], settings: Settings) -> tuple[Any, Any]:
        try:
            return super().infer(values, settings)
        except _ERRORS as error:
            raise self.reworded(error, describe(values), settings, staging=True) from error

    def reworded(
        self, error: Exception, values: Sequence[Any], settings: Settings, staging: bool = False
    ) -> Exception:
        """A shape rule words a mismatch better than NumPy."""
        if not staging and any(isinstance(x, Spec) for x in values):
            return TypeError(
                f"{self.name}: an input is a stand-in, kept from an estimate or a vmap."
            )
        specs = describe(values)
        try:
            if self.shape_rule is not None:
                super().infer(specs, settings)
            elif self.elementwise:
                broadcast(*(spec.shape for spec in specs if isinstance(spec, Spec)))
        except Exception as better:
            error = better if isinstance(better, type(error)) else error
        given = [f"{x.dtype} {x.shape}" if isinstance(x, Spec) else repr(x) for x in specs]
        kind = next(kind for kind in _ERRORS if isinstance(error, kind))
        message = str(error).strip().removeprefix(f"{self.name}: ").partition(". Got ")[0]
        return kind(f"{self.name}: {message.rstrip('.')}. Got {', '.join(given)}.")
