"""Reading the plain arguments of public functions."""

from typing import Any


def read_int(caller: str, argument: str, value: Any, least: int = 1) -> int:
    """`value` as an int, such as a size or a number of epochs. A bool is taken for a mistake."""
    message = f"{caller}: expected an int of at least {least} as {argument}, got {value!r}."
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(message)
    if value < least:
        raise ValueError(message)
    return int(value)
