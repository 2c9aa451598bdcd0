"""An optimiser's state as the inputs and outputs of a program."""

from collections.abc import Mapping

from minigrad.autograd.spec import Spec
from minigrad.ops.assemble import concatenate_op
from minigrad.ops.index import getitem
from minigrad.ops.shape import reshape_op
from minigrad.optim.state import Entries, Entry
from minigrad.transforms.graph import Node, Value


class PackedState:
    """The Values that `entries.read` and `entries.write` stand for, the counts being one vector.

    `changes` has what each Entry holds before a call, and after it.
    """

    def __init__(self, entries: Entries, changes: Mapping[Entry, tuple[Value, Value]]) -> None:
        self.entries = entries
        self.inputs, self.outputs = ([changes[x][k] for x in entries.arrays] for k in (0, 1))
        old, new = ([changes[x][k] for x in entries.counts] for k in (0, 1))
        cells = [Value(Spec((1,), count.dtype)) for count in new]
        self.unpacking: list[Node] = []
        self.packing = [Node(reshape_op, [x], {"shape": (1,)}, y, None) for x, y in zip(new, cells)]
        if old:
            before, after = (Value(Spec((len(old),), old[0].dtype)) for _ in range(2))
            for k, count in enumerate(old):
                self.unpacking.append(Node(getitem, [before], {"pattern": (k,)}, count, None))
            joining = {"axis": 0, "edges": tuple(range(len(cells) + 1))}
            self.packing.append(Node(concatenate_op, cells, joining, after, None))
            self.inputs.append(before)
            self.outputs.append(after)
