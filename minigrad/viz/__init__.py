"""Pictures of the tape: tables, graph drawings, the backward sweep step by step, and plots."""

from minigrad.viz.drawing import draw
from minigrad.viz.steps import backward_steps

__all__ = ["backward_steps", "draw"]
