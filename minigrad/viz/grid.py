"""A Tensor in a notebook: its values in a grid, tinted by sign and size.

Text keeps the page's colour and tints are translucent, so that any theme will do.
"""

import math
from html import escape
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from minigrad.engine import Spec, Tensor, array_of, record_of, to_host
from minigrad.frontend import leaves
from minigrad.viz import labels

Positions = list[int | None]  # those to show along an axis, with None for the gap

MAX_SIDE = 12  # a longer axis shows its two ends
MAX_CELLS = 300  # a stack of matrices shows only its first few
MAX_MATRICES = 6
POSITIVE, NEGATIVE, NOT_FINITE = "56,139,253", "240,136,62", "248,81,73"
CELL = "padding:2px 7px;text-align:right;border:0;white-space:nowrap"
FAINT = "opacity:.7;font-size:90%"


def tensor_html(tensor: Tensor) -> str:
    if isinstance(array_of(tensor), Spec) or tensor.ndim == 0 or tensor.size == 0:
        return f'<pre style="font-family:monospace">{escape(repr(tensor))}</pre>'
    values = np.atleast_2d(to_host(tensor.data))
    *stack, height, width = values.shape
    rows, columns = _ends(height), _ends(width)
    room = max(1, min(MAX_MATRICES, MAX_CELLS // (len(rows) * len(columns))))
    matrices = {at: _shown(values[at], rows, columns) for at in islice(np.ndindex(*stack), room)}
    scale = max((abs(x) for x in leaves(matrices) if math.isfinite(x)), default=0)

    parts = []
    for index, matrix in matrices.items():
        label = f'<div style="{FAINT}">{list(index)}</div>' if math.prod(stack) > 1 else ""
        parts.append(f"<div>{label}{_grid(matrix, scale)}</div>")
    if hidden := math.prod(stack) - len(matrices):
        parts.append(f'<div style="{FAINT}">… and {hidden:,} more</div>')
    return (
        '<div class="tex2jax_ignore mathjax_ignore" style="font-family:monospace">'
        f'<div style="margin-bottom:3px">{_caption(tensor)}</div>'
        '<div style="display:flex;flex-wrap:wrap;gap:4px 14px;align-items:flex-end">'
        f"{''.join(parts)}</div></div>"
    )


def _caption(tensor: Tensor) -> str:
    facts = [f"{tensor.dtype} {tensor.shape}"]
    if (record := record_of(tensor)) is not None and record.op:
        facts.append(f"from {labels.op_name(record)}")
    if tensor.requires_grad:
        facts.append("requires grad")
    name = labels.printable(type(tensor).__name__ if tensor.name is None else tensor.name)
    return f'<b>{escape(name)}</b> <span style="{FAINT}">{escape(" · ".join(facts))}</span>'


def _ends(n: int) -> Positions:
    return list(range(n)) if n <= MAX_SIDE else [*range(4), None, *range(n - 4, n)]


def _shown(matrix: NDArray[Any], rows: Positions, columns: Positions) -> list[list[Any]]:
    """The numbers at these positions, and None in the gaps."""
    return [[None if i is None or j is None else matrix.item(i, j) for j in columns] for i in rows]


def _grid(rows: list[list[Any]], scale: float) -> str:
    gap, lines = f'<td style="{CELL}">…</td>', ""
    for row in rows:
        cells = (gap if number is None else _cell(number, scale) for number in row)
        lines += f'<tr style="background:none">{"".join(cells)}</tr>'
    return f'<table style="border-collapse:collapse;color:inherit;margin:0">{lines}</table>'


def _cell(number: float, scale: float) -> str:
    if math.isfinite(number):
        tint = NEGATIVE if number < 0 else POSITIVE
        look = f"rgba({tint},{0.04 + 0.46 * (abs(number) / (scale or 1)):.2f})"
    else:
        look = f"rgba({NOT_FINITE},.6);font-weight:bold"
    return f'<td style="{CELL};background:{look}">{labels.numbers(number)}</td>'
