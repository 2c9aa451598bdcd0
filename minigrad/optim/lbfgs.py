"""Limited-memory BFGS. It treats all parameters as one vector, and branches on values."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from minigrad.engine import Array, Tensor, array_of, assign, context, override, to_host
from minigrad.frontend import check_choice, check_shape, expect, read_int, recovering
from minigrad.ops.functions import zeros_like
from minigrad.optim.line_search import Point, strong_wolfe
from minigrad.optim.optimizer import Optimizer, Params
from minigrad.optim.state import State, state_dtype
from minigrad.optim.update import Group

Closure = Callable[[], Any]

_COUNTS = {"func_evals", "n_iter"}
_MEMORY = {"d", "t", "old_dirs", "old_stps", "ro", "H_diag", "prev_flat_grad", "prev_loss"}


class LBFGS(Optimizer):
    """A quasi-Newton method, for smooth losses over a whole batch. A step makes several moves.

    It cannot be staged, but the loss in its closure can. `line_search_fn="strong_wolfe"` makes it
    far more robust.

    >>> w = mg.Tensor([0.0], requires_grad=True)
    >>> optimizer = mg.optim.LBFGS([w])
    >>> def closure():
    ...     optimizer.zero_grad()
    ...     loss = ((w - 3) ** 2).sum()
    ...     loss.backward()
    ...     return loss
    >>> optimizer.step(closure).item(), w.tolist()
    (9.0, [3.0])
    """

    def __init__(
        self,
        params: Params,
        lr: float = 1,
        max_iter: int = 20,
        max_eval: int | None = None,
        tolerance_grad: float = 1e-7,
        tolerance_change: float = 1e-9,
        history_size: int = 100,
        line_search_fn: str | None = None,
    ) -> None:
        max_eval = max_iter * 5 // 4 if max_eval is None else max_eval
        super().__init__(params, self._defaults_in(locals()))

    def add_param_group(self, param_group: Group) -> None:
        if self.param_groups:
            raise ValueError("LBFGS: all parameters move together, so there is only one group.")
        super().add_param_group(param_group)

    @recovering
    def step(self, closure: Closure) -> Any:  # type: ignore[override]
        """`closure` clears the gradients, computes the loss, calls `backward` and returns the loss.

        Returns its first result. If it raises, the parameters and the state are left as they were.
        """
        if not context.interpreter.has_values:
            raise TypeError(
                "LBFGS: a step branches on values, so it cannot be staged. Stage only its closure."
            )
        params = self._params()
        before = list(map(array_of, params))
        state = {"func_evals": 0, "n_iter": 0, **self.state.get(params[0], {})}
        try:
            first, loss, grad = self._evaluate(closure, state)
            self._descend(closure, state, loss, grad)
        except BaseException:
            for p, array in zip(params, before):
                assign(p, array)
            raise
        self.state[params[0]] = state
        return first

    def _descend(self, closure: Closure, state: State, loss: float, grad: Array) -> None:
        group = self.param_groups[0]
        last_eval = state["func_evals"] - 1 + group["max_eval"]
        tolerance = group["tolerance_change"]
        for moves_left in reversed(range(group["max_iter"])):
            if np.abs(grad).max(initial=0) <= group["tolerance_grad"]:
                return
            d = _direction(state, grad, group["history_size"])
            caution = min(1, 1 / float(np.abs(grad).sum())) if state["n_iter"] == 0 else 1
            t = float(caution * group["lr"])
            state.update(n_iter=state["n_iter"] + 1, d=d, t=t, prev_flat_grad=grad, prev_loss=loss)
            start, longest = Point(0.0, loss, float(grad @ d), grad), float(np.abs(d).max())
            if start.slope > -tolerance:
                return
            origin = self._flat(self._params())
            probe = partial(self._probe, closure, state, origin, d)
            if group["line_search_fn"] is not None:
                tries = last_eval - state["func_evals"]
                state["t"], loss, _, grad = strong_wolfe(probe, start, t, tries, 1e-9 / longest)
                self._move_to(origin + state["t"] * d)
            elif moves_left:
                _, loss, _, grad = probe(t)
            else:  # the next step's closure may see another batch, so this loss is of no use
                self._move_to(origin + t * d)
            is_stuck = state["t"] * longest <= tolerance or abs(loss - start.loss) < tolerance
            if is_stuck or state["func_evals"] >= last_eval:
                return

    def _probe(self, closure: Closure, state: State, origin: Array, d: Array, t: float) -> Point:
        self._move_to(origin + t * d)
        _, loss, grad = self._evaluate(closure, state)
        return Point(t, loss, float(grad @ d), grad)

    def _evaluate(self, closure: Closure, state: State) -> tuple[Any, float, Array]:
        with override(grad_enabled=True):
            result = closure()
        expect("LBFGS", result is not None, "the closure to return the loss", result)
        state["func_evals"] += 1
        grads = [zeros_like(p) if p.grad is None else p.grad for p in self._params()]
        loss = float(result.item() if isinstance(result, Tensor) else result)
        return result, loss, self._flat(grads)

    def _flat(self, tensors: list[Tensor]) -> Array:
        parts = [to_host(x.data).astype(state_dtype(x), copy=False) for x in tensors]
        return np.concatenate(parts, axis=None)

    def _move_to(self, flat: Array) -> None:
        params = self._params()
        for p, part in zip(params, np.split(flat, np.cumsum([p.size for p in params]))):
            assign(p, part.reshape(p.shape).astype(p.dtype))

    def _check(self, group: Group) -> None:
        super()._check(group)
        check_choice("LBFGS", "line_search_fn", group["line_search_fn"], (None, "strong_wolfe"))
        for name in ("max_iter", "max_eval", "history_size"):
            read_int("LBFGS", name, group[name])

    def _read_state(self, key: object, entries: State, p: Tensor) -> State:
        if entries.keys() - {"al"} not in (set(), _COUNTS, _COUNTS | _MEMORY):
            raise ValueError(f"LBFGS: expected {sorted(_COUNTS | _MEMORY)}, got {sorted(entries)}.")
        like = self._flat(self._params())

        def read(value: Any) -> Any:
            if np.ndim(value) == 0:
                return np.asarray(value).item()
            check_shape("LBFGS", "the saved state to hold vectors", np.shape(value), like.shape)
            return np.asarray(value).astype(like.dtype)

        pairs = entries.items()
        return {name: [*map(read, x)] if isinstance(x, list) else read(x) for name, x in pairs}


def _direction(state: State, grad: Array, history_size: int) -> Array:
    """Newton's direction, with the inverse Hessian that the last moves imply. Notes the last one.

    Under PyTorch's keys: `old_stps` are the moves, and `old_dirs` what they did to the gradient.
    """
    if state["n_iter"] == 0:
        state.update(old_dirs=[], old_stps=[], ro=[], H_diag=1.0)
        return -grad
    change, move = grad - state["prev_flat_grad"], state["t"] * state["d"]
    if (curvature := float(change @ move)) > 1e-10:
        for name, new in ("old_dirs", change), ("old_stps", move), ("ro", 1 / curvature):
            state[name] = [*state[name], new][-history_size:]
        state["H_diag"] = curvature / float(change @ change)
    history = list(zip(state["old_dirs"], state["old_stps"], state["ro"]))
    d = -grad
    shares: list[float] = []
    for change, move, ro in reversed(history):  # the two-loop recursion
        shares.insert(0, ro * float(move @ d))
        d = d - shares[0] * change
    d = state["H_diag"] * d
    for (change, move, ro), share in zip(history, shares):
        d = d + (share - ro * float(change @ d)) * move
    state["al"] = shares + [None] * (history_size - len(shares))  # PyTorch's state has them
    return d
