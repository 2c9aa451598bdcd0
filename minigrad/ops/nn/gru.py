"""A GRU's cell as one op: as sixteen small ones, its time would go to Python."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from minigrad.engine import Array, override
from minigrad.ops.activation import sigmoid
from minigrad.ops.registry import op
from minigrad.ops.slices import add_slices


def _gates(from_x: Array, from_h: Array, sigmoid: Callable[[Array], Array]) -> tuple[Array, ...]:
    """The reset and update gates, the part of `from_h` that is reset, and the candidate state."""
    n = from_x.shape[-1] // 3
    both, new_h = sigmoid(from_x[..., : 2 * n] + from_h[..., : 2 * n]), from_h[..., 2 * n :]
    reset, update = both[..., :n], both[..., n:]
    return reset, update, new_h, np.tanh(from_x[..., 2 * n :] + reset * new_h)


@op(keeps=("from_x", "from_h", "h"), along=-1, flops=16, passes=8)
def gru_cell(from_x: Array, from_h: Array, h: Array) -> Array:
    """The new `h`. The others are (..., 3 * units): the input and `h` after their linear maps."""
    _, update, _, candidate = _gates(from_x, from_h, sigmoid.forward)
    return candidate + update * (h - candidate)


@gru_cell.backward("from_x", "from_h", "h")
def gru_cell_backward(grad: Array, out: Array, *inputs: Array, needed: set[str]) -> Any:
    from_x, from_h, h = inputs
    with override(phase="uncounted"):  # as if forward's activations were kept
        reset, update, new_h, candidate = _gates(from_x, from_h, sigmoid)
        change = h - candidate
    of_new = grad * (1 - update) * (1 - candidate * candidate)
    of_gates = [of_new * new_h * reset * (1 - reset), grad * change * update * (1 - update)]
    thirds = tuple((..., slice(k * h.shape[-1], (k + 1) * h.shape[-1])) for k in range(3))
    join = partial(add_slices, None, *of_gates, indices=thirds, shape=from_x.shape)
    of_from_x = join(of_new) if "from_x" in needed else None
    return of_from_x, join(of_new * reset) if "from_h" in needed else None, grad * update


gru_cell.shape(lambda from_x, from_h, h: h.shape)
gru_cell.mask_rule = lambda used, *_, index: used if index == 2 else np.concatenate([used] * 3, -1)
