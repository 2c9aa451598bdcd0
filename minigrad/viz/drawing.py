"""`draw`: the graph behind a tensor, as a picture."""

import os
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from minigrad.costs.recorded import records_of
from minigrad.engine import Record, Tensor
from minigrad.frontend import check_choice, expect_type, read_int
from minigrad.transforms.tape import Tape
from minigrad.viz import dot
from minigrad.viz.graph import arrange, bounded_history

MAX_BOXES = 60
PNG_DPI, SCREEN_DPI = 144, 96
NO_GRAPHVIZ = (
    "Laying out a drawing needs pygraphviz: pip install 'pygraphviz>=2'. "
    'Without it, .dot and .save("graph.dot") give text that any Graphviz viewer can show.'
)


class Drawing:
    """A picture of a graph. It shows in a notebook, and `dot` is its source for Graphviz."""

    def __init__(self, dot: str) -> None:
        self.dot = dot

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write an .svg, .png, .pdf or .dot file."""
        path = Path(path).expanduser()
        kind = path.suffix.lower()[1:]
        check_choice("save", "the suffix", f".{kind}", (".svg", ".png", ".pdf", ".dot"))
        path.write_bytes(self.dot.encode() if kind == "dot" else self._render(kind))

    def _render(self, kind: str) -> bytes:
        if not find_spec("pygraphviz"):
            raise ImportError(NO_GRAPHVIZ)
        import pygraphviz

        graph = pygraphviz.AGraph(string=self.dot)
        if kind == "png":
            graph.graph_attr["dpi"] = str(PNG_DPI)
        return bytes(graph.draw(format=kind, prog="dot"))

    def _repr_png_(self) -> tuple[bytes, dict[str, int]] | None:
        """What JupyterLab shows in an untrusted notebook, where it refuses SVG."""
        if not find_spec("pygraphviz"):
            return None
        png = self._render("png")
        width = int.from_bytes(png[16:20], "big")  # from the PNG's header
        return png, {"width": width * SCREEN_DPI // PNG_DPI}

    def _repr_svg_(self) -> str | None:
        # On None the notebook falls back on `repr`, which says what is missing.
        return self._render("svg").decode() if find_spec("pygraphviz") else None

    def __repr__(self) -> str:
        if not find_spec("pygraphviz"):
            return f"<Drawing. {NO_GRAPHVIZ}>"
        return '<Drawing: show it in a notebook, or .save("graph.svg")>'


def draw(
    y: Tensor | Sequence[Tensor] | Tape,
    *,
    depth: int | None = None,
    direction: str | None = None,
    max_boxes: int = MAX_BOXES,
) -> Drawing:
    """The graph behind `y`, with shapes, FLOPs, and small values and gradients as they are now.

    - `depth`: fold each module this many levels down into one box. By default, modules are folded
      only as far as `max_boxes` demands. If that is not enough, the earliest ops share a box.
    - `direction`: "LR" or "TB". By default short graphs run across the page and long ones down.

    A graph of more than 20,000 records is refused.

    >>> x = mg.Tensor(3.0, requires_grad=True, name="x")
    >>> y = x * x
    >>> y.backward()
    >>> "grad 6" in mg.draw(y).dot
    True
    """
    depth = None if depth is None else read_int("draw", "depth", depth)
    check_choice("draw", "direction", direction, (None, "LR", "TB"))
    max_boxes = read_int("draw", "max_boxes", max_boxes, least=2)
    records = bounded_history("draw", _roots(y))
    return Drawing(dot.write(arrange(records, depth, max_boxes), direction))


def _roots(y: Tensor | Sequence[Tensor] | Tape) -> list[Record]:
    if isinstance(y, Tape):
        roots = [record for record in y if record.phase == "forward"]
    else:
        tensors: Any = y if isinstance(y, (tuple, list)) else [y]
        mend = "To draw a model, call it and draw its output."
        for tensor in tensors:
            expect_type("draw", isinstance(tensor, Tensor), "Tensors or a Tape", tensor, mend)
        roots = records_of("draw", tensors)
    if not roots:
        raise ValueError(f"draw: this {type(y).__name__} is empty, so there is nothing to draw.")
    return roots
