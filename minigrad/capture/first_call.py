"""A call for which there is no program yet. The function's Python runs once, on stand-ins.

If all that it did can be done again without Python, it is rolled back and becomes a Replay.
Otherwise it stands, and the stand-ins are given their values.
"""

import gc
from collections.abc import Callable, Iterable, Mapping
from contextlib import nullcontext, suppress
from typing import Any, Literal, NamedTuple

import numpy as np

from minigrad._interrupts import uninterrupted
from minigrad.autograd.tensor import Tensor, held_grad, record_of
from minigrad.capture.arguments import PLAIN, Arguments, containers, fingerprint, has_extras
from minigrad.capture.array_arguments import ArrayArguments
from minigrad.capture.checks import MISSING, PLACES, Check, stores_tensors, summary
from minigrad.capture.contents import can_be_undone, rewind
from minigrad.capture.policy import plain_seconds
from minigrad.capture.reach import Finding, Reach
from minigrad.capture.replay import Replay
from minigrad.capture.stage import Redo, Tracer
from minigrad.capture.turns import watch_turn
from minigrad.capture.user_ops import UserOps
from minigrad.capture.watch import Watch
from minigrad.compiler.target import Target
from minigrad.engine import OUTPUT, Evaluator, Record, context, history, override
from minigrad.frontend import Tree, branches, leaves, recovering, tensors_in, user_line
from minigrad.ops.random import PrivateDraws
from minigrad.optim.update import Numbers

DIFFERENTIABLE = (
    "a Tensor that it returns or stores still needs a gradient. Call backward() inside, "
    "or run it under mg.no_grad(), or .detach() that Tensor"
)
# Why there is no Replay: for good; perhaps for a matter of first use, such as an import; or for a
# change that only Python can make again.
Kind = Literal["refusal", "doubt", "change"]


class Outcome(NamedTuple):
    """With a Replay, or with a `result` that is MISSING, the call is yet to be made."""

    replay: Replay | None = None
    result: Tree = MISSING
    reason: str = ""  # why there is no Replay
    kind: Kind = "refusal"


