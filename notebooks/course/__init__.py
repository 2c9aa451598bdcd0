"""What the notebooks share: the checks of their exercises, and ways to show arrays and graphs."""

from . import building, using  # noqa: F401 (importing them registers their checks)
from .figures import draw, show
from .marking import check, solved
from .session import keep_operators

__all__ = ["check", "draw", "keep_operators", "show", "solved"]
