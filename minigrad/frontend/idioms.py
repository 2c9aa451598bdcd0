"""Telling apart idioms that make the same call, by the code of their caller."""

import dis
import weakref
from itertools import takewhile
from types import FrameType

from minigrad.frontend.hints import hint_for, spellings
from minigrad.frontend.source import warn_user

_seen: set[tuple[int, int]] = set()  # calls, by the id of their code and their place in it


def _instructions(frame: FrameType) -> list[dis.Instruction]:
    """The one that is running and those after it; in a loop, then those before it too."""
    every = [i for i in dis.get_instructions(frame.f_code) if i.opname != "EXTENDED_ARG"]
    later = every[sum(i.offset <= frame.f_lasti for i in every) - 1 :]
    start = min(i.argval if "JUMP" in i.opname else i.offset for i in later)
    return later + [i for i in every if start <= i.offset < later[0].offset]


def _unseen_instructions(frame: FrameType) -> list[dis.Instruction]:
    """The same, but none if this call has been looked at before."""
    if (call := (id(frame.f_code), frame.f_lasti)) in _seen:
        return []
    _seen.add(call)
    weakref.finalize(frame.f_code, _seen.discard, call)
    return _instructions(frame)


def warn_if_indexed(name: str, caller: FrameType) -> None:
    """`x.max(1)[0]` is PyTorch's values, and `[1]` its indices."""
    match _unseen_instructions(caller)[1:3]:
        case [index, use] if use.opname == "BINARY_SUBSCR" or use.argrepr == "[]":
            if index.opname.startswith("LOAD") and index.argval in (0, 1):
                warn_user(hint_for("idiom.indexed").format(name=name, index=index.argval))


def warn_if_unused(caller: FrameType) -> None:
    """After `part = y[:2]`, a `part *= 2` whose result nothing reads was meant for `y`."""
    match _unseen_instructions(caller)[1:]:
        case [store, *later] if store.opname in ("STORE_FAST", "STORE_NAME"):
            uses = [i for i in later if store.argval in i.argrepr.split(", ")]
            # At the next turn of a loop, an assignment may come before any read.
            live = takewhile(lambda i: i.offset > store.offset or "LOAD" in i.opname, uses)
            if not any("LOAD" in i.opname for i in live):
                warn_user(hint_for("idiom.unused").format(name=store.argval))


def conversion_mend(kind: str, caller: FrameType) -> str:
    """What to write in place of the code that is turning a Tensor into this kind of object."""
    is_write = _instructions(caller)[0].opname in ("STORE_SUBSCR", "STORE_SLICE")
    usual = hint_for("idiom.assignment" if is_write else f"idiom.{kind}")
    module = f"idiom.{caller.f_globals.get('__name__')}."
    return next((mend for start, mend in spellings() if module.startswith(f"{start}.")), usual)
