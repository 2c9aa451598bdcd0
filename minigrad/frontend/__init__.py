"""What makes the engine pleasant: methods, NumPy's hooks, and checks on users' ops."""

from minigrad.frontend import methods  # noqa: F401  (it gives Tensor its methods)
