import collections

import numpy as np
import pytest

import minigrad as mg
from minigrad.data import DataLoader, Dataset, Subset, TensorDataset, random_split

X, Y = np.arange(20, dtype=np.float32).reshape(10, 2), np.arange(10)
Pair = collections.namedtuple("Pair", "x y")


class Made:
    """A data set of another library's: it has no base class of ours."""

    def __init__(self, example, count=4):
        self.example, self.count = example, count

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        assert type(index) is int
        return self.example(index)


def test_pairs_of_like_shape_stay_pairs():
    loader = DataLoader(Made(lambda i: (X[i], -X[i])), 4, num_workers=0, pin_memory=False)
    ((x, y),) = loader
    assert (x.tolist(), y.tolist()) == (X[:4].tolist(), (-X[:4]).tolist())


def test_examples_keep_their_nesting_and_dtypes():
    def example(i):
        return {"pair": Pair(mg.Tensor(X[i]), i), "more": [i / 2, i > 0], "name": f"n{i}"}

    batch = next(iter(DataLoader(Made(example), 2)))
    assert list(batch) == ["pair", "more", "name"] and batch["name"] == ["n0", "n1"]
    tensors = [batch["pair"].x, batch["pair"].y, *batch["more"]]
    assert [t.tolist() for t in tensors] == [X[:2].tolist(), [0, 1], [0, 0.5], [False, True]]
    assert [t.dtype for t in tensors] == [np.float32, np.int64, np.float64, bool]


def test_a_dict_of_columns_gives_dicts():
    assert next(iter(DataLoader({"x": X, "y": Y}, 2)))["y"].tolist() == [0, 1]
    inputs, y = next(iter(DataLoader(({"x": X}, Y), 3)))
    assert (inputs["x"].shape, y.shape) == ((3, 2), (3,))


@pytest.mark.parametrize("wrap", [lambda d: d, lambda d: Subset(d, range(10))])
def test_augmentation_is_drawn_anew_in_each_epoch(wrap):
    class Noisy(TensorDataset):
        def __getitem__(self, index):
            x, y = super().__getitem__(index)
            assert x.shape == (2,)
            return x + mg.rand(2, "float32"), y

    loader = DataLoader(wrap(Noisy(X, Y)), 10)
    (first, y), (second, _) = *loader, *loader
    assert (first != second).all() and (first.numpy() // 1 == X).all() and y.tolist() == Y.tolist()


@pytest.mark.parametrize("as_example", [np.array, list])
def test_collate_fn_gets_the_examples_as_they_are(as_example):
    def pad(rows):
        return np.stack([np.pad(row, (0, max(map(len, rows)) - len(row))) for row in rows])

    rows = [as_example(row) for row in ([1], [2, 3], [4, 5, 6])]
    batches = DataLoader(rows, 2, collate_fn=pad)
    assert [batch.tolist() for batch in batches] == [[[1, 0], [2, 3]], [[4, 5, 6]]]
    assert list(DataLoader([X, Y], 6, collate_fn=len)) == [6, 4]


@pytest.mark.parametrize(
    ("example", "error", "words"),
    [
        (lambda i: np.ones(i + 1), ValueError, r"\(1,\), \(2,\)"),
        (lambda i: [0] * (i + 1), ValueError, r"\[1, 2\] values"),
        (lambda i: {i: 0}, ValueError, "dict"),
        (lambda i: object(), TypeError, "object"),
        (lambda i: i or None, ValueError, "None"),
        (lambda i: None if i else 1, ValueError, "None"),
    ],
)
def test_examples_that_cannot_be_stacked(example, error, words):
    with pytest.raises(error, match=f"DataLoader.*{words}.*collate_fn"):
        list(DataLoader(Made(example), 2))


def test_a_data_set_needs_both_methods():
    with pytest.raises(TypeError, match="__len__"):
        DataLoader(Dataset[int]())


@pytest.mark.parametrize("dataset", [(X, Y), TensorDataset(X, Y), list(zip(X, Y))])
def test_splits_hold_each_example_once_and_follow_the_seed(dataset):
    def labels():
        parts = random_split(dataset, [0.55, 0.25, 0.2])
        batches = [next(iter(DataLoader(Subset(part, range(len(part))), 10))) for part in parts]
        assert all((x[:, 0] == 2 * y).all() for x, y in batches)
        assert [int(y) for _, y in parts[0]] == batches[0][1].tolist()
        return [y.tolist() for _, y in batches]

    first, second = labels(), labels()
    mg.manual_seed(0)
    assert labels() == first != second and list(map(len, first)) == [6, 2, 2]
    assert sorted(label for part in first for label in part) == Y.tolist()
    assert list(map(len, random_split(dataset, [10, 0]))) == [10, 0]


@pytest.mark.parametrize("lengths", [[5, 4], [11, -1], [0.5, 0.4], [1.5, -0.5], [5.5, 5.5], []])
def test_bad_lengths(lengths):
    with pytest.raises(ValueError, match="sum to 10"):
        random_split(X, lengths)


@pytest.mark.parametrize(("indices", "error"), [(Y > 3, TypeError), ([10], IndexError)])
def test_bad_indices(indices, error):
    with pytest.raises(error, match="Subset"):
        Subset(X, indices)
