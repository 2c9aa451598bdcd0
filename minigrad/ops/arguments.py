"""Reading the plain arguments of public functions."""

import inspect
from collections.abc import Callable, Collection
from typing import Any, cast

from minigrad.engine import F, Shape, Tensor, same_shape

Init = Callable[..., None]


def expect(caller: str, holds: object, wanted: str, value: object) -> None:
    """Raise a TypeError unless `holds`, which says that `value` is of the kind that is `wanted`."""
    if not holds:
        raise TypeError(f"{caller}: expected {wanted}, got {value!r:.200}.")


def expect_type(caller: str, holds: object, wanted: str, value: object, mend: str = "") -> None:
    """`expect`, for a value that its type describes better than its `repr` would."""
    if not holds:
        raise TypeError(f"{caller}: expected {wanted}, got {type(value).__name__}. {mend}".strip())


def read_int(caller: str, argument: str, value: Any, least: int = 1) -> int:
    """`value` as an int, such as a size or a number of epochs. A bool is taken for a mistake."""
    message = f"{caller}: expected an int of at least {least} as {argument}, got {value!r}."
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(message)
    if value < least:
        raise ValueError(message)
    return int(value)


def require(caller: str, holds: bool, argument: str, expected: str, value: object) -> None:
    if not holds:
        raise ValueError(f"{caller}: {argument} must be {expected}, got {value!r}.")


def check_shape(caller: str, argument: str, shape: Shape, expected: Shape) -> None:
    if not same_shape(shape, expected):
        raise ValueError(f"{caller}: expected {argument} of shape {expected}, got {shape}.")


def check_floats(caller: str, x: Tensor, mend: str = "Use .astype('float32').") -> None:
    if x.dtype.kind != "f":
        raise TypeError(f"{caller}: expected floats, got {x.dtype}. {mend}")


def check_choice(caller: str, argument: str, value: object, choices: Collection[object]) -> None:
    if value not in tuple(choices):
        raise ValueError(f"{caller}: {argument} must be one of {tuple(choices)}, got {value!r}.")


def arguments_in(scope: dict[str, Any], *without: str) -> dict[str, Any]:
    """A method's arguments by name, to pass them all on. `scope` is its `locals()` at the start."""
    return {name: scope[name] for name in scope if name not in ("self", "__class__", *without)}


def taking(parameters: list[inspect.Parameter], init: Init) -> Init:
    """An `__init__` that shows these parameters to `help`, and gives them all to `init` by name."""
    own = inspect.Parameter("self", inspect.Parameter.POSITIONAL_ONLY)

    def __init__(self: object, *args: Any, **kwargs: Any) -> None:
        try:
            given = inspect.Signature(parameters).bind(*args, **kwargs)
        except TypeError as error:
            raise TypeError(f"{type(self).__name__}: {error}.") from None
        given.apply_defaults()
        init(self, **given.arguments)

    vars(__init__)["__signature__"] = inspect.Signature([own, *parameters], return_annotation=None)
    return __init__


def with_defaults(init: F, **changed: Any) -> F:
    """The same `__init__`, but some of its arguments have other defaults."""
    _, *given = inspect.signature(init).parameters.values()
    return cast(F, taking([p.replace(default=changed.get(p.name, p.default)) for p in given], init))