class FirstCall:
    """If it `is_strict`, whatever a Replay would leave out or refuse makes the call a plain one."""

    def __init__(self, fn: Callable[..., Any], given: Arguments, is_strict: bool) -> None:
        self.fn, self.given, self.is_strict = fn, given, is_strict
        self.tracer = Tracer(is_lenient=is_strict, can_start_again=self._can_roll_back)
        self.reach = Reach(self.tracer, self._on_finding)
        self.arrays = ArrayArguments(given, self.tracer.start_again)
        self.user_ops = UserOps(self.tracer, self.reach, self.arrays.given, self._before_forward)
        self.tracer.watch = Watch(self.reach, self._is_staging, self.arrays.on_type_test)
        self.tracer.watch_turn = self._watch_turn  # type: ignore[method-assign]
        self.changes: list[str] = []  # that no check can tell, and no rollback can undo
        self.kind: Kind = "refusal"  # if the Tracer gives up

    def _is_staging(self) -> bool:
        """Not so in the forward of a user's op, which runs at every call anyway."""
        return not (self.tracer.is_settled or isinstance(context.interpreter, Evaluator))

    def _can_roll_back(self) -> bool:
        """Not once it has drawn from an iterator, for one."""
        return not self.changes and all(map(can_be_undone, self.reach.broken().values()))

    def _before_forward(self) -> None:
        """A user's forward can be put off only while the call could still be made again."""
        if self.changes:
            self._give_way(self.changes[0])

    def _give_way(self, change: str) -> None:
        self.kind = "change"
        self.tracer.give_up(f"{change} changed")

    def _watch_turn(self, fn: object) -> Callable[[], bool]:
        def unwatched(function: Callable[[], Any]) -> Any:
            with override(interpreter=self.tracer.outer):
                return function()

        has_changed = unwatched(lambda: watch_turn(fn, self.reach))
        return lambda: bool(self.tracer.is_settled or self.changes or unwatched(has_changed))

    def _on_finding(self, finding: Finding, what: str) -> None:
        if self.tracer.is_settled or (finding == "output" and not self.is_strict):
            return
        if finding == "change" and not self.is_strict:
            change = f"{what}, used at {user_line()},"
            if self.tracer.has_forwards():
                self._give_way(change)
            return self.changes.append(change)
        self.kind = "doubt" if finding == "unknown" else "refusal"
        reason = f"it cannot check {what}, at {user_line()}. Do that outside, and pass the result"
        return self.tracer.give_up(_too_large(what) if finding == "large" else reason)

    @recovering
    def run(self, args: tuple[Any, ...], kwargs: dict[str, Any], target: Target) -> Outcome:
        try:
            outcome = self._conclude(*self._stage(args, kwargs))
            if outcome.replay is not None:
                self._roll_back()
        except BaseException as error:
            if self.tracer.is_settled or (refusal := self._recover(error)) is None:
                raise  # Once settled, it was as good as a plain call.
            return refusal
        finally:
            vars(self.reach).clear()  # It is in a cycle, which would keep all that it met alive.
        if outcome.replay is not None:
            outcome.replay.compile(self.tracer.graph, target)
        return outcome

    def _recover(self, error: BaseException) -> Outcome | None:
        """Undo a staging that has failed. Gives why the call is to be made plain, if it is."""
        self._roll_back()
        if isinstance(error, (Exception, Redo)):
            self._fill_leftovers()
        if isinstance(error, Redo) and not self._can_roll_back():  # It would do some things twice.
            raise error.__cause__ or TypeError(f"jit: {error}.") from None
        if not (self._may_be_due_to_staging(error) and self._can_roll_back()):
            return None
        rewind([check for check in self.reach.checks.values() if check.read is summary])
        if isinstance(error, Exception):
            return Outcome(reason=f"staging it has raised {error!r}", kind="doubt")
        return Outcome(reason=str(error), kind="doubt" if error.__cause__ else self.kind)

    def _may_be_due_to_staging(self, error: BaseException) -> bool:
        """If so, a plain call is tried before the user sees any error."""
        # The function may have missed what a user's forward would have left for it.
        may_pass = self.is_strict or (self.tracer.has_forwards() and error is not self.tracer.error)
        return isinstance(error, Redo) or (isinstance(error, Exception) and may_pass)

    def _stage(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Tree, bool]:
        """The function's result, and whether it has left its arguments' containers as they were."""
        tracer, given = self.tracer, self.given
        inner = given.as_tensors((args, kwargs))
        before = fingerprint(inner)
        for container in containers(inner):
            if isinstance(container, (list, dict)):
                tracer.save_contents(container)
        with uninterrupted():
            tracer.__enter__()
        self.reach.start_from(self.fn, given)
        with self.user_ops, self.arrays if given.wrapped else nullcontext():
            result = tracer.watch.run(lambda: self.fn(*inner[0], **inner[1]))
        tracer.leave()
        if tracer.error is not None and tracer.refusal is None:  # the function has caught it
            raise tracer.error
        is_intact = fingerprint(inner) == before
        if not is_intact and given.wrapped:
            raise TypeError(
                "jit: the function changes a list or a dict that it was given along with NumPy "
                "arrays, of which it has only a copy. Pass Tensors, or return a new one."
            )
        return result, is_intact

    def _conclude(self, result: Tree, is_intact: bool) -> Outcome:
        """Decide whether a program can do what the function has done."""
        tracer, broken = self.tracer, self.reach.broken().values()
        if tracer.refusal is not None:
            return Outcome(None, result, tracer.refusal, self.kind)
        stored = tensors_in([check.now() for check in broken if stores_tensors(check)])
        kept = tensors_in((result, stored, tracer.written_grads()))
        kept_or_shown = kept + self.user_ops.shown_tensors()
        escaped = _escaped_tensors(tracer, kept_or_shown)
        self.arrays.finish(stored, self.reach)
        changes = [c.path for c in broken if not (stores_tensors(c) or _is_switch(c))]
        changes += [*self.changes, *self._other_changes(result, is_intact, kept, escaped)]
        if refusal := self._refusal([*kept, *escaped], changes):
            tracer.give_up(refusal)
            return Outcome(None, result, refusal)
        if changes:
            with override(kernels="numpy"):  # For one call, Numba's are not worth the wait.
                self._give_way(changes[0])
            return Outcome(None, result, f"{changes[0]} changed", "change")
        return Outcome(Replay(self.user_ops, [*broken], kept_or_shown, result))

    def _refusal(self, alive: list[Tensor], changes: list[str]) -> str | None:
        """Why no later call of this kind is worth staging either, if that is so."""
        if _need_gradients((*alive, *self.tracer.before), self.tracer.start):
            return DIFFERENTIABLE
        # The checks run before the program, and again after each forward that has a Scene.
        seconds, times = self.reach.seconds, 1 + len(self.user_ops.forwards.scenes)
        if times * sum(seconds.values()) > plain_seconds(self.tracer.graph):
            return _too_large(max(seconds, key=seconds.__getitem__))
        if changes:  # They may be a matter of first use.
            return changes[0] if self.is_strict else None
        return self.user_ops.refusal()

    def _other_changes(
        self, result: Tree, is_intact: bool, kept: list[Tensor], escaped: list[Tensor]
    ) -> Iterable[str]:
        """What the call has done that a Replay could not, though it broke no check."""
        tracer = self.tracer
        if any(forward.is_altered() for forward in self.user_ops.forwards):
            yield "an object that it hands to an op"
        if not is_intact:
            yield "an argument"
        if escaped:
            yield "a place where it stores a Tensor"
        for place, value in tracer.graph.reads.items():  # set for a step, and since set back
            owner = place.owner
            if isinstance(owner, Numbers) and owner.read() != tracer.arrays[value].tolist():
                yield "a number in a parameter group"
        if not all(_is_bare(tensor) for tensor in kept if id(tensor) in tracer.created):
            yield "a Parameter, or a Tensor with a name or a .grad, that it makes"
        for x in leaves(result):
            if not (isinstance(x, (Tensor, *PLAIN)) or self.reach.is_old(x)):
                yield f"the {type(x).__name__} that it returns"
        for x in containers(result, branches):
            if has_extras(x) or (isinstance(x, Mapping) and type(x) is not dict):
                yield f"the {type(x).__name__} that it returns"

    def _roll_back(self) -> None:
        """Leave Tensors, and all that the checks see, as they were before the call."""
        with uninterrupted():
            self.tracer.leave()
            self.tracer.__exit__()

    def _fill_leftovers(self) -> None:
        """After an error, stand-ins may live on where no check sees them, as in a cache."""
        if self.tracer.stand_ins() and not self.tracer.has_forwards():
            with suppress(Exception), PrivateDraws(), np.errstate(all="ignore"):
                self.tracer.settle(self.tracer.graph.compute(self.tracer.arrays))


