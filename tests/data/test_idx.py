import gzip
import tracemalloc

import numpy as np
import pytest

from minigrad.data import load_idx
from tests.data.idx_files import idx_bytes

IMAGES = np.linspace(0, 255, 5 * 3 * 4).astype(np.uint8).reshape(5, 3, 4)
LABELS = np.array([9, 0, 3, 3, 1], np.uint8)
FILES = {
    "train-images-idx3-ubyte": idx_bytes(IMAGES),
    "train-labels-idx1-ubyte": idx_bytes(LABELS),
    "t10k-images-idx3-ubyte": idx_bytes(IMAGES[3:]),
    "t10k-labels-idx1-ubyte": idx_bytes(LABELS[3:]),
}
PACKED = gzip.compress(idx_bytes(IMAGES))
ZEROS = gzip.compress(bytes(1 << 24))  # members of a gzip file may follow each other


def write(folder, pattern="{name}", pack=False):
    for name, content in FILES.items():
        path = folder / pattern.format(name=name, dotted=name.replace("-idx", ".idx"))
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(gzip.compress(content) if pack else content)


@pytest.mark.parametrize(
    "layout",
    [
        [("{name}", False)],
        [("{name}.gz", True)],
        [("{name}.gz", False)],
        [("{name}", True)],
        [("{dotted}", False)],
        [("{name}/{name}", False)],
        [("{name}/{dotted}", False)],
        [("{name}/{name}", False), ("{dotted}", False)],
        [("raw/{name}", False)],
        [("MNIST/raw/{name}", False), ("MNIST/raw/{name}.gz", True)],
    ],
    ids=str,
)
def test_layouts_that_people_have(tmp_path, layout):
    for pattern, pack in layout:
        write(tmp_path, pattern, pack)
    (images, labels), (test_images, test_labels) = load_idx(str(tmp_path))
    assert (images.dtype, labels.dtype, images.max()) == (np.float32, np.int64, 1)
    np.testing.assert_array_equal(images, IMAGES[:, None] / np.float32(255))
    np.testing.assert_array_equal(test_images, images[3:])
    assert (labels.tolist(), test_labels.tolist()) == ([9, 0, 3, 3, 1], [3, 1])


BAD_IMAGES = {
    "is empty": b"",
    "ends inside its header": idx_bytes(IMAGES)[:9],
    "60 bytes, but only 59 follow": idx_bytes(IMAGES)[:-1],
    "only 48 follow": idx_bytes(IMAGES[:4], IMAGES.shape),
    "too long": idx_bytes(IMAGES) + b"\0",
    "holds labels, not images": idx_bytes(LABELS),
    "not an IDX file": b"<!DOCTYPE html>",
    "0x00000d03": b"\0\0\x0d" + idx_bytes(IMAGES)[3:],
    "4 images, but .*train-labels.* 5 labels": idx_bytes(IMAGES[:4]),
    "different data sets": idx_bytes(IMAGES.reshape(5, 4, 3)),
    r"promises shape \(4294967295, 28, 28\)": idx_bytes(IMAGES, (2**32 - 1, 28, 28)),
    r"promises shape \(0, 3, 4\)": idx_bytes(IMAGES[:0]),
    "784,000,000 bytes, but only 60": idx_bytes(IMAGES, (10**6, 28, 28)),
    "truncated gzip": PACKED[:-5],
    "damaged gzip file: CRC": PACKED[:-8] + bytes(4) + PACKED[-4:],
    "damaged gzip file: Error": PACKED[:10] + b"\xff" * 20,
    "more follow": PACKED + 200 * ZEROS,
    "only 33,554,432 follow": gzip.compress(idx_bytes(IMAGES[:0], (10**6, 28, 28))) + 2 * ZEROS,
}


@pytest.mark.parametrize("cause", BAD_IMAGES)
def test_a_bad_file_is_named_with_its_fault_in_little_memory(tmp_path, cause):
    write(tmp_path)
    path = tmp_path / "train-images-idx3-ubyte"
    path.write_bytes(BAD_IMAGES[cause])
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=cause) as caught:
            load_idx(tmp_path)
        assert tracemalloc.get_traced_memory()[1] < 8 << 20
    finally:
        tracemalloc.stop()
    assert str(path) in str(caught.value)


def test_ambiguity_is_an_error(tmp_path):
    write(tmp_path, "MNIST/raw/{name}")
    write(tmp_path, "FashionMNIST/raw/{name}")
    with pytest.raises(ValueError, match=r"several data sets.*FashionMNIST"):
        load_idx(tmp_path)
    assert len(load_idx(tmp_path / "MNIST")[0][1]) == 5
    (tmp_path / "MNIST/raw/train-labels.idx1-ubyte").write_bytes(idx_bytes(LABELS[::-1]))
    with pytest.raises(ValueError, match=r"labels-idx1-ubyte and .*labels\.idx1-ubyte differ"):
        load_idx(tmp_path / "MNIST")


def test_what_is_missing_is_named(tmp_path):
    with pytest.raises(FileNotFoundError, match="nowhere does not exist"):
        load_idx(tmp_path / "nowhere")
    with pytest.raises(FileNotFoundError, match="no train-labels-idx1-ubyte"):
        load_idx(tmp_path)
    write(tmp_path)
    (tmp_path / "t10k-images-idx3-ubyte").unlink()
    with pytest.raises(FileNotFoundError, match="no t10k-images-idx3-ubyte"):
        load_idx(tmp_path)
    with pytest.raises(NotADirectoryError, match="Pass the folder"):
        load_idx(tmp_path / "train-images-idx3-ubyte")


def write_emnist(folder, subset, labels=LABELS):
    folder.mkdir(parents=True, exist_ok=True)
    for split in ("train", "test"):
        for name, array in {"images-idx3": IMAGES.swapaxes(1, 2), "labels-idx1": labels}.items():
            path = folder / f"emnist-{subset}-{split}-{name}-ubyte.gz"
            path.write_bytes(gzip.compress(idx_bytes(array)))


@pytest.mark.parametrize("below", ["", "gzip", "EMNIST/raw"])
def test_emnist_loads_upright_and_a_subset_can_be_picked(tmp_path, below):
    write_emnist(tmp_path / below, "digits")
    for images, labels in load_idx(tmp_path):
        np.testing.assert_array_equal(images, IMAGES[:, None] / np.float32(255), strict=True)
        assert images.flags.c_contiguous and labels.tolist() == LABELS.tolist()
    write_emnist(tmp_path / below, "letters", LABELS + 1)
    with pytest.raises(ValueError, match=r"\['digits', 'letters'\].*subset="):
        load_idx(tmp_path)
    assert load_idx(tmp_path, subset="letters")[1][1].tolist() == (LABELS + 1).tolist()
    with pytest.raises(FileNotFoundError, match="no emnist-balanced-train-labels"):
        load_idx(tmp_path, subset="balanced")


def test_mnist_is_taken_before_emnist_beside_it(tmp_path):
    write(tmp_path, "MNIST/raw/{name}")
    write_emnist(tmp_path / "EMNIST/raw", "digits")
    assert len(load_idx(tmp_path)[1][1]) == 2
    assert len(load_idx(tmp_path, subset="digits")[1][1]) == 5
