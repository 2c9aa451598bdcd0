"""The packages above `ops` load on first use, which keeps `import minigrad` quick."""

import importlib
import sys
from functools import partial
from typing import Any

from minigrad.autograd.registry import FUNCTIONS

# What each package adds to `minigrad`, and to the engine's registry.
NAMES = {
    "checks": ("GradcheckError", "detect_anomaly", "gradcheck"),
    "costs": ("Cost", "Hardware", "cost", "estimate", "infer", "summary"),
    "data": (),
    "nn": (),
    "optim": (),
    "training": ("fit", "load", "save"),
    "viz": ("backward_steps", "draw"),
}
METHODS = {
    "costs": ("Tape.cost",),
    "viz": ("Cost.plot", "History.plot", "Tape.html", "Tape.text", "Tensor.html"),
}


def load(name: str) -> Any:
    for package, names in NAMES.items():
        if name == package or name in names:
            module = importlib.import_module(f"minigrad.{package}")
            value = module if name == package else getattr(module, name)
            setattr(sys.modules["minigrad"], name, value)
            return value
    raise AttributeError(f"module 'minigrad' has no attribute {name!r}")


def _load_and_call(package: str, method: str, *args: Any) -> Any:
    load(package)  # which puts the real function in this one's place
    return FUNCTIONS[method](*args)


for _package, _methods in METHODS.items():
    FUNCTIONS.update({method: partial(_load_and_call, _package, method) for method in _methods})
