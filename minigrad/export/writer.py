"""Building an ONNX graph. `x.Exp()` adds a node, and gives the Wire that carries its result.

Runtimes have few kernels for small dtypes, so between ops ints are widened to 64 bits, and float16
to float32. Open sizes are computed in the graph, from the shapes of its inputs.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike
from onnx import helper, numpy_helper

import minigrad
from minigrad.engine import Assumption, Expr, Settings, Shape, Shaped, Size, is_open, symbols_in

OPSET, IR_VERSION = 18, 8
MOST_BYTES = 2**31 - 2**24  # Protocol Buffers stop at 2 GiB, and the nodes need some room

_PREDICATES = "Equal Greater GreaterOrEqual IsInf IsNaN Less LessOrEqual"
_POSITIONS = "ArgMax ArgMin NonZero Shape"
_RESULT_DTYPES = dict.fromkeys(_PREDICATES.split(), "?") | dict.fromkeys(_POSITIONS.split(), "i8")
_FLOAT32_ONLY = "Acos Acosh Asin Asinh Atan AveragePool Conv ConvTranspose Erf"
_SIGNED_ONLY = "CumSum Neg Pow ReduceProd ReduceSum Where"
# Where ONNX Runtime has no kernel for a dtype, the one to compute in.
_STAND_INS = {(kind, "float64"): "float32" for kind in _FLOAT32_ONLY.split()}
_STAND_INS |= {(kind, "uint64"): "int64" for kind in _SIGNED_ONLY.split()}
_STAND_INS["CumSum", "float32"] = "float64"  # or it would drift


class CannotWrite(Exception):
    """Says why an op has no ONNX form."""


def _binary(kind: str, reflected: bool = False) -> Callable[[Wire, Any], Wire]:
    return lambda x, y: x.writer.node(kind, y, x) if reflected else x.writer.node(kind, x, y)


@dataclass(frozen=True, eq=False)
class Wire(Shaped):
    """A value of the ONNX graph. Only those that stand for a Graph's Value know their shape."""

    writer: Writer
    name: str
    dtype: np.dtype[Any]
    shape: Shape = ()

    __add__, __radd__ = _binary("Add"), _binary("Add", reflected=True)
    __sub__, __rsub__ = _binary("Sub"), _binary("Sub", reflected=True)
    __mul__, __rmul__ = _binary("Mul"), _binary("Mul", reflected=True)
    __truediv__, __rtruediv__ = _binary("Div"), _binary("Div", reflected=True)
    __lt__, __gt__ = _binary("Less"), _binary("Greater")
    __and__, __or__ = _binary("And"), _binary("Or")

    def __getattr__(self, kind: str) -> Callable[..., Wire]:
        if not kind[0].isupper():
            raise AttributeError(kind)
        return functools.partial(self.writer.node, kind, self)

    def cast(self, dtype: DTypeLike) -> Wire:
        if self.dtype == dtype:
            return self
        (name,) = self.writer.emit("Cast", [self.name], {"to": _element_type(dtype)})
        return Wire(self.writer, name, np.dtype(dtype), self.shape)

    def widened(self) -> Wire:
        return self.cast(widened(self.dtype))

    def numeric(self) -> Wire:
        return self.cast(np.int64) if self.dtype == bool else self

    def reshape(self, shape: Shape) -> Wire:
        if sum(map(is_open, shape)) == 1 and 0 not in shape:  # the runtime can work that one out
            return self.Reshape([-1 if is_open(n) else n for n in shape])
        return self.Reshape(list(shape), allowzero=1)

    def transpose(self, axes: Iterable[int]) -> Wire:
        order = list(axes)
        return self if order == sorted(order) else self.Transpose(perm=order)


def widened(dtype: DTypeLike) -> np.dtype[Any]:
    dtype = np.dtype(dtype)
    if dtype.itemsize > 8:
        raise CannotWrite(f"ONNX has no {dtype}. Use float64")
    if dtype == np.uint64:
        return dtype
    return np.promote_types(dtype, {"b": "?", "f": "f4"}.get(dtype.kind, "i8"))


