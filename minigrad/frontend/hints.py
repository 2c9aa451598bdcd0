"""What to write in place of PyTorch's and SciPy's spellings, from the tables in spellings.md."""

import functools
import inspect
import re
from collections.abc import Callable, Iterable, Iterator
from numbers import Integral
from pathlib import Path
from typing import Any, NoReturn, cast

from minigrad.engine import F

TABLE = Path(__file__).with_name("spellings.md")

# Functions here that are methods too in PyTorch.
METHODS = """abs add arccos arcsin arctan broadcast_to ceil cos cosh diag expm1 flip floor isfinite
    isinf isnan log log10 log1p log2 log_softmax logical_and logical_not logical_or logsumexp matmul
    maximum minimum outer reciprocal relu roll sigmoid sign sin sinh sqrt square tan tanh tile tril
    triu"""


def spellings() -> Iterator[tuple[str, str]]:
    """Each spelling in the tables, with our code for it or with advice."""
    for theirs, ours in re.findall(r"^\| (.*) \| (.*) \|$", TABLE.read_text("utf-8"), re.MULTILINE):
        for code in re.findall("`(.*?)`", theirs):
            yield code, ours if ours.endswith(".") else ours.strip("`")


@functools.cache
def _hints() -> dict[str, str]:
    """The hint for each keyword, such as "dim=", and each attribute, such as "x.view"."""
    hints = {f"x.{f}": f"For x.{f}(...) write mg.{f}(x, ...)." for f in METHODS.split()}
    for theirs, ours in spellings():
        place = re.sub(r"\[.*?\]|\(.*", "", theirs)
        lead = "Write" if place.endswith("=") else f"For {theirs} write"
        hints[place] = ours if ours.endswith(".") else f"{lead} {ours}."
        if place.startswith("x."):
            hints[f"torch.{place[2:]}"] = hints[place]
    return hints


def hint_for(place: str, otherwise: str = "") -> str:
    return _hints().get(place, otherwise)


def raise_hint(error: TypeError, keywords: Iterable[str]) -> None:
    """If `error` is about one of PyTorch's keywords, raise it with what to write."""
    for keyword in keywords:
        if f"unexpected keyword argument '{keyword}'" in str(error) and f"{keyword}=" in _hints():
            raise TypeError(f"{str(error).rstrip('.')}. {_hints()[f'{keyword}=']}") from None


def explained(function: F) -> F:
    """`function`, with hints for PyTorch's keywords, and for sizes that are not in a tuple."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            return function(*args, **kwargs)
        except TypeError as error:
            name, first = function.__name__, next(iter(inspect.signature(function).parameters), "")
            if first == "shape" and len(args) > 1 and all(isinstance(n, Integral) for n in args):
                message = f"{name}: give the shape as one tuple, as in {name}({args})."
                raise TypeError(message) from None
            raise_hint(error, kwargs)
            raise

    return cast(F, call)


def explain_functions(namespace: dict[str, Any]) -> None:
    """Put `explained` round the array functions that a public module has imported."""
    for name, value in list(namespace.items()):
        if inspect.isfunction(value) and value.__module__.startswith("minigrad.ops."):
            namespace[name] = explained(value)
            namespace[name].__module__ = namespace["__name__"]  # where pickle looks for it


def lacking(module: str, owner: str, otherwise: str = "") -> Callable[[str], NoReturn]:
    """A module's `__getattr__` for the names that it lacks. The table knows it as `owner`."""

    def refuse(name: str) -> NoReturn:
        hint = hint_for(f"{owner}.{name}", otherwise)
        raise AttributeError(f"module {module!r} has no attribute {name!r}. {hint}".rstrip())

    return refuse


class _Absent:
    """An attribute that only PyTorch has. A `__getattr__` would slow down reading all others."""

    def __init__(self, kind: Any, name: str, hint: str) -> None:
        self.kind, self.name, self.hint = kind, name, hint

    def __get__(self, instance: object, owner: type) -> Any:
        subject: Any = owner if instance is None else instance
        later_bases = super(self.kind, subject)  # a subclass may take it from a mixin
        if hasattr(later_bases, self.name):
            return getattr(later_bases, self.name)
        raise AttributeError(
            f"{owner.__name__!r} object has no attribute {self.name!r}. {self.hint}"
        )

    def __repr__(self) -> str:
        return f"<Not in minigrad. {self.hint}>"


def explain_attributes(kind: Any, owner: str) -> None:
    """Give a class the errors of `owner`'s lines in the table. An instance's `dir` omits them."""
    hints = {place.removeprefix(f"{owner}."): hint for place, hint in _hints().items()}
    for name, hint in hints.items():
        if name.isidentifier() and not hasattr(kind, name):
            setattr(kind, name, _Absent(kind, name, hint))

    def present(self: object) -> list[str]:
        names = object.__dir__(self)
        return [n for n in names if not isinstance(inspect.getattr_static(self, n, 0), _Absent)]

    kind.__dir__ = present
