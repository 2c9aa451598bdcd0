"""State dicts: taking a snapshot of named tensors, and putting one back whole or not at all."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from minigrad.engine import Tensor, assign, read_only, to_array, to_host
from minigrad.frontend import expect_type

MOST_LISTED = 8  # of one kind of fault, in an error message


class StateDictError(RuntimeError, ValueError):
    """A bad value, which scripts written for PyTorch catch as a RuntimeError."""


class IncompatibleKeys(NamedTuple):
    missing_keys: list[str]
    unexpected_keys: list[str]


def snapshot(tensors: Mapping[str, Tensor]) -> dict[str, NDArray[Any]]:
    return {key: read_only(np.array(to_host(x.data), order="C")) for key, x in tensors.items()}


def restore(
    model: str, tensors: Mapping[str, Tensor], state: Mapping[str, Any], strict: bool
) -> IncompatibleKeys:
    wanted, mend = "a mapping of names to arrays", "Pass model.state_dict(), or mg.load(path)."
    expect_type("load_state_dict", isinstance(state, Mapping), wanted, state, mend)
    # A tied tensor has several keys, and safetensors' `save_model` stores it under just one.
    # Batch norm's counter may be absent, as PyTorch allows: older weights have none.
    given = {x for key, x in tensors.items() if key in state or key.endswith("num_batches_tracked")}
    missing = [key for key, tensor in tensors.items() if tensor not in given]
    keys = IncompatibleKeys(missing, [key for key in state if key not in tensors])
    arrays, misfits = _read_all(tensors, state)
    faults = {"does not fit": misfits}
    if strict:
        faults = {"missing": keys.missing_keys, "unexpected": keys.unexpected_keys, **faults}
    if any(faults.values()):
        raise StateDictError(_report(model, getattr(state, "path", "the state dict"), faults))
    for tensor, array in arrays.items():
        assign(tensor, array)
    return keys


def _read_all(
    tensors: Mapping[str, Tensor], state: Mapping[str, Any]
) -> tuple[dict[Tensor, NDArray[Any]], list[str]]:
    """The new array of each tensor, and what is wrong with those that cannot be taken."""
    arrays: dict[Tensor, NDArray[Any]] = {}
    misfits = []
    for key, tensor in tensors.items():
        if key not in state:
            continue
        try:
            array = _read(state[key], tensor)
        except (TypeError, ValueError, FloatingPointError) as error:
            misfits.append(f"{key} ({error})")
            continue
        if tensor in arrays and not np.array_equal(arrays[tensor], array, equal_nan=True):
            first = next(other for other in tensors if other in state and tensors[other] is tensor)
            misfits.append(f"{key} (tied to {first}, but given other values)")
        arrays[tensor] = array
    return arrays, misfits


def _read(value: Any, tensor: Tensor) -> NDArray[Any]:
    values = value.detach() if hasattr(value, "detach") else value
    array = to_host(to_array("load_state_dict", values, copy=None))
    if array.shape == (1,) and tensor.shape == ():  # some writers cannot store a scalar
        array = array.reshape(())
    is_whole = (array.dtype.kind, tensor.dtype.kind) == ("f", "i") and not (array % 1).any()
    if not (is_whole or np.can_cast(array.dtype, tensor.dtype, "same_kind")):
        raise TypeError(f"expected {tensor.dtype}, got {array.dtype}")
    if array.shape != tensor.shape:
        raise ValueError(f"expected shape {tensor.shape}, got {array.shape}")
    with np.errstate(over="raise", invalid="raise"):
        return np.array(array, tensor.dtype, order="C")


def _report(model: str, source: object, faults: Mapping[str, list[str]]) -> str:
    lines = [f"load_state_dict: {source} is not for this {model}, so nothing was loaded."]
    for kind, found in faults.items():
        if found:
            more = f" and {len(found) - MOST_LISTED} more" if len(found) > MOST_LISTED else ""
            lines.append(f"  {kind}: {', '.join(map(str, found[:MOST_LISTED]))}{more}")
    if not faults["does not fit"]:
        lines.append("To load only the keys that match, pass strict=False.")
    return "\n".join(lines)
