"""From records to the boxes of a drawing: what to show, and what to fold away."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from itertools import groupby

from minigrad.engine import Record, Tensor, history, record_of
from minigrad.nn.parameter import Parameter

MAX_RECORDS = 20_000
ARROWS_PER_BOX = 3  # a denser graph cannot be read, and takes minutes to lay out
EARLIER = ""  # the fold of all that did not fit; no module has this name


@dataclass(eq=False)
class Box:
    """One record or, if it has a `fold` to its name, a run of them with their own leaves."""

    records: list[Record]
    fold: str | None = None
    leaves: list[Record] = field(default_factory=list)

    @property
    def result(self) -> Record:
        return self.records[-1]


Arrow = tuple[Box, Box, str]  # from, to, and its style


def bounded_history(caller: str, roots: Iterable[Record]) -> list[Record]:
    """The history of `roots`, unless it is too long to show."""
    if len(records := history(roots)) > MAX_RECORDS:
        raise ValueError(
            f"{caller}: expected a graph of at most {MAX_RECORDS:,} records, got {len(records):,}. "
            "Show a part of it: .detach() a tensor to cut off what came before."
        )
    return records


def live_tensor(leaf: Record) -> Tensor | None:
    """The Tensor that a leaf stands for, unless it has gone or become something else."""
    tensor = leaf.owner() if leaf.op is None and leaf.owner else None
    return tensor if tensor is not None and record_of(tensor) is leaf else None


def is_parameter(leaf: Record) -> bool:
    return isinstance(live_tensor(leaf), Parameter)


def arrange(records: list[Record], depth: int | None, max_boxes: int) -> list[Box]:
    """At most `max_boxes` boxes, as little folded as that allows, in the order of the tape."""
    levels = max((record.module.count(".") + 1 for record in records if record.module), default=0)
    for choice in [0, *range(levels, 0, -1)] if depth is None else [depth]:
        boxes = _fold_modules(records, choice)
        if _fits(boxes, max_boxes):
            return boxes
    n = min(max_boxes, len(boxes))
    while not _fits(fewer := _fold_earliest(boxes, n), max_boxes):
        n = n * 3 // 4
    return fewer


def arrows_between(boxes: list[Box], style: Callable[[Record, int], str]) -> list[Arrow]:
    """One arrow per use of another box's value. `style` gets the user, and the input's position."""
    box_of = {record: box for box in boxes for record in (*box.leaves, *box.records)}
    arrows: list[Arrow] = []
    for box in boxes:
        uses, own = [], {*box.records, *box.leaves}
        for record in box.records:
            for index, parent in enumerate(record.parents):
                if parent is not None and parent not in own:
                    uses.append((box_of[parent], box, style(record, index)))
        # `x * x` has two arrows, as x gets two gradients. More than that would be a blot.
        arrows += uses if box.fold is None and len(uses) <= 4 else dict.fromkeys(uses)
    return arrows


def _fits(boxes: list[Box], max_boxes: int) -> bool:
    most_arrows = ARROWS_PER_BOX * max_boxes
    return len(boxes) <= max_boxes and len({*arrows_between(boxes, lambda *_: "")}) <= most_arrows


def _fold_modules(records: list[Record], depth: int) -> list[Box]:
    """One box for each call of a module that lies `depth` levels down. At 0 nothing is folded.

    Only neighbours on the tape are folded together, so a module that is called twice gets two
    boxes and no arrow ever points backwards.
    """

    def module(record: Record) -> str:
        return ".".join(record.module.split(".")[:depth])

    boxes = []
    for name, run in groupby((record for record in records if record.op), module):
        ops = list(run)
        boxes += [Box(ops, name)] if name else [Box([record]) for record in ops]

    users: defaultdict[Record | None, dict[Box, None]] = defaultdict(dict)
    for box in boxes:
        for record in box.records:
            for parent in record.parents:
                users[parent][box] = None
    for leaf in (record for record in records if record.op is None):
        if users[leaf] and all(_belongs(leaf, box) for box in users[leaf]):
            for box in users[leaf]:
                box.leaves.append(leaf)
        else:
            boxes.append(Box([leaf]))

    def place(box: Box) -> tuple[int, int]:
        """Tape order, but with each leaf just before its last use, so that it stays in sight."""
        later = users[box.result] if box.result.op is None else ()
        return max(each.result.order for each in later or [box]), box.result.order

    return sorted(boxes, key=place)


def _belongs(leaf: Record, box: Box) -> bool:
    """Whether a leaf is a folded module's own, such as a weight, and not what it was called on."""
    if box.fold is None:
        return False
    given = (p for p in box.records[0].sources if isinstance(p, Record) and not is_parameter(p))
    return is_parameter(leaf) or (leaf.name is None and leaf is not next(given, None))


def _fold_earliest(boxes: list[Box], max_boxes: int) -> list[Box]:
    cut = len(boxes) - max_boxes + 1
    records = [record for box in boxes[:cut] for record in box.records]
    leaves = {leaf: None for box in boxes[:cut] for leaf in box.leaves}
    leaves.update({record: None for record in records if record.op is None})
    ops = [record for record in records if record.op]
    return [Box(ops or records, EARLIER, list(leaves)), *boxes[cut:]]
