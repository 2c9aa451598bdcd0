"""Write api.md from the docstrings of the public names."""

import inspect
import re
from collections.abc import Iterator
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import Any

import minigrad as mg
from minigrad import kernels
from minigrad.checks.report import Report
from minigrad.costs.layers import Summary
from minigrad.frontend.user_ops import UserOp
from minigrad.training import History
from minigrad.viz.drawing import Drawing
from minigrad.viz.steps import Step

MODULES = {
    "mg": mg,
    "mg.autograd": mg.autograd,
    "mg.linalg": mg.linalg,
    "nn": mg.nn,
    "nn.functional": mg.nn.functional,
    "nn.init": mg.nn.init,
    "nn.utils": mg.nn.utils,
    "nn.utils.rnn": mg.nn.utils.rnn,
    "optim": mg.optim,
    "optim.lr_scheduler": mg.optim.lr_scheduler,
    "data": mg.data,
    "mg.distributions": mg.distributions,
}
TOPICS = {
    "autograd": "Tensors and derivatives",
    "nn": "Modules as functions",
    "ops": "Array functions",
    "capture": "Compiling",
    "kernels": "Kernels",
    "costs": "Costs",
    "checks": "Checks",
    "training": "Training",
    "export": "Export",
    "viz": "Pictures",
}
NOTES = {
    "mg.distributions": "Each keeps its parameters as attributes, and has the members of "
    "`Distribution`.",
    "nn": "A layer keeps its arguments as attributes, and its parameters, buffers and inner layers "
    "under PyTorch's names, such as `weight`, `running_mean`, `head_dim` and `out_proj`.",
    "optim.lr_scheduler": "A scheduler keeps its arguments as attributes.",
}

# What a class does not show by itself: its instances' attributes, and its operators.
SEQUENCE = "`len`, iteration and indexing"
CONTAINER = f"{SEQUENCE}, with assignment and `del`"
ALSO = {
    "mg.Tensor": "`+ - * / // % ** @ & | ^`, also reflected and in place; comparisons; `-x`, `+x`, "
    f"`~x`, `abs`; {SEQUENCE}, with assignment; `in`; `bool`, `int`, `float`, `format`, use as an "
    "index; `hash`, by identity; NumPy's functions, `np.asarray` and DLPack",
    "mg.Spec": "`.shape`, `.dtype`, `.ndim`, `.requires_grad`, `==`, `hash`",
    "mg.Tape": f"`with`; {SEQUENCE}",
    "mg.Cost": "`+`, `*` by an int; `==`, `hash`",
    "mg.Hardware": "its arguments as attributes; `==`, `hash`",
    "mg.distributions.Distribution": "`.batch_shape`, `.event_shape`, `.has_rsample`, `.variance`",
    "nn.Module": "`.training`; calling it runs `forward`",
    "nn.ModuleDict": CONTAINER,
    "nn.ModuleList": f"`+=`; {CONTAINER}",
    "nn.ParameterList": f"`+=`; {CONTAINER}",
    "nn.Sequential": f"`+=`; {CONTAINER}",
    "optim.Optimizer": "`.param_groups`, `.state`, `.defaults`",
    "optim.lr_scheduler.LRScheduler": "`.optimizer`, `.base_lrs`, `.last_epoch`",
    "data.DataLoader": "its arguments as attributes; `len` and iteration",
}
INTERNAL = {"mg.Spec.read"}

# Objects that users are handed, but do not make: the class, if it documents members, and the rest.
RESULTS = {
    "An op, from `mg.op`": (UserOp, "`.name`, `.forward`, `.shape(rule)`, `.cost(rule)`; a call"),
    "A record of a Tape": (None, "`.op`, and the `.shape` and `.dtype` of its result"),
    "A report, from `mg.gradcheck`": (Report, "`.ok`, `.max_error`, `.kinks`, `.culprit`, `bool`"),
    "A summary, from `mg.summary`": (Summary, "`.layers`, `.parameters`, `.cost`"),
    "A history, from `mg.fit`": (History, "`len`, the number of epochs; `==`"),
    "A drawing, from `mg.draw`": (Drawing, "`.dot`"),
    "The steps, from `mg.backward_steps`": (None, SEQUENCE),
    "One step": (Step, "`.record`, `.grad`, `.arrivals`"),
    "An arrival": (None, "`.receiver`, the `.share` that it was sent, and its `.total` by then"),
    "From `mg.linalg.slogdet`": (None, "the named tuple `(sign, logabsdet)`"),
    "From `mg.linalg.eigh`, `qr` and `svd`": (
        None,
        "the named tuples `(eigenvalues, eigenvectors)`, `(Q, R)` and `(U, S, Vh)`",
    ),
    "From `load_state_dict`": (None, "the named tuple `(missing_keys, unexpected_keys)`"),
}


