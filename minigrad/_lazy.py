"""The packages above `transforms` load on first use, which keeps `import minigrad` quick."""

import importlib
import sys
from typing import Any

from minigrad._interrupts import uninterrupted

# What each package adds to `minigrad`. One that adds no names is itself public.
NAMES: dict[str, tuple[str, ...]] = {
    "capture": ("jit",),
    "checks": ("GradcheckError", "detect_anomaly", "gradcheck"),
    "costs": ("Cost", "Hardware", "cost", "estimate", "infer", "summary"),
    "export": ("export_onnx",),
    "nn.stateless": ("functional_call",),
    "training": ("evaluate", "fit", "load", "predict", "save"),
    "viz": ("backward_steps", "draw"),
}
NAMES |= dict.fromkeys(["data", "distributions", "nn", "optim"], ())


def callables(namespace: dict[str, Any]) -> list[str]:
    """The public functions and classes that a package has gathered from its modules."""
    return sorted(name for name, value in namespace.items() if callable(value) and name[0] != "_")


def defined(namespace: dict[str, Any], kind: type) -> list[str]:
    """The public classes, or functions, that a module has defined itself."""
    names = (name for name in callables(namespace) if isinstance(namespace[name], kind))
    return [name for name in names if namespace[name].__module__ == namespace["__name__"]]


def public_names(loaded: dict[str, Any]) -> list[str]:
    """The functions and classes that `minigrad` has, those still to load, and its namespaces."""
    late = [name for package, added in NAMES.items() for name in added or [package]]
    return sorted([*callables(loaded), *late, "autograd", "linalg"])


def load(name: str) -> Any:
    """What `minigrad` has under this name once its package is loaded, or None."""
    for package, names in NAMES.items():
        if name == package or name in names:
            with uninterrupted():
                module = importlib.import_module(f"minigrad.{package}")
            value = module if name == package else getattr(module, name)
            setattr(sys.modules["minigrad"], name, value)
            return value
    return None
