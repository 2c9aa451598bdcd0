"""The packages above `transforms` load on first use, which keeps `import minigrad` quick."""

import importlib
import sys
from typing import Any

# What each package adds to `minigrad`.
NAMES = {
    "checks": ("GradcheckError", "detect_anomaly", "gradcheck"),
    "costs": ("Cost", "Hardware", "cost", "estimate", "infer", "summary"),
    "data": (),
    "nn": (),
    "optim": (),
    "training": ("fit", "load", "save"),
    "viz": ("backward_steps", "draw"),
}


def load(name: str) -> Any:
    for package, names in NAMES.items():
        if name == package or name in names:
            module = importlib.import_module(f"minigrad.{package}")
            value = module if name == package else getattr(module, name)
            setattr(sys.modules["minigrad"], name, value)
            return value
    raise AttributeError(f"module 'minigrad' has no attribute {name!r}")
