"""DataLoader: a data set, cut into batches."""

from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from minigrad.data.datasets import Columns, Subset, as_dataset
from minigrad.engine import Tensor, as_tensor
from minigrad.frontend import leaves, map_leaves, read_int
from minigrad.ops.functions import stack
from minigrad.ops.random import generator

# PyTorch's other options, which are taken if they ask for nothing.
_DEFAULTS = dict.fromkeys(["sampler", "batch_sampler", "worker_init_fn", "multiprocessing_context"])
_DEFAULTS |= {"generator": None, "prefetch_factor": None, "timeout": 0, "persistent_workers": False}
_DEFAULTS |= {"num_workers": 0, "pin_memory": False}


class DataLoader:
    """Batches of Tensors from a data set, or from an array or a tuple or dict of arrays.

    With `shuffle`, each pass has a new order, which `mg.manual_seed` fixes. The last batch may be
    short, unless `drop_last` leaves it out. `collate_fn` makes a batch of a list of examples; by
    default they are stacked.

    >>> loader = mg.data.DataLoader((np.zeros((5, 3)), np.arange(5)), batch_size=2)
    >>> [labels.tolist() for features, labels in loader]
    [[0, 1], [2, 3], [4]]
    >>> len(loader), len(loader.dataset)
    (3, 5)
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int = 1,
        shuffle: bool | None = False,
        sampler: None = None,
        batch_sampler: None = None,
        num_workers: int = 0,
        collate_fn: Callable[[list[Any]], Any] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        **defaults: Any,
    ) -> None:
        defaults |= {"num_workers": num_workers or 0, "pin_memory": bool(pin_memory)}
        _check_defaults({"sampler": sampler, "batch_sampler": batch_sampler, **defaults})
        self.batch_size = read_int("DataLoader", "batch_size", batch_size)
        if collate_fn is not None and not callable(collate_fn):
            raise TypeError(f"DataLoader: expected a function as collate_fn, got {collate_fn!r}.")
        self.dataset, self.collate_fn = as_dataset(dataset, collate_fn is not None), collate_fn
        self.shuffle, self.drop_last = bool(shuffle), drop_last

    def __len__(self) -> int:
        full, rest = divmod(len(self.dataset), self.batch_size)
        return full + (rest > 0 and not self.drop_last)

    def __iter__(self) -> Iterator[Any]:
        count, collate = len(self.dataset), _collate if self.collate_fn is None else self.collate_fn
        order = generator().permutation(count) if self.shuffle else np.arange(count)
        for start, end in pairwise(self._bounds()):
            yield _batch(self.dataset, order[start:end], collate)

    def _bounds(self) -> NDArray[np.intp]:
        return np.arange(len(self) + 1) * self.batch_size

    def __repr__(self) -> str:
        return (
            f"DataLoader({len(self.dataset)} examples, batch_size={self.batch_size}, "
            f"shuffle={self.shuffle}, drop_last={self.drop_last})"
        )


class EvenLoader(DataLoader):
    """Its last two batches share their rows if the last would be one, which has no variance."""

    def _bounds(self) -> NDArray[np.intp]:
        bounds = super()._bounds()
        if len(self) > 1 and len(self.dataset) % self.batch_size == 1:
            bounds[-2] -= (self.batch_size - 1) // 2
        return bounds


def _check_defaults(options: dict[str, Any]) -> None:
    for name, value in options.items():
        if name not in _DEFAULTS:
            raise TypeError(f"DataLoader: got an unexpected keyword argument {name!r}.")
        if type(value) is not type(_DEFAULTS[name]) or value != _DEFAULTS[name]:
            raise TypeError(
                f"DataLoader: there are no samplers, workers, generators or pinned memory, so "
                f"{name} can only be {_DEFAULTS[name]}, got {value!r}. For an order of your own, "
                "pass a Subset; to fix the shuffling, call mg.manual_seed."
            )


def _batch(dataset: Any, indices: NDArray[np.intp], collate: Callable[[list[Any]], Any]) -> Any:
    """Arrays give a batch in one go, unless a subclass reads or `collate` joins in its own way."""
    read = getattr(type(dataset), "__getitem__", None)
    if read is Subset.__getitem__:
        positions = np.array([dataset.indices[i] for i in indices.tolist()])
        return _batch(dataset.dataset, positions, collate)
    if read is Columns.__getitem__ and collate is _collate:
        return dataset[indices]
    return collate([dataset[index] for index in indices.tolist()])


def _collate(examples: list[Any]) -> Any:
    """Tuples, lists and dicts like those of one example, with each array a stack of them all."""
    try:
        if len(counts := {len(leaves(example)) for example in examples}) > 1:
            raise ValueError(f"They hold {sorted(counts)} values that are not None.")
        return map_leaves(_stacked, *examples)
    except (TypeError, ValueError) as error:
        kind = TypeError if isinstance(error, TypeError) else ValueError
        raise kind(
            f"DataLoader: cannot stack the examples of a batch. {str(error)[:300]} Return numbers "
            "or arrays of one shape from __getitem__, or pass a collate_fn."
        ) from None


def _stacked(*values: Any) -> Any:
    if isinstance(values[0], (str, bytes)):
        return list(values)
    if len(shapes := {tuple(np.shape(value)) for value in values}) > 1:
        raise ValueError(f"They have the shapes {sorted(shapes)}.")
    if any(isinstance(value, Tensor) or hasattr(value, "iloc") for value in values):
        return stack([as_tensor(value) for value in values])
    return Tensor([np.asanyarray(value) for value in values])
