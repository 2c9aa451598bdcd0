"""The words and numbers that tables and drawings show of a record."""

from collections.abc import Callable, Sequence
from typing import Any

from minigrad.engine import PREVIEW_SIZE, Record, Size, Spec, Tensor, array_of, is_open

MAX_NAME = 40  # characters


def printable(name: object) -> str:
    """A user's name as one short line. Markup is escaped later, by whatever writes it out."""
    text = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(name)[: MAX_NAME + 1])
    return text.strip() if len(text) <= MAX_NAME else text[: MAX_NAME - 1] + "…"


def name_of(record: Record) -> str:
    """The name that the user gave, or ""."""
    return "" if record.name is None else printable(record.name)


def numbered(records: Sequence[Record]) -> dict[Record, str]:
    """Something to call each record by: its name, or else its position among ops or leaves."""
    places = {record: f"#{i}" for i, record in enumerate(r for r in records if r.op)}
    places |= {record: f"leaf {i}" for i, record in enumerate(r for r in records if not r.op)}
    return {record: name_of(record) or places[record] for record in records}


def call(record: Record, operand: Callable[[Record], str]) -> str:
    """The op with its inputs, such as `multiply(x, 2)`."""
    words = []
    for parent, given in zip(record.parents, record.inputs):
        if parent is not None:
            words.append(operand(parent))
        elif given is not None:
            words.append("array" if isinstance(given, Spec) else numbers(given))
    if len(words) > 4:
        words[2:-1] = ["…"]
    return f"{op_name(record)}({', '.join(words)})"


def op_name(record: Record) -> str:
    return printable(record.op.name) if record.op else "leaf"


def spec(record: Record) -> str:
    return f"{record.dtype} {record.shape}"


def numbers(values: Any) -> str:
    """A number, or nested lists of them, to four significant digits."""
    if isinstance(values, list):
        return f"[{', '.join(map(numbers, values))}]"
    return f"{values + 0.0:.4g}" if isinstance(values, float) else str(values)  # -0.0 + 0.0 is 0.0


def preview(tensor: Tensor | None) -> Any:
    """The values as nested lists if there are few of them, or else None."""
    if tensor is None or isinstance(array_of(tensor), Spec) or not 0 < tensor.size <= PREVIEW_SIZE:
        return None
    return tensor.tolist()


def count(n: Size, noun: str = "") -> str:
    """Such as "1 op" or "2,048 FLOPs". A size that is still open shows as its formula."""
    figure = str(n) if is_open(n) else f"{int(n):,}"
    return f"{figure} {noun}{'' if n == 1 else 's'}" if noun else figure
