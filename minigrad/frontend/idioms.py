"""Telling apart idioms that make the same call, by the code of their caller."""

import dis
import weakref
from types import FrameType

from minigrad.frontend.hints import hint_for, spellings
from minigrad.frontend.source import warn_user

_seen: set[tuple[int, int]] = set()  # calls, by the id of their code and their place in it


def _instructions(frame: FrameType) -> list[dis.Instruction]:
    """The one that is running, and those after it."""
    every = [i for i in dis.get_instructions(frame.f_code) if i.opname != "EXTENDED_ARG"]
    return every[sum(i.offset <= frame.f_lasti for i in every) - 1 :]


def warn_if_indexed(name: str, caller: FrameType) -> None:
    """`x.max(1)[0]` is PyTorch's values, and `[1]` its indices. A call is looked at only once."""
    if (call := (id(caller.f_code), caller.f_lasti)) not in _seen:
        _seen.add(call)
        weakref.finalize(caller.f_code, _seen.discard, call)
        match _instructions(caller)[1:3]:
            case [index, use] if use.opname == "BINARY_SUBSCR" or use.argrepr == "[]":
                if index.opname.startswith("LOAD") and index.argval in (0, 1):
                    warn_user(hint_for("idiom.indexed").format(name=name, index=index.argval))


def conversion_mend(kind: str, caller: FrameType) -> str:
    """What to write in place of the code that is turning a Tensor into this kind of object."""
    is_write = _instructions(caller)[0].opname in ("STORE_SUBSCR", "STORE_SLICE")
    usual = hint_for("idiom.assignment" if is_write else f"idiom.{kind}")
    module = f"idiom.{caller.f_globals.get('__name__')}."
    return next((mend for start, mend in spellings() if module.startswith(f"{start}.")), usual)
