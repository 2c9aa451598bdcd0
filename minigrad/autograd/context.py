"""What an op call depends on besides its arguments. Each thread has its own."""

import threading
from typing import Any


class Context(threading.local):
    interpreter: Any  # the innermost Interpreter, which every op call is handed to
    grad_enabled = True
    module_paths: dict[int, list[str]] | None = None  # by id, within the outermost running Module
    # Labels, which are copied onto each record.
    module = ""  # the dotted name of the running Module
    phase = "forward"  # or "backward", or "uncounted" for upkeep that no Tape or Cost shows
    kernels = "auto"  # the name given to `use_kernels`


context = Context()


class override:
    """Change some of the context for the length of a `with` block."""

    def __init__(self, **changes: object) -> None:
        self.changes = changes
        self._before: list[dict[str, object]] = []

    def __enter__(self) -> None:
        self._before.append({name: getattr(context, name) for name in self.changes})
        vars(context).update(self.changes)

    def __exit__(self, *error: object) -> None:
        vars(context).update(self._before.pop())


def upkeep() -> override:
    """A block for work on state, such as an optimiser's: it is not differentiated or counted."""
    return override(grad_enabled=False, phase="uncounted")