def _too_large(path: str) -> str:
    return f"checking {path} at each call would take too long. Pass what it needs as an argument"


def _is_switch(check: Check) -> bool:
    """Whether it has only been turned on or off, as by `model.eval()`."""
    return check.read in PLACES and type(check.value) is type(check.now()) is bool


def _escaped_tensors(tracer: Tracer, kept: list[Tensor]) -> list[Tensor]:
    """The new stand-ins that are alive, though no place that we know holds them."""

    def find() -> list[Tensor]:
        return [x for x in tracer.stand_ins() if x not in known and id(x) in tracer.created]

    known = set(kept)
    if find():
        gc.collect()  # they may be garbage
    return find()


def _is_bare(tensor: Tensor) -> bool:
    return type(tensor) is Tensor and tensor.name is None and held_grad(tensor) is None


def _need_gradients(tensors: Iterable[Tensor], start: int) -> bool:
    """Whether a backward pass from any of them, through ops of this call, would succeed."""
    roots = [r for tensor in tensors if (r := record_of(tensor)) and r.needs and r.order > start]
    spent: set[Record] = set()
    for record in history(roots, Record.needed_parents):
        is_freed = record.is_swept and record.op is not OUTPUT
        if is_freed or not spent.isdisjoint(record.needed_parents()):
            spent.add(record)
    return not spent.issuperset(roots)
