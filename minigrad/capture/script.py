"""Python that is written at staging, for what every call has to do around its program.

Straight lines take half as long as loops over tables, which a small model's step would notice.
"""

from collections.abc import Callable, Iterable
from typing import Any


class Script:
    def __init__(self) -> None:
        self.names: dict[str, Any] = {}  # the globals of its functions

    def name(self, value: Any) -> str:
        """What its source may call `value` by."""
        self.names[name := f"x{len(self.names)}"] = value
        return name

    def function(self, parameters: str, lines: Iterable[str]) -> Callable[..., Any]:
        found, source = dict[str, Any](), "\n    ".join([f"def written({parameters}):", *lines])
        exec(compile(source, "<minigrad jit>", "exec"), self.names, found)
        return found["written"]  # type: ignore[no-any-return]
