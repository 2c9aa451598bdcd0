"""`save` and `load`: state dicts in safetensors files."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from minigrad.frontend import expect_type
from minigrad.training.container import read_container, write_container
from minigrad.training.tree import ARRAY_TYPES, decode, encode

# Keys of the metadata. Each holds JSON.
ORDER_KEY = "minigrad.order"  # the names of a flat state, which the file would shuffle
STATE_KEY = "minigrad.state"  # the tree of a nested state
TRAINING_KEY = "minigrad.training"  # the tree of what `fit` keeps beside the model


class LoadedState(dict[str, Any]):
    """A state dict that knows its `path`, so that an error about it can name the file."""

    path: Path


def save(state_dict: Mapping[str, Any], path: str | os.PathLike[str]) -> None:
    """Write a dict of arrays as safetensors. A crash leaves the old file or the new one.

    The dict may nest and hold numbers and strings, as an optimiser's does.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     mg.save({"weight": np.ones(2), "epoch": 3}, f"{folder}/run.safetensors")
    ...     mg.load(f"{folder}/run.safetensors")
    {'weight': array([1., 1.]), 'epoch': 3}
    """
    wanted, mend = "a dict and then a path", "Write mg.save(model.state_dict(), path)."
    expect_type("save", isinstance(state_dict, Mapping), wanted, state_dict, mend)
    write_state(Path(path).expanduser(), state_dict)


def load(path: str | os.PathLike[str]) -> LoadedState:
    """The dict that `save` wrote, or the arrays of any safetensors file. Never runs a pickle.

    A checkpoint of `fit` gives the model's state dict. bfloat16 is widened to float32.
    """
    return read_state(Path(path).expanduser())[0]


def write_state(path: Path, state: Mapping[str, Any], training: object = None) -> None:
    arrays: dict[str, Any] = {}
    tree = encode(state, arrays)
    is_flat = all(isinstance(k, str) and isinstance(v, ARRAY_TYPES) for k, v in state.items())
    metadata = {ORDER_KEY: list(state)} if is_flat else {STATE_KEY: tree}
    if training is not None:
        metadata[TRAINING_KEY] = encode(training, arrays, (TRAINING_KEY,))
    texts = {key: json.dumps(value) for key, value in metadata.items()}
    write_container(path, arrays, texts)


def read_state(path: Path) -> tuple[LoadedState, dict[str, Any] | None]:
    """What `write_state` was given: the state, and the training state if there is one."""
    arrays, metadata = read_container(path)
    try:
        training = decode(json.loads(metadata.get(TRAINING_KEY, "null")), arrays)
        state = LoadedState(decode(json.loads(metadata.get(STATE_KEY, "[]")), arrays))
        for name in json.loads(metadata.get(ORDER_KEY, "[]")):
            if name in arrays:  # another program may have edited the arrays and kept the metadata
                state[name] = arrays.pop(name)
    except (ValueError, TypeError, KeyError, RecursionError) as error:
        raise ValueError(
            f"{path} is damaged: its metadata does not describe its arrays ({error!r})."
        ) from None
    state.update(arrays)
    state.path = path
    return state, training
