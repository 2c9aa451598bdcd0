"""Which of `fit`'s steps are compiled.

That follows from counts alone, which a checkpoint keeps. A compiled step rounds differently from a
plain one, so a resumed run has to make the same choices to give the same bits.
"""

from collections.abc import Callable, Hashable
from typing import Any

from minigrad.capture.cache import Cache
from minigrad.capture.policy import FREE_LAYOUTS, Policy
from minigrad.engine import Tensor
from minigrad.frontend import leaves
from minigrad.ops.random import PrivateDraws
from minigrad.training.steps import Step
from minigrad.transforms.sandbox import Rollback

PLAIN_STEPS = 100  # on batches of one shape, before compiling for it is likely to pay
MOST_COMPILED, MOST_COUNTED = 16, 1000  # shapes
NEVER = -1


class _KeepingCaches(Rollback):
    """Takes back only what is written to Tensors."""

    def on_exit(self, owner: object, undo: Callable[[], object]) -> bool:
        return False


class CompiledWhenItPays(Policy):
    """A step. `counts` has, for each shape of batch, how many have run plain; or NEVER.

    If it `is_asked_for`, the first few shapes are compiled at once, and `mg.jit` says what it has
    to say. Otherwise whatever that would refuse or drop stays plain, in silence.
    """

    def __init__(
        self, step: Callable[..., Any], forward: Step, counts: dict[str, int], is_asked_for: bool
    ) -> None:
        super().__init__()
        self.step, self.forward = step, forward
        self.counts, self.is_asked_for = counts, is_asked_for
        self.cache = Cache(step, not is_asked_for, self)
        self.names: dict[Hashable, str] = {}  # of the shapes that have come since `fit` was called

    def __call__(self, *batch: Any) -> Any:
        shapes = tuple((x.shape, x.dtype) if isinstance(x, Tensor) else None for x in leaves(batch))
        counts, is_first = self.counts, shapes not in self.names
        if is_first:
            if len(self.names) >= MOST_COUNTED or (None in shapes and not self.is_asked_for):
                return self.step(*batch)
            self.names[shapes] = " ".join(f"{x[1].name}{list(x[0])}" for x in shapes if x)
        self.name = name = self.names[shapes]  # for `allows`
        if name not in counts and len(counts) < MOST_COUNTED:
            counts[name] = PLAIN_STEPS if self.is_asked_for and len(counts) < FREE_LAYOUTS else 0
        if (count := counts.get(name, NEVER)) < PLAIN_STEPS:
            is_due = count == PLAIN_STEPS - 1
            is_full = is_due and [*counts.values()].count(PLAIN_STEPS) >= MOST_COMPILED
            if count != NEVER and not is_full:
                counts[name] += 1
            return self.step(*batch)
        if is_first and not self.is_asked_for:  # The model may fill caches, as it had by this step.
            with PrivateDraws(), _KeepingCaches():
                self.forward(*batch)
        refusals = len(self.cache.refusals)
        result = self.cache.call(batch, {})
        if len(self.cache.refusals) > refusals:
            counts[name] = NEVER
        return result

    def allows(self, layout: Hashable, key: Any, calls: int) -> bool:
        """If what the step reads keeps changing, each new program has to be earned again."""
        self.free[False] -= key in self.cache.replays
        if key not in self.cache.replays or self.free[False] >= 0 or self.is_asked_for:
            return True
        del self.cache.replays[key]
        self.counts[self.name] = 0
        return False
