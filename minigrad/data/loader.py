"""DataLoader: arrays, cut into batches."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from minigrad.autograd.spec import check_dtype
from minigrad.autograd.tensor import Tensor, wrap
from minigrad.ops.random import generator

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray


class Examples:
    """Arrays that share their first axis. As in PyTorch, its length is the number of examples."""

    def __init__(self, dataset: Any) -> None:
        if isinstance(dataset, list) and not _are_columns(dataset):
            raise TypeError(
                "DataLoader: expected an array or a tuple of arrays, got a list that may be one of "
                "examples. Stack them, and pass a tuple: (np.stack(images), np.array(labels))."
            )
        self.is_tuple = isinstance(dataset, (tuple, list))
        self.arrays = [_column(column) for column in (dataset if self.is_tuple else [dataset])]
        if len({len(array) for array in self.arrays}) != 1:
            raise ValueError(
                "DataLoader: expected arrays of one length, with an example in each row, "
                f"got shapes {[array.shape for array in self.arrays]}."
            )

    def __len__(self) -> int:
        return len(self.arrays[0])

    def __getitem__(self, index: Any) -> Any:
        tensors = tuple([_take(array, index) for array in self.arrays])
        return tensors if self.is_tuple else tensors[0]


def _are_columns(items: list[Any]) -> bool:
    """Whether a list cannot be one of examples, which would all have the same shape."""
    return len({getattr(item, "shape", None) for item in items}) > 1


def _column(column: ArrayLike) -> NDArray[Any]:
    try:
        array = np.asarray(column)
    except ValueError:
        raise ValueError(
            f"DataLoader: expected arrays, got a {type(column).__name__} whose items differ in "
            "shape. Pad the examples to one shape; of (train, test), pass just one."
        ) from None
    if array.ndim == 0:
        raise TypeError(
            f"DataLoader: expected arrays with an example in each row, got {type(column).__name__} "
            "with no axis. Pass a tuple such as (images, labels)."
        )
    check_dtype("DataLoader", array.dtype)
    return array


def _take(array: NDArray[Any], index: Any) -> Tensor:
    # Indexing by an array has copied already. Any other index gives a view of the caller's data.
    return wrap(array[index]) if isinstance(index, np.ndarray) else Tensor(array[index])


class DataLoader:
    """Batches of Tensors from a tuple of arrays, or from one array. The arrays are not copied.

    With `shuffle`, each pass has a new order, which `mg.manual_seed` fixes. The last batch may be
    short, unless `drop_last` leaves it out.

    >>> loader = mg.data.DataLoader((np.zeros((5, 3)), np.arange(5)), batch_size=2)
    >>> [labels.tolist() for features, labels in loader]
    [[0, 1], [2, 3], [4]]
    >>> len(loader), len(loader.dataset)
    (3, 5)
    """

    def __init__(
        self, dataset: Any, batch_size: int = 1, shuffle: bool = False, *, drop_last: bool = False
    ) -> None:
        if isinstance(batch_size, bool) or not isinstance(batch_size, (int, np.integer)):
            raise TypeError(f"DataLoader: expected an int as batch_size, got {batch_size!r}.")
        if batch_size < 1:
            raise ValueError(f"DataLoader: expected a batch_size of at least 1, got {batch_size}.")
        self.dataset = dataset if isinstance(dataset, Examples) else Examples(dataset)
        self.batch_size, self.shuffle, self.drop_last = int(batch_size), shuffle, drop_last

    def __len__(self) -> int:
        full, rest = divmod(len(self.dataset), self.batch_size)
        return full + (rest > 0 and not self.drop_last)

    def __iter__(self) -> Iterator[Any]:
        count, size = len(self.dataset), self.batch_size
        order = generator().permutation(count) if self.shuffle else np.arange(count)
        for start in range(0, len(self) * size, size):
            yield self.dataset[order[start : start + size]]

    def __repr__(self) -> str:
        return (
            f"DataLoader({len(self.dataset)} examples, batch_size={self.batch_size}, "
            f"shuffle={self.shuffle}, drop_last={self.drop_last})"
        )
