"""Writing a Graph as an ONNX file. Read `model` first, and then the table in `operators`."""

import importlib.util
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from minigrad.frontend import expect_type, recovering
from minigrad.training.atomic import write_atomically

__all__ = ["export_onnx"]


@recovering
def export_onnx(model: Callable[..., Any], path: str | os.PathLike[str], *specs: object) -> None:
    """Write a Module in eval mode, or a function, as an ONNX file. Named sizes stay dynamic.

    It takes a Spec, an array or a Tensor for each input, and needs the extra `[onnx]`.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     mg.export_onnx(mg.nn.Linear(3, 4), f"{folder}/linear.onnx", mg.Spec(("N", 3)))
    """
    wanted, mend = "a path as the second argument", 'Write export_onnx(model, "m.onnx", *specs).'
    expect_type("export_onnx", isinstance(path, (str, os.PathLike)), wanted, path, mend)
    if importlib.util.find_spec("onnx") is None:
        raise ImportError("export_onnx needs the extra [onnx]. Get it with: pip install onnx")
    from minigrad.export.model import serialize

    contents = serialize(model, specs)
    write_atomically(Path(path), lambda file: file.write(contents))
