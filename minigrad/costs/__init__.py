"""Counting work. Read `steps`, `totals`, `recorded` and `static` first, and then `memory`."""

from minigrad.costs.hardware import Hardware
from minigrad.costs.layers import summary
from minigrad.costs.recorded import cost
from minigrad.costs.static import estimate, infer
from minigrad.costs.totals import Cost

__all__ = ["Cost", "Hardware", "cost", "estimate", "infer", "summary"]
