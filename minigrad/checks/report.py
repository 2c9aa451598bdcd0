"""What a gradient check found, as text and as HTML."""

from collections.abc import Sequence
from dataclasses import dataclass
from html import escape

from minigrad.checks.compare import Mismatch, Tally
from minigrad.checks.function import Call
from minigrad.frontend.source import raised_at
from minigrad.frontend.table import Table

_COLUMNS = ("checked", "shape", "error", "result")


@dataclass(eq=False)
class Fault(Exception):
    """Why a check fails. Any part of the check may raise it, and it ends up as the Report."""

    headline: str
    hint: str = ""
    culprit: str | None = None  # for code without ops
    call: Call | None = None  # of the op that is to blame
    mismatch: Mismatch | None = None  # of that op alone

    def cause_lines(self) -> list[str]:
        """What a rule raised, and the innermost line of the user's code that it passed through."""
        if (error := self.__cause__) is None:
            return []
        line = raised_at(error.__cause__ or error, "torch", "jax")
        return [f"{type(error).__name__}: {error}", f"Raised at {line}" if line else ""]


@dataclass(frozen=True, repr=False)
class Report:
    """The result of `mg.gradcheck`. It is truthy on a pass."""

    ok: bool
    max_error: float  # the largest relative difference from finite differences
    kinks: int
    culprit: str | None  # the op whose rule is wrong
    _headline: str
    _details: Sequence[str] = ()
    _tallies: Sequence[Tally] = ()

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        title = f"gradcheck {'passed' if self.ok else 'failed'}: {self._headline}."
        return "\n".join([title, *self._details])

    def _repr_html_(self) -> str:
        # Text and background are the page's own; these two colours stand out on white and on black.
        colour = "#2a9d55" if self.ok else "#e5484d"
        title, _, details = escape(repr(self)).partition("\n")
        parts = [f"<strong>{title}</strong>"]
        if details:
            style = "font-family:monospace;white-space:pre-wrap;color:inherit;background:none"
            parts.append(f'<pre style="{style}">{details}</pre>')
        if self._tallies:
            parts.append(Table(_COLUMNS, list(map(_cells, self._tallies)), len(_COLUMNS)).html())
        style = f"border-left:4px solid {colour};padding:.3em .8em"
        return f'<div style="{style}">{"".join(parts)}</div>'


def _cells(tally: Tally) -> tuple[str, ...]:
    counts = {"agree": tally.right, "on a kink": tally.kinks, "unresolved": tally.unresolved}
    result = ", ".join(f"{count} {what}" for what, count in counts.items() if count)
    return tally.name, str(tally.shape), f"{tally.error:.1e}", "wrong" if tally.wrong else result


class GradcheckError(AssertionError):
    """A failed gradient check. `.report` is what `raise_exception=False` would have returned."""

    def __init__(self, report: Report) -> None:
        super().__init__(report)
        self.report = report
