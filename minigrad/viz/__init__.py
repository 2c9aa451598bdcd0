"""Pictures of the tape: tables, graph drawings, the backward sweep step by step, and plots."""

from minigrad.viz import tables as tables
