"""What the notebooks share: the checks of their exercises, and ways to show arrays and graphs."""

from . import building, using  # noqa: F401 (importing them registers their checks)
from .figures import draw, show
from .marking import check, solved

__all__ = ["check", "draw", "show", "solved"]
