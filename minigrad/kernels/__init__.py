"""Arrays in, arrays out: three interchangeable sets of kernels, and the choice between them."""

from minigrad.kernels.choice import choose, use_kernels

__all__ = ["choose", "use_kernels"]
