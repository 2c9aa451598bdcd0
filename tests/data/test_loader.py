import numpy as np
import pytest

import minigrad as mg
from minigrad.data import DataLoader, load_digits

X, Y = np.arange(20, dtype=np.float32).reshape(10, 2), np.arange(10)


@pytest.mark.parametrize(
    ("count", "batch_size", "drop_last", "sizes"),
    [
        (10, 4, False, [4, 4, 2]),
        (10, 4, True, [4, 4]),
        (10, 5, True, [5, 5]),
        (10, 99, False, [10]),
        (10, 99, True, []),
        (0, 4, False, []),
    ],
)
def test_batch_sizes(count, batch_size, drop_last, sizes):
    loader = DataLoader((X[:count], Y[:count]), batch_size, drop_last=drop_last)
    assert [len(x) for x, _ in loader] == sizes
    assert (len(loader), len(loader.dataset)) == (len(sizes), count)


@pytest.mark.parametrize("dataset", [(X, Y), [X, Y], list(zip(X, Y)), (mg.Tensor(X), Y.tolist())])
def test_batches_are_tensors_of_the_same_dtype(dataset):
    x, y = next(iter(DataLoader(dataset, 3)))
    assert (type(x), x.dtype, type(y), y.dtype) == (mg.Tensor, np.float32, mg.Tensor, Y.dtype)
    assert x.tolist() == X[:3].tolist()


def test_one_array_gives_bare_batches():
    assert [batch.tolist() for batch in DataLoader(Y, 6)] == [[0, 1, 2, 3, 4, 5], [6, 7, 8, 9]]


def test_shuffling_keeps_pairs_changes_each_pass_and_follows_the_seed():
    def one_pass():
        batches = list(loader)
        assert all((x[:, 0] == 2 * y).all() for x, y in batches)
        return [label for _, y in batches for label in y.tolist()]

    loader = DataLoader((X, Y), 4, shuffle=True)
    mg.manual_seed(1)
    first, second = one_pass(), one_pass()
    mg.manual_seed(1)
    assert one_pass() == first != second
    assert sorted(first) == sorted(second) == Y.tolist()


def test_batches_and_examples_do_not_share_memory_with_the_data():
    loader = DataLoader((X, Y), 10)
    for x, _ in [*loader, loader.dataset[0], loader.dataset[2:4]]:
        assert not np.shares_memory(x.data, X)
    assert len(DataLoader(loader.dataset, 5)) == 2


@pytest.mark.parametrize(
    ("dataset", "options", "error", "words"),
    [
        ((X, Y[:9]), {}, ValueError, r"\(10, 2\), \(9,\)"),
        ((), {}, ValueError, "one length"),
        ((X, 3), {}, TypeError, "each row, got int"),
        (((X, Y), (X, Y)), {}, ValueError, "differ in shape.*train, test"),
        (iter(X), {}, TypeError, "__len__ and __getitem__"),
        ("data.csv", {}, TypeError, "got str"),
        ([X, X], {}, TypeError, "np.stack"),
        ([[1, 2], [3, 4]], {}, TypeError, "np.stack"),
        (list(X), {}, TypeError, "np.stack"),
        ((X, ["cat"] * 10), {}, TypeError, "dtype <U3"),
        (X, {"batch_size": 0}, ValueError, "at least 1"),
        (X, {"batch_size": 2.0}, TypeError, "an int"),
        (X, {"num_workers": 2}, TypeError, "num_workers"),
        (X, {"pin_memory": True}, TypeError, "pin_memory"),
        (X, {"sampler": np.arange(3)}, TypeError, "no samplers"),
        (X, {"persistent_workers": True}, TypeError, "persistent_workers"),
        (X, {"shufle": True}, TypeError, "unexpected keyword argument 'shufle'"),
        (X, {"collate_fn": "pad"}, TypeError, "collate_fn"),
    ],
)
def test_bad_arguments(dataset, options, error, words):
    with pytest.raises(error, match=words):
        DataLoader(dataset, **options)


def test_pytorchs_defaults_are_taken():
    loader = DataLoader(Y, 4, None, None, None, 0, None, False, True, timeout=0, generator=None)
    assert [batch.tolist() for batch in loader] == [[0, 1, 2, 3], [4, 5, 6, 7]]


def test_digits_are_split_evenly_and_always_alike():
    (images, labels), (test_images, test_labels) = load_digits()
    assert (images.dtype, labels.dtype, images.min(), images.max()) == (np.float32, np.int64, 0, 1)
    assert np.bincount(test_labels).tolist() == [35, 36, 35, 36, 36, 36, 36, 35, 34, 36]
    assert len({image.tobytes() for image in [*images, *test_images]}) == 1797
    assert (16 * images[0, 0, 0]).tolist() == [0, 0, 5, 13, 9, 1, 0, 0]
    mg.manual_seed(1)
    assert np.array_equal(load_digits()[1][0], test_images)
