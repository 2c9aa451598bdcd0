"""Which of `fit`'s steps are compiled.

That follows from counts alone, which a checkpoint keeps. A compiled step rounds differently from a
plain one, so a resumed run has to make the same choices to give the same bits.
"""

from contextlib import suppress
from functools import lru_cache, partial
from typing import Any

from minigrad.capture.cache import Cache, Key
from minigrad.capture.policy import FREE_LAYOUTS, FREE_RESTAGINGS
from minigrad.engine import Tensor
from minigrad.frontend import leaves
from minigrad.training.steps import Step

PLAIN_STEPS = 100  # on batches of one shape, before compiling for it is likely to pay;
STEPS_AFTER_CHANGES = 1000  # and between compiles, if what the step reads keeps changing
MOST_COMPILED, MOST_COUNTED = 16, 1000  # shapes
NEVER = -1


@lru_cache(MOST_COUNTED)
def _name(shapes: tuple[Any, ...]) -> str:
    return " ".join(f"{dtype.name}{list(shape)}" for shape, dtype in filter(None, shapes))


class CompiledWhenItPays:
    """A `step`, whose `forward` is the part that runs the model.

    If it `is_asked_for`, the first few shapes are compiled at once, and `mg.jit` says what it has
    to say. Otherwise whatever that would refuse or drop stays plain, in silence.
    """

    def __init__(self, step: Any, forward: Step, waits: dict[str, int], is_asked_for: bool) -> None:
        self.step, self.forward, self.is_asked_for = step, forward, is_asked_for
        self.waits = waits  # for each shape of batch, how many are yet to run plain; or NEVER
        self.cache, self.changes = Cache(step, not is_asked_for, self._may_stage), 0
        self.cache.undoes_errors = False  # A plain step does not, and `fit` may go on after one.
        self.seen = set[str]()  # the shapes for which the model has run since `fit` was called

    def __call__(self, *batch: Any) -> Any:
        shapes = tuple((x.shape, x.dtype) if isinstance(x, Tensor) else None for x in leaves(batch))
        waits, name = self.waits, _name(shapes)
        if name not in waits and len(waits) < MOST_COUNTED:
            self.seen.add(name)
            waits[name] = 0 if self.is_asked_for and len(waits) < FREE_LAYOUTS else PLAIN_STEPS
        if waits.get(name, NEVER) == NEVER or (None in shapes and not self.is_asked_for):
            return self.step(*batch)
        self.name, is_first = name, name not in self.seen
        self.seen.add(name)
        if waits[name]:
            if waits[name] > 1 or [*waits.values()].count(0) < MOST_COMPILED:
                waits[name] -= 1
            return self.step(*batch)
        if is_first:  # in a resumed run. The model may fill caches, as it had by this step.
            from minigrad.capture.dry_run import Irreversible, dry_run, fill_caches  # a slow import

            with suppress(Exception, Irreversible):
                run = partial(fill_caches, partial(self.forward, *batch))
                dry_run(run, (self.forward, *batch), may_print=self.is_asked_for)
        refusals = len(self.cache.refusals)
        result = self.cache.call(batch, {})
        if len(self.cache.refusals) > refusals:
            waits[name] = NEVER
        return result

    def _may_stage(self, key: Key) -> bool:
        """After the first few changes to what the step reads, each program has to be earned."""
        self.changes += (is_change := key in self.cache.replays)
        if not is_change or self.changes <= FREE_RESTAGINGS or self.is_asked_for:
            return True
        del self.cache.replays[key]
        self.waits[self.name] = STEPS_AFTER_CHANGES
        return False
