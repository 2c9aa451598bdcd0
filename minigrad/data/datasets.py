"""Data sets: anything with `__len__` and `__getitem__`, and arrays that are made into one."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from minigrad.engine import ArrayLike, Tensor, check_dtype, to_array, wrap
from minigrad.frontend import expect, expect_type, leaves, map_leaves, require
from minigrad.ops.random import generator

Example = TypeVar("Example", covariant=True)


class Dataset(Generic[Example]):
    """Subclass it, and write `__len__` and `__getitem__`. A loader reads it anew in each epoch.

    >>> class Noisy(mg.data.Dataset):
    ...     def __len__(self):
    ...         return 10
    ...     def __getitem__(self, index):
    ...         return index + mg.randn(3), index
    >>> [x.shape for x, y in mg.data.DataLoader(Noisy(), 8)]
    [(8, 3), (2, 3)]
    """

    def __getitem__(self, index: Any) -> Example:
        raise NotImplementedError(f"{type(self).__name__} must define __getitem__.")


class Columns(Dataset[Any]):
    """An array, or a tuple or dict of arrays that share their first axis. They are not copied."""

    def __init__(self, columns: Any) -> None:
        is_tuple = isinstance(columns, (tuple, list))
        self._arrays = tuple(map(_column, columns)) if is_tuple else _column(columns)
        shapes = [array.shape for array in leaves(self._arrays)]
        if len({shape[0] for shape in shapes}) != 1:
            raise ValueError(
                "DataLoader: expected arrays of one length, with an example in each row, "
                f"got shapes {shapes}. Examples that differ in length need a collate_fn."
            )
        self._count: int = shapes[0][0]

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: Any) -> Any:
        # Indexing by an array copies. Any other index gives a view of the caller's data.
        own = wrap if isinstance(index, np.ndarray) and index.ndim else Tensor
        return map_leaves(lambda array: own(array[index]), self._arrays)


def _column(column: Any) -> NDArray[Any] | dict[Any, Any]:
    if isinstance(column, Mapping):
        return {name: _column(values) for name, values in column.items()}
    if hasattr(column, "iloc"):  # its errors name a column
        column = to_array("DataLoader", column)
    try:
        array = to_array("DataLoader", column, copy=None)
    except ValueError:
        raise ValueError(
            f"DataLoader: expected arrays, got a {type(column).__name__} whose items differ in "
            "shape. Pad the examples to one shape; of (train, test), pass just one."
        ) from None
    mend = "Pass a tuple such as (images, labels), or a data set with __len__ and __getitem__."
    expect_type("DataLoader", array.ndim > 0, "arrays with an example in each row", column, mend)
    check_dtype("DataLoader", array.dtype)
    return array


class TensorDataset(Columns):
    """Arrays of one length as a data set: example `i` is the tuple of their rows `i`.

    >>> mg.data.TensorDataset([1.0, 2.0], [0, 1])[1]
    (Tensor(2.), Tensor(1))
    """

    def __init__(self, *tensors: ArrayLike) -> None:
        super().__init__(tensors)
        self.tensors = tensors


class Subset(Dataset[Any]):
    """The examples of `dataset` at `indices`.

    >>> list(mg.data.Subset(range(10, 20), [3, 0]))
    [13, 10]
    """

    def __init__(self, dataset: Any, indices: Sequence[int] | ArrayLike) -> None:
        self.dataset: Any = dataset if isinstance(dataset, range) else as_dataset(dataset)
        positions, count = np.asarray(indices), len(self.dataset)
        are_ints = positions.ndim == 1 and (positions.dtype.kind in "iu" or not positions.size)
        expect("Subset", are_ints, "a list of ints, such as np.flatnonzero(mask)", positions)
        if (outside := positions[(positions < -count) | (positions >= count)]).size:
            raise IndexError(f"Subset: index {outside[0]} is out of range for {count} examples.")
        self.indices: list[int] = positions.tolist()

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, index: Any) -> Any:
        if np.ndim(index):
            return self.dataset[[self.indices[i] for i in index]]
        return self.dataset[self.indices[index]]


def random_split(dataset: Any, lengths: Iterable[float]) -> list[Subset]:
    """Deal the examples at random into Subsets of these lengths, or fractions that sum to 1.

    >>> [len(part) for part in mg.data.random_split(range(11), [0.8, 0.2])]
    [9, 2]
    """
    dataset = dataset if isinstance(dataset, range) else as_dataset(dataset)
    count, given = len(dataset), list(lengths)
    are_fractions = math.isclose(sum(given), 1)
    sizes = [math.floor(count * length if are_fractions else length) for length in given]
    if are_fractions:
        for turn in range(count - sum(sizes)):  # what rounding left over
            sizes[turn % len(sizes)] += 1
    fits = min(sizes, default=0) >= 0 and sum(sizes) == count and (are_fractions or sizes == given)
    expected = f"ints that sum to {count}, or fractions that sum to 1"
    require("random_split", fits, "lengths", expected, given)
    parts = np.split(generator().permutation(count), np.cumsum(sizes))  # and an empty rest
    return [Subset(dataset, part) for part in parts[:-1]]


def is_array(value: object) -> bool:
    """Whether it is an array of any library, a DataFrame or a Series."""
    return hasattr(type(value), "__array__")


def as_dataset(data: Any, has_collate_fn: bool = False) -> Any:
    """`data` itself if it gives an example for an index, or else its Columns."""
    if isinstance(data, list):
        return data if _are_examples(data, has_collate_fn) else Columns(data)
    is_table = isinstance(data, Mapping) and 0 not in data
    if is_table or is_array(data) or isinstance(data, (tuple, range, str, bytes)):
        return Columns(data)
    return data if hasattr(data, "__len__") and hasattr(data, "__getitem__") else Columns(data)


def _are_examples(items: list[Any], has_collate_fn: bool) -> bool:
    """Examples have one shape, or else a `collate_fn`. Columns have one length."""
    shapes = {tuple(item.shape) if is_array(item) else None for item in items}
    if has_collate_fn:
        return len(shapes) <= 1 or len({shape and shape[0] for shape in shapes}) > 1
    if len(shapes) > 1:
        return False
    if any(shapes) or (items and all(isinstance(item, list) for item in items)):
        raise TypeError(
            "DataLoader: this list could be one of examples, or one of columns. Stack examples, "
            "and pass columns as a tuple: (np.stack(images), np.array(labels))."
        )
    return True
