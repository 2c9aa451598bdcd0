"""Nested state as JSON, with its arrays set aside. docs/reference/training.md has the grammar."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from minigrad.engine import Tensor, on_card, to_array, to_host
from minigrad.frontend import expect
from minigrad.training.container import DTYPES, Arrays

ARRAY_TYPES = (np.ndarray, np.generic, Tensor)


def encode(value: Any, arrays: Arrays, place: tuple[str | int, ...] = ()) -> Any:
    """`value` as JSON. Its arrays are added to `arrays`, each named after its `place`."""
    if isinstance(value, ARRAY_TYPES) or on_card(value):
        kind = "scalar" if isinstance(value, np.generic) else "array"
        return {kind: _store_array(value, arrays, _name(place))}
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": repr(value)}
    if value is None or isinstance(value, (bool, int, float, str)):
        return value
    if isinstance(value, (list, tuple)):
        items = [encode(item, arrays, (*place, index)) for index, item in enumerate(value)]
        return {"tuple": items} if isinstance(value, tuple) else items
    if isinstance(value, Mapping):  # as pairs, because JSON's keys are unordered strings
        for key in value:
            expect("save", isinstance(key, (str, int)), "strings or ints as keys", key)
        return {"dict": [[key, encode(item, arrays, (*place, key))] for key, item in value.items()]}
    mend = " Save its .state_dict()." if hasattr(value, "state_dict") else ""
    if hasattr(value, "__array__"):
        mend = " That is another library's array: convert it with np.asarray."
    raise TypeError(
        f"save: expected arrays, numbers, strings, lists and dicts, but {_name(place)!r} is of "
        f"type {type(value).__name__}.{mend}"
    )


def decode(node: Any, arrays: Arrays) -> Any:
    """The inverse of `encode`. The arrays that `node` names are taken out of `arrays`."""
    match node:
        case {"array": name}:
            return arrays.pop(name)
        case {"scalar": name}:
            return arrays.pop(name)[()]
        case {"float": text}:
            return float(text)
        case {"tuple": items}:
            return tuple(decode(items, arrays))
        case {"dict": pairs}:
            return {key: decode(item, arrays) for key, item in pairs}
        case list():
            return [decode(item, arrays) for item in node]
        case dict():
            raise ValueError(f"unknown node {node}")
    return node


def _name(place: tuple[str | int, ...]) -> str:
    return "/".join(map(str, place))


def _store_array(value: Any, arrays: Arrays, name: str) -> str:
    array = to_host(value.data if isinstance(value, Tensor) else to_array("save", value, copy=None))
    if array.dtype.newbyteorder("<") not in DTYPES.values():
        raise TypeError(f"save: expected bools, ints or floats, but {name!r} is {array.dtype}.")
    if name in arrays or name == "__metadata__":
        raise ValueError(f"save: the name {name!r} is taken in the file. Rename that entry.")
    arrays[name] = array
    return name
