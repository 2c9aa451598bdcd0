"""A staged function gets Tensors for its NumPy arrays. This notices where it could tell."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from itertools import product
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from minigrad.capture.arguments import Arguments
from minigrad.capture.places import UNKNOWN
from minigrad.capture.reach import Reach
from minigrad.engine import ARRAY, AnyOp, Interpreter, Settings, Tensor, context
from minigrad.frontend.source import user_line
from minigrad.ops.index import setitem
from minigrad.ops.views import is_view, viewed

_MEND = "Pass Tensors in place of NumPy arrays"


class ArrayArguments(Interpreter):
    """Tells `differs` why, as soon as the plain function might go another way."""

    def __init__(self, arguments: Arguments, differs: Callable[[str], object]) -> None:
        self.pairs, self.differs = [*arguments.wrapped.values()], differs
        self.given = [tensor for _, tensor in self.pairs]
        # The Tensors that would have been arrays, by id.
        self.arrays = WeakValueDictionary({id(tensor): tensor for tensor in self.given})
        self.unwritten: dict[int, str] = {}  # views that were changed, and the lines that did so
        self.has_set_item = False  # whether the next write completes `x[i] = y`, which is checked

    def apply(self, op: AnyOp, inputs: Sequence[Any], settings: Settings) -> Any:
        result = self.outer.apply(op, inputs, settings)
        tensors = [x for x in inputs if isinstance(x, Tensor)]
        is_copy = context.phase == "uncounted"  # as by `mg.Tensor(x)`
        if tensors and not is_copy and all(id(x) in self.arrays for x in tensors):
            self.arrays.update({id(y): y for y in op.each(result)})
        if op is setitem:  # `x[i] += y` has come round to its second half
            self.unwritten.pop(id(inputs[1]), None)
            self._check_no_views(inputs[0], but=inputs[1])
        return result

    def write(self, tensor: Tensor, **fields: Any) -> None:
        if ARRAY in fields and id(tensor) in self.arrays and context.phase != "uncounted":
            if is_view(tensor):
                self.unwritten[id(tensor)] = str(user_line())
            elif not self.has_set_item:
                self._check_no_views(tensor)
        self.has_set_item = False
        self.outer.write(tensor, **fields)

    def _check_no_views(self, base: Any, but: object = None) -> None:
        self.has_set_item = but is not None
        for x in self.arrays.values() if id(base) in self.arrays else ():
            if x is not but and any(each is base for each in viewed(x)):
                cause = f"it writes to an array of which it holds a view, at {user_line()}"
                self.differs(f"{cause}. {_MEND}")

    def on_type_test(self, x: Any, classes: Any) -> None:
        may_be_array = x is UNKNOWN and self.given and classes in (Tensor, np.ndarray)
        # Plain, a backward rule gets arrays. One that asks for Tensors is ready for both.
        is_in_rule = context.phase == "backward" and isinstance(x, Tensor) and classes is not Tensor
        if may_be_array or is_in_rule or id(x) in self.arrays:
            with suppress(TypeError):
                if issubclass(np.ndarray, classes) == issubclass(Tensor, classes):
                    return
            mend = "A backward rule has to take Tensors too" if is_in_rule else _MEND
            self.differs(f"it asks for the type of an array, at {user_line()}. {mend}")

    def finish(self, stored: Iterable[Tensor], reach: Reach) -> None:
        read = [check for check in reach.checks.values() if type(check.holder) is np.ndarray]
        for (array, tensor), check in product(self.pairs, read):
            is_written = ARRAY in reach.rollback.before.get(tensor, ())
            if np.may_share_memory(array, check.holder) and (is_written or not check.holds()):
                self.differs(f"it writes to {check.path}, which is also an argument")
        for line in self.unwritten.values():
            self.differs(f"it writes through a view of an array, at {line}. {_MEND}")
        for x in stored:
            if any(each is given for each in (x, *viewed(x)) for given in self.given):
                self.differs(f"it stores an array that its caller may refill. {_MEND}")
