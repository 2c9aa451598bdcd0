import subprocess
import sys

import minigrad as mg


def test_importing_loads_nothing_heavy():
    heavy = "numba", "sympy", "matplotlib", "safetensors", "pygraphviz", "torch", "jax"
    script = f"import sys, minigrad; print([name for name in {heavy} if name in sys.modules])"
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.stdout.strip() == "[]", result.stderr


def test_every_public_name_is_documented():
    assert [name for name in mg.__all__ if not getattr(mg, name).__doc__] == []
