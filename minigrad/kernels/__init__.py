"""Arrays in, arrays out: three interchangeable sets of kernels, and the choice between them."""

from minigrad.kernels.choice import choose, compiled_available, use_kernels
from minigrad.kernels.cpu.threads import get_num_threads, set_num_threads
from minigrad.kernels.protocol import Kernels as Kernels

__all__ = [
    "choose",
    "compiled_available",
    "get_num_threads",
    "set_num_threads",
    "use_kernels",
]
