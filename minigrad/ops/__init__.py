"""The built-in ops, one file per family, each op with its forward, backward, shape and cost."""

from minigrad.ops import methods  # noqa: F401  (fills in the rest of Tensor's methods)
