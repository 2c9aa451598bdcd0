"""Handing a program's outputs to the Tensors and places that the function would have given them."""

from collections.abc import Callable, Mapping
from typing import Any

from minigrad.autograd.tensor import REQUIRES_GRAD, UNRECORDED, is_off_tape
from minigrad.capture.arguments import containers
from minigrad.capture.checks import Check
from minigrad.capture.stage import Tracer
from minigrad.engine import ARRAY, GRAD, RECORD, AnyOp, Field, Op, Record, Spec, Tensor
from minigrad.frontend.tree import Tree, branches, leaves, map_leaves, tensors_in, with_leaves
from minigrad.transforms.graph import Value

# A result has no history. One that was swept gets a freed record, so that a second sweep raises.
_JITTED: AnyOp = Op(lambda x: x, "jit", counted=False)
_UNKNOWN_INPUT = Record(Spec(()))
Made = Mapping[int, Tensor] | None


def _swept(array: Any) -> Record:
    return Record(array, _JITTED, [_UNKNOWN_INPUT], [0])


class Commit:
    """Writes `commit(table, new)`, of a call's Tensors and the program's outputs.

    It is straight lines of Python, which take half as long as loops over tables.
    Its methods take the staged Tensors, whose places in the table are `rows`. Ctrl-C may cut the
    function short, so it must be right to run it again. Several that are to make the same Tensors
    take those from `made`, by the ids of the staged ones.
    """

    def __init__(self, rows: Mapping[Tensor, int], length: int, made: Made) -> None:
        variables = ", ".join(f"t{row}" for row in range(length))
        self.rows, self.lines = rows, ["def commit(table, new):", f"[{variables}] = table"]
        self.names: dict[str, Any] = {"blank": object.__new__, "Tensor": Tensor, "made": made}

    def name(self, value: Any) -> str:
        """What its source may call `value` by."""
        self.names[name := f"x{len(self.names)}"] = value
        return name

    def repeat_writes(
        self, tracer: Tracer, written: list[Tensor], made: list[Tensor], places: list[Check]
    ) -> list[Value]:
        """Gives what `new` is to start with. The rows of `made` lie past the table's `length`."""
        new = "blank(Tensor)" if self.names["made"] is None else "made[{}]"
        self.lines += (f"{self.source(x)} = {new.format(id(x))}" for x in made)
        for k, tensor in enumerate((*written, *made)):
            self.set(tensor, ARRAY, f"new[{k}]")
            if k >= len(written) or RECORD in tracer.before[tensor]:
                self.copy_tape_state(tensor, is_new=k >= len(written))
        for owner, grad in tracer.written_grads().items():
            self.set(owner, GRAD, self.source(grad))
        self.lines += (f"{self.name(x.put)}({self.source(x.now())})" for x in places)
        return [tracer.read(tensor, ARRAY) for tensor in (*written, *made)]

    def copy_tape_state(self, tensor: Tensor, is_new: bool = False) -> None:
        """Give it all that the staged one has besides its array."""
        is_computed = is_off_tape(tensor) or not tensor.is_leaf
        self.set(tensor, UNRECORDED, repr("jitted call" if is_computed else None))
        if tensor.requires_grad or not (is_new and tensor.is_leaf):
            swept = f"{self.name(_swept)}({self.source(tensor)}.{ARRAY})"
            self.set(tensor, REQUIRES_GRAD, repr(tensor.requires_grad))
            self.set(tensor, RECORD, "None" if tensor.is_leaf else swept)

    def set(self, tensor: Tensor, field: Field, expression: str) -> None:
        """A program runs with no interpreter entered, so there is none to tell of the write."""
        self.lines.append(f"{self.source(tensor)}.{field} = {expression}")

    def pass_outputs(self, receiver: Callable[[Any], object], start: int, stop: int) -> None:
        self.lines.append(f"{self.name(receiver)}(new[{start}:{stop}])")

    def returning(self, result: Tree) -> Callable[[list[Any], list[Any]], Tree]:
        source = "\n    ".join([*self.lines, f"return {self.source(result)}"])
        exec(compile(source, "<minigrad jit>", "exec"), self.names)
        return self.names.pop("commit")  # type: ignore[no-any-return]

    def source(self, tree: Tree) -> str:
        """An expression for `tree`, with a call's own Tensors in place of the staged ones."""
        if isinstance(tree, Tensor):
            return f"t{self.rows[tree]}"
        if type(tree) in (tuple, list):
            items = "".join(f"{self.source(x)}, " for x in tree)
            return f"({items})" if type(tree) is tuple else f"[{items}]"
        if not tensors_in(tree) and all(isinstance(x, tuple) for x in containers(tree, branches)):
            return self.name(tree)
        parts = (self.source(x) if isinstance(x, Tensor) else self.name(x) for x in leaves(tree))
        template = map_leaves(lambda _: 0, tree)  # which keeps no staged Tensor alive
        return f"{self.name(with_leaves)}({self.name(template)}, [{', '.join(parts)}])"
