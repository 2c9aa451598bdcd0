"""What the notebooks share: the checks of their exercises, and one way to show small images."""

from .exercises import check
from .figures import show

__all__ = ["check", "show"]
