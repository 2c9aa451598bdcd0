"""From a Graph's ops to Exprs. Most take a line or two; the rest run their forward in Python."""

from minigrad.compiler.lowering import arrays, layers, special, ufuncs  # noqa: F401  (they fill in the tables)
from minigrad.compiler.lowering.graph import Lowered, lower

__all__ = ["Lowered", "lower"]
