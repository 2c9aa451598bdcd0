"""From a Graph's ops to Exprs. Most take a line or two; the rest run their forward in Python."""

from minigrad.capture.lowering import arrays, layers, special, ufuncs  # noqa: F401  (they fill in the tables)
from minigrad.capture.lowering.graph import compile_graph

__all__ = ["compile_graph"]
