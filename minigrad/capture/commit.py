"""Handing a program's outputs to the Tensors and places that the function would have given them."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from minigrad.autograd.op import AnyOp, Op
from minigrad.autograd.record import Record
from minigrad.autograd.spec import Spec
from minigrad.autograd.tensor import Tensor
from minigrad.capture.script import Script
from minigrad.frontend.tree import Tree, map_leaves

# A result has no past. One that was swept gets this much, so that it cannot be swept again.
_JITTED: AnyOp = Op(lambda x: x, "jit", counted=False)
_UNSEEN = Record(Spec(()))


def finish(tensor: Tensor, array: Any) -> None:
    """Turn a stand-in into what a later call would give in its place."""
    tensor._array, tensor._unrecorded = array, _unrecorded(tensor)
    tensor._record = None if tensor.is_leaf else _swept(array)


def _unrecorded(tensor: Tensor) -> str | None:
    return "jitted call" if tensor._unrecorded is not None or not tensor.is_leaf else None


def _swept(array: Any) -> Record:
    return Record(array, _JITTED, [_UNSEEN], [0])


class Commit(Script):
    """Writes `commit(table, new)`, of a call's Tensors and the program's outputs.

    Its methods take the staged Tensors, whose places in the table are `rows`. Ctrl-C may cut the
    function short, so it must be right to run it again.
    """

    def __init__(self, rows: Mapping[Tensor, int]) -> None:
        super().__init__()
        self.rows, self.lines = rows, ["table = table.copy()"]

    def make(self, tensor: Tensor, output: int) -> None:
        """The next row of the table: a new Tensor."""
        self.lines.append(f"table.append({self.name(object.__new__)}({self.name(Tensor)}))")
        self.write(tensor, output)
        self.describe(tensor, is_new=True)

    def write(self, tensor: Tensor, output: int) -> None:
        self.lines.append(f"{self.source(tensor)}._array = new[{output}]")

    def describe(self, tensor: Tensor, is_new: bool = False) -> None:
        """Give it all that the staged one has besides its array, as `finish` does."""
        it = self.source(tensor)
        self.lines.append(f"{it}._unrecorded = {_unrecorded(tensor)!r}")
        if tensor.requires_grad or not (is_new and tensor.is_leaf):
            record = None if tensor.is_leaf else f"{self.name(_swept)}({it}._array)"
            self.lines.append(f"{it}._requires_grad = {tensor.requires_grad}")
            self.lines.append(f"{it}._record = {record}")

    def set_grad(self, owner: Tensor, grad: Tensor | None) -> None:
        self.lines.append(f"{self.source(owner)}._grad = {self.source(grad)}")

    def pass_outputs(self, receiver: Callable[[Any], object], start: int, stop: int) -> None:
        self.lines.append(f"{self.name(receiver)}(new[{start}:{stop}])")

    def pass_tree(self, receiver: Callable[[Any], object], tree: Tree) -> None:
        self.lines.append(f"{self.name(receiver)}({self.source(tree)})")

    def returning(self, result: Tree) -> Callable[[list[Any], list[Any]], Tree]:
        return self.function("table, new", [*self.lines, f"return {self.source(result)}"])

    def source(self, tree: Tree) -> str:
        """An expression for `tree`, with a call's own Tensors in place of the staged ones."""
        if isinstance(tree, Tensor):
            return f"table[{self.rows[tree]}]"
        if tree is None or type(tree) is bool:
            return repr(tree)
        blank = map_leaves(lambda x: _Row(self.rows[x]) if isinstance(x, Tensor) else x, tree)
        return f"{self.name(_filled)}({self.name(blank)}, table)"


class _Row:
    """Stands, in a nested result, for the Tensor at this place in the table."""

    def __init__(self, index: int) -> None:
        self.index = index


def _filled(tree: Tree, table: list[Any]) -> Tree:
    return map_leaves(lambda x: table[x.index] if type(x) is _Row else x, tree)
