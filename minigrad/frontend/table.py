"""A table of strings that shows as text in a terminal and as HTML in a notebook."""

from collections.abc import Callable, Sequence
from html import escape
from typing import NamedTuple

Row = Sequence[str]


class Table(NamedTuple):
    """The first `labels` columns are set flush left, and the rest, the figures, flush right.

    >>> print(Table(["op", "FLOPs"], [["add", "8"]], total=["total", "8"]).text())
    op     FLOPs
    -----  -----
    add        8
    -----  -----
    total      8
    """

    header: Row
    rows: Sequence[Row]
    labels: int = 1
    total: Row | None = None
    notes: Sequence[str] = ()

    def text(self) -> str:
        total = [] if self.total is None else [self.total]
        widths = [max(map(len, column)) for column in zip(self.header, *self.rows, *total)]
        rule = ["-" * width for width in widths]
        body = [*self.rows, rule] if self.rows and total else self.rows

        def line(row: Row) -> str:
            pads = [str.ljust] * self.labels + [str.rjust] * len(row)
            return "  ".join(pad(cell, n) for pad, cell, n in zip(pads, row, widths)).rstrip()

        return "\n".join([*map(line, [self.header, rule, *body, *total]), *self.notes])

    def html(self) -> str:
        """It sets no colours, so that it takes the notebook's, light or dark."""

        def line(row: Row, tag: str) -> str:
            cells = []
            for column, cell in enumerate(row):
                side = "left" if column < self.labels else "right"
                style = f"text-align:{side};white-space:pre"
                cells.append(f'<{tag} style="{style}">{escape(cell)}</{tag}>')
            return f"<tr>{''.join(cells)}</tr>"

        head = f"<thead>{line(self.header, 'th')}</thead>"
        body = f"<tbody>{''.join(line(row, 'td') for row in self.rows)}</tbody>"
        foot = "" if self.total is None else f"<tfoot>{line(self.total, 'th')}</tfoot>"
        notes = "".join(f"<div><small>{escape(note)}</small></div>" for note in self.notes)
        return f'<table style="font-variant-numeric:tabular-nums">{head}{body}{foot}</table>{notes}'


class Tabular:
    """Shows as its table, in a terminal and in a notebook."""

    _table: Callable[..., Table]

    def __repr__(self) -> str:
        return self._table().text()

    def _repr_html_(self) -> str:
        return self._table().html()