def _element_type(dtype: DTypeLike) -> int:
    return int(helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


class Writer:
    def __init__(self) -> None:
        self.nodes: list[Any] = []
        self.initializers: list[Any] = []
        self.inputs: list[Any] = []
        self.outputs: list[Any] = []
        self.names: set[str] = set()
        self.used: set[str] = set()  # by some node
        self.made: dict[Any, Any] = {}  # equal nodes and equal small constants are written once
        self.axes: dict[Expr, tuple[Wire, int]] = {}  # where each open size can be read
        self.assumptions: list[Assumption] = []  # the file checks them whenever it runs
        self.checks: dict[str, Wire] = {}  # each gives 0, or fails
        self.bytes = 0

    def unique(self, name: str) -> str:
        numbered = (f"{name}_{number}" for number in itertools.count(len(self.names)))
        name = next(each for each in itertools.chain([name], numbered) if each not in self.names)
        self.names.add(name)
        return name

    def input(self, name: str, spec: Shaped) -> Wire:
        wire = Wire(self, self.unique(name), spec.dtype)
        if spec.dtype.itemsize > 8:
            raise TypeError(f"export_onnx: ONNX has no {spec.dtype}, the dtype of {name!r}.")
        self.inputs.append(_declared(wire.name, spec))
        return self.holding(spec, wire.widened())

    def output(self, name: str, wire: Wire, spec: Shaped) -> None:
        for left, relation, right in dict.fromkeys(self.assumptions):
            always_holds = relation == ">=" and (left - right).expr.is_nonnegative
            # The size of an array that no output needs cannot be read, and so goes unchecked.
            if not always_holds and self.axes.keys() >= set(symbols_in(left, right)):
                gap = self.wire(left - right, np.int64)
                fails = gap < 0 if relation == ">=" else gap.Equal(0).Not()
                self.refuse(fails, f"the model needs {left} {relation} {right}")
        if self.checks:  # A runtime may skip a node that no output depends on.
            wire = wire.Reshape(sum(self.checks.values(), wire.Shape()), allowzero=1)
        self.used.add(result := wire.cast(spec.dtype).name)
        self.nodes.append(helper.make_node("Identity", [result], [name]))
        self.outputs.append(_declared(name, spec))

    def refuse(self, is_bad: Wire, reason: str) -> None:
        """Fail if any is true. ONNX cannot raise, but a runtime refuses a Gather past the end."""
        count = is_bad.numeric().ReduceSum(keepdims=0)
        (name,) = self.emit("Gather", [self.sizes([0]).name, count.name], {}, label=reason)
        self.checks[name] = Wire(self, name, count.dtype)

    def holding(self, spec: Shaped, wire: Wire) -> Wire:
        """`wire`, which is now known to have the shape of `spec`."""
        for axis, n in enumerate(spec.shape):
            if is_open(n):
                self.axes.setdefault(n.expr, (wire, axis))
        return replace(wire, shape=spec.shape)

    def constant(self, value: Any, dtype: DTypeLike | None = None, name: str | None = None) -> Wire:
        with np.errstate(over="ignore"):
            array = np.asarray(value, dtype)
        is_shared = name is None and array.size <= 1024
        key = (array.dtype, array.shape, array.tobytes()) if is_shared else object()
        if key not in self.made:
            self.bytes += array.nbytes
            if self.bytes > MOST_BYTES:
                raise CannotWrite("with it the weights pass 2 GiB, the most that one file holds")
            self.made[key] = self.unique(name or "constant")
            self.initializers.append(numpy_helper.from_array(array, self.made[key]))
        return Wire(self, self.made[key], array.dtype, array.shape)

    def wire(self, x: Any, dtype: DTypeLike) -> Wire:
        """A Wire, a number or an open size, as a Wire of `dtype`."""
        if isinstance(x, Wire):
            return x.cast(dtype)
        return self._computed(x.expr).cast(dtype) if is_open(x) else self.constant(x, dtype)

    def sizes(self, sizes: Iterable[Size]) -> Wire:
        """A vector of int64."""
        sizes = list(sizes)
        if not any(map(is_open, sizes)):
            return self.constant(sizes, np.int64)
        parts = (self.wire(n, np.int64).Unsqueeze([0]) if is_open(n) else [n] for n in sizes)
        return self.node("Concat", *parts, axis=0)

    def node(self, kind: str, *inputs: Any, **attributes: Any) -> Wire:
        """Add a node. A list is a vector of sizes, and a number takes the first Wire's dtype."""
        given = [self.sizes(x) if isinstance(x, list) else x for x in inputs]
        data = given[1:] if kind == "Where" else given
        dtype = next(x.dtype for x in data if isinstance(x, Wire))
        wires = [x if isinstance(x, Wire) else self.wire(x, dtype) for x in given]
        if other := _STAND_INS.get((kind, dtype.name)):
            wires = [x.cast(other) if x.dtype == dtype else x for x in wires]
            return self.node(kind, *wires, **attributes).cast(dtype)
        (name,) = self.emit(kind, [x.name for x in wires], attributes)
        return Wire(self, name, np.dtype(_RESULT_DTYPES.get(kind, dtype)))

    def emit(
        self, kind: str, inputs: list[str], attributes: Settings, outputs: int = 1, label: str = ""
    ) -> list[str]:
        key = helper.make_node(kind, inputs, [], **attributes).SerializeToString()
        if key not in self.made:
            names = self.made[key] = [self.unique(label or kind.lower()) for _ in range(outputs)]
            self.nodes.append(helper.make_node(kind, inputs, names, names[0], **attributes))
            self.used.update(inputs)
        return list(self.made[key])

    def several(self, kind: str, xs: list[Wire], like: Sequence[Shaped], **how: Any) -> list[Wire]:
        """Add a node that has a result like each of these."""
        names = self.emit(kind, [x.name for x in xs], how, len(like))
        return [Wire(self, name, spec.dtype) for name, spec in zip(names, like)]

    def subgraph(self, write: Callable[[], Iterable[Wire]], results: Iterable[Shaped]) -> Any:
        """A graph of the nodes that `write` adds. They see earlier nodes; later ones see none."""
        outer = vars(self).copy()
        self.nodes, self.inputs, self.outputs, self.assumptions, self.checks = [], [], [], [], {}
        self.made, self.axes = self.made.copy(), self.axes.copy()
        for wire, spec in zip([*write()], results):
            self.output(self.unique("result"), wire, spec)
        graph = helper.make_graph(self.nodes, write.__name__, self.inputs, self.outputs)
        vars(self).update(outer, bytes=self.bytes)
        return graph

    def model(self, name: str) -> Any:
        constants = [each for each in self.initializers if each.name in self.used]
        graph = helper.make_graph(self.nodes, name, self.inputs, self.outputs, constants)
        versions = {"ir_version": IR_VERSION, "opset_imports": [helper.make_opsetid("", OPSET)]}
        producer = {"producer_name": "minigrad", "producer_version": minigrad.__version__}
        return helper.make_model(graph, **versions, **producer)

    def _computed(self, n: Expr) -> Wire:
        """A SymPy expression in open sizes: int64 where its parts are whole, else float64."""
        if not n.free_symbols:
            return self.constant(int(n) if n.is_Integer else float(n))
        # From the inputs' sizes if possible: a runtime may give a result where a check should fail.
        if n in self.axes and (n.is_Symbol or not self.axes.keys() >= n.free_symbols):
            wire, axis = self.axes[n]
            return wire.Shape().Gather(axis)
        kind = type(n).__name__
        if kind == "ceiling":
            return self._computed(-n.args[0] // 1).Neg()
        parts = list(map(self._computed, n.args[0].as_numer_denom() if kind == "floor" else n.args))
        if not parts or kind not in _SIZE_RULES:
            raise CannotWrite(f"it needs the size {n}, which no input's shape gives")
        dtype = np.result_type(*(part.dtype for part in parts))
        if kind == "Pow" and not n.exp.is_nonnegative:
            dtype = np.dtype(np.float64)
        first, *rest = (part.cast(dtype) for part in parts)
        return functools.reduce(_SIZE_RULES[kind], rest, first) if rest else first.Abs()


def remainder(x: Wire, y: Wire) -> Wire:
    """With the sign of `y`, as in Python. For floats ONNX has only C's, with the sign of `x`."""
    if x.dtype.kind != "f":
        return x.Mod(y.Equal(0).Where(1, y))  # NumPy gives 0, where a runtime may crash
    rest = x.Mod(y, fmod=1)
    return (rest.Sign() * y.Sign() < 0).Where(rest + y, rest)


def floor_divide(x: Wire, y: Wire) -> Wire:
    if x.dtype.kind != "f":
        return y.Equal(0).Where(0, (x - remainder(x, y)) / y.Equal(0).Where(1, y))
    rest = x.Mod(y, fmod=1)
    quotient = ((x - rest) / y).Round() - (rest.Sign() * y.Sign() < 0).cast(x.dtype)
    return y.Equal(0).Where(x / y, quotient)


_ALIKE = ("Abs", "Add", "Max", "Min", "Mul", "Pow")  # in SymPy and in ONNX
_SIZE_RULES: dict[str, Any] = {kind: _binary(kind) for kind in _ALIKE}
_SIZE_RULES |= {"floor": floor_divide, "Mod": remainder}


def _declared(name: str, spec: Shaped) -> Any:
    """An input or output. Sizes that depend on the data have no name."""

    def size(n: Size) -> int | str | None:
        if not is_open(n):
            return int(n)
        return None if any(symbol.is_Dummy for symbol in symbols_in(n)) else str(n)

    return helper.make_tensor_value_info(name, _element_type(spec.dtype), [*map(size, spec.shape)])
