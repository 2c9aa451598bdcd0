"""Write api.md from the docstrings of the public names."""

import inspect
import re
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import Any

import minigrad as mg

MODULES = {
    "mg": mg,
    "mg.autograd": mg.autograd,
    "mg.linalg": mg.linalg,
    "nn": mg.nn,
    "nn.functional": mg.nn.functional,
    "nn.init": mg.nn.init,
    "nn.utils": mg.nn.utils,
    "optim": mg.optim,
    "optim.lr_scheduler": mg.optim.lr_scheduler,
    "data": mg.data,
}
TOPICS = {
    "autograd": "Tensors and derivatives",
    "ops": "Array functions",
    "kernels": "Kernels",
    "costs": "Costs",
    "checks": "Checks",
    "training": "Training",
    "viz": "Pictures",
}


def signature(thing: Any) -> str:
    """The parameters, without annotations or `self`."""
    if isinstance(thing, property) or (inspect.isclass(thing) and issubclass(thing, Exception)):
        return ""
    parameters = inspect.signature(thing).parameters.values()
    bare = [p.replace(annotation=p.empty) for p in parameters if p.name != "self"]
    return str(inspect.Signature(bare))


def entry(name: str, thing: Any, indent: str = "") -> str:
    """A list item with the docstring's prose. Its examples are left to `help()`."""
    prose = re.split(r"^>>>", inspect.getdoc(thing) or "", flags=re.MULTILINE)[0].strip()
    text = re.sub(r"\n(?=.)", f"\n{indent}  ", prose)
    return f"{indent}- `{name}{signature(thing)}`: {text}"


def entries(prefix: str, name: str, thing: Any) -> Iterator[str]:
    yield entry(f"{prefix}.{name}", thing)
    for attribute, member in vars(thing).items() if inspect.isclass(thing) else ():
        member = getattr(member, "__func__", member)
        is_api = inspect.isfunction(member) or isinstance(member, property)
        if is_api and member.__doc__ and not attribute.startswith("_"):
            yield entry(f".{attribute}", member, indent="  ")


def sections() -> Iterator[tuple[str, str, list[str]]]:
    """Each heading, with the module and the names that go under it."""
    for prefix, module in MODULES.items():
        names = [name for name in module.__all__ if not is_namespace(getattr(module, name))]
        if module is not mg:
            yield f"`{prefix}`", prefix, names
            continue
        names.sort(key=lambda name: [*TOPICS].index(package_of(name)))
        for package, group in groupby(names, package_of):
            yield TOPICS[package], prefix, list(group)


def is_namespace(thing: Any) -> bool:
    return not callable(thing)


def package_of(name: str) -> str:
    package = getattr(mg, name).__module__.split(".")[1]
    return "autograd" if package in ("frontend", "transforms") else package


def render() -> str:
    lines = [
        "# API reference",
        "",
        "Made from the docstrings by `make docs`. `help(mg.conv2d)` shows the examples too.",
        "The names on this page are kept from release to release; all else is internal.",
    ]
    for heading, prefix, names in sections():
        lines += ["", f"## {heading}", ""]
        for name in names:
            lines += entries(prefix, name, getattr(MODULES[prefix], name))
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    Path(__file__).with_name("api.md").write_text(render(), "utf-8")
