"""How each op runs on a batch. An op with no rule runs in a loop.

A rule gets a Call, and gives the op's results with the examples on axis 0. It is made of other ops,
so it can be differentiated, staged and batched again; and it costs what the examples would.
"""

from collections.abc import Callable
from typing import Any

from minigrad.autograd.op import AnyOp
from minigrad.autograd.spec import Shape
from minigrad.autograd.tensor import Tensor
from minigrad.frontend.tree import map_leaves
from minigrad.frontend.user_ops import UserOp
from minigrad.ops import (
    assemble,
    determinant,
    index,
    least_squares,
    linalg,
    products,
    random,
    reduce,
    sampled,
    scan,
    shape,
    slices,
    spectral,
    triangular,
)
from minigrad.ops.creation import arange
from minigrad.ops.matmul import matmul
from minigrad.ops.nn import adaptive_pool, cross_entropy_rules, standardise
from minigrad.ops.softmax import _log_softmax, _softmax, softmax_grad
from minigrad.transforms.batching_call import Call, reshaped, stacked
from minigrad.transforms.batching_layers import LAYER_RULES

Rule = Callable[[Call], Any]
ALL = slice(None)


def batch(call: Call) -> Any:
    """The results of `call`, by its op's rule. A rule that gives None asks for the loop."""
    try:
        result = rule_of(call.op)(call)
        return loop(call) if result is None else result
    except (ValueError, IndexError):
        if not isinstance(call.op, UserOp):
            call.op.infer(call.specs(), call.settings)  # an error in one example's shapes, if any
        raise


def rule_of(op: AnyOp) -> Rule:
    if op.forward in RULES:
        return RULES[op.forward]
    if op.elementwise:
        return elementwise
    is_reduction = {"axes", "keepdims"} <= op.signature.settings and not isinstance(op, UserOp)
    return shifted if is_reduction else loop


def loop(call: Call) -> Any:
    results = [call.run(*inputs) for inputs in call.examples()]
    return map_leaves(lambda *examples: stacked(call.op, examples), *results)


def elementwise(call: Call) -> Any:
    if call.op.saves:  # what it saves must have the batch axis too
        return call.run(*call.broadcast())
    ranks = [len(call.shape(i)) for i in range(len(call.inputs))]
    ndim, inputs = max(ranks), call.inputs.copy()
    for i, rank in enumerate(ranks):
        if rank < ndim and call.mapped[i]:
            inputs[i] = call.aligned(i, ndim)
    return call.run(*inputs)


# What becomes of each setting when a batch axis goes in front.
SHIFTS: dict[str, Callable[[Any, Call], Any]] = {
    "axis": lambda axis, call: axis + 1,
    "axes": lambda axes, call: tuple(axis + 1 for axis in axes),
    "shape": lambda sizes, call: (call.size, *sizes),
    "widths": lambda widths, call: ((0, 0), *widths),
    "indices": lambda indices, call: tuple((ALL, *each) for each in indices),
}


def shifted(call: Call) -> Any:
    """For an op that leaves alone the axes that its settings do not name."""
    changes = {k: SHIFTS[k](value, call) for k, value in call.settings.items() if k in SHIFTS}
    return call.run(*call.wholes(), **changes)


def transpose(call: Call) -> Any:
    return call.run(*call.inputs, axes=(0, *(axis + 1 for axis in call.settings["axes"])))


def broadcast_to(call: Call) -> Any:
    sizes = call.settings["shape"]
    return call.run(call.aligned(0, len(sizes)), shape=(call.size, *sizes))


def roll(call: Call) -> Any:
    if call.settings["axes"] is not None:
        return shifted(call)
    (x,), (example,) = call.inputs, call.specs()
    axes = (1,) * len(call.settings["shifts"])
    return reshaped(call.run(reshaped(x, call.size, example.size), axes=axes), *x.shape)


def position(call: Call) -> Any:
    """argmax and argmin take one axis, or flatten."""
    if len(call.settings["axes"]) == 1:
        return shifted(call)
    (x,), ndim = call.specs(), len(call.shape(0))
    out = call.run(reshaped(call.inputs[0], call.size, x.size), axes=(1,), keepdims=False)
    return reshaped(out, call.size, *(1,) * ndim * call.settings["keepdims"])


def along_rows(call: Call) -> Any:
    return call.run(call.inputs[0].swapaxes(0, 1)).swapaxes(0, 1)


def matrices(call: Call) -> Any:
    """For an op on stacks of matrices, which broadcast against each other."""
    call.op.infer(call.specs(), call.settings)  # a batch of vectors must not pass for a matrix
    return elementwise(call)


def search(call: Call) -> Any:
    one_list_of_knots = call.inputs[1].ndim == 1
    return call.run(*call.inputs if one_list_of_knots else call.wholes())


def product(call: Call) -> Any:
    (a, b), (left, right) = call.inputs, map(call.shape, (0, 1))
    if left and right and not call.mapped[1] and len(right) <= 2:
        return call.run(a, b)
    if left and not call.mapped[0] and len(left) <= 2 and len(right) == 1:
        return call.run(b, a.T)
    if min(len(left), len(right)) > 1:
        return elementwise(call)
    out = call.op.infer(call.specs(), {})[0]
    a, b = a if len(left) > 1 else a[..., None, :], b if len(right) > 1 else b[..., None]
    as_matrices = Call(call.op, [a, b], call.mapped, {}, call.size)
    return reshaped(elementwise(as_matrices), call.size, *out.shape)


