"""Graph: all that a function does, as a list of op calls. Costs, `jit` and export read it."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from minigrad.autograd.device import device_of, is_array, to_device, to_host
from minigrad.autograd.spec import Assumption, Shape, Shaped, Spec
from minigrad.autograd.tensor import off_tape
from minigrad.engine import AnyOp, Price, Record, Settings, Tensor, array_of, as_tensor, assign
from minigrad.frontend import Tree, leaves, map_leaves, with_leaves


class Value(Spec):
    """An array of a Graph, told from others by identity. A constant's values are `known`."""

    def __init__(self, like: Shaped | NDArray[Any]) -> None:
        self.shape, self.dtype, self.device = like.shape, like.dtype, device_of(like)
        self.known = to_host(like) if is_array(like) else getattr(like, "known", None)

    def read(self) -> NDArray[Any]:
        return super().read() if self.known is None else self.known

    __eq__, __hash__ = object.__eq__, object.__hash__


class Node(NamedTuple):
    """One op call. Its inputs are Values, Python numbers or None."""

    op: AnyOp
    inputs: list[Any]
    settings: Settings
    out: Any  # a Value, or a tuple of them
    saved: Any
    module: str = ""
    phase: str = "forward"
    shown: list[Value] | None = None  # if it may get at Tensors: the outputs that must be ready

    def price(self) -> Price:
        return self.op.price(self.out, self.inputs, self.settings)


class Place(NamedTuple):
    """Where an array lives between calls: in a Tensor, or in the `.grad` that it has by then."""

    owner: Tensor
    in_grad: bool = False

    @property
    def tensor(self) -> Any:
        return self.owner.grad if self.in_grad else self.owner


@dataclass
class Graph:
    """From `inputs`, `constants` and `reads`, the `nodes` compute `outputs` and new state."""

    inputs: list[Value] = field(default_factory=list)
    constants: list[Value] = field(default_factory=list)
    reads: dict[Place, Value] = field(default_factory=dict)
    nodes: list[Node] = field(default_factory=list)
    outputs: Tree = None
    writes: dict[Place, Value] = field(default_factory=dict)
    new_grads: dict[Tensor, Value | None] = field(default_factory=dict)  # set after the writes
    assumptions: list[Assumption] = field(default_factory=list)
    refused: list[Value] = field(default_factory=list)  # bools, none of which may be true
    branches: list[str] = field(default_factory=list)  # where Python's path depends on an open size
    unpriced: list[str] = field(default_factory=list)  # work that no node accounts for
    module_outputs: dict[str, list[list[Shape]]] = field(default_factory=dict)  # for each call
    # Of a traced backward pass: where it starts, and the node at which each call's rules begin.
    roots: list[Record] = field(default_factory=list)
    recalls: list[tuple[int, Record]] = field(default_factory=list)

    def counted(self) -> list[Node]:
        """The nodes that a Cost shows."""
        return [node for node in self.nodes if node.phase != "uncounted"]

    def compute(self, given: dict[Value, Any]) -> dict[Value, Any]:
        """The array of every Value, op by op, from those of the inputs and reads."""
        arrays = {value: to_device(value.known, value.device) for value in self.constants} | given
        for node in self.nodes:
            inputs = [arrays[x] if isinstance(x, Value) else x for x in node.inputs]
            with np.errstate(all=None if node.phase == "forward" else "ignore"):
                results = node.op.run(inputs, node.settings)
            map_leaves(arrays.__setitem__, (node.out, node.saved), results)
        return arrays

    def run(self, *inputs: Any) -> Tree:
        """Do what the function would, on arrays or Tensors for its `inputs`."""
        given = dict(zip(self.inputs, (array_of(as_tensor(x)) for x in inputs), strict=True))
        arrays = self.compute(given | {v: array_of(at.tensor) for at, v in self.reads.items()})
        for place, value in self.writes.items():
            assign(place.tensor, arrays[value])
        for tensor, grad in self.new_grads.items():
            tensor.grad = None if grad is None else arrays[grad]
        results = (off_tape(arrays[y]) if isinstance(y, Value) else y for y in leaves(self.outputs))
        return with_leaves(self.outputs, results)


def values_in(tree: Tree) -> list[Value]:
    return [leaf for leaf in leaves(tree) if isinstance(leaf, Value)]
