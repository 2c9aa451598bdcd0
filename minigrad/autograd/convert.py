"""What users pass for an array, as a NumPy array. `np.array` alone would drop a mask in silence."""

import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Protocol

import numpy as np
from numpy.typing import DTypeLike, NDArray

from minigrad.autograd.device import on_card


class SupportsArray(Protocol):
    def __array__(self) -> NDArray[Any]: ...


ArrayLike = SupportsArray | float | list[Any] | tuple[Any, ...] | range  # Tensors are among them


def to_array(
    name: str, value: Any, dtype: DTypeLike | None = None, copy: bool | None = True
) -> NDArray[Any]:
    if type(value) is not np.ndarray:
        if on_card(value):  # it stays there
            return value.astype(dtype or value.dtype, copy=bool(copy))  # type: ignore[no-any-return]
        if "numpy.ma" in sys.modules and _find(value, np.ma.isMaskedArray) is not None:
            raise TypeError(
                f"{name}: got a masked array, whose mask would be lost. Pass a.filled(value) or "
                "a.compressed(), or select with mg.where(a.mask, ...)."
            )
        if hasattr(type(value), "toarray"):  # NumPy would take it for a single object
            raise TypeError(
                f"{name}: expected a dense array, got the sparse matrix {type(value).__name__}. "
                "Make it dense with .toarray(), or give the product a backward rule with mg.op."
            )
        if is_pandas(value):
            value = _from_pandas(name, value, dtype)
    return np.array(value, dtype, copy=copy)


def _find(value: Any, is_wanted: Callable[[Any], bool]) -> Any:
    """The first such item in nested lists, or None. A list of numbers is passed over quickly."""
    if isinstance(value, (list, tuple)) and not set(map(type, value)) <= {float, int, bool}:
        return next((x for each in value if (x := _find(each, is_wanted)) is not None), None)
    return value if is_wanted(value) else None


def is_pandas(value: object) -> bool:
    if (pd := sys.modules.get("pandas")) is None:
        return False
    return isinstance(value, (pd.DataFrame, pd.Series, pd.Index, pd.api.extensions.ExtensionArray))


def _from_pandas(name: str, table: Any, dtype: DTypeLike | None) -> NDArray[Any]:
    """pandas itself gives objects for nullable columns, and for bools beside numbers."""
    kinds = table.dtypes if table.ndim == 2 else [table.dtype]
    if all(isinstance(kind, np.dtype) for kind in kinds) and table.values.dtype.kind in "biuf":
        return np.asarray(table)
    if table.ndim == 2:
        return np.column_stack([_from_pandas(name, column, dtype) for _, column in table.items()])
    column = f"{name}: the column {getattr(table, 'name', None)!r}"
    if (missing := np.asarray(table.isna())).any():
        mend = "Use .fillna(value) or .dropna()."
        raise ValueError(f"{column} has a missing value at position {missing.argmax()}. {mend}")
    array = np.asarray(table, getattr(table.dtype, "numpy_dtype", None))
    with suppress(TypeError, ValueError):  # objects may turn out to be numbers
        array = np.array(array.tolist(), dtype) if array.dtype == object else array
    if array.dtype.kind not in "biuf":
        raise TypeError(
            f"{column} holds {table.dtype}, such as {array[:1].tolist()}, where numbers were "
            "expected. Drop it, or encode it, as pd.get_dummies does text."
        )
    return array


def join_tensors(value: Any) -> Any:
    """A list with Tensors in it, at any depth, as one Tensor. Anything else stays as it is."""
    tensor = _find(value, lambda x: x is not value and hasattr(type(x), "_record"))
    # Its hook is asked directly, as NumPy would look for Tensors only in the outermost list.
    return value if tensor is None else tensor.__array_function__(np.concatenate, (), [[value]], {})
