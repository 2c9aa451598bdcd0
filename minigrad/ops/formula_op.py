"""An op is written once: its forward is a formula, in the part of NumPy that the manual lists.

That formula runs on arrays, on the compiler's Exprs, and on Tensors, where it falls into simpler
ops for ONNX. A faster form for one of those is an override, which tests hold to the formula.
"""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, Literal

import numpy as np

from minigrad.autograd.spec import Spec, broadcast, describe, same_shape
from minigrad.engine import AnyOp, Arguments, F, Op, Result, Rule, Settings
from minigrad.kernels import by_rows, compiles

# The arrays of NumPy or CuPy; or the compiler, for any Target or for the card's.
Backend = Literal["numpy", "cupy", "compiler", "cuda"]


_ERRORS = (np.linalg.LinAlgError, np.exceptions.AxisError, IndexError, TypeError, ValueError)


@dataclass(eq=False, repr=False)
class FormulaOp(Op[Arguments, Result]):
    _: KW_ONLY
    # The setting that holds the axis or axes that it works along, or fixed axes from the end.
    # Places on the other axes do not affect one another. Only tests can check that, so no user's
    # op has it.
    along: str | int | tuple[int, ...] | None = None
    # How many NumPy makes over its input. If there are any, a large one is compiled `by_rows`. The
    # formula then sees neither its true leading axes nor its floats, so no user's op has passes.
    passes: int = 0
    has_effects: bool = False  # forward has to run at every call, as a random draw's does
    is_builtin: ClassVar[bool] = True
    # With 30 or more attributes in an object's dict, Python reads each of them more slowly.
    __slots__ = "batch_rule", "formula", "original", "overrides"

    def __post_init__(self) -> None:
        super().__post_init__()
        self.formula = self.forward  # a user's op has guards round its forward, but not round this
        self.original: FormulaOp[Arguments, Result] = self  # or the op that it is another name for
        self.batch_rule: Rule | None = None
        self.overrides: dict[Backend, Rule] = {}
        if self.passes:
            self.compute = self._fused

    def batch(self, rule: F) -> F:
        """Attach the rule `(call)` that runs the op on many examples; see `batching.py`."""
        self.batch_rule = rule
        return rule

    def override(self, backend: Backend) -> Callable[[F], F]:
        """Attach what runs in place of the formula on one backend."""

        def attach(rule: F) -> F:
            self.overrides[backend] = rule
            if backend == "numpy" and not self.passes:
                self.compute = rule
            return rule

        return attach

    def compiled_form(self, target: Any) -> Rule:
        """What runs on Exprs, for the Target of this name."""
        return self.overrides.get(target) or self.overrides.get("compiler", self.formula)

    def run_on_card(self, values: Sequence[Any], settings: Settings) -> tuple[Any, Any]:
        from minigrad.ops import on_card  # It needs most of the ops, and only a card needs it.

        return on_card.run(self, values, settings) or super().run_on_card(values, settings)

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

    def _fused(self, *inputs: Any, **settings: Any) -> Any:
        x = inputs[0]
        if type(x) is not np.ndarray:
            return self.forward(*inputs, **settings)
        is_large = compiles(self.passes * x.size, x)
        if is_large and (out := by_rows(self.formula, inputs, settings, self.along)) is not None:
            return out
        return self.overrides.get("numpy", self.forward)(*inputs, **settings)


def check_results(op: AnyOp, promised: Sequence[Any], results: Sequence[Any]) -> None:
    """Hold the results of forward to the Specs that the shape rule gave."""
    found = [(np.shape(y), np.result_type(getattr(y, "dtype", y))) for y in results]
    pairs = [*zip(promised, found)]
    is_complete = len(found) == len(promised)
    fits = is_complete and all(same_shape(y.shape, shape) for y, (shape, _) in pairs)
    if not fits or any(y.dtype != dtype for y, (_, dtype) in pairs):
        mend = " To give a dtype, have the rule return an mg.Spec." if fits else ""
        specs = [Spec(*each) for each in found]
        raise TypeError(
            f"{op.name}: its shape rule says {promised}, but forward gave {specs}.{mend}"
        )