def signature(thing: Any) -> str:
    """The parameters, without annotations or `self`."""
    is_error = inspect.isclass(thing) and issubclass(thing, Exception)
    if isinstance(thing, (property, cached_property)) or is_error or thing is mg.Cost:
        return ""
    parameters = inspect.signature(thing).parameters.values()
    bare = [p.replace(annotation=p.empty) for p in parameters if p.name != "self"]
    return re.sub(r"<function (\w+) at \w+>", r"\1", str(inspect.Signature(bare)))


def prose(thing: Any, indent: str = "") -> str:
    """The docstring, for a list item. Its examples are left to `help()`."""
    text = re.split(r"^>>>", inspect.getdoc(thing) or "", flags=re.MULTILINE)[0].strip()
    return re.sub(r"\n(?=.)", f"\n{indent}  ", text)


def entries(name: str, thing: Any) -> Iterator[str]:
    yield f"- `{name}{signature(thing)}`: {prose(thing)}"
    if inspect.isclass(thing):
        yield from member_entries(name, thing, ALSO.get(name))


def member_entries(name: str, kind: type, also: str | None) -> Iterator[str]:
    """An item for each member that has a docstring, and one for all the others."""
    as_in_numpy, others = [], []
    for attribute, member in members(kind).items():
        if (member.__doc__ or "").startswith("`np."):
            as_in_numpy.append(f"`.{attribute}`")
        elif member.__doc__:
            yield f"  - `.{attribute}{signature(member)}`: {prose(member, '  ')}"
        elif f"{name}.{attribute}" not in INTERNAL and not is_inherited(kind, attribute):
            others.append(f"`.{attribute}{signature(member)}`")
    if as_in_numpy:
        yield f"  - As on a NumPy array: {', '.join(as_in_numpy)}."
    if rest := [*others, *filter(None, [also])]:
        yield f"  - Also: {', '.join(rest)}."


def is_private(base: type) -> bool:
    """Whether its members are listed under its subclasses, as it has no entry of its own."""
    return base.__name__.startswith("_") or base is mg.nn.linear.Affine


def members(kind: type) -> dict[str, Any]:
    """The methods and properties of a class, with those of its private bases."""
    owners = [base for base in kind.__mro__ if base is kind or is_private(base)]
    found = {name: value for base in reversed(owners) for name, value in vars(base).items()}
    found = {name: getattr(value, "__func__", value) for name, value in found.items()}
    return {
        name: value
        for name, value in found.items()
        if (inspect.isroutine(value) or isinstance(value, property))
        and name[0] != "_"
        and hasattr(kind, name)  # PyTorch's spellings are there only to raise
    }


def is_inherited(kind: type, attribute: str) -> bool:
    """Whether a public base has the member too, and so lists it."""
    return any(attribute in vars(base) for base in kind.__mro__[1:] if not is_private(base))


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
    package = inspect.unwrap(getattr(mg, name)).__module__.split(".")[1]
    return "autograd" if package in ("frontend", "transforms") else package


def render() -> str:
    lines = [
        "# API reference",
        "",
        "Made from the docstrings by `make docs`. `help(mg.conv2d)` shows the examples too.",
        "The names on this page are kept from release to release; all else is internal.",
        "`mg.__version__` names the release. Results show as text, or as HTML in a notebook.",
    ]
    for heading, prefix, names in sections():
        lines += ["", f"## {heading}", "", *([NOTES[prefix], ""] if prefix in NOTES else [])]
        for name in names:
            lines += entries(f"{prefix}.{name}", getattr(MODULES[prefix], name))
        if heading == TOPICS["kernels"]:
            lines += entries("minigrad.kernels.compiled_available", kernels.compiled_available)
            lines.append(
                "- `minigrad.kernels` also has `use_kernels` and `get_`/`set_num_threads`."
            )
    lines += ["", "## What functions return", ""]
    for title, (kind, also) in RESULTS.items():
        lines.append(f"- {title}: {prose(kind) if kind else f'{also}.'}")
        lines += member_entries(title, kind, also) if kind else []
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    Path(__file__).with_name("api.md").write_text(render(), "utf-8")
