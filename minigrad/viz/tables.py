"""A tape as a table, one row per record."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from minigrad.engine import Record
from minigrad.frontend.table import Table
from minigrad.transforms.tape import Tape
from minigrad.viz import labels

MAX_ROWS = 60  # a longer table shows its two ends
COLUMNS = ("#", "op", "module", "phase", "result", "value", "FLOPs")
Item = TypeVar("Item")
Rows = list[list[str]]


def abridge(items: Sequence[Item], rows: Callable[[Item], Rows], width: int) -> Rows:
    """The rows of each item or, if there are too many, of the first and last few."""
    if len(items) <= MAX_ROWS:
        return [row for item in items for row in rows(item)]
    end = MAX_ROWS // 4
    gap = ["…", f"{len(items) - 2 * end:,} more", *[""] * (width - 2)]
    return [*abridge(items[:end], rows, width), gap, *abridge(items[-end:], rows, width)]


def tape_table(tape: Tape) -> Table:
    positions = {record: i for i, record in enumerate(tape)}
    optional = {
        "module": any(record.module for record in tape),
        "phase": any(record.phase != "forward" for record in tape),
        "value": any(record.value is not None for record in tape),
    }
    header = [column for column in COLUMNS if optional.get(column, True)]

    def operand(record: Record) -> str:
        return labels.name_of(record) or (f"#{positions[record]}" if record in positions else "·")

    def row(record: Record) -> Rows:
        name, call, price = labels.name_of(record), labels.call(record, operand), record.price()
        cells = {
            "#": str(positions[record]),
            "op": f"{name} = {call}" if name else call,
            "module": labels.printable(record.module),
            "phase": record.phase,
            "result": labels.spec(record),
            "value": "" if record.value is None else labels.numbers(record.value),
            "FLOPs": "?" if price.doubt and not price.flops else labels.count(price.flops),
        }
        return [[cells[column] for column in header]]

    prices = [record.price() for record in tape]
    flops = labels.count(sum(price.flops for price in prices))
    doubts = dict.fromkeys([*tape.unpriced, *(price.doubt for price in prices if price.doubt)])
    total = ["", labels.count(len(tape), "op"), *[""] * (len(header) - 3), flops]
    notes = [f"Inaccurate: {doubt}." for doubt in doubts]
    return Table(header, abridge(list(tape), row, len(header)), len(header) - 1, total, notes)
