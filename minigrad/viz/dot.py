"""Boxes as DOT, the text that Graphviz lays out.

Each box is an opaque card, joined by mid-grey arrows on no background, so that one picture reads
on a light page and on a dark one.
"""

from collections.abc import Collection, Mapping
from html import escape
from textwrap import wrap
from typing import Any, NamedTuple

from minigrad.engine import Record, Size, is_open
from minigrad.viz import labels
from minigrad.viz.graph import EARLIER, Arrow, Box, arrows_between, is_parameter, live_tensor

INK, FAINT, LINE, GRADIENT = "#1f2328", "#57606a", "#8b949e", "#7038d1"
PLAIN, LEAF, CONSTANT = "#ffffff", "#ddf0ff", "#eceff2"
WARM, HOT, COSTLY, ACTIVE = "#fff3d6", "#ffd29d", "#d9730d", "#9660f0"
MAX_COLUMNS = 7  # a longer chain runs down the page, not across it
MAX_LINE = 32  # characters of a value
PAGE_WIDTH = 8.6  # inches, to which a chain across the page is shrunk


class SweepState(NamedTuple):
    """A moment of a backward sweep: the gradients so far, and who is sending to whom."""

    names: Mapping[Record, str]
    grads: Mapping[Record, str]
    sender: Record
    receivers: Collection[Record]


def write(boxes: list[Box], direction: str | None, moment: SweepState | None = None) -> str:
    arrows = arrows_between(boxes, lambda record, index: _arrow_style(record, index, moment))
    layout = f"rankdir={direction or 'TB'}"
    if direction is None and _longest_chain(boxes, arrows) <= MAX_COLUMNS:
        layout = f'rankdir=LR, size="{PAGE_WIDTH},1000"'
    prices = {box: [record.price() for record in box.records] for box in boxes}
    flops = {box: sum(price.flops for price in prices[box]) for box in boxes}
    shares = _expensive_boxes(flops)
    needed = {p for box in boxes for record in box.records for p in record.needed_parents()}
    ids = {box: f"n{i}" for i, box in enumerate(boxes)}

    lines = [
        "digraph tape {",
        f'  graph [{layout}, bgcolor="transparent", nodesep=0.2, ranksep=0.3, pad=0.1]',
        "  graph [nslimit=5]",  # or Graphviz may polish a tangled layout for minutes
        '  node [shape=box, style="rounded,filled", margin="0.1,0.06", width=0, height=0,',
        f'        fontname="Helvetica", fontsize=10, fontcolor="{INK}", color="{LINE}"]',
        f'  edge [color="{LINE}", arrowsize=0.6, penwidth=1.2]',
    ]
    for box in boxes:
        cost = labels.count(flops[box], "FLOP")
        if any(price.doubt for price in prices[box]):
            cost = f"{cost} (inaccurate)" if flops[box] else "FLOPs unknown"
        if box in shares:
            cost += f" · {shares[box]:.0%}"
        style = _style(box, shares, box.result in needed, moment)
        card = _label(box, cost, box in shares, moment)
        lines.append(f"  {ids[box]} [{style}, label=<{card}>]")
    lines += [f"  {ids[a]} -> {ids[b]}{style}" for a, b, style in arrows]
    return "\n".join([*lines, "}\n"])


def _arrow_style(record: Record, index: int, moment: SweepState | None) -> str:
    """Dashed if no gradient can come back from `record` to this input."""
    if moment and record is moment.sender and record.parents[index] in moment.receivers:
        return f' [color="{ACTIVE}", penwidth=2.4, dir=back]'
    return "" if index in record.needs else " [style=dashed]"


def _longest_chain(boxes: list[Box], arrows: list[Arrow]) -> int:
    length = dict.fromkeys(boxes, 1)
    for source, target, _ in arrows:
        length[target] = max(length[target], length[source] + 1)
    return max(length.values())


