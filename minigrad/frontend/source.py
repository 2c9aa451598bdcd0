"""Which line of the user's code is running."""

import dis
import linecache
import sys
import traceback
import warnings
from types import FrameType
from typing import NamedTuple

_LIBRARIES = ("minigrad", "numpy", "contextlib", "collections")


class Line(NamedTuple):
    file: str
    number: int

    def __str__(self) -> str:
        place = f"{self.file}:{self.number}"
        # In a notebook, the file is a temporary one that stands for a cell.
        shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
        if shell and (cell := shell.compile.format_code_name(self.file)):
            place = f"{' '.join(cell)}, line {self.number}"
        code = linecache.getline(self.file, self.number).strip()
        return f"{place}: {code}" if code else place


def user_line() -> Line:
    """The innermost call on the stack that is neither minigrad's nor NumPy's."""
    frame, _ = _user_frame()
    return Line(frame.f_code.co_filename, frame.f_lineno)


def raised_at(error: BaseException, *libraries: str) -> Line | None:
    """The innermost of the user's lines that the error came through, those of `libraries` aside."""
    frames = reversed([*traceback.walk_tb(error.__traceback__)])
    lines = (Line(f.f_code.co_filename, n) for f, n in frames if not is_library(f, *libraries))
    return next(lines, None)


def with_line(error: Exception) -> str:
    """The error's message, and the user's line that it came through."""
    message = str(error).strip().rstrip(".") or type(error).__name__
    return f"{message}, at {line}" if (line := raised_at(error)) else message


def warn_user(message: str) -> None:
    """A warning that points at that call."""
    warnings.warn(message, stacklevel=_user_frame()[1])


def is_item_assignment() -> bool:
    """Whether that call is the `+=` of `x[i] += y`, whose result Python goes on to store in `x`."""
    frame, _ = _user_frame()
    later = (dis.opname[code] for code in frame.f_code.co_code[frame.f_lasti + 2 :: 2])
    step = next(name for name in later if name not in ("CACHE", "SWAP", "ROT_THREE"))
    return step in ("STORE_SUBSCR", "STORE_SLICE")


def is_library(frame: FrameType, *others: str) -> bool:
    return str(frame.f_globals.get("__name__")).partition(".")[0] in _LIBRARIES + others


def _user_frame() -> tuple[FrameType, int]:
    frame, depth = sys._getframe(), 0
    while frame.f_back and is_library(frame):
        frame, depth = frame.f_back, depth + 1
    return frame, depth
