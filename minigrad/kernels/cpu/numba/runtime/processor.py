"""The processor that code is compiled for. Numba's NUMBA_CPU_NAME may set another."""

from llvmlite import binding
from numba import config
from numba.core.codegen import get_host_cpu_features

NAME: str = config.CPU_NAME or binding.get_host_cpu_name()
FEATURES: str = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES

# AVX-512 has 32 vector registers of 64 bytes, and AVX2 has 16 of 32. LLVM pairs NEON's into those.
REGISTER_BYTES = 64 if "+avx512f" in FEATURES.split(",") else 32
