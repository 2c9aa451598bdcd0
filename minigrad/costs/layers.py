"""A model's summary: one row for each layer."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple, cast

from minigrad.costs.memory import bytes_of, enclosing
from minigrad.costs.standins import Run, runs
from minigrad.costs.totals import Cost
from minigrad.engine import Shape, Tensor, spec_of
from minigrad.frontend import expect_type, read_int, recovering
from minigrad.frontend.table import Table, Tabular
from minigrad.transforms.sandbox import Rollback

HEADER = ("layer", "type", "output shape", "parameters", "MACs", "FLOPs")


class Layer(NamedTuple):
    """One module. Its figures include those of the modules inside it, and all of its calls."""

    name: str
    kind: str
    output: str
    parameters: int
    macs: int
    flops: int


class Summary(Tabular):
    """What `mg.summary` returns: a table, with its `layers`, `parameters` and `cost`."""

    def __init__(self, layers: list[Layer], total: Layer, cost: Cost, notes: list[str]) -> None:
        self.layers, self.parameters, self.cost = layers, total.parameters, cost
        rows = [_cells(layer) for layer in layers]
        self._table = partial(Table, HEADER, rows, labels=3, total=_cells(total), notes=notes)


@recovering
def summary(model: Callable[..., Any], *specs: object, depth: int | None = None) -> Summary:
    """A table of each layer's output shape, parameters, MACs and FLOPs, from shapes alone.

    It ends with the memory that the model needs. `depth=1` lists only the outermost layers.

    >>> from minigrad import nn
    >>> mg.summary(nn.Sequential(nn.Linear(3, 4), nn.ReLU()), mg.Spec((2, 3)))
    layer  type        output shape  parameters  MACs  FLOPs
    -----  ----------  ------------  ----------  ----  -----
    0      Linear      (2, 4)                16    24     56
    1      ReLU        (2, 4)                 0     0      8
    -----  ----------  ------------  ----------  ----  -----
    total  Sequential  (2, 4)                16    24     64
    Trainable parameters: 16.
    FLOPs: floating-point operations. MACs: multiply-adds, of 2 FLOPs each.
    Memory of the parameters: 64 bytes.
    Beyond that, at the peak of inference: 64 bytes.
    Or at the peak of a forward and backward pass: 128 bytes.
    """
    is_module = hasattr(model, "named_modules")
    expect_type("summary", is_module, "a Module", model, "For a function use mg.estimate.")
    depth = None if depth is None else read_int("summary", "depth", depth, least=0)
    run, training, remarks = _forward_and_both(model, specs)
    modules = dict(cast(Any, model).named_modules(remove_duplicate=False))

    def layer(name: str, label: str, cost: Cost | None) -> Layer:
        module = modules.get(name)
        kind = "" if module is None else type(module).__name__
        macs, flops = (cost.macs, cost.flops) if cost else (0, 0)
        return Layer(label, kind, _output(run, name), _count(_parameters(module)), macs, flops)

    with_parameters = [name for name, each in modules[""].named_modules() if _parameters(each)]
    names = _as_tree([*run.outputs, *with_parameters])
    shown = [name for name in names if depth is None or name.count(".") < depth]
    layers = [layer(name, name, run.cost.by_module.get(name)) for name in shown]
    listed = {p for name in names for p in _parameters(modules.get(name))}
    unlisted = _count(p for p in _parameters(model) if p not in listed)
    own = run.cost.by_module.get("", Cost(()))
    if layers and (own.flops or unlisted):
        layers.append(Layer("(other ops)", "", "", unlisted, own.macs, own.flops))
    trainable = _count(p for p in _parameters(model) if p.requires_grad)
    buffers = bytes_of(map(spec_of, modules[""].buffers()))
    notes = [
        f"Trainable parameters: {trainable:,}.",
        *run.cost._remarks(),
        *remarks,
        *([f"Memory of the buffers: {_in_words(buffers)}."] if buffers else []),
        f"Memory of the parameters: {_in_words(bytes_of(map(spec_of, _parameters(model))))}.",
        f"Beyond that, at the peak of inference: {_peak(run.cost)}.",
        f"Or at the peak of a forward and backward pass: {training}.",
    ]
    return Summary(layers, layer("", "total", run.cost), run.cost, notes)


def _forward_and_both(model: Any, specs: Sequence[object]) -> tuple[Run, str, list[str]]:
    """The forward run, the peak of both passes in words, and any remarks."""
    try:
        run = runs("summary", model, specs, "forward")[0]
    except ValueError as error:
        norms = [m for m in model.modules() if m.training and hasattr(m, "running_mean")]
        if not norms or "more than one value per channel" not in str(error):
            raise
        with Rollback():
            for norm in norms:
                norm.training = False
            run, training, remarks = _forward_and_both(model, specs)
        return run, training, [*remarks, "On one example, batch norm is counted in eval mode."]
    try:
        both = runs("summary", model, specs, "both")[0].cost
    except (NotImplementedError, RuntimeError, TypeError, ValueError) as error:
        return run, f"unknown ({error})", []  # the table of the forward pass still stands
    doubts = [f"Inaccurate: {note}." for note in both.notes if note not in run.cost.notes]
    return run, _peak(both), doubts


def _peak(cost: Cost) -> str:
    return f"{'at least ' if cost._sizes else ''}{_in_words(cost.peak_bytes)}"


def _in_words(count: int) -> str:
    unit, size = ("GB", 1e9) if count >= 1e9 else ("MB", 1e6)
    return f"{count:,} bytes" + (f" ({count / size:,.1f} {unit})" if count >= size else "")


def _parameters(module: Any) -> list[Tensor]:
    return [] if module is None else list(module.parameters())


def _count(parameters: Iterable[Tensor]) -> int:
    return sum(parameter.size for parameter in parameters)


def _as_tree(names: list[str]) -> list[str]:
    """Each module before those inside it, and siblings in the order in which they first came."""
    paths = dict.fromkeys(path for name in names if name for path in enclosing(name))
    place = {path: index for index, path in enumerate(paths)}
    return sorted(paths, key=lambda path: [place[outer] for outer in enclosing(path)])


def _output(run: Run, name: str) -> str:
    def words(shape: Shape) -> str:
        listed = ", ".join("?" if n is None else str(n) for n in map(run.public, shape))
        return f"({listed},)" if len(shape) == 1 else f"({listed})"

    calls = run.outputs.get(name, [])
    shapes = ", ".join(map(words, calls[-1])) if calls else ""
    return f"{shapes}, {len(calls)} calls" if len(calls) > 1 else shapes


def _cells(layer: Layer) -> list[str]:
    indent = "  " * layer.name.count(".")
    counts = (layer.parameters, layer.macs, layer.flops)
    return [indent + layer.name, layer.kind, layer.output, *(f"{count:,}" for count in counts)]
