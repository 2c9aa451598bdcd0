"""A tape as a table, one row per record."""

from collections.abc import Callable, Sequence
from html import escape
from typing import TypeVar

from minigrad.autograd.registry import implements
from minigrad.autograd.tape import Record, Tape
from minigrad.viz import labels

MAX_ROWS = 60  # a longer table shows its two ends
Item = TypeVar("Item")


class Table:
    def __init__(self, header, rows, left):
        self.header, self.rows, self.left = header, rows, left

    def text(self):
        return "\n".join("  ".join(row) for row in [self.header, *self.rows])

    def html(self):
        return f"<pre>{escape(self.text())}</pre>"


def abridge(
    items: Sequence[Item], rows: Callable[[Item], list[list[str]]], width: int
) -> list[list[str]]:
    """The rows of each item or, if there are too many, of the first and last few."""
    if len(items) <= MAX_ROWS:
        return [row for item in items for row in rows(item)]
    end = MAX_ROWS // 4
    gap = ["…", f"{len(items) - 2 * end:,} more", *[""] * (width - 2)]
    return [*abridge(items[:end], rows, width), gap, *abridge(items[-end:], rows, width)]


def _table(tape: Tape) -> Table:
    positions = {record: i for i, record in enumerate(tape)}

    def operand(record: Record) -> str:
        return labels.name_of(record) or (f"#{positions[record]}" if record in positions else "·")

    def row(record: Record) -> list[list[str]]:
        name, call = labels.name_of(record), labels.call(record, operand)
        price = record.price()
        cells = {
            "#": str(positions[record]),
            "op": f"{name} = {call}" if name else call,
            "module": labels.printable(record.module),
            "phase": record.phase,
            "shape": f"{record.spec.dtype} {record.spec.shape}",
            "value": "" if record.value is None else labels.numbers(record.value),
            "FLOPs": labels.count(price.flops) + ("?" if price.doubt else ""),
        }
        return [[cells[column] for column in header]]

    unused = {
        "module": not any(record.module for record in tape),
        "phase": all(record.phase == "forward" for record in tape),
        "value": all(record.value is None for record in tape),
    }
    header = [
        c for c in ("#", "op", "module", "phase", "shape", "value", "FLOPs") if not unused.get(c)
    ]
    return Table(header, abridge(list(tape), row, len(header)), left=(1,))


@implements("Tape.text")
def tape_text(tape: Tape) -> str:
    return _table(tape).text()


@implements("Tape.html")
def tape_html(tape: Tape) -> str:
    return _table(tape).html()