def _expensive_boxes(flops: dict[Box, Size]) -> dict[Box, float]:
    """The boxes that do twice the average work, or most of it, with their shares of the whole."""
    work = {box: n for box, n in flops.items() if box.result.op}
    total = sum(work.values())
    if len(work) < 2 or is_open(total) or not total:
        return {}
    shares = {box: float(n / total) for box, n in work.items()}
    return {box: share for box, share in shares.items() if share >= min(2 / len(work), 2 / 3)}


def _style(box: Box, shares: dict[Box, float], needed: bool, moment: SweepState | None) -> str:
    fill, outline = PLAIN, ""
    if box.result.op is None:
        tensor = live_tensor(box.result)
        fill = LEAF if needed or (tensor is not None and tensor.requires_grad) else CONSTANT
    if box in shares:
        fill = HOT if 2 * shares[box] >= max(shares.values()) else WARM
        outline = f', color="{COSTLY}", penwidth=1.6'
    if moment and moment.sender in box.records:
        outline = f', color="{ACTIVE}", penwidth=2.8'
    return f'fillcolor="{fill}"{outline}'


def _label(box: Box, cost: str, costly: bool, moment: SweepState | None) -> str:
    record = box.result
    name = moment.names[record] if moment else labels.name_of(record)
    rows = [_text(_heading(box, name), INK, size=11, bold=True)]
    rows += [_text(line, FAINT, size=9) for line in _details(box)]

    value, grad = _previews(record)
    if value is not None:
        rows += _wrapped(labels.numbers(value), INK)
    gradient = moment.grads.get(record) if moment else grad is not None and labels.numbers(grad)
    if gradient:
        rows += _wrapped(f"grad {gradient}", GRADIENT)
    if record.op:
        rows.append(_text(cost, INK if costly else FAINT, size=9, bold=costly))
    cells = "".join(f'<tr><td align="left">{row}</td></tr>' for row in rows)
    return f'<table border="0" cellspacing="0" cellpadding="1">{cells}</table>'


def _previews(record: Record) -> tuple[Any, Any]:
    """The value and the gradient, if they are small. A leaf's record outlives its updates."""
    tensor = live_tensor(record)
    if tensor is None:
        return record.value, record.grad
    return labels.preview(tensor), labels.preview(tensor.grad)


def _heading(box: Box, name: str) -> str:
    record = box.result
    if box.fold == EARLIER:
        return labels.count(len({*box.records, *box.leaves}), "earlier record")
    if box.fold is not None:
        return labels.printable(f"layer {box.fold}" if box.fold[0].isdigit() else box.fold)
    if record.op is None:
        return name or ("parameter" if is_parameter(record) else "leaf")
    # An input that is not a Tensor has no box of its own, so it is shown in the call.
    constants = (p is None and spec is not None for p, spec in zip(record.parents, record.inputs))
    op = labels.call(record, lambda _: "·") if any(constants) else labels.op_name(record)
    return f"{name} = {op}" if name else op


def _details(box: Box) -> list[str]:
    details = []
    if box.fold:
        ops = list(map(labels.op_name, box.records))
        details.append(", ".join(ops) if len(ops) <= 3 else labels.count(len(ops), "op"))
    elif box.fold is None and box.result.module and (box.result.op or is_parameter(box.result)):
        details.append(f"in {labels.printable(box.result.module)}")
    details.append(labels.spec(box.result))
    if weights := sum(leaf.size for leaf in box.leaves if is_parameter(leaf)):
        details.append(labels.count(weights, "parameter"))
    return details


def _wrapped(text: str, colour: str) -> list[str]:
    return [_text(line, colour) for line in wrap(text, MAX_LINE, break_on_hyphens=False)]


def _text(text: str, colour: str, size: int = 10, bold: bool = False) -> str:
    # Graphviz would expand \N to the node's id.
    safe = escape(text, quote=False).replace("\\", "\\\\")
    safe = f"<b>{safe}</b>" if bold else safe
    return f'<font color="{colour}" point-size="{size}">{safe}</font>'