class Index:
    """An index into one example, as an index into the batch, or into an array that is `shared`.

    NumPy puts the axes that index arrays pick in their place if the arrays stand side by side, and
    otherwise first. So the selection may need its axes moved, from `source` to `destination`.
    """

    def __init__(self, call: Call, first: int, sizes: Shape, shared: bool = False) -> None:
        pattern, places = call.settings["pattern"], range(first, len(call.inputs))
        specs = call.specs()[first:]
        self.ndim = len(index._selected_shape(sizes, tuple(specs), pattern))
        picked = max((1 if x.dtype == bool else x.ndim for x in specs), default=0)
        picks = [i for i, e in enumerate(pattern) if not (e in (None, ...) or type(e) is slice)]
        together = not specs or picks[-1] - picks[0] == len(picks) - 1
        start = 0
        if specs and together:
            others = sum(e is None or type(e) is slice for e in pattern)
            before = pattern[: picks[0]]
            start = len(before) + (self.ndim - picked - others - 1 if ... in before else 0)
        self.arrays = [call.aligned(i, picked) for i in places]
        self.source: Any = [start]
        self.destination: Any = [0]
        if shared:
            self.pattern = pattern
        elif not any(call.mapped[first:]):
            self.pattern, self.source = (ALL, *pattern), [0 if together else picked]
        else:
            self.pattern = (index.Slot(), *pattern)
            self.arrays.insert(0, reshaped(arange(call.size), call.size, *(1,) * picked))
            self.source = range(1, picked + 1)
            self.destination = range(start + 1, start + picked + 1)

    def selected(self, y: Tensor) -> Tensor:
        return _moved(y, self.source, self.destination)

    def to_write(self, value: Tensor) -> Tensor:
        return _moved(value, self.destination, self.source)


def _moved(x: Tensor, source: Any, destination: Any) -> Tensor:
    return x if source == destination else shape.moveaxis(x, source, destination)


def indexing(rule: Rule) -> Rule:
    """Masks that differ by example select different numbers of cells, so they need the loop."""

    def checked(call: Call) -> Any:
        arrays = list(zip(call.inputs, call.mapped))[call.op.signature.fixed :]
        return None if any(mapped and x.dtype == bool for x, mapped in arrays) else rule(call)

    return checked


@indexing
def getitem(call: Call) -> Any:
    if len(call.inputs) == 1:
        return call.run(*call.inputs, pattern=(ALL, *call.settings["pattern"]))
    at = Index(call, 1, call.shape(0), shared=not call.mapped[0])
    return at.selected(call.run(call.inputs[0], *at.arrays, pattern=at.pattern))


@indexing
def scatter_add(call: Call) -> Any:
    at = Index(call, 1, sizes := call.settings["shape"])
    x = at.to_write(call.whole(0))
    return call.run(x, *at.arrays, pattern=at.pattern, shape=(call.size, *sizes))


@indexing
def setitem(call: Call) -> Any:
    call.op.infer(call.specs(), call.settings)  # the value must fit one example's selection
    at, value = Index(call, 2, call.shape(0)), call.inputs[1]
    if isinstance(value, Tensor):
        sizes = ((1,) * at.ndim + call.shape(1))[len(call.shape(1)) :]
        value = at.to_write(reshaped(value, call.size if call.mapped[1] else 1, *sizes))
    return call.run(call.whole(0), value, *at.arrays, pattern=at.pattern)


@indexing
def last_writes(call: Call) -> Any:
    at = Index(call, 0, sizes := call.settings["shape"])
    return at.selected(call.run(*at.arrays, pattern=at.pattern, shape=(call.size, *sizes)))


_TABLE: dict[Rule, tuple[AnyOp, ...]] = {
    shifted: (
        *(shape._reshape, assemble._concatenate, assemble._pad, slices.add_slices),
        *(scan._cumsum, scan._argsort, _softmax, _log_softmax, softmax_grad),
        *(standardise.standardise, standardise.standardise_grad),
        *(products._cumprod, products.recurrence),
        *(adaptive_pool.adaptive_avg_pool, adaptive_pool.adaptive_avg_spread),
        *(index.in_range, cross_entropy_rules.in_range, random._relative_logits, *random.DRAWS),
    ),
    transpose: (shape._transpose,),
    broadcast_to: (shape._broadcast_to,),
    roll: (assemble._roll,),
    position: (reduce._argmax, reduce._argmin),
    along_rows: (reduce.product_of_others,),
    product: (matmul,),
    matrices: (
        *(linalg._solve, linalg.inv, linalg._slogdet, linalg._cholesky, least_squares._pinv),
        *(determinant.det, determinant.cofactors, triangular._solve_triangular, triangular._qr),
        *(spectral._eigh, spectral._svd),
    ),
    search: (sampled.searchsorted,),
    getitem: (index.getitem,),
    scatter_add: (index.scatter_add,),
    setitem: (index.setitem,),
    last_writes: (index.last_writes,),
    **LAYER_RULES,
}
# By forward function, which an op shares with its renamed twins.
RULES = {op.forward: rule for rule, ops in _TABLE.items() for op in ops}
