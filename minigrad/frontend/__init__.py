"""What makes the engine pleasant: methods, NumPy's hooks, and checks on users' ops.

The packages above take what they commonly need of it from here.
"""

# ruff: noqa: F401, F403
# mypy: implicit-reexport

from minigrad.frontend import einops_backend, methods  # The second gives Tensor its methods.
from minigrad.frontend.grad_mode import Cut, Unpriced, is_intercepted, no_grad
from minigrad.frontend.recovery import recovering
from minigrad.frontend.source import Line, user_line, warn_user, with_line
from minigrad.frontend.tree import Tree, branches, leaves, map_leaves, tensors_in, with_leaves
from minigrad.frontend.user_ops import RunsForwards, UserOp
from minigrad.ops.arguments import *
