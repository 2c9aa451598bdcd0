"""The processor that code is compiled for. Numba's variables choose another, as they do for it."""

import os
from contextlib import suppress

from llvmlite import binding


def _features() -> str:
    if NAME.lower() != "generic":
        with suppress(RuntimeError):  # On some systems LLVM cannot tell.
            features: str = binding.get_host_cpu_features().flatten()
            has_avx = os.environ.get("NUMBA_ENABLE_AVX") != "0"
            return features if has_avx else features.replace("+avx", "-avx")
    return ""


NAME: str = os.environ.get("NUMBA_CPU_NAME") or binding.get_host_cpu_name()
FEATURES = os.environ.get("NUMBA_CPU_FEATURES", _features())

# AVX-512 has 32 vector registers of 64 bytes, and AVX2 has 16 of 32. LLVM pairs NEON's into those.
REGISTER_BYTES = 64 if "+avx512f" in FEATURES.split(",") else 32
