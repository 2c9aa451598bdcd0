"""The built-in ops, one file per family, each op with its forward, backward, shape and cost."""

from minigrad.ops import dispatch, methods  # noqa: F401  (they fill in the registry)
