"""Counting work. Read `steps`, `memory`, `totals`, `recorded` and `static` first; the rest serves them."""

from minigrad.costs.hardware import Hardware
from minigrad.costs.layers import summary
from minigrad.costs.recorded import cost
from minigrad.costs.static import estimate, infer
from minigrad.costs.totals import Cost

__all__ = ["Cost", "Hardware", "cost", "estimate", "infer", "summary"]
